//! What a route asks of fleetgate, read from its annotations.

use kube::ResourceExt;

use crate::{
    annotation::{
        ADDED, CUSTOM_HOSTS, HEALTH_ENDPOINTS, HEALTH_PATH, HEALTH_PORT, HEALTH_PROTOCOL, HOST, MANAGED,
        PROTECT, SHARED_WITH, SOURCE_HOST, STANDBY, TLS, TTL, WEIGHT, ZONE,
    },
    route_kind::{Refusal, RouteKind, backends, naming, steering, traffic},
    sameness::{Outside, Place},
    scope::{Coverage, Scope},
};

pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";

pub(crate) enum Intent {
    Manage(Wish),
    /// The route is not managed, so anything that was added to it is removed.
    Release,
    /// The route is left untouched, because another sync loop handles it. The hub's own Ingress has its own loop.
    Ignore,
}

pub(crate) struct Wish {
    pub(crate) chosen: Option<String>,
    pub(crate) source_host: Option<String>,
    pub(crate) external_tls: bool,
}

/// Whether the route asks for a host by its own annotations.
pub(crate) fn opts_in(route: &impl RouteKind) -> bool {
    match route.annotation(MANAGED) {
        Some(managed) => !managed.trim().eq_ignore_ascii_case("false"),
        None => route.annotation(HOST).is_some(),
    }
}

/// `is_wanted` is told whether the route opts in, and says whether it gets a host by the rules of its kind.
pub(crate) fn read<K: RouteKind>(
    scope: &Scope,
    route: &K,
    is_wanted: fn(&Scope, &K, bool, &mut Vec<String>) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Intent, Refusal> {
    let for_hub = matches!(scope.coverage, Coverage::HubIngress { .. });
    if route.fronts_a_hub() != for_hub {
        return Ok(Intent::Ignore);
    }
    let typed = |key: &str| route.typed(key);
    let managed = typed(MANAGED);

    // An opt-out works whatever else is wrong with the route.
    if managed.as_deref() == Some("false") {
        return Ok(Intent::Release);
    }
    let namespace = route.namespace().unwrap_or_default();
    let (opted_in, kind) = (opts_in(route), route.route_type());
    let wanted = if !for_hub && namespace == SYSTEM_NAMESPACE {
        let warning =
            || format!("{} in kube-system never get a managed host; the opt-in is ignored", kind.plural());
        warnings.extend(opted_in.then(warning));
        false
    } else {
        is_wanted(scope, route, opted_in, warnings)
    };
    // Check the policy before the annotations. A route with an invalid annotation keeps its current host,
    // which must not be a way around the policy.
    match scope.sameness.place(&namespace) {
        Place::Outside { outcome: Outside::Deny, policy } if wanted => {
            return Err(Refusal::Denied { kinds: kind.plural(), namespace, policy: policy.into() });
        }
        Place::Outside { outcome: Outside::Ignore, policy } if wanted => {
            warnings.push(format!(
                "the SamenessPolicy {policy} gives the namespace {namespace} no managed hosts in this cluster"
            ));
            return Ok(Intent::Release);
        }
        _ => {}
    }

    if managed.as_ref().is_some_and(|value| value != "true") {
        return Err(Refusal::annotation(route, MANAGED, "use \"true\" or \"false\""));
    }
    let chosen = naming::chosen(scope, route)?;
    let tls = typed(TLS);
    if tls.as_ref().is_some_and(|value| value != "external") {
        return Err(Refusal::annotation(route, TLS, "use \"external\", or remove it to get a certificate"));
    }
    if typed(PROTECT).is_some_and(|value| value != "true" && value != "false") {
        return Err(Refusal::annotation(route, PROTECT, "use \"true\" or \"false\""));
    }
    traffic::health_check(route)?;
    traffic::check_custom_hosts(scope, route)?;
    traffic::shared_with(route)?;
    backends::mode(route)?;
    steering::check(route)?;
    warnings.extend(unknown_annotations(route));
    if !kind.is_ingress() && typed(SOURCE_HOST).is_some() {
        warnings.push(format!("{SOURCE_HOST} is only for Ingresses, and is ignored"));
    }

    if !wanted {
        return Ok(Intent::Release);
    }
    Ok(Intent::Manage(Wish { chosen, source_host: typed(SOURCE_HOST), external_tls: tls.is_some() }))
}

fn unknown_annotations(route: &impl RouteKind) -> impl Iterator<Item = String> {
    const KNOWN: [&str; 16] = [
        ADDED,
        CUSTOM_HOSTS,
        HEALTH_ENDPOINTS,
        HEALTH_PATH,
        HEALTH_PORT,
        HEALTH_PROTOCOL,
        HOST,
        MANAGED,
        PROTECT,
        SHARED_WITH,
        SOURCE_HOST,
        STANDBY,
        TLS,
        TTL,
        WEIGHT,
        ZONE,
    ];
    let ours = route.annotations().keys().filter(|key| key.starts_with("fleetgate.dev/"));
    ours.filter(|key| !KNOWN.contains(&key.as_str()))
        .take(5)
        .map(|key| format!("this version of fleetgate does not know the annotation {key:?} and ignores it"))
}
