//! Agents, anyone's webhooks, namespace sameness and protected deletes.

mod agent;
mod delivery;
pub(crate) mod policy_server;
mod protection;
mod protocol;
mod rollout;
mod sameness;

use std::fs;

use anyhow::ensure;
use fleetgate_local_setup::{
    Agent, Replica,
    kind::source,
    resource::{Resource, items},
};
use serde_json::Value;

use crate::fixture::*;

/// An agent serves east, and the hub pushes to west.
async fn mixed_fleet() -> (Site, Replica, Agent) {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (agent, ()) = tokio::join!(site.start_agent(&site.east), site.register(&site.west));
    (site, hub, agent)
}

fn sample(file: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(source(&format!("samples/fleet/{file}"))).unwrap()).unwrap()
}

/// Waits until the hub has seen the object's spec and `Ready` has this reason. Gives the status.
async fn reason(site: &Site, resource: Resource, name: &str, reason: &str) -> Value {
    eventually(&format!("{name} is {reason}"), async || {
        let object = site.objects(resource).get(name).await?;
        let status = &object["status"];
        let found =
            items(&status["conditions"]).iter().any(|it| it["type"] == "Ready" && it["reason"] == reason);
        ensure!(found && status["observedGeneration"] == object["metadata"]["generation"], "{status}");
        Ok(status.clone())
    })
    .await
}

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap()
}
