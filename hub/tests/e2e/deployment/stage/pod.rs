//! Stands in for the kubelet and kube-proxy: runs what the installed objects say, and nothing else.

use std::{collections::BTreeMap, net::SocketAddr};

use fleetgate_local_setup::{
    Replica,
    net::{Balancer, https},
    resource::{CONFIG_MAPS, DEPLOYMENTS, INGRESSES, SERVICES, items},
};
use serde_json::Value;

use crate::fixture::{Site, binary};

/// One pod of each Deployment in the hub's namespace.
pub(crate) struct Pods {
    pods: Vec<Pod>,
    service: Balancer,
}

struct Pod {
    template: Value,
    replica: Replica,
    /// From each port that the hub was told to listen on to where it listens in the test.
    listeners: BTreeMap<u64, SocketAddr>,
}

pub(crate) fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

impl Pods {
    /// Starts all before it waits for any, since their order is not the hub's to choose.
    pub(crate) async fn without_an_ingress(site: &Site, instance: &str) -> Self {
        let mut pods = Vec::new();
        for deployment in site.objects(DEPLOYMENTS).list("").await.unwrap() {
            pods.push(Pod::start(site, &deployment).await);
        }
        for pod in &pods {
            pod.replica.ready().await.unwrap();
            pod.passes_its_probes().await;
        }
        let pods = Self { pods, service: Balancer::start().await.unwrap() };

        let dns = pods.behind(site, &format!("{instance}-dns"), "dns").await;
        assert_eq!(dns, pods.name_server().dns().0);
        site.control.fleet().proxy().delegate(&site.zone, pods.name_server().dns());
        pods.behind(site, &format!("{instance}-dns"), "dns-tcp").await;
        pods
    }

    /// Also backs the Services that the instance's Ingresses name.
    pub(crate) async fn start(site: &Site, instance: &str) -> Self {
        let pods = Self::without_an_ingress(site, instance).await;
        let (service, port) = backend(site, instance, "/clusters").await.unwrap();
        pods.service.add(pods.behind(site, &service, &port).await);
        pods.back_the_service(site, instance).await;
        if let Some((service, port)) = backend(site, instance, "/agent").await.filter(|it| it.0 != service) {
            let listener = pods.behind(site, &service, &port).await;
            site.control.back_service(&site.namespace, &service, &port, listener).await.unwrap();
        }
        pods
    }

    pub(crate) async fn back_the_service(&self, site: &Site, instance: &str) {
        let (service, port) = backend(site, instance, "/clusters").await.unwrap();
        site.control.back_service(&site.namespace, &service, &port, self.service.addr()).await.unwrap();
    }

    pub(crate) fn name_server(&self) -> &Replica {
        &self.pods.last().unwrap().replica
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.pods.iter().map(|pod| &pod.replica)
    }

    /// The user names of their accounts.
    pub(crate) fn users(&self, site: &Site) -> Vec<String> {
        let user = |pod: &Pod| format!("system:serviceaccount:{}:{}", site.namespace, account(&pod.template));
        self.pods.iter().map(user).collect()
    }

    /// Follows a Service's port to the one listener that it selects.
    pub(crate) async fn behind(&self, site: &Site, service: &str, port: &str) -> SocketAddr {
        let spec = &site.objects(SERVICES).get(service).await.unwrap()["spec"];
        let selects = |pod: &&Pod| {
            let mut selector = spec["selector"].as_object().unwrap().iter();
            selector.all(|(key, value)| pod.template["metadata"]["labels"][key] == *value)
        };
        let selected: Vec<_> = self.pods.iter().filter(selects).collect();
        assert_eq!(selected.len(), 1, "{spec}");
        let port = items(&spec["ports"]).iter().find(|it| it["name"] == port).unwrap();
        selected[0].listener(&port["targetPort"])
    }
}

impl Pod {
    async fn start(site: &Site, deployment: &Value) -> Self {
        let (template, container) = (deployment["spec"]["template"].clone(), container(deployment));
        let token = site.control.service_account(&site.namespace, account(&template)).await.unwrap();
        let args = with_mounted_files(site, deployment).await;
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let replica = Replica::new(site.control.fleet(), binary(), &token, &args).unwrap();

        // In a pod the namespace is a file beside the token.
        let mut env = BTreeMap::from([("FLEETGATE_NAMESPACE".to_owned(), site.namespace.clone())]);
        for source in items(&container["envFrom"]) {
            let settings =
                site.objects(CONFIG_MAPS).get(source["configMapRef"]["name"].as_str().unwrap()).await;
            env.extend(serde_json::from_value::<BTreeMap<_, _>>(settings.unwrap()["data"].take()).unwrap());
        }
        let mut listeners = BTreeMap::new();
        for variable in items(&container["env"]) {
            let (key, value) = (variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap());
            let on_loopback = match key {
                "FLEETGATE_HTTP_ADDR" => replica.http_addr(),
                "FLEETGATE_DNS_ADDR" => replica.dns().0,
                "FLEETGATE_WEBHOOK_ADDR" => replica.webhook_addr(),
                "FLEETGATE_WEBHOOK_PLAIN_ADDR" => replica.webhook_plain_addr(),
                _ => panic!("the test does not know {key}"),
            };
            listeners.insert(value.parse::<SocketAddr>().unwrap().port().into(), on_loopback);
            env.insert(key.into(), on_loopback.to_string());
        }
        replica.process().configure(|command| command.envs(env));
        replica.process().start().unwrap();
        Self { template, replica, listeners }
    }

    fn listener(&self, port_name: &Value) -> SocketAddr {
        let ports = items(&self.template["spec"]["containers"][0]["ports"]);
        let port = ports.iter().find(|port| port["name"] == *port_name).unwrap();
        self.listeners[&port["containerPort"].as_u64().unwrap()]
    }

    async fn passes_its_probes(&self) {
        for probe in ["readinessProbe", "livenessProbe"] {
            let get = &self.template["spec"]["containers"][0][probe]["httpGet"];
            let answer = https::get_plain(self.listener(&get["port"]), get["path"].as_str().unwrap()).await;
            assert_eq!(answer.unwrap().0, 200, "{probe}");
        }
    }
}

/// The container's arguments, with a local file for each entry of a mounted ConfigMap.
async fn with_mounted_files(site: &Site, deployment: &Value) -> Vec<String> {
    let mut args: Vec<String> = serde_json::from_value(container(deployment)["args"].clone()).unwrap();
    for volume in items(&deployment["spec"]["template"]["spec"]["volumes"]) {
        let Some(name) = volume["configMap"]["name"].as_str() else { continue };
        let mount =
            items(&container(deployment)["volumeMounts"]).iter().find(|it| it["name"] == volume["name"]);
        let folder = mount.unwrap()["mountPath"].as_str().unwrap();
        for (entry, text) in site.objects(CONFIG_MAPS).get(name).await.unwrap()["data"].as_object().unwrap() {
            let file = site.control.fleet().write(entry, text.as_str().unwrap()).unwrap();
            for arg in &mut args {
                *arg = arg.replace(&format!("{folder}/{entry}"), file.to_str().unwrap());
            }
        }
    }
    args
}

fn account(template: &Value) -> &str {
    template["spec"]["serviceAccountName"].as_str().unwrap()
}

/// The Service and port to which the instance's Ingresses send `call`.
async fn backend(site: &Site, instance: &str, call: &str) -> Option<(String, String)> {
    let ingresses = site.objects(INGRESSES).list("").await.unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let own = ingresses.iter().filter(|ingress| text(&ingress["metadata"]["name"]).starts_with(instance));
    let paths = own.flat_map(|ingress| items(&ingress["spec"]["rules"][0]["http"]["paths"]));
    let path =
        paths.filter(|path| call.starts_with(&text(&path["path"]))).max_by_key(|path| text(&path["path"]))?;
    let service = &path["backend"]["service"];
    Some((text(&service["name"]), text(&service["port"]["name"])))
}
