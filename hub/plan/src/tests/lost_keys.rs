use super::*;

/// The route as it is stored after a report with this key state.
fn reported(stored: &Route, key: KeyState, second: i64) -> Route {
    let mut merged = slices::merge(
        &[Route { key, ..stored.clone() }],
        &Default::default(),
        [stored].into_iter(),
        at(second),
    );
    merged.remove(0)
}

#[test]
fn a_key_that_stays_away_takes_its_cluster_out_and_one_that_comes_back_does_not() {
    let (east, west) = (route("shop", "127.0.0.1"), ("west", route("shop", "127.0.0.2")));
    let mut world = World::owned_by("shop");
    world.write_record(&[("east", east.clone()), west.clone()], 0);
    let lost = reported(&east, KeyState::Pending, 100);
    assert_eq!(reported(&lost, KeyState::Pending, 103), lost, "a restart writes nothing");
    assert_eq!(reported(&lost, KeyState::Copied, 103), east);

    let routes = [("east", lost), west];
    assert_eq!(world.answer(&routes, 104), ["127.0.0.1", "127.0.0.2"]);
    assert_eq!(world.plan(&routes, 104).expires, Some(at(105)));
    assert_eq!(world.answer(&routes, 105), ["127.0.0.2"]);
}

#[test]
fn the_last_cluster_stays_without_its_key_if_it_was_published_with_it() {
    let (east, west) = (route("shop", "127.0.0.1"), ("west", route("shop", "127.0.0.2")));
    for key in [KeyState::Pending, KeyState::Failed, KeyState::Foreign] {
        let routes = [("east", reported(&east, key, 0)), west.clone()];
        let mut world = World::owned_by("shop");
        world.register("west").spec.drained = true;
        assert!(world.answer(&routes, 60).is_empty(), "{key:?}");

        world.write_record(&[("east", east.clone())], 0);
        assert!(world.answer(&[("east", Route { key, ..east.clone() })], 60).is_empty(), "a namesake");
        world.write_record(&routes, 60);
        assert_eq!(world.answer(&routes, 60), ["127.0.0.1"], "{key:?}");
        assert!(
            matches!(world.condition(record::READY), (false, "KeyNotCopied", text) if text.contains("east stays"))
        );

        world.register("west").spec.drained = false;
        assert_eq!(world.answer(&routes, 60), ["127.0.0.2"], "{key:?}");
    }
}
