//! Which ManagedZones are in force. A bad edit leaves the last good spec in force, and a deletion is a removal.

use std::sync::Arc;

use jiff::Timestamp;
use kube_core::ResourceExt;
use model::{
    api::{DnsProviderSpec, Finding, ManagedZone, ManagedZoneSpec},
    host_naming::Zone,
};
use serde::{Deserialize, Serialize};

use super::{Cause, GRACE, HostUse, Ledger, Review, id, some_of, unwatched};
use crate::{provider::destination, zone::ServedZone};

/// Each zone is named in the match conditions of every cluster's webhooks, which the API server evaluates on each write.
const MAX_ZONES: usize = 50;
/// The limit for each zone, since the ledger must fit in one ConfigMap.
const MAX_FORMER_PROVIDERS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneEntry {
    /// The ManagedZone's name.
    pub name: String,
    pub spec: ManagedZoneSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<Timestamp>,
    /// It has or has had `classes`, so routes may be here that do not name the zone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) had_classes: bool,
    /// Its deletion has gone ahead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retired: bool,
    /// The providers that the zone has left, and that may still hold records of the hub's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_providers: Vec<DnsProviderSpec>,
    /// The leader is to remove those records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cleaning: bool,
}

impl ZoneEntry {
    /// The entry of a zone that is put in force in place of `known`.
    fn after(known: Option<&Self>, zone: &ManagedZone) -> Self {
        let (present, mut former_providers, mut is_cleaning) =
            (destination(&zone.spec.dns_provider), Vec::new(), false);
        if let Some(known) = known {
            former_providers.extend(known.former_providers.iter().chain([&known.spec.dns_provider]).cloned());
            former_providers.retain(|it| destination(it).is_some() && destination(it) != present);
            // A request covers only the providers that were former ones when it was made.
            is_cleaning = known.is_cleaning && former_providers == known.former_providers;
        }
        let (name, spec) = (zone.name_any(), zone.spec.clone());
        let had_classes = !spec.classes.is_empty() || known.is_some_and(|it| it.had_classes);
        Self { name, spec, had_classes, deleted_at: None, is_retired: false, former_providers, is_cleaning }
    }

    /// The former providers, and that of a retired zone.
    pub fn providers_to_vacate(&self) -> Vec<DnsProviderSpec> {
        let own = Some(&self.spec.dns_provider).filter(|it| self.is_retired && destination(it).is_some());
        self.former_providers.iter().chain(own).cloned().collect()
    }
}

/// What the hub has in its zones now.
pub trait ZoneUse {
    fn default_zone(&self) -> Zone;

    /// The managed hosts, and with `custom` the verified custom hosts, that a new zone of this domain would take over.
    fn names_in_the_way(&self, domain: &Zone, custom: bool) -> Vec<String>;

    /// Whether nothing is left of a retired zone, on the hub or at a provider.
    fn is_cleaned_up(&self, domain: &Zone) -> bool;

    /// Whether the leader has seen that a provider which the zone has left holds no more of its records.
    fn has_vacated(&self, domain: &Zone, provider: &DnsProviderSpec) -> bool;
}

impl Ledger {
    pub fn served_zones(&self, default_ttl: u32) -> impl Iterator<Item = ServedZone> {
        self.zones.values().filter_map(move |entry| {
            Some(ServedZone {
                is_retired: entry.is_retired,
                ..ServedZone::of(&entry.spec, default_ttl).ok()?
            })
        })
    }

    /// The domain of the zone, if it is in force as it is now.
    pub fn domain_in_force(&self, zone: &ManagedZone) -> Option<&Zone> {
        let is_it =
            |it: &ZoneEntry| it.name == zone.name_any() && it.spec == zone.spec && it.deleted_at.is_none();
        self.zones.iter().find(|(_, entry)| is_it(entry)).map(|(domain, _)| domain)
    }

    /// The zone's domain, or why its spec cannot be put in force beside the zones of this ledger.
    pub fn admit_zone(&self, zone: &ManagedZone, hub: &dyn ZoneUse) -> Result<Zone, Finding> {
        let parsed =
            ServedZone::of(&zone.spec, 0).map_err(|error| Finding::no("Invalid", format!("{error:#}.")))?;
        let (domain, name) = (parsed.domain, zone.name_any());
        if domain == hub.default_zone() {
            let message =
                format!("{domain} is the hub's --zone, whose settings are flags. Delete this ManagedZone.");
            return Err(Finding::no("Duplicate", message));
        }
        let known = self.zones.get(&domain).filter(|entry| !entry.is_retired);
        let others = || self.zones.values().filter(|it| it.name != name && it.deleted_at.is_none());
        if let Some(holder) = known.filter(|it| it.name != name && it.deleted_at.is_none()) {
            let message =
                format!("The ManagedZone {} has the domain {domain}. Delete one of the two.", holder.name);
            return Err(Finding::no("Duplicate", message));
        }
        for other in others() {
            let mut classes = other.spec.classes.iter().map(|class| class.trim().to_ascii_lowercase());
            if let Some(class) = classes.find(|class| parsed.terms.classes.contains(class)) {
                let message =
                    format!("The ManagedZone {} has the class {class}. List it in only one.", other.name);
                return Err(Finding::no("ClassTaken", message));
            }
        }
        if known.is_none() && others().count() >= MAX_ZONES {
            return Err(Finding::no(
                "TooMany",
                format!("A hub has at most {MAX_ZONES} ManagedZones. Delete one."),
            ));
        }
        if ZoneEntry::after(self.zones.get(&domain), zone).former_providers.len() > MAX_FORMER_PROVIDERS {
            let message = format!(
                "{MAX_FORMER_PROVIDERS} former providers may still have records of {domain}. Run `fleetgate zone clean \
                 {name}` before another change of provider."
            );
            return Err(Finding::no("TooManyProviders", message));
        }
        let takes_custom_hosts = !zone.spec.shared && known.is_none_or(|it| it.spec.shared);
        let names = if known.is_none() || takes_custom_hosts {
            hub.names_in_the_way(&domain, takes_custom_hosts)
        } else {
            Vec::new()
        };
        if !names.is_empty() {
            let message = format!(
                "These names are in use, and this zone would take them over: {}. Release them first or, if they are \
                 custom hosts, set shared: true.",
                some_of(names)
            );
            return Err(Finding::no("NamesInUse", message));
        }
        Ok(domain)
    }
}

impl Review<'_> {
    pub(super) fn zones(&mut self) {
        self.former_providers();
        if let Some(listed) = self.seen.zones {
            self.put_zones_in_force(listed);
        }
        let deleted = self.next.zones.iter().filter(|(_, entry)| entry.deleted_at.is_some());
        for (domain, entry) in Vec::from_iter(deleted.map(|(domain, entry)| (domain.clone(), entry.clone())))
        {
            if entry.is_retired && self.seen.zone_use.is_cleaned_up(&domain) {
                self.next.zones.remove(&domain);
            } else if !entry.is_retired && self.may_retire(&domain, &entry) {
                self.next.zones.insert(domain, ZoneEntry { is_retired: true, ..entry });
            }
        }
    }

    fn former_providers(&mut self) {
        let seen = self.seen;
        for (domain, entry) in &mut self.next.zones {
            if seen.requests.forget_providers.contains(domain) {
                entry.former_providers.clear();
                if entry.is_retired {
                    entry.spec.dns_provider = DnsProviderSpec::default();
                }
            }
            entry.former_providers.retain(|provider| !seen.zone_use.has_vacated(domain, provider));
            entry.is_cleaning |= seen.requests.clean_zones.contains(domain);
            entry.is_cleaning &= !entry.former_providers.is_empty();
        }
    }

    fn put_zones_in_force(&mut self, listed: &[Arc<ManagedZone>]) {
        // Only an edit that is put in force ends the former domain.
        let domains = Vec::from_iter(listed.iter().map(|zone| {
            let in_force = self.next.domain_in_force(zone).cloned();
            (zone.name_any(), in_force.or_else(|| self.next.admit_zone(zone, self.seen.zone_use).ok()))
        }));
        for (domain, entry) in &mut self.next.zones {
            let is_it = |(name, its): &(String, Option<Zone>)| {
                *name == entry.name && its.as_ref().is_none_or(|its| its == domain)
            };
            if !domains.iter().any(is_it) {
                entry.deleted_at.get_or_insert(self.seen.now);
            } else if !entry.is_retired {
                entry.deleted_at = None;
            }
        }
        let mut oldest_first = Vec::from_iter(listed);
        oldest_first.sort_by_key(|zone| zone.creation_timestamp());
        for zone in oldest_first {
            if self.next.domain_in_force(zone).is_none()
                && let Ok(domain) = self.next.admit_zone(zone, self.seen.zone_use)
            {
                let entry = ZoneEntry::after(self.next.zones.get(&domain), zone);
                self.next.zones.insert(domain, entry);
            }
        }
    }

    /// Notes the wait if the answer is no.
    fn may_retire(&mut self, domain: &Zone, entry: &ZoneEntry) -> bool {
        if entry.deleted_at.is_none_or(|at| !self.has_passed(GRACE, at)) {
            return false;
        }
        let is_in_it = |host: &&HostUse| self.zone_of(host).is_some_and(|(it, _)| it == domain);
        // Even one host waits if it would move: it may be an internal one, and the other zone a public one.
        let outer = self.zone_around(domain);
        let moves_hosts = entry.had_classes || outer.is_some();
        let counts = |host: &&HostUse| moves_hosts || host.serving().next().is_some();
        let hosts = Vec::from_iter(self.hosts().iter().filter(is_in_it).filter(counts));
        let stored = self.stored_wait(Cause::Zone, domain.as_str());
        let was_too_much = stored.is_some_and(|wait| wait.id == id(Cause::Zone, domain.as_str(), ""));
        let is_too_much = moves_hosts || was_too_much || (!hosts.is_empty() && self.exceeds_limit());
        let waits = !hosts.is_empty() && (is_too_much || self.seen.zones.is_none());
        // A wait that is only for the list has other terms, so that it ends with the list.
        let terms = if is_too_much { "" } else { "unlisted" };
        if waits && !self.is_confirmed(Cause::Zone, domain.as_str(), terms) {
            let fate = if moves_hosts { "move or stop resolving" } else { "stop resolving" };
            let mut more = String::new();
            more.extend(
                entry.had_classes.then_some(" Routes of its classes would get hosts in the default zone."),
            );
            more.extend(outer.map(|outer| {
                format!(" Its chosen hosts would stay, and be published and certified as hosts of {outer}.")
            }));
            more.extend((!is_too_much).then(|| format!(" {}", unwatched("ManagedZone"))));
            let message = format!(
                "The ManagedZone {} no longer has {domain}, so {} host(s) would {fate}: {}.{more}",
                entry.name,
                hosts.len(),
                some_of(hosts.iter().map(|host| &host.host))
            );
            self.wait(Cause::Zone, domain.as_str(), terms, message);
            return false;
        }
        if !waits {
            self.next.darkened.extend(hosts.iter().map(|host| (host.mark.clone(), self.seen.now)));
        }
        true
    }

    /// The zone that would get the names of this one.
    fn zone_around(&self, domain: &Zone) -> Option<Zone> {
        let in_force =
            self.next.zones.iter().filter(|(_, entry)| !entry.is_retired).map(|(it, _)| it.clone());
        let all = in_force.chain([self.seen.zone_use.default_zone()]);
        all.filter(|it| it != domain && it.contains(domain.as_str())).max_by_key(|it| it.as_str().len())
    }

    /// Whether the host's zone is deleted and still in force.
    pub(super) fn is_losing_zone(&self, host: &HostUse) -> bool {
        self.zone_of(host).is_some_and(|(_, entry)| entry.deleted_at.is_some())
    }

    /// `None` for a host of the default zone.
    fn zone_of(&self, host: &HostUse) -> Option<(&Zone, &ZoneEntry)> {
        let zones =
            self.next.zones.iter().filter(|(domain, entry)| !entry.is_retired && domain.contains(&host.host));
        let (domain, entry) = zones.max_by_key(|(domain, _)| domain.as_str().len())?;
        let default = self.seen.zone_use.default_zone();
        (!(default.contains(&host.host) && domain.contains(default.as_str()))).then_some((domain, entry))
    }
}
