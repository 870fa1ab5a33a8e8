//! Counts the fleet by state, for metrics and the status page.

use jiff::Timestamp;
use plan::{answer::health::Health, reasons::WITHHELD, removals::Cause};

use super::{CertificateState, ClusterState, HostState, NameServerState, RolloutState, tally};
use crate::{metrics::Census, store::index::Index};

pub(crate) fn of(index: &Index, now: Timestamp) -> Census {
    let (validities, healths) = (index.certificate_validities(), index.probe_results());
    let count = |is: fn(&Health) -> bool| healths.iter().filter(|health| is(health)).count();
    let ledger = index.ledger().unwrap_or_default();
    let waiting = |cause: Cause| (cause.name(), ledger.waiting.iter().filter(|it| it.cause == cause).count());
    let records = index.records();
    let withheld = || records.iter().flat_map(|record| record.withheld());
    Census {
        withheld: WITHHELD.map(|reason| (reason, withheld().filter(|it| it.reason == reason).count())).into(),
        removals: Cause::ALL.map(waiting).into(),
        certificates: tally(validities.iter().map(|validity| CertificateState::of(*validity, now))),
        first_expiry: validities.iter().flatten().map(|(_, not_after)| *not_after).min(),
        clusters: tally(index.clusters().iter().map(|cluster| ClusterState::of(cluster))),
        hosts: tally(records.iter().map(|record| HostState::of(record))),
        is_superseded: index.is_superseded(),
        name_servers: tally(index.name_servers().iter().map(|server| NameServerState::of(server, now))),
        rollouts: tally(index.fleet_webhooks().iter().map(|webhook| RolloutState::of(webhook))),
        probe_targets: [
            ("up", count(|health| matches!(health, Health::Up | Health::Rising))),
            ("down", count(|health| matches!(health, Health::Down { .. }))),
            ("untried", count(Health::is_untried)),
        ]
        .into(),
        routes: index.route_count(),
    }
}
