use model::api::{RouteSlice, RouteSliceSpec};
use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

use super::*;

/// Two routes for each of these objects.
fn routes(objects: impl IntoIterator<Item = usize>) -> Vec<Route> {
    let route = |object: usize, suffix| Route {
        name: object.to_string(),
        uid: format!("{object}{suffix}"),
        ..Route::default()
    };
    objects.into_iter().flat_map(|object| [route(object, ""), route(object, "-next")]).collect()
}

fn slice(number: usize, routes: Vec<Route>) -> RouteSlice {
    RouteSlice::new(
        &slices::names("east").nth(number).unwrap(),
        RouteSliceSpec { cluster: "east".into(), routes: routes.into_iter().map(Into::into).collect() },
    )
}

fn split(routes: Vec<Route>, stored: &[RouteSlice], missing: &[usize]) -> Vec<RouteSlice> {
    let missing = missing.iter().filter_map(|number| slices::names("east").nth(*number)).collect();
    let split = slices::split("east", routes, stored.iter(), &missing);
    split
        .into_iter()
        .map(|(name, routes)| RouteSlice::new(&name, RouteSliceSpec { cluster: "east".into(), routes }))
        .collect()
}

#[test]
fn new_objects_fill_one_slice_after_another_and_then_all_evenly() {
    assert_eq!(split(routes(0..40), &[], &[]), [slice(0, routes(0..32)), slice(1, routes(32..40))]);
    let all_lost = Vec::from_iter(0..32);
    assert_eq!(split(routes(0..3200), &[], &all_lost).len(), 31, "one can stay missing");
    let sizes = Vec::from_iter(split(routes(0..3200), &[], &[]).iter().map(|it| it.spec.routes.len()));
    assert_eq!(sizes, [200; 32]);
}

#[test]
fn an_object_that_is_made_again_stays_in_its_slice() {
    let again = vec![Route { uid: "another".into(), ..routes([7]).remove(0) }];
    assert_eq!(split(again.clone(), &[slice(5, routes([7]))], &[]), [slice(5, again)]);
}

#[test]
fn an_object_in_two_slices_stays_in_the_first() {
    let stored = [slice(10, routes([1])), slice(2, routes([1]))];
    assert_eq!(split(routes([1]), &stored, &[]), [slice(2, routes([1]))]);
    let twice = stored.iter().flat_map(|slice| &slice.spec.routes).map(AsRef::as_ref);
    assert_eq!(slices::merge(&[], &[Default::default()].into(), twice, at(0)), routes([1]));
}

#[test]
fn only_the_objects_that_it_held_go_to_a_missing_slice() {
    assert_eq!(
        split(routes([1, 2]), &[slice(0, routes([2]))], &[0, 1]),
        [slice(0, routes([2])), slice(2, routes([1]))]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_route_is_lost_repeated_or_moved(before in btree_set(0..150_usize, 0..150), after in btree_set(0..150_usize, 0..150)) {
        let places = |slices: &[RouteSlice]| Vec::from_iter(slices.iter().flat_map(|slice| {
            slice.spec.routes.iter().map(|route| (route.uid.clone(), slice.metadata.name.clone()))
        }));
        let first = split(routes(before), &[], &[]);
        let second = split(routes(after.clone()), &first, &[]);

        let now = BTreeMap::from_iter(places(&second));
        prop_assert_eq!((places(&second).len(), now.len()), (2 * after.len(), 2 * after.len()));
        prop_assert!(places(&first).iter().all(|(uid, name)| now.get(uid).is_none_or(|it| it == name)));
        prop_assert_eq!(split(routes(after), &second, &[]), second);
    }
}
