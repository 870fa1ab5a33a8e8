//! A real Ingress and Gateway controller.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Cluster, Process,
    net::{https, port},
    process::isolated,
    resource::{CRDS, Resource},
    tools::Tool,
    wait,
};

/// Traefik's CRDs. It reads none of them until it can list them all.
const KINDS: [(&str, &str); 10] = [
    ("IngressRoute", "ingressroutes"),
    ("IngressRouteTCP", "ingressroutetcps"),
    ("IngressRouteUDP", "ingressrouteudps"),
    ("Middleware", "middlewares"),
    ("MiddlewareTCP", "middlewaretcps"),
    ("ServersTransport", "serverstransports"),
    ("ServersTransportTCP", "serverstransporttcps"),
    ("TLSOption", "tlsoptions"),
    ("TLSStore", "tlsstores"),
    ("TraefikService", "traefikservices"),
];

/// Serves every Ingress of a cluster at the cluster's address, on [`port::HTTP`] and
/// [`port::HTTPS`], and writes that address into their status. A cluster can have one at a time.
pub struct Traefik {
    process: Process,
    /// The folder that its file provider watches.
    backends: PathBuf,
}

impl Traefik {
    pub const GATEWAY_CLASS: &str = "traefik";

    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, &[]).await
    }

    /// Starts Traefik with its CRD provider on, as its Helm chart does. The CRDs stay in the cluster afterwards.
    pub async fn with_its_kinds(cluster: &Cluster) -> Result<Self> {
        Self::install_kinds(cluster).await?;
        Self::start_with(cluster, &["--providers.kubernetescrd=true"]).await
    }

    pub async fn install_kinds(cluster: &Cluster) -> Result<()> {
        let kinds = KINDS.map(|(kind, plural)| Resource::new("traefik.io/v1alpha1", kind, plural));
        for kind in kinds {
            cluster.objects(CRDS, "").apply(&kind.schemaless_crd()).await?;
        }
        for kind in kinds {
            let (objects, plural) = (cluster.objects(kind, ""), kind.plural);
            wait::until(&format!("{plural} are served"), async || objects.list("").await).await?;
        }
        Ok(())
    }

    pub async fn start_with(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let flags = ingress_flags(cluster).into_iter().chain(flags.iter().map(|flag| (*flag).to_owned()));
        Self::launch(cluster, cluster.address(), flags).await
    }

    /// Also serves the Gateways of [`Self::GATEWAY_CLASS`]. It installs Gateway API if need be.
    pub async fn with_gateways(cluster: &Cluster) -> Result<Self> {
        let gateways = prepare_gateways(cluster, cluster.address()).await?;
        Self::launch(cluster, cluster.address(), ingress_flags(cluster).into_iter().chain([gateways])).await
    }

    /// Serves those Gateways and no Ingress, at an address of its own. It can run beside [`Self::start`].
    pub async fn for_gateways_at(cluster: &Cluster, address: IpAddr) -> Result<Self> {
        Self::launch(cluster, address, [prepare_gateways(cluster, address).await?]).await
    }

    async fn launch(
        cluster: &Cluster,
        address: IpAddr,
        flags: impl IntoIterator<Item = String>,
    ) -> Result<Self> {
        let backends = cluster.fleet().path("traefik-backends");
        fs::create_dir(&backends)?;
        let mut command = isolated(&Tool::Traefik.path().await?);
        // Traefik would prefer a traefik.yml in the working directory to its flags, so run it in the fleet's.
        command.current_dir(cluster.fleet().directory()).env("KUBECONFIG", cluster.kubeconfig_file()).args([
            &format!("--entrypoints.web.address={address}:{}", port::HTTP),
            &format!("--entrypoints.websecure.address={address}:{}", port::HTTPS),
            "--entrypoints.websecure.http.tls=true",
            &format!("--providers.file.directory={}", backends.display()),
            "--providers.providersthrottleduration=100ms",
            "--ping.entrypoint=web",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            "--log.nocolor=true",
        ]);
        command.args(flags);
        let process = Process::new(command, cluster.fleet().path(&format!("{}-traefik.log", cluster.name())));
        process.start()?;
        let web = SocketAddr::new(address, port::HTTP);
        process.until("Traefik answers", async || https::expect_ok(web, "/ping").await).await?;
        Ok(Self { process, backends })
    }

    /// Gives a `backendRef` that leads an HTTPRoute or a TLSRoute to a local listener. A Service cannot: EndpointSlices
    /// refuse loopback addresses, and Traefik takes no ExternalName as a route's backend.
    pub fn backend(&self, name: &str, addr: SocketAddr) -> Result<Value> {
        let services = |server: Value| json!({"services": {name: {"loadBalancer": {"servers": [server]}}}});
        let configuration = json!({
            "http": services(json!({"url": format!("http://{addr}")})),
            "tcp": services(json!({"address": addr.to_string()})),
        });
        // Traefik ignores the first name, so it never reads half a file.
        let partial = self.backends.join(format!("{name}.partial"));
        fs::write(&partial, configuration.to_string())?;
        fs::rename(&partial, partial.with_extension("yaml"))?;
        Ok(json!({"group": "traefik.io", "kind": "TraefikService", "name": format!("{name}@file")}))
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}

fn ingress_flags(cluster: &Cluster) -> [String; 2] {
    [
        "--providers.kubernetesingress.allowexternalnameservices=true".into(),
        format!("--providers.kubernetesingress.ingressendpoint.ip={}", cluster.address()),
    ]
}

/// Gives the flag that turns the provider on.
async fn prepare_gateways(cluster: &Cluster, address: IpAddr) -> Result<String> {
    cluster.install_gateway_api().await?;
    cluster.add_gateway_class(Traefik::GATEWAY_CLASS, "traefik.io/gateway-controller").await?;
    Ok(format!("--providers.kubernetesgateway.statusaddress.ip={address}"))
}
