//! What the fleet's users do: write Ingresses, resolve their hosts and fetch them.

use std::{
    cell::Cell,
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::Router;
use fleetgate_local_setup::{
    kind::NAMESPACE,
    net::{Dns, addresses_in, https},
    resource::{INGRESSES, managed_host},
};
use futures::try_join;
use hickory_proto::rr::RecordType;
use serde_json::json;
use tokio::{
    net::{TcpListener, UdpSocket},
    time::sleep,
};

use crate::{endpoints, eventually, fleet::Fleet, node::Node};

/// Applies the echo sample and returns its host. The sample's image is in a registry, so this process plays its pod,
/// and answers with the cluster's name.
pub(crate) async fn deploy_echo(node: &Node) -> Result<String> {
    let our_address = socket_to((node.address, 443).into()).await?.local_addr()?.ip();
    let listener = TcpListener::bind((our_address, 0)).await?;
    let ports = vec![json!({"name": "http", "port": listener.local_addr()?.port()})];
    let name = node.name;
    tokio::spawn(axum::serve(listener, Router::new().fallback(async move || name)).into_future());
    endpoints::write(node, "default", "echo", [our_address.to_string()], ports).await?;
    node.site.apply_sample().await
}

/// Creates another Ingress for the echo Service. It must come back with a host.
pub(crate) async fn create_ingress(node: &Node, name: &str) -> Result<String> {
    let backend = json!({"service": {"name": "echo", "port": {"name": "http"}}});
    let http = json!({"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]});
    let rule = json!({"host": format!("{name}.example.com"), "http": http});
    let ingress = json!({"metadata": {"name": name}, "spec": {"rules": [rule]}});
    managed_host(&node.objects(INGRESSES, "default").create(&ingress).await?)
}

/// Waits until `host` resolves to exactly these clusters, and each serves it with a certificate of the hub's CA.
pub(crate) async fn visit(fleet: &Fleet<'_>, host: &str, nodes: &[&Node]) -> Result<()> {
    eventually(&format!("{host} resolves"), async || resolve(fleet, host, nodes).await).await?;
    let ca = fleet.ca().await?;
    for node in nodes {
        let client = https::trusting(&ca)?.resolve(host, SocketAddr::new(node.address, 443)).build()?;
        let fetch = async || Ok(client.get(format!("https://{host}/")).send().await?.error_for_status()?);
        let body = eventually(&format!("{} serves {host}", node.name), fetch).await?.text().await?;
        ensure!(body == node.name, "{} answered {body:?}", node.name);
    }
    Ok(())
}

/// Asks each endpoint of the DNS Service once, over UDP and TCP. Every answer must be exactly these clusters.
/// Returns the answers' TTLs.
pub(crate) async fn resolve(fleet: &Fleet<'_>, host: &str, nodes: &[&Node]) -> Result<Vec<u32>> {
    let mut responses = Vec::new();
    for server in endpoints::behind(&fleet.hub, NAMESPACE, "fleetgate-dns", "dns").await? {
        responses
            .push(Dns(server).udp(host, RecordType::A).await.with_context(|| format!("asking {server}"))?);
    }
    for server in endpoints::behind(&fleet.hub, NAMESPACE, "fleetgate-dns", "dns-tcp").await? {
        responses
            .push(Dns(server).tcp(host, RecordType::A).await.with_context(|| format!("asking {server}"))?);
    }
    ensure!(!responses.is_empty(), "the DNS Service has no endpoint");
    let expected: BTreeSet<IpAddr> = nodes.iter().map(|node| node.address).collect();
    for response in &responses {
        let found = addresses_in(response);
        ensure!(
            found == expected,
            "{host} is {found:?} ({}), not {expected:?}",
            response.metadata.response_code
        );
    }
    Ok(responses.iter().map(|response| response.answers[0].ttl).collect())
}

/// Runs `work` while Ingresses are written in every cluster and `host` is resolved. One failure ends it.
pub(crate) async fn under_load<T>(
    fleet: &Fleet<'_>,
    host: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (done, writes, queries) = (Cell::new(false), Cell::new(0), Cell::new(0));
    let pause = || sleep(Duration::from_millis(50));
    let write = async {
        while !done.get() {
            for node in fleet.nodes() {
                create_ingress(node, "load").await.with_context(|| format!("a write in {}", node.name))?;
                node.objects(INGRESSES, "default").delete("load").await?;
                writes.set(writes.get() + 1);
            }
            pause().await;
        }
        anyhow::Ok(())
    };
    let query = async {
        while !done.get() {
            queries.set(queries.get() + resolve(fleet, host, &fleet.nodes()).await?.len());
            pause().await;
        }
        Ok(())
    };
    let work = async { work.await.inspect(|_| done.set(true)) };
    let ((), (), outcome) = try_join!(write, query, work)?;
    println!(
        "    {} Ingresses were created and {} queries answered, and none failed",
        writes.get(),
        queries.get()
    );
    Ok(outcome)
}

async fn socket_to(server: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect(server).await?;
    Ok(socket)
}
