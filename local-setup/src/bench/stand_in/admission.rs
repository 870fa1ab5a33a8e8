//! Calls the hub's webhook for an Ingress.
//!
//! Match conditions are not evaluated. The entry that fails open is the one that they choose for an Ingress that names
//! no managed host of its own, and the benchmark has no other.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use data_encoding::BASE64;
use fleetgate_local_setup::{net::https, resource::items};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::{Value, json};

use crate::{refusal::Refusal, target::Target};

/// The entry of a configuration, with connections that are this cluster's alone.
#[derive(Clone)]
struct Entry {
    client: Client,
    url: Url,
}

#[derive(Default)]
pub(crate) struct Webhook(Mutex<Option<Entry>>);

impl Webhook {
    /// Takes over a MutatingWebhookConfiguration that has been stored.
    pub(crate) fn configure(&self, configuration: &Value) -> Result<()> {
        let mut entries = items(&configuration["webhooks"]).iter();
        let entry = entries
            .find(|it| it["rules"][0]["resources"][0] == "ingresses" && it["failurePolicy"] == "Ignore");
        let entry = entry.context("no entry for Ingresses fails open")?;
        let text = |field| entry["clientConfig"][field].as_str().with_context(|| format!("no {field}"));
        let url: Url = text("url")?.parse()?;
        let host: std::net::IpAddr = url.host_str().unwrap_or_default().parse()?;
        ensure!(host.is_loopback(), "{host} is not on loopback");
        let ca = String::from_utf8(BASE64.decode(text("caBundle")?.as_bytes())?)?;
        let patience = Duration::from_secs(entry["timeoutSeconds"].as_u64().context("no timeout")?);
        *self.0.lock() = Some(Entry { client: https::trusting(&ca)?.timeout(patience).build()?, url });
        Ok(())
    }

    /// Mutates the object, and returns the webhook's warnings. `None` if the webhook did not answer.
    pub(crate) async fn admit(
        &self,
        target: &Target,
        object: &mut Value,
        former: Option<&Value>,
    ) -> Result<Option<Vec<String>>, Refusal> {
        let Some(Entry { client, url }) = self.0.lock().clone() else { return Ok(None) };
        let (group, version) = target.resource.api_version.split_once('/').unwrap_or_default();
        let request = json!({
            "uid": "00000000-0000-4000-8000-000000000000",
            "kind": {"group": group, "version": version, "kind": target.resource.kind},
            "resource": {"group": group, "version": version, "resource": target.resource.plural},
            "namespace": target.namespace,
            "name": target.name,
            "operation": if former.is_some() { "UPDATE" } else { "CREATE" },
            "object": object,
            "oldObject": former,
            "dryRun": target.is_dry_run(),
        });
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let call =
            async { client.post(url).json(&review).send().await?.error_for_status()?.json::<Value>().await };
        let Ok(review) = call.await else { return Ok(None) };
        let response = &review["response"];
        if response["allowed"] != true {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Forbidden", &response["status"]["message"]));
        }
        if let Some(patch) = response["patch"].as_str() {
            apply(object, &BASE64.decode(patch.as_bytes()).map_err(Refusal::bad_request)?)?;
        }
        Ok(Some(items(&response["warnings"]).iter().map(Value::to_string).collect()))
    }
}

/// Applies a JSON patch.
pub(crate) fn apply(object: &mut Value, patch: &[u8]) -> Result<(), Refusal> {
    let patch: json_patch::Patch = serde_json::from_slice(patch).map_err(Refusal::bad_request)?;
    json_patch::patch(object, &patch)
        .map_err(|error| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", error))
}
