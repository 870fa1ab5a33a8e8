//! The least that a webhook like the hub's can cost: the same entries and conditions, and a server that only looks the
//! patch up.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{Json, extract::FromRequest, response::IntoResponse};
use data_encoding::BASE64;
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::stage::NAMESPACE;
use crate::{
    Cluster,
    background::{self, Task},
    cluster::Authority,
    net::{fresh_address, port, serve_https},
    resource::{INGRESSES, MUTATING_WEBHOOKS},
};

pub(super) struct Patcher {
    /// By the Ingress's name, in base64.
    patches: Arc<RwLock<HashMap<String, String>>>,
    _serving: Task,
}

impl Patcher {
    /// Gives `cluster` a copy of the webhook configuration of `registered`, which calls this server.
    pub(super) async fn start(registered: &Cluster, cluster: &Cluster) -> Result<Self> {
        let (address, ca) = (SocketAddr::new(fresh_address()?, port::HTTPS), Authority::new("patcher")?);
        let patches: Arc<RwLock<HashMap<String, String>>> = Arc::default();
        let known = Arc::clone(&patches);
        let answer = move |request| {
            let known = Arc::clone(&known);
            async move {
                let review = Json::<Value>::from_request(request, &()).await;
                review.map(|review| Json(respond(&review["request"], &known.read()))).into_response()
            }
        };
        let (listener, identity) = (TcpListener::bind(address).await?, ca.server(&address.ip().to_string())?);
        let serving = background::spawn(serve_https(listener, &identity, false, answer)?)?;

        let mut entries =
            registered.objects(MUTATING_WEBHOOKS, "").get("fleetgate").await?["webhooks"].take();
        for entry in entries.as_array_mut().into_iter().flatten() {
            entry["clientConfig"] =
                json!({"url": format!("https://{address}/"), "caBundle": BASE64.encode(ca.pem().as_bytes())});
        }
        let configuration = json!({"metadata": {"name": "patcher"}, "webhooks": entries});
        cluster.objects(MUTATING_WEBHOOKS, "").create(&configuration).await?;
        Ok(Self { patches, _serving: serving })
    }

    /// Learns what the hub has made of each Ingress in `registered`.
    pub(super) async fn learn(&self, registered: &Cluster) -> Result<()> {
        for stored in registered.objects(INGRESSES, NAMESPACE).list("").await? {
            let set = |path| json!({"op": "add", "path": path, "value": stored.pointer(path)});
            let patch = json!(["/spec/rules", "/spec/tls", "/metadata/annotations"].map(set)).to_string();
            let name = stored["metadata"]["name"].as_str().unwrap_or_default();
            self.patches.write().insert(name.into(), BASE64.encode(patch.as_bytes()));
        }
        Ok(())
    }
}

fn respond(request: &Value, patches: &HashMap<String, String>) -> Value {
    let patch = request["name"].as_str().and_then(|name| patches.get(name));
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
