//! Which zone a route's host is in.

use fleetgate_shared::{
    host_naming::ZoneTerms,
    route::Route,
    sameness::{Outside, Rule},
};

use super::*;

/// Beside apps.test: brand.test, the shared eu.brand.test inside it, and corp.test for the class internal.
fn zoned() -> Scope {
    let open = |domain: &str| ZoneTerms::open(domain.parse().unwrap());
    let zones = vec![
        open("brand.test"),
        ZoneTerms { shared: true, ..open("eu.brand.test") },
        ZoneTerms { classes: vec!["internal".into()], ..open("corp.test") },
    ];
    Scope { zones, ..everywhere() }
}

fn asking(host: Option<&str>, zone: Option<&str>) -> Value {
    let given = [("fleetgate.dev/host", host), ("fleetgate.dev/zone", zone)];
    plain(given.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

fn internal(mut manifest: Value) -> Value {
    manifest["spec"]["ingressClassName"] = "internal".into();
    manifest
}

fn host(scope: &Scope, manifest: &Value) -> String {
    mutate(scope, &parse(manifest)).unwrap().claim.unwrap().host.to_string()
}

fn derived_in(zone: &str) -> String {
    HOST.replace("apps.test", zone)
}

#[test]
fn a_host_is_a_label_or_a_full_name_however_it_is_typed() {
    for (chosen, zone, expected) in [
        ("shop", None, "shop.apps.test"),
        ("shop.apps.test", None, "shop.apps.test"),
        ("apps.test", None, "apps.test"),
        (" Brand.TEST. ", None, "brand.test"),
        ("a.b.brand.test", None, "a.b.brand.test"),
        ("shop", Some(" Brand.Test. "), "shop.brand.test"),
        ("www.eu.brand.test", Some("brand.test"), "www.eu.brand.test"),
    ] {
        let stored = admitted(&zoned(), &asking(Some(chosen), zone)).unwrap();
        assert_eq!(stored["metadata"]["annotations"]["kuadrant.io/managed-hosts"], expected);
        assert_eq!(admitted(&zoned(), &stored).unwrap(), stored);
    }
}

#[test]
fn a_name_outside_the_zones_is_refused_with_those_that_there_are() {
    for (chosen, zone, words) in [
        (Some("www.other.test"), None, "apps.test, brand.test"),
        (None, Some("other.test"), "use one of apps.test, brand.test"),
        (Some("shop.apps.test"), Some("brand.test"), "is not in it"),
        (Some("*.brand.test"), None, "one DNS label"),
        (Some("shop."), None, "one DNS label"),
        (Some("a-0123456789abcdef.brand.test"), None, "derived"),
        (Some("ns.apps.test"), None, "name server"),
    ] {
        let refusal = admitted(&zoned(), &asking(chosen, zone)).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_name_belongs_to_the_innermost_zone_and_a_shared_one_reserves_none() {
    let scope = zoned();
    for (name, zone, is_reserved) in [
        ("www.brand.test", "brand.test", true),
        ("neu.brand.test", "brand.test", true),
        ("eu.brand.test", "eu.brand.test", false),
        ("www.eu.brand.test", "eu.brand.test", false),
    ] {
        assert_eq!(scope.zone_of(name).unwrap().as_str(), zone);
        assert_eq!(scope.reserved_zone_of(name).is_some(), is_reserved, "{name}");
    }
    let custom = |name: &str| admitted(&scope, &plain(json!({"fleetgate.dev/custom-hosts": name})));
    assert!(custom("www.eu.brand.test").is_ok());
    assert!(custom("www.brand.test").unwrap_err().to_string().contains("outside apps.test and brand.test"));
}

#[test]
fn a_class_takes_only_a_derived_host_that_does_not_exist_yet() {
    let manifest = internal(asking(None, None));
    assert_eq!(host(&zoned(), &manifest), derived_in("corp.test"));
    assert_eq!(host(&zoned(), &asking(None, None)), HOST);
    assert_eq!(host(&zoned(), &internal(asking(Some("shop"), None))), "shop.apps.test");

    let mut stored = admitted(&everywhere(), &manifest).unwrap();
    assert_eq!(admitted(&zoned(), &stored).unwrap(), stored);
    assert_eq!(host(&Scope { recorded_zone: Some(everywhere().zone), ..zoned() }, &manifest), HOST);

    stored["metadata"]["annotations"]["fleetgate.dev/zone"] = "brand.test".into();
    let moved = admitted(&zoned(), &stored).unwrap();
    assert_eq!(moved["metadata"]["annotations"]["kuadrant.io/managed-hosts"], derived_in("brand.test"));
    assert!(!moved.to_string().contains(HOST), "{moved}");
}

#[test]
fn an_isolated_host_stays_in_the_zone_that_was_asked_for_and_the_hub_derives_the_same() {
    let mut scope = zoned();
    scope.sameness.cluster = "east".into();
    let namespaces = vec!["default".into()];
    scope.sameness.rules =
        vec![Rule { policy: "p".into(), namespaces, aspects: None, outside: Outside::Isolate }];
    for (chosen, zone) in [(Some("brand.test"), None), (None, Some("brand.test"))] {
        let claim = mutate(&scope, &parse(&asking(chosen, zone))).unwrap().claim.unwrap();
        assert!(claim.host.is_derived() && claim.host.as_str().ends_with(".brand.test"), "{}", claim.host);
        assert_ne!(claim.host.as_str(), derived_in("brand.test"));
        let reported = Route {
            namespace: "default".into(),
            name: "echo".into(),
            chosen: claim.chosen,
            zone: zone.map(|zone| zone.parse().unwrap()),
            isolated: true,
            ..Route::default()
        };
        assert_eq!(scope.host_of("east", &reported), Some(claim.host));
    }
}
