//! AdmissionReviews, annotations and mutation, for every kind of route.

use data_encoding::BASE64;
use fleetgate::webhooks::admission::review::{Review, Verdict};
use fleetgate_shared::{
    gateway::{
        Mode,
        listeners::{self, Listeners},
    },
    host_naming::{ZoneTerms, is_label},
    route_kind::{Mutation, RouteKind, steering, traffic},
    route_type::RouteType,
    scope::Scope,
    with_kind,
};
use json_patch::Patch;
use serde_json::{Value, json};

/// With a nested zone, a shared one, and a Gateway in each mode.
fn scope() -> Scope {
    let terms = |domain: &str| ZoneTerms::open(domain.parse().unwrap());
    let modes = [("set", Mode::ListenerSet), ("own", Mode::Gateway), ("external", Mode::External)];
    Scope {
        zones: vec![
            ZoneTerms { classes: vec!["inner".into()], ..terms("sub.apps.test") },
            ZoneTerms { shared: true, ..terms("brand.test") },
        ],
        gateways: modes.map(|(name, mode)| (format!("shop/{name}"), mode.into())).into(),
        ..crate::scope()
    }
}

pub fn review(bytes: &[u8]) {
    let Ok(Review::<Value> { request }) = serde_json::from_slice(bytes) else { return };
    let Some(manifest) = request.object else { return };
    match RouteType::named(&request.kind.kind) {
        Some(kind) => with_kind!(kind, K => check_mutation::<K>(manifest)),
        None => {
            if let Ok(gateway) = serde_json::from_value::<Listeners>(manifest) {
                gateway.spec.hostnames();
                listeners::opt_in(&gateway);
            }
        }
    }
}

/// Each input line is an annotation, `key=value`. They are put on a route of each kind.
pub fn annotations(bytes: &[u8]) {
    let mut metadata = json!({"name": "web", "namespace": "shop"});
    for (key, value) in String::from_utf8_lossy(bytes).lines().filter_map(|line| line.split_once('=')) {
        metadata["annotations"][key] = value.into();
    }
    let (hosts, paths) = (
        ["a.example", "b.example"],
        json!({"paths": [{"path": "/", "backend": {"service": {"name": "web"}}}]}),
    );
    let under = |gateway: &str| json!({"parentRefs": [{"name": gateway}], "hostnames": hosts});
    for kind in RouteType::ALL {
        let spec = match kind {
            RouteType::Ingress => json!({"rules": hosts.map(|host| json!({"host": host, "http": paths}))}),
            RouteType::HTTPRoute => under("set"),
            RouteType::GRPCRoute => under("own"),
            RouteType::TLSRoute => under("external"),
            RouteType::Service => json!({"type": "LoadBalancer", "ports": [{"port": 5432}]}),
        };
        let version = kind.resource().api_version;
        let manifest = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
        with_kind!(kind, K => check_mutation::<K>(manifest));
    }
}

fn check_mutation<K: RouteKind>(mut manifest: Value) {
    let read = |manifest: &Value| serde_json::from_value::<K>(manifest.clone());
    let (scope, Ok(route)) = (scope(), read(&manifest)) else { return };
    // The webhook refuses the request otherwise.
    if !route.meta().namespace.as_deref().is_some_and(is_label) {
        return;
    }
    read_as_the_sync_loop_does(&scope, &route);
    let Ok(first) = route.mutate(&scope) else { return };
    read_as_the_sync_loop_does(&scope, &first.route);

    // Otherwise the sync loop would patch the route for ever.
    let second = first.route.mutate(&scope).unwrap();
    assert_eq!(second.patch(&first.route), Patch::default());
    if let Some(claim) = &first.claim {
        assert!(scope.host_named(claim.host.as_str()).is_some());
    }
    // serde also takes a list for a struct, and the API server never sends one.
    if manifest["metadata"].is_object() && manifest["spec"].is_object() {
        json_patch::patch(&mut manifest, &patch_in_response(&first, &route)).unwrap();
        assert_eq!(first.patch(&read(&manifest).unwrap()), Patch::default());
    }
    // Stripping takes back all that the mutation has added, and nothing else.
    assert_eq!(first.route.strip(&scope).patch(&route.strip(&scope).route), Patch::default());
}

fn patch_in_response<K: RouteKind>(mutation: &Mutation<K>, original: &K) -> Patch {
    let verdict =
        Verdict::Allow { patch: mutation.patch_text(original), warnings: mutation.warnings.clone() };
    match verdict.into_review("uid")["response"]["patch"].as_str() {
        Some(patch) => serde_json::from_slice(&BASE64.decode(patch.as_bytes()).unwrap()).unwrap(),
        None => Patch::default(),
    }
}

/// It reads routes that the webhook has never seen, or would refuse.
fn read_as_the_sync_loop_does(scope: &Scope, route: &impl RouteKind) {
    steering::named_clusters(route);
    assert!(traffic::shared_with(route).iter().flatten().all(|namespace| is_label(namespace)));
    route.addresses();
    route.attachment(scope);
    route.read_companion();
    if let Some(claim) = route.current_claim(scope) {
        let host = claim.host.as_str();
        route.backends(host);
        route.paths_of(host);
        route.tls_problem(host);
        route.companion(scope, &claim.host);
    }
}
