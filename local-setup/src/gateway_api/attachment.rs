//! What Gateway API lets attach to what. Selectors are judged by their `matchLabels` alone.

use serde_json::Value;

use crate::resource::items;

/// Whether `reference`, which is written in `child`, names `parent`.
pub(super) fn refers_to(reference: &Value, child: &Value, parent: &Value) -> bool {
    let namespace = reference.get("namespace").unwrap_or(&child["metadata"]["namespace"]);
    reference["kind"] == parent["kind"]
        && reference["name"] == parent["metadata"]["name"]
        && *namespace == parent["metadata"]["namespace"]
}

/// Whether the `allowedRoutes` or `allowedListeners` of `parent` admit an object of this namespace.
pub(super) fn admits(allowed: &Value, parent: &Value, namespace: &Value) -> bool {
    let (rule, metadata) = (&allowed["namespaces"], &namespace["metadata"]);
    match rule["from"].as_str() {
        Some("All") => true,
        Some("Same") => metadata["name"] == parent["metadata"]["namespace"],
        Some("Selector") => {
            let mut wanted = rule["selector"]["matchLabels"].as_object().into_iter().flatten();
            wanted.all(|(key, value)| metadata["labels"][key] == *value)
        }
        _ => false,
    }
}

/// The reason for which `parent` refuses the route, if it does.
pub(super) fn refusal(
    route: &Value,
    namespace: &Value,
    reference: &Value,
    parent: &Value,
) -> Option<&'static str> {
    let mut listeners = Vec::from_iter(items(&parent["spec"]["listeners"]));
    let is_meant = |listener: &Value| {
        let agrees = |ours: &str, theirs: &str| reference.get(ours).is_none_or(|it| *it == listener[theirs]);
        agrees("sectionName", "name") && agrees("port", "port")
    };
    let is_open = |listener: &Value| {
        takes_kind(listener, &route["kind"]) && admits(&listener["allowedRoutes"], parent, namespace)
    };
    let shares_a_name = |listener: &Value| {
        let (Some(own), names) = (listener["hostname"].as_str(), items(&route["spec"]["hostnames"])) else {
            return true;
        };
        names.is_empty()
            || names.iter().filter_map(Value::as_str).any(|it| covers(own, it) || covers(it, own))
    };
    let mut narrow = |passes: &dyn Fn(&Value) -> bool, reason| {
        listeners.retain(|listener| passes(listener));
        listeners.is_empty().then_some(reason)
    };
    narrow(&is_meant, "NoMatchingParent")
        .or_else(|| narrow(&is_open, "NotAllowedByListeners"))
        .or_else(|| narrow(&shares_a_name, "NoMatchingListenerHostname"))
}

fn takes_kind(listener: &Value, kind: &Value) -> bool {
    let listed = items(&listener["allowedRoutes"]["kinds"]);
    (listener["protocol"] == "TLS") == (kind == "TLSRoute")
        && (listed.is_empty() || listed.iter().any(|it| it["kind"] == *kind))
}

fn covers(pattern: &str, name: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == name, |suffix| name.ends_with(suffix))
}
