//! Whether a route may name a host that is not its own managed one.

use model::{
    annotation::{HOST, SHARED_WITH, ZONE},
    host_naming::{Host, Zone},
    route_type::RouteType,
    sameness::Place,
    scope::Scope,
};

use crate::{barred, ownership::belonging, tenant_name};

/// The name under which this namespace owns hosts in the scope's cluster. See [`tenant_name`].
pub fn tenant(scope: &Scope, namespace: &str) -> String {
    tenant_name(namespace, scope.sameness.place(namespace).is_isolated().then_some(&scope.sameness.cluster))
}

/// Checks that the namespace may use a name outside the zone. Anyone may, until its DNS proves an `owner`.
pub fn check_custom_host(
    scope: &Scope,
    namespace: &str,
    name: &str,
    owner: Option<&str>,
) -> Result<(), String> {
    let Some(owner) = owner else { return Ok(()) };
    match scope.sameness.place(namespace) {
        Place::Outside { policy, .. } if owner == namespace => Err(barred(name, policy)),
        _ if owner == tenant(scope, namespace) => Ok(()),
        _ => Err(format!(
            "the custom host {name} is verified for the namespace {owner}; change its DNS first, or use another name"
        )),
    }
}

/// Parses a name in the zone as a host. The error is the message for the user.
pub fn host_in_zone(zone: &Zone, name: &str) -> Result<Host, String> {
    zone.host(name).ok_or_else(|| {
        format!(
            "{name} is in fleetgate's zone {zone}, whose hosts are never wildcards; \
             choose one with the annotation {HOST}"
        )
    })
}

/// Checks a wildcard of Gateway API, which covers any number of labels. Returns a warning if it is above the zone.
pub fn check_deep_wildcard(
    scope: &Scope,
    namespace: &str,
    name: &str,
    is_listener: bool,
) -> Result<Option<String>, String> {
    let Some(zone) = scope.reserved_zone_of(name) else {
        let covered = scope.domains().find(|zone| zone.is_under_wildcard(name) || zone.contains(name));
        return Ok(covered.map(|zone| {
            format!(
                "{name} also covers every host in the zone {zone}, and may get requests that are meant for them; \
                 list the names that you need in its place"
            )
        }));
    };
    if !is_listener {
        host_in_zone(zone, name)?;
    }
    scope.is_platform(namespace).then_some(None).ok_or_else(|| {
        format!(
            "{name} covers other namespaces' hosts in fleetgate's zone {zone}; if {namespace} is the platform's \
             namespace, add it to the hub's --gateway-namespaces"
        )
    })
}

/// Whether the host's name shows that it is this namespace's, whether or not the hub has heard of it yet.
///
/// The name ends in a hash of the namespace and of a route's name or isolated label. That is found in the host itself
/// or, since a long one is cut there, at the start of `route`, as when Flagger copies `shop` to `shop-canary`.
pub fn is_derived_in(scope: &Scope, namespace: &str, route: &str, host: &Host) -> bool {
    let mut sources = [route, host.label()]
        .into_iter()
        .flat_map(|text| text.match_indices(['-', '.']).map(|(end, _)| &text[..end]).chain([text]));
    let is_isolated = scope.sameness.place(namespace).is_isolated();
    let gives_host = |name, chosen| {
        let mut hosts = RouteType::ALL.into_iter().map(|kind| scope.host(kind, namespace, name, chosen));
        hosts.any(|derived| derived.is_ok_and(|derived| scope.is_in_any_zone(&derived, host)))
    };
    sources.any(|name| gives_host(name, None) || (is_isolated && gives_host(name, Some(name))))
}

/// Checks that the namespace may have a new host in this one's zone.
pub fn check_zone(scope: &Scope, namespace: &str, host: &Host) -> Result<(), String> {
    let admits = |zone: &&Zone| scope.terms(zone).is_none_or(|terms| terms.admits(namespace));
    let Some(zone) = scope.zone_of(host.as_str()).filter(|zone| !admits(zone)) else { return Ok(()) };
    let usable = Vec::from_iter(scope.domains().filter(admits).map(Zone::as_str)).join(", ");
    Err(format!(
        "the namespace {namespace} may not use the zone {zone}. It may use {usable}: choose with the annotation {ZONE}, or \
         a full name in {HOST}"
    ))
}

/// Checks that the namespace may use a managed host, which only its `owner` may.
pub fn check_managed_host(
    scope: &Scope,
    namespace: &str,
    host: &Host,
    owner: Option<&str>,
) -> Result<(), String> {
    let (place, is_own) = (scope.sameness.place(namespace), owner == Some(&tenant(scope, namespace)));
    match (place, owner) {
        (Place::Outside { policy, .. }, _) if !(place.is_isolated() && is_own) => {
            Err(barred(host.as_str(), policy))
        }
        _ if is_own => Ok(()),
        (_, Some(owner)) => Err(format!(
            "{}; remove it from this object, or ask its owner to share it with the annotation {SHARED_WITH}",
            belonging(host.as_str(), owner)
        )),
        (_, None) => Err(format!(
            "{host} is in fleetgate's zone, and the namespace {namespace} does not own it; \
             claim it with the annotation {HOST}: {}",
            scope.choice_of(host)
        )),
    }
}
