//! The installed hub, with stand-ins for the Deployment controller and kube-proxy.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Context;
use fleetgate_local_setup::{
    Cluster,
    net::{Balancer, Dns},
    resource::{DEPLOYMENTS, INGRESSES, SERVICES, items},
    services::Moto,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Installation, NAMESPACE, Pod, ZONE};
use crate::{
    fixture::eventually,
    release::{NEW, OLD, Release},
};

pub(crate) struct Hub {
    pub(crate) cluster: Cluster,
    /// Where the hub and the commands find AWS.
    pub(super) aws: SocketAddr,
    installation: Installation,
    /// Those that are ready and not being stopped: the endpoints of the hub's Services.
    serving: Mutex<Vec<Arc<Pod>>>,
    /// Kept for their logs, which a failing test prints.
    stopped: Mutex<Vec<Arc<Pod>>>,
    /// By the name of the container's port.
    balancers: BTreeMap<&'static str, Balancer>,
}

impl Hub {
    /// The last release, with one replica.
    pub(super) async fn install(cluster: Cluster, installation: Installation, aws: SocketAddr) -> Self {
        let mut balancers = BTreeMap::new();
        for port in ["webhook", "webhook-plain"] {
            balancers.insert(port, Balancer::start().await.unwrap());
        }
        let hub = Self {
            cluster,
            aws,
            installation,
            serving: Mutex::default(),
            stopped: Mutex::default(),
            balancers,
        };
        hub.installation.apply(&OLD, &hub.cluster).await;
        hub.back_services().await;
        hub.start_pod(&OLD).await;
        hub
    }

    /// Changes the Deployment to this checkout's, and starts no pod of it. `change` is a merge patch of
    /// the chart's values, or of the kustomization.
    pub(crate) async fn apply_new_manifests(&self, change: &Value) {
        // The stand-in has rewritten them, which Helm would call a conflict.
        for service in self.objects(SERVICES).list("").await.unwrap() {
            if service["spec"]["type"] == "ExternalName" {
                self.objects(SERVICES).delete(&crate::fixture::name(&service)).await.unwrap();
            }
        }
        self.installation.changed(change).apply(&NEW, &self.cluster).await;
        self.back_services().await;
    }

    /// Leads each Service behind the hub's Ingresses to the pods' port that it targets.
    async fn back_services(&self) {
        let services = self.objects(SERVICES).list("").await.unwrap();
        let ingresses = self.objects(INGRESSES).list("").await.unwrap();
        let rules = ingresses.iter().flat_map(|ingress| items(&ingress["spec"]["rules"]));
        for backend in
            rules.flat_map(|rule| items(&rule["http"]["paths"])).map(|it| &it["backend"]["service"])
        {
            let service = services.iter().find(|it| it["metadata"]["name"] == backend["name"]).unwrap();
            let ports = items(&service["spec"]["ports"]);
            let port = ports.iter().find(|it| it["name"] == backend["port"]["name"]).unwrap();
            let [name, port, target] =
                [&backend["name"], &port["name"], &port["targetPort"]].map(|it| it.as_str().unwrap());
            self.cluster.back_service(NAMESPACE, name, port, self.balancers[target].addr()).await.unwrap();
        }
    }

    /// A ready pod of the Deployment as it is now, whose image is `release`.
    pub(crate) async fn start_pod(&self, release: &Release) -> Arc<Pod> {
        let deployment = self.objects(DEPLOYMENTS).get("fleetgate").await.unwrap();
        let pod = Arc::new(Pod::new(&self.cluster, release, &deployment["spec"]["template"]["spec"]).await);
        for (port, balancer) in &self.balancers {
            pod.listener(port).into_iter().for_each(|listener| balancer.add(listener));
        }
        Moto::direct(&pod, self.aws);
        // It checks the endpoints of FleetWebhooks, whose names only the fleet's proxy knows.
        let (proxy, direct) = (self.cluster.fleet().proxy().url(), "127.0.0.0/8");
        pod.process().configure(|command| command.env("HTTPS_PROXY", proxy).env("NO_PROXY", direct));
        self.cluster.fleet().proxy().delegate(ZONE, pod.dns());
        self.resume(&pod).await;
        pod
    }

    /// Starts a stopped pod again.
    pub(crate) async fn resume(&self, pod: &Arc<Pod>) {
        pod.start().await.unwrap();
        self.serving.lock().push(pod.clone());
    }

    pub(crate) async fn stop(&self, pod: &Arc<Pod>) {
        self.serving.lock().retain(|other| !Arc::ptr_eq(other, pod));
        self.stopped.lock().push(pod.clone());
        assert!(pod.process().stop().await.unwrap().success());
    }

    pub(crate) fn pods(&self) -> Vec<Arc<Pod>> {
        self.serving.lock().clone()
    }

    pub(crate) fn name_servers(&self) -> Vec<Dns> {
        self.pods().iter().map(|pod| pod.dns()).collect()
    }

    /// Waits until a pod leads.
    pub(crate) async fn leader(&self) -> Arc<Pod> {
        eventually("a replica leads", async || {
            let mut leader = None;
            for pod in self.pods() {
                if pod.metric("fleetgate_leader").await? > 0.0 {
                    leader = Some(pod);
                }
            }
            leader.context("none does")
        })
        .await
    }
}
