//! The nearest clusters for each country and continent, for Route 53, which locates clients itself.

use std::collections::{BTreeMap, BTreeSet};

use model::geography::{self, Region};

use super::{Answer, nearest::Published};

/// Route 53's limit on the records of one name and type.
pub(super) const MAX_LOCATIONS: usize = 100;
/// So many records can be replaced in one write, and a host's change is never split.
pub(super) const MAX_RECORDS: usize = 250;
/// Route 53 refuses a record for these countries, which would keep the whole host out of DNS.
pub(super) const UNKNOWN_COUNTRIES: [&str; 4] = ["BV", "CX", "EH", "HM"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// Every client that no other location covers.
    Default,
    Continent(&'static str),
    Country(&'static str),
}

/// Locations that get the same clusters.
#[derive(Debug)]
pub struct Group<'a> {
    pub locations: BTreeSet<Location>,
    pub clusters: Vec<Published<'a>>,
}

#[derive(Debug)]
pub struct Layout<'a> {
    pub ipv4: Vec<Group<'a>>,
    pub ipv6: Vec<Group<'a>>,
    /// Some location should get no address of a family, and gets those of a wider location instead.
    pub(super) has_gap: bool,
}

impl Answer {
    /// `None` if the host needs more records than Route 53 takes.
    pub fn layout(&self) -> Option<Layout<'_>> {
        let countries =
            self.clients().flat_map(|it| &it.countries).filter_map(|code| geography::country(code));
        let countries = countries.filter(|code| !UNKNOWN_COUNTRIES.contains(code)).map(Location::Country);
        let continents =
            self.clients().flat_map(|it| &it.continents).filter_map(|code| geography::continent(code));
        let locations: BTreeSet<Location> =
            countries.chain(continents.map(Location::Continent)).chain([Location::Default]).collect();
        if locations.len() == 1 {
            return Some(Layout { ipv4: Vec::new(), ipv6: Vec::new(), has_gap: false });
        }
        if locations.len() > MAX_LOCATIONS {
            return None;
        }
        let (mut has_gap, mut records) = (false, self.reserves.len());
        let [ipv4, ipv6] = [false, true].map(|is_ipv6| {
            let mut groups = self.groups(&locations, is_ipv6);
            has_gap |= groups.len() > 1 && groups.iter().any(|group| group.clusters.is_empty());
            groups.retain(|group| !group.clusters.is_empty());
            for group in &groups {
                let addresses = group.clusters.iter().flat_map(|(_, addresses, _)| *addresses);
                records += group.locations.len() + addresses.filter(|it| it.is_ipv6() == is_ipv6).count();
            }
            groups
        });
        (records <= MAX_RECORDS).then_some(Layout { ipv4, ipv6, has_gap })
    }

    fn groups(&self, locations: &BTreeSet<Location>, is_ipv6: bool) -> Vec<Group<'_>> {
        let mut groups: BTreeMap<Vec<Published<'_>>, BTreeSet<Location>> = BTreeMap::new();
        for location in locations {
            let region = match *location {
                Location::Default => Region::default(),
                Location::Continent(code) => Region::new(None, Some(code)),
                Location::Country(code) => Region::new(Some(code), None),
            };
            groups.entry(self.narrow(None, &|| (region, 0), is_ipv6).clusters).or_default().insert(*location);
        }
        groups.into_iter().map(|(clusters, locations)| Group { locations, clusters }).collect()
    }
}
