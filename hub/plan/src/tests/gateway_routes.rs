use model::{
    route::{Cause, Split},
    route_type::RouteType,
};

use super::*;

fn http_route(address: &str, is_attached: bool) -> Route {
    let unattached = (!is_attached).then(|| Cause::new("NotAccepted", "The Gateway refuses it."));
    Route { kind: RouteType::HTTPRoute, uid: "route".into(), unattached, ..route("shop", address) }
}

#[test]
fn a_route_without_a_listener_is_not_published_and_spoils_no_ingress_beside_it() {
    let (world, waiting) = (World::owned_by("shop"), ("east", http_route("127.0.0.9", false)));
    assert_eq!(world.answer(std::slice::from_ref(&waiting), 0), [""; 0]);
    let routes = [waiting, ("east", route("shop", "127.0.0.1")), ("west", route("shop", "127.0.0.2"))];
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1", "127.0.0.2"]);
}

#[test]
fn a_route_that_loses_its_listener_stays_only_while_no_other_cluster_can_serve() {
    let mut world = World::owned_by("shop");
    world.write_record(&[("east", http_route("127.0.0.1", true))], 0);
    let mut routes = vec![("east", http_route("127.0.0.1", false))];
    world.write_record(&routes, 1);
    assert_eq!(world.answer(&routes, 1), ["127.0.0.1"]);
    assert!(
        matches!(world.condition(record::READY), (false, "NotAttached", text) if text.contains("refuses it"))
    );
    routes.push(("west", route("shop", "127.0.0.2")));
    assert_eq!(world.answer(&routes, 1), ["127.0.0.2"]);
}

#[test]
fn an_outdated_status_and_an_unread_kind_change_nothing_that_is_stored() {
    let stored = [route("shop", "127.0.0.2"), http_route("127.0.0.1", true)];
    let merge = |reported: &[Route], unread: &[RouteType]| {
        slices::merge(reported, &unread.iter().copied().collect(), stored.iter(), at(0))
    };
    let silent = Route { awaits_status: true, ..http_route("127.0.0.1", false) };
    assert_eq!(merge(&[stored[0].clone(), silent], &[]), merge(&stored, &[]));
    assert_eq!(merge(&stored[..1], &[RouteType::HTTPRoute]), merge(&stored, &[]));
    assert_ne!(merge(&stored[..1], &[RouteType::TLSRoute]), merge(&stored, &[]));
}

#[test]
fn an_ingress_goes_on_yielding_to_a_route_that_cannot_be_read() {
    let split = Split { yields_to: "shop".into(), kind: RouteType::HTTPRoute, has_own_paths: false };
    let stored = [Route { split: Some(split), ..route("shop", "127.0.0.2") }, http_route("127.0.0.1", true)];
    let (reported, unread) = ([route("shop", "127.0.0.2")], [RouteType::HTTPRoute].into());
    let merged = slices::merge(&reported, &unread, stored.iter(), at(0));
    assert_eq!(merged, slices::merge(&stored, &Default::default(), stored.iter(), at(0)));
}

#[test]
fn a_clusters_own_addresses_do_not_replace_a_services() {
    let mut world = World::owned_by("shop");
    world.register("east").spec.addresses = vec!["127.0.0.7".into()];
    let service = Route { kind: RouteType::Service, ..route("shop", "127.0.0.1") };
    assert_eq!(world.answer(&[("east", service)], 0), ["127.0.0.1"]);
    assert_eq!(world.answer(&[("east", http_route("127.0.0.1", true))], 0), ["127.0.0.7"]);
}
