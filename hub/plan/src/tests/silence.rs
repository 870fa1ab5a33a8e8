//! The routes that are recalled from a DNSRecord.

use model::steering::NoEndpoints;

use super::*;
use crate::silence::recalled_route;

/// The answer from the recalled routes of these clusters alone.
fn recalled_answer(world: &World, clusters: &[&'static str]) -> Vec<String> {
    let record = world.record.as_ref().unwrap();
    let recall = |cluster: &&'static str| Some((*cluster, recalled_route(record, cluster, None)?));
    world.answer(&Vec::from_iter(clusters.iter().filter_map(recall)), 0)
}

#[test]
fn a_cluster_that_could_take_over_stays_out_until_it_is_needed() {
    let causes: [fn(&mut World, &mut Route); 5] = [
        |world, _| world.register("west").spec.priority = -1,
        |world, _| world.register("west").spec.weight = 0,
        |_, route| route.steering.standby = true,
        |_, route| route.steering.weight = Some(0),
        |_, route| route.no_endpoints = Some(NoEndpoints { cause: "none".into(), needs_all: false }),
    ];
    for (number, cause) in causes.into_iter().enumerate() {
        let (mut world, mut west) = (World::owned_by("shop"), route("shop", "127.0.0.2"));
        cause(&mut world, &mut west);
        world.write_record(&[("east", route("shop", "127.0.0.1")), ("west", west)], 0);

        assert_eq!(recalled_answer(&world, &["east", "west"]), ["127.0.0.1"], "{number}");
        assert_eq!(recalled_answer(&world, &["west"]), ["127.0.0.2"], "{number}");
    }
}

#[test]
fn a_standby_takes_over_before_a_copy_without_endpoints_and_a_keyless_one_never() {
    let mut world = World::owned_by("shop");
    let [east, mut west, mut north, mut south] =
        [1, 2, 3, 4].map(|it| route("shop", &format!("127.0.0.{it}")));
    west.steering.standby = true;
    north.no_endpoints = Some(NoEndpoints { cause: "none".into(), needs_all: false });
    south.key = KeyState::Failed;
    world.write_record(&[("east", east), ("west", west), ("north", north), ("south", south)], 0);

    assert_eq!(recalled_answer(&world, &["west", "north", "south"]), ["127.0.0.2"]);
    assert_eq!(recalled_answer(&world, &["south"]), [""; 0]);
}

#[test]
fn a_standby_takes_over_before_a_copy_of_weight_zero() {
    let mut world = World::owned_by("shop");
    let [east, mut west, mut north] = [1, 2, 3].map(|it| route("shop", &format!("127.0.0.{it}")));
    (west.steering.standby, north.steering.weight) = (true, Some(0));
    world.write_record(&[("east", east), ("west", west), ("north", north)], 0);

    assert_eq!(recalled_answer(&world, &["west", "north"]), ["127.0.0.2"]);
}

#[test]
fn a_cluster_that_fails_its_probes_or_has_never_answered_is_not_recalled() {
    for has_answered in [false, true] {
        let mut world = World::owned_by("shop");
        world.connects("127.0.0.1:443", Health::Up);
        world.connects("127.0.0.2:443", down(has_answered));
        world.write_record(&[("east", route("shop", "127.0.0.1")), ("west", route("shop", "127.0.0.2"))], 0);

        let record = world.record.as_ref().unwrap();
        assert!(recalled_route(record, "east", None).is_some());
        assert_eq!(recalled_route(record, "west", None), None, "{has_answered}");
    }
}
