//! Certificates from an ACME server, by DNS-01.
//!
//! An order's state is stored in its Certificate's status, so every replica can serve its challenges and a new leader
//! can resume it.

mod account;
mod names;
mod order;
mod problem;
mod revoker;
mod transport;
mod turns;
pub(crate) mod usage;
mod window;

use std::time::Duration;

use dashmap::DashMap;
use fleetgate_shared::{
    api::{AcmeOrder, Certificate},
    host_naming::Host,
    kubernetes::client,
    scheduling::Doubling,
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use plan::{Publication, after};
use serde_json::json;

pub(crate) use self::revoker::Revoker;
use self::{
    account::Accounts, names::Due, order::Step, transport::Transport, usage::Usage, window::Question,
};
use super::{Issuer, IssuerSettings, Key, Need, Progress};
use crate::store::{hub_cluster::advise, index::HostView, writer::Writer};

const POLL: Duration = Duration::from_secs(1);
/// Let's Encrypt allows five failed validations of a name in an hour.
const AFTER_REFUSAL: Doubling =
    Doubling { first: Duration::from_secs(120), longest: Duration::from_secs(6 * 3600) };
const AFTER_OUTAGE: Doubling = Doubling { first: Duration::from_secs(2), longest: Duration::from_secs(300) };

pub(super) struct Acme {
    writer: Writer,
    accounts: Accounts,
    pub(super) usage: Usage,
    questions: DashMap<Host, Question>,
    /// Rate limit: the earliest time of the next call for each host. A host is reconciled on every change, which is too
    /// often to call the server.
    next_call: DashMap<Host, Timestamp>,
    served: DashMap<Host, turns::Served>,
}

impl Acme {
    pub(super) fn new(settings: &IssuerSettings, writer: Writer) -> anyhow::Result<Self> {
        let accounts = Accounts {
            settings: settings.clone(),
            transport: Transport::new(writer.gate.clone(), settings.acme_roots()?),
            open: tokio::sync::Mutex::default(),
        };
        let usage = Usage::new(accounts.issuer_name(), settings.weekly_limit());
        Ok(Self {
            writer,
            accounts,
            usage,
            questions: DashMap::new(),
            next_call: DashMap::new(),
            served: DashMap::new(),
        })
    }

    async fn step(&self, need: &Need<'_>) -> anyhow::Result<Progress> {
        let Some(certificate) = &need.known.certificate else {
            return Ok(Progress::Until(after(need.now, POLL)));
        };
        let ours = need.usable.filter(|key| key.issuer == self.name());
        let ours = ours.and_then(|key| Some((key, key.leaf.as_ref()?)));
        let wake = match ours {
            Some(ours) => self.rest_until(need, certificate, ours).await?,
            None => None,
        };
        let is_due = ours.is_some() && wake.is_none();
        let Some(until) = wake.filter(|_| need.fitting(&self.name()).is_some()) else {
            return Ok(self.pursue_order(need, certificate, is_due).await?.no_later_than(wake));
        };
        self.end_order(need).await?;
        Ok(Progress::Until(until))
    }

    /// Removes the host's order, if it has one, and with it the order's key and challenges.
    pub(super) async fn end_order(&self, need: &Need<'_>) -> kube::Result<()> {
        let Some(certificate) = &need.known.certificate else { return Ok(()) };
        if certificate.order().is_some() {
            self.forget_order(need.host).await?;
            self.store(certificate, None).await?;
        }
        Ok(())
    }

    /// `is_due` is whether the host has a certificate from this server that is to be renewed.
    async fn pursue_order(
        &self,
        need: &Need<'_>,
        certificate: &Certificate,
        is_due: bool,
    ) -> anyhow::Result<Progress> {
        let soon = after(need.now, POLL);
        let stored = certificate.order();
        let directory = &self.accounts.settings.acme_directory;
        let mut order = (stored.filter(|stored| stored.directory == *directory).cloned())
            .unwrap_or_else(|| AcmeOrder { directory: directory.clone(), ..AcmeOrder::default() });
        let (leaf, due) = match need.usable {
            Some(key) => (key.leaf.as_ref(), if is_due { Due::Renewal } else { Due::No }),
            None => {
                let held = need.known.key.as_deref().zip(need.known.plan.owner.as_deref());
                (held.and_then(|(key, owner)| names::replaced(key, owner, &self.name())), Due::Replacement)
            }
        };
        let names = names::to_order(&need.names, leaf, due, &order, need.now);
        // The backoff after a refusal or a limit applies only to those names. A different set is ordered at once.
        let names_changed = (order.limited || !order.refused.is_empty()) && order.names != names;
        let backoff =
            order.not_before.as_ref().map(|time| time.0).filter(|time| *time > need.now && !names_changed);
        if let Some(retry) = backoff.max(self.held_until(need, &order)) {
            // Keep reporting the last failure until a call succeeds.
            return Ok(order.failure.map_or(Progress::Until(retry), |cause| Progress::Failed {
                cause,
                retry,
                is_fresh: false,
            }));
        }

        let (step, retry_after) = transport::noting_retry_after(self.call(need, names, &mut order)).await;
        let next_call = soon.max(retry_after.unwrap_or(soon));
        self.next_call.insert(need.host.clone(), next_call);
        let (cause, doubling) = match step {
            Ok(Step::Issued(pair)) => return Ok(Progress::Issued(pair)),
            Ok(Step::Wait) => {
                (order.failure, order.not_before) = (None, None);
                self.store_changed(certificate, stored, &order).await?;
                return Ok(Progress::Until(next_call));
            }
            Ok(Step::Refused(cause)) => (cause, AFTER_REFUSAL),
            Err(error) => (self.explain(&error).await, AFTER_OUTAGE),
        };
        let delay = doubling.delay(order.failures.unsigned_abs());
        let retry = Timestamp::from_second(next_call.max(after(need.now, delay)).as_second())?;
        (order.failure, order.not_before, order.failures) =
            (Some(cause.clone()), Some(Time(retry)), order.failures.saturating_add(1));
        self.store_changed(certificate, stored, &order).await?;
        if order.limited {
            // The status now holds the backoff for these names. An order for other names need not wait for it.
            self.next_call.insert(need.host.clone(), soon);
        }
        Ok(Progress::Failed { cause, retry, is_fresh: true })
    }

    /// When the server may next be called, or `None` for now. The server validates a challenge only once, so this waits
    /// until every name server serves it. It does not wait for all of an order's, since Azure DNS holds one at a time.
    fn held_until(&self, need: &Need<'_>, order: &AcmeOrder) -> Option<Timestamp> {
        let mut name_servers = self.writer.gate.index().name_servers();
        // One that has stopped calling may be gone, and must not hold every order up.
        name_servers.retain(|server| server.is_current(need.now));
        let is_served = |value: &String| match &need.known.publication {
            Some(Publication::Done { challenges, .. } | Publication::OnlyChallenges { challenges, .. }) => {
                challenges.contains(value)
            }
            _ => {
                !need.known.zone.has_provider
                    && name_servers.iter().all(|server| server.serves_challenge(value))
            }
        };
        let served = Vec::from_iter(order.challenges.iter().filter(|value| is_served(value)).cloned());
        let propagation = plan::provider::propagation(&need.known.zone.provider);
        let visible = self.served.entry(need.host.clone()).or_default().visible_at(
            served,
            order,
            propagation,
            need.now,
        );
        let allowed = self.next_call.get(need.host).map_or(need.now, |next| *next);
        Some(visible.max(allowed)).filter(|later| *later > need.now)
    }

    /// Whether the server has already certified exactly these names, as far as the host's Secret shows.
    fn is_renewal(&self, known: &HostView, names: &[String]) -> bool {
        known.key.as_ref().is_some_and(|key| key.fitting(&self.name(), names, &[]).is_some())
    }

    async fn forget_order(&self, host: &Host) -> kube::Result<()> {
        self.next_call.remove(host);
        self.served.remove(host);
        let Writer { hub_cluster, hub, .. } = &self.writer;
        match hub_cluster.api::<Secret>().get_metadata_opt(&order::key_name(host)).await? {
            Some(key) if hub.owns(&key.metadata) => {
                client::delete_unchanged(&hub_cluster.api::<Secret>(), &key.metadata).await
            }
            _ => Ok(()),
        }
    }

    async fn explain(&self, error: &anyhow::Error) -> String {
        if let Some(error) = error.downcast_ref::<kube::Error>() {
            return advise(error);
        }
        let cause = client::shortened(&error.to_string());
        if cause.contains("accountDoesNotExist") {
            self.accounts.close().await;
            let secret = self.writer.hub_cluster.name(account::SECRET);
            return format!(
                "the ACME server does not know the hub's account; delete the Secret {secret} to get a new one"
            );
        }
        if error.is::<problem::BadSecret>() { cause } else { format!("the ACME server: {cause}") }
    }

    async fn store_changed(
        &self,
        seen: &Certificate,
        stored: Option<&AcmeOrder>,
        order: &AcmeOrder,
    ) -> kube::Result<()> {
        if stored == Some(order) { Ok(()) } else { self.store(seen, Some(order)).await }
    }

    /// Uses a merge patch. A replace could conflict with a write of the conditions, and lose an order already placed.
    async fn store(&self, seen: &Certificate, order: Option<&AcmeOrder>) -> kube::Result<()> {
        self.writer.merge::<Certificate>(&seen.metadata, json!({"status": {"acme": order}})).await
    }
}

impl Issuer for Acme {
    fn name(&self) -> String {
        self.accounts.issuer_name()
    }

    fn advance<'a>(&'a self, need: &'a Need<'a>) -> BoxFuture<'a, anyhow::Result<Progress>> {
        self.step(need).boxed()
    }

    fn release<'a>(&'a self, host: &'a Host, _: Key) -> BoxFuture<'a, kube::Result<()>> {
        self.questions.remove(host);
        self.forget_order(host).boxed()
    }
}
