//! `fleetgate cluster drain` and `undrain`.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use fleetgate_shared::api::{DNSRecord, RouteSlice, WorkloadCluster};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use plan::{
    drain::{self, Shown, shown},
    record::PROVIDER_SYNCED,
    slices,
};
use serde_json::{Value, json};

use super::cluster_name;
use crate::{
    cli::{
        Hub, Output,
        output::{Text, some_of, warn},
        progress::{step, wait},
    },
    flag::duration,
    status::ZoneInForce,
    store::profile::{DnsProvider, Profile},
};

const READ_AT_ONCE: usize = 8;

#[derive(Args)]
pub(crate) struct Steer {
    /// The name of a WorkloadCluster.
    #[arg(value_parser = cluster_name)]
    name: String,
    /// How long to wait for the hub.
    #[arg(long, default_value = "1m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Steer {
    pub(crate) async fn run(self, hub: &Hub, drained: bool) -> anyhow::Result<()> {
        let name = &self.name;
        hub.cluster(name).await?;
        let profile = hub.profile().await?;
        let records = set_drained(hub, &profile, name, drained, self.timeout).await?;
        let ttl = lag(hub, &profile, &records, name).await?.as_secs();
        let hosts = records.iter().filter(|record| shown(record, name) == ends(drained).0).count();
        let unanswered = unanswered(&records, name);
        if !unanswered.is_empty() {
            warn(format!(
                "no other cluster serves these hosts, so they now have no address: {}",
                some_of(&unanswered)
            ));
        }
        self.output.print(&json!({"cluster": name, "drained": drained, "hosts": hosts, "unanswered": unanswered}), || {
            let state = if drained { "drained, and out of" } else { "back, and in" };
            Text::of(format!("{name} is {state} the answers of {hosts} host(s). Resolvers may keep the old ones for {ttl} s."))
        })
    }
}

/// Sets `spec.drained`, waits until every DNSRecord shows the change, and returns the records.
pub(super) async fn set_drained(
    hub: &Hub,
    profile: &Profile,
    name: &str,
    drained: bool,
    limit: Duration,
) -> anyhow::Result<Vec<DNSRecord>> {
    let cluster = hub
        .call(hub.hub_cluster.api::<WorkloadCluster>().patch(name, &PatchParams::default(), &patch(drained)))
        .await?;
    let behind =
        |host: &str| format!("the DNSRecord {host} does not show it; `fleetgate doctor` checks the hub");
    let (mut records, zones) = (Vec::new(), hub.zones(profile).await?);
    let waiting = wait(limit, async || {
        records = hub.list::<DNSRecord>().await?;
        let (wanted, opposite) = ends(drained);
        if let Some(record) = records.iter().find(|record| shown(record, name) == opposite) {
            return Ok(Some(behind(&record.name_any())));
        }
        // An undrained cluster may still be withheld for another reason, such as its priority.
        let shows = |record: &DNSRecord| {
            shown(record, name) == wanted || (!drained && shown(record, name) == Shown::Withheld)
        };
        let (slices, policies) = tokio::try_join!(slices_of(hub, name), hub.policies())?;
        let hosts = drain::hosts(&profile.scope, &cluster, &policies, &slices, &records);
        Ok(hosts.into_iter().find_map(|(host, record)| match record.filter(|record| shows(record)) {
            Some(record) => unsynced(record, zones.of(host.as_str())),
            None => Some(behind(host.as_str())),
        }))
    });
    step("Waiting for DNS to follow", waiting).await.with_context(|| {
        format!(
            "{name} is marked as {}, but DNS has not followed",
            if drained { "drained" } else { "not drained" }
        )
    })?;
    Ok(records)
}

/// Also ends a detach that was interrupted.
pub(super) fn patch(drained: bool) -> Patch<Value> {
    Patch::Merge(
        json!({"metadata": {"annotations": {WorkloadCluster::DETACHING: null}}, "spec": {"drained": drained}}),
    )
}

/// The cluster's state in a DNSRecord after the change, and its state before.
fn ends(drained: bool) -> (Shown, Shown) {
    if drained { (Shown::Drained, Shown::Published) } else { (Shown::Published, Shown::Drained) }
}

/// Why the DNS provider does not have the record yet. A conflict is ignored: someone else owns that name, and waiting
/// would not help.
fn unsynced(record: &DNSRecord, zone: &ZoneInForce) -> Option<String> {
    let Some(synced) = record.status.as_ref()?.conditions.get(PROVIDER_SYNCED) else {
        return (zone.dns_provider != DnsProvider::Builtin)
            .then(|| format!("{}: the provider has not answered yet", record.name_any()));
    };
    (synced.status != "True" && synced.reason != "RecordConflict")
        .then(|| format!("{}: {}", record.name_any(), synced.message))
}

async fn slices_of(hub: &Hub, cluster: &str) -> anyhow::Result<Vec<RouteSlice>> {
    let reads = stream::iter(slices::names(cluster)).map(async |slice| hub.get::<RouteSlice>(&slice).await);
    let slices: Vec<Option<RouteSlice>> = reads.buffered(READ_AT_ONCE).try_collect().await?;
    Ok(slices.into_iter().flatten().collect())
}

/// How long clients may still get the old answers of the cluster's hosts after the hub has changed them.
pub(super) async fn lag(
    hub: &Hub,
    profile: &Profile,
    records: &[DNSRecord],
    cluster: &str,
) -> anyhow::Result<Duration> {
    // The record of a host that only this cluster served no longer has a TTL, so its routes are asked too.
    let slices = slices_of(hub, cluster).await?;
    let routes = || slices.iter().flat_map(|slice| &slice.spec.routes).filter(|route| !route.mention);
    let own = routes().filter_map(|route| route.steering.ttl);
    let known = hub.zones(profile).await?;
    let hosts = routes().filter_map(|route| profile.scope.host_of(cluster, route));
    let mut zones = Vec::from_iter(hosts.map(|host| known.of(host.as_str())));
    if zones.is_empty() {
        zones.extend(known.all());
    }
    let shared = records.iter().filter(|record| shown(record, cluster) != Shown::Absent);
    let shared = shared.flat_map(|record| &record.spec.endpoints).map(|endpoint| endpoint.record_ttl);
    let ttl = own.chain(shared).chain(zones.iter().map(|zone| zone.ttl)).fold(0, u32::max);
    // Route 53 promises to spread a change within a minute, and that is external-dns's default interval. A
    // webhook's service is given as long.
    let is_slow = zones.iter().any(|zone| {
        matches!(zone.dns_provider, DnsProvider::Route53 | DnsProvider::ExternalDns | DnsProvider::Webhook)
    });
    let spreading = if is_slow { 60 } else { 0 };
    Ok(Duration::from_secs(u64::from(ttl) + spreading))
}

/// The hosts that only this drained cluster could serve.
pub(super) fn unanswered(records: &[DNSRecord], cluster: &str) -> Vec<String> {
    let lost = records
        .iter()
        .filter(|record| record.spec.endpoints.is_empty() && shown(record, cluster) == Shown::Drained);
    lost.map(ResourceExt::name_any).collect()
}
