//! `fleetgate cluster token`.

use anyhow::bail;
use fleetgate_shared::{
    agent::TokenNames,
    api::{AgentAccess, WorkloadCluster, WorkloadClusterSpec},
    kubernetes::client,
};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{ensure_not_revoked, forget_routes};
use crate::{
    cli::{Hub, Output, output::Text},
    store::identity::{random_hex, token_hash},
};

pub(crate) async fn token(hub: &Hub, name: &str, output: Output) -> anyhow::Result<()> {
    let token =
        TokenNames { instance: &hub.hub_cluster.instance, cluster: name }.with_secret(&random_hex::<32>()?);
    let agent = AgentAccess { token_hash: token_hash(&token) };
    let stored = hub.get::<WorkloadCluster>(name).await?;
    ensure_not_revoked(stored.as_ref())?;
    if let Some(secret) = stored.as_ref().and_then(|stored| stored.status.as_ref()?.secret.as_ref()) {
        bail!(
            "the cluster {name} is registered by the Secret {secret}; run `fleetgate cluster detach {name}` first"
        );
    }
    // A cluster of this name may have been revoked a moment ago, and the new one must not inherit its routes.
    if stored.as_ref().is_none_or(|stored| stored.spec.agent.is_none()) {
        forget_routes(hub, name).await?;
    }
    let (api, metadata) = (hub.hub_cluster.api::<WorkloadCluster>(), hub.identity.id.metadata(name));
    if stored.is_some() {
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"agent": agent}}));
        hub.call(api.patch(name, &PatchParams::default(), &patch)).await?;
    } else {
        let spec = WorkloadClusterSpec { agent: Some(agent), ..WorkloadClusterSpec::default() };
        hub.call(api.create(&client::post(), &WorkloadCluster { metadata, spec, status: None })).await?;
    }
    output.print(&json!({"cluster": name, "token": token}), || Text::of(&token))
}
