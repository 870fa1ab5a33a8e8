//! Which hosts and clusters get a zone's wildcard.

use model::{
    protocol::KeyPair,
    sameness::{Aspect, Outside, Rule, Sameness},
    scope::{Coverage, Scope},
};

use super::*;
use crate::{
    certificate::{Leaf, SourceKey},
    holders::{Holders, KeyReview},
    wildcard::{Member, OWNER, Offer, Source},
    zone::Zones,
};

const DAY: i64 = 86_400;

fn zone_of(domain: &str) -> ServedZone {
    ServedZone { wildcard: true, ..ServedZone::new(domain.parse().unwrap(), 10, Choice::Builtin, false) }
}

fn zone_for(namespaces: &[&str]) -> ServedZone {
    let mut zone = zone_of("apps.test");
    zone.terms.namespaces = namespaces.iter().map(ToString::to_string).collect();
    zone
}

fn zones(default: &str, name_server: &str) -> Zones {
    let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    let mut scope = Scope::new("fleetgate", default.parse().unwrap(), coverage);
    scope.name_servers = vec![name_server.into()];
    Zones::new(scope, Arc::new(zone_of(default)), std::iter::once(zone_of("apps.test")))
}

fn rule(namespaces: &str, aspects: Option<&[Aspect]>) -> Rule {
    let (namespaces, aspects) = (vec![namespaces.into()], aspects.map(Vec::from));
    Rule { policy: "teams".into(), namespaces, aspects, outside: Outside::Isolate }
}

/// The `rules` are those of west.
fn offer(zone: &ServedZone, members: &[Member], rules: Vec<Rule>) -> Offer {
    let west = Sameness { cluster: "west".into(), rules, ..Sameness::default() };
    Offer::new(zone, &zones("hub.test", "ns.hub.test"), members.iter(), [&west].into_iter(), [].into_iter())
}

/// It lasts 90 days, and east has it.
fn key(owner: &str, name: &str) -> SourceKey {
    let (not_before, not_after) = (at(0), at(90 * DAY));
    SourceKey {
        seen: Default::default(),
        created: None,
        owner: owner.into(),
        issuer: "builtin".into(),
        holders: Holders::parse("east=uid-of-e"),
        pair: Arc::new(KeyPair { certificate: name.into(), key: "k".into(), ca: "".into() }),
        leaf: Some(Leaf {
            names: vec![name.into()],
            not_before,
            not_after,
            jitter: 0,
            serial: String::new(),
        }),
    }
}

fn offering(zone: &ServedZone, rules: Vec<Rule>) -> World {
    let mut world = World { offer: Some(offer(zone, &[], rules)), ..World::owned_by("shop") };
    world.register("east");
    world.register("west");
    world
}

/// `keys` are the host's own and the wildcard's.
fn member(world: &World, routes: &[(&str, Route)], keys: [Option<&SourceKey>; 2], day: i64) -> Member {
    let (name, mut zone) = (named("shop"), zone_for(&[]));
    zone.terms = world.terms.clone().unwrap_or(zone.terms);
    let facts = Facts {
        routes: routes.iter().map(|(cluster, route)| (*cluster, route)).collect(),
        record: world.record.as_ref(),
        host: &name,
        certificate: None,
        issued_names: &[],
        zone: &zone,
        fleet: world,
        retention: Duration::from_secs(600),
        now: at(day * DAY),
    };
    Member::new(&facts, &host(&facts), keys[0], keys[1])
}

fn shop(cluster: &str) -> (&str, Route) {
    (cluster, route("shop", "127.0.0.1"))
}

#[test]
fn a_cluster_is_denied_if_it_lacks_the_keys_of_any_namespace_that_may_use_the_zone() {
    let (keys, traffic) = (Some(&[Aspect::Certificate][..]), Some(&[Aspect::Traffic][..]));
    for (namespaces, rules, is_tolerated) in [
        (&[][..], vec![rule("bank", None)], false),
        (&["pr-*"][..], vec![rule("bank", None)], true),
        (&["pr-*"][..], vec![rule("*-eu", traffic)], false),
        (&["pr-*"][..], vec![rule("*", traffic), rule("pr-*", keys)], true),
        (&["pr-*"][..], vec![rule("*", traffic), rule("pr-1*", keys)], false),
    ] {
        let offer = offer(&zone_for(namespaces), &[], rules.clone());
        assert_eq!(offer.tolerates("west"), is_tolerated, "{namespaces:?} {rules:?}");
    }
}

#[test]
fn a_host_that_stays_after_the_namespaces_are_narrowed_still_counts() {
    let zone = zone_for(&["pr-*"]);
    let stayed = member(&offering(&zone, Vec::new()), &[shop("east")], [None, None], 0);
    assert!(!offer(&zone, &[stayed], vec![rule("shop", None)]).tolerates("west"));
}

#[test]
fn a_host_in_a_denied_cluster_gets_its_own_key_and_a_key_that_was_there_is_exposed() {
    let zone = zone_for(&[]);
    let world = offering(&zone, vec![rule("bank", None)]);
    let source = |routes: &[(&str, Route)]| member(&world, routes, [None, None], 0).source;
    assert_eq!(
        [source(&[shop("east")]), source(&[shop("east"), shop("west")])],
        [Source::Wildcard, Source::Own]
    );

    let stored_as = wildcard::host(&zone.domain).unwrap();
    for (holders, is_exposed) in [("east=uid-of-e", false), ("west=uid-of-w", true), ("east=revoked", true)] {
        let key = SourceKey { holders: Holders::parse(holders), ..key(OWNER, "*.apps.test") };
        let plan = Plan::default();
        assert_eq!(KeyReview::of(stored_as.as_str(), &plan, Some(&key), &world).is_exposed, is_exposed);
    }
    let finding = world.offer.as_ref().unwrap().finding(&zone, true, None).unwrap();
    assert!(finding.holds && finding.message.contains("west (the SamenessPolicy teams)"), "{finding:?}");
}

#[test]
fn a_foreign_rule_for_one_host_leaves_its_cluster_out_for_all() {
    let zone = zone_for(&[]);
    let mut world = offering(&zone, Vec::new());
    let foreign_rules = vec![ForeignRule { namespace: "blog".into(), host: "shop.apps.test".into() }];
    let contested = member(&world, &[("west", Route { foreign_rules, ..shop("west").1 })], [None, None], 0);
    world.offer = Some(offer(&zone, &[contested], Vec::new()));
    let sources = ["east", "west"].map(|cluster| member(&world, &[shop(cluster)], [None, None], 0).source);
    assert_eq!(sources, [Source::Wildcard, Source::Own]);
}

#[test]
fn a_host_keeps_its_key_until_that_is_due_whichever_way_the_zone_changes() {
    let (own, shared) = (key("shop", "shop.apps.test"), key(OWNER, "*.apps.test"));
    let on = offering(&zone_for(&[]), Vec::new());
    let turned_on = |wildcard, day| member(&on, &[shop("east")], [Some(&own), wildcard], day).source;
    assert_eq!(
        [turned_on(Some(&shared), 50), turned_on(Some(&shared), 60), turned_on(None, 60)],
        [Source::OwnForNow, Source::Wildcard, Source::OwnForNow]
    );

    let off = offering(&ServedZone { wildcard: false, ..zone_for(&[]) }, Vec::new());
    let turned_off = |key_digest, day| {
        member(&off, &[("east", Route { key_digest, ..shop("east").1 })], [None, Some(&shared)], day).source
    };
    let digest = Some(shared.pair.digest());
    assert_eq!(
        [turned_off(digest.clone(), 50), turned_off(digest, 60), turned_off(None, 50)],
        [Source::Wildcard, Source::Own, Source::Own]
    );
}

#[test]
fn a_wildcard_that_would_cover_a_name_of_others_is_not_used() {
    let reason = |zone: &ServedZone, zones: Zones, members: &[Member]| {
        let offer = Offer::new(zone, &zones, members.iter(), [].into_iter(), [].into_iter());
        offer.finding(zone, false, None).unwrap().reason
    };
    let (zone, mut shared) = (zone_for(&[]), zone_for(&["shop"]));
    shared.terms.shared = true;
    let hubs = member(&World::owned_by(HUB), &[], [None, None], 0);
    assert_eq!(reason(&zone, zones("a.b.apps.test", "ns.b.apps.test"), &[]), "InUse");
    assert_eq!(reason(&shared, zones("hub.test", "ns.hub.test"), &[]), "SharedZone");
    assert_eq!(reason(&zone, zones("hub.apps.test", "ns.hub.test"), &[]), "CoversZone");
    assert_eq!(reason(&zone, zones("hub.test", "ns.apps.test"), &[]), "CoversNameServer");
    assert_eq!(reason(&zone, zones("hub.test", "ns.hub.test"), &[hubs]), "CoversHub");
}

#[test]
fn no_route_can_choose_the_name_under_which_the_wildcard_is_stored() {
    let stored_as = wildcard::host(&zone_for(&[]).domain).unwrap();
    assert_eq!(wildcard::subject(stored_as.as_str()), "*.apps.test");
    assert!(zones("hub.test", "ns.hub.test").scope.chosen_host(stored_as.as_str()).is_err());
}

#[test]
fn a_namespace_that_the_zone_no_longer_lists_is_not_given_the_wildcard() {
    for (listed, source) in [("shop", Source::Wildcard), ("blog", Source::Own)] {
        let zone = zone_for(&[listed]);
        let world = World { terms: Some(zone.terms.clone()), ..offering(&zone, Vec::new()) };
        assert_eq!(member(&world, &[shop("east")], [None, None], 0).source, source);
    }
}
