//! Small CRDs of our own. They keep every field, and describe only the limits that fleetgate has to respect and the
//! defaults without which a controller would crash or an object would read back differently than in a real cluster.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    GATEWAY_CLASSES, GATEWAYS, GROUP, GRPC_ROUTES, HTTP_ROUTES, KINDS, LISTENER_SETS, TLS_ROUTES, V1,
};
use crate::{
    Cluster,
    resource::{CRDS, Resource},
    wait,
};

/// Names a folder with Gateway API's own CRDs, which then take the place of these.
const REAL_CRDS: &str = "GATEWAY_API_CRDS";

impl Cluster {
    /// Installs the CRDs that are missing, and waits until they are served.
    pub async fn install_gateway_api(&self) -> Result<()> {
        if self.serves_gateway_api().await.is_ok() {
            return Ok(());
        }
        match env::var_os(REAL_CRDS).filter(|folder| !folder.is_empty()) {
            Some(folder) => {
                let manifests = crds_in(Path::new(&folder)).context(REAL_CRDS)?;
                self.kubectl(&["apply", "--server-side", "-f", "-"], &manifests).await?;
            }
            None => {
                let crds = self.objects(CRDS, "");
                try_join_all(definitions().iter().map(|definition| crds.apply(definition))).await?;
            }
        }
        wait::until("Gateway API is served", async || self.serves_gateway_api().await).await
    }

    /// Deletes the CRDs, and with them their objects, and waits until they are gone.
    pub async fn remove_gateway_api(&self) -> Result<()> {
        let crds = self.objects(CRDS, "");
        wait::until("Gateway API is gone", async || {
            let mut left = crds.list("").await?;
            left.retain(|crd| crd["spec"]["group"] == GROUP);
            for crd in left.iter().filter(|crd| crd["metadata"]["deletionTimestamp"].is_null()) {
                crds.delete(crd["metadata"]["name"].as_str().unwrap_or_default()).await?;
            }
            ensure!(left.is_empty(), "{} CRDs are left", left.len());
            Ok(())
        })
        .await
    }

    async fn serves_gateway_api(&self) -> Result<()> {
        try_join_all(KINDS.map(async |kind| self.objects(kind, "").list("").await)).await.map(drop)
    }
}

/// A release's folder also has a licence, and an admission policy that would outlast the CRDs in a shared cluster.
fn crds_in(folder: &Path) -> Result<String> {
    let mut documents = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            documents.extend(fs::read_to_string(&path)?.split("\n---").map(str::to_owned));
        }
    }
    documents.retain(|text| text.lines().any(|line| line == "kind: CustomResourceDefinition"));
    ensure!(!documents.is_empty(), "{} holds no CRD", folder.display());
    Ok(documents.join("\n---\n"))
}

fn definitions() -> [Value; 8] {
    let whole_path = json!({"type": "PathPrefix", "value": "/"});
    let path = object(json!({"type": text("PathPrefix"), "value": text("/")}));
    let matches = list(object(json!({"path": or(path, whole_path.clone())})), 0, 64);
    let matches = or(matches, json!([{"path": whole_path}]));
    let admitted_sets = object(json!({"namespaces": namespaces("None")}));
    [
        definition(GATEWAY_CLASSES, json!({})),
        definition(GATEWAYS, json!({"listeners": listeners(), "allowedListeners": admitted_sets})),
        definition(
            LISTENER_SETS,
            json!({"listeners": listeners(), "parentRef": reference(GROUP, "Gateway")}),
        ),
        definition(HTTP_ROUTES, route(0, 16, json!({"backendRefs": backends(), "matches": matches}))),
        definition(GRPC_ROUTES, route(0, 16, json!({"backendRefs": backends()}))),
        definition(TLS_ROUTES, route(1, 1024, json!({"backendRefs": backends()}))),
        // Traefik serves no route until it can list these two.
        definition(Resource::new(V1, "ReferenceGrant", "referencegrants"), json!({})),
        definition(Resource::new(V1, "BackendTLSPolicy", "backendtlspolicies"), json!({})),
    ]
}

fn definition(resource: Resource, spec: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": object(spec), "status": object(json!({}))}});
    let version = |name: &str| {
        json!({
            "name": name,
            "served": true,
            "storage": name == "v1",
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        })
    };
    let mut versions = vec![version("v1")];
    // These can also be written by their older version, which must be no way around the webhook.
    if matches!(resource.kind, "GatewayClass" | "Gateway" | "HTTPRoute" | "ReferenceGrant") {
        versions.push(version("v1beta1"));
    }
    json!({
        "metadata": {
            "name": format!("{}.{GROUP}", resource.plural),
            // The API server takes no CRD in a group under k8s.io without this.
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": GROUP,
            "scope": if resource.kind == GATEWAY_CLASSES.kind { "Cluster" } else { "Namespaced" },
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": versions,
        },
    })
}

fn route(fewest_hostnames: usize, most_hostnames: usize, rule: Value) -> Value {
    json!({
        "hostnames": list(json!({"type": "string"}), fewest_hostnames, most_hostnames),
        "parentRefs": list(reference(GROUP, "Gateway"), 0, 32),
        "rules": list(object(rule), 0, 16),
    })
}

fn backends() -> Value {
    let mut backend = reference("", "Service");
    backend["properties"]["weight"] = json!({"type": "integer", "default": 1});
    list(backend, 0, 16)
}

fn listeners() -> Value {
    let kinds = list(object(json!({"group": text(GROUP)})), 0, 8);
    let admitted = object(json!({"namespaces": namespaces("Same"), "kinds": kinds}));
    let mut listener = object(json!({
        "name": {"type": "string"},
        "port": {"type": "integer"},
        "protocol": {"type": "string"},
        "allowedRoutes": or(admitted, json!({})),
        "tls": object(json!({"mode": text("Terminate"), "certificateRefs": list(reference("", "Secret"), 0, 64)})),
    }));
    listener["required"] = json!(["name", "port", "protocol"]);
    let mut listeners = list(listener, 1, 64);
    listeners["x-kubernetes-list-type"] = "map".into();
    listeners["x-kubernetes-list-map-keys"] = json!(["name"]);
    listeners
}

fn namespaces(from: &str) -> Value {
    or(object(json!({"from": text(from)})), json!({}))
}

fn reference(group: &str, kind: &str) -> Value {
    object(json!({"group": text(group), "kind": text(kind)}))
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties})
}

fn list(items: Value, fewest: usize, most: usize) -> Value {
    json!({"type": "array", "items": items, "minItems": fewest, "maxItems": most})
}

fn text(default: &str) -> Value {
    json!({"type": "string", "default": default})
}

fn or(mut schema: Value, default: Value) -> Value {
    schema["default"] = default;
    schema
}
