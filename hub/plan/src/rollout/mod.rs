//! The next step of a FleetWebhook's rollout, and which revision each cluster should have.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube_core::ResourceExt;
use model::{
    api::{
        ClusterFailure, Finding, FleetWebhook, FleetWebhookStatus, Halt, Revision, Rollout, WorkloadCluster,
    },
    protocol::Delivery,
};

use crate::record::READY;

const MAX_FAILURES: usize = 10;
/// One failed TLS handshake pauses a rollout. This many in a row roll it back.
const STRIKES_TO_HALT: u32 = 3;

pub struct Situation<'a> {
    pub webhook: &'a FleetWebhook,
    /// The name of the FleetWebhook's configurations in the clusters.
    pub delivered_as: &'a str,
    /// The clusters, sorted by name.
    pub clusters: Vec<&'a WorkloadCluster>,
    /// The revision that the spec resolves to, or why it cannot be resolved.
    pub wanted: Result<Revision, String>,
    /// Why the wanted revision's endpoint fails TLS, and how many times in a row it has.
    pub tls_failure: Option<(String, u32)>,
    pub now: Timestamp,
}

pub fn revision_for<'a>(webhook: &'a FleetWebhook, cluster: &WorkloadCluster) -> Option<&'a Revision> {
    let status =
        webhook.status.as_ref().filter(|_| webhook.spec.cluster_selector.selects(cluster.labels()))?;
    let reached = status.rollout.as_ref().filter(|rollout| is_reached(webhook, rollout, cluster));
    reached.map(|rollout| &rollout.revision).or(status.good.as_ref())
}

/// Whether the cluster is selected but the first rollout has not reached it. Any configuration that it has is
/// then kept: restoring a backup drops the status, and must not take a working webhook out of the clusters.
pub(crate) fn is_undecided(webhook: &FleetWebhook, cluster: &WorkloadCluster) -> bool {
    webhook.spec.cluster_selector.selects(cluster.labels())
        && revision_for(webhook, cluster).is_none()
        && webhook.status.as_ref().is_none_or(|status| status.halt.is_none())
}

fn is_reached(webhook: &FleetWebhook, rollout: &Rollout, cluster: &WorkloadCluster) -> bool {
    is_canary(webhook, cluster) || (rollout.through.is_some() && cluster.metadata.name <= rollout.through)
}

fn is_canary(webhook: &FleetWebhook, cluster: &WorkloadCluster) -> bool {
    webhook.spec.rollout.canary.as_ref().is_some_and(|canary| canary.selects(cluster.labels()))
}

/// A rollout does not wait for an unreachable cluster, which gets the current revision when it reconnects.
fn is_reachable(cluster: &WorkloadCluster) -> bool {
    cluster.is_connected() && cluster.takes_pushes()
}

impl Situation<'_> {
    pub fn next_status(&self) -> FleetWebhookStatus {
        let mut status = self.webhook.status.clone().unwrap_or_default();
        status.observed_generation = self.webhook.metadata.generation.unwrap_or_default();
        let progress = match &self.wanted {
            Ok(wanted) => self.step(wanted, &mut status),
            Err(cause) => {
                status.rollout = None;
                Some(Finding::no(
                    "Invalid",
                    format!("{cause}. Clusters keep the last good revision, if there is one."),
                ))
            }
        };
        self.count(&mut status);
        let FleetWebhookStatus { selected, updated, .. } = status;
        let tally = format!("{updated} of {selected} clusters have the revision.");
        let ready = if updated == selected {
            Finding::yes("RolledOut", tally)
        } else {
            Finding::no("ClustersBehind", tally)
        };
        status.conditions.set(READY, &progress.unwrap_or(ready), self.now);
        status
    }

    /// Advances the rollout in `status`, and returns why it is not ready. `None` if the wanted revision is
    /// rolled out and its endpoint works.
    fn step(&self, wanted: &Revision, status: &mut FleetWebhookStatus) -> Option<Finding> {
        let generation = status.observed_generation;
        let is_good = status.good.as_ref().is_some_and(|good| good.id == wanted.id);
        status.halt.take_if(|halt| halt.revision != wanted.id || halt.generation != generation);
        status.rollout.take_if(|rollout| rollout.revision.id != wanted.id);
        if let Some(cause) = self.reason_to_halt(wanted).filter(|_| status.rollout.is_some()) {
            let message = format!("{cause}. The revision is taken back; change the spec to try again.");
            (status.rollout, status.halt) =
                (None, Some(Halt { revision: wanted.id.clone(), generation, message }));
        }
        if let Some(halt) = &status.halt {
            return Some(Finding::no("Halted", halt.message.clone()));
        }
        if let Some((cause, _)) = &self.tls_failure {
            // Restart the soak, which counts only while the endpoint works.
            status.rollout.iter_mut().for_each(|rollout| rollout.soaking_since = None);
            return Some(Finding::no(
                "EndpointFailing",
                format!("{cause}. Nothing more is delivered until it does."),
            ));
        }
        // From here on the endpoint is known to work under the wanted caBundle.
        if !is_good {
            let rollout = status.rollout.get_or_insert_default();
            rollout.revision = wanted.clone();
            if let Some(waiting) = self.soak(rollout).or_else(|| self.spread(rollout)) {
                return Some(waiting);
            }
        }
        (status.good, status.rollout) = (Some(wanted.clone()), None);
        None
    }

    fn reason_to_halt(&self, wanted: &Revision) -> Option<String> {
        let refusal = self.selected().find_map(|cluster| {
            let error = self.delivery(cluster, wanted)?.error.as_ref()?;
            Some(format!("The cluster {} refused the revision: {error}", cluster.name_any()))
        });
        refusal.or(self
            .tls_failure
            .clone()
            .filter(|(_, strikes)| *strikes >= STRIKES_TO_HALT)
            .map(|(cause, _)| cause))
    }

    /// The canary stage. Returns what it waits for, or `None` once the canaries have had the revision for long enough.
    fn soak(&self, rollout: &mut Rollout) -> Option<Finding> {
        let policy = &self.webhook.spec.rollout;
        if policy.canary.is_none() || rollout.through.is_some() {
            return None;
        }
        let canaries: Vec<&WorkloadCluster> = self
            .selected()
            .filter(|cluster| is_canary(self.webhook, cluster) && is_reachable(cluster))
            .collect();
        if canaries.is_empty() || !canaries.iter().all(|cluster| self.has(cluster, &rollout.revision)) {
            rollout.soaking_since = None;
            return Some(if canaries.is_empty() {
                Finding::no(
                    "NoCanary",
                    "No connected cluster matches rollout.canary. Label one, or remove the field.",
                )
            } else {
                Finding::no("RollingOut", "The canaries are taking the revision.")
            });
        }
        let since = rollout.soaking_since.get_or_insert(MicroTime(self.now)).0;
        (self.now.duration_since(since) < policy.soak.parse().unwrap_or(SignedDuration::MAX)).then(|| {
            Finding::no("Soaking", format!("The revision stays in the canaries for {}.", policy.soak))
        })
    }

    /// Extends the rollout to more clusters, `maxParallel` at a time. Returns `None` once every reachable one
    /// has the revision.
    fn spread(&self, rollout: &mut Rollout) -> Option<Finding> {
        let behind: Vec<&WorkloadCluster> = self
            .selected()
            .filter(|cluster| is_reachable(cluster) && !self.has(cluster, &rollout.revision))
            .collect();
        if behind.is_empty() {
            // A revision that no cluster has accepted is not known to be good.
            let proven = self.selected().any(|cluster| self.has(cluster, &rollout.revision));
            return (!proven)
                .then(|| Finding::no("NoClusters", "No connected cluster matches clusterSelector."));
        }
        let (taking, waiting): (Vec<&WorkloadCluster>, Vec<&WorkloadCluster>) =
            behind.into_iter().partition(|cluster| is_reached(self.webhook, rollout, cluster));
        let room =
            usize::try_from(self.webhook.spec.rollout.max_parallel).unwrap_or(1).saturating_sub(taking.len());
        if let Some(last) = waiting.into_iter().take(room).next_back() {
            rollout.through = Some(last.name_any());
        }
        Some(Finding::no("RollingOut", "The clusters are taking the revision."))
    }

    fn count(&self, status: &mut FleetWebhookStatus) {
        let has_wanted =
            |cluster: &&WorkloadCluster| self.wanted.as_ref().is_ok_and(|wanted| self.has(cluster, wanted));
        let failures: Vec<ClusterFailure> = (self.selected().filter(|cluster| !has_wanted(cluster)))
            .filter_map(|cluster| {
                let refusal = self.deliveries(cluster).find_map(|delivery| delivery.error.clone());
                let message = match (cluster.is_connected(), cluster.takes_pushes()) {
                    (_, false) => "pushing webhooks is turned off for it".into(),
                    (false, _) => "it is not connected".into(),
                    _ => refusal?,
                };
                Some(ClusterFailure { cluster: cluster.name_any(), message })
            })
            .collect();
        let number = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        status.selected = number(self.selected().count());
        status.updated = number(self.selected().filter(has_wanted).count());
        status.failed = number(failures.len());
        // A cluster that halted a rollout is not listed here once it is back on the good revision. The
        // condition names it.
        status.failures = failures.into_iter().take(MAX_FAILURES).collect();
    }

    fn selected(&self) -> impl Iterator<Item = &WorkloadCluster> {
        let selects =
            |cluster: &&WorkloadCluster| self.webhook.spec.cluster_selector.selects(cluster.labels());
        self.clusters.iter().copied().filter(|cluster| cluster.is_served()).filter(selects)
    }

    fn deliveries<'c>(&self, cluster: &'c WorkloadCluster) -> impl Iterator<Item = &'c Delivery> {
        let all = cluster.status.iter().flat_map(|status| &status.deliveries);
        all.filter(|delivery| delivery.name == self.delivered_as)
    }

    fn delivery<'c>(&self, cluster: &'c WorkloadCluster, revision: &Revision) -> Option<&'c Delivery> {
        self.deliveries(cluster).find(|delivery| delivery.revision == revision.id)
    }

    fn has(&self, cluster: &WorkloadCluster, revision: &Revision) -> bool {
        self.delivery(cluster, revision).is_some_and(|delivery| delivery.error.is_none())
    }
}

#[cfg(test)]
mod tests;
