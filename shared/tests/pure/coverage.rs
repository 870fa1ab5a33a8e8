//! Which Ingresses are managed.

use fleetgate_shared::scope::{Coverage, NO_CLASS, Scope};
use serde_json::{Value, json};

use crate::{admitted, everywhere, is_managed, mutate, parse, plain, scope};

fn of_class(class: &str) -> Value {
    let mut manifest = plain(json!({}));
    manifest["spec"]["ingressClassName"] = class.into();
    manifest
}

fn opted_in(mut manifest: Value) -> Value {
    manifest["metadata"]["annotations"]["fleetgate.dev/managed"] = "true".into();
    manifest
}

#[test]
fn without_manage_an_ingress_stays_as_written_unless_it_opts_in_or_chooses_a_host() {
    let (scope, written) = (scope("fleetgate", "apps.test", &[]), plain(json!({"team": "shop"})));
    assert_eq!(admitted(&scope, &written).unwrap(), written);
    assert!(is_managed(&scope, &opted_in(written)));
    let chosen = admitted(&scope, &plain(json!({"fleetgate.dev/host": "shop"}))).unwrap();
    assert_eq!(chosen["metadata"]["annotations"]["kuadrant.io/managed-hosts"], "shop.apps.test");
}

#[test]
fn a_glob_matches_a_whole_namespace_and_an_opt_in_needs_neither_it_nor_the_class() {
    let coverage = Coverage::Workloads {
        namespaces: vec!["shop-*".into(), "blog".into()],
        classes: vec!["public".into()],
    };
    let scope = Scope { coverage, ..everywhere() };
    for (namespace, class, managed) in [
        ("shop-eu", "public", true),
        ("blog", "public", true),
        ("blog", "internal", false),
        ("blogs", "public", false),
        ("workshop-eu", "public", false),
    ] {
        let mut manifest = of_class(class);
        manifest["metadata"]["namespace"] = namespace.into();
        assert_eq!(is_managed(&scope, &manifest), managed, "{namespace} {class}");
        assert!(is_managed(&scope, &opted_in(manifest)), "{namespace} {class}");
    }
}

#[test]
fn a_cloud_class_in_the_field_or_the_annotation_is_managed_once_it_opts_in() {
    let by_annotation = plain(json!({"kubernetes.io/ingress.class": "gce"}));
    for manifest in [of_class("alb"), of_class("gce-internal"), by_annotation] {
        assert!(!is_managed(&everywhere(), &manifest), "{manifest}");
        assert!(is_managed(&everywhere(), &opted_in(manifest)));
    }
}

#[test]
fn a_class_of_this_clusters_cloud_must_opt_in_unless_the_ingress_serves_its_host() {
    let cloud = Scope { cloud_classes: ["public".into(), NO_CLASS.into()].into(), ..everywhere() };
    assert!(is_managed(&cloud, &of_class("nginx")));
    for manifest in [of_class("public"), plain(json!({}))] {
        assert!(!is_managed(&cloud, &manifest) && is_managed(&cloud, &opted_in(manifest.clone())));

        let mut stored = admitted(&everywhere(), &manifest).unwrap();
        assert!(!is_managed(&cloud, &stored));
        stored["status"] = json!({"loadBalancer": {"ingress": [{"ip": "127.0.0.2"}]}});
        let kept = mutate(&cloud, &parse(&stored)).unwrap();
        assert!(kept.claim.is_some() && kept.warnings[0].contains("to keep the host"), "{:?}", kept.warnings);
    }
}

#[test]
fn outside_manage_an_ingress_has_to_opt_in() {
    let scope = scope("fleetgate", "apps.test", &["shop-*"]);
    assert!(!is_managed(&scope, &plain(json!({}))));
    assert!(is_managed(&scope, &plain(json!({"fleetgate.dev/managed": " True "}))));
    assert!(is_managed(&scope, &plain(json!({"fleetgate.dev/host": "Shop"}))));
    assert!(!is_managed(
        &scope,
        &plain(json!({"fleetgate.dev/host": "no good", "fleetgate.dev/managed": "FALSE"}))
    ));
}

#[test]
fn classes_narrow_manage_and_cloud_classes_must_opt_in() {
    let of_class = |class: &str| plain(json!({"kubernetes.io/ingress.class": class}));
    assert!(["alb", "gce", "gce-internal"].iter().all(|class| !is_managed(&everywhere(), &of_class(class))));
    let coverage = Coverage::Workloads { namespaces: vec!["*".into()], classes: vec!["nginx".into()] };
    let narrowed = Scope { coverage, ..everywhere() };
    assert!(is_managed(&narrowed, &of_class("nginx")));
    assert!(!is_managed(&narrowed, &of_class("traefik")) && !is_managed(&narrowed, &plain(json!({}))));
}

#[test]
fn system_solver_and_canary_ingresses_are_never_managed() {
    let opted_in = plain(json!({"fleetgate.dev/managed": "true"}));
    let (mut system, mut solver, mut canary) = (opted_in.clone(), opted_in.clone(), opted_in);
    system["metadata"]["namespace"] = json!("kube-system");
    solver["metadata"]["labels"] = json!({"acme.cert-manager.io/http01-solver": "true"});
    canary["metadata"]["annotations"]["nginx.ingress.kubernetes.io/canary"] = json!("false");
    for manifest in [system, solver, canary] {
        let mutation = mutate(&everywhere(), &parse(&manifest)).unwrap();
        assert!(mutation.claim.is_none() && mutation.warnings[0].contains("never"), "{manifest}");
    }
}
