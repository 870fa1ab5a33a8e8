//! Endpoints, a team's own steering, and what a developer is told.

use model::{
    protocol::CopyState,
    route::HealthCheck,
    steering::{NoEndpoints, Steering},
};

use super::*;

fn without_endpoints(address: &str, needs_all: bool) -> Route {
    Route { no_endpoints: Some(NoEndpoints { cause: "no Pod".into(), needs_all }), ..route("shop", address) }
}

fn weighing(address: &str, percent: u32) -> Route {
    Route { steering: Steering { weight: Some(percent), ..Steering::default() }, ..route("shop", address) }
}

#[test]
fn of_two_routes_in_a_cluster_one_that_is_up_is_enough_unless_the_other_needs_all() {
    let answer = |needs_all| {
        let (up, west) = (route("shop", "127.0.0.1"), route("shop", "127.0.0.2"));
        let routes = [("east", without_endpoints("127.0.0.1", needs_all)), ("east", up), ("west", west)];
        World::owned_by("shop").answer(&routes, 0).join(" ")
    };
    assert_eq!([false, true].map(answer), ["127.0.0.1 127.0.0.2", "127.0.0.2"]);
}

#[test]
fn endpoints_show_in_healthy_and_leave_ready_alone() {
    let mut world = World::owned_by("shop");
    let east = ("east", without_endpoints("127.0.0.1", false));
    world.write_record(&[east.clone(), ("west", route("shop", "127.0.0.2"))], 0);
    assert_eq!(world.condition("Healthy"), (false, "NoEndpoints", "Left out, since in east no Pod."));
    world.write_record(&[east], 0);
    assert!(world.condition("Healthy").2.contains("all stay published") && world.condition("Ready").0);
}

#[test]
fn a_cluster_with_no_endpoints_does_not_end_a_last_resort() {
    let mut world = World::owned_by("shop");
    world.register("east");
    world.write_record(&[("east", route("shop", "127.0.0.1"))], 0);
    let flawed = ("east", Route { tls_problem: Some("no".into()), ..route("shop", "127.0.0.1") });
    assert_eq!(
        world.answer(&[flawed.clone(), ("west", without_endpoints("127.0.0.2", false))], 0),
        ["127.0.0.1"]
    );
    assert_eq!(world.answer(&[flawed, ("west", route("shop", "127.0.0.2"))], 0), ["127.0.0.2"]);
}

#[test]
fn a_percentage_of_a_small_weight_is_not_rounded_away() {
    let weights = |cluster_weight, percent| {
        let mut world = World::owned_by("shop");
        ["east", "west"].into_iter().for_each(|name| world.register(name).spec.weight = cluster_weight);
        let plan =
            world.plan(&[("east", weighing("127.0.0.1", percent)), ("west", route("shop", "127.0.0.2"))], 0);
        Vec::from_iter(plan.answer.published().map(|(.., weight)| weight))
    };
    assert_eq!([weights(100, 10), weights(1, 10), weights(7, 100)], [[10, 100], [1, 10], [7, 7]]);
}

#[test]
fn unread_endpoints_keep_a_stored_verdict_and_hold_a_new_copy_back() {
    let (up, down) = (route("shop", "127.0.0.1"), without_endpoints("127.0.0.1", false));
    let stored = |before: &[Route]| {
        let reported = [Route { awaits_endpoints: true, ..up.clone() }];
        slices::merge(&reported, &Default::default(), before.iter(), at(0)).remove(0)
    };
    assert_eq!(stored(std::slice::from_ref(&up)), up);
    assert_eq!(stored(std::slice::from_ref(&down)), down);
    assert!(stored(&[]).no_endpoints.is_some());
}

#[test]
fn a_copy_is_ready_by_its_own_probes_whether_or_not_it_is_published() {
    let mut world = World::owned_by("shop");
    let reasons = |world: &World, has_provider| {
        let plan = world.plan(&[("east", route("shop", "127.0.0.1"))], 0);
        let CopyState { unready, unpublished, .. } =
            copy_state::of(&plan, world.record.as_ref(), has_provider, "east").unwrap();
        [unready, unpublished].map(|cause| cause.map(|cause| cause.reason).unwrap_or_default())
    };
    assert_eq!(reasons(&world, false), ["NeverAnswered", ""]);
    world.connects("127.0.0.1:443", down(true));
    assert_eq!(reasons(&world, false), ["Unhealthy", ""]);
    world.connects("127.0.0.1:443", Health::Up);
    assert_eq!(reasons(&world, true), ["", "Publishing"]);
    world.register("east").spec.drained = true;
    assert_eq!(reasons(&world, false), ["", "Drained"]);
}

#[test]
fn a_published_copy_has_no_verdict_until_its_health_path_has_been_fetched() {
    let mut copy = route("shop", "127.0.0.1");
    copy.health = Some(HealthCheck { path: Some("/".into()), ..HealthCheck::default() });
    let (mut world, routes) = (World::owned_by("shop"), [("east", copy)]);
    world.connects("127.0.0.1:443", Health::Up);
    world.write_record(&routes, 0);
    let is_untried =
        |world: &World| copy_state::of(&world.plan(&routes, 0), None, false, "east").unwrap().untried;
    assert_eq!((world.answer(&routes, 0).len(), is_untried(&world)), (1, true));
    world
        .probed
        .insert(("127.0.0.1:443".into(), true), Probed { health: Health::Rising, has_reacted: false });
    assert!(!is_untried(&world));
}
