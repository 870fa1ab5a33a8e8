//! `fleetgate cluster revoke`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Context;
use clap::Args;
use fleetgate_shared::{
    api::{DNSRecord, WorkloadCluster},
    kubernetes::client,
    ownership::Component,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use plan::certificate::SourceKey;
use serde_json::json;

use super::{cluster_name, hide};
use crate::{
    cli::{
        Hub, Output, copies,
        output::{Text, some_of, warn},
        progress::{step, wait},
    },
    clusters::{registration::is_borrowed, status::is_duplicate_of},
    flag::duration,
    store::source::{self, KeyAnnotations},
};

#[derive(Args)]
pub(crate) struct Revoke {
    /// The name of a WorkloadCluster.
    #[arg(value_parser = cluster_name)]
    name: String,
    /// How long to wait for the new keys.
    #[arg(long, default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Revoke {
    pub(crate) async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let name = &self.name;
        let revocation = Revocation::prepare(hub, name, self.timeout).await?;
        if !revocation.order().await? {
            hub.cluster(name).await?;
        }
        step("Waiting for DNS and the new keys", wait(self.timeout, async || revocation.unfinished().await))
            .await
            .with_context(|| format!("{name} is revoked, but the hub has not finished. Name servers drop it once they reach a replica"))?;
        self.output.print(&json!({"cluster": name, "revoked": true}), || {
            let mut text = Text::of(format!(
                "{name} is out of DNS, and the keys that other clusters shared with it are replaced. Nothing in it was changed. To clean it up:"
            ));
            text.line(format!("  {} cluster detach {name} --from KUBECONFIG", hub.command()));
            text
        })
    }
}

/// The steps of a revocation, which `cluster add --replace` takes too.
pub(super) struct Revocation<'a> {
    hub: &'a Hub,
    name: &'a str,
    timeout: Duration,
    /// The digests of the keys that the cluster was given.
    leaked: BTreeSet<String>,
}

impl<'a> Revocation<'a> {
    pub(super) async fn prepare(hub: &'a Hub, name: &'a str, timeout: Duration) -> anyhow::Result<Self> {
        let mut revocation = Self { hub, name, timeout, leaked: BTreeSet::new() };
        revocation.leaked = revocation.keys_it_had().await?.values().map(|key| key.pair.digest()).collect();
        Ok(revocation)
    }

    /// Leaves the rest to the leader. Returns whether the hub knew anything of the cluster.
    pub(super) async fn order(&self) -> anyhow::Result<bool> {
        let Self { hub, name, .. } = *self;
        let clusters = hub.list::<WorkloadCluster>().await?;
        let mut registrations: Vec<&WorkloadCluster> =
            clusters.iter().filter(|it| is_duplicate_of(it, name)).collect();
        // The duplicates come first, because one would take over as soon as the cluster's own registration is revoked.
        let own = clusters.iter().find(|cluster| cluster.name_any() == name);
        registrations.extend(own);
        // The WorkloadCluster may be gone already, such as when the operator deleted its Secret first.
        if own.is_none() {
            self.mark_keys().await?;
        }
        let revoked =
            json!({"metadata": {"annotations": {WorkloadCluster::REVOKED: "true"}}, "spec": {"agent": null}});
        for cluster in &registrations {
            let api = hub.hub_cluster.api::<WorkloadCluster>();
            hub.call(api.patch(&cluster.name_any(), &PatchParams::default(), &Patch::Merge(&revoked)))
                .await?;
        }
        for cluster in &registrations {
            let removed = remove_secret(hub, cluster).await;
            removed.with_context(|| format!("{name} is revoked, but its Secret is left; delete it"))?;
        }
        let was_remembered = hub.forget_spec(name).await?;
        Ok(!registrations.is_empty() || was_remembered || !self.leaked.is_empty())
    }

    /// By the name of its Secret, each present key that the cluster was ever given.
    async fn keys_it_had(&self) -> anyhow::Result<BTreeMap<String, SourceKey>> {
        let keys = self
            .hub
            .secrets(Component::Source)
            .await?
            .into_iter()
            .map(|it| (it.name_any(), source::read(&it)));
        Ok(keys.filter(|(_, key)| key.holders.ever_had(self.name)).collect())
    }

    /// Has the leader replace the keys of a cluster that has no WorkloadCluster any more.
    async fn mark_keys(&self) -> anyhow::Result<()> {
        let hub = self.hub;
        let unmarked = async || {
            let mut obstacle = None;
            for (name, key) in self.keys_it_had().await? {
                let holders = key.holders.with_revoked(self.name);
                let patch =
                    Patch::Merge(KeyAnnotations::of(&key, &holders).patch(&hub.identity.id, &key.seen));
                match hub.hub_cluster.api::<Secret>().patch(&name, &client::patch(), &patch).await {
                    Err(error) if client::is_conflict(&error) => {
                        obstacle = Some(format!("{name} keeps changing"))
                    }
                    patched => drop(hub.explained(patched)?),
                }
            }
            Ok(obstacle)
        };
        wait(self.timeout, unmarked).await
    }

    /// Why the name is not free yet.
    pub(super) async fn still_registered(&self) -> anyhow::Result<Option<String>> {
        let is_there = self.hub.get::<WorkloadCluster>(self.name).await?.is_some_and(|it| it.is_revoked());
        Ok(is_there.then(|| {
            "the WorkloadCluster is still there. Does a replica lead? Does another Secret, or a GitOps tool, \
             register the cluster again? Does the hub's log say that it cannot watch Secrets?"
                .into()
        }))
    }

    async fn unfinished(&self) -> anyhow::Result<Option<String>> {
        if let Some(obstacle) = self.still_registered().await? {
            return Ok(Some(obstacle));
        }
        let records = self.hub.list::<DNSRecord>().await?;
        let published = copies::published(&records).into_iter();
        match published.filter(|(_, cluster)| *cluster == self.name).min() {
            Some((host, _)) => Ok(Some(format!("the DNSRecord {host} still has the cluster"))),
            None => self.old_keys().await,
        }
    }

    /// Where a key that the cluster had is still in use.
    pub(super) async fn old_keys(&self) -> anyhow::Result<Option<String>> {
        let (records, keys) = tokio::try_join!(self.hub.list::<DNSRecord>(), self.keys_it_had())?;
        let keys: BTreeMap<&str, &SourceKey> = (keys.iter())
            .filter(|(_, key)| self.leaked.contains(&key.pair.digest()))
            .filter_map(|(secret, key)| Some((source::host_name(secret)?, key)))
            .collect();
        // A key that no other cluster in the answer holds is not replaced until one asks for it.
        let old: BTreeSet<&str> = (copies::published(&records).into_iter())
            .filter(|(host, cluster)| keys.get(host).is_some_and(|key| key.holders.has_name(cluster)))
            .map(|(host, _)| host)
            .collect();
        if !old.is_empty() {
            return Ok(Some(format!("these hosts have no new key yet: {}", some_of(old))));
        }
        // A cluster that is out of reach, or whose removal waits, does not get the new key.
        let serving = copies::served(self.hub, |_, route| {
            route.key_digest.as_ref().is_some_and(|digest| self.leaked.contains(digest))
        });
        let serving = serving.await?;
        Ok((!serving.is_empty()).then(|| {
            format!(
                "the old key is still served for {}. Connect or drain that cluster, or end the wait that `fleetgate \
                 confirm` shows for it",
                some_of(serving.iter().map(|(host, cluster)| format!("{host} in {cluster}")))
            )
        }))
    }
}

/// A Secret of Argo CD or Cluster API is only hidden, since they still use it.
async fn remove_secret(hub: &Hub, cluster: &WorkloadCluster) -> anyhow::Result<()> {
    let Some(secret) = hub.registration(cluster).await? else { return Ok(()) };
    let (name, namespace) = (secret.name_any(), secret.namespace().unwrap_or_default());
    if is_borrowed(&secret) {
        hide(hub, &secret).await?;
    } else {
        hub.call(hub.secrets_in(&namespace).delete_opt(&name, &DeleteParams::default())).await?;
    }
    warn(format!(
        "if a GitOps tool restores the Secret {namespace}/{name}, the cluster can join again; remove it there too"
    ));
    Ok(())
}
