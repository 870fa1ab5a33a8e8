//! What these tests need beyond the common fixture.

mod front;
mod install;
mod overlay;
mod pod;
mod traffic;

use anyhow::{Context, Result};
use data_encoding::BASE64;
use fleetgate_local_setup::{Cluster, Replica, kind};
pub(super) use front::{Front, leader, review};
pub(crate) use install::doctor;
pub(super) use install::{assert_never_forbidden, release};
pub(super) use overlay::Overlay;
pub(super) use pod::{Pods, container};
use serde_json::{Value, json};
pub(super) use traffic::under_traffic;

use crate::fixture::{Workload, eventually};

pub(super) async fn helm(cluster: &Cluster, args: &[&str]) -> Result<String> {
    kind::Site::new(cluster.name(), cluster.kubeconfig_file()).helm(args).await
}

/// Where a cluster's API server calls the webhook, and the PEM that it trusts there.
pub(super) async fn client_config(cluster: &Workload) -> Result<(String, String)> {
    let pushed = cluster.webhooks().get("fleetgate").await?;
    let config = &pushed["webhooks"][0]["clientConfig"];
    let bundle = BASE64.decode(config["caBundle"].as_str().unwrap_or_default().as_bytes())?;
    Ok((config["url"].as_str().context("no URL")?.into(), String::from_utf8(bundle)?))
}

/// A write whose result shows whether the API server reaches the webhook, and leaves nothing behind.
pub(super) async fn dry_run(cluster: &Workload) -> Result<String> {
    let probe = crate::fixture::annotated("probe", "fleetgate.dev/managed", "true");
    let stored = cluster.ingresses().post(&probe, "dryRun=All").await?.success()?;
    fleetgate_local_setup::resource::managed_host(&stored)
}

pub(super) async fn calls_the_webhook(cluster: &Workload) {
    eventually(&format!("{} calls the webhook", cluster.name()), async || dry_run(cluster).await).await;
}

pub(super) async fn leads(replica: &Replica) -> Result<bool> {
    Ok(replica.metric("fleetgate_leader").await? > 0.0)
}

pub(super) fn secret(name: &str, entries: &[(&str, &str)]) -> Value {
    let data: serde_json::Map<_, _> =
        entries.iter().map(|(key, text)| ((*key).into(), BASE64.encode(text.as_bytes()).into())).collect();
    json!({"metadata": {"name": name}, "data": data})
}
