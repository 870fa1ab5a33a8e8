//! Hosts as the outside sees them: through a resolver, and at each DNS provider.

mod authorities;
mod epoch;
mod external_dns;
mod resolver;
mod rfc2136;
mod route53;
mod route53_checks;
mod route53_geolocation;
mod route53_stage;
mod webhook;
mod webhook_server;

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, ensure};
use fleetgate_local_setup::{
    Replica,
    net::{Dns, https},
    resource::{CERTIFICATES, DNS_RECORDS},
};
use serde_json::{Value, json};

use crate::fixture::*;

const REPAIR_OFTEN: &str = "--dns-repair-interval=1s";

/// Not started, so that a test can give it more.
fn hub_for(site: &Site, flags: &[&str]) -> Replica {
    let hub = site.replica(&site.access(site.control), &[&["--manage=*"], flags].concat());
    hub.flag("webhook-url", hub.webhook_url());
    hub
}

async fn start(site: &Site, hub: &Replica) {
    hub.start().await.unwrap();
    tokio::join!(site.register(&site.east), site.register(&site.west));
}

/// Serves `<label>.<zone>` from the east.
async fn expose_as(site: &Site, label: &str) -> String {
    site.east.expose_ingress(&annotated(label, "fleetgate.dev/host", label)).await
}

/// Does what the ACME issuer does with an order's challenges.
async fn challenge(site: &Site, host: &str, values: &[&str]) {
    let status = json!({"status": {"acme": {"challenges": values}}});
    site.objects(CERTIFICATES).patch(host, &status).await.unwrap();
}

/// The name of the TXT record with the epoch of the hub that wrote this ownership record.
fn epoch_name(site: &Site, mark: &str) -> String {
    let id = mark.trim_matches('"').strip_prefix("fleetgate.dev/hub=").unwrap();
    format!("_fleetgate-{}.{}", fleetgate_shared::digest::of(&[id.as_bytes()]), site.zone)
}

/// Waits until a host is not ready for this reason, and gives the message.
async fn not_ready(site: &Site, host: &str, reason: &str) -> String {
    condition_message(&site.objects(DNS_RECORDS), host, ["Ready", "False", reason]).await
}

/// The one zone's series that begins so.
async fn metric(hub: &Replica, start: &str) -> anyhow::Result<f64> {
    let (_, scrape) = https::get_plain(hub.http_addr(), "/metrics").await?;
    let rest = scrape.lines().find_map(|line| line.strip_prefix(start)?.strip_prefix(",zone="));
    Ok(rest.and_then(|rest| rest.split_once(' ')).with_context(|| format!("no {start}"))?.1.parse()?)
}

async fn operations(hub: &Replica, operation: &str, outcome: &str) -> f64 {
    let series =
        format!("fleetgate_provider_operations_total{{operation=\"{operation}\",outcome=\"{outcome}\"");
    metric(hub, &series).await.unwrap_or(0.0)
}

/// Waits for a few more operations of one kind.
async fn goes_on_to(hub: &Replica, operation: &str, outcome: &str) {
    let before = operations(hub, operation, outcome).await;
    eventually(&format!("more of {operation} are {outcome}"), async || {
        ensure!(operations(hub, operation, outcome).await >= before + 2.0, "there were {before}");
        Ok(())
    })
    .await;
}

async fn has_hosts(hub: &Replica, state: &str, count: f64) {
    let series = format!("fleetgate_provider_hosts{{state=\"{state}\"");
    eventually_equals(&series, count, async || metric(hub, &series).await).await;
}
