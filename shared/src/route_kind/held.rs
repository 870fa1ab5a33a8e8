//! While the hub puts off a removal that a SamenessPolicy calls for, the host is held: its route is treated as it was
//! before that policy.

use std::borrow::Cow;

use kube::ResourceExt;

use super::{RouteKind, naming};
use crate::{
    sameness::{Outside, Rule, Sameness, host_mark},
    scope::Scope,
};

/// The scope that applies to this route.
pub fn scope_of<'a>(scope: &'a Scope, route: &impl RouteKind) -> Cow<'a, Scope> {
    let Sameness { cluster, held, .. } = &scope.sameness;
    if held.is_empty() {
        return Cow::Borrowed(scope);
    }
    let namespace = route.namespace().unwrap_or_default();
    let is_held = |isolated_in: Option<&str>| {
        // A route with an invalid annotation keeps the host that it has.
        let host = naming::claim_in(scope, route, isolated_in).ok().map(|claim| claim.host);
        let host = host.or_else(|| route.current_host(scope));
        host.is_some_and(|host| held.contains(&host_mark(host.as_str())))
    };
    let rules = if is_held(None) {
        Vec::new()
    } else if is_held(Some(cluster)) {
        vec![Rule {
            policy: String::new(),
            namespaces: vec![namespace],
            aspects: None,
            outside: Outside::Isolate,
        }]
    } else {
        return Cow::Borrowed(scope);
    };
    // Built field by field, because cloning the held hosts for each of their routes would be quadratic.
    Cow::Owned(Scope {
        instance: scope.instance.clone(),
        zone: scope.zone.clone(),
        zones: scope.zones.clone(),
        recorded_zone: scope.recorded_zone.clone(),
        name_servers: scope.name_servers.clone(),
        coverage: scope.coverage.clone(),
        sameness: Sameness { cluster: cluster.clone(), rules, ..Sameness::default() },
        cloud_classes: scope.cloud_classes.clone(),
        gateways: scope.gateways.clone(),
        gateway_namespaces: scope.gateway_namespaces.clone(),
    })
}
