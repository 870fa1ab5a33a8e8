//! Detects agents that have stopped calling. An agent may call any replica, so each replica lists its callers on one
//! Lease, which the leader watches. With a Lease for each agent, renewals would be most of the API server's load.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetgate_shared::{
    agent::HEARTBEAT,
    api::{Finding, WorkloadCluster},
    digest,
    kubernetes::{client, table::Table, watch::everything},
    ownership::Component,
    scheduling::WorkQueue,
};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    clusters::status::{self, StatusUpdate},
    store::{
        hub_cluster::{follow, report_failure},
        index::Index,
        writer::Writer,
    },
};

/// The clusters whose agents have called since the Lease was last written, as comma-separated digests ([`mark`]).
const CALLERS_ANNOTATION: &str = "fleetgate.dev/callers";
const ANNOUNCE_EVERY: Duration = Duration::from_secs(5);
const REVIEW_EVERY: Duration = Duration::from_secs(2);
const SILENCE: Duration = HEARTBEAT.saturating_mul(3);

/// A fixed-length digest of the cluster's name, so that all of a replica's callers fit in one annotation.
fn mark(cluster: &str) -> String {
    digest::of(&[cluster.as_bytes()])
}

/// The clusters whose agents have called this replica since it last wrote its Lease.
#[derive(Default)]
pub(super) struct Callers(WorkQueue<String>);

impl Callers {
    pub(super) fn note(&self, cluster: &str) {
        self.0.add(cluster.into());
    }
}

/// Writes down the clusters whose agents call this replica.
pub(super) async fn announce(Writer { hub_cluster, hub, .. }: &Writer, callers: &Callers) {
    let name = hub_cluster.name(&format!("agents-{:08x}", fastrand::u32(..)));
    let params = client::apply();
    loop {
        let clusters = callers.0.batch(ANNOUNCE_EVERY).await;
        if clusters.is_empty() {
            continue;
        }
        let marks: Vec<String> = clusters.iter().map(|cluster| mark(cluster)).collect();
        let spec = LeaseSpec { renew_time: Some(MicroTime(Timestamp::now())), ..LeaseSpec::default() };
        let mut lease = Lease { metadata: hub.component_metadata(Component::Agent, &name), spec: Some(spec) };
        lease.annotations_mut().insert(CALLERS_ANNOTATION.into(), marks.join(","));
        if let Err(error) = hub_cluster.api::<Lease>().patch(&name, &params, &Patch::Apply(lease)).await {
            report_failure("note which agents have called", &error);
            clusters.iter().for_each(|cluster| callers.note(cluster));
        }
    }
}

/// One replica's Lease.
struct Announcement {
    lease: ObjectMeta,
    callers: String,
    /// When the update arrived, by this replica's clock. Other machines' clocks are never trusted.
    arrived: Instant,
}

/// When each connected agent last called, keyed by its [`mark`].
#[derive(Default)]
struct Attendance(HashMap<String, Instant>);

impl Attendance {
    fn note(&mut self, callers: &str, at: Instant) {
        self.0.extend(callers.split(',').map(|mark| (mark.into(), at)));
    }

    /// Keeps only the `connected` clusters. A new one counts as having just called, because its replica may not have
    /// written the Lease yet.
    fn keep_only(&mut self, connected: impl Iterator<Item = String>) {
        let with_time = |mark: String| {
            let heard = self.0.get(&mark).copied().unwrap_or_else(Instant::now);
            (mark, heard)
        };
        self.0 = connected.map(|cluster| mark(&cluster)).map(with_time).collect();
    }

    fn is_silent(&self, cluster: &str) -> bool {
        self.0.get(&mark(cluster)).is_some_and(|heard| heard.elapsed() > SILENCE)
    }

    fn forget(&mut self, cluster: &str) {
        self.0.remove(&mark(cluster));
    }
}

/// Marks a cluster as disconnected when its agent stops calling. Its routes stay as they were last reported.
pub(crate) async fn watch(writer: Writer, index: Arc<Index>) {
    let ours = everything().labels(&writer.hub.selector(Component::Agent));
    let mut changes = follow(writer.hub_cluster.api(), ours, |lease: Lease| {
        let callers = lease.annotations().get(CALLERS_ANNOTATION).cloned().unwrap_or_default();
        Some(Announcement { lease: client::identity(&lease.metadata), callers, arrived: Instant::now() })
    });
    let (leases, attendance): (Mutex<Table<Announcement>>, Mutex<Attendance>) = Default::default();
    // This goes on during a review. One with thousands of writes takes minutes, and every agent would then seem silent.
    let listening = async {
        while let Some(change) = changes.next().await {
            let mut leases = leases.lock();
            for (name, _) in leases.apply(change) {
                leases
                    .get(&name)
                    .into_iter()
                    .for_each(|new| attendance.lock().note(&new.callers, new.arrived));
            }
        }
    };
    let reviewing = async {
        loop {
            sleep(REVIEW_EVERY).await;
            if leases.lock().is_listed()
                && let Err(error) = review(&writer, &index, &leases, &attendance).await
            {
                report_failure("note which agents are present", &error);
            }
        }
    };
    tokio::join!(listening, reviewing);
}

async fn review(
    writer: &Writer,
    index: &Index,
    leases: &Mutex<Table<Announcement>>,
    attendance: &Mutex<Attendance>,
) -> kube::Result<()> {
    let disconnect = |cluster: Arc<WorkloadCluster>, finding| async move {
        let mut pending_status = StatusUpdate::default();
        pending_status.disconnect(finding);
        status::update_version(writer, &cluster, |status| pending_status.write_into(status, Timestamp::now()))
            .await
    };
    disconnect_absent(index.clusters(), attendance, disconnect).await?;
    // Delete the Leases that are no longer updated. A replica that still runs recreates its own at the next call.
    let stale = |it: &Announcement| (it.arrived.elapsed() > SILENCE).then(|| it.lease.clone());
    let stale: Vec<ObjectMeta> = leases.lock().values().filter_map(stale).collect();
    for lease in stale {
        client::delete_unchanged(&writer.hub_cluster.api::<Lease>(), &lease).await?;
    }
    Ok(())
}

async fn disconnect_absent<F: Future<Output = kube::Result<()>>>(
    mut clusters: Vec<Arc<WorkloadCluster>>,
    attendance: &Mutex<Attendance>,
    disconnect: impl Fn(Arc<WorkloadCluster>, Finding) -> F,
) -> kube::Result<()> {
    clusters.retain(|cluster| cluster.spec.agent.is_some());
    attendance.lock().keep_only(clusters.iter().filter(|it| it.is_connected()).map(|it| it.name_any()));
    for cluster in clusters {
        let name = cluster.name_any();
        // Asked just before each write, since the agent may have called during the earlier ones.
        let finding = if cluster.status.is_none() {
            Finding::no("AwaitingAgent", "No agent has called with this cluster's token yet.")
        } else if attendance.lock().is_silent(&name) {
            Finding::no(
                "AgentSilent",
                "The agent has stopped calling; see its log. The cluster's routes stay as they were.",
            )
        } else {
            continue;
        };
        disconnect(cluster, finding).await?;
        attendance.lock().forget(&name);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::api::WorkloadClusterStatus;
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_agent_is_silent_three_heartbeats_after_its_last_call_or_its_connection() {
        let mut attendance = Attendance::default();
        let silent = |attendance: &mut Attendance, connected: &[&'static str]| {
            attendance.keep_only(connected.iter().map(ToString::to_string));
            ["east", "west"].map(|cluster| attendance.is_silent(cluster))
        };
        assert_eq!(silent(&mut attendance, &["east", "west"]), [false, false]);
        advance(2 * HEARTBEAT).await;
        attendance.note(&[mark("north"), mark("west")].join(","), Instant::now());
        advance(2 * HEARTBEAT).await;
        assert_eq!(silent(&mut attendance, &["east", "west"]), [true, false]);

        assert_eq!(silent(&mut attendance, &["west"]), [false, false]);
        advance(2 * HEARTBEAT).await;
        assert_eq!(silent(&mut attendance, &["east", "west"]), [false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_agent_that_calls_during_the_writes_for_others_stays_connected() {
        let clusters = ["east", "north", "west"].map(|name| {
            let mut status = WorkloadClusterStatus::default();
            status.conditions.set(
                WorkloadCluster::CONNECTED,
                &Finding::yes("Connected", ""),
                Timestamp::now(),
            );
            let spec = json!({"agent": {"tokenHash": ""}});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status}))
                .unwrap()
        });
        let (attendance, disconnected) = (Mutex::new(Attendance::default()), Mutex::new(Vec::new()));
        let disconnect = |cluster: Arc<WorkloadCluster>, _| {
            disconnected.lock().push(cluster.name_any());
            attendance.lock().note(&mark("north"), Instant::now());
            std::future::ready(Ok(()))
        };
        for _ in 0..2 {
            disconnect_absent(clusters.to_vec(), &attendance, disconnect).await.unwrap();
            advance(2 * SILENCE).await;
        }
        assert_eq!(*disconnected.lock(), ["east", "west"]);
    }
}
