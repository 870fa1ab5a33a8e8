//! Plays a Gateway controller that has ListenerSets, since no real one can be fetched. It writes the status that
//! such a controller would, and serves no request.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{GATEWAY_CLASSES, GATEWAYS, LISTENER_SETS, ROUTE_KINDS, attachment};
use crate::{
    Cluster,
    background::{self, Task},
    cluster::Api,
    resource::{NAMESPACES, Resource, SECRETS, items},
};

const CONTROLLER: &str = "fleetgate.test/played";
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

pub struct PlayedController {
    /// Held during a pass.
    turn: Arc<Mutex<()>>,
    _passes: Task,
}

impl PlayedController {
    pub const CLASS: &str = "played";
    /// A Gateway's annotation that gives it another address than the cluster's.
    pub const ADDRESS: &str = "fleetgate.test/address";

    /// Installs Gateway API if need be, and takes the Gateways of [`Self::CLASS`].
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::resting(BETWEEN_PASSES, cluster).await
    }

    /// Each pass reads every object again, so a long test saves CPU with a longer rest.
    pub async fn resting(between_passes: Duration, cluster: &Cluster) -> Result<Self> {
        cluster.install_gateway_api().await?;
        cluster.add_gateway_class(Self::CLASS, CONTROLLER).await?;
        let features = ["GRPCRoute", "Gateway", "HTTPRoute", "ListenerSet", "TLSRoute"];
        let status = json!({
            "conditions": [condition("Accepted", None, &json!(1))],
            "supportedFeatures": features.map(|name| json!({"name": name})),
        });
        cluster.objects(GATEWAY_CLASSES, "").patch_status(Self::CLASS, &status).await?;

        let (writer, turn) =
            (Writer { api: cluster.api().clone(), address: cluster.address() }, Arc::default());
        let shared: Arc<Mutex<()>> = Arc::clone(&turn);
        let passes = background::spawn(async move {
            let mut reported = String::new();
            loop {
                let turn = shared.lock().await;
                // The next pass mends a conflict. Any other error explains why a test waits in vain.
                if let Err(error) = writer.pass().await.map_err(|error| format!("{error:#}"))
                    && error != reported
                    && !error.starts_with("409")
                {
                    eprintln!("the played controller: {error}");
                    reported = error;
                }
                drop(turn);
                tokio::time::sleep(between_passes).await;
            }
        })?;
        Ok(Self { turn, _passes: passes })
    }

    /// It writes nothing until the guard is dropped.
    pub async fn pause(&self) -> OwnedMutexGuard<()> {
        Arc::clone(&self.turn).lock_owned().await
    }
}

struct Writer {
    api: Api,
    address: IpAddr,
}

impl Writer {
    async fn pass(&self) -> Result<()> {
        let mut parents = self.all(GATEWAYS).await?;
        parents.retain(|gateway| gateway["spec"]["gatewayClassName"] == PlayedController::CLASS);
        for gateway in &parents {
            let mut status = self.status_of_listeners(gateway, None).await?;
            let own = gateway["metadata"]["annotations"].get(PlayedController::ADDRESS).cloned();
            status["addresses"] = json!([{"type": "IPAddress", "value": own.unwrap_or(json!(self.address))}]);
            self.write(GATEWAYS, gateway, status).await?;
        }
        for set in self.all(LISTENER_SETS).await? {
            let reference = &set["spec"]["parentRef"];
            let Some(gateway) = parents.iter().find(|it| attachment::refers_to(reference, &set, it)) else {
                continue;
            };
            let namespace = self.namespace_of(&set).await?;
            let is_admitted = attachment::admits(&gateway["spec"]["allowedListeners"], gateway, &namespace);
            let status = self.status_of_listeners(&set, (!is_admitted).then_some("NotAllowed")).await?;
            self.write(LISTENER_SETS, &set, status).await?;
            parents.extend(is_admitted.then_some(set));
        }
        for kind in ROUTE_KINDS {
            for route in self.all(kind).await? {
                let status = status_of_route(&route, &self.namespace_of(&route).await?, &parents);
                self.write(kind, &route, status).await?;
            }
        }
        Ok(())
    }

    async fn status_of_listeners(&self, parent: &Value, refusal: Option<&str>) -> Result<Value> {
        let generation = &parent["metadata"]["generation"];
        let secrets = self.api.objects(SECRETS, text(&parent["metadata"]["namespace"]));
        let mut listeners = Vec::new();
        for listener in items(&parent["spec"]["listeners"]) {
            let mut unresolved = None;
            for certificate in items(&listener["tls"]["certificateRefs"]) {
                if secrets.find(text(&certificate["name"])).await?.is_none() {
                    unresolved = Some("InvalidCertificateRef");
                }
            }
            let conditions = [
                condition("Accepted", refusal, generation),
                condition("Programmed", refusal.or(unresolved.and(Some("Invalid"))), generation),
                condition("ResolvedRefs", unresolved, generation),
            ];
            listeners.push(json!({"name": listener["name"], "attachedRoutes": 0, "conditions": conditions}));
        }
        let conditions = ["Accepted", "Programmed"].map(|kind| condition(kind, refusal, generation));
        Ok(json!({"conditions": conditions, "listeners": listeners}))
    }

    async fn all(&self, kind: Resource) -> Result<Vec<Value>> {
        self.api.objects(kind, "").list("").await
    }

    async fn namespace_of(&self, object: &Value) -> Result<Value> {
        self.api.objects(NAMESPACES, "").get(text(&object["metadata"]["namespace"])).await
    }

    async fn write(&self, kind: Resource, object: &Value, status: Value) -> Result<()> {
        if object["status"] == status {
            return Ok(());
        }
        let metadata = &object["metadata"];
        // A deleted and recreated object must not get the status of its namesake.
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        let objects = self.api.objects(kind, text(&metadata["namespace"]));
        objects.patch(&format!("{}/status", text(&metadata["name"])), &patch).await.map(drop)
    }
}

/// A parent that does not exist has no controller, so it gets no entry.
fn status_of_route(route: &Value, namespace: &Value, parents: &[Value]) -> Value {
    let generation = &route["metadata"]["generation"];
    let entries = items(&route["spec"]["parentRefs"]).iter().filter_map(|reference| {
        let parent = parents.iter().find(|it| attachment::refers_to(reference, route, it))?;
        let refusal = attachment::refusal(route, namespace, reference, parent);
        let conditions =
            [condition("Accepted", refusal, generation), condition("ResolvedRefs", None, generation)];
        Some(json!({"parentRef": reference, "controllerName": CONTROLLER, "conditions": conditions}))
    });
    json!({"parents": Vec::from_iter(entries)})
}

fn condition(kind: &str, fault: Option<&str>, generation: &Value) -> Value {
    json!({
        "type": kind,
        "status": if fault.is_some() { "False" } else { "True" },
        "reason": fault.unwrap_or(kind),
        "message": "",
        "observedGeneration": generation,
        // Constant, so that an unchanged status compares equal.
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
