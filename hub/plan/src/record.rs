//! Turns a host's plan into the spec and status of its DNSRecord.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use model::{
    api::{CustomHost, DNSRecord, Endpoint, Finding, LastResort, ProbeNote, ProviderProperty, RecordType},
    host_naming::Host,
};

use crate::{
    Plan, Publication, custom,
    reasons::{MAX_NAMED, health, readiness, withheld},
    shared_zone::{CONFLICT, NameState},
};

pub const READY: &str = "Ready";
pub const HEALTHY: &str = "Healthy";
pub const CUSTOM_HOSTS_READY: &str = "CustomHostsReady";
pub const PROVIDER_SYNCED: &str = "ProviderSynced";
pub const PENDING: &str = "Pending";
pub const NO_HEALTH_CHECK: &str = "NoHealthCheck";
pub const UNUSED: &str = "Unused";
const WEIGHT: &str = "weight";

/// The inputs to a DNSRecord's status that are not in the plan.
#[derive(Default)]
pub struct Progress<'a> {
    /// The state of the certificate, for a host that needs one.
    pub issued: Option<&'a Finding>,
    /// Why the certificate lacks a verified custom host.
    pub uncertified: Option<&'a str>,
    /// `None` without an outside DNS provider. `Some(None)` if this process has had no result from the provider yet.
    pub publication: Option<Option<&'a Publication>>,
}

/// The desired DNSRecord: `stored`, updated from the plan.
pub fn updated(
    stored: &DNSRecord,
    host: &Host,
    plan: &Plan,
    progress: &Progress<'_>,
    ttl: u32,
    now: Timestamp,
) -> DNSRecord {
    let mut record = with_traffic(stored, host, plan, ttl, now);
    let status = record.status.get_or_insert_default();
    status.deletions.retain(|deletion| deletion.until.0 > now);

    let is_free = matches!(progress.publication, None | Some(Some(Publication::Done { .. })));
    status.given |=
        plan.name == NameState::Given || (plan.name == NameState::Unchecked && plan.is_used() && is_free);
    status.custom_hosts = plan.custom_hosts.values().cloned().collect();
    status.proven_domains = plan.proven_domains.iter().cloned().collect();
    let synced = progress.publication.map(|publication| provider_synced(plan, publication));
    let ready = if plan.is_used() {
        (status.unused_since, status.reserved_by) = (None, None);
        match (readiness(plan, &status.withheld, progress.issued), progress.publication) {
            (_, Some(Some(Publication::Failed { reason, message }))) => Finding::no(reason, message.clone()),
            (_, Some(Some(Publication::OnlyChallenges { conflict, .. }))) => {
                Finding::no(CONFLICT, conflict.clone())
            }
            // The provider's last result may be of an earlier plan, which had no address. A record that is already
            // Ready stays so, or every restart and every change would flip the condition.
            (ready, _)
                if ready.holds && !status.conditions.holds(READY) && synced.iter().any(|it| !it.holds) =>
            {
                Finding::no("Publishing", "Waiting for the DNS provider.")
            }
            (ready, _) => ready,
        }
    } else if plan.mentioned {
        status.unused_since = None;
        Finding::no(
            UNUSED,
            "No managed route uses this host. Its owner keeps it while one of its routes has a rule for it.",
        )
    } else {
        status.unused_since.get_or_insert(Time(now));
        if plan.proven_domains.is_empty() { unused() } else { held(plan) }
    };
    status.conditions.set(READY, &ready, now);
    status.conditions.put(CUSTOM_HOSTS_READY, custom_hosts(host, plan, progress.uncertified), now);
    // Until the provider's first result, the previous leader's condition holds while the endpoints are the same.
    if progress.publication != Some(None) || record.spec.endpoints != stored.spec.endpoints {
        status.conditions.put(PROVIDER_SYNCED, synced, now);
    }
    record
}

/// `stored`, with only the parts updated that any replica can compute: which clusters are published, and why
/// the others are not.
pub fn with_traffic(stored: &DNSRecord, host: &Host, plan: &Plan, ttl: u32, now: Timestamp) -> DNSRecord {
    let mut record = stored.clone();
    record.spec.endpoints = endpoints(host, plan, ttl);
    let status = record.status.get_or_insert_default();
    status.probes = plan.answer.probes.values().map(|note| ProbeNote::clone(note)).collect();
    status.withheld = withheld(plan);
    status.nearest = plan.answer.nearest_notes();
    let last_resorts = plan.last_resorts.clone().into_iter();
    status.last_resorts =
        last_resorts.map(|(cluster, cluster_uid)| LastResort { cluster, cluster_uid }).collect();
    status.conditions.put(HEALTHY, health(plan), now);
    record
}

pub fn weight(endpoint: &Endpoint) -> u32 {
    let property = endpoint.provider_specific.iter().find(|property| property.name == WEIGHT);
    property.and_then(|property| property.value.parse().ok()).unwrap_or(0)
}

fn provider_synced(plan: &Plan, publication: Option<&Publication>) -> Finding {
    match publication {
        Some(Publication::Done { published_digest, caveat, .. })
            if *published_digest == plan.published_digest() =>
        {
            match caveat {
                Some(caveat) => Finding::yes(NO_HEALTH_CHECK, caveat.clone()),
                None => Finding::yes("Synced", "The provider has these records."),
            }
        }
        Some(Publication::Done { .. }) | None => {
            Finding::no(PENDING, "The provider does not have the last change yet.")
        }
        Some(Publication::Failed { reason, message }) => Finding::no(reason, message.clone()),
        Some(Publication::OnlyChallenges { conflict, .. }) => Finding::no(CONFLICT, conflict.clone()),
    }
}

fn custom_hosts(host: &Host, plan: &Plan, uncertified: Option<&str>) -> Option<Finding> {
    let pending = plan.custom_hosts.values().filter(|custom| !plan.certified.contains(&custom.name));
    // A custom host that has not been looked up yet has no notice, and gets the standard instructions.
    let notice = |custom: &CustomHost| {
        let own = plan.notices.iter().find(|notice| notice.split(' ').next() == Some(&custom.name));
        own.cloned().unwrap_or_else(|| custom::instructions(custom, host))
    };
    let pending: Vec<String> = pending.map(notice).collect();
    let (missing_rules, is_served_elsewhere) = custom::missing_rules(plan);
    Some(match uncertified {
        _ if plan.custom_hosts.is_empty() => return None,
        _ if !plan.unreadable.is_empty() => Finding::no("LookupFailing", plan.notices.join("\n")),
        _ if !pending.is_empty() => Finding::no("Pending", pending.join("\n") + &missing_rules),
        Some(cause) => {
            Finding::no("NotCertified", format!("A verified name is not in the certificate: {cause}"))
        }
        None if is_served_elsewhere => Finding::no("NoRule", missing_rules.trim_start()),
        None => Finding::yes("Verified", format!("Every custom host is verified.{missing_rules}")),
    })
}

pub fn unused() -> Finding {
    Finding::no(UNUSED, "No route is seen to use this host. It is released after the hub's retention.")
}

fn held(plan: &Plan) -> Finding {
    let domains: Vec<&str> = plan.proven_domains.iter().take(MAX_NAMED).map(String::as_str).collect();
    let message = format!(
        "No route is seen to use this host. Its owner keeps it while DNS records of these domains may point at it: \
         {}. Delete those records, or this DNSRecord.",
        domains.join(", ")
    );
    Finding::no(UNUSED, message)
}

fn endpoints(host: &Host, plan: &Plan, ttl: u32) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    for (cluster, addresses, weight) in plan.answer.published() {
        for record_type in [RecordType::A, RecordType::Aaaa] {
            let of_type = addresses.iter().filter(|address| RecordType::of(address) == record_type);
            let targets: Vec<String> = of_type.map(ToString::to_string).collect();
            endpoints.extend((!targets.is_empty()).then(|| Endpoint {
                dns_name: host.to_string(),
                targets,
                record_type,
                record_ttl: plan.answer.ttl.unwrap_or(ttl),
                set_identifier: cluster.into(),
                provider_specific: vec![ProviderProperty { name: WEIGHT.into(), value: weight.to_string() }],
            }));
        }
    }
    endpoints
}
