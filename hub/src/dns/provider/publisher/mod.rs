//! The leader's publishing loop. It compares changed hosts with the provider, periodically compares all of them, and
//! writes the differences in batches. A withdrawal goes first: listings, polls and other hosts' batches give way to it.

mod compare;
mod inbox;
mod write;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::Finding,
    host_naming::{Host, Zone},
    ownership::HubId,
    scheduling::{Backoff, WorkQueue},
};
use futures::FutureExt;
use plan::{Plan, Publication};
use tokio::time::Instant;

use self::inbox::Inbox;
use super::{
    Failure, Fault, Provider, checks,
    ledger::{Claim, Entry, Ledger},
    records,
    wanted::Style,
};
use crate::metrics::Metrics;

const REPAIR_RETRY: Duration = Duration::from_secs(5);
/// The limit on retries of rejected hosts, on polls, on pages read for withdrawals, and on health checks made or
/// deleted, in one round. Each takes a request, which delays new changes.
const SAMPLE_SIZE: usize = 4;

type Plans = Box<dyn Fn(&Host) -> Option<Arc<Plan>> + Send + Sync>;
type Report = Box<dyn Fn(&Host, Publication) + Send + Sync>;
/// Takes the provider's failure, or `None` if it works.
pub(super) type ReportHealth = Box<dyn Fn(Option<Finding>) + Send + Sync>;

/// Whose publisher looks after the records of a name under this zone's domain.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeper {
    ThisZone,
    /// Nested zones may lie in one zone of the provider, so the records that are found there may be that zone's.
    AnotherZone,
    /// It is another zone's name, and that zone wants no records at any provider.
    Nobody,
}

/// What a publisher needs besides its provider.
pub(super) struct Inputs {
    pub(super) zone: Zone,
    pub(super) hub: HubId,
    /// 0 until the hub is restored from a backup, which raises it.
    pub(super) epoch: u64,
    /// The clusters that have not reported since the restore.
    pub(super) awaited: Box<dyn Fn() -> BTreeSet<String> + Send + Sync>,
    pub(super) ttl: u32,
    pub(super) repair_every: Duration,
    pub(super) metrics: Metrics,
    /// The hosts whose plans have changed, of any zone. It starts with every host.
    pub(super) changed: Arc<WorkQueue<Host>>,
    pub(super) keeper: Box<dyn Fn(&Host) -> Keeper + Send + Sync>,
    /// Gives none for a host of another zone.
    pub(super) plan: Plans,
    pub(super) report: Report,
    pub(super) report_health: ReportHealth,
}

impl Inputs {
    fn covers(&self, host: &Host) -> bool {
        self.zone.contains(host.as_str())
    }

    fn is_apex(&self, host: &Host) -> bool {
        host.as_str() == self.zone.as_str()
    }
}

pub(super) struct Publisher<P> {
    provider: P,
    inputs: Inputs,
    inbox: Inbox,
    ledger: Ledger,
    repair_at: Instant,
    /// Whether every host has been compared with the provider since this replica began to lead.
    has_repaired: bool,
    /// Whether the last round ran out of calls for health checks.
    has_checks_left: bool,
    /// Whether this round has read the provider. One that has not says nothing about its health.
    has_read: bool,
    /// Since when writes have been failing without a cause, whichever hosts they held.
    stalled_since: Option<Instant>,
}

#[derive(PartialEq)]
enum Repair {
    Listing,
    /// A withdrawal has come.
    Interrupted,
    Done,
}

impl<P: Provider> Publisher<P> {
    pub(super) fn new(provider: P, inputs: Inputs) -> Self {
        let style = Style {
            ttl: inputs.ttl,
            least_ttl: if provider.has_least_ttl() { inputs.ttl } else { 0 },
            weights: provider.weights(),
            has_geolocation: provider.has_geolocation(),
        };
        Self {
            provider,
            inputs,
            inbox: Inbox::new(style),
            ledger: Ledger::default(),
            repair_at: Instant::now(),
            has_repaired: false,
            has_checks_left: false,
            has_read: false,
            stalled_since: None,
        }
    }

    pub(super) async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            let due =
                self.ledger.next_due(Instant::now()).map_or(self.repair_at, |due| due.min(self.repair_at));
            let due = if self.has_checks_left { Instant::now() } else { due };
            for host in self.inbox.collect(&self.inputs, due).await {
                if self.ledger.get(&host).is_some() || (self.inputs.keeper)(&host) == Keeper::ThisZone {
                    self.refresh(&host);
                }
            }

            self.has_read = false;
            let outcome = self.round().await;
            if self.has_read || outcome.is_err() {
                let failure = outcome.as_ref().err();
                (self.inputs.report_health)(
                    failure.map(|it| Finding::no(it.fault.reason(), format!("{}.", it.message))),
                );
            }
            if let Err(failure) = &outcome {
                tracing::warn!(cause = failure.message, "cannot publish to the DNS provider");
                let now = Instant::now();
                for host in self.ledger.hosts(|entry| entry.is_due(now) || failure.fault == Fault::Superseded)
                {
                    self.note(&host, |entry| entry.failed(failure.clone(), now));
                }
            }
            for (state, count) in self.ledger.census() {
                self.inputs
                    .metrics
                    .provider_hosts
                    .with_label_values(&[state, self.inputs.zone.as_str()])
                    .set(count);
            }
            match outcome {
                Ok(()) => backoff.reset(),
                Err(_) => backoff.wait().await,
            }
        }
    }

    fn refresh(&mut self, host: &Host) {
        let plan = (self.inputs.plan)(host);
        let is_inherited = !self.has_repaired && self.ledger.get(host).is_none();
        self.ledger.want(
            host,
            self.inbox.wanted(&self.inputs, host, plan.as_deref()),
            Claim::of(plan.as_deref()),
        );
        if is_inherited && plan.as_deref().is_some_and(Plan::may_have_lost_address) {
            self.ledger.update(host, |entry| entry.is_withdrawing = true);
        }
        // Always report the host's state again. The index drops it with the plan, which may have been removed and
        // recreated since.
        self.note(host, |entry| {
            entry.published_digest = plan.map(|plan| plan.published_digest()).unwrap_or_default()
        });
    }

    fn note(&mut self, host: &Host, change: impl FnOnce(&mut Entry)) {
        self.ledger.update(host, change);
        if (self.inputs.plan)(host).is_none() {
            self.ledger.release(host);
        } else if let Some(publication) =
            self.ledger.get(host).and_then(|entry| entry.publication(Instant::now()))
        {
            (self.inputs.report)(host, publication);
        }
    }

    async fn round(&mut self) -> Result<(), Failure> {
        let now = Instant::now();
        let mut due = self.ledger.hosts(|entry| entry.is_due(now) && !entry.is_suspect());
        due.extend(self.sample_hosts(|entry| entry.is_due(now) && entry.is_suspect()));
        let quick = self.reach_withdrawals(&due).await?;
        // A withdrawal that the provider keeps rejecting must not put every listing off.
        let mut entries = due.iter().filter_map(|host| self.ledger.get(host));
        let is_urgent = entries.any(|entry| entry.is_withdrawing && !entry.is_suspect());
        let needs_listing = self.repair_at <= now || quick.len() < due.len();

        let mut is_repaired = false;
        if needs_listing && !is_urgent {
            let outcome = self.repair(due).await;
            // A failed repair is put off too. Otherwise a zone too large to list under throttling would block the updates
            // of single hosts.
            self.repair_at = match outcome {
                Ok(Repair::Done) => Instant::now() + self.inputs.repair_every,
                Ok(Repair::Listing | Repair::Interrupted) => now,
                Err(_) => Instant::now() + self.inputs.repair_every.min(REPAIR_RETRY),
            };
            match outcome? {
                Repair::Interrupted => return Ok(()),
                progress => is_repaired = progress == Repair::Done,
            }
        }
        self.has_repaired |= is_repaired;
        if !is_repaired && (!quick.is_empty() || self.has_checks_left) {
            self.publish(quick, false).await?;
        }
        self.poll().await
    }

    /// Returns those of the hosts that are quick to read. If no withdrawal is among them, it first reads the pages that
    /// have some: a new leader knows no records yet, and a write that got no answer leaves its hosts' records unknown.
    async fn reach_withdrawals(&mut self, due: &[Host]) -> Result<Vec<Host>, Failure> {
        let quick = self.provider.quick_to_read(due);
        let mut distant = Vec::from_iter(due.iter().filter(|host| self.is_withdrawing(host)).cloned());
        if distant.is_empty() || quick.iter().any(|host| self.is_withdrawing(host)) {
            return Ok(quick);
        }
        let mut read = BTreeSet::new();
        for _ in 0..SAMPLE_SIZE {
            let page = self.provider.seek(&distant).await;
            read.extend(self.count("read", page)?);
            distant.retain(|host| !read.contains(host));
            if distant.is_empty()
                || self.inbox.withdrawal(&self.inputs, &self.ledger).now_or_never().is_some()
            {
                break;
            }
        }
        let quick = self.provider.quick_to_read(due);
        // The rest have no address of the hub's to withdraw.
        for host in read.difference(&quick.iter().cloned().collect()) {
            self.ledger.update(host, |entry| entry.is_withdrawing = false);
        }
        Ok(quick)
    }

    /// Lists a page of the zone, and compares all hosts if it was the last.
    async fn repair(&mut self, due: Vec<Host>) -> Result<Repair, Failure> {
        let listed = tokio::select! {
            biased;
            listed = self.provider.list_page() => listed,
            () = self.inbox.withdrawal(&self.inputs, &self.ledger) => return Ok(Repair::Interrupted),
        };
        match listed {
            Ok(true) => self.publish(due, true).await.map(|()| Repair::Done),
            Ok(false) => Ok(Repair::Listing),
            Err(failure) => self.count("read", Err(failure)),
        }
    }

    async fn publish(&mut self, due: Vec<Host>, repair: bool) -> Result<(), Failure> {
        let changes = self.compare(due, repair).await?;
        self.write(changes).await?;
        if !self.inbox.has_withdrawal {
            self.tend_checks().await;
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), Failure> {
        for host in self.sample_hosts(|entry| entry.is_due_a_poll(Instant::now())) {
            let challenges =
                self.ledger.get(&host).map(|entry| records::challenges(&entry.wanted)).unwrap_or_default();
            let served = tokio::select! {
                biased;
                () = self.inbox.withdrawal(&self.inputs, &self.ledger) => break,
                served = self.provider.serves(&host, &challenges) => served,
            };
            self.note(&host, |entry| entry.polled(&served, Instant::now()));
            self.count("poll", served)?;
        }
        Ok(())
    }

    fn is_withdrawing(&self, host: &Host) -> bool {
        self.ledger.get(host).is_some_and(|entry| entry.is_withdrawing)
    }

    /// Picks a few matching hosts at random, so that none is starved.
    fn sample_hosts(&self, matching: impl Fn(&Entry) -> bool) -> Vec<Host> {
        fastrand::choose_multiple(self.ledger.hosts(matching), SAMPLE_SIZE)
    }

    /// Follows every read, and so precedes every write. It fails if a later hub has taken the zone over.
    async fn assert_epoch(&mut self) -> Result<(), Failure> {
        let outcome = match self.provider.epoch().map(|record| record.admits(self.inputs.epoch)) {
            None | Some(Ok(false)) => return Ok(()),
            Some(Ok(true)) => self.provider.record_epoch(self.inputs.epoch).await.map_err(|failure| {
                let message = format!("The restored hub cannot write its epoch record. {}", failure.message);
                Failure { message, ..failure }.of_every_host()
            }),
            Some(Err(superseded)) => Err(superseded),
        };
        self.count("write", outcome)
    }

    /// Makes or deletes a few health checks, and has the hosts that wait for them compared again.
    async fn tend_checks(&mut self) {
        let wanted = self.ledger.wanted_checks();
        let before = Vec::from_iter(wanted.iter().map(|target| self.provider.check(target)));
        for _ in 0..SAMPLE_SIZE {
            let outcome = self.provider.tend_checks(&wanted).await;
            self.has_checks_left = outcome.is_some();
            let Some(outcome) = outcome else { break };
            if let Err(failure) = self.count("health_check", outcome) {
                tracing::warn!(cause = failure.message, "cannot make or delete a health check");
            }
        }
        let changed =
            wanted.iter().zip(before).filter(|(target, before)| self.provider.check(target) != *before);
        let changed: BTreeSet<_> = changed.map(|(target, _)| target).collect();
        for host in self.ledger.hosts(|entry| checks::wanted(&entry.wanted).any(|it| changed.contains(it))) {
            self.ledger.update(&host, Entry::compare_again);
        }
    }

    fn count<T>(&self, operation: &str, result: Result<T, Failure>) -> Result<T, Failure> {
        let outcome = result.as_ref().map_or_else(|failure| failure.fault.label(), |_| "ok");
        self.inputs
            .metrics
            .provider_operations
            .with_label_values(&[operation, outcome, self.inputs.zone.as_str()])
            .inc();
        result
    }
}

impl<P> Drop for Publisher<P> {
    /// Clears this zone's gauges, which would be stale on a replica that no longer leads.
    fn drop(&mut self) {
        for state in self.ledger.census().into_keys() {
            // It fails only if no round has ended yet.
            let _ =
                self.inputs.metrics.provider_hosts.remove_label_values(&[state, self.inputs.zone.as_str()]);
        }
    }
}

#[cfg(test)]
mod tests;
