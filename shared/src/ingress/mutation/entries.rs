//! The rule and the `tls` entry for a managed host. `policy` builds the same ones in CEL.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    annotation::SOURCE_HOST,
    host_naming::Host,
    ingress::{Ingress, rule_host, rule_paths, shim},
    route_kind::{Refusal, added::Origin, intent::Wish},
};

/// Builds the rule for `host` from the user's rules or default backend. `None` if there is no backend to route to.
pub(super) fn rule(
    host: &Host,
    wish: &Wish,
    ingress: &Ingress,
    users_rules: &[&Value],
    warnings: &mut Vec<String>,
) -> Result<Option<(Origin, Value)>, Refusal> {
    let routed =
        || users_rules.iter().filter(|rule| !rule_paths(rule).is_empty()).map(|rule| rule_host(rule));
    let source = match wish.source_host.as_deref() {
        Some(named) if !routed().any(|host| host == named) => {
            return Err(Refusal::annotation(ingress, SOURCE_HOST, "name the host of a rule that has paths"));
        }
        named => named.or_else(|| routed().next()),
    };
    let with_paths = |paths: Value| {
        // `json!` would copy the paths.
        let mut rule = json!({"host": host, "http": {}});
        rule["http"]["paths"] = paths;
        rule
    };
    let Some(source) = source else {
        return Ok(ingress.spec.default_backend.as_ref().map(|backend| {
            let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
            (Origin::DefaultBackend, with_paths(paths))
        }));
    };

    // Only one host's rules are mirrored. Merging several would let one site's paths shadow another's.
    let left_out: BTreeSet<&str> = routed().filter(|host| *host != source).collect();
    if !left_out.is_empty() {
        let named: Vec<&str> = left_out.iter().take(3).map(|host| describe(host)).collect();
        let more = if left_out.len() > named.len() { " and others" } else { "" };
        warnings.push(format!(
            "only {} is mirrored, not {}{more}; set {SOURCE_HOST} to mirror another host",
            describe(source),
            named.join(", ")
        ));
    }
    let sources = users_rules.iter().filter(|rule| rule_host(rule) == source);
    let paths = sources.flat_map(|rule| rule_paths(rule)).cloned().collect();
    Ok(Some((Origin::SourceHost, with_paths(paths))))
}

pub(super) fn tls(host: &Host, ingress: &Ingress) -> Value {
    tls_of(host.as_str(), shim::trigger(ingress).is_none())
}

pub(super) fn tls_of(host: &str, lists_host: bool) -> Value {
    if lists_host { json!({"hosts": [host], "secretName": host}) } else { json!({"secretName": host}) }
}

fn describe(host: &str) -> &str {
    if host.is_empty() { "the rule without a host" } else { host }
}
