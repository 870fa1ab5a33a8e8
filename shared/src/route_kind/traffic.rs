//! The annotations that change no rule: health checks, custom hosts and sharing.

use std::collections::BTreeSet;

use super::{Refusal, RouteKind};
use crate::{
    annotation::{CUSTOM_HOSTS, HEALTH_PATH, HEALTH_PORT, HEALTH_PROTOCOL, SHARED_WITH, TLS},
    host_naming::{Zone, is_label},
    route::{HealthCheck, MAX_CUSTOM_HOSTS, MAX_SHARED_WITH},
    scope::Scope,
};

/// Parses the health annotations. Returns `None` if they amount to the default check.
pub(crate) fn health_check(route: &impl RouteKind) -> Result<Option<HealthCheck>, Refusal> {
    let typed = |key: &str| route.annotation(key).map(str::trim);
    let mut check = route.usual_check();
    if let Some(port) = typed(HEALTH_PORT) {
        let port = port.parse().ok().filter(|port| *port > 0);
        check.off = false;
        check.port =
            port.ok_or_else(|| Refusal::annotation(route, HEALTH_PORT, "use a number from 1 to 65535"))?;
    }
    check.plain = match typed(HEALTH_PROTOCOL).map(str::to_ascii_uppercase).as_deref() {
        None | Some("HTTPS") => false,
        Some("HTTP") => true,
        Some("NONE") if check.silent => {
            check.off = true;
            false
        }
        Some(_) => {
            let remedy = if check.silent { "use HTTPS, HTTP or none" } else { "use HTTPS or HTTP" };
            return Err(Refusal::annotation(route, HEALTH_PROTOCOL, remedy));
        }
    };
    check.path = typed(HEALTH_PATH).map(str::to_owned);
    if !check.is_valid() {
        return Err(Refusal::annotation(
            route,
            HEALTH_PATH,
            "use a path such as /healthz, of at most 256 characters and without spaces or #",
        ));
    }
    // A load balancer that terminates TLS itself may have only an HTTP listener, so port 80 is tried too.
    check.or_port_80 = !check.silent && typed(TLS).is_some() && typed(HEALTH_PORT).is_none();
    Ok((check != HealthCheck::default()).then_some(check))
}

/// The route's valid custom hosts. A new zone can make one name invalid, and must not cost the route its others.
pub(crate) fn custom_hosts(scope: &Scope, route: &impl RouteKind) -> Vec<String> {
    let names = BTreeSet::from_iter(items(route, CUSTOM_HOSTS).filter_map(|name| custom_host(scope, name)));
    names.into_iter().take(MAX_CUSTOM_HOSTS).collect()
}

fn custom_host(scope: &Scope, name: &str) -> Option<String> {
    scope.zone.custom_host(name).filter(|it| scope.reserved_zone_of(it).is_none())
}

pub(super) fn check_custom_hosts(scope: &Scope, route: &impl RouteKind) -> Result<(), Refusal> {
    let refuse = |remedy: String| Refusal::annotation(route, CUSTOM_HOSTS, remedy);
    let names: Option<BTreeSet<String>> =
        items(route, CUSTOM_HOSTS).map(|name| custom_host(scope, name)).collect();
    let names = names.ok_or_else(|| {
        let reserved =
            scope.domains().filter_map(|zone| scope.reserved_zone_of(zone.as_str())).map(Zone::as_str);
        let zones = Vec::from_iter(reserved).join(" and ");
        refuse(format!("list domain names outside {zones}, with commas and without wildcards"))
    })?;
    if names.len() > MAX_CUSTOM_HOSTS {
        return Err(refuse(format!("list at most {MAX_CUSTOM_HOSTS} names")));
    }
    Ok(())
}

pub fn shared_with(route: &impl RouteKind) -> Result<Vec<String>, Refusal> {
    let namespaces: BTreeSet<String> = items(route, SHARED_WITH).map(str::to_ascii_lowercase).collect();
    if namespaces.len() > MAX_SHARED_WITH || !namespaces.iter().all(|namespace| is_label(namespace)) {
        let remedy = format!("list at most {MAX_SHARED_WITH} namespaces, with commas and without wildcards");
        return Err(Refusal::annotation(route, SHARED_WITH, remedy));
    }
    Ok(namespaces.into_iter().collect())
}

pub(crate) fn items<'a, K: RouteKind>(route: &'a K, key: &str) -> impl Iterator<Item = &'a str> + use<'a, K> {
    let list = route.annotation(key).unwrap_or_default();
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{host_naming::ZoneTerms, ingress::Ingress, scope::Coverage};

    #[test]
    fn a_new_zone_costs_a_route_only_the_custom_hosts_in_it() {
        let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
        let mut scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
        scope.zones.push(ZoneTerms::open("brand.test".parse().unwrap()));
        let annotations = json!({CUSTOM_HOSTS: "www.brand.test, shop.test"});
        let ingress: Ingress =
            serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        assert!(check_custom_hosts(&scope, &ingress).is_err());
        assert_eq!(custom_hosts(&scope, &ingress), ["shop.test"]);
    }
}
