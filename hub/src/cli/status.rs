//! `fleetgate status` and `fleetgate cluster list`.

use fleetgate_shared::api::{DNSRecord, FleetWebhook, WorkloadCluster};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::answer::losses::{NO_GEO_DATABASE, STEERING_APPLIED};
use serde_json::json;

use super::{
    Output,
    backup::succession,
    ca, confirm,
    hub::HubObjects,
    location::Location,
    name_server,
    output::{Text, some_of},
    progress::spinner,
};
use crate::status::{
    self, ClusterSummary, HostSummary, RolloutSummary, State, Tone, ZoneSummary, in_words, tally,
};

/// How many clusters and how many hosts the text output lists. JSON has them all.
const SHOWN: usize = 20;

pub(super) const NO_LEADER: &str =
    "No replica leads, so all this is as the hub last wrote it. Check its pods.";

const WITHOUT_SECRETS: &str = "not shown, since this account may not read the hub's Secrets";

pub(crate) async fn fleet(location: &Location, output: Output) -> anyhow::Result<()> {
    let (hub, with_secrets) = HubObjects::connect(location).await?;
    let reading = spinner("Reading the fleet");
    let profile = hub.profile().await?;
    let (in_force, zones) = tokio::try_join!(hub.zones(&profile), hub.managed_zones(&profile))?;
    let (leader, clusters, records, mut certificates, webhooks) = tokio::try_join!(
        hub.leader(),
        hub.list::<WorkloadCluster>(),
        hub.list::<DNSRecord>(),
        hub.certificates_in_use(&in_force, &profile.scope),
        hub.list::<FleetWebhook>(),
    )?;
    let name_servers = hub.name_servers().await?;
    let superseded =
        with_secrets.as_ref().and_then(|hub| status::superseded(&hub.identity, &clusters, &name_servers));
    let (awaited, name_servers) = (succession::awaited(&clusters), name_server::summaries(&name_servers));
    let removals = hub.ledger().await?.unwrap_or_default().waiting;
    // A missing CA must not keep the rest of the status from being shown.
    let ca = match &with_secrets {
        Some(hub) => async { ca::Summary::read(hub, &ca::read(hub).await?).await }.await.map(Some),
        None => Ok(None),
    };
    let mut lost = records.iter().filter_map(|record| record.condition(STEERING_APPLIED));
    let unlocated = lost.find(|condition| condition.reason == NO_GEO_DATABASE);
    drop(reading);
    let clusters = status::clusters(clusters.iter(), records.iter());
    let mut hosts: Vec<HostSummary> = records
        .iter()
        .map(|record| HostSummary::of(record, certificates.remove(&record.name_any())))
        .collect();
    hosts.sort_by_key(|host| host.state.tone());
    let rollouts: Vec<RolloutSummary> = webhooks.iter().map(RolloutSummary::of).collect();
    let about = json!({
        "namespace": hub.hub_cluster.namespace, "instance": hub.hub_cluster.instance, "version": profile.version, "zone": profile.scope.zone,
        "issuer": profile.issuer, "dnsProvider": profile.dns_provider, "leader": leader,
        "superseded": superseded, "restoring": awaited,
        "ca": match &ca {
            Ok(Some(ca)) => json!(ca),
            Ok(None) => json!({"detail": WITHOUT_SECRETS}),
            Err(error) => json!({"detail": error.to_string()}),
        },
    });
    output.print(&json!({"hub": about, "zones": zones, "clusters": clusters, "nameServers": name_servers, "hosts": hosts, "rollouts": rollouts, "removals": removals}), || {
        let mut text = Text::default();
        text.heading(format!(
            "Hub {}/{}, version {}",
            hub.hub_cluster.namespace, hub.hub_cluster.instance, profile.version
        ));
        text.line(format!(
            "Zone {}, DNS {}, issuer {}",
            profile.scope.zone, profile.dns_provider, profile.issuer
        ));
        match &leader {
            Some(leader) => text.line(format!("Leader {leader}")),
            None => text.toned(Tone::Bad, NO_LEADER),
        }
        superseded.iter().for_each(|cause| text.toned(Tone::Bad, format!("Superseded: {cause}. Uninstall it, without detaching its clusters.")));
        awaited.iter().for_each(|cause| text.toned(Tone::Warning, format!("Restoring: {cause}. Drain those that are lost.")));
        match &ca {
            Ok(Some(ca::Summary { detail, to_do: None, .. })) => text.line(format!("CA {detail}")),
            Ok(Some(ca::Summary { detail, to_do: Some(to_do), .. })) => {
                text.toned(Tone::Warning, format!("CA {detail}. {to_do}"))
            }
            Ok(None) => text.toned(Tone::Quiet, format!("CA and epoch {WITHOUT_SECRETS}")),
            Err(error) => text.toned(Tone::Bad, format!("CA: {error}")),
        }
        unlocated.iter().for_each(|condition| text.toned(Tone::Warning, &condition.message));
        if !removals.is_empty() {
            text.heading(format!("Removals: {} waiting for `{} confirm`", removals.len(), hub.command()));
            removals.iter().take(SHOWN).for_each(|wait| text.toned(Tone::Bad, confirm::describe(wait)));
            note_rest(&mut text, removals.len());
        }
        if !zones.is_empty() {
            text.heading(format!("Further zones: {}", zones.len()));
            text.table(["MANAGEDZONE", "DOMAIN", "DNS", "ISSUER", "DETAIL"], zones.iter().map(zone_row));
        }
        text.heading(format!("Clusters: {}", in_words(&tally(clusters.iter().map(|cluster| cluster.state)))));
        cluster_table(&mut text, clusters.iter().take(SHOWN));
        note_rest(&mut text, clusters.len());
        if !name_servers.is_empty() {
            text.heading(format!("Name servers: {}", in_words(&tally(name_servers.iter().map(|it| it.state)))));
            name_server::table(&mut text, &name_servers);
        }
        text.heading(format!("Hosts: {}", in_words(&tally(hosts.iter().map(|host| host.state)))));
        text.table(
            ["HOST", "OWNER", "STATE", "TRAFFIC", "CERTIFICATE"],
            hosts.iter().take(SHOWN).map(host_row),
        );
        note_rest(&mut text, hosts.len());
        if !rollouts.is_empty() {
            text.heading(format!(
                "Rollouts: {}",
                in_words(&tally(rollouts.iter().map(|rollout| rollout.state)))
            ));
            text.table(["FLEETWEBHOOK", "STATE", "CLUSTERS", "DETAIL"], rollouts.iter().map(rollout_row));
        }
        text
    })
}

pub(crate) async fn clusters(location: &Location, output: Output) -> anyhow::Result<()> {
    let (hub, _) = HubObjects::connect(location).await?;
    let reading = spinner("Reading the fleet");
    let (clusters, records) = tokio::try_join!(hub.list::<WorkloadCluster>(), hub.list::<DNSRecord>())?;
    drop(reading);
    let clusters = status::clusters(clusters.iter(), records.iter());
    output.print(&json!({"clusters": clusters}), || {
        let mut text = Text::default();
        cluster_table(&mut text, clusters.iter());
        if clusters.is_empty() {
            text.line(
                "No cluster is registered. Add one with `fleetgate cluster add NAME --from KUBECONFIG`.",
            );
        }
        text
    })
}

fn cluster_table<'a>(text: &mut Text, clusters: impl Iterator<Item = &'a ClusterSummary>) {
    let rows = clusters.map(|cluster| {
        let ClusterSummary { name, state, link, agent_version, weight, priority, hosts, message, .. } =
            cluster;
        let link =
            &agent_version.as_ref().map_or_else(|| (*link).to_owned(), |version| format!("{link} {version}"));
        let cells: [&dyn ToString; 7] = [name, &state.name(), link, weight, priority, hosts, message];
        (state.tone(), cells.map(ToString::to_string))
    });
    text.table(["CLUSTER", "STATE", "LINK", "WEIGHT", "PRIORITY", "HOSTS", "DETAIL"], rows);
}

fn host_row(host: &HostSummary) -> (Tone, [String; 5]) {
    let traffic: Vec<String> = (host.clusters.iter())
        .map(|it| {
            if it.nearest_to.is_some() {
                format!("{} (nearest)", it.cluster)
            } else if it.in_answer {
                format!("{} {}", it.cluster, it.percent())
            } else {
                format!("{} ({})", it.cluster, it.reason)
            }
        })
        .collect();
    let certificate =
        host.certificate.as_ref().map_or("-".into(), |certificate| certificate.expiry(Timestamp::now()));
    (
        host.state.tone(),
        [host.host.clone(), host.owner.clone(), host.state.name().into(), some_of(&traffic), certificate],
    )
}

fn zone_row(zone: &ZoneSummary) -> (Tone, [String; 5]) {
    let [provider, issuer] = match &zone.in_force {
        Some(it) => [it.dns_provider.to_string(), it.issuer.to_string()],
        None => ["-".into(), "-".into()],
    };
    let (tones, troubles): (Vec<Tone>, Vec<String>) = zone.troubles().into_iter().unzip();
    let detail = if troubles.is_empty() { "ready".into() } else { troubles.join(" ") };
    (
        tones.first().copied().unwrap_or(Tone::Good),
        [zone.name.clone(), zone.domain.clone(), provider, issuer, detail],
    )
}

fn rollout_row(rollout: &RolloutSummary) -> (Tone, [String; 4]) {
    let RolloutSummary { name, state, updated, selected, message } = rollout;
    (state.tone(), [name.clone(), state.name().into(), format!("{updated}/{selected}"), message.clone()])
}

fn note_rest(text: &mut Text, count: usize) {
    if count > SHOWN {
        text.toned(Tone::Quiet, format!("and {} more; -o json lists all", count - SHOWN));
    }
}
