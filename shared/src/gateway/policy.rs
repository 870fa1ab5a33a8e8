//! The routes' part of the MutatingAdmissionPolicy that keeps a host through an update, with no call to the hub.
//!
//! It puts back the hostname and the parent that the stored route has. Neither depends on the rules, so neither goes stale.

use serde_json::{Value, json};

use super::{
    GROUP,
    mutation::{MAX_HOSTNAMES, MAX_PARENTS, MAX_TLS_HOSTNAMES},
    own,
};
use crate::{
    annotation::{MANAGED_HOSTS, TLS, carried_key},
    route_kind::cel::{NEW, OLD, add, keeps_its_host, list_as_managed, pointer, typed},
    scope::Scope,
    webhook::{cel_annotation as annotation, cel_list as list},
};

const HOST: &str = "variables.routeHost";

/// Extends the `spec` of the Ingresses' policy to routes.
pub(crate) fn extend(spec: &mut Value, scope: &Scope) {
    let instance = &scope.instance;
    let dropped = format!(
        "{}.split(',').filter(h, {} && {})",
        annotation(OLD, MANAGED_HOSTS),
        scope.cel_in_zones("h"),
        drops_host(instance, "h")
    );
    let for_routes = |expression: &mut Value, own: String| {
        let others = expression.as_str().unwrap_or_default();
        *expression = format!("request.resource.group == '{GROUP}' ? ({own}) : ({others})").into();
    };
    for_routes(&mut spec["matchConditions"][0]["expression"], format!("size({dropped}) > 0"));
    let patch = format!("{} ? {} : []", carries(instance), carry(instance));
    for_routes(&mut spec["mutations"][0]["jsonPatch"]["expression"], patch);

    let rule = json!({
        "apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["httproutes", "grpcroutes", "tlsroutes"],
        "operations": ["UPDATE"], "scope": "Namespaced",
    });
    let variable = json!({"name": "routeHost", "expression": format!("{dropped}[0]")});
    for (list, item) in [("/matchConstraints/resourceRules", rule), ("/variables", variable)] {
        if let Some(Value::Array(list)) = spec.pointer_mut(list) {
            list.push(item);
        }
    }
}

/// The CEL for an update that takes from a route what serves `host`.
pub fn drops_host(instance: &str, host: &str) -> String {
    format!("({} || {})", drops_hostname(host), drops_parent(instance))
}

fn drops_hostname(host: &str) -> String {
    let (new, old) = (list(NEW, "hostnames"), list(OLD, "hostnames"));
    format!("(size({new}) > 0 && !({host} in {new}) && (size({old}) == 0 || {host} in {old}))")
}

fn drops_parent(instance: &str) -> String {
    format!("(size({}) > 0 && size({}) == 0)", our_parents(OLD, instance), our_parents(NEW, instance))
}

fn our_parents(object: &str, instance: &str) -> String {
    format!("{}.filter(p, p.name.matches('{}'))", list(object, "parentRefs"), own::pattern(instance))
}

fn carries(instance: &str) -> String {
    let users =
        |object| format!("{}.filter(p, !p.name.matches('{}'))", list(object, "parentRefs"), own::ANY_PATTERN);
    let most = format!("(request.resource.resource == 'tlsroutes' ? {MAX_TLS_HOSTNAMES} : {MAX_HOSTNAMES})");
    [
        keeps_its_host(),
        // Under another Gateway, the route needs another listener.
        format!("{} == {}", users(NEW), users(OLD)),
        format!("{} == {}", typed(NEW, TLS), typed(OLD, TLS)),
        format!("(!{} || size({}) < {most})", drops_hostname(HOST), list(NEW, "hostnames")),
        format!("(!{} || size({}) < {MAX_PARENTS})", drops_parent(instance), list(NEW, "parentRefs")),
    ]
    .join(" && ")
}

fn carry(instance: &str) -> String {
    format!(
        "{} + ({} ? [{}, {}] : []) + ({} ? [{}] : [])",
        list_as_managed(HOST),
        drops_hostname(HOST),
        add("/spec/hostnames/-", HOST),
        // It tells the hub that the name is not the user's.
        add(&pointer(&carried_key(instance)), HOST),
        drops_parent(instance),
        add("/spec/parentRefs/-", &format!("{}[0]", our_parents(OLD, instance))),
    )
}
