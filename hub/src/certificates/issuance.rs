//! Gets each host its certificate. It runs apart from the rest, so that a slow issuer delays nothing else.

use std::{sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use dashmap::DashSet;
use fleetgate_shared::{host_naming::Host, kubernetes::client, ownership, scheduling::Outcome};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use plan::{
    HUB, after,
    certificate::Early,
    holders::KeyReview,
    issuer::{BUILTIN, Choice},
    revocation, wildcard,
    zone::ServedZone,
};
use tokio::sync::watch;

use super::{
    authority::Current,
    clock,
    issuer::{Issuers, Need, Progress, cert_manager},
};
use crate::{
    metrics::Metrics,
    store::{
        former,
        index::{HostView, Index},
        reconcile::{each_host, reportable_cause},
        source::{self, KeyAnnotations},
        writer::Writer,
    },
};

const WHILE_BUSY: Duration = Duration::from_millis(200);
const ISSUER_AHEAD: &str = "the issuer's clock is ahead of the hub's cluster's; set the one that is wrong";
const HUB_BEHIND: &str = "the hub's clock is behind its API server's; set the clock of the hub's node";

/// Each lane has its own work queue, so that no host waits for those of another.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    /// The hub's own host, which the webhook needs.
    Own,
    /// ACME, for the names that the host's certificate has.
    Renewals,
    /// ACME, for any other names. These come in bursts, and the server may hold them up.
    NewNames,
    Others,
}

impl Lane {
    fn of(host: &Host, owner: &str, known: &HostView) -> Self {
        if owner == HUB {
            return Self::Own;
        }
        if known.zone.issuer != Choice::Acme {
            return Self::Others;
        }
        let Some(key) = known.key.as_ref().filter(|key| key.is_from_acme()) else { return Self::NewNames };
        let fits =
            key.fitting(&key.issuer, &known.plan.certificate_names(host), &known.plan.unreadable).is_some();
        // While its new names are rate-limited, a host's certificate is renewed without them.
        let order = known.certificate.as_ref().and_then(|it| it.order());
        if fits || order.is_some_and(|order| order.limited) { Self::Renewals } else { Self::NewNames }
    }
}

pub(crate) struct Issuance {
    pub(crate) writer: Writer,
    pub(crate) index: Arc<Index>,
    pub(crate) issuers: Arc<Issuers>,
    pub(crate) metrics: Metrics,
}

/// What the lanes share.
#[derive(Default)]
struct Shared {
    /// The hosts that some lane is working on, since a host can change lanes meanwhile.
    busy: DashSet<Host>,
    /// The hosts whose last certificate was replaced because it was not valid yet.
    replaced_early: DashSet<Host>,
}

/// The result of one call to an issuer.
#[derive(Default)]
struct Step {
    requeue: Option<Timestamp>,
    /// Why the issuer is failing, if it is.
    failure: Option<String>,
}

impl Issuance {
    pub(crate) async fn run(self, zone: Arc<ServedZone>, authority: watch::Receiver<Current>) {
        let shared = Shared::default();
        let work = |lane| self.work(lane, authority.clone(), &shared);
        let has_left_cert_manager = |name: &str| {
            let zone =
                self.index.host_named(name).map_or_else(|| zone.clone(), |host| self.index.host(&host).zone);
            !zone.issuer.is_cert_manager()
        };
        tokio::join!(work(Lane::Own), self.issuers.usage().keep(&self.writer, &self.metrics), async {
            let mut zones = self.index.watch_zones();
            let mut former = Arc::clone(&zones.borrow_and_update());
            cert_manager::dismiss(&self.writer, &has_left_cert_manager).await;
            // A ManagedZone changes its issuer without a restart.
            let follow_zones = async {
                while zones.changed().await.is_ok() {
                    let had_some = former.all().any(|zone| zone.issuer.is_cert_manager());
                    former = Arc::clone(&zones.borrow_and_update());
                    if had_some {
                        cert_manager::dismiss(&self.writer, &has_left_cert_manager).await;
                    }
                }
            };
            tokio::join!(work(Lane::Renewals), work(Lane::NewNames), work(Lane::Others), follow_zones);
        });
    }

    async fn work(&self, lane: Lane, mut authority: watch::Receiver<Current>, shared: &Shared) {
        let queue = self.index.subscribe(Duration::ZERO);
        let requeue_all = || self.index.hosts().into_iter().for_each(|host| queue.add(host));
        let reissue_under_new_ca = async {
            while authority.changed().await.is_ok() {
                requeue_all();
            }
        };
        let look_again_by_new_clock = async {
            loop {
                clock::stepped().await;
                requeue_all();
            }
        };
        let reconciling = each_host(&queue, |host| self.reconcile(host, lane, shared));
        tokio::join!(reconciling, reissue_under_new_ca, look_again_by_new_clock);
    }

    async fn reconcile(&self, host: Host, lane: Lane, shared: &Shared) -> anyhow::Result<Outcome> {
        let Shared { busy, replaced_early } = shared;
        let known = self.index.host(&host);
        // Issue only for an Ingress that a cluster has reported, so that webhook calls cannot use up the issuer's
        // quota.
        let owner = match wildcard::domain_of(host.as_str()) {
            Some(_) => Some(wildcard::OWNER),
            None => known.record.as_ref().map(|record| record.spec.owner_namespace.as_str()),
        };
        let Some(owner) = owner.filter(|_| known.plan.needs_certificate && !known.uses_wildcard) else {
            replaced_early.remove(&host);
            return Ok(Outcome::Done);
        };
        // Wait for the first look-up of the custom hosts. An order placed without them would have to be repeated.
        let is_early = known.plan.awaits_proof && known.zone.issuer != Choice::Builtin;
        if is_early || lane != Lane::of(&host, owner, &known) {
            return Ok(Outcome::Done);
        }
        if !busy.insert(host.clone()) {
            return Ok(Outcome::requeue_at(Some(after(Timestamp::now(), WHILE_BUSY))));
        }
        let outcome = self.advance(&host, owner, &known, replaced_early).await;
        busy.remove(&host);
        let failure = outcome.as_ref().map_or_else(reportable_cause, |step| step.failure.clone());
        if failure.is_some() && outcome.is_err() {
            self.metrics.issuer_attempts.with_label_values(&["failed"]).inc();
        }
        if let Ok(Step { failure: Some(cause), .. }) = &outcome
            && failure != known.issue_failure
        {
            tracing::warn!(%host, cause, "cannot issue a certificate");
        }
        self.index.note_issue_failure(&host, failure);
        // Requeue when a failed order's backoff ends, so that the order is removed if the zone has left ACME.
        let backoff = known.certificate.as_ref().and_then(|it| Some(it.order()?.not_before.as_ref()?.0));
        let backoff = backoff.filter(|end| *end > Timestamp::now());
        outcome.map(|step| Outcome::requeue_at(step.requeue.into_iter().chain(backoff).min()))
    }

    async fn advance(
        &self,
        host: &Host,
        owner: &str,
        known: &HostView,
        replaced_early: &DashSet<Host>,
    ) -> anyhow::Result<Step> {
        let issuer = self.issuers.of(&known.zone.issuer, owner);
        let KeyReview { entitled, unrightful, is_exposed, usable } = self.index.review_key(known);
        let key = known.key.as_deref();
        let mut need = Need {
            host,
            names: known.plan.certificate_names(host),
            known,
            usable: usable.filter(|key| key.owner == owner),
            now: Timestamp::now(),
        };
        self.issuers.end_abandoned_order(&need).await?;
        let annotations = KeyAnnotations { owner, issuer: &issuer.name(), holders: &entitled };
        // cert-manager can overwrite the Secret at any time, so save the certificate now in case it must be revoked.
        if let Some(key) = key.filter(|_| known.zone.issuer.is_cert_manager()) {
            former::save_for_revocation(&self.writer, host, key, None).await?;
        }
        let mut replaces_early = false;
        if let Some(key) = need.usable.filter(|key| key.issuer == issuer.name()) {
            match key.leaf.as_ref().and_then(|leaf| leaf.awaited_start(need.now)) {
                None => drop(replaced_early.remove(host)),
                Some(start) => {
                    let at_api_server = clock::of_api_server(&self.writer.hub_cluster).await?;
                    let wait = |cause: &str| Ok(Step { requeue: Some(start), failure: Some(cause.into()) });
                    match key.when_early(at_api_server, replaced_early.contains(host)) {
                        Early::Replace => (need.usable, replaces_early) = (None, true),
                        Early::Wait => return wait(ISSUER_AHEAD),
                        Early::Keep if key.issuer == BUILTIN => return wait(HUB_BEHIND),
                        Early::Keep => {}
                    }
                }
            }
        }
        let progress = issuer.advance(&need).await?;
        if replaces_early {
            replaced_early.insert(host.clone());
        }
        match progress {
            Progress::Until(time) => return Ok(Step { requeue: Some(time), failure: None }),
            Progress::Failed { cause, retry, is_fresh } => {
                if is_fresh || known.issue_failure.as_ref() != Some(&cause) {
                    self.metrics.issuer_attempts.with_label_values(&["failed"]).inc();
                }
                return Ok(Step { requeue: Some(retry), failure: Some(cause) });
            }
            Progress::Placed(metadata) if ownership::owner(&metadata).is_some() => {
                ensure!(self.writer.hub.owns(&metadata), foreign(host));
                // The Secret is labelled already, and the watch will deliver it. Writing again would overwrite its list
                // of holders.
                return Ok(Step { requeue: Some(after(need.now, Duration::from_secs(1))), failure: None });
            }
            Progress::Placed(metadata) => self.writer.annotate_key(&metadata, &annotations).await?,
            Progress::TookOver => {
                let Some(key) = key else { return Ok(Step::default()) };
                // The former holders stay listed, since the key may be the same.
                self.writer
                    .annotate_key(&key.seen, &KeyAnnotations { holders: &key.holders, ..annotations })
                    .await?;
            }
            Progress::Issued(pair) => {
                // Save the old certificate for revocation first, because the write below overwrites the only copy.
                if let Some(key) = key {
                    let revoke_by = is_exposed.then(|| revocation::deadline(need.now));
                    former::save_for_revocation(&self.writer, host, key, revoke_by).await?;
                }
                let name = source::name(host);
                let mut metadata = annotations.metadata(&self.writer.hub, &name);
                metadata.resource_version = key.and_then(|key| key.seen.resource_version.clone());
                let written = self.writer.put(pair.to_secret(metadata)).await;
                if written.as_ref().is_err_and(client::is_conflict)
                    && !self
                        .writer
                        .hub
                        .owns(&self.writer.hub_cluster.api::<Secret>().get_metadata(&name).await?.metadata)
                {
                    bail!(foreign(host));
                }
                written?;
            }
        }
        self.metrics.issuer_attempts.with_label_values(&["issued"]).inc();
        tracing::info!(%host, because_of_cluster = unrightful, "certificate issued");
        Ok(Step::default())
    }
}

fn foreign(host: &Host) -> String {
    format!("the Secret {} on the hub is not fleetgate's; delete or rename it", source::name(host))
}
