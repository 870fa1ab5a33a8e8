//! The last step of docs/traffic.md, which runs for each query: of the published clusters, keep the nearest.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use model::{
    api::{Clients, Families, NearestNote},
    cidr::Cidr,
    geography::Region,
};

use super::{Answer, Candidates};

/// A cluster's name, addresses and weight.
pub type Published<'a> = (&'a str, &'a BTreeSet<IpAddr>, u32);

/// Finds an address's region, and the prefix length of a range around it that lies wholly in that region.
pub type Locate<'a> = &'a dyn Fn(IpAddr) -> (Region, u8);

/// What this step needs to know of a published cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub clients: Option<Arc<Clients>>,
    pub families: Families,
}

/// How a cluster matches a client, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Unmatched,
    Continent,
    Country,
    /// With the network's prefix length.
    Network(u8),
}

/// The clusters that serve one client for one IP family.
#[derive(Debug)]
pub struct Nearest<'a> {
    /// Empty if the nearest clusters have no address of the family.
    pub clusters: Vec<Published<'a>>,
    pub closeness: Closeness,
    /// Every client that shares so many leading bits with this one gets the same clusters. It is longer than the
    /// client's own prefix if that was too short to tell.
    pub scope: u8,
}

/// `chosen` are the clusters that serve both IP families together. Any other that is published stands in for one.
pub(super) fn placements(
    candidates: &Candidates,
    chosen: &BTreeSet<String>,
    answer: &Answer,
) -> BTreeMap<String, Placement> {
    let clients = |cluster: &str| candidates.clusters.get(cluster)?.clients.as_ref();
    let Some(first) = chosen.first().map(|cluster| clients(cluster)) else { return BTreeMap::new() };
    if answer.published().all(|(cluster, ..)| clients(cluster) == first) {
        return BTreeMap::new();
    }
    let withdrawn: BTreeSet<(&str, bool)> =
        answer.reserves.iter().map(|(cluster, address)| (cluster.as_str(), address.is_ipv6())).collect();
    let place = |published: Published<'_>| {
        let cluster = published.0;
        let has_failed = |is_ipv6| withdrawn.contains(&(cluster, is_ipv6)) && !serves(&published, is_ipv6);
        let families = match (chosen.contains(cluster), has_failed(false) || has_failed(true)) {
            (false, _) => Families::StandIn,
            (true, true) => Families::OneFailed,
            (true, false) => Families::All,
        };
        (cluster.to_owned(), Placement { clients: clients(cluster).cloned(), families })
    };
    answer.published().map(place).collect()
}

pub(super) fn serves((_, addresses, _): &Published<'_>, ipv6: bool) -> bool {
    addresses.iter().any(|address| address.is_ipv6() == ipv6)
}

impl Answer {
    /// `None` if every client gets the same for this IP family. `locate` is called only if no network decides.
    pub fn nearest_to(&self, client: Cidr, locate: Locate<'_>, wants_ipv6: bool) -> Option<Nearest<'_>> {
        if self.placements.is_empty() || !self.published().any(|it| serves(&it, wants_ipv6)) {
            return None;
        }
        let located = OnceCell::new();
        let region = || *located.get_or_init(|| locate(client.first()));
        let mut nearest = self.narrow(Some(client), &region, wants_ipv6);
        // A resolver takes scope 0 to cover all clients, even those of the other IP family.
        nearest.scope = nearest.scope.max(1);
        Some(nearest)
    }

    /// Chooses clusters for both families together. The next nearest get a family only if it has failed in those.
    pub(super) fn narrow(
        &self,
        client: Option<Cidr>,
        region: &dyn Fn() -> (Region, u8),
        wants_ipv6: bool,
    ) -> Nearest<'_> {
        let placed =
            || self.published().map(|published| Ranked::new(published, self.placements.get(published.0)));
        let mut regular: Vec<Ranked<'_>> = placed().filter(|it| !it.is(Families::StandIn)).collect();
        let (closeness, scope) = keep_closest(&mut regular, client, region);
        let has_failed = regular.iter().any(|it| it.is(Families::OneFailed));
        let of_family = |it: &Ranked<'_>| serves(&it.published, wants_ipv6);
        regular.retain(of_family);
        if !regular.is_empty() || !has_failed {
            return Nearest { clusters: regular.iter().map(|it| it.published).collect(), closeness, scope };
        }
        let mut next = placed().filter(of_family).collect();
        let (closeness, wider) = keep_closest(&mut next, client, region);
        Nearest { clusters: next.iter().map(|it| it.published).collect(), closeness, scope: scope.max(wider) }
    }

    /// The `spec.clients` of each published cluster that has any. Empty if every client gets the same clusters.
    pub(super) fn clients(&self) -> impl Iterator<Item = &Clients> {
        self.placements.values().filter_map(|placement| placement.clients.as_deref())
    }

    pub(crate) fn nearest_notes(&self) -> Vec<NearestNote> {
        let note = |(cluster, placement): (&String, &Placement)| NearestNote {
            cluster: cluster.clone(),
            clients: placement.clients.as_deref().map(Clients::summary),
            families: placement.families,
        };
        self.placements.iter().map(note).collect()
    }
}

struct Ranked<'a> {
    published: Published<'a>,
    placement: Option<&'a Placement>,
    closeness: Closeness,
}

impl<'a> Ranked<'a> {
    fn new(published: Published<'a>, placement: Option<&'a Placement>) -> Self {
        Self { published, placement, closeness: Closeness::Unmatched }
    }

    fn is(&self, families: Families) -> bool {
        self.placement.is_some_and(|it| it.families == families)
    }

    fn clients(&self) -> Option<&'a Clients> {
        self.placement?.clients.as_deref()
    }
}

/// Returns how close the clusters that it keeps are, and the scope.
fn keep_closest(
    clusters: &mut Vec<Ranked<'_>>,
    client: Option<Cidr>,
    region: &dyn Fn() -> (Region, u8),
) -> (Closeness, u8) {
    let mut scope = 0;
    for cluster in clusters.iter_mut() {
        if let Some((clients, client)) = cluster.clients().zip(client) {
            cluster.closeness = by_network(clients, client, &mut scope);
        }
    }
    if clusters.iter().all(|it| it.closeness == Closeness::Unmatched)
        && clusters.iter().filter_map(Ranked::clients).any(Clients::has_regions)
    {
        let (region, prefix) = region();
        scope = scope.max(prefix);
        for cluster in clusters.iter_mut() {
            cluster.closeness = cluster.clients().map_or(Closeness::Unmatched, |it| by_region(it, region));
        }
    }
    let closeness = clusters.iter().map(|it| it.closeness).max().unwrap_or(Closeness::Unmatched);
    clusters.retain(|it| it.closeness == closeness);
    (closeness, scope)
}

/// Raises `scope` until each network either holds all of the scope's addresses or none. A network that misses the
/// client counts too, or a resolver would give this answer to that network's clients.
fn by_network(clients: &Clients, client: Cidr, scope: &mut u8) -> Closeness {
    let mut best = Closeness::Unmatched;
    for network in clients.ranges() {
        let Some(common) = network.bits_in_common(&client) else { continue };
        let overlaps = common >= network.prefix().min(client.prefix());
        *scope = (*scope).max(if overlaps { network.prefix() } else { common + 1 });
        if overlaps && network.prefix() <= client.prefix() {
            best = best.max(Closeness::Network(network.prefix()));
        }
    }
    best
}

fn by_region(clients: &Clients, region: Region) -> Closeness {
    let lists = |codes: &[String], code: Option<&str>| {
        code.is_some_and(|code| codes.iter().any(|listed| listed.eq_ignore_ascii_case(code)))
    };
    if lists(&clients.countries, region.country) {
        Closeness::Country
    } else if lists(&clients.continents, region.continent) {
        Closeness::Continent
    } else {
        Closeness::Unmatched
    }
}
