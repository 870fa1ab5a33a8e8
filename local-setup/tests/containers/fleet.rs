//! Three clusters, set up by the manual's commands. The hub reaches `hub` with its pods' own credentials and `east`
//! with those of `cluster add`, and `edge` runs an agent.

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    kind::{NAMESPACE, source},
    resource::DEPLOYMENTS,
    tools::Tool,
};
use futures::try_join;
use serde_json::{Value, json};

use crate::{
    PATIENCE,
    docker::{Network, docker, image_of, inspect, mount_read_only},
    endpoints,
    node::{KUBECONFIGS, Node},
    pod::Pod,
};

/// The chart's, for the zone in `kind/values.yaml`. As on kind, API servers find it without the hub's DNS.
const WEBHOOK_HOST: &str = "fleetgate-webhook.fleet.test";
/// Resolves to the hub's pods, in place of a load balancer for the Service `fleetgate-agents`.
const AGENTS_HOST: &str = "agents.hub.test";
const AGENT: &str = "fleetgate-agent";

pub(crate) struct Fleet<'a> {
    network: &'a Network,
    pub(crate) hub: Node,
    pub(crate) east: Node,
    pub(crate) edge: Node,
    image: String,
    chart: String,
}

impl<'a> Fleet<'a> {
    pub(crate) async fn start(network: &'a Network, image: String, chart: String) -> Result<Self> {
        if inspect("image", &image).await.is_err() {
            docker(&["pull", &image]).await?;
        }
        // One at a time, before three nodes each find them missing.
        for tool in [Tool::Etcd, Tool::KubeApiserver, Tool::Traefik] {
            image_of(tool).await?;
        }
        let (hub, east, edge) = try_join!(
            Node::start(network, "hub", &[WEBHOOK_HOST]),
            Node::start(network, "east", &[]),
            Node::start(network, "edge", &[]),
        )?;
        Ok(Self { network, hub, east, edge, image, chart })
    }

    pub(crate) fn nodes(&self) -> [&Node; 3] {
        [&self.hub, &self.east, &self.edge]
    }

    /// Installs or upgrades the chart, with one more value. Returns the Deployment.
    pub(crate) async fn release(&self, value: &str) -> Result<Value> {
        let values = source("local-setup/kind/values.yaml");
        let (image, agents) = (image_values(&self.image), format!("agents.hosts={{{AGENTS_HOST}}}"));
        let mut args = vec!["upgrade", "--install", "fleetgate", &self.chart, "-n", NAMESPACE];
        args.extend(["--create-namespace", "--values", &values, "--set", "ownCluster.enabled=true"]);
        args.extend(["--set-string", &image, "--set", &agents, "--set", value]);
        if ["oci://127.", "oci://localhost:"].iter().any(|loopback| self.chart.starts_with(loopback)) {
            args.push("--plain-http");
        }
        self.hub.site.helm(&args).await?;
        self.hub.objects(DEPLOYMENTS, NAMESPACE).get("fleetgate").await
    }

    pub(crate) async fn start_replica(&self, deployment: &Value) -> Result<Pod> {
        Pod::start(self.network, &self.hub, deployment, &[AGENTS_HOST]).await
    }

    pub(crate) async fn install_hub(&self) -> Result<Vec<Pod>> {
        let deployment = self.release("dns.ttl=10s").await?;
        ensure!(deployment["spec"]["replicas"] == 2, "the test expects two replicas");
        let replicas: [_; 2] =
            try_join!(self.start_replica(&deployment), self.start_replica(&deployment))?.into();
        endpoints::publish(&self.hub, NAMESPACE, &replicas).await?;
        self.hub.site.await_webhook(&self.hub.site, PATIENCE).await?;
        Ok(replicas.into())
    }

    pub(crate) async fn add_east(&self) -> Result<()> {
        let timeout = format!("--timeout={}s", PATIENCE.as_secs());
        self.fleetgate(&["cluster", "add", "east", "--from=/kube/east.kubeconfig", &timeout]).await.map(drop)
    }

    pub(crate) async fn install_agent(&self, replica: &Pod) -> Result<Pod> {
        let port = replica.listener(&"webhook".into())?.port();
        let entries = json!({
            "token": self.fleetgate(&["cluster", "token", "edge"]).await?,
            "ca.crt": self.ca().await?,
            "url": format!("https://{AGENTS_HOST}:{port}"),
        });
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": AGENT}, "stringData": entries});
        let (site, image) = (&self.edge.site, format!("agent={}", self.image));
        site.kubectl(&["apply", "-k", &source("manifests/agent")], "").await?;
        site.kubectl(&["-n", AGENT, "set", "image", "deployment", AGENT, &image], "").await?;
        site.kubectl(&["-n", AGENT, "create", "-f", "-"], &secret.to_string()).await?;

        let deployment = self.edge.objects(DEPLOYMENTS, AGENT).get(AGENT).await?;
        let agent = Pod::start(self.network, &self.edge, &deployment, &[]).await?;
        self.hub.site.await_webhook(site, PATIENCE).await?;
        Ok(agent)
    }

    pub(crate) async fn ca(&self) -> Result<String> {
        self.fleetgate(&["ca", "bundle"]).await
    }

    /// Runs a command from the image, as the hub cluster's administrator.
    async fn fleetgate(&self, command: &[&str]) -> Result<String> {
        let mut args = self.network.attach(&[]);
        args.push(mount_read_only(&self.network.path(KUBECONFIGS), "/kube"));
        let fixed = ["--rm", "--read-only", "--env=KUBECONFIG=/kube/hub.kubeconfig", &self.image];
        args.extend([&fixed, command, &["--namespace", NAMESPACE]].concat().into_iter().map(String::from));
        self.network.run(&args).await.with_context(|| format!("fleetgate {}", command.join(" ")))
    }
}

/// The chart's values for an image reference.
fn image_values(image: &str) -> String {
    if let Some((repository, digest)) = image.split_once('@') {
        return format!("image.repository={repository},image.digest={digest}");
    }
    // A colon before a slash is that of the registry's port.
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.unwrap_or((image, "latest"));
    format!("image.repository={repository},image.tag={tag}")
}
