//! The application behind the routes: one Service in each cluster and namespace.

use fleetgate_local_setup::resource::{ENDPOINT_SLICES, SERVICES};
use serde_json::json;

use super::{changes::insist, inputs::Pods, world::World};

pub(super) const SERVICE: &str = "chaos";

impl World {
    pub(super) async fn set_pods(&self, cluster: &'static str, namespace: &'static str, pods: Pods) {
        self.memory.borrow_mut().inputs.pods.insert((cluster, namespace), pods);
        let [services, slices] =
            [SERVICES, ENDPOINT_SLICES].map(|kind| self.cluster(cluster).objects(kind, namespace));
        // With no garbage collector, the slice outlives its Service.
        if pods == Pods::NoService {
            return insist(async || match services.find(SERVICE).await? {
                Some(_) => services.delete(SERVICE).await,
                None => Ok(()),
            })
            .await;
        }
        let spec = json!({"clusterIP": "None", "ports": [{"name": "http", "port": 9}]});
        insist(async || services.apply(&json!({"metadata": {"name": SERVICE}, "spec": spec})).await).await;
        // The Pod has a name and no address, since a slice refuses loopback.
        let slice = json!({
            "metadata": {"name": SERVICE, "labels": {"kubernetes.io/service-name": SERVICE}},
            "addressType": "FQDN",
            "endpoints": [{"addresses": ["pod.test"], "conditions": {"ready": pods == Pods::Ready}}],
        });
        insist(async || slices.apply(&slice).await).await;
    }
}
