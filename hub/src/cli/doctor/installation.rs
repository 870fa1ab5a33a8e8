//! The CRDs, a replica that leads, and the hub's Ingress.

use fleetgate_shared::api;
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Check;
use crate::{
    cli::{Hub, hub},
    store::hub_cluster::{APPLY_CRDS, HubCluster},
};

pub(super) const INGRESS: &str = "Hub's Ingress";

pub(super) async fn crds(hub_cluster: &HubCluster) -> anyhow::Result<Vec<Check>> {
    let api = Api::<CustomResourceDefinition>::all(hub_cluster.client.clone());
    let mut faults = Vec::new();
    for wanted in api::definitions() {
        let name = wanted.name_any();
        let schema = |definition: &CustomResourceDefinition| {
            json!(definition.spec.versions)[0]["schema"]["openAPIV3Schema"].take()
        };
        match api.get_opt(&name).await.map_err(|error| hub::failed(hub_cluster, &error))? {
            None => faults.push(format!("{name} is missing")),
            Some(found) if !has_fields(&schema(&found), &schema(&wanted)) => {
                faults.push(format!("{name} is out of date"))
            }
            Some(_) => {}
        }
    }
    Ok(vec![if faults.is_empty() {
        Check::ok("CRDs", "all are installed and current")
    } else {
        Check::failed("CRDs", faults.join(", "), APPLY_CRDS)
    }])
}

/// Whether the installed schema has every wanted field. An API server silently drops a field that its schema lacks.
fn has_fields(found: &Value, wanted: &Value) -> bool {
    let mut fields = wanted["properties"].as_object().into_iter().flatten();
    !found.is_null()
        && fields.all(|(name, field)| has_fields(&found["properties"][name], field))
        && (wanted["items"].is_null() || has_fields(&found["items"], &wanted["items"]))
}

pub(super) async fn leader(hub: &Hub) -> anyhow::Result<Vec<Check>> {
    let fix = format!(
        "Read the log of the hub's pods: kubectl -n {} logs -l app.kubernetes.io/name=fleetgate",
        hub.hub_cluster.namespace
    );
    Ok(vec![match hub.leader().await? {
        Some(leader) => Check::ok("Leader", leader),
        None => Check::failed("Leader", "no replica holds the Lease", fix),
    }])
}

/// Warns if the hub's Ingress still has the shipped placeholder host. The hub then adds the real host, and every apply
/// removes it for a moment.
pub(super) async fn ingress(hub: &Hub) -> anyhow::Result<Vec<Check>> {
    let name = hub.hub_cluster.name("webhook");
    let placeholder = Some(format!("{name}.invalid"));
    let rules = hub.get::<Ingress>(&name).await?.and_then(|ingress| ingress.spec?.rules).unwrap_or_default();
    Ok(Vec::from_iter(rules.iter().any(|rule| rule.host == placeholder).then(|| {
        Check::warning(
            INGRESS,
            format!("the manifest of {name} lacks the webhook's host, so each apply drops it for a moment"),
            "List manifests/kustomize/zone under `transformers` in your overlay. With Helm, set ingress.explicit=true.",
        )
    })))
}
