use model::route::Split;

use super::*;

fn pair(address: &str, has_own_paths: bool) -> Vec<(&'static str, Route)> {
    let split = Some(Split { kind: Default::default(), yields_to: "public".into(), has_own_paths });
    let internal = Route { name: "internal".into(), uid: "other".into(), split, ..route("shop", address) };
    vec![("east", route("shop", "127.0.0.1")), ("east", internal)]
}

#[test]
fn a_cluster_whose_load_balancers_each_lack_paths_serves_from_one_and_only_while_no_other_can() {
    let (mut world, mut routes) = (World::owned_by("shop"), pair("127.0.0.9", true));
    world.write_record(&routes, 0);
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
    assert!(
        matches!(world.condition(record::READY), (false, "SplitHost", text) if text.contains("public and internal"))
    );

    routes.push(("west", route("shop", "127.0.0.2")));
    assert_eq!(world.answer(&routes, 0), ["127.0.0.2"]);
}

#[test]
fn the_load_balancer_that_serves_is_not_exchanged_for_one_that_lacks_paths_too() {
    let (mut world, routes) = (World::owned_by("shop"), pair("127.0.0.9", true));
    world.write_record(&routes[1..], 0);
    assert_eq!(world.answer(&routes, 0), ["127.0.0.9"]);
    assert_eq!(world.answer(&pair("127.0.0.9", false), 0), ["127.0.0.1"]);
}

#[test]
fn a_load_balancer_with_all_paths_serves_alone_and_classes_that_share_one_are_not_split() {
    for (routes, is_noted) in [(pair("127.0.0.9", false), true), (pair("127.0.0.1", true), false)] {
        let mut world = World::owned_by("shop");
        world.write_record(&routes, 0);
        let (is_ready, _, message) = world.condition(record::READY);
        assert_eq!((is_ready, message.contains("different load balancers")), (true, is_noted));
        assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
    }
}

#[test]
fn two_load_balancers_are_not_published_together_while_a_third_has_no_address() {
    let mut routes = pair("127.0.0.9", true);
    routes[0].1.addresses.clear();
    let addresses = vec!["127.0.0.8".into()];
    routes
        .push(("east", Route { name: "edge".into(), uid: "third".into(), addresses, ..routes[1].1.clone() }));
    assert_eq!(World::owned_by("shop").answer(&routes, 0), ["127.0.0.8"]);
}

#[test]
fn two_controllers_that_share_one_of_their_nodes_are_apart() {
    let mut routes = pair("127.0.0.9", true);
    routes.iter_mut().for_each(|(_, route)| route.addresses.push("127.0.0.5".into()));
    assert_eq!(World::owned_by("shop").answer(&routes, 0), ["127.0.0.1", "127.0.0.5"]);
}
