//! The agent, installed from `manifests/agent`, which calls the hub through the chart's Ingress.

use std::net::SocketAddr;

use anyhow::ensure;
use fleetgate_local_setup::{
    Cluster, Process,
    net::{fresh_address, https, port},
    resource::{DEPLOYMENTS, SECRETS, items, secret_text},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Hub, WEBHOOK_HOST,
    pod::{arguments, text},
};
use crate::{
    fixture::{AGENT_NAMESPACE, eventually},
    release::{OLD, Release},
};

const NAME: &str = "fleetgate-agent";

pub(crate) struct Agent {
    pub(crate) token: String,
    pub(crate) http_addr: SocketAddr,
    process: Mutex<Option<Process>>,
}

impl Agent {
    /// The last release's.
    pub(super) async fn install(hub: &Hub, cluster: &Cluster) -> Self {
        let token = hub.fleetgate(&OLD, &["cluster", "token", cluster.name()]).await.unwrap();
        let ca = hub.ca("tls.crt").await.unwrap();
        let entries = json!({"token": token, "ca.crt": ca, "url": format!("https://{WEBHOOK_HOST}")});
        cluster.create_namespace(AGENT_NAMESPACE).await.unwrap();
        let secret = json!({"metadata": {"name": NAME}, "stringData": entries});
        cluster.objects(SECRETS, AGENT_NAMESPACE).create(&secret).await.unwrap();
        let http_addr = SocketAddr::new(fresh_address().unwrap(), port::HUB_HTTP);
        let agent = Self { token: token.trim().into(), http_addr, process: Mutex::default() };
        agent.deploy(&OLD, cluster).await;
        agent
    }

    /// Changes an entry of its Secret, for its next start.
    pub(crate) async fn set(&self, cluster: &Cluster, entry: &str, value: &str) {
        cluster
            .objects(SECRETS, AGENT_NAMESPACE)
            .patch(NAME, &json!({"stringData": {entry: value}}))
            .await
            .unwrap();
    }

    pub(crate) fn freeze(&self) {
        self.process.lock().as_ref().unwrap().freeze().unwrap();
    }

    /// Applies the release's manifests, and replaces the process as their Deployment would.
    pub(crate) async fn deploy(&self, release: &Release, cluster: &Cluster) {
        cluster.kubectl(&["apply", "-k", &release.path("manifests/agent")], "").await.unwrap();
        let deployment = cluster.objects(DEPLOYMENTS, AGENT_NAMESPACE).get(NAME).await.unwrap();
        let (spec, files) = (&deployment["spec"]["template"]["spec"], cluster.fleet());
        let account = cluster.service_account(AGENT_NAMESPACE, text(&spec["serviceAccountName"])).await;

        let mut command = release.command(NAME);
        command.args(arguments(cluster, AGENT_NAMESPACE, spec).await);
        for variable in items(&spec["containers"][0]["env"]) {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let secret = cluster.objects(SECRETS, AGENT_NAMESPACE).get(text(&source["name"])).await.unwrap();
            command.env(text(&variable["name"]), secret_text(&secret, text(&source["key"])).unwrap());
        }
        command.env("KUBECONFIG", files.write("agent.kubeconfig", &account.unwrap().yaml()).unwrap());
        command.env("HTTPS_PROXY", files.proxy().url()).env("NO_PROXY", cluster.address().to_string());
        // In a pod the namespace is a file beside the token.
        command.env("FLEETGATE_NAMESPACE", AGENT_NAMESPACE);
        command.env("FLEETGATE_HTTP_ADDR", self.http_addr.to_string());

        let former = self.process.lock().take();
        if let Some(former) = former {
            former.stop().await.unwrap();
        }
        let process = Process::new(command, files.path("agent.log"));
        process.start().unwrap();
        *self.process.lock() = Some(process);
        eventually("the hub answers the agent", async || {
            let (status, body) = https::get_plain(self.http_addr, "/readyz").await?;
            ensure!(status == 200, "{body}");
            Ok(())
        })
        .await;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(process) = self.process.lock().as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("--- log of the agent ---\n{}", process.log());
        }
    }
}
