//! The companion of an Ingress: a second Ingress whose `tls` lists the managed host when the user's Ingress cannot.
//!
//! On an Ingress with cert-manager's annotations, cert-manager would take over any `tls` entry that has
//! hosts. So fleetgate's entry there has none, and some controllers ignore such an entry.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Ingress, rule_host, tls_hosts};
use crate::{
    annotation::{COMPONENT, MANAGED},
    digest,
    host_naming::Host,
    route_kind::{
        RouteKind,
        companion::{Companion, Found, Wanted},
        traffic,
    },
    scope::Scope,
};

/// The annotation with a digest of everything that the companion was made from.
const SOURCE: &str = "fleetgate.dev/revision";
/// Annotations whose key contains one of these are not copied, because another tool would act on the
/// companion. All others are, since they may protect the paths, for example with authentication.
const NOT_COPIED: [&str; 11] = [
    "argocd.argoproj.io/",
    "cert-manager.io/",
    "external-dns.",
    "field.cattle.io/",
    "fleetgate.dev/",
    "fluxcd.io/",
    "helm.sh/",
    "kuadrant.io/",
    "kubectl.kubernetes.io/",
    "kubernetes.io/tls-acme",
    COMPONENT,
];

/// Builds the companion. `None` if the Ingress's own `tls` lists the host, or does not use fleetgate's Secret.
pub(super) fn of(scope: &Scope, source: &Ingress, host: &Host) -> Option<Companion> {
    (source.uses_secret(host.as_str()) && !source.has_tls_for(host.as_str())).then(|| {
        let manifest = manifest(scope, source, host);
        let (revision, class) = (revision_of(&manifest), source.class().map(Into::into));
        Companion { wanted: Wanted { name: name(source, host), revision, class }, manifest }
    })
}

pub(super) fn read(companion: &Ingress) -> Found {
    Found {
        revision: revision(
            companion.annotation(SOURCE),
            &json!(companion.spec.rules),
            &json!(companion.spec.tls),
        ),
        serves: companion.rule_hosts().any(|host| companion.has_tls_for(host)),
        addresses: companion.addresses(),
    }
}

/// The name is short and has no dots, because Cilium names a Service after it.
fn name(source: &Ingress, host: &Host) -> String {
    format!("fleetgate-tls-{}", digest::of(&[source.name_any().as_bytes(), host.as_str().as_bytes()]))
}

fn manifest(scope: &Scope, source: &Ingress, host: &Host) -> Value {
    let mut annotations: BTreeMap<String, String> = source.annotations().clone();
    annotations.retain(|key, _| !NOT_COPIED.iter().any(|part| key.contains(part)));
    annotations.insert(MANAGED.into(), "false".into());
    let owner = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": source.name_any(), "uid": source.uid()});
    // Custom hosts resolve to the managed host's address, which may be the companion's. So it needs their rules too.
    let custom_hosts = traffic::custom_hosts(scope, source);
    let is_custom = |name: &&str| custom_hosts.iter().any(|custom| custom == name);
    let rules = source.rules().filter(|rule| rule_host(rule) == host.as_str() || is_custom(&rule_host(rule)));
    let users_tls = source.spec.tls.iter().filter_map(|entry| {
        let hosts: Vec<&str> = tls_hosts(entry).filter(is_custom).collect();
        let mut entry = entry.as_object().filter(|_| !hosts.is_empty())?.clone();
        entry.insert("hosts".into(), json!(hosts));
        Some(Value::Object(entry))
    });
    let tls: Vec<Value> =
        std::iter::once(json!({"hosts": [host], "secretName": host})).chain(users_tls).collect();
    let mut spec = json!({"rules": rules.collect::<Vec<&Value>>(), "tls": tls});
    if let Some(class) = &source.spec.ingress_class_name {
        spec["ingressClassName"] = json!(class);
    }
    let mut manifest = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name(source, host), "annotations": annotations, "ownerReferences": [owner]},
        "spec": spec,
    });
    manifest["metadata"]["annotations"][SOURCE] = digest::of(&[manifest.to_string().as_bytes()]).into();
    manifest
}

/// A digest that changes when the source Ingress changes, or someone edits the companion's rules or `tls`. It
/// ignores annotations that other tools add to the companion.
fn revision(source: Option<&str>, rules: &Value, tls: &Value) -> String {
    let mut parts = json!([source, rules, tls]);
    parts.sort_all_objects();
    digest::of(&[parts.to_string().as_bytes()])
}

fn revision_of(manifest: &Value) -> String {
    let spec = &manifest["spec"];
    revision(manifest["metadata"]["annotations"][SOURCE].as_str(), &spec["rules"], &spec["tls"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scope::Coverage;

    #[test]
    fn a_tls_entry_that_is_not_an_object_is_left_out() {
        let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
        let scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
        let host = scope.zone.host("shop.apps.test").unwrap();
        let source = json!({"metadata": {}, "spec": {"tls": [{"secretName": host}, "text", 1, []]}});
        let companion = of(&scope, &serde_json::from_value(source).unwrap(), &host).unwrap();
        assert_eq!(companion.manifest["spec"]["tls"], json!([{"hosts": [host], "secretName": host}]));
    }
}
