//! `fleetgate cluster detach`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use fleetgate_shared::{api::WorkloadCluster, kubernetes::client, protocol::Assignment};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use plan::drain::{Shown, shown};
use serde_json::json;

use super::{account, cluster_name, forget_routes, hide, leftovers, steer};
use crate::{
    cli::{
        Hub, Output,
        location::Location,
        output::{Text, some_of, warn},
        progress::{step, wait},
        workload::{Source, Workload},
    },
    clusters::registration::{self, ADDED_AT, OWN_LABEL},
    flag::duration,
    store::profile::Profile,
};

const RESTORED: &str = "Its routes are as their users wrote them.";
const UNTOUCHED: &str = "It was a duplicate or had never connected, so no route was restored.";

#[derive(Args)]
pub(crate) struct Detach {
    /// The name of a WorkloadCluster.
    #[arg(value_parser = cluster_name)]
    name: String,
    #[command(flatten)]
    source: Source,
    /// How long to wait for the hub at each step.
    #[arg(long, default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Detach {
    pub(crate) async fn run(self, location: &Location) -> anyhow::Result<()> {
        let admin = self.source.connect().await?;
        let hub_cluster = location.connect().await;
        let found = match &hub_cluster {
            Ok(hub_cluster) => Hub::find(hub_cluster).await,
            Err(error) => Err(anyhow::anyhow!("{error:#}")),
        };
        let (instance, mut outcome) = (&location.instance, RESTORED);
        match (found, admin) {
            (Ok(Some(hub)), admin) => {
                hub.ensure_in_charge().await?;
                match (hub.get(&self.name).await?, self.hidden_secret(&hub).await?, &admin) {
                    (None, Some(secret), _) => self.retire(&hub, admin.as_ref(), Some(&secret)).await?,
                    (None, None, Some(admin)) => self.without_hub(&admin.client, instance).await?,
                    (None, None, None) => drop(hub.cluster(&self.name).await?),
                    (Some(cluster), ..) => outcome = self.with_hub(&hub, &cluster, admin.as_ref()).await?,
                }
                hub.forget_spec(&self.name).await?;
            }
            (found, Some(admin)) => {
                let cause = found.err().map_or("there is none".into(), |error| format!("{error:#}"));
                warn(format!(
                    "going on without the hub ({cause}). If it comes back, run the same command again to deregister the cluster"
                ));
                self.without_hub(&admin.client, instance).await?;
            }
            // There is no hub here and no --from, so the current kubeconfig may be the workload cluster's.
            (Ok(None), None) => {
                let hub_cluster = hub_cluster?;
                warn(format!(
                    "taking this for the workload cluster, since the namespace {} holds no hub named {instance}",
                    hub_cluster.namespace
                ));
                self.without_hub(&hub_cluster.client, instance).await?;
            }
            (Err(error), None) => {
                bail!("{error:#}. If the hub is gone, give the workload cluster's kubeconfig with --from")
            }
        }
        self.output.print(&json!({"cluster": self.name, "detached": true}), || {
            Text::of(format!("{} is detached. {outcome}", self.name))
        })
    }

    async fn without_hub(&self, client: &Client, instance: &str) -> anyhow::Result<()> {
        let traces = leftovers::find(client, instance).await?;
        if let Some(traces) = &traces {
            if let Some(known) = traces.cluster.as_ref().filter(|known| **known != self.name) {
                bail!("this kubeconfig leads to the cluster {known}, not to {}", self.name);
            }
            step(
                "Restoring Ingresses, and removing webhooks and keys",
                leftovers::remove(client, &traces.assignment, Duration::ZERO),
            )
            .await?;
        }
        let had_account = account::remove(client, instance).await?;
        ensure!(traces.is_some() || had_account, "this cluster holds nothing of a hub named {instance}");
        Ok(())
    }

    /// Takes the cluster out of DNS and waits for the TTL before cleaning up, so that no client reaches an Ingress that
    /// has lost its host. Returns what has become of the routes.
    async fn with_hub(
        &self,
        hub: &Hub,
        cluster: &WorkloadCluster,
        admin: Option<&Workload>,
    ) -> anyhow::Result<&'static str> {
        let (name, instance) = (&self.name, &*hub.hub_cluster.instance);
        let (profile, leader) = tokio::try_join!(hub.profile(), hub.leader())?;
        let is_other = |admin: &Workload| cluster.uid_of_cluster().is_some_and(|uid| uid != admin.uid);
        ensure!(!admin.is_some_and(is_other), "--from leads to another cluster than {name}");
        let secret = hub.registration(cluster).await?;
        let stored = secret.as_ref().and_then(|secret| hub.client_of(secret));
        let cleaner = admin.map(|admin| &admin.client).or(stored.as_ref());
        // If the registration is a duplicate or never connected, the hub has put nothing in the cluster under this
        // name.
        let is_untouched = cluster.uid_of_cluster().is_none();
        let hub_cleans = leader.is_some() && secret.is_some();
        ensure!(
            hub_cleans || is_untouched || cleaner.is_some(),
            "the hub has no credentials to clean {name} up with; give its kubeconfig with --from. If the cluster is gone, \
             run `kubectl -n {} delete workloadcluster {name}`",
            hub.hub_cluster.namespace
        );

        if leader.is_some() {
            self.drain(hub, &profile).await?;
        }
        // This tells the hub that the Secret goes on purpose, so that nothing waits and no spec is remembered.
        let mark = json!({"metadata": {"annotations": {WorkloadCluster::DETACHING: "true"}}, "spec": {"drained": true}});
        let clusters = hub.hub_cluster.api::<WorkloadCluster>();
        match clusters.patch(name, &PatchParams::default(), &Patch::Merge(mark)).await {
            Err(error) if client::is_missing(&error) => {}
            marked => drop(hub.explained(marked)?),
        }
        if let Some(secret) = &secret {
            // Only hide the Secret from the hub for now. It is deleted last, so that an interrupted run can be repeated
            // with its credentials.
            hide(hub, secret).await?;
        }
        let is_clean = hub_cleans && step("Waiting for the hub to clean up", self.departure(hub)).await?;
        if !is_clean {
            // Delete the WorkloadCluster first. That revokes the agent, which would otherwise undo the clean-up.
            if cluster.spec.agent.is_some() {
                self.forget(hub, cluster).await?;
            }
            let remedy =
                format!("{name} is out of DNS but not cleaned up; run this again with --from KUBECONFIG");
            if !is_untouched {
                let assignment =
                    Assignment { hub: hub.identity.id.clone(), scope: profile.scope, hub_marker: None };
                // An agent keeps syncing until the hub refuses its token, so allow it time to stop.
                let cleaning = leftovers::remove(cleaner.context(remedy.clone())?, &assignment, self.timeout);
                step("Restoring Ingresses, and removing webhooks and keys", cleaning)
                    .await
                    .context(remedy)?;
            }
            self.forget(hub, cluster).await?;
        }

        // If this registration is a duplicate, the account in the cluster belongs to the other one and must stay.
        self.retire(hub, admin.filter(|_| !is_untouched), secret.as_ref()).await?;
        if cluster.spec.agent.is_some() {
            warn("the agent now does nothing; uninstall it as you installed it");
        } else if !cluster.takes_pushes() && is_clean {
            warn(format!(
                "the webhook configurations named {instance} were applied by the cluster's team; remove them there"
            ));
        }
        Ok(if is_untouched { UNTOUCHED } else { RESTORED })
    }

    /// Removes the account and the registration Secret. A Secret of Argo CD or Cluster API is kept, since they still
    /// use it.
    async fn retire(
        &self,
        hub: &Hub,
        admin: Option<&Workload>,
        secret: Option<&Secret>,
    ) -> anyhow::Result<()> {
        let added = secret.filter(|secret| secret.annotations().contains_key(ADDED_AT));
        let removed = match (admin, added.and_then(|secret| hub.client_of(secret))) {
            (Some(admin), _) => account::remove(&admin.client, &hub.hub_cluster.instance).await.map(drop),
            (None, Some(own)) => account::resign(&own, &hub.hub_cluster.instance).await,
            (None, None) => Ok(()),
        };
        if let Some(secret) = secret.filter(|secret| !registration::is_borrowed(secret)) {
            let secrets = hub.secrets_in(&secret.namespace().unwrap_or_default());
            hub.call(secrets.delete_opt(&secret.name_any(), &only(secret))).await?;
        }
        removed.with_context(|| {
            format!(
                "{} is detached, but its account is left; run this again with --from KUBECONFIG",
                self.name
            )
        })
    }

    /// Finds a registration Secret that an interrupted run hid from the hub and did not delete.
    async fn hidden_secret(&self, hub: &Hub) -> anyhow::Result<Option<Secret>> {
        let is_hidden = |secret: &Secret| {
            secret.labels().get(OWN_LABEL).is_some_and(|value| value == "false")
                && !registration::is_borrowed(secret)
        };
        for namespace in hub.profile().await?.cluster_namespaces {
            let found = hub.call(hub.secrets_in(&namespace).get_opt(&self.name)).await?;
            if found.as_ref().is_some_and(is_hidden) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn drain(&self, hub: &Hub, profile: &Profile) -> anyhow::Result<()> {
        let records = steer::set_drained(hub, profile, &self.name, true, self.timeout).await?;
        let unanswered = steer::unanswered(&records, &self.name);
        if !unanswered.is_empty() {
            warn(format!("no other cluster serves these hosts, so they end: {}", some_of(&unanswered)));
        }
        if records.iter().any(|record| shown(record, &self.name) == Shown::Drained) {
            let lag = steer::lag(hub, profile, &records, &self.name).await?;
            let expiry = tokio::time::sleep(lag);
            step(&format!("Waiting {} s for resolvers to forget the cluster", lag.as_secs()), expiry).await;
        }
        Ok(())
    }

    /// Waits for the hub to deregister the cluster. Returns whether it could clean the cluster up.
    async fn departure(&self, hub: &Hub) -> anyhow::Result<bool> {
        let progress = |cluster: &Option<WorkloadCluster>| {
            let leaving = cluster.as_ref().filter(|cluster| !cluster.is_served())?;
            Some(leaving.condition(WorkloadCluster::CONNECTED)?.message.clone())
        };
        let is_busy =
            |cluster: &Option<WorkloadCluster>| cluster.as_ref().is_some_and(|it| !it.is_orphaned());
        let mut left: Option<WorkloadCluster> = hub.get(&self.name).await?;
        // The timeout starts again whenever the hub shows progress.
        while is_busy(&left) {
            let shown = progress(&left);
            wait(self.timeout, async || {
                left = hub.get(&self.name).await?;
                let stands_still = is_busy(&left) && progress(&left).is_none_or(|now| Some(now) == shown);
                Ok(stands_still.then(|| "the WorkloadCluster is still there. Does another Secret, or a GitOps tool, register it again? Does the hub's log say that it cannot watch Secrets?".into()))
            })
            .await?;
        }
        Ok(left.is_none())
    }

    async fn forget(&self, hub: &Hub, cluster: &WorkloadCluster) -> anyhow::Result<()> {
        hub.call(hub.hub_cluster.api::<WorkloadCluster>().delete_opt(&self.name, &only(cluster))).await?;
        forget_routes(hub, &self.name).await
    }
}

/// Spares an object that has taken the name since this one was read.
fn only(object: &impl ResourceExt) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}
