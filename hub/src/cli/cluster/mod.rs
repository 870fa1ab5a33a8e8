//! `fleetgate cluster`.

pub(super) mod account;
mod add;
mod detach;
mod leftovers;
mod revoke;
mod steer;
mod token;

use anyhow::{Context, ensure};
use fleetgate_shared::{api::RouteSlice, kubernetes::client};
use kube::ResourceExt;
use plan::slices;

pub(crate) use self::{add::Add, detach::Detach, revoke::Revoke, steer::Steer, token::token};
use super::Hub;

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
