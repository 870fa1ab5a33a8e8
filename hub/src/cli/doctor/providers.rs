//! Whether the DNS provider's records fail over while the hub is down.

use fleetgate_shared::api::DNSRecord;
use plan::record::{NO_HEALTH_CHECK, PROVIDER_SYNCED};

use super::Check;
use crate::{
    cli::Hub,
    store::profile::{DnsProvider, Profile},
};

pub(super) const NAME: &str = "Failover at the DNS provider";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let fix = match profile.dns_provider {
        DnsProvider::Builtin => return Ok(Vec::new()),
        DnsProvider::Route53 if profile.route53_health_checks => return Ok(vec![health_checks(hub).await?]),
        DnsProvider::Route53 => "Set --route53-health-checks. AWS charges for each check.",
        DnsProvider::Rfc2136 | DnsProvider::ExternalDns | DnsProvider::Webhook => {
            "To fail over without it, delegate the zone to fleetgate's own name servers, or use route53 with \
             --route53-health-checks."
        }
    };
    let detail =
        format!("failover needs the hub: while it is down, {} keeps the last records", profile.dns_provider);
    Ok(vec![Check::warning(NAME, detail, fix)])
}

async fn health_checks(hub: &Hub) -> anyhow::Result<Check> {
    let records = hub.list::<DNSRecord>().await?;
    let conditions =
        records.iter().filter_map(|record| record.status.as_ref()?.conditions.get(PROVIDER_SYNCED));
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
