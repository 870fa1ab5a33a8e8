//! `fleetgate cluster`.

pub(super) mod account;
mod add;
mod detach;
mod leftovers;
mod revoke;
mod steer;
mod token;

use anyhow::{Context, ensure};
use fleetgate_shared::{
    api::{RouteSlice, WorkloadCluster},
    kubernetes::client,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use plan::slices;
use serde_json::json;

pub(crate) use self::{add::Add, detach::Detach, revoke::Revoke, steer::Steer, token::token};
use super::Hub;
use crate::clusters::registration::OWN_LABEL;

/// A cluster is named after its Secret, so the name may have dots.
fn cluster_name(text: &str) -> anyhow::Result<String> {
    let is_name = !text.trim().is_empty()
        && text.trim().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    ensure!(is_name, "use lower-case letters, digits, hyphens and dots");
    Ok(text.trim().into())
}

pub(super) fn label_pair(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("use KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Labels a registration Secret so that the hub ignores it.
async fn hide(hub: &Hub, secret: &Secret) -> anyhow::Result<()> {
    let secrets = hub.secrets_in(&secret.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({"metadata": {"labels": {OWN_LABEL: "false"}}}));
    hub.call(secrets.patch(&secret.name_any(), &PatchParams::default(), &patch)).await?;
    Ok(())
}

/// Deletes the cluster's RouteSlices, in case there is no leader or it would not do so in time.
async fn forget_routes(hub: &Hub, cluster: &str) -> anyhow::Result<()> {
    let (api, prefix) = (hub.hub_cluster.api::<RouteSlice>(), slices::prefix(cluster));
    let listed = match api.list_metadata(&Default::default()).await {
        Err(error) if client::is_missing(&error) => return Ok(()),
        listed => hub.explained(listed)?,
    };
    for slice in listed {
        if slice.name_any().starts_with(&prefix) {
            hub.call(client::delete_unchanged(&api, &slice.metadata)).await?;
        }
    }
    Ok(())
}

/// The leader deletes a revoked WorkloadCluster, and with it a registration that was added meanwhile.
fn ensure_not_revoked(cluster: Option<&WorkloadCluster>) -> anyhow::Result<()> {
    ensure!(
        !cluster.is_some_and(WorkloadCluster::is_revoked),
        "a cluster of this name is still being revoked; run this again when `fleetgate cluster list` no longer shows it"
    );
    Ok(())
}
