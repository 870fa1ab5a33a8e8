//! The records that a provider should hold for a host.

use std::{collections::BTreeSet, net::IpAddr};

use fleetgate_shared::{digest, host_naming::Host, ownership::HubId};
use plan::{
    Plan,
    answer::{health::Target, locations::Location, nearest::Published},
};

use super::{
    geolocation::{self, Alias},
    records::{Check, Key, Kind, Node, Records, Set, Weights, challenge_mark, mark},
};

/// Route 53's limits on weighted records.
const MAX_WEIGHT: f64 = 255.0;
const MAX_SHARES: usize = 100;
const MAX_IDENTIFIER: usize = 128;

/// How a provider is to write addresses.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) ttl: u32,
    /// A host's own TTL is raised to this.
    pub(super) least_ttl: u32,
    pub(super) weights: Weights,
    pub(super) has_geolocation: bool,
}

pub(super) fn records(host: &Host, plan: &Plan, hub: &HubId, style: Style) -> Records {
    let mut records = Records::new();
    let layout = style.has_geolocation.then(|| plan.answer.layout()).flatten();
    let (ipv4, ipv6) = layout.map(|layout| (layout.ipv4, layout.ipv6)).unwrap_or_default();
    for (kind, groups) in [(Kind::A, ipv4), (Kind::Aaaa, ipv6)] {
        let at = |node| Key::plain(node, kind.clone());
        if groups.len() < 2 {
            records.extend(addresses(host, plan, plan.answer.published(), at(Node::Host), style));
            continue;
        }
        for group in groups {
            let Some(&first) = group.locations.first() else { continue };
            records.extend(addresses(host, plan, group.clusters.into_iter(), at(Node::Group(first)), style));
            records.extend(group.locations.into_iter().map(|location| {
                let identifier = Some(format!("{}/{kind}/{}", geolocation::label(location), host.label()));
                let alias = Some(Alias { location, group: first, follows_health: true });
                (Key { identifier, ..at(Node::Host) }, Set { alias, ..Set::default() })
            }));
        }
    }
    if !plan.challenges.is_empty() {
        records.insert(Key::CHALLENGE, style.plain(plan.challenges.clone()));
    }
    if !records.is_empty() {
        records.insert(Key::OWNER, style.plain([mark(&hub.0)].into()));
    }
    records
}

/// Only the challenges for the zone's wildcard, under an ownership record that leaves the apex's addresses to others.
/// Publishing the apex host's own challenges would let a namespace get a certificate for someone else's site.
pub(super) fn wildcard_challenges(mut records: Records, plan: &Plan, hub: &HubId) -> Records {
    let Some(mut challenge) = records.remove(&Key::CHALLENGE) else { return Records::new() };
    challenge.values.retain(|value| plan.wildcard_challenges.contains(value));
    if challenge.values.is_empty() {
        return Records::new();
    }
    let owner = Set { values: [challenge_mark(&hub.0)].into(), ..challenge.clone() };
    [(Key::OWNER, owner), (Key::CHALLENGE, challenge)].into()
}

impl Style {
    fn plain(self, values: BTreeSet<String>) -> Set {
        Set { ttl: self.ttl, values, ..Set::default() }
    }
}

/// The sets of one name and type.
fn addresses<'a>(
    host: &Host,
    plan: &Plan,
    clusters: impl Iterator<Item = Published<'a>>,
    key: Key,
    style: Style,
) -> Records {
    let style = Style { ttl: plan.answer.ttl.unwrap_or(style.ttl).max(style.least_ttl), ..style };
    let of_family = |address: &IpAddr| address.is_ipv4() == (key.kind == Kind::A);
    let (mut shares, is_checked) = (shares(clusters, of_family), style.weights == Weights::AwsChecked);
    // A family with reserves alone stays empty, or they would get all of its clients.
    if shares.is_empty() {
        return Records::new();
    }
    if is_checked {
        // Published clusters have weight 0 only if all do. They must still come before the reserves.
        shares.iter_mut().filter(|share| share.weight == 0.0).for_each(|share| share.weight = 1.0);
    }
    // Only the default has reserves, so that a location whose clusters fail gets the other published ones first.
    if is_checked && matches!(key.node, Node::Host | Node::Group(Location::Default)) {
        let reserves = plan.answer.reserves.iter().filter(|(_, address)| of_family(address));
        shares.extend(reserves.map(|(cluster, address)| Share {
            cluster: cluster.clone(),
            address: *address,
            weight: 0.0,
        }));
    }
    if style.weights == Weights::None {
        let idle = shares.iter().all(|share| share.weight == 0.0);
        let used = shares.iter().filter(|share| idle || share.weight > 0.0);
        return [(key, style.plain(used.map(|share| share.address.to_string()).collect()))].into();
    }
    // Use weighted records even for one cluster, since a simple record cannot be changed into a weighted one.
    let weighted = fit(shares).map(|(share, weight)| {
        let check = is_checked.then(|| check_of(plan, share.address)).flatten();
        let set = Set { weight: Some(weight), check, ..style.plain([share.address.to_string()].into()) };
        (Key { identifier: Some(share.identifier(host, key.node)), ..key.clone() }, set)
    });
    weighted.collect()
}

/// One address with its part of its cluster's weight. A weighted record holds one value.
struct Share {
    cluster: String,
    address: IpAddr,
    weight: f64,
}

impl Share {
    /// Unique in the whole zone. Route 53 does not need that, but its emulators do.
    fn identifier(&self, host: &Host, node: Node) -> String {
        let mut name = format!("{}/{}/{}", self.cluster, self.address, host.label());
        if let Node::Group(location) = node {
            name = format!("{name}/{}", geolocation::label(location));
        }
        if name.len() > MAX_IDENTIFIER { digest::of(&[name.as_bytes()]) } else { name }
    }
}

fn shares<'a>(
    clusters: impl Iterator<Item = Published<'a>>,
    of_family: impl Fn(&IpAddr) -> bool,
) -> Vec<Share> {
    let mut shares = Vec::new();
    for (cluster, addresses, weight) in clusters {
        let addresses: Vec<IpAddr> = addresses.iter().copied().filter(&of_family).collect();
        let weight = f64::from(weight) / addresses.len() as f64;
        shares.extend(addresses.iter().map(|&address| Share { cluster: cluster.into(), address, weight }));
    }
    shares
}

/// The probe that decides on this address: its HTTP probe if it has one. Of two TCP probes the later one decides, since
/// the earlier only watches whether port 443 has opened.
fn check_of(plan: &Plan, address: IpAddr) -> Option<Check> {
    let probes = plan.answer.targets.iter().filter(|target| target.address.ip() == address);
    let Target { address, request, .. } = probes.max_by_key(|target| target.request.is_some())?;
    Some(Check::Wanted(Box::new(Target::new(*address, request.clone()))))
}

/// Fits the shares into Route 53's limits. It keeps the heaviest, and scales the weights only if it must. A weight
/// above 0 is never rounded to 0.
fn fit(mut shares: Vec<Share>) -> impl Iterator<Item = (Share, u8)> {
    shares.sort_by(|one, other| other.weight.total_cmp(&one.weight));
    shares.truncate(MAX_SHARES);
    let heaviest = shares.first().map_or(0.0, |share| share.weight);
    let fits = heaviest <= MAX_WEIGHT && shares.iter().all(|share| share.weight.fract() == 0.0);
    let scale = if fits { 1.0 } else { MAX_WEIGHT / heaviest };
    shares.into_iter().map(move |share| {
        let weight = ((share.weight * scale).round() as u8).max(u8::from(share.weight > 0.0));
        (share, weight)
    })
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::{api::Families, host_naming::Zone};
    use plan::answer::{Answer, Standing, health::Target, nearest::Placement};
    use serde_json::json;

    use super::*;
    use crate::dns::provider::records::challenges;

    fn host() -> Host {
        "zone.test".parse::<Zone>().unwrap().host("shop.zone.test").unwrap()
    }

    fn wanted(plan: &Plan, hub: &HubId, ttl: u32, weights: Weights) -> Records {
        records(&host(), plan, hub, Style { ttl, least_ttl: 0, weights, has_geolocation: false })
    }

    /// Each cluster has a weight and a number of addresses.
    fn addresses(clusters: &[(u32, u8)], weights: Weights) -> Vec<(Key, Set)> {
        let standings = clusters.iter().zip(0..).map(|(&(weight, count), number): (_, u8)| {
            let addresses = (1..=count).map(|last| IpAddr::from([127, 0, number, last])).collect();
            (format!("c{number:03}"), Standing::Published { addresses, weight })
        });
        let plan = Plan {
            answer: Answer { standings: standings.collect(), ..Answer::default() },
            ..Plan::default()
        };
        wanted(&plan, &HubId("us".into()), 10, weights)
            .into_iter()
            .filter(|(key, _)| key.kind == Kind::A)
            .collect()
    }

    fn weighed(clusters: &[(u32, u8)]) -> Vec<u8> {
        addresses(clusters, Weights::Aws).iter().map(|(_, set)| set.weight.unwrap()).collect()
    }

    #[test]
    fn weights_are_kept_if_they_fit_and_otherwise_scaled() {
        assert_eq!(weighed(&[(80, 1), (20, 1), (0, 1)]), [80, 20, 0]);
        assert_eq!(weighed(&[(8000, 1), (2000, 1), (1, 1), (0, 1)]), [255, 64, 1, 0]);
        assert_eq!(weighed(&[(0, 1), (0, 2)]), [0, 0, 0]);
        assert_eq!(weighed(&[(1_000_000, 1), (1, 2)]), [255, 1, 1]);
    }

    #[test]
    fn a_hosts_own_ttl_is_that_of_its_addresses_alone() {
        let east = Standing::Published { addresses: [IpAddr::from([127, 0, 0, 1])].into(), weight: 1 };
        let answer = Answer {
            standings: [("east".into(), east)].into_iter().collect(),
            ttl: Some(42),
            ..Answer::default()
        };
        let plan = Plan { answer, ..Plan::default() };
        for weights in [Weights::None, Weights::Aws] {
            for (key, set) in wanted(&plan, &HubId("us".into()), 10, weights) {
                assert_eq!(set.ttl, if key.kind == Kind::A { 42 } else { 10 });
            }
        }
        for (ttl, expected) in [(10, 42), (60, 60)] {
            let style = Style { ttl, least_ttl: ttl, weights: Weights::None, has_geolocation: false };
            let written = records(&host(), &plan, &HubId("us".into()), style);
            assert_eq!(written[&Key::plain(Node::Host, Kind::A)].ttl, expected);
        }
    }

    #[test]
    fn a_clusters_addresses_share_its_weight() {
        assert_eq!(weighed(&[(100, 1), (100, 2)]), [100, 50, 50]);
        assert_eq!(weighed(&[(1, 1), (1, 3)]), [255, 85, 85, 85]);
    }

    #[test]
    fn of_more_than_a_hundred_addresses_the_heaviest_are_kept() {
        let clusters: Vec<(u32, u8)> = (1..=120).map(|weight| (weight, 1)).collect();
        assert_eq!(weighed(&clusters), (21..=120).collect::<Vec<u8>>());
    }

    #[test]
    fn without_weights_a_cluster_of_weight_zero_is_left_out_unless_all_are() {
        let values = |clusters| Vec::from_iter(addresses(clusters, Weights::None).remove(0).1.values);
        assert_eq!(values(&[(80, 1), (0, 1), (20, 1)]), ["127.0.0.1", "127.0.2.1"]);
        assert_eq!(values(&[(0, 1), (0, 1)]), ["127.0.0.1", "127.0.1.1"]);
    }

    #[test]
    fn with_checks_reserves_follow_even_weightless_clusters_and_open_no_family() {
        let [east, west, six]: [IpAddr; 3] = ["127.0.0.1", "127.0.0.2", "::1"].map(|it| it.parse().unwrap());
        let probe = |address, port| Target::new((address, port).into(), None);
        let answer = Answer {
            standings: [("east".into(), Standing::Published { addresses: [east].into(), weight: 0 })]
                .into_iter()
                .collect(),
            reserves: vec![("west".into(), west), ("west".into(), six)],
            targets: vec![probe(west, 443), probe(west, 80), probe(six, 443)],
            ..Answer::default()
        };
        let plan = Plan { answer, ..Plan::default() };
        let sets = |weights| {
            let weighted = wanted(&plan, &HubId("us".into()), 10, weights).into_values();
            Vec::from_iter(weighted.filter_map(|set| Some((set.weight?, set.check))))
        };
        let check = Check::Wanted(Box::new(probe(west, 80)));
        assert_eq!(sets(Weights::AwsChecked), [(1, None), (0, Some(check))]);
        assert_eq!(sets(Weights::Aws), [(0, None)]);
    }

    #[test]
    fn a_challenge_is_published_and_owned_before_there_is_an_address() {
        let hub = HubId("us".into());
        assert_eq!(wanted(&Plan::default(), &hub, 10, Weights::Aws), Records::new());
        let plan = Plan { challenges: ["proof".to_owned()].into(), ..Plan::default() };
        let records = wanted(&plan, &hub, 10, Weights::Aws);
        assert_eq!(Vec::from_iter(records.keys()), [&Key::OWNER, &Key::CHALLENGE]);
        assert_eq!(challenges(&records), plan.challenges);
    }

    #[test]
    fn each_location_is_an_alias_of_its_nearest_clusters_and_only_the_default_has_reserves() {
        let mut answer =
            Answer { reserves: vec![("spare".into(), [127, 0, 0, 9].into())], ..Answer::default() };
        let europe = json!({"continents": ["EU"], "countries": ["TR"]});
        for (name, last, weight, clients) in
            [("a", 1, 900, europe.clone()), ("b", 2, 1, europe), ("c", 3, 100, json!(null))]
        {
            let addresses = [[127, 0, 0, last].into()].into();
            answer.standings.insert(name.into(), Standing::Published { addresses, weight });
            let clients = serde_json::from_value(clients).unwrap();
            answer.placements.insert(name.into(), Placement { clients, families: Families::All });
        }
        let (plan, hub) = (Plan { answer, ..Plan::default() }, HubId("us".into()));
        let style = Style { ttl: 10, least_ttl: 0, weights: Weights::AwsChecked, has_geolocation: true };

        let sets = records(&host(), &plan, &hub, style).into_iter().filter_map(|(key, set)| {
            let content =
                set.alias.map(|it| geolocation::label(it.group)).or(set.weight.map(|it| it.to_string()));
            Some(format!("{} {}", key.identifier?, content?))
        });

        let expected = [
            "a/127.0.0.1/shop/all 255",
            "b/127.0.0.2/shop/all 1",
            "c/127.0.0.3/shop/all 28",
            "spare/127.0.0.9/shop/all 0",
            "a/127.0.0.1/shop/c-eu 255",
            "b/127.0.0.2/shop/c-eu 1",
            "all/A/shop all",
            "c-eu/A/shop c-eu",
            "tr/A/shop c-eu",
        ];
        assert_eq!(Vec::from_iter(sets), expected);
        assert!(
            wanted(&plan, &hub, 10, Weights::Aws)
                .keys()
                .all(|key| matches!(key.node, Node::Host | Node::Owner))
        );
    }
}
