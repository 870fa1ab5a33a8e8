//! ManagedZones: further zones beside that of `--zone`.

mod lifecycle;
mod name_servers;
mod naming;
mod providers;
mod public;
mod shared;
mod wildcard;

use anyhow::{Context, ensure};
use fleetgate_local_setup::{
    resource::{MANAGED_ZONES, SECRETS},
    services::Bind,
};
use serde_json::{Value, json};

use crate::fixture::*;

/// Creates or changes the ManagedZone in the hub's namespace, and waits until this spec is Ready.
pub(super) async fn add_zone(site: &Site, name: &str, spec: Value) {
    apply_zone(site, name, spec).await;
    eventually(&format!("the zone {name} is ready"), async || {
        let ready = readiness(site, name).await?;
        ensure!(ready["status"] == "True", "{ready}");
        Ok(())
    })
    .await;
}

async fn apply_zone(site: &Site, name: &str, spec: Value) {
    site.objects(MANAGED_ZONES).apply(&json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
}

/// Applies a spec, waits until it is refused for this reason, and gives the message.
async fn refused_zone(site: &Site, name: &str, spec: Value, reason: &str) -> String {
    apply_zone(site, name, spec).await;
    eventually(&format!("the zone {name} is {reason}"), async || {
        let ready = readiness(site, name).await?;
        ensure!(ready["status"] == "False" && ready["reason"] == reason, "{ready}");
        Ok(ready["message"].as_str().context("no message")?.to_owned())
    })
    .await
}

/// The condition `Ready`, once it is about the present spec.
async fn readiness(site: &Site, name: &str) -> anyhow::Result<Value> {
    let zone = site.objects(MANAGED_ZONES).get(name).await?;
    let status = &zone["status"];
    ensure!(status["observedGeneration"] == zone["metadata"]["generation"], "{status}");
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == "Ready").cloned().with_context(|| status.to_string())
}

/// Stores BIND's key in the hub's namespace, and gives the `dnsProvider` that uses it.
pub(super) async fn on_bind(site: &Site, bind: &Bind) -> Value {
    let key = data_encoding::BASE64.encode(&std::fs::read(bind.key_file()).unwrap());
    let secret = json!({"metadata": {"name": "tsig"}, "data": {"tsig.key": key}});
    site.objects(SECRETS).apply(&secret).await.unwrap();
    json!({"rfc2136": {"server": bind.dns().0.to_string()}, "secretName": "tsig"})
}
