//! The zones in force, and what each ManagedZone says of itself.

use fleetgate_shared::{
    api::{Conditions, DnsProviderSpec, ManagedZone},
    host_naming::Zone,
};
use kube::ResourceExt;
use plan::{issuer::Choice, provider::FORMER_PROVIDER, removals::Ledger, zone::ServedZone};
use serde::Serialize;

use super::Tone;
use crate::store::profile::{DnsProvider, Profile};

/// The settings that apply to a zone's hosts.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ZoneInForce {
    pub(crate) domain: Zone,
    pub(crate) issuer: Choice,
    pub(crate) dns_provider: DnsProvider,
    pub(crate) ttl: u32,
    #[serde(skip)]
    pub(crate) has_health_checks: bool,
}

pub(crate) struct ZonesInForce {
    default: ZoneInForce,
    pub(crate) managed: Vec<ZoneInForce>,
}

impl ZonesInForce {
    pub(crate) fn new(profile: &Profile, ledger: &Ledger) -> Self {
        let default = ZoneInForce {
            domain: profile.scope.zone.clone(),
            issuer: profile.issuer.clone(),
            dns_provider: profile.dns_provider,
            ttl: profile.dns_ttl,
            has_health_checks: profile.route53_health_checks,
        };
        let in_force = |zone: ServedZone| ZoneInForce {
            dns_provider: provider(&zone.provider),
            has_health_checks: zone.provider.route53.is_some_and(|it| it.health_checks),
            domain: zone.domain,
            issuer: zone.issuer,
            ttl: zone.ttl,
        };
        let served = ledger.served_zones(profile.dns_ttl).filter(|zone| !zone.is_retired);
        Self { default, managed: served.map(in_force).collect() }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ZoneInForce> {
        std::iter::once(&self.default).chain(&self.managed)
    }

    /// The innermost zone that has the name, or else the default one.
    pub(crate) fn of(&self, name: &str) -> &ZoneInForce {
        let containing = self.all().filter(|zone| zone.domain.contains(name));
        containing.max_by_key(|zone| zone.domain.as_str().len()).unwrap_or(&self.default)
    }
}

fn provider(spec: &DnsProviderSpec) -> DnsProvider {
    match spec {
        DnsProviderSpec { rfc2136: Some(_), .. } => DnsProvider::Rfc2136,
        DnsProviderSpec { route53: Some(_), .. } => DnsProvider::Route53,
        DnsProviderSpec { external_dns: Some(_), .. } => DnsProvider::ExternalDns,
        DnsProviderSpec { webhook: Some(_), .. } => DnsProvider::Webhook,
        _ => DnsProvider::Builtin,
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ZoneSummary {
    pub(crate) name: String,
    /// As the spec has it.
    pub(crate) domain: String,
    /// After a bad edit these are the former settings. `None` if the zone has never been in force.
    pub(crate) in_force: Option<ZoneInForce>,
    pub(crate) conditions: Conditions,
}

impl ZoneSummary {
    pub(crate) fn of(zone: &ManagedZone, ledger: &Ledger, zones: &ZonesInForce) -> Self {
        let name = zone.name_any();
        let entry = ledger.zones.iter().find(|(_, entry)| entry.name == name && entry.deleted_at.is_none());
        Self {
            in_force: entry.map(|(domain, _)| zones.of(domain.as_str()).clone()),
            name,
            domain: zone.spec.domain.clone(),
            conditions: zone.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default(),
        }
    }

    /// Each condition that needs attention, with its type and message. The worst comes first.
    pub(crate) fn troubles(&self) -> Vec<(Tone, String)> {
        let troubled = self.conditions.iter().filter(|it| it.status != "True" || it.type_ == FORMER_PROVIDER);
        let mut troubles = Vec::from_iter(troubled.map(|it| {
            let tone = if it.type_ == ManagedZone::READY { Tone::Bad } else { Tone::Warning };
            (tone, format!("{} is {}: {}", it.type_, it.status.to_lowercase(), it.message))
        }));
        if self.conditions.get(ManagedZone::READY).is_none() {
            troubles.push((Tone::Warning, "the hub has not looked at it yet".into()));
        }
        troubles.sort();
        troubles
    }
}
