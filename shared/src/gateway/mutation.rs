//! Gives a route its managed host. Pure: the webhook and the sync loop get the same answer.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Mode,
    own::{self, Holder},
    route::{GatewayRoute, ParentRef, gateways, items, serving_gateway},
};
use crate::{
    annotation::{ADDED, HTTP01_SOLVER, LISTENERS, carried_key},
    host_naming::Host,
    route_kind::{
        Mutation, Refusal, RouteKind,
        added::{Added, Origin},
        intent::{self, Intent},
        naming,
        patch::{annotate_added, exchange},
    },
    route_type::RouteType,
    scope::Scope,
};

pub(super) const MAX_PARENTS: usize = 32;
pub(super) const MAX_HOSTNAMES: usize = 16;
pub(super) const MAX_TLS_HOSTNAMES: usize = 1024;

pub(super) fn mutate(scope: &Scope, route: &GatewayRoute) -> Result<Mutation<GatewayRoute>, Refusal> {
    let mut warnings = Vec::new();
    let wish = match intent::read(scope, route, is_wanted, &mut warnings)? {
        Intent::Ignore => return Ok(Mutation::unchanged(route, warnings)),
        Intent::Manage(wish)
            if route.metadata.name.as_ref().is_some_and(|it| !it.is_empty()) || wish.chosen.is_some() =>
        {
            wish
        }
        // With generateName there is no name yet to derive a host from. The sync loop adopts the route later.
        Intent::Manage(_) | Intent::Release => return Ok(strip(scope, route, warnings)),
    };
    let (kind, mut claim) = (route.route_type(), naming::claim(scope, route)?);
    let Some((gateway, mode)) = serving_gateway(route, scope) else {
        // The claim keeps the name, and gives the route a ManagedHost that says what it is waiting for.
        // There is none while the Gateway's class could still decide on the zone.
        let awaits_class =
            naming::is_zone_open(scope, route) && scope.zones.iter().any(|it| !it.classes.is_empty());
        return Ok(Mutation { claim: (!awaits_class).then_some(claim), ..strip(scope, route, warnings) });
    };

    let listener = own::name(&scope.instance, claim.host.as_str(), &gateway);
    let parent = Holder::of(mode).map(|holder| ParentRef::to(holder, None, &listener));
    let mutated = rewrite(scope, route, Some(&claim.host), parent);
    let most = if kind == RouteType::TLSRoute { MAX_TLS_HOSTNAMES } else { MAX_HOSTNAMES };
    let lists = [
        ("hostnames", mutated.spec.hostnames.len(), most),
        ("parentRefs", mutated.spec.parent_refs.len(), MAX_PARENTS),
    ];
    if let Some((field, _, most)) = lists.into_iter().find(|(_, length, most)| length > most) {
        warnings.push(format!(
            "it has no managed host: {field} is full at {most} entries; remove one, or split the route"
        ));
        return Ok(strip(scope, route, warnings));
    }

    if gateways(route).iter().any(|other| *other != gateway && scope.gateways.contains_key(other)) {
        warnings.push(format!(
            "several of its Gateways have opted in, and only the first, {gateway}, serves the managed host"
        ));
    }
    if route.matches_any_host() {
        warnings.push(format!(
            "without hostnames it takes every name of its Gateway's listeners, which may include other managed hosts; \
             list the names that it should serve, such as {}",
            claim.host
        ));
    }
    let passes_through = scope.gateways.get(&gateway).is_some_and(|it| it.passes_tls_through);
    claim.certificate =
        !wish.external_tls && (mode != Mode::External || (kind == RouteType::TLSRoute && passes_through));
    Ok(Mutation { route: mutated, claim: Some(claim), warnings })
}

pub(super) fn strip(scope: &Scope, route: &GatewayRoute, warnings: Vec<String>) -> Mutation<GatewayRoute> {
    Mutation { route: rewrite(scope, route, None, None), claim: None, warnings }
}

fn is_wanted(scope: &Scope, route: &GatewayRoute, opted_in: bool, warnings: &mut Vec<String>) -> bool {
    if !opted_in && !scope.manages(&route.namespace().unwrap_or_default()) {
        return false;
    }
    let mut leave = |cause: &str| warnings.push(format!("no managed host was added: {cause}"));
    let gateways = gateways(route);
    let Some(gateway) = gateways.first() else {
        leave("none of its parentRefs is a Gateway; for a host, add one, such as that of its ListenerSet");
        return false;
    };
    let (kind, serving) = (route.route_type(), serving_gateway(route, scope));
    if serving
        .as_ref()
        .and_then(|(path, _)| scope.gateways.get(path))
        .is_some_and(|it| it.lacks.contains(&kind))
    {
        leave(&format!(
            "the cluster does not serve {} as v1; install Gateway API's newer CRDs",
            kind.plural()
        ));
        false
    } else if route.labels().contains_key(HTTP01_SOLVER) {
        false
    } else if !route.spec.rules.is_empty() && route.spec.rules.iter().all(redirects_to_itself) {
        if !route.rule_hosts().any(|name| scope.zone_of(name).is_some()) {
            leave(
                "it only redirects to its own host, which would loop; to redirect a managed host, list that in hostnames",
            );
        }
        false
    } else if serving.is_none() {
        leave(&format!(
            "the Gateway {gateway} does not exist, or its owner has not opted in with the annotation {LISTENERS}; \
             the host follows once the hub has seen both"
        ));
        opted_in
    } else {
        true
    }
}

fn redirects_to_itself(rule: &Value) -> bool {
    let mut redirects = items(&rule["filters"]).iter().filter_map(|filter| filter.get("requestRedirect"));
    redirects.any(|redirect| redirect["hostname"].is_null() && redirect["path"].is_null())
}

/// The route with this instance's former entries replaced by those for `host`.
fn rewrite(
    scope: &Scope,
    original: &GatewayRoute,
    host: Option<&Host>,
    parent: Option<ParentRef>,
) -> GatewayRoute {
    let (instance, mut route) = (&scope.instance, original.clone());
    let mut added = Added::parse(original.annotation(ADDED));
    let (mine, carried) = (added.take(instance), original.annotation(&carried_key(instance)));
    let was_added = |name: &str, origin| carried == Some(name) || mine.lists(origin, &json!(name));

    let hostnames = &original.spec.hostnames;
    // The only name is the user's now: without it, the route would take every name of its listener.
    let old =
        hostnames.iter().position(|name| was_added(name, Origin::Hostname)).filter(|_| hostnames.len() > 1);
    let users = || hostnames.iter().enumerate().filter(|(at, _)| Some(*at) != old).map(|(_, name)| name);
    let new = host.filter(|host| !hostnames.is_empty() && users().all(|name| name != host.as_str()));
    if let Some(host) = new {
        added.record(instance, Origin::Hostname, &json!(host));
    }
    if let Some(host) = host {
        added.record(instance, Origin::Annotated, &json!(host));
    }
    exchange(&mut route.spec.hostnames, old, new.map(Host::to_string), false);

    // Compared by name, since a manifest may leave out what the API server fills in.
    let is_wanted = |found: &ParentRef| {
        parent.as_ref().is_some_and(|it| (it.holder(), &it.name) == (found.holder(), &found.name))
    };
    route.spec.parent_refs.retain(|found| !found.is_added_by(instance) || is_wanted(found));
    let is_missing = !route.spec.parent_refs.iter().any(is_wanted);
    route.spec.parent_refs.extend(parent.filter(|_| is_missing));

    // After a change of zone, this instance's former host is outside its zone too.
    let others = original
        .managed_hosts()
        .filter(|it| scope.zone_of(it).is_none() && !was_added(it, Origin::Annotated));
    annotate_added(&mut route, instance, others.chain(host.map(Host::as_str)), &added);
    route
}
