//! What a developer is told about the copy of a host in one cluster. It names no other cluster or namespace.

use model::{api::DNSRecord, protocol::CopyState, route::Cause};

use crate::{
    Plan,
    answer::{Standing, losses::loses_weights},
    candidates::flaw::Flaw,
    publishes,
    reasons::explain,
    record::{PENDING, PROVIDER_SYNCED, READY},
};

/// `None` if the host's owner has no route in the cluster.
pub(crate) fn of(
    plan: &Plan,
    record: Option<&DNSRecord>,
    has_provider: bool,
    cluster: &str,
) -> Option<CopyState> {
    let standing = plan.answer.standings.get(cluster)?;
    let candidate = plan.candidates.as_ref().and_then(|candidates| candidates.clusters.get(cluster));
    let flawed = plan.flaws.get(cluster).cloned().map(Standing::Flawed);
    let obstacle =
        candidate.map_or(Some(standing), |_| flawed.as_ref().or(plan.answer.unproven.get(cluster)));
    Some(CopyState {
        unready: obstacle.and_then(|obstacle| cause(plan, obstacle)).map(Box::new),
        unpublished: cause(plan, standing)
            .or_else(|| has_provider.then(|| at_provider(record, cluster)).flatten())
            .map(Box::new),
        unprobed: candidate.is_some_and(|candidate| candidate.check.is_none()),
        untried: flawed.is_none() && plan.answer.untried.contains(cluster),
        ignores_weight: candidate.is_some_and(|candidate| candidate.steering.weight.is_some())
            && record.is_some_and(loses_weights),
    })
}

fn cause(plan: &Plan, standing: &Standing) -> Option<Cause> {
    let (reason, operators_words) = explain(standing)?;
    let message = match standing {
        Standing::Flawed(Flaw::ForeignRule(_)) => {
            "Another namespace has a rule for the host in this cluster. The Events say more.".into()
        }
        Standing::Flawed(Flaw::NotGiven(_)) => {
            "The name is in a shared zone, and is not known to be free. If that lasts, the Events say more."
                .into()
        }
        Standing::Unhealthy { addresses, .. } => {
            let mut notes =
                plan.answer.probes.iter().filter(|(address, _)| addresses.contains(&address.ip()));
            let failure =
                notes.find_map(|(address, note)| Some(format!(" at {address} ({})", note.failure.as_ref()?)));
            format!(
                "It does not pass its probes{}. Check the health annotations, the application and the controller.",
                failure.unwrap_or_default()
            )
        }
        Standing::NeverAnswered(_) => {
            "Its address has not answered a probe yet. If that lasts, check the annotation \
                                       fleetgate.dev/health-port, and ask the hub's operator about firewalls."
                .into()
        }
        Standing::NoEndpoints(cause) => format!("Another cluster serves the host while {cause}."),
        Standing::Drained => "The hub's operator has drained this cluster.".into(),
        Standing::NoWeight => "The hub's operator has given this cluster the weight 0.".into(),
        Standing::Standby => {
            "This cluster stands by for others of a higher priority, which the operator sets.".into()
        }
        Standing::OwnStandby => {
            "By the annotation fleetgate.dev/standby, it serves only when no other copy does.".into()
        }
        Standing::OwnNoWeight => "The annotation fleetgate.dev/weight gives it no traffic.".into(),
        _ => format!("The hub leaves this cluster out: {operators_words}."),
    };
    Some(Cause::new(reason, message))
}

/// Why an outside DNS provider lacks a cluster that is in the answer. The DNSRecord says so on every replica.
fn at_provider(record: Option<&DNSRecord>, cluster: &str) -> Option<Cause> {
    let conditions = record.and_then(|record| record.status.as_ref()).map(|status| &status.conditions);
    let is_listed = record.is_some_and(|record| publishes(record, cluster));
    match conditions.and_then(|conditions| conditions.get(PROVIDER_SYNCED)) {
        Some(synced) if synced.status != "True" && synced.reason != PENDING => Some(Cause::new(
            &synced.reason,
            "The DNS provider does not take the host's records. Tell the hub's operator.",
        )),
        // A change for another cluster is pending too, and must not make this one's condition flap.
        Some(synced)
            if is_listed && (synced.status == "True" || conditions.is_some_and(|it| it.holds(READY))) =>
        {
            None
        }
        _ => Some(Cause::new("Publishing", "It is waiting for the DNS provider.")),
    }
}
