//! Another team's webhook server, and a FleetWebhook for it.

use std::net::SocketAddr;

use anyhow::Result;
use axum::{Json, Router, routing::post};
use axum_server::{Handle, tls_rustls::RustlsConfig};
use data_encoding::BASE64;
use fleetgate_local_setup::{
    Cluster,
    cluster::Authority,
    net::{fresh_address, https, port},
    resource::{CONFIG_MAPS, SECRETS, VALIDATING_WEBHOOKS},
};
use serde_json::{Value, json};

use crate::fixture::*;

pub(super) const DELIVERED: &str = "fleetgate-policy";

pub(super) fn router() -> Router {
    let answer = |mut response: Value| {
        post(async move |Json(review): Json<Value>| {
            response["uid"] = review["request"]["uid"].clone();
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        })
    };
    let patch = BASE64.encode(br#"[{"op": "add", "path": "/data", "value": {"stamped": "yes"}}]"#);
    Router::new()
        .route("/validate", answer(json!({"allowed": false, "status": {"message": "against policy"}})))
        .route("/stamp", answer(json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})))
}

pub(crate) struct PolicyServer {
    addr: SocketAddr,
    tls: RustlsConfig,
    handle: Handle<SocketAddr>,
}

impl PolicyServer {
    /// Its CA is in the Secret `policy-ca`.
    pub(crate) async fn start(site: &Site) -> Self {
        // It chooses rustls's provider.
        drop(https::builder());
        let addr = SocketAddr::new(fresh_address().unwrap(), port::HTTPS);
        let (certificate, key) = certify(site, addr).await;
        let (tls, handle) = (RustlsConfig::from_pem(certificate, key).await.unwrap(), Handle::new());
        let server = axum_server::bind_rustls(addr, tls.clone()).handle(handle.clone());
        tokio::spawn(server.serve(router().into_make_service()));
        handle.listening().await.unwrap();
        Self { addr, tls, handle }
    }

    pub(super) async fn change_ca(&self, site: &Site) {
        let (certificate, key) = certify(site, self.addr).await;
        self.tls.reload_from_pem(certificate, key).await.unwrap();
    }

    pub(super) fn stop(&self) {
        self.handle.shutdown();
    }

    pub(crate) fn endpoint(&self) -> Value {
        json!({"url": format!("https://{}", self.addr), "caSecret": "policy-ca"})
    }
}

async fn certify(site: &Site, addr: SocketAddr) -> (Vec<u8>, Vec<u8>) {
    let authority = Authority::new("policy").unwrap();
    let secret = json!({"metadata": {"name": "policy-ca"}, "data": {"ca.crt": BASE64.encode(authority.pem().as_bytes())}});
    site.objects(SECRETS).apply(&secret).await.unwrap();
    let identity = authority.server(&addr.ip().to_string()).unwrap();
    (identity.certificate.into(), identity.key.into())
}

/// A fail-closed webhook for the ConfigMaps whose label `test` has this value.
pub(crate) fn entry(path: &str, value: &str) -> Value {
    json!({
        "name": "maps.policy.test", "path": path, "objectSelector": {"matchLabels": {"test": value}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    })
}

/// The FleetWebhook `policy`, which rejects the ConfigMaps labelled `test=bad`.
pub(crate) fn fleet_webhook(endpoint: &Value) -> Value {
    json!({"metadata": {"name": "policy"}, "spec": {"endpoint": endpoint, "validating": [entry("/validate", "bad")]}})
}

pub(crate) async fn try_map(cluster: &Cluster, namespace: &str, value: &str) -> Result<Value> {
    let map = json!({"metadata": {"name": "map", "labels": {"test": value}}});
    cluster.objects(CONFIG_MAPS, namespace).post(&map, "dryRun=All").await?.success()
}

/// Waits until the server itself rejects such a ConfigMap, or until it is admitted.
pub(super) async fn rejects(cluster: &Workload, value: &str, expected: bool) {
    eventually_equals(&format!("\"{} rejects {value}\"", cluster.name()), expected, async || match try_map(
        cluster,
        &cluster.namespace,
        value,
    )
    .await
    {
        Err(error) if error.to_string().contains("against policy") => Ok(true),
        other => other.map(|_| false),
    })
    .await;
}

pub(crate) async fn delivered(cluster: &Cluster) -> Result<Option<Value>> {
    cluster.objects(VALIDATING_WEBHOOKS, "").find(DELIVERED).await
}
