//! Services of type LoadBalancer.

use std::{net::IpAddr, sync::Arc};

use anyhow::ensure;
use fleetgate_local_setup::resource::{CERTIFICATES, DNS_RECORDS, MANAGED_HOSTS, SERVICES, secret_text};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener, task::JoinHandle};

use crate::{
    fixture::*,
    traffic::{
        certifies,
        outside::{Backend, PORT},
    },
};

/// Opts in, with one TCP port, which is [`PORT`].
pub(crate) fn load_balancer(name: &str, annotations: &[(&str, &str)]) -> Value {
    let spec = json!({"type": "LoadBalancer", "selector": {"app": name}, "ports": [{"port": PORT}]});
    with(with(json!({"metadata": {"name": name}, "spec": spec}), &[("managed", "true")]), annotations)
}

fn with_ports(mut service: Value, ports: &[(&str, u16)]) -> Value {
    let port = |(protocol, port): &(&str, u16)| json!({"name": format!("p{port}"), "protocol": protocol, "port": port});
    service["spec"]["ports"] = ports.iter().map(port).collect();
    service
}

/// Creates the Service with a ready Pod and the cluster's address.
async fn start(cluster: &Workload, service: &Value) {
    cluster.set_pod(&name(service), true).await;
    cluster.all(SERVICES).create(service).await.unwrap();
    let status = json!({"loadBalancer": {"ingress": [{"ip": cluster.address()}]}});
    cluster.all(SERVICES).patch_status(&name(service), &status).await.unwrap();
}

/// Also gives its host, which only the ManagedHost tells.
pub(crate) async fn deploy(cluster: &Workload, service: &Value) -> String {
    start(cluster, service).await;
    eventually("the Service has a host", async || {
        let object = cluster.all(MANAGED_HOSTS).get(&format!("service-{}", name(service))).await?;
        Ok(serde_json::from_value(object["status"]["host"].clone())?)
    })
    .await
}

/// A server that waits for its clients to speak, and never hangs up first.
struct Database {
    /// What each finished connection had sent.
    received: Arc<Mutex<Vec<Vec<u8>>>>,
    task: JoinHandle<()>,
}

impl Database {
    async fn open(address: IpAddr, port: u16) -> Self {
        let (listener, received) =
            (TcpListener::bind((address, port)).await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let shared = Arc::clone(&received);
        let task = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let received = Arc::clone(&shared);
                tokio::spawn(async move {
                    let mut bytes = Vec::new();
                    // A reset ends a connection as well as a close does.
                    let _ = stream.read_to_end(&mut bytes).await;
                    received.lock().push(bytes);
                });
            }
        });
        Self { received, task }
    }

    async fn probed(&self, times: usize) {
        eventually_equals("\"it was probed\"", true, async || Ok(self.received.lock().len() >= times)).await;
    }
}

#[tokio::test]
async fn a_database_gets_a_name_a_key_and_failover_by_a_probe_that_sends_nothing() {
    let (site, hub) = Site::running().await;
    let (east, west) = (&site.east, &site.west);
    let (in_east, in_west) =
        (Database::open(east.address(), PORT).await, Database::open(west.address(), PORT).await);
    let ports = [("UDP", PORT + 1), ("TCP", PORT), ("TCP", PORT + 2)];
    let db = with_ports(load_balancer("db", &[("host", "db")]), &ports);

    let host = deploy(east, &db).await;
    deploy(west, &db).await;

    assert_eq!(host, format!("db.{}", site.zone));
    eventually_answers(&hub, &host, &site.addresses()).await;
    east.says("service-db", "Ready", "Ready").await;
    certifies(east, &host, &[]).await;
    assert_eq!(
        secret_text(&east.key(&host).await, "tls.key").unwrap(),
        secret_text(&west.key(&host).await, "tls.key").unwrap()
    );
    let stored = east.all(SERVICES).get("db").await.unwrap();
    assert_eq!(stored["metadata"]["annotations"], db["metadata"]["annotations"]);
    for user in [&site.namespace, AGENT_USER] {
        assert_eq!(east.writes_by(user).unwrap().iter().find(|call| call.resource == "services"), None);
    }

    west.set_pod("db", false).await;
    eventually_answers(&hub, &host, &[east.address()]).await;
    west.says("service-db", "Ready", "NoEndpoints").await;
    west.set_pod("db", true).await;
    west.annotate(SERVICES, "db", "standby", Some("true")).await;
    west.says("service-db", "Published", "Standby").await;

    in_east.probed(2).await;
    in_east.task.abort();
    eventually_answers(&hub, &host, &[west.address()]).await;
    east.says("service-db", "Ready", "Unhealthy").await;
    for database in [&in_east, &in_west] {
        assert_eq!(database.received.lock().concat(), b"");
    }

    east.all(SERVICES).delete("db").await.unwrap();
    east.loses_key(&host).await;
    west.annotate(SERVICES, "db", "managed", Some("false")).await;
    eventually_answers(&hub, &host, &[]).await;
    eventually_equals("its ManagedHost", None, async || west.all(MANAGED_HOSTS).find("service-db").await)
        .await;
}

#[tokio::test]
async fn a_service_without_a_probe_is_judged_by_its_endpoints_and_one_with_a_path_by_that_too() {
    let (site, hub) = Site::running().await;
    let (east, west, silent_port) = (&site.east, &site.west, PORT + 1);
    let unprobed = Database::open(east.address(), silent_port).await;
    let web_servers = site.addresses().map(Backend::open);
    let mysql = with_ports(load_balancer("mysql", &[("health-protocol", "none")]), &[("TCP", silent_port)]);
    let syslog = with_ports(load_balancer("syslog", &[("tls", "external")]), &[("UDP", silent_port)]);
    let web = load_balancer("web", &[("health-path", "/up"), ("health-port", &PORT.to_string())]);
    let web = with_ports(web, &[("TCP", silent_port)]);
    let host = |service: &Value| site.derived_host(&name(service), Some("Service"));

    for service in [&mysql, &syslog, &web] {
        assert_eq!(
            [deploy(east, service).await, deploy(west, service).await],
            [host(service), host(service)]
        );
    }

    for service in [&mysql, &syslog, &web] {
        eventually_answers(&hub, &host(service), &site.addresses()).await;
        west.says(&format!("service-{}", name(service)), "Ready", "Ready").await;
    }
    site.eventually_holds(CERTIFICATES, &[&host(&mysql), &host(&web)]).await;
    assert_eq!(east.secrets().find(&host(&syslog)).await.unwrap(), None);

    web_servers[0].state().status = http::StatusCode::SERVICE_UNAVAILABLE;
    east.set_pod("mysql", false).await;
    east.set_pod("syslog", false).await;

    for service in [&mysql, &syslog, &web] {
        eventually_answers(&hub, &host(service), &[west.address()]).await;
    }
    assert_eq!(web_servers[0].state().last_request.as_ref().unwrap()[2], "/up");
    // The path has taken several rounds of probes to fail, so there was time for one of this port.
    assert_eq!(unprobed.received.lock().len(), 0);
}

#[tokio::test]
async fn a_service_needs_its_own_annotation_is_checked_by_the_hub_and_is_written_without_it() {
    let (site, hub) = Site::running().await;
    let (east, stranger) = (&site.east, site.east.stranger().await);
    let mut plain = load_balancer("plain", &[]);
    plain["metadata"]["annotations"] = json!({});
    start(east, &plain).await;

    let host = deploy(
        east,
        &load_balancer("db", &[("host", "db"), ("protect", "true"), ("health-protocol", "none")]),
    )
    .await;

    eventually_answers(&hub, &host, &[east.address()]).await;
    site.eventually_holds(DNS_RECORDS, &[&host]).await;
    assert_eq!(east.all(MANAGED_HOSTS).find("service-plain").await.unwrap(), None);
    let (rival, bad) =
        (load_balancer("rival", &[("host", "db")]), load_balancer("bad", &[("weight", "101")]));
    fails_saying(stranger.all(SERVICES).create(&rival).await, "belongs to the namespace");
    stranger.refuses(&with_rules("rival", &[rule(&host, &["/"])]), "belongs to the namespace").await;
    fails_saying(east.all(SERVICES).create(&bad).await, "from 0 to 100");
    fails_saying(east.all(SERVICES).delete("db").await, "last serving copy");

    hub.process().stop().await.unwrap();

    start(&stranger, &rival).await;
    start(east, &bad).await;
    east.annotate(SERVICES, "db", "ttl", Some("5s")).await;
    east.all(SERVICES).delete("plain").await.unwrap();
    assert_held_by("protect.others", east.all(SERVICES).delete("db").await);

    hub.start().await.unwrap();

    assert!(east.event_on("bad", "Invalid").await["message"].to_string().contains("fleetgate.dev/weight"));
    assert!(stranger.event_on("rival", "HostRefused").await["message"].to_string().contains(&east.namespace));
    steadily(Timer::Watches, "the rival gets no key and costs the owner nothing", async || {
        ensure!(stranger.secrets().find(&host).await?.is_none(), "it has the key");
        let status = east.all(MANAGED_HOSTS).get("service-db").await?["status"].take();
        ensure!(status["reason"] == "Published", "{status}");
        Ok(())
    })
    .await;
}

also_through_an_agent!(a_database_gets_a_name_a_key_and_failover_by_a_probe_that_sends_nothing);
