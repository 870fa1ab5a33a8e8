//! `fleetgate cluster add`.

mod secret;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use fleetgate_shared::{
    api::{WorkloadCluster, WorkloadClusterSpec},
    kubernetes::client,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use plan::removals::inherit;
use serde_json::json;

use self::secret::{Draft, Proxy};
use super::{account, ensure_not_revoked, label_pair, revoke::Revocation, steer};
use crate::{
    cli::{
        Hub, Output,
        hub::{NEVER_LED, absent},
        location::Location,
        output::{Text, warn},
        progress::{step, wait},
        workload::Source,
    },
    clusters::registration::{self, OWN_LABEL},
    flag::{duration, label},
    status::{ClusterState, ClusterSummary},
    store::profile::Profile,
};

#[derive(Args)]
pub(crate) struct Add {
    /// What the cluster is to be called.
    #[arg(value_parser = label)]
    name: String,
    #[command(flatten)]
    source: Source,
    /// The API server's URL as the hub reaches it [default: the last one given, else the kubeconfig's]
    #[arg(long, value_parser = client::https_url, value_name = "URL")]
    server: Option<String>,
    /// The proxy through which the hub reaches the API server, or `none` [default: the one that works now, else the kubeconfig's proxy-url, unless there is a --server]
    #[arg(long, value_name = "URL")]
    proxy_url: Option<Proxy>,
    /// The namespace for the hub's account and its token, which is created if need be. Whoever can read Secrets there has the account's rights [default: where it is now, else kube-system]
    #[arg(long, value_parser = label, value_name = "NAMESPACE")]
    account_namespace: Option<String>,
    /// A label for the cluster, which policies and FleetWebhooks select by. It can be given more than once.
    #[arg(long = "label", short, value_parser = label_pair, value_name = "KEY=VALUE")]
    labels: Vec<(String, String)>,
    /// Keep the cluster out of every DNS answer until `cluster undrain`, so that it can be checked first.
    #[arg(long)]
    drained: bool,
    /// Give the name to this cluster, such as a rebuilt one. The cluster that had it is revoked, and its keys are replaced.
    #[arg(long)]
    replace: bool,
    /// How long to wait for the hub at each step.
    #[arg(long, default_value = "1m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Add {
    /// Idempotent. Changes nothing until a dry run has shown that the registration Secret can be written, and leaves
    /// the account as it was unless that Secret is written.
    pub(crate) async fn run(self, location: &Location) -> anyhow::Result<()> {
        let workload = self.source.connect().await?.context("give the cluster's kubeconfig with --from")?;
        let (hub, profile) = &self.started_hub(location).await?;
        let (name, instance, now) = (&self.name, &*hub.hub_cluster.instance, Timestamp::now());
        let namespaces = &profile.cluster_namespaces;
        let namespace =
            namespaces.iter().find(|it| **it == *hub.hub_cluster.namespace).or(namespaces.first());
        let namespace = namespace.context("the hub looks for clusters in no namespace")?;
        let secrets = hub.secrets_in(namespace);
        let (former, path) = (hub.call(secrets.get_opt(name)).await?, format!("{namespace}/{name}"));
        let known = self.check_name(hub, &workload.uid, former.as_ref(), &path).await?;
        let replaces = self.replace && !known.as_ref().is_some_and(|it| is_rerun(it, &workload.uid, &path));
        ensure_not_revoked(known.as_ref().filter(|_| !replaces))?;
        if self.replace && !replaces {
            warn(format!(
                "{name} is this cluster already, so no key is replaced; `cluster revoke` does that"
            ));
        }
        let is_connected = known.as_ref().is_some_and(WorkloadCluster::is_connected);
        let draft = Draft::new(&self, &workload, former.as_ref(), replaces, is_connected, now)?;
        let params = client::apply();
        hub.call(secrets.patch(name, &params.clone().dry_run(), &Patch::Apply(draft.secret("")))).await?;
        draft.cautions.iter().for_each(warn);

        let former_namespace = account::namespace(&workload.client, instance).await?;
        let account_namespace = self.account_namespace.as_ref().unwrap_or(&former_namespace);
        let mut changes = account::Changes::default();
        let registering = async {
            let token = step(&format!("Creating the account {instance}-workload"), async {
                account::create(&workload.client, instance, account_namespace, now, &mut changes).await?;
                account::token(&workload.client, instance, account_namespace).await
            })
            .await?;
            account::install_managed_hosts(&workload.client).await?;
            let revocation = if replaces { Some(self.take_name(hub, known.as_ref()).await?) } else { None };
            if self.drained && !replaces {
                self.prepare(hub, self.blank(hub)).await?;
            }
            hub.call(secrets.patch(name, &params, &Patch::Apply(draft.secret(&token)))).await?;
            anyhow::Ok(revocation)
        };
        let revocation = match registering.await {
            Ok(revocation) => revocation,
            Err(error) => {
                changes.undo().await;
                return Err(error);
            }
        };
        if *account_namespace != former_namespace {
            account::remove_moved(&workload.client, instance, &former_namespace).await?;
        }

        let waiting = step("Waiting until the cluster's webhook works", self.ready(hub, profile, now));
        waiting.await.with_context(|| format!("{name} is registered but not ready. {}", draft.remedy()))?;
        if self.drained && is_connected && !replaces {
            steer::set_drained(hub, profile, name, true, self.timeout).await?;
        }
        if let Some(revocation) = revocation {
            let waiting =
                step("Waiting for the new keys", wait(self.timeout, async || revocation.old_keys().await));
            waiting
                .await
                .with_context(|| format!("{name} is registered, but the former cluster's keys are in use"))?;
        }
        let drained = hub.cluster(name).await?.spec.drained;
        self.output.print(&json!({"cluster": name, "secret": path, "drained": drained}), || {
            self.describe(hub, profile, drained)
        })
    }

    /// Waits for a hub that has just been installed.
    async fn started_hub(&self, location: &Location) -> anyhow::Result<(Hub, Profile)> {
        let (hub_cluster, mut started) = (location.connect().await?, None);
        let mut obstacle = async || {
            let Some(hub) = Hub::find(&hub_cluster).await? else {
                // Nothing is starting in a namespace that does not exist.
                let namespaces = Api::<Namespace>::all(hub_cluster.client.clone());
                let found = namespaces.get_metadata_opt(&hub_cluster.namespace).await;
                ensure!(!matches!(found, Ok(None)), absent(&hub_cluster));
                return Ok(Some(absent(&hub_cluster)));
            };
            started = hub.profile_if_stored().await?.map(|profile| (hub, profile));
            Ok(started.is_none().then(|| NEVER_LED.to_owned()))
        };
        if obstacle().await?.is_some() {
            step("Waiting for the hub to start", wait(self.timeout, obstacle)).await?;
        }
        let (hub, profile) = started.context("the hub has not started")?;
        hub.ensure_in_charge().await?;
        Ok((hub, profile))
    }

    /// Returns the WorkloadCluster that has the name now.
    async fn check_name(
        &self,
        hub: &Hub,
        uid: &str,
        former: Option<&Secret>,
        path: &str,
    ) -> anyhow::Result<Option<WorkloadCluster>> {
        let name = &self.name;
        let is_replaceable =
            |secret: &Secret| secret.labels().contains_key(OWN_LABEL) && !registration::is_borrowed(secret);
        ensure!(
            former.is_none_or(is_replaceable),
            "the Secret {path} exists for another purpose; choose another name"
        );
        let mut known = None;
        for cluster in hub.list::<WorkloadCluster>().await? {
            let other = cluster.name_any();
            if other != *name {
                ensure!(
                    cluster.uid_of_cluster() != Some(uid) || cluster.is_orphaned(),
                    "this cluster is registered already, as {other}; detach that first to rename it"
                );
            } else if is_taken(&cluster, uid, path) && !self.replace {
                bail!(
                    "the name {name} is taken by another cluster or registration; choose another, run `fleetgate cluster \
                     detach {name}`, or give --replace if this cluster takes that one's place"
                );
            } else {
                known = Some(cluster);
            }
        }
        Ok(known)
    }

    /// Revokes the cluster that has or had the name, and hands its spec and labels on. A revocation never waits for
    /// `fleetgate confirm`, and leaves nothing remembered that the old cluster could come back to.
    async fn take_name<'a>(
        &'a self,
        hub: &'a Hub,
        known: Option<&WorkloadCluster>,
    ) -> anyhow::Result<Revocation<'a>> {
        let (name, blank, ledger) = (&self.name, self.blank(hub), hub.ledger().await?);
        let remembered = ledger.as_ref().and_then(|ledger| ledger.remembered_as(name, Timestamp::now()));
        let mut successor = match (known, remembered) {
            (Some(known), _) => inherit(known, &blank),
            (None, Some(remembered)) => remembered.restore(&blank),
            (None, None) => blank,
        };
        successor.spec.agent = None;
        // A label on the WorkloadCluster would win over the Secret's.
        successor.labels_mut().retain(|key, _| self.labels.iter().all(|(given, _)| given != key));
        if !successor.spec.addresses.is_empty() {
            warn(format!(
                "{name} keeps its spec.addresses, {}; check them",
                successor.spec.addresses.join(", ")
            ));
        }
        let revocation = Revocation::prepare(hub, name, self.timeout).await?;
        let kept = json!({"labels": successor.labels(), "spec": successor.spec});
        let revoking = async {
            revocation.order().await?;
            wait(self.timeout, async || revocation.still_registered().await).await?;
            self.prepare(hub, successor).await
        };
        step(&format!("Revoking the former {name}"), revoking).await.with_context(|| {
            format!("{name} is not replaced yet; run this again, and check that it then has {kept}")
        })?;
        Ok(revocation)
    }

    fn blank(&self, hub: &Hub) -> WorkloadCluster {
        let spec = WorkloadClusterSpec { drained: self.drained, ..WorkloadClusterSpec::default() };
        WorkloadCluster { metadata: hub.identity.id.metadata(&self.name), spec, status: None }
    }

    /// Stores the spec before the Secret exists, so that no replica ever plans without it.
    async fn prepare(&self, hub: &Hub, cluster: WorkloadCluster) -> anyhow::Result<()> {
        let api = hub.hub_cluster.api::<WorkloadCluster>();
        let written = match api.create(&client::post(), &cluster).await {
            Err(error) if client::is_conflict(&error) && self.drained => {
                api.patch(&self.name, &PatchParams::default(), &steer::patch(true)).await
            }
            created => created,
        };
        hub.explained(written.map(drop))
    }

    async fn ready(&self, hub: &Hub, profile: &Profile, added_at: Timestamp) -> anyhow::Result<()> {
        let unseen = match &profile.cluster_selector {
            Some(selector) => {
                format!("the hub has not taken it up; give --label for its selector {selector}")
            }
            None => "the hub has not taken it up; `fleetgate doctor` checks the hub".into(),
        };
        wait(self.timeout, async || {
            let is_current = |cluster: &WorkloadCluster| {
                cluster.status.as_ref().is_some_and(|status| status.added_at == Some(added_at.to_string()))
            };
            let Some(cluster) = hub.get(&self.name).await?.filter(is_current) else {
                return Ok(Some(unseen.clone()));
            };
            let summary = ClusterSummary::of(&cluster, 0);
            Ok((!matches!(summary.state, ClusterState::Ready | ClusterState::Drained))
                .then_some(summary.message))
        })
        .await
    }

    fn describe(&self, hub: &Hub, profile: &Profile, drained: bool) -> Text {
        let name = &self.name;
        let mut text = Text::of(format!(
            "{name} is registered, and its webhook works. Its managed Ingresses get hosts under {}.",
            profile.scope.zone
        ));
        if drained {
            text.line("It is drained, so it is in no DNS answer. To give it traffic:");
            text.line(format!("  {} cluster undrain {name}", hub.command()));
        }
        text.line(
            "An address that never answers the hub's probes is left out of DNS while another answers. If the \
             cluster is closed to the hub alone, set spec.probes: false:",
        );
        text.line(format!("  {}", hub.stop_probing(name)));
        text
    }
}

/// Whether the name belongs to another cluster than `uid`, or to another registration than the Secret at `path`.
fn is_taken(cluster: &WorkloadCluster, uid: &str, path: &str) -> bool {
    let secret = cluster.status.as_ref().and_then(|status| status.secret.as_deref());
    cluster.uid_of_cluster().is_some_and(|known| known != uid)
        || cluster.spec.agent.is_some()
        || (!cluster.is_orphaned() && secret.is_some_and(|secret| secret != path))
}

fn is_rerun(cluster: &WorkloadCluster, uid: &str, path: &str) -> bool {
    cluster.uid_of_cluster() == Some(uid) && !is_taken(cluster, uid, path)
}
