//! The leader's task that keeps the condition `Delegated` of each ManagedZone.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{DNSRecord, Finding, ManagedZone},
    host_naming::Zone,
};
use hickory_proto::rr::RecordType;
use plan::{record::PROVIDER_SYNCED, zone::ServedZone};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use super::{Fault, ask, check_hosts, check_name_servers, remedy, sample};
use crate::{hosts::lookups::Lookups, store::index::Index};

const WHILE_TRUE: Duration = Duration::from_secs(30);
const OTHERWISE: Duration = Duration::from_secs(5);

enum Look {
    Found(Finding),
    /// The zone is at an outside provider, and has no published host to try.
    NothingToTry,
    /// The hub or its resolver has failed, which says nothing about the zone.
    Failed,
}

/// Runs one task for each ManagedZone in force, and never ends.
pub(crate) async fn run(index: Arc<Index>, resolver: Option<SocketAddr>) {
    let (mut zones, mut tasks) = (index.watch_zones(), JoinSet::new());
    let mut running: BTreeMap<(Zone, bool), AbortHandle> = BTreeMap::new();
    loop {
        let current = Arc::clone(&zones.borrow_and_update());
        let mut former = std::mem::take(&mut running);
        for zone in current.others.iter().filter(|zone| !zone.is_retired) {
            let key = (zone.domain.clone(), zone.has_provider);
            let start = || tasks.spawn(keep(Arc::clone(&index), Arc::clone(zone), resolver));
            let handle = former.remove(&key).unwrap_or_else(start);
            running.insert(key, handle);
        }
        former.values().for_each(AbortHandle::abort);
        tokio::select! {
            Ok(()) = zones.changed() => {}
            Some(_) = tasks.join_next() => {}
            else => std::future::pending().await,
        }
    }
}

async fn keep(index: Arc<Index>, zone: Arc<ServedZone>, resolver: Option<SocketAddr>) {
    let mut was_false = false;
    loop {
        let seen = look(&index, &zone, resolver).await;
        let holds = if let Look::Found(finding) = &seen { Some(finding.holds) } else { None };
        match seen {
            // One lost packet, or a host that has just changed, must not flip the condition.
            Look::Found(finding) if finding.holds || was_false => {
                index.note_zone(&zone.domain, ManagedZone::DELEGATED, Some(finding));
            }
            Look::NothingToTry => index.note_zone(&zone.domain, ManagedZone::DELEGATED, None),
            Look::Found(_) | Look::Failed => {}
        }
        was_false = holds == Some(false);
        sleep(if holds == Some(true) { WHILE_TRUE } else { OTHERWISE }).await;
    }
}

/// The messages leave out hosts, addresses and error texts. Those vary, and each change would rewrite the status.
async fn look(index: &Index, zone: &ServedZone, resolver: Option<SocketAddr>) -> Look {
    let (zones, domain) = (index.zones(), &zone.domain);
    // Asking for a host before the provider has it would make the resolver remember its absence.
    let hosts = zone.has_provider.then(|| {
        let records = index.records();
        sample(&zones, domain, records.iter().map(Arc::as_ref).filter(|it| is_at_provider(it)))
    });
    if hosts.as_ref().is_some_and(Vec::is_empty) {
        return Look::NothingToTry;
    }
    // A new one each time, because a cached answer would hide that the resolver is down.
    let Ok(lookups) = Lookups::new(resolver) else { return Look::Failed };
    let outcome = match &hosts {
        Some(hosts) => {
            let Some(outcome) = check_hosts(&lookups, hosts).await else { return Look::NothingToTry };
            let message = format!("A host that the hub publishes in {domain} resolves to its address.");
            outcome.map(|_| Finding::yes("HostsResolve", message))
        }
        None => {
            let message = format!("The NS records of {domain} name the hub's name servers.");
            check_name_servers(&lookups, &zones, domain).await.map(|()| Finding::yes("Delegated", message))
        }
    };
    let (reason, cause) = match outcome {
        Ok(finding) => return Look::Found(finding),
        Err(Fault::NoNameServers(_)) => ("NotDelegated", format!("{domain} has no NS records.")),
        Err(Fault::OtherNameServers { others, .. }) => {
            ("OtherNameServers", format!("The NS records of {domain} name other servers: {others}."))
        }
        Err(Fault::NoAddress(_) | Fault::OtherAddresses { .. }) => {
            ("HostsDoNotResolve", format!("The hosts of {domain} do not resolve to what the hub publishes."))
        }
        Err(Fault::Lookup { .. }) => {
            // A delegation to silent servers and a broken resolver both fail the look-up. Only a broken resolver fails
            // for the parent zone too.
            let parent = domain.as_str().split_once('.').map_or(".", |(_, parent)| parent);
            if ask(&lookups, parent, RecordType::SOA).await.is_err() {
                return Look::Failed;
            }
            ("NoAnswer", format!("The hub's resolver gets no answer from the name servers of {domain}."))
        }
    };
    Look::Found(Finding::no(reason, format!("{cause} {}", remedy(&zones, zone))))
}

fn is_at_provider(record: &DNSRecord) -> bool {
    let condition = record.condition(PROVIDER_SYNCED);
    condition.is_some_and(|condition| condition.status == "True")
}
