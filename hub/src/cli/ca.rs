//! `fleetgate ca`, and what `status` and `doctor` say about the CA.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use fleetgate_shared::{
    api::{DNSRecord, WorkloadCluster},
    ownership::Component,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::{
    certificate::is_stale,
    custom::verified_by_host,
    delivery::WebhookConfig,
    issuer::{BUILTIN, Choice},
};
use serde::Serialize;

use super::{
    Hub, Output, copies,
    output::{Text, some_of, warn},
};
use crate::{
    certificates::authority::{Authority, chain, change::Request, import, stage::Stage},
    flag::duration,
    status::relative,
    store::{identity::CA_SECRET, source},
};

#[derive(Args)]
pub(crate) struct Rotate {
    /// A directory with your own next CA, as tls.crt, tls.key and perhaps ca.crt [default: the hub makes one]
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Switch too, after a leak. It waits for the clusters, and not for the hosts' clients.
    #[arg(long)]
    now: bool,
    /// How long a cluster may hold up the switch, from now, and the old CA's retirement, from the switch.
    #[arg(long, default_value = "24h", value_parser = duration)]
    deadline: Duration,
    #[command(flatten)]
    output: Output,
}

impl Rotate {
    pub(crate) async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let (authority, now) = (read(hub).await?, Timestamp::now());
        let brought = match &self.from {
            Some(directory) => {
                let pair = import::read(directory, &names_to_certify(hub).await?, now).context("--from")?;
                check_hosts(hub, &pair.certificate).await.context("--from")?;
                Some(pair)
            }
            None => None,
        };
        let rotated =
            authority.rotated(Request { brought, at_once: self.now, patience: self.deadline }, now)?;
        store_and_print(hub, &rotated, authority.cautions(&rotated, self.now), self.output).await
    }
}

pub(crate) async fn switch(hub: &Hub, output: Output) -> anyhow::Result<()> {
    store_and_print(hub, &read(hub).await?.with_switch_ordered(Timestamp::now())?, Vec::new(), output).await
}

pub(crate) async fn bundle(hub: &Hub) -> anyhow::Result<()> {
    let bundle = read(hub).await?.bundle();
    if let Some(profile) = hub.profile_if_stored().await?
        && hub.zones(&profile).await?.all().all(|zone| zone.issuer != Choice::Builtin)
    {
        warn(format!(
            "hosts are signed by the issuer {}; this CA signs only for the hub itself",
            profile.issuer
        ));
    }
    Ok(io::stdout().write_all(bundle.as_bytes())?)
}

pub(super) async fn read(hub: &Hub) -> anyhow::Result<Authority> {
    Authority::read(&hub.hub_cluster, hub.get(&hub.hub_cluster.name(CA_SECRET)).await?)
        .map_err(anyhow::Error::msg)
}

/// The names that a new CA must be able to certify: those of the serving certificate, and a sample host of each zone
/// whose issuer is the built-in one.
async fn names_to_certify(hub: &Hub) -> anyhow::Result<Vec<String>> {
    let zones = hub.zones(&hub.profile().await?).await?;
    let signed = zones.all().filter(|zone| zone.issuer == Choice::Builtin);
    let hosts = Vec::from_iter(signed.map(|zone| format!("example.{}", zone.domain)));
    let served = hub.serving_certificate().await?;
    Ok(hosts.into_iter().chain(served.into_iter().flat_map(|leaf| leaf.names)).collect())
}

/// Refuses a CA whose name constraints rule out a host or a verified custom host that it would have to certify.
async fn check_hosts(hub: &Hub, ca: &str) -> anyhow::Result<()> {
    let zones = hub.zones(&hub.profile().await?).await?;
    let hosts = verified_by_host(&hub.list::<DNSRecord>().await?).into_iter();
    let hosts = hosts.filter(|(host, _)| zones.of(host).issuer == Choice::Builtin);
    let names: Vec<String> = hosts.flat_map(|(host, custom)| std::iter::once(host).chain(custom)).collect();
    let forbidden = chain::forbidden(ca, &names);
    ensure!(
        forbidden.is_empty(),
        "this CA's name constraints rule out {}, which the hub certifies; bring a CA that allows every host and \
         custom host, or take those off their Ingresses",
        some_of(&forbidden)
    );
    Ok(())
}

/// The clusters and name servers that may not trust the next CA yet.
async fn lagging(hub: &Hub, authority: &Authority) -> anyhow::Result<Vec<String>> {
    let in_ca_bundle = matches!(hub.webhook_config().await?, Some(WebhookConfig::Configurations(all))
        if all.iter().any(|it| it.ca_bundle() == authority.bundle().as_bytes()));
    let (clusters, name_servers) = tokio::try_join!(hub.list::<WorkloadCluster>(), hub.name_servers())?;
    Ok(authority.lagging(clusters.iter(), name_servers.iter(), in_ca_bundle))
}

/// The published clusters that may still serve a certificate of the old CA.
async fn behind(hub: &Hub) -> anyhow::Result<Vec<String>> {
    let keys = hub.secrets(Component::Source).await?;
    let keys = keys.iter().map(|secret| (secret.name_any(), source::read(secret)));
    let digests: HashMap<_, _> =
        keys.filter(|(_, key)| key.issuer == BUILTIN).map(|(name, key)| (name, key.pair.digest())).collect();
    let behind = copies::served(hub, |host, route| {
        let shared = || digests.get(&source::name(plan::wildcard::beside(host.as_str())?));
        digests.get(&source::name(host)).or_else(shared).is_some_and(|digest| is_stale(route, Some(digest)))
    });
    Ok(Vec::from_iter(behind.await?.into_iter().map(|(_, cluster)| cluster).collect::<BTreeSet<_>>()))
}

async fn store_and_print(
    hub: &Hub,
    authority: &Authority,
    cautions: Vec<String>,
    output: Output,
) -> anyhow::Result<()> {
    // Name lagging clusters only after the deadline. Before it, they just have not received the next CA yet.
    let is_overdue = authority.deadline() <= Timestamp::now();
    let late = if is_overdue { lagging(hub, authority).await? } else { Vec::new() };
    authority.store(&hub.hub_cluster).await?;
    cautions.iter().for_each(warn);
    let summary = Summary::of(hub, authority, &late);
    output.print(&summary, || {
        let mut text = Text::of(format!("The CA {}.", summary.detail));
        if let Some(Next { name, expires }) = &summary.next {
            let left = relative(*expires, Timestamp::now());
            text.line(format!("The next CA is \"{name}\", and expires {left}, at {expires}."));
        }
        summary.to_do.iter().for_each(|to_do| text.line(to_do));
        text
    })
}

#[derive(Serialize)]
struct Next {
    name: String,
    expires: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) expires: Timestamp,
    stage: &'static str,
    next: Option<Next>,
    /// When the switch, or after it the retirement, stops waiting for clusters.
    deadline: Option<Timestamp>,
    /// The rest of a sentence that starts with "The CA".
    pub(super) detail: String,
    pub(super) to_do: Option<String>,
}

impl Summary {
    /// Also names the clusters that a rotation waits for.
    pub(super) async fn read(hub: &Hub, authority: &Authority) -> anyhow::Result<Self> {
        let lagging = match authority.stage(Timestamp::now()) {
            Stage::Steady | Stage::NextNeeded => Vec::new(),
            Stage::Waiting | Stage::Switching => lagging(hub, authority).await?,
            Stage::Retiring => behind(hub).await?,
        };
        Ok(Self::of(hub, authority, &lagging))
    }

    fn of(hub: &Hub, authority: &Authority, lagging: &[String]) -> Self {
        let (now, command, deadline) = (Timestamp::now(), hub.command(), authority.deadline());
        let (stage, expires) = (authority.stage(now), relative(authority.expiry(), now));
        let from = authority.rotate_flags();
        let (detail, to_do) = match stage {
            Stage::Steady => (format!("expires {expires}"), None),
            Stage::NextNeeded => {
                (format!("expires {expires}, and needs a next one"), Some(format!("Run `{command} ca rotate{from}`.")))
            }
            Stage::Waiting => {
                let otherwise = match authority.automatic_switch() {
                    Some(time) if time > now => format!(" Otherwise the hub switches by itself {}.", relative(time, now)),
                    Some(_) => " So close to the CA's end, the hub does not wait for that.".into(),
                    None => String::new(),
                };
                let to_do = format!(
                    "Give the hosts' clients the output of `{command} ca bundle`, then run `{command} ca switch`.{otherwise}"
                );
                let lacking = match lagging {
                    [] => String::new(),
                    _ if deadline > now => format!(" The switch waits for {} until {deadline}.", some_of(lagging)),
                    _ => format!(" First connect {}: past its deadline, the switch waits for no cluster.", some_of(lagging)),
                };
                (format!("expires {expires}, and the next one waits for the switch"), Some(to_do + &lacking))
            }
            Stage::Switching if !lagging.is_empty() && deadline > now => (
                format!("is being switched, which waits for {} until {deadline}", some_of(lagging)),
                Some("Connect those, or apply the clusters' webhook configurations again where the hub does not push them.".into()),
            ),
            Stage::Switching if deadline > now => (
                format!("is being switched: hosts are reissued once every cluster has the next one, by {deadline} at the latest"),
                None,
            ),
            Stage::Switching if !lagging.is_empty() => (
                format!("is being switched without {}, since the deadline has passed", some_of(lagging)),
                Some("A cluster that lacks the next CA cannot call the hub. Connect it, and give an agent the new bundle as its ca.crt.".into()),
            ),
            Stage::Switching => ("is being switched: hosts are reissued in a few seconds".into(), None),
            Stage::Retiring if !lagging.is_empty() => {
                let when = if authority.waits_for_copies() { format!("by {deadline} at the latest") } else { "all the same".into() };
                (
                    format!("expires {expires}; the one before it may still be served by {}, and is retired {when}", some_of(lagging)),
                    Some("Connect or drain those clusters: clients with the new bundle will refuse them.".into()),
                )
            }
            Stage::Retiring => (format!("expires {expires}; the one before it is retired once all is reissued"), None),
        };
        let (detail, to_do) = if authority.has_exposed_key() {
            let replace = format!(
                "Once every replica is upgraded, run `{command} ca rotate --now{from}`. If 0.1.0 never ran with this CA, \
                 remove the key from tls.crt instead."
            );
            let detail = format!(
                "{detail}. Its tls.crt holds a private key, which 0.1.0 sent to every cluster and into each host's TLS Secret"
            );
            (detail, if stage == Stage::Switching { to_do } else { Some(replace) })
        } else {
            (detail, to_do)
        };
        let deadline =
            matches!(stage, Stage::Waiting | Stage::Switching | Stage::Retiring).then_some(deadline);
        let next = authority.successor(now);
        let next =
            next.map(|next| Next { name: chain::name(&next.certificate), expires: next.leaf.not_after });
        Self { expires: authority.expiry(), stage: stage.name(), next, deadline, detail, to_do }
    }
}
