//! Ingresses that share a host in one cluster, and have different load balancers.

use model::route::{Route, Split};

use crate::Facts;

/// The routes that yield to another load balancer, each with its split.
fn yielding<'a>(routes: &[&'a Route]) -> Vec<(&'a Route, &'a Split)> {
    let mut first: Vec<String> = routes
        .iter()
        .filter(|route| route.split.is_none())
        .flat_map(|route| route.addresses.clone())
        .collect();
    // While the chosen load balancer has no address, the others must still not be published together.
    if first.is_empty() {
        let next = routes.iter().filter(|route| !route.addresses.is_empty()).min_by_key(|route| &route.name);
        first = next.map(|route| route.addresses.clone()).unwrap_or_default();
    }
    let split = routes.iter().filter_map(|route| Some((*route, route.split.as_ref()?)));
    split.filter(|(route, _)| Split::are_apart(&route.addresses, &first)).collect()
}

/// The cause and the remedy, if some paths are lost (`has_own_paths`) or if none are.
pub(super) fn explain(routes: &[&Route], has_own_paths: bool) -> Option<String> {
    let yielding = yielding(routes).into_iter().filter(|(_, split)| split.has_own_paths == has_own_paths);
    yielding.map(|(route, split)| split.explain(route)).min()
}

/// The routes of the one load balancer that is published. If each lacks some paths, the one that is in DNS stays there.
pub(super) fn of_one_balancer<'a>(facts: &Facts<'_>, routes: &[&'a Route]) -> Vec<&'a Route> {
    let yielding = yielding(routes);
    // The search below reads every cluster's endpoints, and this runs for each cluster.
    if yielding.is_empty() {
        return routes.into();
    }
    let is_published = |route: &Route| {
        let endpoints = facts.record.iter().flat_map(|record| &record.spec.endpoints);
        endpoints.flat_map(|endpoint| &endpoint.targets).any(|target| route.addresses.contains(target))
    };
    let is_first_published = routes.iter().any(|route| route.split.is_none() && is_published(route));
    let serving = yielding
        .iter()
        .find(|(route, split)| split.has_own_paths && !is_first_published && is_published(route));
    let is_kept = |route: &&Route| match serving {
        Some((serving, _)) => !Split::are_apart(&route.addresses, &serving.addresses),
        None => !yielding.iter().any(|(other, _)| other.uid == route.uid),
    };
    routes.iter().copied().filter(is_kept).collect()
}
