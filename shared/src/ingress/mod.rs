//! All that is particular to Ingresses.

mod altered;
mod companion;
pub(crate) mod controller;
mod key_entries;
pub(crate) mod mutation;
mod shim;

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::networking::v1;
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::controller::is_default as is_default_class;
use crate::{
    host_naming::{Host, Zone},
    kubernetes::client,
    route_kind::{
        self, Mutation, Refusal, RouteKind,
        companion::{Companion, Found},
        patch::{Operation, operation},
    },
    route_type::RouteType,
    scope::{NO_CLASS, Scope},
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

/// Rules and entries stay JSON, which keeps the fields that a newer Kubernetes adds. What a mutation mirrors is
/// shared with the mutated copy, which would otherwise hold it twice more.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ingress_class_name: Option<String>,
    default_backend: Option<Arc<Value>>,
    rules: Vec<Arc<Value>>,
    tls: Vec<Value>,
}

impl RouteKind for Ingress {
    fn api(client: &Client, _: RouteType, namespace: Option<&str>) -> Api<Self> {
        client::api_in(client, namespace)
    }

    fn route_type(&self) -> RouteType {
        RouteType::Ingress
    }

    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal> {
        mutation::mutate(scope, self)
    }

    fn strip(&self, scope: &Scope) -> Mutation<Self> {
        mutation::strip(scope, self)
    }

    fn patch_to<O: Operation>(&self, mutated: &Self) -> Vec<O> {
        let operations = [
            operation(["metadata", "annotations"], self.annotations(), mutated.annotations()),
            operation(["spec", "rules"], &self.spec.rules, &mutated.spec.rules),
            operation(["spec", "tls"], &self.spec.tls, &mutated.spec.tls),
        ];
        operations.into_iter().flatten().collect()
    }

    fn names(&self) -> BTreeSet<&str> {
        self.rules().map(rule_host).chain(self.spec.tls.iter().flat_map(tls_hosts)).collect()
    }

    fn rule_hosts(&self) -> impl Iterator<Item = &str> {
        self.rules().map(rule_host).filter(|host| !host.is_empty())
    }

    fn backends(&self, host: &str) -> Vec<Option<String>> {
        let rules = self.rules().filter(|rule| rule_host(rule) == host);
        let mut backends: Vec<&Value> = rules.flat_map(rule_paths).map(|path| &path["backend"]).collect();
        // Beside paths, a default backend is usually an error page, which says nothing about the application.
        if backends.is_empty() {
            backends.extend(self.spec.default_backend.as_deref());
        }
        let services = backends.into_iter().map(|backend| &backend["service"]);
        // With this port, the name is that of an action of the ALB controller.
        let names = services.map(|it| it["name"].as_str().filter(|_| it["port"]["name"] != "use-annotation"));
        let namespace = self.namespace().unwrap_or_default();
        names.map(|name| Some(format!("{namespace}/{}", name?))).collect()
    }

    fn balancer(&self, scope: &Scope) -> String {
        let class = self.class().unwrap_or(NO_CLASS);
        // A cloud may make a load balancer for each Ingress.
        if scope.is_cloud_class(class) { format!("{class} {}", self.name_any()) } else { class.into() }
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
        let paths = self.rules().filter(|rule| rule_host(rule) == host).flat_map(rule_paths);
        paths.map(|path| path["path"].as_str().unwrap_or("/").into()).collect()
    }

    fn matches_any_host(&self) -> bool {
        self.spec.default_backend.is_some() || self.rules().any(|rule| rule_host(rule).is_empty())
    }

    fn addresses(&self) -> Vec<String> {
        let balancers =
            self.status.load_balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
        route_kind::balancer_addresses(balancers.map(|it| (&it.ip, &it.hostname)))
    }

    fn companion(&self, scope: &Scope, host: &Host) -> Option<Companion> {
        companion::of(scope, self, host)
    }

    fn read_companion(&self) -> Option<Found> {
        Some(companion::read(self))
    }
}

impl Ingress {
    fn rules(&self) -> impl Iterator<Item = &Value> {
        self.spec.rules.iter().map(Arc::as_ref)
    }

    /// A `spec` that gets a host. A dry run with it tests the webhook.
    pub(crate) fn probe_spec() -> Value {
        // The most ordinary shape, since policies often forbid a default backend or a rule without a host.
        let backend = json!({"service": {"name": "probe", "port": {"number": 80}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        json!({"rules": [{"host": "fleetgate-probe.invalid", "http": {"paths": paths}}]})
    }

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
