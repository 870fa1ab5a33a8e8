//! Which clusters may serve a host at all, going by policies, keys and other namespaces' rules.
//!
//! This half of the planner runs only on the hub. It hands its [`Candidates`] to [`crate::answer`].

pub mod flaw;
mod lost_keys;
mod split;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use litemap::LiteMap;
use model::{
    api::WorkloadClusterSpec,
    route::{HealthCheck, KeyState, Route},
    route_type::RouteType,
    sameness::Place,
    steering::{NoEndpoints, Steering},
};

use crate::{
    Facts, Plan, after,
    answer::{ByCluster, Candidate, Candidates, Standing},
    custom,
    ownership::{Owned, place},
    protection::Service,
    shared_zone,
};

pub(crate) struct Selection<'a> {
    pub(crate) candidates: Candidates,
    /// The owner's clusters that are not candidates, each with the reason.
    excluded: BTreeMap<String, Standing>,
    /// The candidates' routes that have their rule and key, as (cluster, route, whether it has an address).
    serving: Vec<(&'a str, &'a Route, bool)>,
}

pub(crate) fn select<'a>(facts: &Facts<'_>, owned: &Owned<'a>, plan: &mut Plan) -> Selection<'a> {
    let mut selection =
        Selection { candidates: recall(facts), excluded: BTreeMap::new(), serving: Vec::new() };
    flaw::recall_last_resorts(facts, owned, plan);
    let mut keyless = Vec::new();
    let not_given = shared_zone::obstacle(facts, plan);
    for (&cluster, routes) in owned {
        if let Some((cause, _)) = &not_given {
            selection.excluded.insert(cluster.into(), Standing::Flawed(flaw::Flaw::NotGiven(cause.clone())));
            continue;
        }
        let routes = &flaw::attached(routes);
        let flaw = flaw::note(facts, cluster, routes, plan);
        if flaw.is_some() {
            flaw::tolerate_if_serving(facts, cluster, routes, plan);
        }
        let serving = match &flaw {
            Some(flaw) if !plan.last_resorts.contains_key(cluster) => Err(Standing::Flawed(flaw.clone())),
            _ => serving_routes(facts, cluster, routes),
        };
        let without_key = lost_keys::published_before(facts, cluster, routes, plan);
        let serving = match serving {
            Ok(serving) => split::of_one_balancer(facts, &serving),
            Err(Standing::NoKey(key)) if key != KeyState::Withheld && !without_key.is_empty() => {
                keyless.push((cluster, key));
                split::of_one_balancer(facts, &without_key)
            }
            Err(standing) => {
                selection.excluded.insert(cluster.into(), standing);
                continue;
            }
        };
        plan.splits.extend(split::explain(routes, false).map(|cause| (cluster.to_owned(), cause)));
        let default = WorkloadClusterSpec::default();
        let spec = facts.fleet.cluster(cluster).map_or(&default, |cluster| &cluster.spec);
        let candidate = Candidate {
            targets: Vec::from_iter(BTreeSet::from_iter(targets(facts, spec, &serving, plan))),
            check: Some(check_for(&serving)).filter(|check| spec.probes && !check.off),
            is_drained: spec.drained,
            priority: spec.priority,
            weight: spec.weight.try_into().unwrap_or(0),
            steering: serving.iter().map(|route| route.steering).reduce(Steering::with).unwrap_or_default(),
            no_endpoints: no_endpoints(&serving),
            flaw,
            clients: spec.clients.clone().filter(|clients| !clients.is_empty()),
        };
        selection.candidates.clusters.insert(cluster.into(), candidate);
        let has_address = |route: &Route| has_fixed_addresses(spec, route) || !route.addresses.is_empty();
        selection.serving.extend(serving.into_iter().map(|route| (cluster, route, has_address(route))));
    }
    lost_keys::withdraw(facts, keyless, &mut selection, plan);
    custom::note_missing_rules(&selection.serving, plan);
    selection
}

impl Selection<'_> {
    /// Completes the plan once it has its answer.
    pub(crate) fn conclude(self, plan: &mut Plan) {
        // A clone has no spare capacity.
        plan.candidates = Some(self.candidates.clone().into());
        plan.answer.standings.extend(self.excluded);
        flaw::end_last_resorts(plan);
        let answer = &plan.answer;
        let serving = self.serving.into_iter().filter(|(cluster, route, _)| {
            let is_out =
                matches!(answer.standings.get(*cluster), Some(Standing::Flawed(_) | Standing::Drained));
            !is_out && !route.namespace_terminating
        });
        // Collected at once, since inserting UIDs one by one would move half of the list for each.
        plan.serving = LiteMap::from_iter(serving.map(|(cluster, route, has_address)| {
            let is_reachable = has_address && answer.is_reachable(cluster);
            (route.uid.clone(), if is_reachable { Service::Reachable } else { Service::WithoutAddress })
        }));
    }
}

/// An empty set of candidates, with the published and withdrawn addresses that the DNSRecord stored.
fn recall(facts: &Facts<'_>) -> Candidates {
    let mut last_published: ByCluster<BTreeSet<IpAddr>> = ByCluster::new();
    for endpoint in facts.record.iter().flat_map(|record| &record.spec.endpoints) {
        let addresses = endpoint.targets.iter().filter_map(|target| target.parse::<IpAddr>().ok());
        last_published.entry(endpoint.set_identifier.clone()).or_default().extend(addresses);
    }
    let notes = facts.status().into_iter().flat_map(|status| &status.probes);
    let last_withdrawn = crate::answer::health::balancer::withdrawals(notes);
    Candidates { host: facts.host.clone(), clusters: ByCluster::new(), last_published, last_withdrawn }
}

/// The routes that have the host's rule and key. If there are none, the error says why the cluster is left out.
fn serving_routes<'a>(
    facts: &Facts<'_>,
    cluster: &str,
    routes: &[&'a Route],
) -> Result<Vec<&'a Route>, Standing> {
    // The owner's routes in one cluster are all in one namespace, so checking the first is enough.
    let Some(Place::Inside { traffic: true, certificate, .. }) =
        routes.first().map(|route| place(facts, cluster, route))
    else {
        return Err(Standing::NoTraffic);
    };
    let key = |route: &Route| {
        if certificate || route.key == KeyState::NotNeeded {
            lost_keys::state(facts, route)
        } else {
            KeyState::Withheld
        }
    };
    let has_key = |route: &Route| matches!(key(route), KeyState::Copied | KeyState::NotNeeded);
    let serving: Vec<&Route> = routes.iter().copied().filter(|route| route.live && has_key(route)).collect();
    if serving.is_empty() {
        let keyless = routes.iter().filter(|route| !has_key(route)).map(|route| key(route)).max();
        return Err(keyless.map_or(Standing::NotAdopted, Standing::NoKey));
    }
    Ok(serving)
}

/// Several routes for one host count as one with all of their backends.
fn no_endpoints(serving: &[&Route]) -> Option<String> {
    let down: Vec<&NoEndpoints> = serving.iter().filter_map(|route| route.no_endpoints.as_ref()).collect();
    let decisive = down.iter().filter(|it| it.needs_all || down.len() == serving.len());
    decisive.map(|it| &it.cause).min().cloned()
}

/// The cluster's own addresses stand for its Ingress controller or Gateway. Each Service has a load balancer of its own.
fn has_fixed_addresses(spec: &WorkloadClusterSpec, route: &Route) -> bool {
    !spec.addresses.is_empty() && route.kind != RouteType::Service
}

fn targets(
    facts: &Facts<'_>,
    spec: &WorkloadClusterSpec,
    serving: &[&Route],
    plan: &mut Plan,
) -> Vec<String> {
    if serving.iter().any(|route| has_fixed_addresses(spec, route)) {
        return spec.addresses.clone();
    }
    serving
        .iter()
        .filter(|route| is_retained(facts, route, plan))
        .flat_map(|route| route.addresses.clone())
        .collect()
}

/// Whether the route's addresses still count. Ingress controllers empty the status while they restart, so the
/// last addresses are kept for the retention period.
fn is_retained(facts: &Facts<'_>, route: &Route, plan: &mut Plan) -> bool {
    let Some(emptied) = &route.emptied_at else { return true };
    let until = after(emptied.0, facts.retention);
    if until > facts.now {
        plan.expire_at(until);
    }
    until > facts.now
}

/// The health check for one cluster. If its routes for the host ask for different ones, an HTTP check wins over TCP.
pub(crate) fn check_for(routes: &[&Route]) -> HealthCheck {
    // A route without a key or a stated check may have external TLS, and so may listen only on port 80.
    let may_be_plain = |route: &&Route| {
        route.health.as_ref().map_or(route.key == KeyState::NotNeeded, |check| check.or_port_80)
    };
    let is_probed = |route: &&Route| !route.health.as_ref().is_some_and(|check| check.off);
    let has_probes = routes.iter().any(is_probed);
    let stated = routes
        .iter()
        .filter(|route| is_probed(route) || !has_probes)
        .filter_map(|route| route.health.clone());
    let stated = stated.map(|check| HealthCheck { or_port_80: false, ..check });
    let check = stated.filter(|check| *check != HealthCheck::default()).max().unwrap_or_default();
    HealthCheck { or_port_80: routes.iter().all(may_be_plain), ..check }
}
