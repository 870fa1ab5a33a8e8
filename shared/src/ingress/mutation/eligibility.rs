//! Which Ingresses get a host.

use kube::ResourceExt;

use crate::{
    annotation::{HTTP01_SOLVER, MANAGED, NGINX_CANARY},
    ingress::Ingress,
    route_kind::RouteKind,
    scope::{Coverage, NO_CLASS, Scope},
};

pub(super) fn is_wanted(
    scope: &Scope,
    ingress: &Ingress,
    opted_in: bool,
    warnings: &mut Vec<String>,
) -> bool {
    if matches!(scope.coverage, Coverage::HubIngress { .. }) {
        opted_in || ingress.own_tls_host(&scope.zone).is_none()
    } else if let Some(kind) = never_managed(ingress) {
        warnings.extend(opted_in.then(|| format!("{kind} never get a managed host; the opt-in is ignored")));
        false
    } else {
        let namespace = ingress.namespace().unwrap_or_default();
        opted_in
            || (scope.manages_unasked(&namespace, ingress.class()) && !must_opt_in(scope, ingress, warnings))
    }
}

/// Whether a cloud's load balancer serves the Ingress. One that already has its host and an address is the exception:
/// the hub may learn of the class later, and must not take a working host down for that.
fn must_opt_in(scope: &Scope, ingress: &Ingress, warnings: &mut Vec<String>) -> bool {
    if !scope.is_cloud_class(ingress.class().unwrap_or(NO_CLASS)) {
        return false;
    }
    let is_serving = ingress.is_serving(scope);
    warnings.extend(is_serving.then(|| {
        format!(
            "a cloud's load balancer serves this Ingress, so it would get no managed host if it were created again; \
             set {MANAGED} to \"true\" to keep the host, or to \"false\" to remove it"
        )
    }));
    !is_serving
}

fn never_managed(ingress: &Ingress) -> Option<&'static str> {
    if ingress.labels().contains_key(HTTP01_SOLVER) {
        Some("cert-manager's HTTP-01 solvers")
    } else if ingress.annotation(NGINX_CANARY).is_some() {
        Some("nginx canaries")
    } else {
        None
    }
}
