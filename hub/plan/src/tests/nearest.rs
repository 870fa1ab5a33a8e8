//! The nearest cluster, and what servers lose of it.

use std::net::{IpAddr, Ipv4Addr};

use model::{api::Clients, cidr::Cidr, geography::Region};
use proptest::{collection::vec, prelude::*, sample::subsequence, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::answer::{
    Candidate, Client,
    locations::Location,
    losses::{self, Abilities, Routing, Servers},
};

/// Puts each eighth of 10.0.0.0/24 in one country, or in none.
fn locate(address: IpAddr) -> (Region, u8) {
    let IpAddr::V4(address) = address else { return (Region::default(), 0) };
    let country = ["DE", "FR", "US", "", "DE", "JP", "", "FR"][usize::from(address.octets()[3] / 32)];
    (Region::new(Some(country), None), 27)
}

/// Each cluster has a name, addresses and a spec.
fn plan_of(world: &mut World, clusters: &[(&'static str, &str, Value)]) -> Plan {
    let mut routes = Vec::new();
    for (name, addresses, spec) in clusters {
        world.register(name).spec = serde_json::from_value(spec.clone()).unwrap();
        let addresses = addresses.split(' ').map(Into::into).collect();
        routes.push((*name, Route { addresses, ..route("shop", "") }));
    }
    world.plan(&routes, 0)
}

fn near(kind: &str, entries: &[&str]) -> Value {
    json!({"clients": {kind: entries}})
}

/// The clusters and the scope.
fn served(answer: &Answer, client: &str, wants_ipv6: bool) -> (String, u8) {
    let nearest = answer.nearest_to(client.parse().unwrap(), &locate, wants_ipv6).unwrap();
    (Vec::from_iter(nearest.clusters.iter().map(|it| it.0)).join(" "), nearest.scope)
}

#[test]
fn the_most_specific_match_wins_and_the_scope_keeps_clear_of_other_networks() {
    let clusters = [
        ("a", "127.0.0.1", near("networks", &["10.1.0.0/16"])),
        ("b", "127.0.0.2", near("networks", &["10.1.4.0/24", "fd00::/8"])),
        ("c", "127.0.0.3", near("countries", &["de"])),
        ("d", "127.0.0.4", near("continents", &["EU"])),
        ("e", "127.0.0.5", json!({})),
    ];
    let mut world = World::owned_by("shop");
    let answer = plan_of(&mut world, &clusters).answer;
    for (client, expected, scope) in [
        ("10.1.4.0/24", "b", 24),
        ("10.1.5.0/24", "a", 24),
        ("10.1.200.0/24", "a", 17),
        ("10.1.4.0/22", "a", 24),
        ("10.0.0.1", "c", 27),
        ("10.0.0.33", "d", 27),
        ("10.0.0.65", "a b c d e", 27),
        ("fd00:1::/56", "b", 8),
        ("2001:db8::/56", "a b c d e", 1),
    ] {
        assert_eq!(served(&answer, client, false), (expected.into(), scope), "{client}");
    }

    ["127.0.0.2:443", "127.0.0.3:443"].iter().for_each(|address| world.connects(address, down(true)));
    let answer = plan_of(&mut world, &clusters).answer;
    assert_eq!(served(&answer, "10.1.4.0/24", false), ("a".into(), 16));
    assert_eq!(served(&answer, "10.0.0.1", false).0, "d");
}

#[test]
fn weights_act_within_a_place_and_priority_comes_first() {
    let place = |more: Value| {
        let mut spec = near("networks", &["10.1.0.0/16"]);
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        spec
    };
    let clusters = [
        ("a", "127.0.0.1", place(json!({"weight": 90}))),
        ("b", "127.0.0.2", place(json!({"weight": 10}))),
        ("far", "127.0.0.3", json!({"weight": 1000})),
        ("standby", "127.0.0.4", json!({"priority": -1, "clients": {"networks": ["10.1.0.0/24"]}})),
    ];
    let answer = plan_of(&mut World::owned_by("shop"), &clusters).answer;
    let nearest = answer.nearest_to("10.1.0.1".parse().unwrap(), &locate, false).unwrap();
    let drawn =
        Vec::from_iter((0..100).flat_map(|draw| nearest.addresses_for(Client { wants_ipv6: false, draw })));
    let count = |last: u8| drawn.iter().filter(|it| **it == IpAddr::from([127, 0, 0, last])).count();
    assert_eq!([1, 2, 3, 4].map(count), [90, 10, 0, 0]);
}

#[test]
fn a_family_goes_to_a_farther_cluster_only_when_it_has_failed_in_the_nearest() {
    let both = |answer: &Answer| [false, true].map(|ipv6| served(answer, "10.1.0.1", ipv6).0);
    let (here, mut world) = (near("networks", &["10.1.0.0/16"]), World::owned_by("shop"));
    let far = ("far", "127.0.0.2 ::2", json!({}));
    assert_eq!(
        both(&plan_of(&mut world, &[("near", "127.0.0.1", here.clone()), far.clone()]).answer),
        ["near", ""]
    );

    world.connects("[::1]:443", down(true));
    let answer = plan_of(&mut world, &[("near", "127.0.0.1 ::1", here), far]).answer;
    assert_eq!(both(&answer), ["near", "far"]);

    // A standby that stands in for IPv6 does not take its neighbours' IPv4 away from the chosen cluster.
    let standby = json!({"priority": -1, "clients": {"networks": ["10.1.0.0/16"]}});
    let answer =
        plan_of(&mut world, &[("main", "127.0.0.1 ::1", json!({})), ("standby", "::2", standby)]).answer;
    assert_eq!(both(&answer), ["main", "standby"]);
}

#[test]
fn an_answer_that_is_the_same_for_all_does_not_look_at_the_client() {
    let (europe, client) = (near("continents", &["EU"]), "10.0.0.1".parse().unwrap());
    for (first, second, wants_ipv6) in [
        (json!({}), json!({"clients": {}}), false),
        (europe.clone(), europe.clone(), false),
        (europe.clone(), json!({"drained": true}), false),
        (europe.clone(), json!({}), true),
    ] {
        let plan =
            plan_of(&mut World::owned_by("shop"), &[("a", "127.0.0.1", first), ("b", "127.0.0.2", second)]);
        assert!(plan.answer.nearest_to(client, &locate, wants_ipv6).is_none());
    }
}

#[test]
fn a_candidate_that_was_stored_without_clients_still_opens() {
    let plan = plan_of(&mut World::owned_by("shop"), &[("a", "127.0.0.1", near("countries", &["DE"]))]);
    let candidate = plan.candidates.unwrap().clusters.get("a").unwrap().clone();
    let mut stored = json!(candidate);
    assert_eq!(serde_json::from_value::<Candidate>(stored.clone()).unwrap(), candidate);
    stored.as_object_mut().unwrap().remove("clients").unwrap();
    assert_eq!(
        serde_json::from_value::<Candidate>(stored).unwrap(),
        Candidate { clients: None, ..candidate }
    );
}

#[test]
fn locations_with_the_same_clusters_share_a_group_and_the_default_has_all() {
    let clusters = [
        ("a", "127.0.0.1", json!({"clients": {"countries": ["AT", "de", "BV"]}})),
        ("b", "127.0.0.2 ::2", json!({"clients": {"countries": ["DE"], "continents": ["EU"]}})),
        ("c", "127.0.0.3", json!({})),
    ];
    let answer = plan_of(&mut World::owned_by("shop"), &clusters).answer;
    let layout = answer.layout().unwrap();
    let [ipv4, ipv6] = [layout.ipv4, layout.ipv6].map(|groups| {
        let names =
            |group: &crate::answer::locations::Group<'_>| group.clusters.iter().map(|it| it.0).collect();
        Vec::<(String, Vec<Location>)>::from_iter(
            groups.iter().map(|it| (names(it), Vec::from_iter(it.locations.clone()))),
        )
    });
    let [all, eu, at, de] =
        [Location::Default, Location::Continent("EU"), Location::Country("AT"), Location::Country("DE")];
    assert_eq!(
        ipv4,
        [("a".into(), vec![at]), ("ab".into(), vec![de]), ("abc".into(), vec![all]), ("b".into(), vec![eu])]
    );
    assert_eq!(ipv6, [("b".into(), vec![all, eu, de])]);
}

#[test]
fn the_condition_names_what_each_kind_of_server_loses() {
    let provider = |routing| Servers { provider: Some(routing), ..Servers::default() };
    let lacking = Abilities { lacks_geo_database: true, allows_transfers: false };
    let primary = Abilities { lacks_geo_database: false, allows_transfers: true };
    let hub = |hub| Servers { hub, ..Servers::default() };
    let name_server = |it| Servers { name_servers: vec![("ns1".into(), it)], ..Servers::default() };
    let (weight, network, germany) =
        (json!({"weight": 5}), near("networks", &["10.0.0.0/8"]), near("countries", &["DE"]));
    let letters = || 'A'..='Z';
    let every_code =
        Vec::from_iter(letters().flat_map(|one| letters().map(move |other| format!("{one}{other}"))));
    let every_country = Vec::from_iter(every_code.iter().filter_map(|code| model::geography::country(code)));
    for (spec, servers, expected) in [
        (&json!({}), provider(Routing::Plain), None),
        (&weight, provider(Routing::Plain), Some(("LostAtProvider", "regardless of the weights."))),
        (&weight, provider(Routing::Weighted), None),
        (
            &germany,
            provider(Routing::Weighted),
            Some(("LostAtProvider", "regardless of the nearest cluster")),
        ),
        (&germany, Servers { hub: lacking, ..provider(Routing::Located) }, None),
        (&network, provider(Routing::Located), Some(("LostAtProvider", "spec.clients.networks"))),
        (&near("countries", &["bv"]), provider(Routing::Located), Some(("LostAtProvider", "country BV"))),
        (
            &near("countries", &every_country),
            provider(Routing::Located),
            Some(("LostAtProvider", "100 locations")),
        ),
        (&network, hub(lacking), None),
        (&germany, hub(lacking), Some(("NoGeoDatabase", "by the hub:"))),
        (&germany, name_server(lacking), Some(("NoGeoDatabase", "by the name server ns1:"))),
        (&json!({}), hub(primary), None),
        (&weight, hub(primary), Some(("LostAtSecondaries", "of the hub give"))),
        (&network, name_server(primary), Some(("LostAtSecondaries", "regardless of the nearest cluster"))),
        (&near("networks", &["east"]), Servers::default(), Some(("BadClients", "a: \"east\""))),
    ] {
        let clusters = [("a", "127.0.0.1", spec.clone()), ("b", "127.0.0.2", json!({}))];
        let found = losses::finding(&plan_of(&mut World::owned_by("shop"), &clusters), &servers);
        assert_eq!(found.as_ref().map(|it| it.reason), expected.map(|it| it.0), "{spec} {servers:?}");
        assert!(found.iter().zip(expected).all(|(it, (_, words))| it.message.contains(words)), "{found:?}");
    }
    let clusters = [("a", "127.0.0.1", germany), ("b", "127.0.0.2 ::2", json!({}))];
    let found =
        losses::finding(&plan_of(&mut World::owned_by("shop"), &clusters), &provider(Routing::Located));
    assert!(found.unwrap().message.contains("lack IPv4 or IPv6"));
}

fn subnet(last: u8, prefix: u8) -> Cidr {
    Cidr::new(Ipv4Addr::new(10, 0, 0, last).into(), prefix).unwrap()
}

/// Its spec, and for each IP family whether it has no address, a passing one or a failing one.
fn any_cluster() -> impl Strategy<Value = (Value, [u8; 2])> {
    let network =
        (any::<u8>(), 23..=30_u8).prop_map(|(last, prefix)| subnet(last, prefix).to_string().into());
    let codes = |codes: &[&str]| subsequence(Vec::from_iter(codes.iter().map(ToString::to_string)), 0..2);
    let clients = (vec(network, 0..3), codes(&["DE", "FR", "US"]), codes(&["EU", "AS"]))
        .prop_map(|(networks, countries, continents)| Clients { networks, countries, continents });
    let spec = (clients, 0..4_u8, 0..5_i8).prop_map(|(clients, weight, priority)| {
        json!({"clients": clients, "weight": weight, "priority": priority.min(1)})
    });
    (spec, [0..3_u8, 0..3_u8])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_nearest_are_some_of_the_published_and_the_same_throughout_the_scope(
        clusters in vec(any_cluster(), 2..6),
        last in any::<u8>(),
        prefix in 24..=32_u8,
    ) {
        let mut world = World::owned_by("shop");
        let mut addresses = Vec::new();
        for (number, (_, states)) in (1..).zip(&clusters) {
            let own = [format!("127.0.0.{number}:443"), format!("[::{number}]:443")].into_iter().zip(states);
            let own = own.filter(|(_, state)| **state > 0).map(|(address, state)| {
                world.connects(&address, if *state == 1 { Health::Up } else { down(true) });
                address.parse::<std::net::SocketAddr>().unwrap().ip().to_string()
            });
            addresses.push(Vec::from_iter(own).join(" "));
        }
        let named = ["a", "b", "c", "d", "e"].into_iter().zip(&addresses).zip(&clusters);
        let named = Vec::from_iter(named.map(|((name, addresses), (spec, _))| (name, addresses.as_str(), spec.clone())));
        let answer = plan_of(&mut world, &named).answer;
        let (published, client) = (Vec::from_iter(answer.published()), subnet(last, prefix));

        let mut address_count = 0;
        for wants_ipv6 in [false, true] {
            let query = Client { wants_ipv6, draw: last.into() };
            let Some(nearest) = answer.nearest_to(client, &locate, wants_ipv6) else {
                address_count += answer.addresses_for(query).len();
                continue;
            };
            address_count += nearest.addresses_for(query).len();
            prop_assert!(nearest.clusters.iter().all(|cluster| published.contains(cluster)));
            prop_assert!(nearest.scope > 0);
            // A resolver reuses an answer whose scope is longer than the subnet only for that very subnet.
            let scope = subnet(last, nearest.scope);
            let others = (0..=255).map(|last| subnet(last, 32)).filter(|it| scope.contains(it.first()));
            for other in others.chain([scope]).filter(|_| nearest.scope <= prefix) {
                let theirs = answer.nearest_to(other, &locate, wants_ipv6).unwrap();
                prop_assert_eq!(&theirs.clusters, &nearest.clusters, "{} and {}", client, other);
            }
        }
        prop_assert_eq!(address_count == 0, published.is_empty());
    }
}
