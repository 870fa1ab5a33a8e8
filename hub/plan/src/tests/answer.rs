//! Computing an answer from candidates alone, with no DNSRecord or route, as a name server would.

use std::net::IpAddr;

use model::route::HealthCheck;

use super::*;
use crate::answer::{Candidate, Candidates, Client};

fn candidates(clusters: &[(&str, &str, u32)]) -> Candidates {
    let candidate = |&(cluster, target, weight): &(&str, &str, u32)| {
        let (targets, check) = (target.split(' ').map(Into::into).collect(), Some(HealthCheck::default()));
        (cluster.to_owned(), Candidate { targets, check, weight, ..Candidate::default() })
    };
    let clusters = clusters.iter().map(candidate).collect();
    Candidates {
        host: named("shop"),
        clusters,
        last_published: Default::default(),
        last_withdrawn: BTreeMap::new(),
    }
}

fn addresses(candidates: &Candidates, world: &World, wants_ipv6: bool, draw: u64) -> String {
    let addresses = crate::answer::of(candidates, world).addresses_for(Client { wants_ipv6, draw });
    addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn equal_weights_give_every_address_of_the_family() {
    let candidates = candidates(&[("east", "127.0.0.1 ::1", 100), ("west", "127.0.0.2", 100)]);
    assert_eq!(addresses(&candidates, &World::default(), false, 7), "127.0.0.1 127.0.0.2");
    assert_eq!(addresses(&candidates, &World::default(), true, 7), "::1");
}

#[test]
fn unequal_weights_share_the_draws_exactly() {
    let candidates = candidates(&[("east", "127.0.0.1", 25), ("west", "127.0.0.2", 100)]);
    let answers: Vec<String> =
        (0..250).map(|draw| addresses(&candidates, &World::default(), false, draw)).collect();
    let share = |address: &str| answers.iter().filter(|answer| *answer == address).count();
    assert_eq!([share("127.0.0.1"), share("127.0.0.2")], [50, 200]);
}

#[test]
fn the_hubs_last_answer_counts_only_until_the_first_probes_and_look_ups() {
    let mut candidates = candidates(&[("east", "127.0.0.1", 100), ("west", "lb.test", 100)]);
    candidates.last_published.insert("west".into(), [[127, 0, 0, 2].into()].into());
    candidates.last_withdrawn.insert("127.0.0.1:443".into(), "refused".into());
    let mut world = World::default();
    world.connects("127.0.0.1:443", Health::Rising);
    assert_eq!(addresses(&candidates, &world, false, 0), "127.0.0.2");

    world.lookup = Lookup::Answered([[127, 0, 0, 3].into()].into());
    ["127.0.0.1:443", "127.0.0.3:443"].iter().for_each(|address| world.connects(address, Health::Up));
    assert_eq!(addresses(&candidates, &world, false, 0), "127.0.0.1 127.0.0.3");
}

#[test]
fn a_family_falls_to_the_next_cluster_only_when_the_chosen_ones_addresses_of_it_fail() {
    let clusters =
        [("main", "127.0.0.1 ::1", 100), ("next", "127.0.0.2 ::2", 100), ("last", "127.0.0.3", 100)];
    let (mut by_priority, mut by_weight) = (candidates(&clusters), candidates(&clusters[..2]));
    for (cluster, priority) in [("main", 2), ("next", 1)] {
        by_priority.clusters.get_mut(cluster).unwrap().priority = priority;
    }
    by_weight.clusters.get_mut("next").unwrap().weight = 0;
    let mut world = World::default();
    ["127.0.0.1:443", "127.0.0.2:443", "127.0.0.3:443"].iter().for_each(|it| world.connects(it, Health::Up));
    let both =
        |candidates: &Candidates, world: &World| [false, true].map(|v6| addresses(candidates, world, v6, 0));
    assert_eq!(both(&by_priority, &world), ["127.0.0.1", "::1"]);

    // No IPv6 address has ever answered, so the first cluster stays in the answer.
    world.connects("127.0.0.1:443", down(true));
    assert_eq!(both(&by_priority, &world), ["127.0.0.2", "::1"]);
    assert_eq!(both(&by_weight, &world), ["127.0.0.2", "::1"]);
    world.connects("127.0.0.2:443", down(true));
    assert_eq!(both(&by_priority, &world), ["127.0.0.3", "::1"]);

    by_priority.clusters.get_mut("last").unwrap().priority = 3;
    assert_eq!(both(&by_priority, &world), ["127.0.0.3", ""]);
}
