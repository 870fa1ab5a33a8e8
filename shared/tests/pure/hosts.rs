use std::collections::BTreeSet;

use fleetgate_shared::host_naming::{NameError, Zone, is_label};

use crate::everywhere;

/// Users have these names in bookmarks, certificates and Git. They must never change.
#[test]
fn derived_hosts_are_frozen() {
    let zone: Zone = "apps.test".parse().unwrap();
    let long = "x".repeat(253);
    for (namespace, name, label) in [
        ("default", "echo", "echo-default-cf88e5d39a5bb36b"),
        ("ab", "c", "c-ab-629c2f14f654f026"),
        ("a", "bc", "bc-a-aa795aa4bbb61179"),
        ("c", "a-b", "a-b-c-97df36f8c5251fba"),
        ("b-c", "a", "a-b-c-9fb5245dd06d57ab"),
        ("shop", "www.v2", "www-v2-shop-ea0759d0c643a70a"),
        ("shop", long.as_str(), "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-69f7ec9558a66f32"),
    ] {
        assert_eq!(
            zone.derived_host(Default::default(), namespace, name).as_str(),
            format!("{label}.apps.test")
        );
    }
}

#[test]
fn a_zone_is_read_as_people_type_it() {
    assert_eq!(" Apps.Example.COM. ".parse::<Zone>().unwrap().as_str(), "apps.example.com");
    for bad in ["", ".", "a..b", "*.a.b", "https://a.b", "a_b.c", "-a.b", "127.0.0.1", &"a.".repeat(100)] {
        assert_eq!(bad.parse::<Zone>(), Err(NameError::Zone), "{bad}");
    }
}

#[test]
fn a_zone_contains_only_whole_labels() {
    let zone: Zone = "apps.test".parse().unwrap();
    assert!(
        ["apps.test", "a.apps.test", "*.apps.test", "a.b.apps.test"].iter().all(|name| zone.contains(name))
    );
    assert!(!["myapps.test", "test", "", "apps.test.com"].iter().any(|name| zone.contains(name)));
}

#[test]
fn a_name_servers_name_cannot_be_chosen() {
    assert_eq!(everywhere().host(Default::default(), "shop", "web", Some("ns")), Err(NameError::NameServer));
}

#[test]
fn names_that_run_together_get_different_valid_hosts() {
    let long = "n".repeat(252);
    let (long_a, long_b) = (format!("{long}a"), format!("{long}b"));
    let pairs = [
        ("ab", "c"),
        ("a", "bc"),
        ("a-b", "c"),
        ("a", "b-c"),
        ("a", "b.c"),
        ("c", "a-b"),
        ("b-c", "a"),
        ("a", &long_a),
        ("a", &long_b),
    ];
    let hosts =
        pairs.map(|(namespace, name)| everywhere().host(Default::default(), namespace, name, None).unwrap());
    for host in &hosts {
        assert!(is_label(host.as_str().strip_suffix(".apps.test").unwrap()), "{host}");
    }
    assert_eq!(BTreeSet::from(hosts).len(), pairs.len());
}

#[test]
fn a_name_without_letters_or_digits_still_gives_a_valid_host() {
    let zone: Zone = "apps.test".parse().unwrap();
    let host = zone.derived_host(Default::default(), "shop", &"é".repeat(60));
    assert_eq!(zone.host(host.as_str()).as_ref(), Some(&host));
    assert!(host.is_derived());
}
