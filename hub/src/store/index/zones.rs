//! The zones in force, which come from the ledger.

use std::{collections::BTreeMap, sync::Arc};

use fleetgate_shared::{
    api::{DnsProviderSpec, Finding, ManagedZone},
    host_naming::{Host, Zone},
    route::Route,
};
use plan::{
    removals::{Ledger, zones::ZoneUse},
    shared_zone,
    zone::{ServedZone, Zones},
};
use tokio::sync::watch;

use super::{Index, kinds::Touched, state::State};

impl Index {
    pub(crate) fn zones(&self) -> Arc<Zones> {
        Arc::clone(&self.zones.borrow())
    }

    pub(crate) fn watch_zones(&self) -> watch::Receiver<Arc<Zones>> {
        self.zones.subscribe()
    }

    /// `name` as a host, if it can be one of this hub's.
    pub(crate) fn host_named(&self, name: &str) -> Option<Host> {
        self.zones.borrow().host(name)
    }

    /// A host whose zone has just gone gets the default one.
    pub(crate) fn zone_of(&self, host: &Host) -> Arc<ServedZone> {
        let zones = self.zones.borrow();
        Arc::clone(zones.of(host.as_str()).unwrap_or(&zones.default))
    }

    pub(super) fn host_of(&self, cluster: &str, route: &Route) -> Option<Host> {
        self.zones.borrow().scope.host_of(cluster, route)
    }

    /// The zone in which a derived host exists, under the same label. Its own comes first.
    pub(crate) fn recorded_zone(&self, derived: &Host) -> Option<Zone> {
        let (zones, state) = (self.zones(), self.state.read());
        let mut domains = zones.scope.zone_of(derived.as_str()).into_iter().chain(zones.scope.domains());
        domains.find(|zone| state.records.get(zone.adopt(derived).as_str()).is_some()).cloned()
    }

    /// Why the namespace cannot be given this name of a shared zone.
    pub(crate) fn rival(&self, host: &Host, namespace: &str, guests: &[String]) -> Option<String> {
        let state = self.state.read();
        let routes = state.routes_of(host).iter().map(|(_, route)| route.as_ref());
        shared_zone::rival(
            host.as_str(),
            namespace,
            routes.filter(|route| !guests.contains(&route.namespace)),
        )
    }

    /// A host of the same zone under this name whose owner is not `tenant`.
    pub(crate) fn anothers_host_under(&self, host: &Host, tenant: &str) -> Option<Host> {
        let zone = self.zone_of(host);
        if !self.ancestors.contains(host.as_str()) || host.as_str() == zone.domain.as_str() {
            return None;
        }
        let under = self.owned_plans().into_iter().filter(|(other, plan)| {
            plan.owner.as_deref() != Some(tenant)
                && zone.domain.hosts_above(other).any(|it| it == host.as_str())
        });
        under.map(|(other, _)| other).find(|other| self.zone_of(other).domain == zone.domain)
    }

    /// Notes a condition for the zone's ManagedZone, or with `None` that it does not apply. Until a task has said either
    /// in this process, the stored condition stays.
    pub(crate) fn note_zone(&self, domain: &Zone, condition: &'static str, finding: Option<Finding>) {
        self.store_zone_finding(&mut self.state.write(), domain, condition, finding);
    }

    pub(super) fn store_zone_finding(
        &self,
        state: &mut State,
        domain: &Zone,
        condition: &'static str,
        finding: Option<Finding>,
    ) {
        let former =
            state.zone_findings.entry(domain.clone()).or_default().insert(condition, finding.clone());
        if former != Some(finding) {
            self.subscriptions.fleet_changed();
        }
    }

    pub(crate) fn zone_findings(&self, domain: &Zone) -> BTreeMap<&'static str, Option<Finding>> {
        self.state.read().zone_findings.get(domain).cloned().unwrap_or_default()
    }

    /// Notes that a provider which the zone has left holds no more of its records.
    pub(crate) fn note_vacated(&self, domain: &Zone, provider: DnsProviderSpec) {
        let (mut state, noted) = (self.state.write(), (domain.clone(), provider));
        let is_awaited = state.removals.ledger.as_ref().is_some_and(|ledger| is_to_vacate(ledger, &noted));
        if is_awaited && !state.vacated.contains(&noted) {
            state.vacated.push(noted);
            self.subscriptions.fleet_changed();
        }
    }

    /// Takes the ledger's zones. If they differ, every route may have another host.
    pub(super) fn follow_ledger(&self, state: &mut State, ledger: &Ledger) -> Option<Touched> {
        // A provider that is in force again gets new records.
        state.vacated.retain(|noted| is_to_vacate(ledger, noted));
        let former = self.zones();
        let zones = Zones::new(
            former.scope.clone(),
            Arc::clone(&former.default),
            ledger.served_zones(former.default.ttl),
        );
        if zones == *former {
            return None;
        }
        let mut hosts = self.known_hosts(state);
        state.zone_findings.retain(|domain, _| ledger.zones.contains_key(domain));
        forget_provider_results(state, &former, &zones);
        self.zones.send_replace(Arc::new(zones));

        state.routes.clear();
        for silence in state.silences.values_mut() {
            silence.routes.retain(|(host, _)| self.zones.borrow().scope.zone_of(host.as_str()).is_some());
            for (host, route) in &silence.routes {
                state.routes.entry(host.clone()).or_default().push((silence.cluster.clone(), route.clone()));
            }
        }
        for slice in state.slices.values() {
            for route in &slice.spec.routes {
                let Some(host) = self.host_of(&slice.spec.cluster, route) else { continue };
                state.routes.entry(host).or_default().push((slice.spec.cluster.clone(), route.clone()));
            }
        }
        hosts.extend(self.known_hosts(state));
        Some(Touched { hosts, ..Touched::every_cluster(state) })
    }
}

fn is_to_vacate(ledger: &Ledger, (domain, provider): &(Zone, DnsProviderSpec)) -> bool {
    ledger.zones.get(domain).is_some_and(|entry| entry.providers_to_vacate().contains(provider))
}

/// What one provider said does not hold for the next, and only in a shared zone does it say that a name is free.
fn forget_provider_results(state: &mut State, former: &Zones, zones: &Zones) {
    state.publications.retain(|host, _| {
        let both = former.of(host.as_str()).zip(zones.of(host.as_str()));
        both.is_some_and(|(old, new)| old.provider == new.provider && old.terms.shared == new.terms.shared)
    });
    for zone in &zones.others {
        let is_same = former.others.iter().any(|it| it.domain == zone.domain && it.provider == zone.provider);
        if let Some(findings) = state.zone_findings.get_mut(&zone.domain).filter(|_| !is_same) {
            findings.remove(ManagedZone::READY);
        }
    }
}

impl ZoneUse for Index {
    fn default_zone(&self) -> Zone {
        self.zones.borrow().default.domain.clone()
    }

    fn names_in_the_way(&self, domain: &Zone, custom: bool) -> Vec<String> {
        let (zones, mut names) = (self.zones(), Vec::new());
        let would_move = |name: &str| {
            domain.contains(name)
                && zones.scope.zone_of(name).is_none_or(|zone| zone.contains(domain.as_str()))
        };
        // A retired zone takes its own hosts back.
        let is_new = zones.others.iter().all(|zone| zone.domain != *domain);
        for (host, plan) in self.owned_plans() {
            let is_of_outer_zone = is_new && zones.scope.zone_of(host.as_str()).is_some();
            names.extend((is_of_outer_zone && would_move(host.as_str())).then(|| host.to_string()));
            let verified =
                plan.custom_hosts.values().filter(|it| custom && it.verified && would_move(&it.name));
            names.extend(verified.map(|it| it.name.clone()));
        }
        names.extend(
            zones
                .scope
                .name_servers
                .iter()
                .filter(|name| zones.default.domain.contains(name) && would_move(name))
                .cloned(),
        );
        names.sort();
        names
    }

    fn is_cleaned_up(&self, domain: &Zone) -> bool {
        let left = self.ledger().and_then(|ledger| Some(ledger.zones.get(domain)?.providers_to_vacate()));
        // An outer zone has taken the hosts of a nested one, which can be applied again as long as it stays.
        let is_left = |host: &Host| {
            domain.contains(host.as_str()) && self.zone_of(host).domain.contains(domain.as_str())
        };
        left.iter().flatten().all(|provider| self.has_vacated(domain, provider))
            && !self.hosts().iter().any(is_left)
    }

    fn has_vacated(&self, domain: &Zone, provider: &DnsProviderSpec) -> bool {
        self.state.read().vacated.iter().any(|(zone, vacated)| zone == domain && vacated == provider)
    }
}
