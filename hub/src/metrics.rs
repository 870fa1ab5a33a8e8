//! Prometheus metrics. Every label has a bounded set of values.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
    core::Collector, exponential_buckets,
};

/// How many things are in each state.
pub(crate) type Tally = BTreeMap<&'static str, usize>;

/// Counts of the fleet's objects by state.
pub(crate) struct Census {
    pub(crate) certificates: Tally,
    pub(crate) first_expiry: Option<Timestamp>,
    pub(crate) clusters: Tally,
    pub(crate) hosts: Tally,
    pub(crate) is_superseded: bool,
    pub(crate) name_servers: Tally,
    pub(crate) probe_targets: Tally,
    /// The removals that wait, by cause.
    pub(crate) removals: Tally,
    pub(crate) rollouts: Tally,
    pub(crate) routes: usize,
    /// The copies that are not in their host's answer, by reason.
    pub(crate) withheld: Tally,
}

#[derive(Clone)]
pub(crate) struct Metrics {
    /// For the parts that keep metrics of their own.
    pub(crate) registry: Registry,
    pub(crate) acme_limit: IntGauge,
    pub(crate) acme_used: IntGauge,
    pub(crate) admission_requests: IntCounterVec,
    pub(crate) admission_duration: Histogram,
    pub(crate) ca_rotation: IntGaugeVec,
    pub(crate) issuer_attempts: IntCounterVec,
    pub(crate) leader: IntGauge,
    pub(crate) plan_duration: Histogram,
    pub(crate) provider_operations: IntCounterVec,
    pub(crate) provider_hosts: IntGaugeVec,
    pub(crate) stale: IntGauge,
    pub(crate) sync_failures: IntCounterVec,
    expiry: IntGaugeVec,
    certificates: IntGaugeVec,
    clusters: IntGaugeVec,
    hosts: IntGaugeVec,
    name_servers: IntGaugeVec,
    superseded: IntGauge,
    probe_targets: IntGaugeVec,
    removals: IntGaugeVec,
    revocations: IntGaugeVec,
    rollouts: IntGaugeVec,
    routes: IntGauge,
    withheld: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let registry = registry()?;
        let counters = |name: &str, help: &str, label: &str, values: &[&str]| {
            let family = IntCounterVec::new(Opts::new(name, help), &[label])?;
            // Create each series at zero, so that `rate()` sees its first increase.
            values.iter().for_each(|value| family.with_label_values(&[value]).reset());
            register(&registry, family)
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help)?);
        let gauges = |name: &str, help: &str, label: &str| {
            register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label])?)
        };
        let seconds = |name: &str, help: &str| {
            let buckets = exponential_buckets(0.0001, 2.0, 16)?;
            register(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets))?)
        };
        let operations =
            Opts::new("provider_operations_total", "Reads, writes and polls of the DNS provider.");
        Ok(Self {
            acme_limit: gauge(
                "acme_weekly_limit",
                "New certificates that a registered domain may get in a week.",
            )?,
            acme_used: gauge(
                "acme_weekly_certificates",
                "The most new certificates that a registered domain got in the last week.",
            )?,
            admission_requests: counters(
                "admission_requests_total",
                "Webhook calls.",
                "outcome",
                &["mutated", "unchanged", "refused", "invalid"],
            )?,
            admission_duration: seconds("admission_duration_seconds", "Time to answer a webhook call.")?,
            ca_rotation: gauges("ca_rotation", "1 for the stage that the CA's rotation is in.", "stage")?,
            issuer_attempts: counters(
                "issuer_attempts_total",
                "Attempts to issue a certificate.",
                "outcome",
                &["issued", "failed"],
            )?,
            leader: gauge("leader", "1 while this replica holds the Lease.")?,
            plan_duration: seconds("plan_duration_seconds", "Time to plan all that one change touches.")?,
            provider_operations: register(
                &registry,
                IntCounterVec::new(operations, &["operation", "outcome", "zone"])?,
            )?,
            provider_hosts: register(
                &registry,
                IntGaugeVec::new(
                    Opts::new("provider_hosts", "Hosts by their state at the DNS provider."),
                    &["state", "zone"],
                )?,
            )?,
            stale: gauge(
                "stale_seconds",
                "For how long this replica may have missed changes in the hub's cluster.",
            )?,
            sync_failures: counters(
                "sync_failures_total",
                "Failures of pushed clusters' sync loops.",
                "reason",
                &["Unauthorized", "Forbidden", "Unreachable", "WriteFailed"],
            )?,
            expiry: gauges(
                "certificate_expiry_timestamp_seconds",
                "When the first certificate of a kind expires.",
                "kind",
            )?,
            certificates: gauges("certificates", "Certificates of the hosts in use.", "state")?,
            clusters: gauges("clusters", "Registered clusters.", "state")?,
            hosts: gauges("hosts", "Managed hosts.", "state")?,
            name_servers: gauges("name_servers", "Registered name servers.", "state")?,
            superseded: gauge(
                "superseded",
                "1 once a hub restored from a backup has taken over from this one.",
            )?,
            probe_targets: gauges("probe_targets", "Targets of health probes.", "state")?,
            removals: gauges("removals_waiting", "Removals that wait to be confirmed or undone.", "cause")?,
            revocations: gauges("revocations", "ACME certificates that are to be revoked.", "state")?,
            rollouts: gauges("rollouts", "FleetWebhooks.", "state")?,
            routes: gauge("sync_routes", "Routes that the clusters have reported.")?,
            withheld: gauges("withheld_copies", "Clusters that a host's answer leaves out.", "reason")?,
            registry,
        })
    }

    /// Clears the gauges that only the leader updates, so that a former leader does not keep an alert firing.
    pub(crate) fn end_term(&self) {
        self.note_expiry("ca", None);
        self.acme_limit.set(0);
        self.acme_used.set(0);
        self.ca_rotation.reset();
        self.revocations.reset();
    }

    pub(crate) fn note_revocations(&self, waiting: usize, failing: usize) {
        for (state, count) in [("waiting", waiting), ("failing", failing)] {
            self.revocations.with_label_values(&[state]).set(number(count));
        }
    }

    /// `kind` is `ca`, `webhook` or `host`.
    pub(crate) fn note_expiry(&self, kind: &'static str, at: Option<Timestamp>) {
        match at {
            Some(at) => self.expiry.with_label_values(&[kind]).set(at.as_second()),
            None => drop(self.expiry.remove_label_values(&[kind])),
        }
    }

    pub(crate) fn text(&self, census: &Census) -> Result<String> {
        for (family, counts) in [
            (&self.certificates, &census.certificates),
            (&self.clusters, &census.clusters),
            (&self.hosts, &census.hosts),
            (&self.name_servers, &census.name_servers),
            (&self.probe_targets, &census.probe_targets),
            (&self.removals, &census.removals),
            (&self.rollouts, &census.rollouts),
            (&self.withheld, &census.withheld),
        ] {
            counts.iter().for_each(|(state, count)| family.with_label_values(&[state]).set(number(*count)));
        }
        self.routes.set(number(census.routes));
        self.superseded.set(census.is_superseded.into());
        self.note_expiry("host", census.first_expiry);
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

pub(crate) fn registry() -> Result<Registry> {
    Registry::new_custom(Some("fleetgate".into()), None)
}

pub(crate) fn number(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

pub(crate) fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
