//! Polls DNS to find which managed host each custom host points to.

use std::{collections::BTreeSet, time::Duration};

use fleetgate_shared::{api::DNSRecordStatus, host_naming::Host};
use hickory_proto::rr::{RData, RecordType};
use plan::custom::{CHALLENGE_LABEL, PROOF_LABEL, Pointers, Proof};

use super::lookups::{Answer, Lookups, is_own_trouble};
use crate::store::index::{Index, Reporter};

/// Answers are cached, so polling this often sends a query only when a record's TTL has expired.
const INTERVAL: Duration = Duration::from_secs(3);

/// A thorough look-up has the resolver cache an absence, so it is made only before a proof is given up.
#[derive(Clone, Copy)]
struct Asker<'a> {
    lookups: &'a Lookups,
    is_thorough: bool,
}

impl Asker<'_> {
    async fn ask(self, custom_host: &str, name: &str, record_type: RecordType) -> anyhow::Result<Answer> {
        if self.is_thorough {
            self.lookups.ask_thoroughly(custom_host, name, record_type).await
        } else {
            self.lookups.ask_owner(custom_host, name, record_type).await
        }
    }
}

pub(super) async fn follow(
    lookups: &Lookups,
    index: &Index,
    name: String,
    mut reporter: Reporter<'_, Proof>,
) {
    // What was proven before this process began is in the DNSRecords.
    index.synced().await;
    let mut known = Proof::Failed;
    let mut failing = false;
    loop {
        let found = confirmed_proof(lookups, index, &name, &known).await;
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
    index: &Index,
    name: String,
    mut reporter: Reporter<'_, Pointers>,
) {
    index.synced().await;
    let mut known = BTreeSet::new();
    loop {
        let found = confirmed_pointers(lookups, index, &name, &known).await;
        if let Ok(hosts) = &found {
            known.clone_from(hosts);
        }
        reporter.report(found.map_or(Pointers::Unknown, Pointers::Hosts));
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Each host for whose DNSRecord `holds` returns a value. A new process learns from these which proofs it could lose.
fn recorded<T>(index: &Index, holds: impl Fn(&DNSRecordStatus) -> Option<T>) -> Vec<(Host, T)> {
    let held = index.records().into_iter().filter_map(|record| {
        let held = holds(record.status.as_ref()?)?;
        Some((index.host_named(record.metadata.name.as_deref()?)?, held))
    });
    held.collect()
}

/// Whether the name is delegated, if it is verified.
fn verified(status: &DNSRecordStatus, name: &str) -> Option<bool> {
    status.custom_hosts.iter().find(|it| it.verified && it.name == name).map(|it| it.delegated)
}

async fn confirmed_proof(
    lookups: &Lookups,
    index: &Index,
    name: &str,
    known: &Proof,
) -> anyhow::Result<Proof> {
    let found = read(Asker { lookups, is_thorough: false }, index, name).await?;
    let held = match known {
        Proof::Names { host, delegated } => vec![(host.clone(), *delegated)],
        _ => recorded(index, |status| verified(status, name)),
    };
    if held.iter().all(|(host, delegated)| upholds(&found, host, *delegated)) {
        return Ok(found);
    }
    read(Asker { lookups, is_thorough: true }, index, name).await
}

fn upholds(found: &Proof, held: &Host, was_delegated: bool) -> bool {
    matches!(found, Proof::Names { host, delegated } if host == held && (*delegated || !was_delegated))
}

async fn confirmed_pointers(
    lookups: &Lookups,
    index: &Index,
    name: &str,
    known: &BTreeSet<Host>,
) -> anyhow::Result<BTreeSet<Host>> {
    let found = pointers(Asker { lookups, is_thorough: false }, index, name).await?;
    let is_upheld = if known.is_empty() {
        let holds = |status: &DNSRecordStatus| {
            (status.proven_domains.iter().any(|it| it == name) || verified(status, name).is_some())
                .then_some(())
        };
        recorded(index, holds).iter().all(|(host, ())| found.contains(host))
    } else {
        known.is_subset(&found)
    };
    if is_upheld { Ok(found) } else { pointers(Asker { lookups, is_thorough: true }, index, name).await }
}

async fn pointers(asker: Asker<'_>, index: &Index, name: &str) -> anyhow::Result<BTreeSet<Host>> {
    let mut hosts = stated_hosts(asker, index, name).await?;
    hosts.extend(alias(asker, name, name).await?.and_then(|target| managed(index, &target)));
    hosts.extend(delegate(asker, index, name).await?);
    Ok(hosts)
}

async fn read(asker: Asker<'_>, index: &Index, name: &str) -> anyhow::Result<Proof> {
    let host = match alias(asker, name, name).await?.and_then(|target| managed(index, &target)) {
        Some(host) => Some(host),
        None => {
            let mut hosts = stated_hosts(asker, index, name).await?;
            // TXT records that name two different hosts prove ownership for neither.
            hosts.pop_first().filter(|_| hosts.is_empty())
        }
    };
    let Some(host) = host else { return Ok(Proof::Absent) };
    let delegated = index.zone_of(&host).needs_delegation()
        && delegate(asker, index, name).await?.as_ref() == Some(&host);
    Ok(Proof::Names { host, delegated })
}

async fn alias(asker: Asker<'_>, custom_host: &str, name: &str) -> anyhow::Result<Option<String>> {
    let answer = asker.ask(custom_host, name, RecordType::CNAME).await?;
    Ok(answer.records.iter().find_map(|record| {
        if let RData::CNAME(target) = record { Some(tidy(&target.to_ascii())) } else { None }
    }))
}

/// The managed host that the name's `_acme-challenge` CNAME points to.
async fn delegate(asker: Asker<'_>, index: &Index, name: &str) -> anyhow::Result<Option<Host>> {
    let target = alias(asker, name, &format!("{CHALLENGE_LABEL}.{name}")).await?;
    Ok(target.and_then(|target| managed(index, target.strip_prefix(CHALLENGE_LABEL)?.strip_prefix('.')?)))
}

async fn stated_hosts(asker: Asker<'_>, index: &Index, name: &str) -> anyhow::Result<BTreeSet<Host>> {
    let answer = asker.ask(name, &format!("{PROOF_LABEL}.{name}"), RecordType::TXT).await?;
    Ok(answer.records.iter().filter_map(|record| managed(index, &tidy(&record.to_string()))).collect())
}

/// Most names of a shared zone are not the hub's.
fn managed(index: &Index, name: &str) -> Option<Host> {
    index.host_named(name).filter(|host| !index.zone_of(host).terms.shared || index.plan(name).is_some())
}

fn tidy(name: &str) -> String {
    name.trim().trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::host_naming::Zone;

    use super::*;

    #[test]
    fn whatever_would_cost_a_name_its_proof_or_its_delegation_needs_confirming() {
        let zone: Zone = "zone.test".parse().unwrap();
        let [shop, blog] = ["shop.zone.test", "blog.zone.test"].map(|name| zone.host(name).unwrap());
        let names = |host: &Host, delegated| Proof::Names { host: host.clone(), delegated };
        let found = [Proof::Absent, names(&blog, true), names(&shop, false), names(&shop, true)];
        assert_eq!(found.each_ref().map(|it| upholds(it, &shop, false)), [false, false, true, true]);
        assert_eq!(found.each_ref().map(|it| upholds(it, &shop, true)), [false, false, false, true]);
    }
}
