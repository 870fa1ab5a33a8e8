//! Which host a route asks for, in which zone.

use kube::ResourceExt;

use super::{Claim, Refusal, RouteKind};
use crate::{
    annotation::{HOST, ZONE},
    host_naming::{Host, NameError, Zone},
    route_type::RouteType,
    scope::Scope,
};

/// What the route has chosen, as in [`Claim::chosen`].
pub(crate) fn chosen(scope: &Scope, route: &impl RouteKind) -> Result<Option<String>, Refusal> {
    let zone = stated_zone(scope, route)?;
    let Some(typed) = route.typed(HOST) else { return Ok(None) };
    let name = match (typed.contains('.'), zone) {
        (false, Some(zone)) => format!("{typed}.{zone}"),
        // A full name may end in the root's dot, and a label may not.
        _ => typed.strip_suffix('.').filter(|name| name.contains('.')).unwrap_or(&typed).into(),
    };
    let host = scope.chosen_host(&name).map_err(|error| Refusal::annotation(route, HOST, error))?;
    if zone.is_some_and(|zone| !zone.contains(host.as_str())) {
        return Err(Refusal::annotation(route, ZONE, format!("{host} is not in it; remove this annotation")));
    }
    Ok(Some(scope.choice_of(&host)))
}

/// The host for the route's annotations, with no certificate. `isolated_in` is as in [`Scope::host_in`].
pub(crate) fn claim_in(
    scope: &Scope,
    route: &impl RouteKind,
    isolated_in: Option<&str>,
) -> Result<Claim, Refusal> {
    let (chosen, namespace) = (chosen(scope, route)?, route.namespace().unwrap_or_default());
    let name = route.meta().name.as_deref().unwrap_or_default();
    let host = scope.host_in(isolated_in, route.route_type(), &namespace, name, chosen.as_deref());
    let mut host = host.map_err(|error: NameError| Refusal::annotation(route, HOST, error))?;
    if chosen.is_none() {
        let by_class = || {
            let class = route.zone_class(scope)?;
            scope
                .zones
                .iter()
                .find(|terms| terms.classes.iter().any(|it| it == class))
                .map(|terms| &terms.domain)
        };
        let zone =
            stated_zone(scope, route)?.or_else(|| held_zone(scope, route)).or(scope.recorded_zone.as_ref());
        host = zone.or_else(by_class).map_or(host.clone(), |zone| zone.adopt(&host));
    }
    Ok(Claim { host, chosen, certificate: false })
}

pub fn claim(scope: &Scope, route: &impl RouteKind) -> Result<Claim, Refusal> {
    let is_isolated = scope.sameness.place(&route.namespace().unwrap_or_default()).is_isolated();
    claim_in(scope, route, is_isolated.then_some(&scope.sameness.cluster))
}

/// Whether nothing on the route says which zone its host is in. A host that exists then keeps its zone, which only the hub knows.
/// Never so for a Service.
pub fn is_zone_open(scope: &Scope, route: &impl RouteKind) -> bool {
    route.route_type() != RouteType::Service
        && !scope.zones.is_empty()
        && [HOST, ZONE].iter().all(|key| route.annotation(key).is_none())
        && held_zone(scope, route).is_none()
}

/// The zone of the derived host that the route has now.
pub fn held_zone<'a>(scope: &'a Scope, route: &impl RouteKind) -> Option<&'a Zone> {
    let hosts = route.managed_hosts().filter_map(|name| scope.host_named(name));
    hosts.filter(Host::is_derived).find_map(|host| scope.zone_of(host.as_str()))
}

fn stated_zone<'a>(scope: &'a Scope, route: &impl RouteKind) -> Result<Option<&'a Zone>, Refusal> {
    let Some(text) = route.annotation(ZONE) else { return Ok(None) };
    let stated = text.parse::<Zone>().ok();
    scope.domains().find(|zone| Some(*zone) == stated.as_ref()).map(Some).ok_or_else(|| {
        let zones = Vec::from_iter(scope.domains().map(Zone::as_str)).join(", ");
        Refusal::annotation(route, ZONE, format!("the hub has no such zone; use one of {zones}"))
    })
}
