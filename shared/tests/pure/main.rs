//! Tests of host names and mutation, through the crate's public API.

#![cfg(test)]

mod altered;
mod annotations;
mod coverage;
mod gateway;
mod hosts;
mod mutation;
mod properties;
mod services;
mod zones;

use fleetgate_shared::{
    ingress::Ingress,
    route_kind::{Mutation, Refusal, RouteKind},
    scope::{Coverage, Scope},
};
use serde_json::{Value, json};

fn mutate(scope: &Scope, ingress: &Ingress) -> Result<Mutation<Ingress>, Refusal> {
    ingress.mutate(scope)
}

fn strip(scope: &Scope, ingress: &Ingress) -> Mutation<Ingress> {
    ingress.strip(scope)
}

fn scope(instance: &str, zone: &str, namespaces: &[&str]) -> Scope {
    let namespaces = namespaces.iter().map(ToString::to_string).collect();
    Scope::new(instance, zone.parse().unwrap(), Coverage::Workloads { namespaces, classes: Vec::new() })
}

fn everywhere() -> Scope {
    scope("fleetgate", "apps.test", &["*"])
}

fn rule(host: &str, service: &str) -> Value {
    let backend = json!({"service": {"name": service, "port": {"number": 80}}});
    json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}})
}

/// The host of [`echo`].
const HOST: &str = "echo-default-cf88e5d39a5bb36b.apps.test";

fn echo(annotations: Value, rules: Value) -> Value {
    json!({"metadata": {"name": "echo", "namespace": "default", "annotations": annotations}, "spec": {"rules": rules}})
}

fn plain(annotations: Value) -> Value {
    echo(annotations, json!([rule("a.example", "web")]))
}

fn is_managed(scope: &Scope, manifest: &Value) -> bool {
    mutate(scope, &parse(manifest)).unwrap().claim.is_some()
}

fn parse(manifest: &Value) -> Ingress {
    serde_json::from_value(manifest.clone()).unwrap()
}

fn patched(manifest: &Value, mutation: &Mutation<Ingress>) -> Value {
    let mut result = manifest.clone();
    json_patch::patch(&mut result, &mutation.patch(&parse(manifest))).unwrap();
    result
}

/// What the API server would store.
fn admitted(scope: &Scope, manifest: &Value) -> Result<Value, Refusal> {
    Ok(patched(manifest, &mutate(scope, &parse(manifest))?))
}
