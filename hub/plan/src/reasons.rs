//! Says in words why a host is not ready or healthy, and why a cluster is not in its answer.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use model::{
    api::{Finding, Withheld},
    reason::{FOREIGN_RULE, KEY_NOT_COPIED, KEY_PENDING, NOT_ADOPTED, SPLIT_HOST, TLS_NOT_SERVED},
    route::KeyState,
};

use crate::{
    Plan,
    answer::Standing,
    candidates::flaw::{NOT_ATTACHED, NOT_GIVEN},
};

/// The most clusters or addresses that a message lists. A host may be in a thousand clusters.
pub(super) const MAX_NAMED: usize = 8;
pub const NOT_ISSUED: &str = "NotIssued";
pub const ALL_FAILING: &str = "AllFailing";
pub const NEVER_ANSWERED: &str = "NeverAnswered";
pub const NO_ENDPOINTS: &str = "NoEndpoints";
pub(crate) const NO_WEIGHT: &str = "NoWeight";
pub(crate) const DRAINED: &str = "Drained";
const NO_COPY: &str = "it has no copy of the key, and none can be written; see the route's Events, the \
                       WorkloadCluster and the Certificate";
const NEVER_ANSWERED_REMEDY: &str = "check its load balancer and firewall or, if it is closed only to the hub, set \
                                     spec.probes: false on its WorkloadCluster";

/// Every reason for which a DNSRecord leaves a cluster out.
pub const WITHHELD: [&str; 17] = [
    DRAINED,
    FOREIGN_RULE,
    KEY_NOT_COPIED,
    KEY_PENDING,
    "KeyWithheld",
    NOT_GIVEN,
    NEVER_ANSWERED,
    "NoAddress",
    NO_ENDPOINTS,
    NOT_ADOPTED,
    NOT_ATTACHED,
    NO_WEIGHT,
    "Policy",
    SPLIT_HOST,
    "Standby",
    TLS_NOT_SERVED,
    "Unhealthy",
];

/// The condition `Healthy`, from the probes and the endpoints.
pub(super) fn health(plan: &Plan) -> Option<Finding> {
    let candidates = plan.candidates.iter().flat_map(|candidates| &candidates.clusters);
    let down = candidates.filter_map(|(cluster, candidate)| {
        let is_out = matches!(plan.answer.standings.get(cluster), Some(Standing::NoEndpoints(_)));
        let cause =
            candidate.no_endpoints.as_ref().filter(|_| is_out || plan.answer.is_published(cluster))?;
        Some((is_out, format!("in {cluster} {cause}")))
    });
    let (are_out, causes): (Vec<bool>, Vec<String>) = down.take(MAX_NAMED).unzip();
    let (by_probes, causes) = (probes(plan), causes.join("; "));
    let Some(is_out) = are_out.first() else { return by_probes };
    let mut message = if *is_out {
        format!("Left out, since {causes}.")
    } else {
        format!("No cluster that can be reached has a ready endpoint, so all stay published: {causes}.")
    };
    let failing = by_probes.filter(|finding| !finding.holds);
    message.extend(failing.iter().map(|finding| format!(" {}", finding.message)));
    let reason = failing.map(|finding| finding.reason).filter(|reason| *is_out || *reason == ALL_FAILING);
    Some(Finding::no(reason.filter(|reason| *reason != NEVER_ANSWERED).unwrap_or(NO_ENDPOINTS), message))
}

fn probes(plan: &Plan) -> Option<Finding> {
    let failures = plan
        .answer
        .probes
        .values()
        .filter_map(|note| Some(format!("{} ({})", note.address, note.failure.as_ref()?)));
    let failures = failures.take(MAX_NAMED).collect::<Vec<String>>().join(", ");
    let silent = (!plan.answer.never_answered.is_empty()).then(|| {
        format!(
            "Left out, since it has never answered: {}; {NEVER_ANSWERED_REMEDY}.",
            list(plan.answer.never_answered.iter())
        )
    });
    Some(match (failures.is_empty(), silent) {
        _ if plan.answer.probes.is_empty() => return None,
        (false, _) if plan.answer.failing_open => {
            Finding::no(ALL_FAILING, format!("Every address fails, so all stay published: {failures}."))
        }
        (false, None) if plan.answer.is_unconfirmed => Finding::no(
            "Withdrawn",
            format!(
                "Withdrawn: {failures}. What is left has never answered a probe, so the host may be down."
            ),
        ),
        (false, None) => Finding::no("Withdrawn", format!("Withdrawn: {failures}.")),
        (false, Some(silent)) => Finding::no("Withdrawn", format!("Withdrawn: {failures}. {silent}")),
        (true, Some(silent)) => Finding::no(NEVER_ANSWERED, silent),
        (true, None) => Finding::yes("Healthy", "No address is failing its probes."),
    })
}

pub(super) fn readiness(plan: &Plan, withheld: &[Withheld], issued: Option<&Finding>) -> Finding {
    if let Some(failure) = issued.filter(|issued| !issued.holds) {
        return Finding::no(NOT_ISSUED, failure.message.clone());
    }
    let published = plan.answer.standings.len() - withheld.len();
    let mut message = format!("Published for {published} of {} clusters.", plan.answer.standings.len());
    for (cluster, flaw) in plan.tolerated_flaws().take(MAX_NAMED) {
        message.push_str(&format!(" {cluster} stays only because no other cluster can take over: {flaw}."));
    }
    for cluster in plan.keyless.iter().take(MAX_NAMED) {
        message
            .push_str(&format!(" {cluster} stays only because no other cluster can take over: {NO_COPY}."));
    }
    for Withheld { cluster, message: cause, .. } in withheld.iter().take(MAX_NAMED) {
        message.push_str(&format!(" {cluster}: {cause}."));
    }
    for (cluster, rule) in plan.wildcards.iter().take(MAX_NAMED) {
        message.push_str(&format!(" Note that in {cluster} {rule}."));
    }
    for (cluster, split) in plan.splits.iter().take(MAX_NAMED) {
        message.push_str(&format!(" Note that in {cluster} {split}."));
    }
    let mut reasons = plan.answer.standings.values().filter_map(explain).map(|(reason, _)| reason);
    let flawed = plan.tolerated_flaws().next().map(|(_, flaw)| flaw.reason());
    let blocked = reasons.clone().find(|reason| *reason == KEY_NOT_COPIED);
    let keyless = plan.keyless.first().map(|_| KEY_NOT_COPIED);
    match flawed.or(keyless).or(blocked).or(reasons.next().filter(|_| published == 0)) {
        Some(reason) => Finding::no(reason, message),
        None => Finding::yes("Published", message),
    }
}

pub(super) fn withheld(plan: &Plan) -> Vec<Withheld> {
    let mut reserves: HashMap<&str, Vec<&IpAddr>> = HashMap::new();
    for (cluster, address) in &plan.answer.reserves {
        reserves.entry(cluster).or_default().push(address);
    }
    let entry = |(cluster, standing): (&String, &Standing)| {
        let (reason, mut message) = explain(standing)?;
        if let Standing::Unhealthy { addresses, .. } = standing
            && let Some((note, failure)) = (plan.answer.probes.iter())
                .filter(|(address, _)| addresses.contains(&address.ip()))
                .find_map(|(_, note)| Some((note, note.failure.as_ref()?)))
        {
            message.push_str(&format!(" at {} ({failure})", note.address));
        }
        if let Standing::NeverAnswered(addresses) = standing {
            let own = plan.answer.never_answered.iter().filter(|address| addresses.contains(&address.ip()));
            message.push_str(&format!(" at {}; {NEVER_ANSWERED_REMEDY}", list(own)));
        }
        // A route that is recalled from these would have neither its flaw nor all of its probes.
        let is_sound = ["Standby", NO_WEIGHT, NO_ENDPOINTS].contains(&reason)
            && !plan.last_resorts.contains_key(cluster);
        let addresses = reserves.get(cluster.as_str()).filter(|_| is_sound).into_iter().flatten();
        let addresses = addresses.map(ToString::to_string).collect();
        Some(Withheld { cluster: cluster.clone(), reason: reason.into(), message, addresses })
    };
    plan.answer.standings.iter().filter_map(entry).collect()
}

fn list<'a>(addresses: impl Iterator<Item = &'a SocketAddr>) -> String {
    addresses.take(MAX_NAMED).map(ToString::to_string).collect::<Vec<String>>().join(", ")
}

/// The reason and message for a cluster that is not in the answer. `None` for a published one.
pub(super) fn explain(standing: &Standing) -> Option<(&'static str, String)> {
    let (reason, cause) = match standing {
        Standing::Published { .. } => return None,
        Standing::Flawed(flaw) => return Some((flaw.reason(), flaw.to_string())),
        Standing::NoEndpoints(cause) => return Some((NO_ENDPOINTS, cause.clone())),
        Standing::OwnStandby => ("Standby", "its annotation fleetgate.dev/standby makes it a standby"),
        Standing::OwnNoWeight => (NO_WEIGHT, "its annotation fleetgate.dev/weight gives it no traffic"),
        Standing::NoKey(KeyState::Foreign) => {
            (KEY_NOT_COPIED, "a Secret that is not fleetgate's has the host's name; delete or rename it")
        }
        Standing::NoKey(KeyState::Failed) => (KEY_NOT_COPIED, NO_COPY),
        Standing::NoKey(KeyState::Withheld) => ("KeyWithheld", "a SamenessPolicy does not give it the key"),
        Standing::NoTraffic => ("Policy", "a SamenessPolicy gives it no traffic"),
        Standing::NoKey(_) => (KEY_PENDING, "it has no copy of the key yet"),
        Standing::NotAdopted => {
            (NOT_ADOPTED, "the route has no rule for the host yet; see its Events, and WebhooksSynced")
        }
        Standing::NoAddress => (
            "NoAddress",
            "the status of its Ingress, Gateway or Service gives no usable address, or a name that does not resolve; check its controller",
        ),
        Standing::Unhealthy { .. } => ("Unhealthy", "it does not pass its probes"),
        Standing::NeverAnswered(_) => (NEVER_ANSWERED, "it has never answered a probe"),
        Standing::Drained => (DRAINED, "drained"),
        Standing::NoWeight => (NO_WEIGHT, "its weight is 0"),
        Standing::Standby => ("Standby", "standing by for clusters of a higher priority"),
    };
    Some((reason, cause.into()))
}
