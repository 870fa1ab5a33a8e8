//! All that is particular to Ingresses. The webhook and the sync loop reach it only through [`RouteKind`].

mod altered;
mod companion;
mod controller;
mod key_entries;
pub mod mutation;

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1;
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use self::mutation::patch;
use crate::{
    host_naming::{Host, Zone},
    protocol::Assignment,
    route::MAX_ADDRESSES,
    route_kind::{
        Mutation, Refusal, RouteKind,
        companion::{Companion, Found, Need},
    },
    scope::Scope,
};

/// The fields of an Ingress that fleetgate reads. It is only ever patched, so the fields omitted here are not lost.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = v1::Ingress)]
#[serde(default)]
pub struct Ingress {
    pub metadata: ObjectMeta,
    spec: Spec,
    status: v1::IngressStatus,
}

/// Rules and entries stay JSON, which keeps the fields that a newer Kubernetes adds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ingress_class_name: Option<String>,
    default_backend: Option<Value>,
    rules: Vec<Value>,
    tls: Vec<Value>,
}

impl RouteKind for Ingress {
    type Class = v1::IngressClass;

    const PLURAL: &str = "Ingresses";
    const WITHOUT_CLASSES: &str = "The account may not list and watch ingressclasses, so a host gets no TLS from a \
                                   controller that ignores a tls entry without hosts";
    const UNKNOWN_CONTROLLER: &str = "its tls entry has no hosts, and whether its controller serves that is not known, \
                                  since the account may not list ingressclasses; give it that right, and run this again";

    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal> {
        mutation::mutate(scope, self)
    }

    fn strip(&self, scope: &Scope) -> Mutation<Self> {
        mutation::strip(scope, self)
    }

    fn patch_to(&self, mutated: &Self) -> json_patch::Patch {
        patch::between(self, mutated)
    }

    fn names(&self) -> BTreeSet<&str> {
        self.spec.rules.iter().map(rule_host).chain(self.spec.tls.iter().flat_map(tls_hosts)).collect()
    }

    fn rule_hosts(&self) -> impl Iterator<Item = &str> {
        self.spec.rules.iter().map(rule_host).filter(|host| !host.is_empty())
    }

    fn backends(&self, host: &str) -> Vec<Option<&str>> {
        let rules = self.spec.rules.iter().filter(|rule| rule_host(rule) == host);
        let mut backends: Vec<&Value> = rules.flat_map(rule_paths).map(|path| &path["backend"]).collect();
        // Beside paths, a default backend is usually an error page, which says nothing about the application.
        if backends.is_empty() {
            backends.extend(&self.spec.default_backend);
        }
        let services = backends.into_iter().map(|backend| &backend["service"]);
        // With this port, the name is that of an action of the ALB controller.
        services.map(|it| it["name"].as_str().filter(|_| it["port"]["name"] != "use-annotation")).collect()
    }

    fn class(&self) -> Option<&str> {
        self.annotation("kubernetes.io/ingress.class").or(self.spec.ingress_class_name.as_deref())
    }

    fn has_tls(&self) -> bool {
        !self.spec.tls.is_empty()
    }

    fn uses_secret(&self, name: &str) -> bool {
        self.spec.tls.iter().any(|entry| secret_name(entry) == Some(name))
    }

    fn tls_problem(&self, host: &str) -> Option<String> {
        altered::tls_problem(self, host)
    }

    fn key_conflict(&self, host: &str) -> Option<String> {
        key_entries::shim_conflict(self, host)
    }

    fn paths_of(&self, host: &str) -> Vec<String> {
        let paths = self.spec.rules.iter().filter(|rule| rule_host(rule) == host).flat_map(rule_paths);
        paths.map(|path| path["path"].as_str().unwrap_or("/").into()).collect()
    }

    fn matches_any_host(&self) -> bool {
        self.spec.default_backend.is_some() || self.spec.rules.iter().any(|rule| rule_host(rule).is_empty())
    }

    fn addresses(&self) -> Vec<String> {
        let balancers =
            self.status.load_balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
        // Some clouds give both an IP and a hostname. Prefer the IP, which needs no DNS look-up.
        let addresses: BTreeSet<&String> =
            balancers.filter_map(|balancer| balancer.ip.as_ref().or(balancer.hostname.as_ref())).collect();
        addresses.into_iter().take(MAX_ADDRESSES).cloned().collect()
    }

    fn probe_spec() -> Value {
        // The most ordinary shape, since policies often forbid a default backend or a rule without a host.
        let backend = json!({"service": {"name": "probe", "port": {"number": 80}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        json!({"rules": [{"host": "fleetgate-probe.invalid", "http": {"paths": paths}}]})
    }

    fn admission_policy(assignment: &Assignment) -> Value {
        mutation::policy::spec(assignment)
    }

    fn companion(&self, zone: &Zone, host: &Host) -> Option<Companion> {
        companion::of(zone, self, host)
    }

    fn read_companion(&self) -> Found {
        companion::read(self)
    }

    fn companion_need(classes: &[&v1::IngressClass], class: Option<&str>) -> Need {
        controller::need(classes, class)
    }

    fn cloud_classes(classes: &[&v1::IngressClass]) -> BTreeSet<String> {
        controller::cloud_classes(classes)
    }
}

impl Ingress {
    /// The first TLS host whose certificate is not one of fleetgate's, with the name of its Secret.
    pub fn own_tls_host(&self, zone: &Zone) -> Option<(&str, Option<&str>)> {
        self.spec.tls.iter().find_map(|entry| {
            let secret = secret_name(entry);
            let host = tls_hosts(entry).find(|host| !host.starts_with('*'))?;
            (secret != Some(host) || !zone.contains(host)).then_some((host, secret))
        })
    }

    /// Whether a `tls` entry lists the host, with the Secret of that name.
    fn has_tls_for(&self, host: &str) -> bool {
        let mut entries = self.spec.tls.iter();
        entries.any(|entry| secret_name(entry) == Some(host) && tls_hosts(entry).any(|listed| listed == host))
    }
}

/// Empty for a rule that matches every host.
fn rule_host(rule: &Value) -> &str {
    rule["host"].as_str().unwrap_or_default()
}

fn rule_paths(rule: &Value) -> &[Value] {
    rule["http"]["paths"].as_array().map_or(&[], Vec::as_slice)
}

fn tls_hosts(entry: &Value) -> impl Iterator<Item = &str> {
    entry["hosts"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn secret_name(entry: &Value) -> Option<&str> {
    entry["secretName"].as_str()
}
