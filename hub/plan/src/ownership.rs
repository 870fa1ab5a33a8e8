//! Who owns a host, and what each namespace that asks for it gets.

use std::collections::BTreeMap;

use model::{
    api::WorkloadCluster,
    route::{ForeignRule, KeyState, Route},
    sameness::Place,
};

use crate::{Facts, HUB, Plan, publishes};

const ZONE_CLOSED: &str = "this namespace may not use the host's zone; ask the hub's operator to add it to the ManagedZone's \
                           namespaces, or choose another zone with the annotation fleetgate.dev/zone";

const UNDER_ANOTHERS: &str =
    "the name is under another namespace's host; choose another with the annotation fleetgate.dev/host";

/// What a namespace in one cluster gets of a host. If its Ingresses differ, the variant that is listed last wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    /// The named SamenessPolicy denies the host to this namespace in this cluster.
    Barred(String),
    /// The cluster gets no new host, for this reason, and did not have this one before.
    Restricted(&'static str),
    NotOwner,
    /// The namespace owns the host, but another namespace in the same cluster has a rule for it.
    Contested(ForeignRule),
    /// The name is in a shared zone, and not known to be free. Holds the cause once it is known not to be.
    NotGiven(Option<String>),
    HostOnly,
    /// The named SamenessPolicy gives the cluster the host's traffic, but not its key.
    KeyBarred(String),
    HostAndKey,
}

impl Request {
    pub fn is_owners(&self) -> bool {
        !matches!(self, Self::Barred(_) | Self::Restricted(_) | Self::NotOwner)
    }
}

/// The owner's routes, by cluster.
pub(crate) type Owned<'a> = BTreeMap<&'a str, Vec<&'a Route>>;

pub(crate) fn note_requests<'a>(facts: &Facts<'a>, plan: &mut Plan) -> Owned<'a> {
    let (mut owned, mut requests) = (Owned::new(), BTreeMap::new());
    // Routes that ask for the host come before mentions, because they say which namespaces the host is shared with.
    let asking = facts.routes.iter().filter(|(_, route)| !route.mention);
    for &(cluster, route) in asking.chain(facts.routes.iter().filter(|(_, route)| route.mention)) {
        if facts.fleet.cluster(cluster).is_some_and(WorkloadCluster::is_revoked) {
            continue;
        }
        let asker = (cluster.to_owned(), route.namespace.clone());
        let refusal = refusal_as_new(facts, cluster).or_else(|| refusal_of_name(facts, cluster, route));
        let request = match place(facts, cluster, route) {
            _ if route.mention && plan.owner.as_ref().is_none_or(|owner| owner == HUB) => continue,
            _ if route.mention && plan.guests.contains(&asker) => continue,
            Place::Inside { .. } if route.mention && plan.owner == Some(tenant(cluster, route)) => {
                plan.mentioned = true;
                continue;
            }
            Place::Outside { policy, .. } => Request::Barred(policy.into()),
            _ if refusal.is_some() => Request::Restricted(refusal.unwrap_or_default()),
            _ if plan.owner != Some(tenant(cluster, route)) => Request::NotOwner,
            Place::Inside { certificate, policy, .. } => {
                owned.entry(cluster).or_default().push(route);
                plan.guests.extend(route.shared_with.iter().map(|guest| (cluster.into(), guest.clone())));
                match route.key {
                    KeyState::NotNeeded => Request::HostOnly,
                    _ if certificate => Request::HostAndKey,
                    _ => Request::KeyBarred(policy.into()),
                }
            }
        };
        if request == Request::HostAndKey && facts.fleet.is_losing_key(cluster, route) {
            plan.frozen.insert(cluster.into());
        }
        if requests.get(&asker) < Some(&request) {
            requests.insert(asker, request);
        }
    }
    plan.requests = requests.into_iter().collect();
    owned
}

/// Why the cluster keeps the hosts that it has and gets no new one, if that is so.
pub fn closed_to_new_hosts(cluster: &WorkloadCluster) -> Option<&'static str> {
    const DEREGISTERED: &str =
        "this cluster gets no new host, because its registration Secret on the hub is gone";
    const RESTRICTED: &str =
        "this cluster gets no new host, because the hub's --argo-projects does not list its Argo CD project";
    cluster.awaits_removal().then_some(DEREGISTERED).or(cluster.is_restricted().then_some(RESTRICTED))
}

/// The refusal for a cluster that gets no new host and does not have this one yet. The DNSRecord decides that, since
/// the cluster's own report cannot be trusted.
fn refusal_as_new(facts: &Facts<'_>, cluster: &str) -> Option<&'static str> {
    let mut withheld = facts.record.into_iter().flat_map(|record| record.withheld());
    closed_to_new_hosts(facts.fleet.cluster(cluster)?)
        .filter(|_| !was_published(facts, cluster) && !withheld.any(|entry| entry.cluster == cluster))
}

/// What the webhook checks of a new host, for a route that has bypassed it. A host that exists stays its owner's.
fn refusal_of_name(facts: &Facts<'_>, cluster: &str, route: &Route) -> Option<&'static str> {
    if facts.record.is_some() {
        return None;
    } else if !facts.zone.terms.admits(&route.namespace) {
        return Some(ZONE_CLOSED);
    }
    let mut above = facts.zone.domain.hosts_above(facts.host).filter_map(|it| facts.fleet.recorded_owner(it));
    above.any(|owner| owner != tenant(cluster, route)).then_some(UNDER_ANOTHERS)
}

pub(crate) fn was_published(facts: &Facts<'_>, cluster: &str) -> bool {
    facts.record.is_some_and(|record| publishes(record, cluster))
}

/// Whether the SamenessPolicies let this route share the host that it asks for. The hub checks this again,
/// since the route may have bypassed the webhook or come from an agent that lies.
pub(crate) fn place<'a>(facts: &Facts<'a>, cluster: &str, route: &Route) -> Place<'a> {
    let held = facts.fleet.held_place(facts.host.as_str(), cluster);
    let place = held.unwrap_or_else(|| facts.fleet.place(cluster, &route.namespace));
    if cluster == HUB || (route.isolated && place.is_isolated()) { Place::SAME } else { place }
}

fn tenant(cluster: &str, route: &Route) -> String {
    if cluster == HUB { HUB.into() } else { tenant_name(&route.namespace, route.isolated.then_some(cluster)) }
}

/// The name of a host's owner: `namespace`, or `namespace@cluster` if it is isolated.
pub fn tenant_name(namespace: &str, isolated_in: Option<&str>) -> String {
    isolated_in.map_or_else(|| namespace.into(), |cluster| format!("{namespace}@{cluster}"))
}

/// The namespace in a [`tenant_name`].
pub fn tenant_namespace(tenant: &str) -> &str {
    tenant.split_once('@').map_or(tenant, |(namespace, _)| namespace)
}

/// The host's owner, as its DNSRecord gives it. Without a record, a namespace that already serves the host is
/// preferred.
pub(crate) fn owner(facts: &Facts<'_>) -> Option<String> {
    if let Some(record) = facts.record {
        return Some(record.spec.owner_namespace.clone());
    }
    let inside = facts.routes.iter().filter(|(cluster, route)| {
        !route.mention
            && matches!(place(facts, cluster, route), Place::Inside { .. })
            && refusal_as_new(facts, cluster).is_none()
            && refusal_of_name(facts, cluster, route).is_none()
    });
    let claims = inside.map(|&(cluster, route)| {
        (
            cluster != HUB,
            route.key != KeyState::Copied,
            route.key == KeyState::Withheld,
            !route.live,
            tenant(cluster, route),
        )
    });
    claims.min().map(|(.., tenant)| tenant)
}

/// What a namespace is told when it asks for someone else's host.
pub fn taken(host: &str, owner: &str) -> String {
    format!("{}; choose another with the annotation {}", belonging(host, owner), model::annotation::HOST)
}

pub(crate) fn belonging(host: &str, owner: &str) -> String {
    let owner = if owner == HUB { "the hub's webhook".into() } else { format!("the namespace {owner}") };
    format!("the host {host} belongs to {owner}")
}

pub fn barred(host: &str, policy: &str) -> String {
    format!("the SamenessPolicy {policy} does not share the host {host} with this namespace in this cluster")
}
