//! The match conditions of the hub's webhooks, in CEL.

use fleetgate_shared::{
    annotation::{HOST, MANAGED, MANAGED_HOSTS, PROTECT},
    gateway::policy::drops_host,
    scope::Scope,
    webhook::{cel_annotation as annotation, cel_list as list},
};

/// Exempts the namespace controller, so that a namespace can still be deleted. CEL cannot see that a namespace is
/// terminating, but that controller deletes only from one that is.
pub(super) fn deletes_a_protected_host(scope: &Scope) -> String {
    let in_zones = scope.cel_in_zones("h.trim()");
    format!(
        "{}.trim().lowerAscii() == 'true' \
         && (request.resource.resource == 'services' ? {} : {}.split(',').exists(h, {in_zones})) \
         && !has(oldObject.metadata.deletionTimestamp) && !(request.userInfo.username in [\
         'system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager'])",
        annotation("oldObject", PROTECT),
        opts_in("oldObject"),
        annotation("oldObject", MANAGED_HOSTS),
    )
}

pub(super) fn introduces_a_host(scope: &Scope) -> String {
    let is_reserved = scope.cel_is_reserved("h");
    let known = format!(
        "oldObject != null && ({}.exists(o, o.?host.orValue('') == h) || {}.exists(o, h in o.?hosts.orValue([])))",
        list("oldObject", "rules"),
        list("oldObject", "tls")
    );
    let is_new = format!("{is_reserved} && !({known})");
    format!(
        "{}.exists(r, has(r.host) && [r.host].exists(h, {is_new})) || {}.exists(t, t.?hosts.orValue([]).exists(h, {is_new}))",
        list("object", "rules"),
        list("object", "tls")
    )
}

pub(super) fn drops_a_live_host(scope: &Scope) -> String {
    let dropped = |field: &str, key: &str| {
        let names = format!("exists(e, e.?{key}.orValue('') == h)");
        format!("({}.{names} && !{}.{names})", list("oldObject", field), list("object", field))
    };
    keeps_management(scope, &format!("{} || {}", dropped("rules", "host"), dropped("tls", "secretName")))
}

/// For a route, a Gateway or a ListenerSet.
pub(super) fn introduces_a_hostname(scope: &Scope) -> String {
    let is_reserved = scope.cel_is_reserved("h");
    let names = |object: &str| {
        format!(
            "({} + {}.map(l, l.?hostname.orValue('')))",
            list(object, "hostnames"),
            list(object, "listeners")
        )
    };
    format!(
        "{}.exists(h, {is_reserved} && (oldObject == null || !(h in {})))",
        names("object"),
        names("oldObject")
    )
}

pub(super) fn drops_a_live_hostname(scope: &Scope) -> String {
    keeps_management(scope, &drops_host(&scope.instance, "h"))
}

/// Whether the route stays managed, and `is_dropped` holds for one of its hosts, `h`.
fn keeps_management(scope: &Scope, is_dropped: &str) -> String {
    let in_zones = scope.cel_in_zones("h");
    format!(
        "oldObject != null && !has(object.metadata.deletionTimestamp) && {}.trim().lowerAscii() != 'false' \
         && {}.split(',').exists(h, {in_zones} && ({is_dropped}))",
        annotation("object", MANAGED),
        annotation("oldObject", MANAGED_HOSTS),
    )
}

pub(super) fn opts_in(object: &str) -> String {
    let managed = format!("{}.trim().lowerAscii()", annotation(object, MANAGED));
    format!("({managed} != 'false' && ({managed} != '' || {} != ''))", annotation(object, HOST))
}
