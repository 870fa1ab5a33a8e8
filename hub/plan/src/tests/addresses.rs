use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::*;

#[test]
fn a_cluster_is_published_only_with_its_rule_and_its_key() {
    let routes = [
        ("east", route("shop", "127.0.0.1")),
        ("west", Route { key: KeyState::Pending, ..route("shop", "127.0.0.2") }),
        ("north", Route { live: false, ..route("shop", "127.0.0.3") }),
        ("south", Route { key: KeyState::NotNeeded, ..route("shop", "127.0.0.4") }),
    ];
    assert_eq!(World::owned_by("shop").answer(&routes, 0), ["127.0.0.1", "127.0.0.4"]);
}

#[test]
fn an_emptied_status_keeps_its_addresses_for_the_retention() {
    let stored = route("shop", "127.0.0.1");
    let reported = [Route { addresses: Vec::new(), ..stored.clone() }];
    let merge = |stored: &Route, second| {
        slices::merge(&reported, &Default::default(), [stored].into_iter(), at(second))
    };
    let kept = merge(&stored, 100).remove(0);
    assert_eq!(kept.emptied_at, Some(Time(at(100))));
    assert_eq!(merge(&kept, 200), merge(&stored, 100));

    let (world, routes) = (World::owned_by("shop"), [("east", kept)]);
    assert_eq!(world.answer(&routes, 699), ["127.0.0.1"]);
    assert_eq!(world.plan(&routes, 699).expires, Some(at(700)));
    assert!(world.answer(&routes, 700).is_empty());
}

#[test]
fn a_key_that_is_being_repaired_does_not_withdraw_the_cluster() {
    let stored = route("shop", "127.0.0.1");
    let after = |key| {
        let mut merged = slices::merge(
            &[Route { key, ..stored.clone() }],
            &Default::default(),
            [&stored].into_iter(),
            at(0),
        );
        merged.remove(0).key
    };
    assert_eq!((after(KeyState::Pending), after(KeyState::Foreign)), (KeyState::Copied, KeyState::Foreign));
}

#[test]
fn a_name_keeps_its_recorded_addresses_until_it_resolves_again() {
    let (mut world, routes) = (World::owned_by("shop"), [("east", route("shop", "lb.test"))]);
    world.lookup = Lookup::Answered(["127.0.0.7".parse().unwrap()].into());
    world.write_record(&routes, 0);
    for lookup in [Lookup::Untried, Lookup::Failed] {
        world.lookup = lookup;
        assert_eq!(world.answer(&routes, 0), ["127.0.0.7"]);
    }
    world.lookup = Lookup::Answered([].into());
    assert!(world.answer(&routes, 0).is_empty());
}

#[test]
fn addresses_that_lead_nowhere_are_never_published() {
    for address in ["169.254.0.1", "fe80::1", "::ffff:169.254.0.1", "0.0.0.0", "224.0.0.1"] {
        let plan = World::owned_by("shop").plan(&[("east", route("shop", address))], 0);
        assert_eq!(plan.answer.standings.get("east"), Some(&Standing::NoAddress), "{address}");
    }
}
