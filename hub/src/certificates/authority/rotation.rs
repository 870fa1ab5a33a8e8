//! The leader's part in a rotation: both CAs are trusted, then the new one signs, then the old one goes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetgate_shared::{
    kubernetes::{client, event},
    protocol::KeyPair,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use plan::{after, issuer::BUILTIN};
use tokio::{sync::watch, time::Instant};

use super::{
    Authority, Current,
    change::Request,
    serving,
    stage::{DEFAULT_PATIENCE, Stage},
};
use crate::{
    certificates::clock,
    metrics::Metrics,
    store::{hub_cluster::HubCluster, index::Index, webhook_config::Endpoint},
};

/// Time for API servers to load the new caBundle before the new CA signs.
const BEFORE_SIGNING: Duration = Duration::from_secs(3);
/// Time for replicas and Ingress controllers to load their new certificates before the old CA is retired.
const BEFORE_RETIRING: Duration = Duration::from_secs(15);
/// Time for connected clusters to copy their new certificates. It is less than `BEFORE_RETIRING`, so that a warning
/// names the remaining clusters before the old CA is retired.
const TO_COPY: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);

/// The rotation's state is all in the CA's Secret. A new leader resumes from there, and only restarts the pauses.
pub(crate) struct Rotation {
    pub(crate) hub_cluster: HubCluster,
    pub(crate) index: Arc<Index>,
    pub(crate) authority: watch::Receiver<Current>,
    pub(crate) endpoint: watch::Receiver<Endpoint>,
    pub(crate) metrics: Metrics,
}

#[derive(Default)]
struct Progress {
    /// Since when nothing has blocked the current stage.
    clear_since: Option<Instant>,
    /// The last warning.
    said: String,
}

impl Progress {
    fn has_been_clear(&mut self, is_clear: bool, pause: Duration) -> bool {
        self.clear_since = is_clear.then(|| self.clear_since.unwrap_or_else(Instant::now));
        self.clear_since.take_if(|since| since.elapsed() >= pause).is_some()
    }
}

impl Rotation {
    pub(crate) async fn run(mut self) {
        let (mut progress, mut changed_at) = (Progress::default(), Instant::now());
        loop {
            if let Ok(Ok(())) = tokio::time::timeout(TICK, self.authority.changed()).await {
                (progress, changed_at) = (Progress::default(), Instant::now());
            }
            let Some(Ok(authority)) = self.authority.borrow().clone() else { continue };
            if let Err(cause) = self.step(&authority, &mut progress, changed_at).await {
                tracing::warn!(%cause, "the CA's rotation cannot go on yet");
            }
        }
    }

    async fn step(
        &self,
        authority: &Authority,
        progress: &mut Progress,
        since: Instant,
    ) -> anyhow::Result<()> {
        let now = Timestamp::now();
        if let Some(start) = authority.early(now).map(|(.., start)| start).min()
            && clock::of_api_server(&self.hub_cluster).await? < start
        {
            authority.redated(now)?.store(&self.hub_cluster).await?;
            tracing::warn!(
                "the CA was made while the clock was ahead, and has a new certificate for its key"
            );
            return Ok(());
        }
        let stage = authority.stage(now);
        for each in Stage::ALL {
            self.metrics.ca_rotation.with_label_values(&[each.name()]).set((each == stage).into());
        }
        let changed = match stage {
            Stage::Steady => None,
            Stage::NextNeeded if authority.is_brought() => {
                let message = format!(
                    "The CA expires at {}. It is your own, so the hub makes none to follow it: run \
                     `fleetgate ca rotate --from DIR`.",
                    authority.expiry()
                );
                self.warn(authority, progress, "NextCANeeded", message).await;
                None
            }
            Stage::NextNeeded => {
                let request = Request { brought: None, at_once: false, patience: DEFAULT_PATIENCE };
                Some(authority.rotated(request, now)?)
            }
            Stage::Waiting => {
                let is_due = authority.automatic_switch().is_some_and(|time| now >= time);
                is_due.then(|| authority.with_switch_ordered(now)).transpose()?
            }
            Stage::Switching => {
                let (lagging, overdue) = (self.lagging(authority), now >= authority.deadline());
                if (overdue || since.elapsed() >= BEFORE_SIGNING) && !lagging.is_empty() {
                    self.warn(authority, progress, "RotationWaiting", waiting_for(&lagging, authority)).await;
                }
                let is_due = progress.has_been_clear(lagging.is_empty() || overdue, BEFORE_SIGNING);
                is_due.then(|| authority.switched(now)).transpose()?
            }
            Stage::Retiring => {
                let (is_reissued, behind) = (self.all_reissued(authority).await?, self.behind());
                let is_held =
                    !behind.is_empty() && authority.waits_for_copies() && now < authority.deadline();
                if is_reissued && !behind.is_empty() && since.elapsed() >= TO_COPY {
                    let message = still_serving(&behind, is_held.then(|| authority.deadline()));
                    self.warn(authority, progress, "RotationWaiting", message).await;
                }
                let is_due = progress.has_been_clear(is_reissued && !is_held, BEFORE_RETIRING);
                is_due.then(|| authority.without_previous()).transpose()?
            }
        };
        if let Some(changed) = changed {
            changed.store(&self.hub_cluster).await?;
            tracing::info!(stage = changed.stage(now).name(), "the CA's rotation moved on");
        }
        Ok(())
    }

    fn lagging(&self, authority: &Authority) -> Vec<String> {
        let in_ca_bundle = !matches!(*self.endpoint.borrow(), Endpoint::Known { signed_by_hub: false, .. });
        let (clusters, name_servers) = (self.index.clusters(), self.index.name_servers());
        authority.lagging(
            clusters.iter().map(Arc::as_ref),
            name_servers.iter().map(Arc::as_ref),
            in_ca_bundle,
        )
    }

    /// The published clusters that may still serve a certificate of the old CA.
    fn behind(&self) -> Vec<String> {
        let mut hosts = self.index.hosts();
        hosts.retain(|host| self.index.host(host).key.is_some_and(|key| key.issuer == BUILTIN));
        let behind: BTreeSet<String> = hosts.iter().flat_map(|host| self.index.stale_copies(host)).collect();
        behind.into_iter().collect()
    }

    async fn warn(&self, authority: &Authority, progress: &mut Progress, reason: &str, message: String) {
        if progress.said == message {
            return;
        }
        tracing::warn!(reason, cause = message, "the CA's rotation waits");
        let secret = event::about::<Secret>(&authority.secret.metadata);
        if let Err(error) = event::warn(&self.hub_cluster.client, secret, reason, &message).await {
            tracing::warn!(cause = client::explain(&error), "cannot write an Event");
        }
        progress.said = message;
    }

    async fn all_reissued(&self, authority: &Authority) -> anyhow::Result<bool> {
        let is_new = |pair: &KeyPair| *pair.ca == authority.signer.certificate;
        let hosts_done = self.index.hosts().iter().map(|host| self.index.host(host)).all(|known| {
            !known.plan.needs_certificate
                || known.key.is_none_or(|key| key.issuer != BUILTIN || is_new(&key.pair))
        });
        let serving =
            self.hub_cluster.api::<Secret>().get_opt(&self.hub_cluster.name(serving::SECRET)).await?;
        // A certificate that cannot be reissued, for example because its issuer fails, blocks only until the deadline.
        Ok((hosts_done || Timestamp::now() >= after(authority.deadline(), BEFORE_RETIRING))
            && serving.is_some_and(|secret| is_new(&KeyPair::from_secret(&secret))))
    }
}

fn first_few(names: &[String]) -> String {
    names.iter().take(20).map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn still_serving(behind: &[String], deadline: Option<Timestamp>) -> String {
    let named = first_few(behind);
    let when = deadline.map_or_else(|| "now".into(), |deadline| format!("at {deadline}"));
    format!(
        "{} of the clusters may still serve certificates of the old CA: {named}. It is retired without them {when}, and \
         clients with the new bundle then refuse them. Connect or drain them.",
        behind.len()
    )
}

fn waiting_for(lagging: &[String], authority: &Authority) -> String {
    let named = first_few(lagging);
    format!(
        "The new CA has not reached {} of the clusters and name servers: {named}. The switch goes on without them at {}, and their \
         calls to the hub then fail until their configuration is current.",
        lagging.len(),
        authority.deadline()
    )
}
