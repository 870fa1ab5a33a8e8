//! The MutatingAdmissionPolicy that keeps an Ingress's host through an update, with no call to the hub.
//!
//! It runs before the webhooks, whether or not the hub is up. It gives out no host: it only puts back the rule for one
//! that the stored Ingress has. The hub then replaces its entries, at once or when it is back.
//!
//! The expressions are CEL. Zones and instances hold only letters, digits, dots and hyphens, so they need no quoting.

use serde_json::{Value, json};

use super::carried::WITH_TLS;
use crate::{
    annotation::{CUSTOM_HOSTS, MANAGED_HOSTS, PROBED_PREFIX, SOURCE_HOST, TLS, carried_key},
    ingress::shim,
    protocol::Assignment,
    route_kind::cel::{NEW, OLD, add, has_annotation, keeps_its_host, list_as_managed, pointer, typed},
    scope::Scope,
    webhook::{cel_annotation as annotation, cel_list as list},
};

/// It spells out the API server's defaults, so that a stored policy can be compared with it.
pub(crate) fn spec(assignment: &Assignment) -> Value {
    let (instance, scope) = (&assignment.scope.instance, &assignment.scope);
    let marker = carried_key(instance);
    let rule = |operation: &str| {
        json!({
            "apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": ["ingresses"],
            "operations": [operation], "scope": "Namespaced",
        })
    };
    // The only create that it sees is the dry run that checks it.
    let mut probe = rule("CREATE");
    probe["resourceNames"] = json!([assignment.probe_name()]);
    // One condition, since each costs the API server time on every update. It cannot use variables.
    let applies = format!(
        "{OLD} == null ? request.?dryRun.orValue(false) : {} != '' || size({}) > 0",
        annotation(NEW, &marker),
        dropped_hosts(scope)
    );
    // A carried rule that someone edits is theirs, like any other that fleetgate has added.
    let is_edited = format!(
        "variables.marker[0] != '' && size({0}) > 0 && {0} != {1}",
        rules_for(NEW, "variables.marker[0]"),
        rules_for(OLD, "variables.marker[0]")
    );
    let patch = format!(
        "{OLD} == null ? [{}] : variables.carries ? {} : {is_edited} ? [JSONPatch{{op: 'remove', path: '{}'}}] : []",
        add(&pointer(&format!("{PROBED_PREFIX}{instance}")), "'true'"),
        carry(&marker),
        pointer(&marker)
    );
    let variables =
        variables(scope, &marker).map(|(name, expression)| json!({"name": name, "expression": expression}));
    json!({
        "matchConstraints": {
            "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {},
            "resourceRules": [rule("UPDATE"), probe],
        },
        "matchConditions": [{"name": "drops-a-host", "expression": applies}],
        "variables": variables,
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        // After an error the webhooks decide, as they do in a cluster with no policy.
        "failurePolicy": "Ignore",
        // A second run would put back a host that the hub has just removed.
        "reinvocationPolicy": "Never",
    })
}

/// Each is evaluated only when it is used, so `host` may assume that there is one.
fn variables(scope: &Scope, marker: &str) -> [(&'static str, String); 9] {
    let source_host = format!(
        "{} ? {} : variables.routed[0].?host.orValue('')",
        has_annotation(NEW, SOURCE_HOST),
        typed(NEW, SOURCE_HOST)
    );
    let sources =
        "variables.routed.filter(r, r.?host.orValue('') == variables.sourceHost).map(r, r.http.paths)";
    [
        ("marker", format!("{}.split(',')", annotation(NEW, marker))),
        ("dropped", dropped_hosts(scope)),
        ("host", "variables.dropped[0]".into()),
        ("routed", format!("{}.filter(r, size(r.?http.?paths.orValue([])) > 0)", list(NEW, "rules"))),
        ("sourceHost", source_host),
        ("sources", sources.into()),
        ("lacksTls", format!("!{} && !{}", uses_key(NEW), lists_host(NEW))),
        ("addsTls", format!("variables.lacksTls && {}", uses_key(OLD))),
        ("carries", carries()),
    ]
}

/// The managed hosts that the stored Ingress has a rule for, and the new one has not.
fn dropped_hosts(scope: &Scope) -> String {
    format!(
        "{}.split(',').filter(h, {} && size({}) == 0 && size({}) > 0)",
        annotation(OLD, MANAGED_HOSTS),
        scope.cel_in_zones("h"),
        rules_for(NEW, "h"),
        rules_for(OLD, "h")
    )
}

fn carries() -> String {
    [
        "size(variables.dropped) > 0".into(),
        keeps_its_host(),
        format!(
            "(size(variables.sources) > 0 || (has({NEW}.spec.defaultBackend) && !{}))",
            has_annotation(NEW, SOURCE_HOST)
        ),
        // The hub refuses such an update.
        format!("({} || !{})", shim_conflict(OLD), shim_conflict(NEW)),
        // Only the hub can replace a certificate of the user's own.
        format!(
            "!(variables.lacksTls && {} && !{} && !{})",
            lists_host(OLD),
            uses_key(OLD),
            has_annotation(NEW, TLS)
        ),
    ]
    .join(" && ")
}

/// The JSON patch that puts the host back.
fn carry(marker: &str) -> String {
    let rule = format!("{{'host': dyn(variables.host), 'http': dyn({{'paths': {}}})}}", paths());
    let is_for_shim = shim::is_on(NEW);
    let entry = format!(
        "{is_for_shim} ? dyn({{'secretName': variables.host}}) \
         : dyn({{'hosts': dyn([variables.host]), 'secretName': dyn(variables.host)}})"
    );
    let marked = format!(
        "variables.host + (variables.addsTls || '{WITH_TLS}' in variables.marker ? ',{WITH_TLS}' : '')"
    );
    format!(
        "{} + [{}, {}] + (variables.addsTls ? [{}] : [])",
        list_as_managed("variables.host"),
        add(&pointer(marker), &marked),
        add("/spec/rules", &format!("{} + [{rule}]", list(NEW, "rules"))),
        add("/spec/tls", &format!("{} + [{entry}]", list(NEW, "tls"))),
    )
}

/// The paths of all the source host's rules, or else one for the default backend.
fn paths() -> String {
    // Kubernetes 1.34 has no `flatten` for policies, so the paths' positions are joined into a text and split again.
    let flattened = "variables.sources\
        .transformList(i, paths, paths.transformList(j, path, string(i) + ' ' + string(j)).join(',')).join(',')\
        .split(',').map(at, at.split(' ')).map(at, variables.sources[int(at[0])][int(at[1])])";
    format!(
        "size(variables.sources) == 1 ? dyn(variables.sources[0]) : size(variables.sources) > 1 ? dyn({flattened}) \
         : dyn([{{'path': dyn('/'), 'pathType': dyn('Prefix'), 'backend': dyn({NEW}.spec.defaultBackend)}}])"
    )
}

fn rules_for(object: &str, host: &str) -> String {
    format!("{}.filter(r, r.?host.orValue('') == {host})", list(object, "rules"))
}

/// Whether an entry gives the managed host its key. One that is only for custom hosts does not.
fn uses_key(object: &str) -> String {
    let custom_hosts = format!("{}.replace('\\n', ',').split(',')", typed(object, CUSTOM_HOSTS));
    format!(
        "{}.exists(t, t.?secretName.orValue('') == variables.host && (variables.host in t.?hosts.orValue([]) \
         || !t.?hosts.orValue([]).exists(h, {custom_hosts}.exists(c, c.trim() == h || c.trim() == h + '.'))))",
        list(object, "tls")
    )
}

fn shim_conflict(object: &str) -> String {
    format!(
        "({} && {}.exists(t, t.?secretName.orValue('') == variables.host && size(t.?hosts.orValue([])) > 0))",
        shim::is_on(object),
        list(object, "tls")
    )
}

fn lists_host(object: &str) -> String {
    format!("{}.exists(t, variables.host in t.?hosts.orValue([]))", list(object, "tls"))
}
