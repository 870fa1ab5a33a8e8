//! `fleetgate explain`. The reasons are the planner's, as it wrote them on the DNSRecord.

use std::{cell::Cell, collections::BTreeSet, path::PathBuf};

use anyhow::{bail, ensure};
use clap::Args;
use fleetgate_shared::{
    annotation::MANAGED,
    api::{DNSRecord, RouteSlice, WorkloadCluster},
    cidr::Cidr,
    geography::Region,
    host_naming::{Zone, is_label},
    scope::Scope,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::{HUB, tenant_namespace};
use serde_json::json;

use super::{
    Output,
    hub::HubObjects,
    location::Location,
    output::{Text, warn},
    progress::spinner,
    status::NO_LEADER,
};
use crate::{
    dns::geo::Database,
    status::{ClientSummary, HostSummary, NO_INGRESS, State, Tone, ZoneInForce},
    store::profile::{DnsProvider, Profile},
};

/// If more clusters than this lack the route, they are counted and not listed.
const MAX_ABSENT: usize = 10;

#[derive(Args)]
pub(crate) struct Explain {
    /// A host, or a route of any kind as NAMESPACE/NAME.
    #[arg(value_name = "HOST")]
    subject: String,
    /// Show what the client at this IP address, or in this subnet, gets.
    #[arg(long, value_name = "ADDRESS")]
    from: Option<Cidr>,
    /// Where --from looks up the client's country [default: the hub's --geo-database, if that file is here]
    #[arg(long, env = "FLEETGATE_GEO_DATABASE", value_name = "FILE")]
    geo_database: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub(crate) async fn run(self, location: &Location) -> anyhow::Result<()> {
        explain(&HubObjects::connect(location).await?.0, &self).await
    }

    /// Narrows each host to what the client gets. It fails if that depends on a country that cannot be looked up.
    fn for_client(
        &self,
        hosts: &mut [HostSummary],
        records: &[DNSRecord],
        clusters: &[WorkloadCluster],
        profile: &Profile,
        is_on_route53: bool,
    ) -> anyhow::Result<()> {
        let Some(client) = self.from else { return Ok(()) };
        let hubs = profile.geo_database.as_ref().map(PathBuf::from).filter(|file| file.is_file());
        let database = self.geo_database.clone().or(hubs).map(|file| Database::read(&file)).transpose()?;
        let is_unlocated = Cell::new(false);
        let locate = |address| {
            is_unlocated.set(database.is_none());
            database.as_ref().map_or((Region::default(), 0), |database| database.locate(address))
        };
        for (host, record) in hosts.iter_mut().zip(records) {
            host.narrow_to(ClientSummary::of(record, clusters, client, &locate));
        }
        let is_located_in_dns = profile.geo_database.is_some() || is_on_route53;
        ensure!(
            !(is_unlocated.get() && is_located_in_dns),
            "the answer for {client} depends on its country. Give a copy of the database with --geo-database FILE, \
             or ask the zone's name server with `dig +subnet={client}`"
        );
        Ok(())
    }
}

async fn explain(hub: &HubObjects, flags: &Explain) -> anyhow::Result<()> {
    let reading = spinner("Reading the fleet");
    let profile = hub.profile().await?;
    let zones = hub.zones(&profile).await?;
    let subject = flags.subject.trim().to_ascii_lowercase();
    let records = match subject.split_once('/') {
        Some((namespace, name)) if is_label(namespace) => {
            by_route(hub, &profile.scope, namespace, name).await?
        }
        _ => {
            let url = subject.split_once("://").map_or(&*subject, |(_, rest)| rest);
            by_name(hub, &profile.scope, url.split(['/', ':', '?', '#']).next().unwrap_or(url)).await?
        }
    };
    let (leader, clusters, policies, mut certificates) = tokio::try_join!(
        hub.leader(),
        hub.list::<WorkloadCluster>(),
        hub.policies(),
        hub.certificates_in_use(&zones, &profile.scope)
    )?;
    drop(reading);
    let mut hosts: Vec<HostSummary> = records
        .iter()
        .map(|record| HostSummary::of(record, certificates.remove(&record.name_any())))
        .collect();
    hosts.iter_mut().for_each(|host| host.add_absent(clusters.iter(), &policies));
    let zone = zones.of(hosts.first().map_or("", |host| host.host.as_str()));
    let is_on_route53 = hosts.iter().any(|host| zones.of(&host.host).dns_provider == DnsProvider::Route53);
    flags.for_client(&mut hosts, &records, &clusters, &profile, is_on_route53)?;
    let json = json!({"leader": leader, "zone": zone.domain, "dnsProvider": zone.dns_provider, "issuer": zone.issuer, "hosts": hosts});
    flags.output.print(&json, || {
        let mut text = Text::default();
        hosts.iter().for_each(|host| describe(&mut text, host, zones.of(&host.host)));
        let is_concerned = |name: String| {
            hosts.iter().flat_map(|host| &host.clusters).any(|it| it.cluster == name && it.in_answer)
        };
        for cluster in
            clusters.iter().filter(|cluster| !cluster.is_connected() && is_concerned(cluster.name_any()))
        {
            text.toned(
                Tone::Warning,
                format!("{} is disconnected, so its route is as last seen.", cluster.name_any()),
            );
        }
        if leader.is_none() {
            text.toned(Tone::Bad, NO_LEADER);
        }
        text
    })
}

/// Takes a host, its label in the default zone, or a custom host.
async fn by_name(hub: &HubObjects, scope: &Scope, name: &str) -> anyhow::Result<Vec<DNSRecord>> {
    let name = name.trim_end_matches('.');
    let labelled = || scope.host_named(&format!("{name}.{}", scope.zone)).filter(|_| is_label(name));
    let host = scope.host_named(name).or_else(labelled);
    if let Some(host) = &host
        && let Some(record) = hub.get::<DNSRecord>(host.as_str()).await?
    {
        return Ok(vec![record]);
    }
    // A name in a shared zone may be a custom host too.
    let mut records = hub.list::<DNSRecord>().await?;
    records.retain(|record| {
        record.status.iter().flat_map(|status| &status.custom_hosts).any(|custom| custom.name == name)
    });
    match host {
        _ if !records.is_empty() => Ok(records),
        Some(host) => bail!(
            "no route has the host {host}, so it does not resolve. `fleetgate status` lists the hosts, and \
             `fleetgate explain NAMESPACE/NAME` finds a route's"
        ),
        None => bail!(
            "{name:?} is neither a host in the zone {} nor a custom host; give one, or a route as NAMESPACE/NAME",
            Vec::from_iter(scope.domains().map(Zone::as_str)).join(" or ")
        ),
    }
}

/// A name can have several hosts: its copies in different clusters may be of different kinds, choose
/// different hosts, or be isolated by a policy.
async fn by_route(
    hub: &HubObjects,
    scope: &Scope,
    namespace: &str,
    name: &str,
) -> anyhow::Result<Vec<DNSRecord>> {
    let mut hosts = BTreeSet::new();
    for slice in hub.list::<RouteSlice>().await? {
        let routes = slice
            .spec
            .routes
            .iter()
            .filter(|route| !route.mention && route.namespace == namespace && route.name == name);
        hosts.extend(routes.filter_map(|route| scope.host_of(&slice.spec.cluster, route)));
    }
    let mut records: Vec<DNSRecord> = Vec::new();
    for host in &hosts {
        records.extend(hub.get(host.as_str()).await?);
    }
    ensure!(
        !records.is_empty(),
        "no cluster reports a managed Ingress, route or Service {:?}. Check that it exists, that it has the annotation {MANAGED}: \"true\" \
         or --manage covers it, that no SamenessPolicy excludes it, and that `fleetgate cluster list` shows its cluster ready. \
         Its Events there say why one is refused; canaries are never managed, an Ingress that a cloud's load \
         balancer serves must opt in, and so must a Service and a route's Gateway",
        format!("{namespace}/{name}")
    );
    let is_owners =
        |record: &DNSRecord| [namespace, HUB].contains(&tenant_namespace(&record.spec.owner_namespace));
    if let Some(taken) = records.iter().find(|record| !is_owners(record)) {
        warn(format!(
            "{namespace}/{name} is refused: {}",
            plan::taken(&taken.name_any(), &taken.spec.owner_namespace)
        ));
    }
    Ok(records)
}

fn describe(text: &mut Text, host: &HostSummary, zone: &ZoneInForce) {
    text.heading(format!("{} is {}", host.host, host.state.name()));
    let certificate = host.certificate.as_ref().map_or("none".into(), |certificate| {
        let failure = certificate.failure.as_deref().unwrap_or_default();
        format!("{}, from the issuer {}. {failure}", certificate.expiry(Timestamp::now()), zone.issuer)
    });
    let provider = format!("{}. {}", zone.dns_provider, host.provider.as_deref().unwrap_or_default());
    let facts = [
        ("Owner", Some(&host.owner)),
        ("Summary", Some(&host.message)),
        ("Certificate", Some(&certificate)),
        ("DNS provider", Some(&provider)),
        ("Health", host.health.as_ref()),
        ("Steering", host.steering.as_ref()),
        ("Custom hosts", host.custom_hosts.as_ref()),
    ];
    for (name, fact) in facts {
        fact.iter().for_each(|fact| text.line(format!("{name:<14}{}", fact.trim_end())));
    }
    if let Some(client) = &host.client {
        text.line(format!("{:<14}{}", "Client", client.address));
        for (kind, served) in &client.answers {
            let addresses = Vec::from_iter(served.addresses.iter().map(ToString::to_string)).join(", ");
            let addresses = if addresses.is_empty() { "none" } else { &addresses };
            text.line(format!("  {kind:<12}{addresses}: {}", served.message));
        }
    } else if host.clusters.iter().any(|standing| standing.nearest_to.is_some()) {
        text.line(format!(
            "{:<14}Each gets its nearest cluster: try --from ADDRESS. The shares are for all others.",
            "Clients"
        ));
    }
    text.line("");
    let absent = host.clusters.iter().filter(|standing| standing.reason == NO_INGRESS).count();
    let listed =
        host.clusters.iter().filter(|standing| standing.reason != NO_INGRESS || absent <= MAX_ABSENT);
    let rows = listed.map(|standing| {
        let answer = if standing.in_answer { format!("yes, {}", standing.percent()) } else { "no".into() };

        (standing.tone(), [standing.cluster.clone(), answer, standing.reason.clone(), standing.detail()])
    });
    text.table(["CLUSTER", "IN ANSWER", "REASON", "DETAIL"], rows);
    if absent > MAX_ABSENT {
        text.toned(Tone::Quiet, format!("and {absent} clusters without such a route"));
    }
}
