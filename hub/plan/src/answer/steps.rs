//! Narrows a host's candidates down to those in its answer, in the steps of docs/traffic.md.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use super::{Answer, Candidates, Observations, Standing, addresses, health, nearest, rank};

/// Each cluster's addresses that do not fail, but have never answered a probe either.
type Silent<'a> = BTreeMap<&'a str, Vec<SocketAddr>>;

/// How likely a cluster is to answer a request, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Failing,
    Unknown,
    Good,
}

pub fn of(candidates: &Candidates, observed: &dyn Observations) -> Answer {
    let mut answer = Answer::default();
    let silent = withdraw_drained_and_failing(candidates, observed, &mut answer);
    withdraw_last_resorts(candidates, &silent, &mut answer);
    withdraw_never_answered(candidates, &silent, &mut answer);
    health::fail_open(&mut answer);
    let chosen = rank::keep_best(candidates, &mut answer);
    answer.ttl = candidates.clusters.values().filter_map(|candidate| candidate.steering.ttl).min();
    keep_reserves(&mut answer);
    answer.placements = nearest::placements(candidates, &chosen, &answer);
    answer.targets.shrink_to_fit();
    answer
}

fn withdraw_drained_and_failing<'a>(
    candidates: &'a Candidates,
    observed: &dyn Observations,
    answer: &mut Answer,
) -> Silent<'a> {
    let mut silent = Silent::new();
    for (cluster, candidate) in &candidates.clusters {
        let addresses =
            addresses::resolve(&candidate.targets, candidates.last_published.get(cluster), observed, answer);
        let others = answer.targets.len();
        // A drained cluster is probed too, so that its health is known when it comes back.
        let (remaining, never_answered) = match &candidate.check {
            Some(check) => {
                health::not_failing(candidates, observed, &candidate.targets, &addresses, check, answer)
            }
            None => (addresses.clone(), Vec::new()),
        };
        let passing = if remaining.is_empty() { &addresses } else { &remaining };
        if health::awaits_http(&answer.targets[others..], passing, observed) {
            answer.untried.insert(cluster.clone());
        }
        answer.reserves.extend(addresses.iter().map(|address| (cluster.clone(), *address)));
        let weight = candidate.weight;
        let is_proven = remaining.len() > never_answered.len();
        let standing = match (addresses.is_empty(), remaining.is_empty()) {
            (true, _) => Standing::NoAddress,
            (false, true) => Standing::Unhealthy { addresses, weight },
            (false, false) => Standing::Published { addresses: remaining, weight },
        };
        if !is_proven {
            let unproven = match &standing {
                Standing::Published { addresses, .. } => Standing::NeverAnswered(addresses.clone()),
                failing => failing.clone(),
            };
            answer.unproven.insert(cluster.clone(), unproven);
        }
        answer
            .standings
            .insert(cluster.clone(), if candidate.is_drained { Standing::Drained } else { standing });
        silent.insert(cluster, never_answered);
    }
    silent
}

/// Withdraws the flawed clusters, but only if a cluster without a flaw can take over.
fn withdraw_last_resorts(candidates: &Candidates, silent: &Silent<'_>, answer: &mut Answer) {
    let prospect = |cluster: &str| match answer.standings.get(cluster)? {
        Standing::Published { addresses, .. } if addresses.len() > silent.get(cluster)?.len() => {
            Some(Prospect::Good)
        }
        Standing::Published { .. } => Some(Prospect::Unknown),
        Standing::Unhealthy { .. } => Some(Prospect::Failing),
        _ => None,
    };
    let flawed_is_up = candidates.clusters.values().any(|it| it.flaw.is_some() && it.no_endpoints.is_none());
    let best = |flawed: bool| {
        let those = candidates.clusters.iter().filter(|(_, candidate)| candidate.flaw.is_some() == flawed);
        // A cluster with no ready endpoint takes nothing over from one that has some.
        let those =
            those.filter(|(_, candidate)| flawed || !flawed_is_up || candidate.no_endpoints.is_none());
        those.filter_map(|(cluster, _)| prospect(cluster)).max()
    };
    let (sound, flawed) = (best(false), best(true));
    // If the best cluster without a flaw has never answered a probe, it takes over only from a last resort
    // that has never answered either.
    answer.has_sound_cluster =
        sound == Some(Prospect::Good) || (sound == Some(Prospect::Unknown) && flawed == sound);
    for (cluster, candidate) in &candidates.clusters {
        if let Some(flaw) = candidate.flaw.as_ref().filter(|_| answer.has_sound_cluster) {
            answer.standings.insert(cluster.clone(), Standing::Flawed(flaw.clone()));
        }
    }
}

/// Withdraws an address that has never answered a probe, but only if another of its IP family passes. It may
/// just be firewalled from the hub.
fn withdraw_never_answered(candidates: &Candidates, silent: &Silent<'_>, answer: &mut Answer) {
    let silent = |cluster: &str| silent.get(cluster).into_iter().flatten();
    let is_probed = |cluster: &str| candidates.clusters.get(cluster).is_some_and(|it| it.check.is_some());
    let mut passing_families: BTreeSet<bool> = BTreeSet::new();
    for (cluster, addresses, _) in answer.published().filter(|(cluster, ..)| is_probed(cluster)) {
        let has_answered = |ip: &&IpAddr| silent(cluster).all(|address| address.ip() != **ip);
        passing_families.extend(addresses.iter().filter(has_answered).map(IpAddr::is_ipv6));
    }
    answer.is_unconfirmed =
        passing_families.is_empty() && answer.published().all(|(cluster, ..)| is_probed(cluster));
    for (cluster, standing) in &mut answer.standings {
        let Standing::Published { addresses, .. } = standing else { continue };
        let outdone = silent(cluster).filter(|address| passing_families.contains(&address.is_ipv6()));
        answer.never_answered.extend(outdone.clone());
        let outdone: BTreeSet<IpAddr> = outdone.map(SocketAddr::ip).collect();
        addresses.retain(|ip| !outdone.contains(ip));
        if addresses.is_empty() {
            *standing = Standing::NeverAnswered(outdone);
        }
    }
}

/// Narrows `reserves` down from all of the candidates' addresses.
fn keep_reserves(Answer { reserves, standings, .. }: &mut Answer) {
    reserves.retain(|(cluster, address)| match standings.get(cluster) {
        Some(Standing::Published { addresses, .. }) => !addresses.contains(address),
        Some(Standing::Drained | Standing::Flawed(_)) => false,
        _ => true,
    });
    reserves.shrink_to_fit();
}
