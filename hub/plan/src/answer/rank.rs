//! Chooses among the clusters that pass their probes, by endpoints, the routes' own steering, priority and weight.

use std::{collections::BTreeSet, net::IpAddr};

use model::steering::FULL_WEIGHT;

use super::{Answer, Candidate, Candidates, Standing};

/// Each field is one step. Keeping the highest rank takes the steps in order, and skips one that would leave nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_endpoints: bool,
    wants_traffic: bool,
    priority: i32,
    cluster_has_weight: bool,
    /// Decides only among copies of which none wants traffic: a standby then comes before a weight of 0.
    copy_has_weight: bool,
}

impl Rank {
    fn of(candidate: &Candidate) -> Self {
        let copy_has_weight = candidate.steering.percent() > 0;
        Self {
            has_endpoints: candidate.no_endpoints.is_none(),
            wants_traffic: copy_has_weight && !candidate.steering.standby,
            priority: candidate.priority,
            cluster_has_weight: candidate.weight > 0,
            copy_has_weight,
        }
    }

    /// Why a candidate of this rank gives way to the `best`.
    fn standing(self, best: Self, candidate: &Candidate) -> Standing {
        match &candidate.no_endpoints {
            Some(cause) if best.has_endpoints => Standing::NoEndpoints(cause.clone()),
            _ if self.wants_traffic != best.wants_traffic && self.copy_has_weight => Standing::OwnStandby,
            _ if self.wants_traffic != best.wants_traffic => Standing::OwnNoWeight,
            _ if self.priority != best.priority => Standing::Standby,
            _ if self.cluster_has_weight != best.cluster_has_weight => Standing::NoWeight,
            _ => Standing::OwnNoWeight,
        }
    }
}

/// Both IP families are judged together, or a standby would get all the clients of a family that only it has.
/// Returns the clusters that were chosen for both.
pub(super) fn keep_best(candidates: &Candidates, answer: &mut Answer) -> BTreeSet<String> {
    let passing = answer.published().filter_map(|(cluster, addresses, _)| {
        let (cluster, candidate) =
            candidates.clusters.get_indexed(candidates.clusters.find_index(cluster).ok()?)?;
        Some((cluster, candidate, addresses.clone()))
    });
    let mut passing: Vec<(&String, &Candidate, BTreeSet<IpAddr>)> = passing.collect();
    let Some(best) = passing.iter().map(|(_, candidate, _)| Rank::of(candidate)).max() else {
        return BTreeSet::new();
    };
    for (cluster, candidate, _) in passing.iter().filter(|(_, candidate, _)| Rank::of(candidate) < best) {
        answer.standings.insert((*cluster).clone(), Rank::of(candidate).standing(best, candidate));
    }
    let chosen = answer.published().map(|(cluster, ..)| cluster.into()).collect();
    // A client that has both families is better off with one of them missing than with one that answers 503.
    passing.retain(|(_, candidate, _)| Rank::of(candidate).has_endpoints == best.has_endpoints);
    hand_over_failed_family(passing, answer);
    weigh(candidates, answer);
    chosen
}

/// If the chosen clusters have addresses of one IP family and none of those is left, the next clusters serve that
/// family alone. A family that the chosen ones never had stays empty.
fn hand_over_failed_family(mut passing: Vec<(&String, &Candidate, BTreeSet<IpAddr>)>, answer: &mut Answer) {
    let is_empty =
        |is_ipv6: bool| answer.published().flat_map(|(_, left, _)| left).all(|ip| ip.is_ipv6() != is_ipv6);
    let mut of_chosen = answer.reserves.iter().filter(|(cluster, _)| answer.is_published(cluster));
    let Some(is_ipv6) = of_chosen.find_map(|(_, ip)| is_empty(ip.is_ipv6()).then(|| ip.is_ipv6())) else {
        return;
    };
    passing.retain_mut(|(.., addresses)| {
        addresses.retain(|ip| ip.is_ipv6() == is_ipv6);
        !addresses.is_empty()
    });
    let best = passing.iter().map(|(_, candidate, _)| Rank::of(candidate)).max();
    for (cluster, candidate, addresses) in passing {
        if Some(Rank::of(candidate)) == best {
            answer
                .standings
                .insert(cluster.clone(), Standing::Published { addresses, weight: candidate.weight });
        }
    }
}

/// Gives each published copy its percentage of its cluster's weight. If that leaves a fraction, all weights are
/// multiplied alike, by as little as makes them whole.
fn weigh(candidates: &Candidates, answer: &mut Answer) {
    let hundredths = |cluster: &str, weight: u32| {
        let percent = candidates.clusters.get(cluster).map_or(0, |it| it.steering.percent().min(FULL_WEIGHT));
        // A copy of weight 0 is published only beside others of weight 0, and their clusters' weights then decide.
        weight.saturating_mul(if percent == 0 { FULL_WEIGHT } else { percent })
    };
    let is_whole = |unit: &u32| {
        FULL_WEIGHT.is_multiple_of(*unit)
            && answer
                .published()
                .all(|(cluster, _, weight)| hundredths(cluster, weight).is_multiple_of(*unit))
    };
    let unit = (1..=FULL_WEIGHT).rev().find(is_whole).unwrap_or(1);
    for (cluster, standing) in &mut answer.standings {
        if let Standing::Published { weight, .. } = standing {
            *weight = hundredths(cluster, *weight) / unit;
        }
    }
}
