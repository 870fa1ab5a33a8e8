//! Whether the DNS provider's records fail over while the hub is down.

use fleetgate_shared::api::DNSRecord;
use plan::record::{NO_HEALTH_CHECK, PROVIDER_SYNCED};

use super::Check;
use crate::{
    cli::Hub,
    status::ZoneInForce,
    store::profile::{DnsProvider, Profile},
};

pub(super) const NAME: &str = "Failover at the DNS provider";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let (zones, mut checks) = (hub.zones(profile).await?, Vec::new());
    let is_checked = |zone: &ZoneInForce| zone.dns_provider == DnsProvider::Route53 && zone.has_health_checks;
    if zones.all().any(is_checked) {
        checks.push(health_checks(hub).await?);
    }
    for zone in zones.all().filter(|zone| zone.dns_provider != DnsProvider::Builtin && !is_checked(zone)) {
        let setting = if zone.domain == profile.scope.zone {
            "--route53-health-checks"
        } else {
            "dnsProvider.route53.healthChecks"
        };
        let fix = if zone.dns_provider == DnsProvider::Route53 {
            format!("Set {setting}. AWS charges for each check.")
        } else {
            format!(
                "To fail over without it, delegate the zone to fleetgate's own name servers, or use route53 with \
                 {setting}."
            )
        };
        let ZoneInForce { dns_provider, domain, .. } = zone;
        let detail = format!(
            "failover needs the hub: while it is down, {dns_provider} keeps the last records of {domain}"
        );
        checks.push(Check::warning(NAME, detail, fix));
    }
    Ok(checks)
}

async fn health_checks(hub: &Hub) -> anyhow::Result<Check> {
    let records = hub.list::<DNSRecord>().await?;
    let conditions = records.iter().filter_map(|record| record.condition(PROVIDER_SYNCED));
    let unchecked: Vec<_> = conditions.filter(|condition| condition.reason == NO_HEALTH_CHECK).collect();
    Ok(match unchecked.first() {
        None => Check::ok(NAME, "records get Route 53's health checks, and it has refused none"),
        Some(first) => Check::warning(
            NAME,
            format!("{} host(s) lack a health check. The first says: {}", unchecked.len(), first.message),
            "Check the hub's IAM policy and the account's quota. Route 53 checks only public addresses.",
        ),
    })
}
