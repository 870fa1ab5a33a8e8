use super::*;

#[test]
fn a_standby_serves_once_the_higher_priority_is_drained() {
    let routes = [("east", route("shop", "127.0.0.1")), ("west", route("shop", "127.0.0.2"))];
    let mut world = World::owned_by("shop");
    world.register("east").spec.priority = 1;
    world.register("west").spec.addresses = vec!["127.0.0.9".into()];
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
    assert_eq!(world.plan(&routes, 0).answer.reserves, [("west".into(), [127, 0, 0, 9].into())]);
    world.register("east").spec.drained = true;
    assert_eq!(world.answer(&routes, 0), ["127.0.0.9"]);
    assert_eq!(world.plan(&routes, 0).answer.reserves, []);
}

#[test]
fn of_two_copies_only_one_may_be_deleted_and_a_copy_without_an_address_is_no_cover() {
    let copy = |uid: &str| Route { uid: uid.into(), ..route("shop", "127.0.0.1") };
    let world = World::owned_by("shop");
    let routes =
        [("east", copy("e")), ("west", copy("w")), ("north", Route { addresses: Vec::new(), ..copy("n") })];
    let plan = world.plan(&routes, 0);
    let protection::Outcome::OneOfSeveral(noted) =
        protection::of_deleting("e", &plan, world.record.as_ref().unwrap(), at(0))
    else {
        panic!("west still serves");
    };
    assert_eq!(protection::of_deleting("w", &plan, &noted, at(1)), protection::Outcome::Last);
    assert_ne!(
        protection::of_deleting("w", &plan, &noted, at(60)),
        protection::Outcome::Last,
        "east was not deleted after all"
    );
}

#[test]
fn a_drain_is_about_the_hosts_that_the_cluster_serves_whatever_their_records_say() {
    use model::{
        api::{RouteSlice, RouteSliceSpec},
        scope::{Coverage, Scope},
    };
    let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    let scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
    let asking = |label: &str| Route { chosen: Some(label.into()), ..route("shop", "127.0.0.1") };
    let slice = |cluster: &str, routes: Vec<Route>| {
        let routes = routes.into_iter().map(Into::into).collect();
        RouteSlice::new(cluster, RouteSliceSpec { cluster: cluster.into(), routes })
    };
    let keyless = Route { key: KeyState::Pending, ..asking("keyless") };
    let slices = [
        slice("east", vec![asking("elsewhere")]),
        slice("west", vec![asking("own"), asking("new"), asking("taken"), keyless]),
    ];
    let records = [("own", "shop"), ("taken", "blog")].map(|(label, owner)| {
        DNSRecord::new(
            named(label).as_str(),
            DNSRecordSpec { owner_namespace: owner.into(), endpoints: Vec::new() },
        )
    });

    let hosts =
        drain::hosts(&scope, &WorkloadCluster::new("west", Default::default()), &[], &slices, &records);

    assert_eq!(hosts, [(named("new"), None), (named("own"), Some(&records[0]))]);
}
