//! Traffic follows the application and its team's steering, and the team can see it.

mod endpoints;
mod managed_host;
mod steering;

use fleetgate_local_setup::resource::{ENDPOINT_SLICES, SERVICES};
use serde_json::{Value, json};

use crate::{fixture::*, traffic::outside::PORT};

/// An Ingress for the Service `app`, which is probed at [`PORT`].
fn app(name: &str, annotations: &[(&str, &str)]) -> Value {
    let mut ingress = annotated(name, "fleetgate.dev/health-port", &PORT.to_string());
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] = "app".into();
    with(ingress, annotations)
}

/// Creates the Service `app` with one ready Pod and this Ingress, and gives the host.
async fn deploy(cluster: &Workload, ingress: &Value) -> String {
    let spec = json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80}]});
    let service = json!({"metadata": {"name": "app"}, "spec": spec});
    cluster.objects(SERVICES, &cluster.namespace).apply(&service).await.unwrap();
    set_pods(cluster, "app-1", &[true]).await;
    cluster.expose_ingress(ingress).await
}

/// Writes one of the Service's EndpointSlices, with a Pod for each of `ready`. The Pods have names and no addresses,
/// since a slice refuses loopback.
async fn set_pods(cluster: &Workload, slice: &str, ready: &[bool]) {
    let pod = |(number, ready)| json!({"addresses": [format!("pod-{number}.test")], "conditions": {"ready": ready}});
    let slice = json!({
        "metadata": {"name": slice, "labels": {"kubernetes.io/service-name": "app"}},
        "addressType": "FQDN",
        "endpoints": Vec::from_iter(ready.iter().enumerate().map(pod)),
    });
    cluster.objects(ENDPOINT_SLICES, &cluster.namespace).apply(&slice).await.unwrap();
}
