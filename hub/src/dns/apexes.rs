//! The zones that a server answers for, and which of them a name belongs to.

use std::collections::{BTreeMap, BTreeSet};

use fleetgate_shared::host_naming::Zone;
use plan::zone::Zones;
use serde::{Deserialize, Serialize};

use super::apex::{Apex, ZoneSettings};
use crate::store::ancestors::suffixes;

/// A ManagedZone in force. Its name servers are those of the default zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OtherZone {
    pub domain: Zone,
    pub ttl: u32,
}

impl OtherZone {
    pub(crate) fn all_of(zones: &Zones) -> Vec<Self> {
        let in_force = zones.others.iter().filter(|zone| !zone.is_retired);
        in_force.map(|zone| Self { domain: zone.domain.clone(), ttl: zone.ttl }).collect()
    }
}

#[derive(Clone, PartialEq)]
pub struct Apexes {
    pub(crate) default: ZoneSettings,
    by_domain: BTreeMap<String, Apex>,
    /// The names of the zones and of their name servers, and all names above those.
    own_names: BTreeSet<String>,
}

impl Apexes {
    pub fn new(default: ZoneSettings, others: Vec<OtherZone>) -> anyhow::Result<Self> {
        let mut by_domain = BTreeMap::new();
        for OtherZone { domain, ttl } in others {
            let name_servers = default.name_servers.clone();
            by_domain.insert(domain.to_string(), Apex::new(ZoneSettings { domain, ttl, name_servers })?);
        }
        by_domain.insert(default.domain.to_string(), Apex::new(default.clone())?);
        let names = by_domain.keys().chain(default.name_servers.iter().map(|(name, _)| name));
        let own_names = names.flat_map(|name| suffixes(name)).map(str::to_owned).collect();
        Ok(Self { default, by_domain, own_names })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Apex> {
        self.by_domain.values()
    }

    /// The innermost zone that has the name, which is in lower case and without the final dot.
    pub(super) fn of(&self, name: &str) -> Option<&Apex> {
        suffixes(name).find_map(|domain| self.by_domain.get(domain))
    }

    /// The zones that `outer` delegates: those inside it, with no other zone between.
    pub(super) fn delegated_by(&self, outer: &Apex) -> Vec<Apex> {
        let is_child = |inner: &&Apex| {
            let parent = inner.settings.domain.as_str().split_once('.').and_then(|(_, name)| self.of(name));
            parent.is_some_and(|parent| parent.settings.domain == outer.settings.domain)
        };
        self.all().filter(is_child).cloned().collect()
    }

    /// Whether the name exists even if no host is at or under it.
    pub(super) fn has_own_name(&self, name: &str) -> bool {
        self.own_names.contains(name)
    }
}
