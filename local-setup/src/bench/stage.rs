//! A hub on an API server of its own, and the steps that the measures share.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    ops::Range,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use futures::{StreamExt, channel::mpsc};
use hickory_proto::rr::RecordType;
use reqwest::Method;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use socket2::{SockFilter, SockRef};
use tokio::{net::TcpListener, time::sleep};

use super::figure::milliseconds;
use crate::{
    Cluster, Fleet, NameServer, Replica,
    background::{self, Task},
    cluster::Objects,
    net::{addresses_in, fresh_address, port},
    process::isolated,
    resource::{self, ENDPOINT_SLICES, INGRESSES, Resource, SECRETS, SERVICES, WORKLOAD_CLUSTERS},
    run, wait,
};

pub(super) const ZONE: &str = "bench.test";
pub(super) const HUB_NAMESPACE: &str = "fleetgate-system";
/// The namespace of the benchmark's Ingresses.
pub(super) const NAMESPACE: &str = "default";
/// The user whose calls API servers do not audit. The hub runs as this user, since auditing would slow its
/// calls down but not the baseline's.
pub(super) const UNAUDITED: &str = "admin";
/// A generous timeout. It only decides how long a failing run takes.
pub(super) const PATIENCE: Duration = Duration::from_secs(900);

pub(super) struct Stage {
    pub(super) hub: Replica,
    pub(super) control: Cluster,
    user: &'static str,
}

/// An Ingress controller's address, which answers the hub's probes.
pub(super) struct Controller {
    pub(super) address: IpAddr,
    listener: Arc<TcpListener>,
    _accepting: Task,
}

impl Controller {
    pub(super) async fn start() -> Result<Self> {
        Self::at(fresh_address()?).await
    }

    pub(super) async fn at(address: IpAddr) -> Result<Self> {
        let listener =
            background::complete(async move { Ok(TcpListener::bind((address, port::HTTPS)).await?) });
        let listener = Arc::new(listener.await?);
        let own = Arc::clone(&listener);
        let accepting = background::spawn(async move { while own.accept().await.is_ok() {} })?;
        Ok(Self { address, listener, _accepting: accepting })
    }

    /// Has the kernel drop this share of the packets that arrive, at random. A socket filter needs no root.
    pub(super) fn drop_packets(&self, percent: u32) -> Result<()> {
        const RANDOM: u32 = 0xffff_f038;
        let [load, modulo, jump_if_at_least, keep_bytes] = [0x20, 0x94, 0x35, 0x06];
        Ok(SockRef::from(&*self.listener).attach_filter(&[
            SockFilter::new(load, 0, 0, RANDOM),
            SockFilter::new(modulo, 0, 0, 100),
            SockFilter::new(jump_if_at_least, 1, 0, percent),
            SockFilter::new(keep_bytes, 0, 0, 0),
            SockFilter::new(keep_bytes, 0, 0, u32::MAX),
        ])?)
    }
}

impl Stage {
    /// Starts the hub, which authenticates as `user` on every cluster.
    pub(super) async fn start(binary: &Path, user: &'static str) -> Result<Self> {
        let fleet = Fleet::start().await?;
        let control = fleet.start_cluster("control").await?;
        control.install_crds(binary).await?;
        control.create_namespace(HUB_NAMESPACE).await?;
        let flags = ["serve", "--zone", ZONE, "--namespace", HUB_NAMESPACE, "--manage=*"];
        let hub = Replica::new(&fleet, binary, &control.superuser(user)?, &flags)?;
        hub.flag("webhook-url", hub.webhook_url()).start().await?;
        Ok(Self { hub, control, user })
    }

    /// A cluster that the hub knows nothing of.
    pub(super) async fn bare_cluster(&self, name: &str) -> Result<Cluster> {
        self.control.fleet().start_cluster(name).await
    }

    /// A cluster that is registered by a Secret and calls the webhook.
    pub(super) async fn workload_cluster(&self, name: &str) -> Result<Cluster> {
        let cluster = self.bare_cluster(name).await?;
        cluster.install_managed_hosts().await?;
        serve(&cluster, "web").await?;
        self.register(&cluster, "WebhooksSynced").await?;
        Ok(cluster)
    }

    /// Registers the cluster by a Secret, and waits until its WorkloadCluster has this condition.
    pub(super) async fn register(&self, cluster: &Cluster, condition: &str) -> Result<()> {
        let name = cluster.name();
        self.objects(SECRETS).create(&cluster.superuser(self.user)?.registration(name)).await?;
        let holds = async || {
            resource::expect_condition(&self.objects(WORKLOAD_CLUSTERS).get(name).await?, condition, "True")
        };
        wait::until(&format!("{name} is {condition}"), holds).await.map(drop)
    }

    /// Starts a name server that follows the hub.
    pub(super) async fn name_server(&self, binary: &Path, name: &str) -> Result<NameServer> {
        let server = NameServer::new(self.control.fleet(), binary)?;
        let ca = resource::secret_text(&self.objects(SECRETS).get("fleetgate-ca").await?, "tls.crt")?;
        let mut token = isolated(binary);
        token.env("KUBECONFIG", self.control.kubeconfig_file()).args(["nameserver", "token", name]);
        server.point_at(&self.hub.webhook_url(), &ca, &run(token, "").await?)?;
        server.start().await?;
        Ok(server)
    }

    /// The objects of one kind in the hub's namespace.
    pub(super) fn objects(&self, resource: Resource) -> Objects<'_> {
        self.control.objects(resource, HUB_NAMESPACE)
    }

    /// Exposes the Ingresses, and returns their hosts once each resolves and has its key.
    pub(super) async fn publish(
        &self,
        cluster: &Cluster,
        numbers: Range<usize>,
        controller: &Controller,
    ) -> Result<Vec<String>> {
        let hosts = expose(cluster, numbers.map(name), controller.address).await?;
        for host in &hosts {
            self.resolves(host, &[controller.address], Duration::from_millis(5)).await?;
        }
        let keys = cluster.objects(SECRETS, NAMESPACE).list("").await?;
        let keys: BTreeSet<&str> = keys.iter().filter_map(|key| key["metadata"]["name"].as_str()).collect();
        ensure!(hosts.iter().all(|host| keys.contains(host.as_str())), "a host resolves without its key");
        Ok(hosts)
    }

    /// Queries DNS every `pause` until the host has exactly these addresses.
    pub(super) async fn resolves(&self, host: &str, addresses: &[IpAddr], pause: Duration) -> Result<()> {
        resolves_at(&self.hub, host, addresses.iter().copied().collect(), pause, PATIENCE).await
    }

    /// How many writes to fleetgate's kinds, Secrets and Events were attempted so far. It comes from the API
    /// server's metrics, which cost nothing, unlike the audit log.
    pub(super) async fn writes(&self) -> Result<f64> {
        let metrics = self.control.request(Method::GET, "/metrics", None).await?.success()?;
        let series = metrics.as_str().context("no metrics")?.lines();
        let counts = series.filter(|line| {
            let has = |label: &str, values: &[&str]| {
                values.iter().any(|value| line.contains(&format!(r#",{label}="{value}""#)))
            };
            line.starts_with("apiserver_request_total{")
                && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
                && (has("group", &["fleetgate.dev"]) || has("resource", &["secrets", "events"]))
        });
        counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    /// Waits until nothing has been written to the hub's cluster for two seconds.
    pub(super) async fn settle(&self) -> Result<()> {
        wait::within(PATIENCE, "the hub stops writing", async || {
            let before = self.writes().await?;
            sleep(Duration::from_secs(2)).await;
            let written = self.writes().await? - before;
            ensure!(written == 0.0, "{written} writes in 2 s");
            Ok(())
        })
        .await
    }

    /// Restarts the hub and waits until it leads. Returns the seconds from its start until `host` resolved as before.
    pub(super) async fn restart(&self, host: &str) -> Result<f64> {
        let addresses = Vec::from_iter(answer(&self.hub, host).await?);
        ensure!(!addresses.is_empty(), "{host} does not resolve");
        self.hub.process().stop().await?;
        let started = Instant::now();
        self.hub.process().start()?;
        self.resolves(host, &addresses, Duration::from_millis(5)).await?;
        let seconds = started.elapsed().as_secs_f64();
        let leads = async || (self.hub.metric("fleetgate_leader").await? == 1.0).then_some(()).context("no");
        wait::until("the hub leads", leads).await?;
        self.settle().await?;
        Ok(seconds)
    }
}

pub(super) fn name(number: usize) -> String {
    format!("web-{number}")
}

/// The derived host for a name that is short enough not to be truncated. The formula never changes between releases.
pub(super) fn derived_host(name: &str) -> String {
    let hash = digest(&SHA256, format!("{NAMESPACE}\0{name}\0").as_bytes());
    format!("{name}-{NAMESPACE}-{}.{ZONE}", HEXLOWER.encode(&hash.as_ref()[..8]))
}

/// One rule with one path. The annotation points the hub's probes at the [`Controller`].
pub(super) fn ingress(name: &str) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    json!({
        "metadata": {"name": name, "annotations": {"fleetgate.dev/health-port": port::HTTPS.to_string()}},
        "spec": {"rules": [{"host": format!("{name}.example.com"), "http": {"paths": paths}}]},
    })
}

/// A Service with three ready Pods. They have names and no addresses, since a slice refuses loopback.
pub(super) fn backend(name: &str) -> [(Resource, Value); 2] {
    let spec = json!({"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 80}]});
    let pods = [0, 1, 2]
        .map(|pod| json!({"addresses": [format!("{name}-{pod}.test")], "conditions": {"ready": true}}));
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    [
        (SERVICES, json!({"metadata": {"name": name}, "spec": spec})),
        (ENDPOINT_SLICES, json!({"metadata": metadata, "addressType": "FQDN", "endpoints": pods})),
    ]
}

pub(super) async fn serve(cluster: &Cluster, name: &str) -> Result<()> {
    for (resource, object) in backend(name) {
        cluster.objects(resource, NAMESPACE).create(&object).await?;
    }
    Ok(())
}

/// Creates the Ingresses back to back while, as a controller would, another client writes their statuses.
pub(super) async fn expose(
    cluster: &Cluster,
    names: impl Iterator<Item = String>,
    address: IpAddr,
) -> Result<Vec<String>> {
    let (created, mut unaddressed) = mpsc::unbounded::<String>();
    let user = async move {
        let mut hosts = Vec::new();
        for name in names {
            let stored = cluster.objects(INGRESSES, NAMESPACE).create(&ingress(&name)).await?;
            hosts.push(resource::managed_host(&stored)?);
            created.unbounded_send(name)?;
        }
        anyhow::Ok(hosts)
    };
    let addressing = async {
        while let Some(name) = unaddressed.next().await {
            set_address(cluster, &name, address).await?;
        }
        Ok(())
    };
    Ok(tokio::try_join!(user, addressing)?.0)
}

pub(super) async fn set_address(cluster: &Cluster, name: &str, address: IpAddr) -> Result<()> {
    let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
    cluster.objects(INGRESSES, NAMESPACE).patch_status(name, &status).await.map(drop)
}

/// How many milliseconds the work takes.
pub(super) async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(milliseconds(started.elapsed()))
}

async fn answer(server: &Replica, host: &str) -> Result<BTreeSet<IpAddr>> {
    Ok(addresses_in(&server.dns().udp(host, RecordType::A).await?))
}

pub(super) async fn resolves_at(
    server: &Replica,
    host: &str,
    wanted: BTreeSet<IpAddr>,
    pause: Duration,
    patience: Duration,
) -> Result<()> {
    let started = Instant::now();
    loop {
        let answer = answer(server, host).await;
        if answer.as_ref().is_ok_and(|answer| *answer == wanted) {
            return Ok(());
        }
        let log = || server.process().log_tail();
        ensure!(started.elapsed() < patience, "{host} is {answer:?}, not {wanted:?}:\n{}", log());
        // Tokio's timers fire up to a millisecond late, which is too much for a short pause.
        if pause <= Duration::from_millis(1) {
            tokio::task::block_in_place(|| std::thread::sleep(pause));
        } else {
            sleep(pause).await;
        }
    }
}
