//! Finds the hosts that draining a cluster affects. DNSRecords lag behind the DNS answers, so the hosts are
//! planned again from the cluster's routes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use model::{
    api::{DNSRecord, RouteSlice, SamenessPolicy, WorkloadCluster},
    host_naming::Host,
    route::Route,
    sameness::{Place, Sameness},
    scope::Scope,
};

use crate::{
    Facts, Fleet,
    answer::{
        Lookup, Observations, Standing,
        health::{Memory, Probed, Target, UNPROBED},
    },
    custom::{Pointers, Proof},
    issuer::Choice,
    publishes,
    reasons::DRAINED,
    sameness,
    zone::ServedZone,
};

/// What a DNSRecord says of one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    Published,
    Drained,
    /// Left out for another reason.
    Withheld,
    Absent,
}

pub fn shown(record: &DNSRecord, cluster: &str) -> Shown {
    match record.withheld().find(|entry| entry.cluster == cluster) {
        _ if publishes(record, cluster) => Shown::Published,
        Some(entry) if entry.reason == DRAINED => Shown::Drained,
        Some(_) => Shown::Withheld,
        None => Shown::Absent,
    }
}

/// A fleet of only the drained cluster. Look-ups and probes are stubbed, since they do not affect whether it
/// is `Drained`.
struct Alone {
    cluster: WorkloadCluster,
    sameness: Sameness,
}

impl Observations for Alone {
    fn lookup(&self, _: &str) -> &Lookup {
        &Lookup::Untried
    }

    fn probed(&self, _: &Target) -> &Probed {
        &UNPROBED
    }

    fn memory(&self, _: &str) -> Memory {
        Memory::default()
    }
}

impl Fleet for Alone {
    fn cluster(&self, _: &str) -> Option<&WorkloadCluster> {
        Some(&self.cluster)
    }

    fn place(&self, _: &str, namespace: &str) -> Place<'_> {
        self.sameness.place(namespace)
    }

    fn pointers(&self, _: &str) -> &Pointers {
        &Pointers::Unknown
    }

    fn proof(&self, _: &str) -> &Proof {
        &Proof::Untried
    }
}

/// The hosts that draining `cluster` takes it out of, each with its DNSRecord if it has one yet.
pub fn hosts<'a>(
    scope: &Scope,
    cluster: &WorkloadCluster,
    policies: &[SamenessPolicy],
    slices: &[RouteSlice],
    records: &'a [DNSRecord],
) -> Vec<(Host, Option<&'a DNSRecord>)> {
    let mut fleet =
        Alone { cluster: cluster.clone(), sameness: sameness::of_cluster(cluster, policies.iter()) };
    fleet.cluster.spec.drained = true;
    let name = fleet.sameness.cluster.as_str();
    let mut routes: BTreeMap<Host, Vec<(&str, &Route)>> = BTreeMap::new();
    for route in slices.iter().filter(|slice| slice.spec.cluster == name).flat_map(|slice| &slice.spec.routes)
    {
        if let Some(host) = scope.host_of(name, route) {
            routes.entry(host).or_default().push((name, route));
        }
    }
    let records: BTreeMap<Option<&str>, &DNSRecord> =
        records.iter().map(|record| (record.metadata.name.as_deref(), record)).collect();
    let concerned = routes.into_iter().filter_map(|(host, routes)| {
        let mut zone = ServedZone::new(scope.zone_of(host.as_str())?.clone(), 0, Choice::Builtin, false);
        // A name that the zone's terms withhold is in no answer, so a drain must not wait for it.
        if let Some(terms) = scope.terms(&zone.domain) {
            zone.terms = terms.clone();
        }
        let record = records.get(&Some(host.as_str())).copied();
        let plan = super::host(&Facts {
            host: &host,
            routes,
            record,
            certificate: None,
            issued_names: &[],
            zone: &zone,
            fleet: &fleet,
            retention: Duration::ZERO,
            now: Timestamp::UNIX_EPOCH,
        });
        plan.answer.standings.values().eq([&Standing::Drained]).then_some((host, record))
    });
    concerned.collect()
}
