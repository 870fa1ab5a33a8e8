//! Notices a silent agent. Its calls reach any replica, so they renew a Lease that the leader watches.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetgate_shared::{
    agent::HEARTBEAT,
    api::{Finding, WorkloadCluster},
    client, digest,
    ownership::{Component, HubId},
    table::Table,
    watch::everything,
};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use tokio::time::{Instant, interval};

use super::{Agents, Rejection};
use crate::{
    home::{Home, follow, report_failure},
    index::Index,
    link::status::{self, Outlook},
};

const RENEW_AFTER: Duration = HEARTBEAT.saturating_sub(Duration::from_secs(5));
const SILENCE: Duration = HEARTBEAT.saturating_mul(3);

fn lease_name(home: &Home, cluster: &str) -> String {
    home.name(&format!("agent-{}", digest::of(&[cluster.as_bytes()])))
}

impl Agents {
    pub(super) async fn renew_lease(&self, cluster: &str) -> Result<(), Rejection> {
        if self.renewed.get(cluster).is_some_and(|renewed| renewed.elapsed() < RENEW_AFTER) {
            return Ok(());
        }
        let _turn = self.renewing.take().await?;
        let name = lease_name(&self.home, cluster);
        let spec = LeaseSpec {
            holder_identity: Some(cluster.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        let lease =
            Lease { metadata: self.hub.component_metadata(Component::Agent, &name), spec: Some(spec) };
        let params = PatchParams::apply(client::FIELD_MANAGER).force();
        self.home.api::<Lease>().patch(&name, &params, &Patch::Apply(lease)).await?;
        self.renewed.insert(cluster.into(), Instant::now());
        Ok(())
    }
}

/// Silence changes only the condition. The cluster's routes stay as they were last reported.
pub(crate) async fn watch(home: Home, hub: HubId, index: Arc<Index>) {
    let ours = everything().labels(&hub.selector(Component::Agent));
    let mut changes =
        follow(home.api(), ours, |lease: Lease| Some((client::identity(&lease.metadata), Instant::now())));
    let mut leases: Table<(ObjectMeta, Instant)> = Table::default();
    let (started, mut ticks) = (Instant::now(), interval(Duration::from_secs(2)));
    loop {
        tokio::select! {
            Some(change) = changes.next() => drop(leases.apply(change.by_name())),
            _ = ticks.tick(), if leases.is_listed() => {
                if let Err(error) = review(&home, &index, &leases, started).await {
                    report_failure("note which agents are present", &error);
                }
            }
        }
    }
}

async fn review(
    home: &Home,
    index: &Index,
    leases: &Table<(ObjectMeta, Instant)>,
    started: Instant,
) -> kube::Result<()> {
    let agents = index.clusters().into_iter().filter(|cluster| cluster.spec.agent.is_some());
    let agents: HashMap<String, Arc<WorkloadCluster>> =
        agents.map(|cluster| (lease_name(home, &cluster.name_any()), cluster)).collect();
    for (lease, cluster) in &agents {
        let finding = if cluster.status.is_none() {
            Finding::no("AwaitingAgent", "No agent has called with this cluster's token yet.")
        } else if cluster.is_connected()
            && leases.get(lease).map_or(started, |(_, seen)| *seen).elapsed() > SILENCE
        {
            Finding::no(
                "AgentSilent",
                "The agent has stopped calling; see its log. The cluster's routes stay as they were.",
            )
        } else {
            continue;
        };
        let mut outlook = Outlook::default();
        outlook.disconnect(finding);
        status::update_version(home, index, cluster, |status| outlook.write_into(status, Timestamp::now()))
            .await?;
    }
    for (_, (lease, _)) in leases.iter().filter(|(name, _)| !agents.contains_key(*name)) {
        client::delete_unchanged(&home.api::<Lease>(), lease).await?;
    }
    Ok(())
}
