//! Custom hosts: names outside the zone, whose own DNS records prove which managed host they belong to.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::ResourceExt;
use model::{
    api::{CustomHost, DNSRecord},
    host_naming::Host,
    route::{MAX_CUSTOM_HOSTS_PER_HOST, Route},
};

use crate::{Facts, Plan, reasons::MAX_NAMED};

pub const PROOF_LABEL: &str = "_fleetgate";
pub const CHALLENGE_LABEL: &str = "_acme-challenge";
/// The most proven domains of one host. Each costs DNS look-ups for as long as it is remembered.
const MAX_PROVEN: usize = 100;

/// What DNS says of a custom host. It points at no more than one managed host, so it has only one owner.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Proof {
    #[default]
    Untried,
    /// Every look-up since this replica started has failed. A name that was verified stays verified.
    Failed,
    Absent,
    Names {
        host: Host,
        delegated: bool,
    },
}

/// The managed hosts that a proven domain still points at, by its CNAME, its TXT proof or its ACME challenge.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Pointers {
    /// The last look-up failed, or there has been none.
    #[default]
    Unknown,
    Hosts(BTreeSet<Host>),
}

/// The once verified domains that may still point at this chosen host. They keep it from being released,
/// because its next owner would get their traffic and could obtain certificates for them.
fn still_proven(facts: &Facts<'_>) -> BTreeSet<String> {
    let status = facts.status().into_iter().filter(|_| !facts.host.is_derived());
    let stored = status.flat_map(|status| {
        let verified = status.custom_hosts.iter().filter(|custom| custom.verified);
        status.proven_domains.iter().chain(verified.map(|custom| &custom.name))
    });
    let may_point_here = |name: &&String| match facts.fleet.pointers(name) {
        Pointers::Unknown => true,
        Pointers::Hosts(hosts) => hosts.contains(facts.host),
    };
    stored.filter(may_point_here).cloned().collect()
}

pub(super) fn decide(facts: &Facts<'_>, asked: BTreeSet<&String>, plan: &mut Plan) {
    let recorded = facts.status().into_iter().flat_map(|status| &status.custom_hosts);
    plan.proven_domains = still_proven(facts);
    for name in asked.into_iter().take(MAX_CUSTOM_HOSTS_PER_HOST) {
        let unproven = CustomHost { name: name.clone(), verified: false, delegated: false };
        if plan.proven_domains.len() >= MAX_PROVEN && !plan.proven_domains.contains(name) {
            plan.notices.push(format!(
                "{name} cannot be verified while {MAX_PROVEN} other domains point at {}. Delete the DNS records of \
                 those that are no longer in use",
                facts.host
            ));
            plan.custom_hosts.insert(name.clone(), unproven);
            continue;
        }
        let proof = facts.fleet.proof(name);
        let custom = match proof {
            Proof::Names { host, delegated } if host == facts.host => {
                CustomHost { verified: true, delegated: *delegated, ..unproven }
            }
            Proof::Names { .. } | Proof::Absent => unproven,
            Proof::Untried | Proof::Failed => {
                recorded.clone().find(|known| known.name == *name).cloned().unwrap_or(unproven)
            }
        };
        if custom.verified && !facts.host.is_derived() {
            plan.proven_domains.insert(name.clone());
        }
        if custom.verified && (custom.delegated || !facts.zone.needs_delegation()) {
            plan.certified.push(name.clone());
        } else if *proof == Proof::Untried {
            plan.awaits_proof = true;
        } else if *proof == Proof::Failed {
            plan.unreadable.push(name.clone());
            plan.notices.push(format!(
                "{name} cannot be looked up; check its name servers, and the hub's --resolver. {}",
                instructions(&custom, facts.host)
            ));
        } else {
            plan.notices.push(instructions(&custom, facts.host));
        }
        plan.custom_hosts.insert(name.clone(), custom);
    }
}

/// `serving` has the candidates' routes, each with its cluster. One rule anywhere in a cluster is enough.
pub(crate) fn note_missing_rules(serving: &[(&str, &Route, bool)], plan: &mut Plan) {
    for name in plan.custom_hosts.values().filter(|custom| custom.verified).map(|custom| &custom.name) {
        let clusters = |lacks: bool| -> BTreeSet<&str> {
            let those = serving.iter().filter(|(_, route, _)| route.missing_rules.contains(name) == lacks);
            those.map(|(cluster, ..)| *cluster).collect()
        };
        for cluster in clusters(true).difference(&clusters(false)) {
            plan.missing_rules.entry(name.clone()).or_default().insert((*cluster).to_owned());
        }
    }
}

/// Says which clusters lack which rules, and whether some cluster has such a rule. A name that none has a rule for
/// is only in the certificate, as it is before its traffic is moved.
pub(super) fn missing_rules(plan: &Plan) -> (String, bool) {
    let candidates = plan.candidates.as_ref().map_or(0, |candidates| candidates.clusters.len());
    let sentences = plan.missing_rules.iter().map(|(name, clusters)| {
        let clusters: Vec<&str> = clusters.iter().take(MAX_NAMED).map(String::as_str).collect();
        format!(" {name} has no rule in {}, so its requests get 404 there; add one.", clusters.join(", "))
    });
    (sentences.collect(), plan.missing_rules.values().any(|clusters| clusters.len() < candidates))
}

/// The verified custom hosts of each record.
pub fn verified_by_host(records: &[DNSRecord]) -> BTreeMap<String, Vec<String>> {
    let verified = |record: &DNSRecord| {
        let custom_hosts = record.status.iter().flat_map(|status| &status.custom_hosts);
        custom_hosts.filter(|custom| custom.verified).map(|custom| custom.name.clone()).collect()
    };
    records.iter().map(|record| (record.name_any(), verified(record))).collect()
}

pub(super) fn instructions(custom: &CustomHost, host: &Host) -> String {
    let name = &custom.name;
    let delegation = format!("`{CHALLENGE_LABEL}.{name}. CNAME {CHALLENGE_LABEL}.{host}.`");
    if custom.verified {
        return format!("{name} is verified. For its certificate, create {delegation}");
    }
    format!(
        "{name} is not verified. Create `{name}. CNAME {host}.` or, for an apex, `{PROOF_LABEL}.{name}. TXT \"{host}\"`. \
         For a certificate by ACME also create {delegation}"
    )
}
