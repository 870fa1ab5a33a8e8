use super::*;

#[test]
fn another_namespace_gets_neither_traffic_nor_key() {
    let plan = World::owned_by("shop").plan(&[("east", route("blog", "127.0.0.1"))], 0);
    assert!(!plan.is_used() && !plan.needs_certificate);
    assert_eq!(plan.requests.values().cloned().collect::<Vec<_>>(), [Request::NotOwner]);
}

#[test]
fn a_workload_cannot_share_the_hubs_host_by_naming_its_namespace_alike() {
    let routes =
        [("east", route("fleetgate-system", "127.0.0.2")), (HUB, route("fleetgate-system", "127.0.0.1"))];
    assert_eq!(World::default().answer(&routes, 0), ["127.0.0.1"]);
}

#[test]
fn without_a_record_the_host_stays_with_whoever_holds_the_key() {
    let routes = [
        ("east", Route { key: KeyState::Withheld, ..route("a", "127.0.0.2") }),
        ("east", route("z", "127.0.0.1")),
    ];
    assert_eq!(World::default().plan(&routes, 0).owner.as_deref(), Some("z"));
}
