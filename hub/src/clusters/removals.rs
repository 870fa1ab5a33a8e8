//! Keeps the ledger of removals: gathers what the leader sees, has it reviewed, and stores the result.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{Finding, SamenessPolicy, WorkloadCluster},
    scheduling::{Backoff, Debouncer},
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::removals::{self, Cause, Flags, HostUse, Ledger, Requests, Secrets, Situation, Wait};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{status, zones::Listed};
use crate::store::{
    hub_cluster::report_failure,
    index::Index,
    ledger::{CONFIG_MAP, LedgerMap},
    writer::Writer,
};

/// After a review, the loop pauses for this many times as long as that took, so that a large fleet's changes share one.
const PAUSE_PER_REVIEW: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A wait depends on routes and probes too, whose changes do not wake the loop.
const WHILE_WAITING: Duration = Duration::from_secs(2);
const WHILE_IDLE: Duration = Duration::from_secs(60);
/// Longer than the probes of a new process take to end a withdrawal that it found in a DNSRecord.
const FIRST_PROBES: Duration = Duration::from_secs(15);

pub(crate) struct Removals {
    pub(crate) writer: Writer,
    pub(crate) index: Arc<Index>,
    /// This replica's own.
    pub(crate) flags: Flags,
    pub(crate) limit: usize,
    pub(crate) secrets: watch::Receiver<Secrets>,
    pub(crate) zones: watch::Receiver<Listed>,
}

impl Removals {
    pub(crate) async fn run(mut self) {
        let (mut changed, term_began) = (self.index.subscriptions.fleet(), Instant::now());
        let (mut debouncer, mut backoff) = (Debouncer::default(), Backoff::default());
        loop {
            debouncer.wait().await;
            changed.mark_unchanged();
            let (secrets, started, now) =
                (self.secrets.borrow_and_update().clone(), Instant::now(), Timestamp::now());
            let ledger = match self.review(&secrets, term_began.elapsed() > FIRST_PROBES, now).await {
                Ok(ledger) => ledger,
                Err(error) => {
                    report_failure("store the ledger of removals", &error);
                    backoff.wait().await;
                    continue;
                }
            };
            backoff.reset();
            debouncer.pause((PAUSE_PER_REVIEW * started.elapsed()).min(LONGEST_PAUSE));
            let shown = self.show_on_clusters(&ledger, &secrets).await;
            shown.iter().for_each(|error| report_failure("write the WorkloadCluster", error));
            let regular = if ledger.waiting.is_empty()
                && !ledger.zones.values().any(|it| it.is_retired)
                && shown.is_none()
            {
                WHILE_IDLE
            } else {
                WHILE_WAITING
            };
            let due = ledger.next_decision(now).map(|due| due.duration_since(Timestamp::now()));
            let due = due.map_or(regular, |due| due.try_into().unwrap_or(Duration::ZERO));
            tokio::select! {
                _ = changed.changed() => {}
                Ok(()) = self.secrets.changed() => {}
                Ok(()) = self.zones.changed() => {}
                () = sleep(due.min(regular)) => {}
            }
        }
    }

    /// Returns the ledger that is now in force.
    async fn review(&self, secrets: &Secrets, has_probed: bool, now: Timestamp) -> kube::Result<Arc<Ledger>> {
        let (stored, in_force) = self.index.stored_ledger();
        let requests = stored.as_ref().map(|stored| stored.requests.clone()).unwrap_or_default();
        let (former, next) = self.decide(in_force, secrets, &requests, has_probed, now);
        let is_stored = stored.as_ref().is_some_and(|stored| stored.ledger.is_some());
        if next.is_none() && is_stored && requests == Requests::default() {
            return Ok(former);
        }
        let next = next.map_or_else(|| Arc::clone(&former), Arc::new);
        let Writer { hub, hub_cluster, .. } = &self.writer;
        let metadata =
            stored.map_or_else(|| hub.metadata(&hub_cluster.name(CONFIG_MAP)), |it| it.metadata.clone());
        self.writer.put(LedgerMap::new(metadata, &next)).await?;
        log_changes(&former, &next, &requests);
        Ok(next)
    }

    /// The ledger that was in force, and the next one if that differs.
    fn decide(
        &self,
        in_force: Option<Arc<Ledger>>,
        secrets: &Secrets,
        requests: &Requests,
        has_probed: bool,
        now: Timestamp,
    ) -> (Arc<Ledger>, Option<Ledger>) {
        let (clusters, deleted_clusters) = self.index.present_and_deleted_clusters();
        let hosts =
            || self.index.owned_plans().iter().filter_map(|(host, plan)| HostUse::of(host, plan)).collect();
        let zones = self.zones.borrow().clone();
        // Read before the policies, since a new list may arrive in between.
        let policies_may_lag = self.index.watched_for::<SamenessPolicy>().is_none();
        let seen = Situation {
            flags: &self.flags,
            limit: self.limit,
            clusters: &clusters,
            deleted_clusters: &deleted_clusters,
            policies: &self.index.policies(),
            policies_may_lag,
            zones: zones.as_deref(),
            zone_use: &*self.index,
            slices: &self.index.slice_names(),
            secrets,
            hosts: &hosts,
            requests,
            has_probed,
            now,
        };
        let former = in_force.unwrap_or_else(|| {
            Arc::new(removals::first(
                self.index.flags_in_force().unwrap_or_else(|| self.flags.clone()),
                &seen,
            ))
        });
        let next = removals::review(&former, &seen);
        (former, next)
    }

    /// Keeps the condition `RemovalWaiting`, by which a cluster gets no new host. Returns the last error.
    async fn show_on_clusters(&self, ledger: &Ledger, secrets: &Secrets) -> Option<kube::Error> {
        let waits = ledger.waiting.iter().filter(|wait| wait.cause == Cause::Secret);
        let waiting: BTreeMap<&str, &str> = waits.map(|wait| (&*wait.subject, &*wait.message)).collect();
        let mut failure = None;
        for cluster in self.index.clusters() {
            let name = cluster.name_any();
            let finding = waiting.get(name.as_str()).map(|message| {
                let remedy =
                    format!("Put the Secret back, or run `{} confirm`.", self.writer.hub_cluster.command());
                Finding::yes("SecretGone", format!("{message} {remedy}"))
            });
            // A cluster that goes keeps the condition until its clean-up begins.
            if finding.is_none() && (!cluster.awaits_removal() || ledger.lets_go(&name)) {
                continue;
            }
            let is_unwatched = secrets.absent.get(&name).is_some_and(|absence| !absence.has_credentials);
            let written = status::update_version(&self.writer, &cluster, |status| {
                if is_unwatched && finding.is_some() {
                    let cause =
                        "The credentials went with the Secret. The cluster's hosts stay as last seen.";
                    status.conditions.set(
                        WorkloadCluster::CONNECTED,
                        &Finding::no("SecretGone", cause),
                        Timestamp::now(),
                    );
                }
                status.conditions.put(WorkloadCluster::REMOVAL_WAITING, finding, Timestamp::now());
            });
            failure = written.await.err().or(failure);
        }
        failure
    }
}

fn log_changes(former: &Ledger, next: &Ledger, requests: &Requests) {
    let lacks = |ledger: &Ledger, wait: &Wait| !ledger.waiting.iter().any(|it| it.is_about_the_same(wait));
    for wait in next.waiting.iter().filter(|wait| lacks(former, wait)) {
        tracing::warn!(cause = wait.cause.name(), detail = wait.message, "a removal waits");
    }
    for wait in former.waiting.iter().filter(|wait| lacks(next, wait)) {
        let confirmed = requests.confirm.contains(&wait.id);
        tracing::info!(cause = wait.cause.name(), detail = wait.message, confirmed, "a wait has ended");
    }
}
