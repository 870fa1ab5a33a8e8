//! AdmissionReviews, annotations and mutation.

use fleetgate::webhooks::admission::review::{Review, Verdict};
use fleetgate_shared::{
    ingress::Ingress,
    route_kind::{Mutation, RouteKind},
};
use serde_json::{Value, json};

use crate::scope;

pub fn review(bytes: &[u8]) {
    let Ok(Review::<Ingress> { request }) = serde_json::from_slice(bytes) else { return };
    let Some(ingress) = request.object else { return };
    if let Some(mutation) = mutated(&ingress) {
        Verdict::Allow { patch: mutation.patch_text(&ingress), warnings: mutation.warnings }
            .into_review(&request.uid);
    }
}

/// Each input line is an annotation, `key=value`. Applying the patch must produce the mutated Ingress.
pub fn annotations(bytes: &[u8]) {
    let paths = json!({"paths": [{"path": "/", "backend": {"service": {"name": "web"}}}]});
    let rules = ["a.example", "b.example"].map(|host| json!({"host": host, "http": paths}));
    let mut manifest = json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": {"rules": rules}});
    for (key, value) in String::from_utf8_lossy(bytes).lines().filter_map(|line| line.split_once('=')) {
        manifest["metadata"]["annotations"][key] = value.into();
    }
    let read = |manifest: &Value| serde_json::from_value::<Ingress>(manifest.clone()).unwrap();
    let Some(mutation) = mutated(&read(&manifest)) else { return };
    let patch = mutation.patch(&read(&manifest));
    json_patch::patch(&mut manifest, &patch).unwrap();
    assert!(mutation.patch(&read(&manifest)).is_empty());
}

/// Checks that a second mutation changes nothing. Otherwise the sync loop would patch the Ingress for ever.
fn mutated(ingress: &Ingress) -> Option<Mutation<Ingress>> {
    let scope = scope();
    let first = ingress.mutate(&scope).ok()?;
    let second = first.route.mutate(&scope).unwrap();
    assert_eq!(second.patch(&first.route), json_patch::Patch::default());
    first.route.strip(&scope);
    Some(first)
}
