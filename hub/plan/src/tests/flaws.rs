use model::api::Finding;

use super::*;

fn contested(address: &str, host: &str) -> Route {
    Route {
        foreign_rules: vec![ForeignRule { namespace: "old".into(), host: host.into() }],
        ..route("shop", address)
    }
}

fn gets_key(plan: &Plan, cluster: &str) -> bool {
    plan.requests.get(&(cluster.to_owned(), "shop".to_owned())) == Some(&Request::HostAndKey)
}

/// A world in which the host is published in east.
fn serving() -> World {
    let mut world = World::owned_by("shop");
    world.register("east");
    world.write_record(&[("east", route("shop", "127.0.0.1"))], 0);
    world
}

#[test]
fn a_new_cluster_with_a_foreign_rule_gets_neither_key_nor_traffic_even_if_it_is_the_only_one() {
    let plan = World::owned_by("shop").plan(&[("east", contested("127.0.0.1", "shop.apps.test"))], 0);
    assert!(plan.answer.published().next().is_none() && !gets_key(&plan, "east") && !plan.needs_certificate);
}

#[test]
fn a_serving_cluster_with_a_flaw_stays_until_another_can_take_over() {
    let unserved = Route { tls_problem: Some("no TLS".into()), ..route("shop", "127.0.0.1") };
    for (flawed, reason) in
        [(contested("127.0.0.1", "shop.apps.test"), "ForeignRule"), (unserved, "TlsNotServed")]
    {
        let (mut world, routes) = (serving(), [("east", flawed), ("west", route("shop", "127.0.0.2"))]);
        world.connects("127.0.0.1:443", Health::Up);
        for west in [down(false), down(true)] {
            world.connects("127.0.0.2:443", west);
            assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
            assert!(gets_key(&world.plan(&routes, 0), "east"));
            world.write_record(&routes, 0);
            assert!(matches!(world.condition(record::READY), (false, found, _) if found == reason));
        }

        world.connects("127.0.0.2:443", Health::Up);
        assert_eq!(world.answer(&routes, 0), ["127.0.0.2"]);
        assert_eq!(gets_key(&world.plan(&routes, 0), "east"), reason == "TlsNotServed");
        world.write_record(&routes, 0);
        assert!(world.condition(record::READY).0);
        assert!(world.answer(&routes[..1], 0).is_empty(), "it does not come back with its flaw");
    }
}

#[test]
fn a_last_resort_comes_back_after_an_outage_a_drain_or_a_new_ingress() {
    let flawed = contested("127.0.0.1", "shop.apps.test");
    let routes = [("east", flawed.clone()), ("west", route("shop", "127.0.0.2"))];
    let without_address = [("east", Route { addresses: Vec::new(), ..flawed }), routes[1].clone()];
    for (health, drained, meanwhile) in [
        (down(true), false, &routes[..]),
        (Health::Up, true, &routes),
        (Health::Up, false, &without_address),
        (Health::Up, false, &[]),
    ] {
        let mut world = serving();
        world.connects("127.0.0.1:443", Health::Up);
        world.write_record(&routes, 0);
        world.connects("127.0.0.1:443", health);
        world.register("east").spec.drained = drained;
        world.write_record(meanwhile, 0);
        if !meanwhile.is_empty() {
            assert!(gets_key(&world.plan(meanwhile, 0), "east"));
            assert!(matches!(world.condition(record::READY), (false, "ForeignRule", _)));
        }

        world.connects("127.0.0.1:443", Health::Up);
        world.register("east").spec.drained = false;
        assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
    }
}

#[test]
fn a_cluster_that_was_mended_or_has_left_is_no_last_resort() {
    let flawed = [("east", contested("127.0.0.1", "shop.apps.test"))];
    let (mut mended, mut left) = (serving(), serving());
    [&mut mended, &mut left].into_iter().for_each(|world| world.write_record(&flawed, 0));
    mended.write_record(&[("east", route("shop", "127.0.0.1"))], 0);
    left.clusters.clear();
    left.write_record(&[], 0);
    assert!([mended, left].iter().all(|world| world.plan(&[], 0).last_resorts.is_empty()));
}

#[test]
fn a_last_resort_that_the_owner_has_left_is_forgotten_once_another_serves_or_after_the_retention() {
    let flawed = [("east", contested("127.0.0.1", "shop.apps.test"))];
    let elsewhere = [("west", route("shop", "127.0.0.2"))];
    for (routes, second, is_kept) in [(&[][..], 599, true), (&[], 600, false), (&elsewhere, 0, false)] {
        let mut world = serving();
        world.write_record(&flawed, 0);
        world.write_record(routes, 0);
        world.write_record(routes, second);
        assert_eq!(gets_key(&world.plan(&flawed, second), "east"), is_kept, "{routes:?} until {second}");
    }
}

#[test]
fn another_cluster_under_a_published_ones_name_is_no_last_resort() {
    for key in [KeyState::Pending, KeyState::Copied, KeyState::NotNeeded] {
        let mut world = serving();
        world.write_record(&[("east", contested("127.0.0.1", "shop.apps.test"))], 0);
        world.register("east").status.as_mut().unwrap().cluster_uid = Some("rebuilt".into());
        let reported = [Route { key, ..contested("127.0.0.3", "shop.apps.test") }];
        let mut stored: Vec<Route> = Vec::new();
        for _ in 0..2 {
            stored = slices::merge(&reported, &Default::default(), stored.iter(), at(0));
            let plan = world.plan(&[("east", stored[0].clone())], 0);
            assert!(plan.answer.published().next().is_none() && !gets_key(&plan, "east"), "{key:?}");
        }
    }
}

#[test]
fn a_rule_for_a_custom_host_counts_once_that_is_verified_and_gains_no_certificate() {
    let custom_hosts = vec!["www.example".to_owned()];
    let routes =
        [("east", Route { custom_hosts: custom_hosts.clone(), ..contested("127.0.0.1", "www.example") })];
    let proven = Proof::Names { host: named("shop"), delegated: false };
    for (proof, published) in [(Proof::Untried, 0), (Proof::Absent, 1), (proven.clone(), 0)] {
        assert_eq!(World { proof, ..World::owned_by("shop") }.answer(&routes, 0).len(), published);
    }

    let mut world = World { proof: proven, ..serving() };
    assert_eq!((world.answer(&routes, 0).len(), world.plan(&routes, 0).certified), (1, Vec::new()));
    world.issued_names.clone_from(&custom_hosts);
    assert_eq!(world.plan(&routes, 0).certified, custom_hosts);
}

#[test]
fn a_foreign_wildcard_is_only_reported() {
    let mut world = World::owned_by("shop");
    world.write_record(&[("east", contested("127.0.0.1", "*.apps.test"))], 0);
    let (ready, _, message) = world.condition(record::READY);
    assert!(ready && message.contains("old has a rule for *.apps.test"), "{message}");
}

#[test]
fn only_the_owner_shares_a_host_and_only_in_its_own_cluster() {
    let sharing = |namespace| Route {
        shared_with: vec![format!("{namespace}-guest")],
        ..route(namespace, "127.0.0.1")
    };
    let guest = Route { mention: true, ..route("shop-guest", "127.0.0.1") };
    let routes =
        [("east", guest.clone()), ("west", guest), ("east", sharing("shop")), ("west", sharing("blog"))];
    let plan = World::owned_by("shop").plan(&routes, 0);
    let asker = |cluster: &str| (cluster.to_owned(), "shop-guest".to_owned());
    assert_eq!(plan.guests, [asker("east")].into());
    assert_eq!(
        (plan.requests.get(&asker("east")), plan.requests.get(&asker("west"))),
        (None, Some(&Request::NotOwner))
    );
}

#[test]
fn a_restricted_cluster_keeps_the_hosts_that_it_has_and_gets_no_other() {
    let routes = [("east", route("shop", "127.0.0.1")), ("west", route("shop", "127.0.0.2"))];
    let mut world = serving();
    for cluster in ["east", "west"] {
        let conditions = &mut world.register(cluster).status.as_mut().unwrap().conditions;
        conditions.set(WorkloadCluster::RESTRICTED, &Finding::yes("ProjectNotListed", ""), at(0));
    }
    for drained in [false, true, false] {
        world.register("east").spec.drained = drained;
        world.write_record(&routes, 0);
        let plan = world.plan(&routes, 0);
        assert_eq!((gets_key(&plan, "east"), gets_key(&plan, "west")), (true, false));
    }
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
    world.record = None;
    assert_eq!(world.plan(&routes, 0).owner, None);
}
