//! Whether a resolver gets the answers that the hub means to give, in each zone.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use fleetgate_shared::api::DNSRecord;
use futures::future::join_all;
use hickory_proto::rr::RecordType;
use plan::{
    record::{PENDING, PROVIDER_SYNCED},
    zone::{ServedZone, Zones},
};

use super::Check;
use crate::{
    cli::Hub,
    dns::delegation::{self, Fault},
    hosts::lookups::Lookups,
    store::profile::{DnsProvider, Profile},
};

pub(super) const NAME: &str = "Zone delegation";
/// A DNSRecord trails DNS, so a host that looks wrong is tried again after the records have caught up.
const CATCH_UP: Duration = Duration::from_millis(1500);

pub(super) async fn check(
    hub: &Hub,
    profile: &Profile,
    resolver: Option<SocketAddr>,
) -> anyhow::Result<Vec<Check>> {
    let has_provider = profile.dns_provider != DnsProvider::Builtin;
    let default =
        ServedZone::new(profile.scope.zone.clone(), profile.dns_ttl, profile.issuer.clone(), has_provider);
    // The check of removals reports a ledger that cannot be read.
    let ledger = hub.ledger().await.ok().flatten().unwrap_or_default();
    let in_force = ledger.served_zones(profile.dns_ttl).filter(|zone| !zone.is_retired);
    let zones = Zones::new(profile.scope.clone(), Arc::new(default), in_force);

    let records = hub.list::<DNSRecord>().await?;
    let mut found = examine_all(&Lookups::new(resolver)?, &zones, &records).await;
    if found.iter().any(Result::is_err) {
        tokio::time::sleep(CATCH_UP).await;
        let again = examine_all(&Lookups::new(resolver)?, &zones, &hub.list::<DNSRecord>().await?).await;
        found = found.into_iter().zip(again).map(|(first, second)| first.or(second)).collect();
    }
    let mut checks = Vec::new();
    for (zone, found) in zones.all().zip(found) {
        let is_default = zone.domain == profile.scope.zone;
        let name = if is_default { NAME.to_owned() } else { format!("{NAME} of {}", zone.domain) };
        checks.push(match found {
            Ok(detail) => Check::ok(name, detail),
            Err(fault) => {
                let fix =
                    format!("{} For a private zone, give --resolver.", delegation::remedy(&zones, zone));
                Check::failed(name, fault.to_string(), fix)
            }
        });
    }
    if zones.all().any(|zone| zone.has_provider) {
        checks.push(refusals(profile, &records));
    }
    Ok(checks)
}

async fn examine_all(lookups: &Lookups, zones: &Zones, records: &[DNSRecord]) -> Vec<Result<String, Fault>> {
    join_all(Vec::from_iter(zones.all().map(|zone| examine(lookups, zones, zone, records)))).await
}

async fn examine(
    lookups: &Lookups,
    zones: &Zones,
    zone: &ServedZone,
    records: &[DNSRecord],
) -> Result<String, Fault> {
    let domain = &zone.domain;
    if !zone.has_provider {
        delegation::check_name_servers(lookups, zones, domain).await?;
    }
    let sample = delegation::sample(zones, domain, records.iter());
    if let Some(outcome) = delegation::check_hosts(lookups, &sample).await {
        return outcome;
    }
    // At a provider the domain may be part of a larger zone, and so needs no NS records.
    if zone.has_provider && delegation::ask(lookups, domain.as_str(), RecordType::NS).await?.is_empty() {
        return Ok(format!("no host is published yet to try {domain} with"));
    }
    Ok(format!("{domain} has name servers; no host is published yet to try them with"))
}

fn refusals(profile: &Profile, records: &[DNSRecord]) -> Check {
    let conditions = records.iter().filter_map(|record| record.condition(PROVIDER_SYNCED));
    let failures: Vec<_> =
        conditions.filter(|condition| condition.status != "True" && condition.reason != PENDING).collect();
    match failures.first() {
        None if profile.dns_provider == DnsProvider::Builtin => {
            Check::ok("DNS provider", "no zone's provider has refused a host")
        }
        None => Check::ok("DNS provider", format!("{} has refused no host", profile.dns_provider)),
        Some(first) => Check::failed(
            "DNS provider",
            format!("{} host(s) are not published. The first says: {}", failures.len(), first.message),
            "`fleetgate status` lists them, and `fleetgate explain HOST` gives each one's cause.",
        ),
    }
}
