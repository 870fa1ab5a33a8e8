//! A hub with its clusters, and the states that the measures wait for.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::json;
use tokio::time::sleep;

use super::{
    layout::{Kind, Layout, cluster_name, hangs},
    pushed::Pushed,
    stand_ins::StandIns,
};
use crate::{
    Cluster, Replica,
    bench::{
        simulated::SimulatedAgent,
        stage::{Controller, PATIENCE, Stage, UNAUDITED, derived_host, name, resolves_at},
    },
    net::Relay,
    resource::{SECRETS, WORKLOAD_CLUSTERS, expect_condition, secret_text},
    wait,
};

const REGISTERED_AT_ONCE: usize = 16;
const ASKED_AT_ONCE: usize = 32;
/// The first host may be among the last to be published.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The pause between checks that read the whole fleet, and would otherwise take the hub's cores.
pub(super) const PAUSE: Duration = Duration::from_secs(2);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Population {
    pub(super) layout: Layout,
    pub(super) agents: Vec<(usize, SimulatedAgent)>,
    real: Vec<(Pushed, Cluster)>,
    /// Those that will hang have a process to themselves.
    stand_ins: Vec<StandIns>,
    pub(super) stage: Stage,
    pub(super) controllers: Vec<Controller>,
    /// The address that a change moves an Ingress to. The next change moves it back.
    pub(super) elsewhere: Controller,
    /// The agents that will hang reach the hub through this relay.
    relay: Relay,
}

impl Population {
    /// Starts the hub and the clusters. The hub knows none of them yet.
    pub(super) async fn start(binary: &Path, layout: Layout) -> Result<Self> {
        let stage = Stage::start(binary, UNAUDITED).await?;
        let (mut real, mut stand_ins) = (Vec::new(), Vec::new());
        for number in layout.all(Kind::Real) {
            let cluster = stage.bare_cluster(&cluster_name(number)).await?;
            cluster.install_managed_hosts().await?;
            real.push((Pushed::new(number, cluster.superuser(UNAUDITED)?)?, cluster));
        }
        for will_hang in [false, true] {
            let numbers = layout.all(Kind::StandIn).filter(|number| hangs(*number) == will_hang);
            stand_ins.extend(StandIns::start(stage.control.fleet(), numbers.collect()).await?);
        }
        let population = Self {
            layout,
            agents: Vec::new(),
            real,
            stand_ins,
            controllers: try_join_all((0..layout.clusters).map(|_| Controller::start())).await?,
            elsewhere: Controller::start().await?,
            relay: Relay::to(stage.hub.webhook_addr()).await?,
            stage,
        };
        try_join_all(population.pushed().map(Pushed::serve)).await?;
        Ok(population)
    }

    fn pushed(&self) -> impl Iterator<Item = &Pushed> {
        self.real.iter().map(|(pushed, _)| pushed).chain(self.stand_ins.iter().flat_map(|it| &it.clusters))
    }

    /// Registers every cluster. On return the webhook works in the pushed ones, and no agent has called yet.
    pub(super) async fn register(&mut self) -> Result<()> {
        let secrets = self.pushed().map(|it| (SECRETS, it.kubeconfig.registration(&cluster_name(it.number))));
        let mut objects = Vec::from_iter(secrets);
        let ca = self.stage.objects(SECRETS).get("fleetgate-ca").await?;
        let labels = json!({"fleetgate.dev/hub": ca["metadata"]["labels"]["fleetgate.dev/hub"]});
        let ca = secret_text(&ca, "tls.crt")?;
        for number in self.layout.all(Kind::Agent) {
            let hub = if hangs(number) { self.relay.addr() } else { self.stage.hub.webhook_addr() };
            let (cluster, names) = (cluster_name(number), self.layout.ingresses_in(number));
            let agent = SimulatedAgent::new(&cluster, hub, &ca, names, self.controllers[number].address)?;
            let metadata = json!({"name": cluster, "labels": labels});
            objects.push((WORKLOAD_CLUSTERS, json!({"metadata": metadata, "spec": agent.registration()})));
            self.agents.push((number, agent));
        }
        let stage = &self.stage;
        let creates =
            stream::iter(objects).map(async |(kind, it)| stage.objects(kind).create(&it).await.map(drop));
        creates.buffer_unordered(REGISTERED_AT_ONCE).try_collect::<()>().await?;
        for cluster in self.pushed().map(|it| cluster_name(it.number)) {
            wait::within(PATIENCE, "the webhook works in every pushed cluster", async || {
                expect_condition(
                    &stage.objects(WORKLOAD_CLUSTERS).get(&cluster).await?,
                    "WebhooksSynced",
                    "True",
                )
            })
            .await?;
        }
        self.settle().await
    }

    /// Creates all Ingresses in all clusters at once, and waits until the hub has nothing left to do.
    pub(super) async fn fill(&mut self) -> Result<()> {
        self.agents.iter_mut().try_for_each(|(_, agent)| agent.start())?;
        let names = |pushed: &Pushed| self.layout.ingresses_in(pushed.number);
        let exposing = self.pushed().map(|it| it.expose(names(it), self.controllers[it.number].address));
        tokio::try_join!(try_join_all(exposing), self.all_resolve(&self.stage.hub))?;
        for pushed in self.pushed() {
            wait::within(PATIENCE, "every key is copied", async || pushed.expect_keys(names(pushed)).await)
                .await?;
        }
        self.all_connect().await?;
        self.settle().await
    }

    pub(super) fn addresses_of(&self, host: usize) -> Vec<IpAddr> {
        self.layout.clusters_of(host).map(|cluster| self.controllers[cluster].address).collect()
    }

    /// Waits until `server` has answered each host of three clusters with exactly its addresses.
    pub(super) async fn all_resolve(&self, server: &Replica) -> Result<()> {
        let resolves = async |number: usize| {
            let (host, wanted) =
                (derived_host(&name(number)), BTreeSet::from_iter(self.addresses_of(number)));
            resolves_at(server, &host, wanted, Duration::from_millis(500), LONGEST_WAIT).await
        };
        let checks = stream::iter(self.layout.hosts()).map(resolves).buffered(ASKED_AT_ONCE);
        tokio::select! {
            checked = checks.try_collect() => checked,
            failure = self.tell_progress(server) => failure,
        }
    }

    async fn tell_progress(&self, server: &Replica) -> Result<()> {
        let (process, started) = (server.process(), Instant::now());
        loop {
            sleep(PROGRESS_EVERY).await;
            let (memory, files) = (process.peak_memory()?, process.open_files()?);
            let (seconds, writes) = (started.elapsed().as_secs(), self.stage.writes().await?);
            eprintln!("  after {seconds} s: {writes} writes, {memory:.0} MiB, {files} files");
        }
    }

    pub(super) async fn disconnected(&self) -> Result<BTreeSet<String>> {
        let clusters = self.stage.objects(WORKLOAD_CLUSTERS).list("").await?;
        let mut lost: BTreeSet<String> = (0..self.layout.clusters).map(cluster_name).collect();
        for cluster in
            clusters.iter().filter(|cluster| expect_condition(cluster, "Connected", "True").is_ok())
        {
            lost.remove(cluster["metadata"]["name"].as_str().unwrap_or_default());
        }
        Ok(lost)
    }

    pub(super) async fn all_connect(&self) -> Result<()> {
        wait::within(PATIENCE, "every cluster is connected", async || {
            let lost = self.disconnected().await?;
            let Some(first) = lost.first() else { return Ok(()) };
            sleep(PAUSE).await;
            anyhow::bail!("{} are not, such as {first}", lost.len())
        })
        .await
    }

    /// Waits until the hub has written to neither its own cluster nor a stand-in for two seconds.
    async fn settle(&self) -> Result<()> {
        wait::within(PATIENCE, "the hub stops writing to the stand-ins", async || {
            let before = self.stand_in_writes().await?;
            self.stage.settle().await?;
            let written = self.stand_in_writes().await? - before;
            ensure!(written == 0.0, "{written} writes");
            Ok(())
        })
        .await
    }

    pub(super) async fn stand_in_writes(&self) -> Result<f64> {
        Ok(try_join_all(self.stand_ins.iter().map(StandIns::writes)).await?.into_iter().sum())
    }

    /// Waits until the hub checks its webhook in each stand-in again, which it does only once it has listed the cluster.
    pub(super) async fn stand_ins_are_synced(&self) -> Result<()> {
        let checks =
            async || anyhow::Ok(try_join_all(self.stand_ins.iter().map(StandIns::checks)).await?.concat());
        let before = checks().await?;
        wait::within(PATIENCE, "the hub syncs every stand-in", async || {
            sleep(PAUSE).await;
            let unchecked = checks().await?.iter().zip(&before).filter(|(now, before)| now == before).count();
            ensure!(unchecked == 0, "its webhook is not checked in {unchecked}");
            Ok(())
        })
        .await
    }

    /// Makes a tenth of the clusters hang for good, and returns their names.
    pub(super) fn hang(&self) -> Result<BTreeSet<String>> {
        self.relay.stall();
        let real = self.real.iter().filter(|(it, _)| hangs(it.number)).map(|(_, cluster)| cluster.process());
        let stand_ins = self.stand_ins.iter().filter(|it| it.clusters.iter().all(|it| hangs(it.number)));
        real.chain(stand_ins.map(|it| &it.process)).try_for_each(|process| process.freeze())?;
        Ok((0..self.layout.clusters).filter(|it| hangs(*it)).map(cluster_name).collect())
    }

    pub(super) fn cpu(&self) -> Result<f64> {
        self.stage.hub.process().cpu_seconds()
    }

    pub(super) fn peak_memory(&self) -> Result<f64> {
        self.stage.hub.process().peak_memory()
    }
}
