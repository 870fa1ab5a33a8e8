//! The files of `samples/` that fleets apply.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, cluster::Authority, net::port};

pub const ECHO: &str = include_str!("../../samples/echo-service/echo.yaml");
const GATEWAY: &str = include_str!("../../samples/gateway-api/gateway.yaml");
const HTTP_ROUTE: &str = include_str!("../../samples/gateway-api/httproute.yaml");

/// Applies the Gateway `infra/shared` with the ports of a local Traefik, and the Secret that it names.
pub async fn apply_gateway(cluster: &Cluster) -> Result<()> {
    cluster.create_namespace("infra").await?;
    let certificate = Authority::new("platform")?.server("default.test")?;
    cluster.store_certificate("infra", "default-certificate", &certificate).await?;
    let gateway = GATEWAY
        .replace("port: 8000", &format!("port: {}", port::HTTP))
        .replace("port: 8443", &format!("port: {}", port::HTTPS));
    cluster.kubectl(&["apply", "-f", "-"], &gateway).await.map(drop)
}

/// Applies the HTTPRoute `echo` with the probes' port of a local Traefik, and with one of its
/// [backends](crate::Traefik::backend) in place of the Service.
pub async fn apply_http_route(cluster: &Cluster, namespace: &str, backend: &Value) -> Result<()> {
    let patch = json!([
        {"op": "add", "path": "/metadata/annotations", "value": {"fleetgate.dev/health-port": port::HTTPS.to_string()}},
        {"op": "replace", "path": "/spec/rules/0/backendRefs/0", "value": backend},
    ]);
    let edit = ["patch", "--local", "-f", "-", "-o", "json", "--type", "json", "-p", &patch.to_string()];
    let route = cluster.kubectl(&edit, HTTP_ROUTE).await?;
    cluster.kubectl(&["apply", "-n", namespace, "-f", "-"], &route).await.map(drop)
}
