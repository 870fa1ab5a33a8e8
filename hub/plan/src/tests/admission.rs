//! Naming a host that is not the route's own.

use model::{
    sameness::{Outside, Rule, Sameness},
    scope::{Coverage, Scope},
};

use super::named;
use crate::admission::{check_custom_host, check_managed_host, host_in_zone, is_derived_in};

/// The scope of the cluster east. With `outside`, a policy for the namespace shop does not select east.
fn scope(outside: Option<Outside>) -> Scope {
    let rule = |outside| Rule { policy: "p".into(), namespaces: vec!["shop".into()], aspects: None, outside };
    let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    let sameness = Sameness {
        cluster: "east".into(),
        rules: outside.map(rule).into_iter().collect(),
        ..Sameness::default()
    };
    Scope { sameness, ..Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage) }
}

fn assert_verdict(verdict: Result<(), String>, refusal: Option<&str>) {
    match (verdict, refusal) {
        (Err(message), Some(words)) => assert!(message.contains(words), "{message}"),
        (verdict, refusal) => assert_eq!(verdict.err().as_deref(), refusal),
    }
}

#[test]
fn only_its_owner_may_name_a_host_in_the_zone() {
    for (outside, owner, refusal) in [
        (None, Some("shop"), None),
        (None, Some("blog"), Some("belongs to the namespace blog")),
        (None, None, Some("claim it with the annotation fleetgate.dev/host: www")),
        (Some(Outside::Deny), Some("shop"), Some("SamenessPolicy p")),
        (Some(Outside::Isolate), Some("shop"), Some("SamenessPolicy p")),
        (Some(Outside::Isolate), Some("shop@east"), None),
    ] {
        assert_verdict(check_managed_host(&scope(outside), "shop", &named("www"), owner), refusal);
    }
    for (name, refusal) in
        [("*.apps.test", Some("never wildcards")), ("a.b.apps.test", None), ("apps.test", None)]
    {
        assert_verdict(host_in_zone(&scope(None).zone, name).map(drop), refusal);
    }
}

#[test]
fn a_custom_host_is_free_until_it_is_verified() {
    for (outside, owner, refusal) in [
        (None, None, None),
        (None, Some("shop"), None),
        (None, Some("blog"), Some("verified for the namespace blog")),
        (Some(Outside::Deny), Some("shop"), Some("SamenessPolicy p")),
        (Some(Outside::Isolate), Some("shop@east"), None),
    ] {
        assert_verdict(check_custom_host(&scope(outside), "shop", "www.shop.test", owner), refusal);
    }
}

#[test]
fn a_derived_host_shows_its_namespace_to_a_copy_under_another_name() {
    let (long, isolated) = ("a".repeat(80), scope(Some(Outside::Isolate)));
    for scope in [&scope(None), &isolated] {
        for (primary, copy) in [
            ("web", "web"),
            ("web-eu", "other"),
            ("web.v2", "web.v2-canary"),
            (&long, &format!("{long}-canary")),
        ] {
            let host = scope.host(Default::default(), "shop", primary, None).unwrap();
            assert!(is_derived_in(scope, "shop", copy, &host), "{copy}");
            assert!(!is_derived_in(scope, "blog", copy, &host), "{copy}");
        }
    }
    assert!(is_derived_in(
        &isolated,
        "shop",
        "other",
        &isolated.host(Default::default(), "shop", "web", Some("www")).unwrap()
    ));
    assert!(!is_derived_in(&scope(None), "shop", "www", &named("www")), "anyone may choose it");
    assert!(!is_derived_in(
        &scope(None),
        "shop",
        "web",
        &isolated.host(Default::default(), "shop", "web", None).unwrap()
    ));
}
