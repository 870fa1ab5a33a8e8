use fleetgate_shared::{
    gateway::{Mode, route::GatewayRoute},
    route_kind::RouteKind,
    route_type::RouteType,
    sameness::{Outside, Rule},
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn under(mode: Mode) -> Scope {
    Scope {
        gateways: ["infra/shared", "infra/second"].map(|it| (it.into(), mode.into())).into(),
        ..everywhere()
    }
}

fn route(kind: &str, hostnames: &[&str]) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind,
        "metadata": {"name": "echo", "namespace": "default"},
        "spec": {
            "parentRefs": [{"name": "shared", "namespace": "infra", "sectionName": "https"}],
            "hostnames": hostnames,
            "rules": [{"backendRefs": [{"name": "echo", "port": 80}]}],
        },
    })
}

/// The manifest after the webhook's patch, and the mutation.
fn admitted(scope: &Scope, manifest: &Value) -> (Value, Mutation<GatewayRoute>) {
    let route: GatewayRoute = serde_json::from_value(manifest.clone()).unwrap();
    let (mutation, mut result) = (route.mutate(scope).unwrap(), manifest.clone());
    json_patch::patch(&mut result, &mutation.patch(&route)).unwrap();
    (result, mutation)
}

fn left_alone(scope: &Scope, manifest: &Value, cause: &str) {
    let (result, mutation) = admitted(scope, manifest);
    assert_eq!((&result, mutation.claim), (manifest, None));
    assert!(mutation.warnings.iter().any(|it| it.contains(cause)), "no {cause:?} in {:?}", mutation.warnings);
}

#[test]
fn only_an_httproute_has_the_host_of_an_ingress() {
    let hosts = ["HTTPRoute", "GRPCRoute", "TLSRoute"]
        .map(|kind| admitted(&under(Mode::Gateway), &route(kind, &[])).1.claim.unwrap().host.to_string());
    assert_eq!(
        hosts,
        [HOST, "echo-default-04c3830be3633728.apps.test", "echo-default-56a74c27ef56292c.apps.test"]
    );
}

#[test]
fn each_mode_adds_its_parent_and_an_empty_list_of_hostnames_stays_empty() {
    for (mode, parent) in [
        (Mode::Gateway, json!("Gateway")),
        (Mode::ListenerSet, json!("ListenerSet")),
        (Mode::External, json!(null)),
    ] {
        let (named, mutation) = admitted(&under(mode), &route("HTTPRoute", &["a.example"]));
        assert_eq!(named["spec"]["hostnames"], json!(["a.example", HOST]));
        assert_eq!(named["spec"]["parentRefs"][1]["kind"], parent);
        assert_eq!(mutation.claim.unwrap().certificate, mode != Mode::External);
        let (hostless, _) = admitted(&under(mode), &route("HTTPRoute", &[]));
        assert_eq!(hostless["spec"]["hostnames"], json!([]));
        assert_eq!(hostless["metadata"]["annotations"]["kuadrant.io/managed-hosts"], HOST);
    }
}

#[test]
fn a_route_that_passes_tls_through_gets_its_key_in_the_mode_external_too() {
    let mut scope = under(Mode::External);
    let has_key =
        |scope: &Scope, kind| admitted(scope, &route(kind, &["a.example"])).1.claim.unwrap().certificate;
    assert!(!has_key(&scope, "TLSRoute"));
    scope.gateways.values_mut().for_each(|gateway| gateway.passes_tls_through = true);
    assert!(has_key(&scope, "TLSRoute") && !has_key(&scope, "HTTPRoute"));
}

#[test]
fn a_route_that_cannot_be_served_is_left_alone_with_the_cause() {
    let scope = under(Mode::Gateway);
    let names: Vec<String> = (0..16).map(|number| format!("h{number}.example")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    left_alone(&scope, &route("HTTPRoute", &names), "hostnames is full");
    assert!(admitted(&scope, &route("HTTPRoute", &names[1..])).1.claim.is_some());
    assert!(admitted(&scope, &route("TLSRoute", &names)).1.claim.is_some());

    let with = |pointer: &str, value: Value| {
        let mut manifest = route("HTTPRoute", &["a.example"]);
        *manifest.pointer_mut(pointer).unwrap() = value;
        manifest
    };
    let parents = (0..32)
        .map(|number| json!({"name": "shared", "namespace": "infra", "sectionName": format!("s{number}")}));
    left_alone(&scope, &with("/spec/parentRefs", parents.collect()), "parentRefs is full");
    left_alone(
        &scope,
        &with("/spec/parentRefs", json!([{"group": "", "kind": "Service", "name": "shared"}])),
        "is a Gateway",
    );
    left_alone(
        &scope,
        &with("/spec/parentRefs", json!([{"name": "shared"}])),
        "default/shared does not exist",
    );
    left_alone(
        &scope,
        &with("/spec/rules", json!([{"filters": [{"requestRedirect": {"scheme": "https"}}]}])),
        "would loop",
    );
    let mut old_crds = scope.clone();
    old_crds.gateways.values_mut().for_each(|gateway| gateway.lacks.push(RouteType::TLSRoute));
    left_alone(&old_crds, &route("TLSRoute", &["a.example"]), "newer CRDs");
}

#[test]
fn a_policy_does_not_refuse_a_route_that_would_get_no_host_anyway() {
    let mut scope = everywhere();
    let denied =
        Rule { policy: "none".into(), namespaces: vec!["*".into()], aspects: None, outside: Outside::Deny };
    scope.sameness.rules.push(denied);
    left_alone(&scope, &route("HTTPRoute", &[]), "has not opted in");
    let managed: GatewayRoute = serde_json::from_value(route("HTTPRoute", &[])).unwrap();
    let refusal = managed.mutate(&Scope { gateways: under(Mode::Gateway).gateways, ..scope }).unwrap_err();
    assert!(matches!(refusal, Refusal::Denied { .. }), "{refusal}");
}

#[test]
fn opting_out_never_widens_a_route_to_every_name() {
    let (mut managed, _) = admitted(&under(Mode::Gateway), &route("HTTPRoute", &["a.example"]));
    managed["spec"]["hostnames"] = json!([HOST]);
    managed["metadata"]["annotations"]["fleetgate.dev/managed"] = json!("false");
    let (released, _) = admitted(&under(Mode::Gateway), &managed);
    assert_eq!(released["spec"], route("HTTPRoute", &[HOST])["spec"]);
}

#[test]
fn the_first_gateway_that_has_opted_in_serves_and_each_has_its_own_listener() {
    let listener = |gateways: &[&str]| {
        let mut manifest = route("HTTPRoute", &["a.example"]);
        manifest["spec"]["parentRefs"] =
            gateways.iter().map(|it| json!({"name": it, "namespace": "infra"})).collect();
        let (result, mutation) = admitted(&under(Mode::Gateway), &manifest);
        (result["spec"]["parentRefs"][gateways.len()]["name"].clone(), mutation.warnings.len())
    };
    assert_eq!(listener(&["closed", "second", "shared"]), (listener(&["second"]).0, 1));
    assert_ne!(listener(&["shared"]), listener(&["second"]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn two_instances_settle_in_any_modes_and_take_back_all_that_they_added(
        kind in prop::sample::select(&["HTTPRoute", "GRPCRoute", "TLSRoute"][..]),
        hostnames in prop::sample::subsequence(&["a.example", "*.b.example", HOST][..], 0..=3),
        modes in prop::collection::vec(prop::sample::select(&[Mode::Gateway, Mode::ListenerSet, Mode::External][..]), 3),
    ) {
        let other = Scope { gateways: under(modes[2]).gateways, ..scope("other", "other.test", &["*"]) };
        let (original, ours) = (route(kind, &hostnames), under(modes[1]));
        let mut manifest = original.clone();
        for scope in [&under(modes[0]), &other, &ours] {
            manifest = admitted(scope, &manifest).0;
        }
        for scope in [&ours, &other] {
            prop_assert_eq!(&admitted(scope, &manifest).0, &manifest);
        }
        let own_parents = modes[1..].iter().filter(|mode| **mode != Mode::External).count();
        prop_assert_eq!(manifest["spec"]["parentRefs"].as_array().unwrap().len(), 1 + own_parents);
        for scope in [ours, other] {
            manifest = admitted(&Scope { gateways: Default::default(), ..scope }, &manifest).0;
        }
        prop_assert_eq!(manifest, original);
    }
}
