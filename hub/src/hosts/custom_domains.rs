//! Polls DNS to find which managed host each custom host points to.

use std::{collections::BTreeSet, time::Duration};

use fleetgate_shared::host_naming::{Host, Zone};
use hickory_proto::rr::{RData, RecordType};
use plan::{
    custom::{CHALLENGE_LABEL, PROOF_LABEL, Pointers, Proof},
    zone::ManagedZone,
};

use super::lookups::{Lookups, is_own_trouble};
use crate::store::index::Reporter;

/// Answers are cached, so polling this often sends a query only when a record's TTL has expired.
const INTERVAL: Duration = Duration::from_secs(3);

pub(super) async fn follow(
    lookups: &Lookups,
    zone: &ManagedZone,
    name: String,
    mut reporter: Reporter<'_, Proof>,
) {
    let mut known = Proof::Failed;
    let mut failing = false;
    loop {
        let found = read(lookups, &zone.domain, &name, zone.needs_delegation()).await;
        if found.as_ref().is_err_and(is_own_trouble) {
            tokio::time::sleep(INTERVAL).await;
            continue;
        }
        if let Err(cause) = &found
            && !failing
        {
            tracing::warn!(name, %cause, "cannot look up a custom host's proof; what was known of it stays");
        }
        failing = found.is_err();
        known = found.unwrap_or(known);
        reporter.report(known.clone());
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(super) async fn follow_pointers(
    lookups: &Lookups,
    zone: &Zone,
    name: String,
    mut reporter: Reporter<'_, Pointers>,
) {
    loop {
        reporter.report(pointers(lookups, zone, &name).await.map_or(Pointers::Unknown, Pointers::Hosts));
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn pointers(lookups: &Lookups, zone: &Zone, name: &str) -> anyhow::Result<BTreeSet<Host>> {
    let mut hosts = stated_hosts(lookups, zone, name).await?;
    hosts.extend(alias(lookups, name, name).await?.and_then(|target| zone.host(&target)));
    hosts.extend(delegate(lookups, zone, name).await?);
    Ok(hosts)
}

async fn read(lookups: &Lookups, zone: &Zone, name: &str, needs_delegation: bool) -> anyhow::Result<Proof> {
    let host = match alias(lookups, name, name).await?.and_then(|target| zone.host(&target)) {
        Some(host) => Some(host),
        None => {
            let mut hosts = stated_hosts(lookups, zone, name).await?;
            // TXT records that name two different hosts prove ownership for neither.
            hosts.pop_first().filter(|_| hosts.is_empty())
        }
    };
    let Some(host) = host else { return Ok(Proof::Absent) };
    let delegated = needs_delegation && delegate(lookups, zone, name).await?.as_ref() == Some(&host);
    Ok(Proof::Names { host, delegated })
}

async fn alias(lookups: &Lookups, custom_host: &str, name: &str) -> anyhow::Result<Option<String>> {
    let answer = lookups.ask_owner(custom_host, name, RecordType::CNAME).await?;
    Ok(answer.records.iter().find_map(|record| {
        if let RData::CNAME(target) = record { Some(tidy(&target.to_ascii())) } else { None }
    }))
}

/// The managed host that the name's `_acme-challenge` CNAME points to.
async fn delegate(lookups: &Lookups, zone: &Zone, name: &str) -> anyhow::Result<Option<Host>> {
    let target = alias(lookups, name, &format!("{CHALLENGE_LABEL}.{name}")).await?;
    Ok(target.and_then(|target| zone.host(target.strip_prefix(CHALLENGE_LABEL)?.strip_prefix('.')?)))
}

async fn stated_hosts(lookups: &Lookups, zone: &Zone, name: &str) -> anyhow::Result<BTreeSet<Host>> {
    let answer = lookups.ask_owner(name, &format!("{PROOF_LABEL}.{name}"), RecordType::TXT).await?;
    Ok(answer.records.iter().filter_map(|record| zone.host(&tidy(&record.to_string()))).collect())
}

fn tidy(name: &str) -> String {
    name.trim().trim_end_matches('.').to_ascii_lowercase()
}
