use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

#[test]
fn a_new_leader_keeps_provider_synced_only_while_the_endpoints_stay() {
    let (mut world, routes) = (World::owned_by("shop"), [("east", route("shop", "127.0.0.1"))]);
    let write = |world: &mut World, publication| {
        let (plan, stored) = (world.plan(&routes, 0), world.record.as_ref().unwrap());
        let progress = record::Progress { publication: Some(publication), ..Default::default() };
        let written =
            world.record.insert(record::updated(stored, &named("shop"), &plan, &progress, 10, at(0)));
        written.status.as_ref().unwrap().conditions.holds(record::PROVIDER_SYNCED)
    };
    let done = Publication::Done {
        caveat: None,
        challenges: BTreeSet::new(),
        published_digest: world.plan(&routes, 0).published_digest(),
    };
    assert!(write(&mut world, Some(&done)));
    assert!(write(&mut world, None));

    world.register("east").spec.drained = true;

    assert!(!write(&mut world, None));
}

#[test]
fn a_record_turns_ready_only_once_the_provider_has_its_addresses() {
    let mut world = World::owned_by("shop");
    let plans = [&[][..], &[("east", route("shop", "127.0.0.1"))], &[("east", route("shop", "127.0.0.2"))]];
    let [empty, first, moved] = plans.map(|routes| world.plan(routes, 0));
    let mut is_ready = |plan: &Plan, written: &Plan| {
        let published_digest = written.published_digest();
        let done = Publication::Done { caveat: None, challenges: BTreeSet::new(), published_digest };
        let progress = record::Progress { publication: Some(Some(&done)), ..Default::default() };
        let updated =
            record::updated(world.record.as_ref().unwrap(), &named("shop"), plan, &progress, 10, at(0));
        world.record.insert(updated).status.as_ref().unwrap().conditions.holds("Ready")
    };
    assert!(!is_ready(&first, &empty));
    assert!(is_ready(&first, &first));
    assert!(is_ready(&moved, &first));
}

fn any_route() -> impl Strategy<Value = (&'static str, Route)> {
    let cluster = prop::sample::select(vec!["east", "west", "north"]);
    let key = prop::sample::select(vec![KeyState::Copied, KeyState::NotNeeded, KeyState::Pending]);
    (cluster, "shop|blog", 1..9_u8, any::<bool>(), key).prop_map(|(cluster, namespace, last, live, key)| {
        (
            cluster,
            Route {
                live,
                key,
                uid: format!("{cluster}{namespace}{last}"),
                ..route(&namespace, &format!("127.0.0.{last}"))
            },
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn replicas_agree_in_whatever_order_they_saw_the_routes(mut routes in prop::collection::vec(any_route(), 0..8)) {
        let forwards = World::default().plan(&routes, 0);
        routes.reverse();
        prop_assert_eq!(World::default().plan(&routes, 0), forwards);
    }

    #[test]
    fn a_written_record_needs_no_second_write(routes in prop::collection::vec(any_route(), 0..8)) {
        let mut world = World::owned_by("shop");
        world.write_record(&routes, 0);
        let first = world.record.clone();
        world.write_record(&routes, 50);
        prop_assert_eq!(world.record, first);
    }
}
