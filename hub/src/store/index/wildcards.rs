//! Keeps each ManagedZone's wildcard in step with its hosts. One host can change which clusters may have the key, and
//! that can change the key of every other, so the zone is looked at again after its hosts are planned.

use std::{mem::take, sync::Arc};

use fleetgate_shared::host_naming::{Host, Zone};
use plan::{
    Facts, Plan,
    certificate::SourceKey,
    wildcard::{self, Member, Offer, Source},
    zone::{ServedZone, Zones},
};

use super::{
    Index,
    state::{State, parent},
};

impl State {
    pub(super) fn note_member(&mut self, host: &Host, member: Option<Member>) {
        let domain = parent(host.as_str());
        if let Some(member) = member {
            let zone = self.wildcards.entry(domain.into()).or_default();
            zone.is_stale |= zone.members.get(host) != Some(&member);
            zone.members.insert(host.clone(), member);
        } else if let Some(zone) = self.wildcards.get_mut(domain) {
            zone.is_stale |= zone.members.remove(host).is_some();
        }
    }

    /// The name under which the wildcard is stored, if that serves the host.
    pub(super) fn wildcard_of(&self, host: &Host) -> Option<Host> {
        let member = self.wildcards.get(parent(host.as_str()))?.members.get(host)?;
        (member.source == Source::Wildcard).then(|| wildcard::beside(host.as_str()))?
    }

    /// The key that the host's clusters are given.
    pub(super) fn key_of(&self, host: &Host) -> Option<&Arc<SourceKey>> {
        self.own_key(self.wildcard_of(host).as_ref().unwrap_or(host))
    }
}

impl Index {
    /// `None` unless the host is directly under the domain of a ManagedZone, and exists.
    pub(super) fn as_member(&self, state: &State, facts: &Facts<'_>, plan: &Plan) -> Option<Member> {
        let (host, domain) = (facts.host, &facts.zone.domain);
        if plan.owner.is_none() || !domain.is_parent_of(host) || *domain == self.zones().default.domain {
            return None;
        }
        let key = |host: &Host| state.own_key(host).map(Arc::as_ref);
        Some(Member::new(facts, plan, key(host), key(&wildcard::host(domain)?)))
    }

    /// Whether a published cluster still serves a host with this key, which is or was that of `wildcard`.
    pub(crate) fn serves_wildcard_key(&self, wildcard: &Host, digest: &str) -> bool {
        let state = self.state.read();
        let zone = state.wildcards.get(parent(wildcard.as_str()));
        zone.into_iter().flat_map(|zone| zone.members.keys()).any(|host| {
            let plan = self.plan(host.as_str()).unwrap_or_default();
            state.routes_of(host).iter().any(|(cluster, route)| {
                route.key_digest.as_deref() == Some(digest) && plan.answer.is_published(cluster)
            })
        })
    }

    /// Ends every round of planning, under the same lock, so that no task sees a host without its zone's verdict.
    pub(super) fn settle_wildcards(&self, state: &mut State) {
        let zones = self.zones();
        let former = state.wildcards_settled_for.replace(Arc::clone(&zones));
        let is_all_stale = former.is_none_or(|former| !Arc::ptr_eq(&former, &zones));
        if is_all_stale {
            state.wildcards.retain(|domain, _| {
                let is_served = zones.others.iter().any(|zone| zone.domain.as_str() == domain.as_str());
                if !is_served
                    && let Some(host) = domain.parse::<Zone>().ok().as_ref().and_then(wildcard::host)
                {
                    self.plans.remove(&host);
                }
                is_served
            });
        }
        for zone in &zones.others {
            if is_all_stale || state.wildcards.get(zone.domain.as_str()).is_none_or(|it| it.is_stale) {
                self.settle(state, zone, &zones);
            }
        }
    }

    fn settle(&self, state: &mut State, zone: &ServedZone, zones: &Zones) {
        let (domain, Some(host)) = (zone.domain.as_str(), wildcard::host(&zone.domain)) else { return };
        let (has_key, former) = (state.own_key(&host).is_some(), self.plan(host.as_str()));
        let has_traces = has_key || former.is_some() || state.certificates.get(host.as_str()).is_some();
        let matters = zone.wildcard
            || has_traces
            || self.plan(domain).is_some_and(|apex| !apex.wildcard_challenges.is_empty());
        let known = state.wildcards.entry(domain.into()).or_default();
        // An offer costs a pass over the zone's hosts.
        if !matters && known.offer.is_none() {
            known.is_stale = false;
            return self.store_zone_finding(state, &zone.domain, wildcard::CONDITION, None);
        }
        let in_force = state.assignments.values().map(|assignment| &assignment.scope.sameness);
        let offer = Offer::new(zone, zones, known.members.values(), in_force, state.removals.wanted.values());
        let has_changed = take(&mut known.is_touched) | (known.offer.as_ref() != Some(&offer));
        known.offer = Some(offer);

        let matters = matters || known.members.values().any(|member| member.source != Source::Own);
        if has_changed && matters {
            let hosts: Vec<Host> = known.members.keys().cloned().chain(zone.domain.host(domain)).collect();
            hosts.iter().for_each(|member| self.replan_host(state, member));
        }

        let Some(known) = state.wildcards.get_mut(domain) else { return };
        known.is_stale = false;
        let Some(offer) = &known.offer else { return };
        let plan = wildcard::plan(offer, known.members.values(), has_key);
        if !plan.needs_certificate {
            state.issue_failures.remove(&host);
        }
        let failure = state.issue_failures.get(&host).map(String::as_str);
        let finding = offer.finding(zone, plan.needs_certificate, failure);
        self.store_zone_finding(state, &zone.domain, wildcard::CONDITION, finding);

        let plan = plan.needs_certificate.then(|| Arc::new(plan));
        if plan != former || (has_changed && matters) {
            match plan {
                Some(plan) => drop(self.plans.insert(host.clone(), plan)),
                None => drop(self.plans.remove(&host)),
            }
            self.subscriptions.host_changed(&host);
        }
    }
}
