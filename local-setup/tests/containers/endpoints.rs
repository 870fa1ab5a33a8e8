//! Stands in for the controller that lists a Service's ready pods in an EndpointSlice.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use fleetgate_local_setup::resource::{ENDPOINT_SLICES, SERVICES, items};
use serde_json::{Value, json};

use crate::{node::Node, pod::Pod, text};

/// Points each Service of the namespace at those of `pods` that it selects.
pub(crate) async fn publish(node: &Node, namespace: &str, pods: &[Pod]) -> Result<()> {
    for service in node.objects(SERVICES, namespace).list("").await? {
        let selector = service["spec"]["selector"].as_object().context("no selector")?;
        let is_selected = |pod: &&Pod| {
            selector.iter().all(|(key, value)| pod.template["metadata"]["labels"][key] == *value)
        };
        let selected: Vec<_> = pods.iter().filter(is_selected).collect();
        let first = selected.first().with_context(|| format!("{selector:?} selects no pod"))?;
        let mut ports = Vec::new();
        for port in items(&service["spec"]["ports"]) {
            let number = first.listener(&port["targetPort"])?.port();
            ports.push(json!({"name": port["name"], "protocol": port["protocol"], "port": number}));
        }
        let addresses = selected.iter().map(|pod| pod.address.to_string());
        write(node, namespace, text(&service["metadata"]["name"]), addresses, ports).await?;
    }
    Ok(())
}

pub(crate) async fn write(
    node: &Node,
    namespace: &str,
    service: &str,
    addresses: impl IntoIterator<Item = String>,
    ports: Vec<Value>,
) -> Result<()> {
    let endpoint = |address| json!({"addresses": [address], "conditions": {"ready": true}});
    let slice = json!({
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": addresses.into_iter().map(endpoint).collect::<Vec<_>>(),
        "ports": ports,
    });
    node.objects(ENDPOINT_SLICES, namespace).apply(&slice).await.map(drop)
}

/// Every place to which kube-proxy could send a call to that port of the Service.
pub(crate) async fn behind(
    node: &Node,
    namespace: &str,
    service: &str,
    port: &str,
) -> Result<Vec<SocketAddr>> {
    let slice = node.objects(ENDPOINT_SLICES, namespace).get(service).await?;
    let port = &items(&slice["ports"]).iter().find(|it| it["name"] == port).context("no such port")?["port"];
    let addr = |endpoint: &Value| Ok(format!("{}:{port}", text(&endpoint["addresses"][0])).parse()?);
    items(&slice["endpoints"]).iter().map(addr).collect()
}
