//! A host's records in a form that compares equal whichever provider they were read from.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use fleetgate_shared::{
    host_naming::{Host, Zone},
    ownership::HUB_LABEL,
};
use plan::answer::{health::Target, locations::Location};

use super::geolocation::{self, Alias};

const CHALLENGE_ONLY: &str = ",challenge";

pub type Records = BTreeMap<Key, Set>;
pub type Contents = BTreeMap<Host, Records>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub(super) node: Node,
    pub(super) kind: Kind,
    /// Tells the weighted sets of one name and type apart.
    pub(super) identifier: Option<String>,
}

/// The names that a host takes up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    /// The addresses for some locations. It sorts first, because it must be written before an alias of it.
    Group(Location),
    Host,
    Owner,
    Challenge,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    A,
    Aaaa,
    Txt,
    /// A record that the hub never writes and that cannot coexist with its own, such as a CNAME.
    Obstacle(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub(super) ttl: u32,
    pub(super) weight: Option<u8>,
    /// Addresses, or texts without their quotes.
    pub(super) values: BTreeSet<String>,
    pub(super) check: Option<Check>,
    /// An alias has no TTL and no values.
    pub(super) alias: Option<Alias>,
}

/// A health check of the provider's own.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Check {
    /// A check that matches this probe. It is replaced by an id before the set is compared or written.
    Wanted(Box<Target>),
    Id(String),
}

/// What a provider can do with weights.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Weights {
    /// One record with the addresses of every cluster whose weight is not 0.
    None,
    /// Route 53's weighted records.
    Aws,
    /// Weighted records with health checks. The addresses that are held in reserve get weight 0, which Route 53 serves
    /// only while all others fail.
    #[value(skip)]
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only Route 53 has health checks"))]
    AwsChecked,
}

impl Node {
    fn prefix(self) -> String {
        match self {
            Self::Group(location) => format!("{}._fleetgate.", geolocation::label(location)),
            Self::Host => String::new(),
            Self::Owner => "_fleetgate.".into(),
            Self::Challenge => "_acme-challenge.".into(),
        }
    }

    /// The DNS name, without the final dot.
    pub(super) fn name(self, host: &Host) -> String {
        format!("{}{host}", self.prefix())
    }
}

impl Key {
    pub(super) const OWNER: Self = Self::plain(Node::Owner, Kind::Txt);
    pub(super) const CHALLENGE: Self = Self::plain(Node::Challenge, Kind::Txt);

    pub(super) const fn plain(node: Node, kind: Kind) -> Self {
        Self { node, kind, identifier: None }
    }

    /// Finds the host and key that a record belongs to. `None` for a record that affects no host, such as an MX.
    pub(super) fn locate(zone: &Zone, name: &str, record_type: &str) -> Option<(Host, Self)> {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        let group = name.split_once("._fleetgate.").and_then(|(label, _)| geolocation::labelled(label));
        let (host, node) = [Node::Owner, Node::Challenge, Node::Host]
            .into_iter()
            .chain(group.map(Node::Group))
            .find_map(|node| Some((zone.host(name.strip_prefix(&node.prefix())?)?, node)))?;
        let kind = match (node, record_type) {
            (Node::Host | Node::Group(_), "A") => Kind::A,
            (Node::Host | Node::Group(_), "AAAA") => Kind::Aaaa,
            (Node::Owner | Node::Challenge, "TXT") => Kind::Txt,
            // These are the zone's own name servers, not a delegation.
            (Node::Host, "NS") if name == zone.as_str() => return None,
            (_, "CNAME" | "NS") | (Node::Host, "DNAME") => Kind::Obstacle(record_type.into()),
            _ => return None,
        };
        Some((host, Self::plain(node, kind)))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
            Self::Txt => "TXT",
            Self::Obstacle(what) => what,
        })
    }
}

/// The names between the host and the zone's apex, without either.
pub(super) fn ancestors(zone: &Zone, host: &Host) -> Vec<Host> {
    zone.hosts_above(host).filter_map(|name| zone.host(name)).collect()
}

/// The text of the ownership record.
pub(super) fn mark(hub: &str) -> String {
    format!("{HUB_LABEL}={hub}")
}

/// The text of an ownership record that claims the host's challenge, and not its addresses.
pub(super) fn challenge_mark(hub: &str) -> String {
    format!("{}{CHALLENGE_ONLY}", mark(hub))
}

pub(super) fn claims_challenge_only(records: &Records) -> bool {
    records.get(&Key::OWNER).is_some_and(|set| set.values.iter().all(|text| text.ends_with(CHALLENGE_ONLY)))
}

pub(super) fn challenges(records: &Records) -> BTreeSet<String> {
    records.get(&Key::CHALLENGE).map(|set| set.values.clone()).unwrap_or_default()
}

pub(super) fn has_addresses(records: &Records) -> bool {
    records.keys().any(|key| matches!(key.kind, Kind::A | Kind::Aaaa))
}

pub(super) fn addresses(records: &Records) -> BTreeSet<&String> {
    let sets = records.iter().filter(|(key, _)| matches!(key.kind, Kind::A | Kind::Aaaa));
    // With health checks, a withdrawn address stays as a reserve of weight 0.
    sets.filter(|(_, set)| set.weight != Some(0)).flat_map(|(_, set)| &set.values).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_records_that_bear_on_a_host_are_located() {
        let locate = |name, record_type| Key::locate(&"zone.test".parse().unwrap(), name, record_type);
        let (host, key) = locate("_ACME-challenge.Shop.zone.test.", "TXT").unwrap();
        assert_eq!((host.as_str(), key), ("shop.zone.test", Key::CHALLENGE));
        for location in [Location::Default, Location::Continent("NA"), Location::Country("NA")] {
            let (_, key) =
                Key::locate(&"zone.test".parse().unwrap(), &Node::Group(location).name(&host), "A").unwrap();
            assert_eq!(key.node, Node::Group(location));
        }
        for name in ["zone.test", "a.shop.zone.test"] {
            let host = "zone.test".parse::<Zone>().unwrap().host(name).unwrap();
            for key in [Key::OWNER, Key::CHALLENGE, Key::plain(Node::Host, Kind::A)] {
                let located =
                    Key::locate(&"zone.test".parse().unwrap(), &key.node.name(&host), &key.kind.to_string());
                assert_eq!(located, Some((host.clone(), key)));
            }
        }
        for (name, record_type) in [
            ("shop.zone.test", "MX"),
            ("shop.zone.test", "TXT"),
            ("zone.test", "SOA"),
            ("zone.test", "MX"),
            ("zone.test", "TXT"),
            ("_dmarc.zone.test", "TXT"),
            ("*.zone.test", "A"),
            ("uk._fleetgate.shop.zone.test", "A"),
            ("zone.test", "NS"),
            ("shop.other.test", "A"),
        ] {
            assert_eq!(locate(name, record_type), None, "{name} {record_type}");
        }
    }
}
