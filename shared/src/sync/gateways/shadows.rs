//! Finds the routes that name no managed host and can take its paths all the same.

use super::Cache;
use crate::{gateway::own::Holder, host_naming::Host, sync::observed_route::ObservedRoute};

/// It ranks a longer path above an exact hostname, against Gateway API's rule.
const TRAEFIK: &str = "traefik.io/gateway-controller";

/// The cause and the remedy, if `route` can take paths of `host`, which is not its namespace's.
pub(in crate::sync) fn shadows(cache: &Cache, route: &ObservedRoute, host: &Host) -> Option<String> {
    let attachment = route.attachment.as_ref().filter(|it| it.covers(host.as_str()))?;
    // One that names the host is a foreign rule, or a guest.
    if route.rule_hosts.iter().any(|name| name == host.as_str()) {
        return None;
    }
    attachment.gateways().find_map(|path| {
        let gateway = cache.get(Holder::Gateway, path)?;
        cache.class_of(gateway).filter(|class| class.controller == TRAEFIK)?;
        let tenant = cache.tenant(gateway, route.namespace());
        let mut listeners = gateway.spec.listeners.iter();
        let listener = listeners.find(|it| it.covers(host.as_str()) && attachment.is_on(path, it, tenant))?;
        Some(format!(
            "the {} {} has no hostnames or a wildcard, on the listener {} of the Gateway {path}, and Traefik ranks a path \
             above a hostname, so it can take paths of this and every other managed host; give the route hostnames, or \
             the listener a hostname outside the zone",
            route.kind,
            route.path(),
            listener.name
        ))
    })
}
