//! A plan as its DNSRecord shows it.

use fleetgate_shared::{
    api::{DNSRecord, Endpoint, Finding, ProviderProperty, RecordType, Withheld},
    host::Host,
    route::KeyState,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Plan, Publication, Standing, custom};

pub(crate) const READY: &str = "Ready";
/// A host may be in a thousand clusters, and its condition still has to be read.
const MAX_NAMED: usize = 8;

pub(crate) const HEALTHY: &str = "Healthy";
pub(crate) const CUSTOM_HOSTS_READY: &str = "CustomHostsReady";
pub(crate) const PROVIDER_SYNCED: &str = "ProviderSynced";
pub(crate) const NOT_ISSUED: &str = "NotIssued";
pub(crate) const PENDING: &str = "Pending";
pub(crate) const UNUSED: &str = "Unused";
pub(crate) const ALL_FAILING: &str = "AllFailing";
pub(crate) const DRAINED: &str = "Drained";
const WEIGHT: &str = "weight";

/// What a record shows besides its plan.
#[derive(Default)]
pub(crate) struct Progress<'a> {
    /// The state of the certificate, for a host that needs one.
    pub(crate) issued: Option<&'a Finding>,
    /// Why the certificate lacks a verified custom host.
    pub(crate) uncertified: Option<&'a str>,
    /// With an outside DNS provider: what it has said in this process, if anything.
    pub(crate) publication: Option<Option<&'a Publication>>,
}

/// `stored` as it should be.
pub(crate) fn updated(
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

    status.custom_hosts = plan.custom_hosts.values().cloned().collect();
    let ready = if plan.is_used() {
        (status.unused_since, status.reserved_by) = (None, None);
        match (readiness(plan, &status.withheld, progress.issued), progress.publication) {
            (_, Some(Some(Publication::Failed { reason, message }))) => Finding::no(reason, message.clone()),
            // After a restart the provider has not spoken yet, and that is no news.
            (ready, Some(None)) if ready.holds && !status.conditions.holds(READY) => {
                Finding::no("Publishing", "Waiting for the DNS provider.")
            }
            (ready, _) => ready,
        }
    } else if plan.mentioned {
        status.unused_since = None;
        Finding::no(
            UNUSED,
            "No managed Ingress uses this host. Its owner keeps it while one of its Ingresses has a rule for it.",
        )
    } else {
        status.unused_since.get_or_insert(Time(now));
        unused()
    };
    status.conditions.set(READY, &ready, now);
    status.conditions.put(CUSTOM_HOSTS_READY, custom_hosts(host, plan, progress.uncertified), now);
    let pending = Finding::no(PENDING, "The provider does not have the last change yet.");
    match progress.publication {
        // What a former leader noted is true only of the endpoints that it had.
        Some(None) if record.spec.endpoints == stored.spec.endpoints => {}
        Some(None) => status.conditions.set(PROVIDER_SYNCED, &pending, now),
        Some(Some(Publication::Done { roll, .. })) if *roll != plan.roll() => {
            status.conditions.set(PROVIDER_SYNCED, &pending, now);
        }
        Some(Some(Publication::Done { .. })) => {
            status.conditions.set(
                PROVIDER_SYNCED,
                &Finding::yes("Synced", "The provider has these records."),
                now,
            );
        }
        Some(Some(Publication::Failed { reason, message })) => {
            status.conditions.set(PROVIDER_SYNCED, &Finding::no(reason, message.clone()), now);
        }
        None => status.conditions.remove(PROVIDER_SYNCED),
    }
    record
}

/// `stored` with all that any replica decides by itself: who is in the answer, and why the others are not.
pub(crate) fn with_traffic(
    stored: &DNSRecord,
    host: &Host,
    plan: &Plan,
    ttl: u32,
    now: Timestamp,
) -> DNSRecord {
    let mut record = stored.clone();
    record.spec.endpoints = endpoints(host, plan, ttl);
    let status = record.status.get_or_insert_default();
    status.probes = plan.probes.values().cloned().collect();
    status.withheld = withheld(plan);
    status.conditions.put(HEALTHY, health(plan), now);
    record
}

pub(crate) fn weight(endpoint: &Endpoint) -> u32 {
    let property = endpoint.provider_specific.iter().find(|property| property.name == WEIGHT);
    property.and_then(|property| property.value.parse().ok()).unwrap_or(0)
}

fn health(plan: &Plan) -> Option<Finding> {
    let failures = plan
        .probes
        .values()
        .filter_map(|note| Some(format!("{} ({})", note.address, note.failure.as_ref()?)));
    let failures = failures.take(MAX_NAMED).collect::<Vec<String>>().join(", ");
    Some(match (failures.is_empty(), plan.failing_open) {
        _ if plan.probes.is_empty() => return None,
        (true, _) => Finding::yes("Healthy", "No address is failing its probes."),
        (false, true) => {
            Finding::no(ALL_FAILING, format!("Every address fails, so all stay published: {failures}."))
        }
        (false, false) => Finding::no("Withdrawn", format!("Withdrawn: {failures}.")),
    })
}

fn custom_hosts(host: &Host, plan: &Plan, uncertified: Option<&str>) -> Option<Finding> {
    let pending = plan.custom_hosts.values().filter(|custom| !plan.certified.contains(&custom.name));
    let pending: Vec<String> = pending.map(|custom| custom::instructions(custom, host)).collect();
    Some(match uncertified {
        _ if plan.custom_hosts.is_empty() => return None,
        _ if !plan.unreadable.is_empty() => Finding::no("LookupFailing", plan.notices.join("\n")),
        _ if !pending.is_empty() => Finding::no("Pending", pending.join("\n")),
        Some(cause) => {
            Finding::no("NotCertified", format!("A verified name is not in the certificate: {cause}"))
        }
        None => Finding::yes("Verified", "Every custom host is verified."),
    })
}

pub(crate) fn unused() -> Finding {
    Finding::no(UNUSED, "No Ingress is seen to use this host. It is released after the hub's retention.")
}

fn endpoints(host: &Host, plan: &Plan, ttl: u32) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    for (cluster, addresses, weight) in plan.published() {
        for record_type in [RecordType::A, RecordType::Aaaa] {
            let of_type = addresses.iter().filter(|address| RecordType::of(address) == record_type);
            let targets: Vec<String> = of_type.map(ToString::to_string).collect();
            endpoints.extend((!targets.is_empty()).then(|| Endpoint {
                dns_name: host.to_string(),
                targets,
                record_type,
                record_ttl: ttl,
                set_identifier: cluster.into(),
                provider_specific: vec![ProviderProperty { name: WEIGHT.into(), value: weight.to_string() }],
            }));
        }
    }
    endpoints
}

fn readiness(plan: &Plan, withheld: &[Withheld], issued: Option<&Finding>) -> Finding {
    if let Some(failure) = issued.filter(|issued| !issued.holds) {
        return Finding::no(NOT_ISSUED, failure.message.clone());
    }
    let published = plan.standings.len() - withheld.len();
    let mut message = format!("Published for {published} of {} clusters.", plan.standings.len());
    for Withheld { cluster, message: cause, .. } in withheld.iter().take(MAX_NAMED) {
        message.push_str(&format!(" {cluster}: {cause}."));
    }
    let mut reasons = plan.standings.values().filter_map(explain).map(|(reason, _)| reason);
    let blocked = reasons.clone().find(|reason| *reason == "KeyNotCopied");
    match blocked.or(reasons.next().filter(|_| published == 0)) {
        Some(reason) => Finding::no(reason, message),
        None => Finding::yes("Published", message),
    }
}

fn withheld(plan: &Plan) -> Vec<Withheld> {
    let entry = |(cluster, standing): (&String, &Standing)| {
        let (reason, cause) = explain(standing)?;
        let mut message = cause.to_owned();
        if let Standing::Unhealthy { addresses, .. } = standing
            && let Some((note, failure)) = (plan.probes.iter())
                .filter(|(address, _)| addresses.contains(&address.ip()))
                .find_map(|(_, note)| Some((note, note.failure.as_ref()?)))
        {
            message.push_str(&format!(" at {} ({failure})", note.address));
        }
        Some(Withheld { cluster: cluster.clone(), reason: reason.into(), message })
    };
    plan.standings.iter().filter_map(entry).collect()
}

/// The reason and the cause for a cluster that is not in the answer.
fn explain(standing: &Standing) -> Option<(&'static str, &'static str)> {
    Some(match standing {
        Standing::Published { .. } => return None,
        Standing::NoKey(KeyState::Foreign) => {
            ("KeyNotCopied", "a Secret that is not fleetgate's has the host's name; delete or rename it")
        }
        Standing::NoKey(KeyState::Failed) => {
            ("KeyNotCopied", "it refuses the TLS Secret; see the Ingress's Events")
        }
        Standing::NoKey(KeyState::Withheld) => ("KeyWithheld", "a SamenessPolicy does not give it the key"),
        Standing::NoTraffic => ("Policy", "a SamenessPolicy gives it no traffic"),
        Standing::NoKey(_) => ("KeyPending", "it has no copy of the key yet"),
        Standing::NotAdopted => {
            ("NotAdopted", "the Ingress has no rule for the host yet; see WebhooksSynced")
        }
        Standing::NoAddress => {
            ("NoAddress", "the Ingress's status gives no usable address; check its controller")
        }
        Standing::Unhealthy { .. } => ("Unhealthy", "it does not pass its probes"),
        Standing::Drained => (DRAINED, "drained"),
        Standing::NoWeight => ("NoWeight", "its weight is 0"),
        Standing::Standby => ("Standby", "standing by for clusters of a higher priority"),
    })
}
