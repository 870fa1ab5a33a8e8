//! One kube-apiserver, with RBAC and an audit log. There is no kubelet and no controller manager:
//! Pods never run, nothing is garbage collected, and a deleted namespace stays `Terminating`.

mod api;
mod audit;
mod authority;
mod kubeconfig;
pub mod resource;
mod server;

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
pub use api::{Api, Objects, Reply};
pub use audit::Call;
pub use authority::{Authority, Identity};
pub use kubeconfig::{Credential, Kubeconfig};
use reqwest::Method;
use resource::Resource;
use serde_json::{Value, json};
pub use server::ApiServer;

use crate::{
    Fleet, Process,
    net::{fresh_address, port},
    process::isolated,
    run,
    tools::Tool,
};

pub struct Cluster {
    name: String,
    address: IpAddr,
    server: ApiServer,
    kubeconfig_file: PathBuf,
    process: Process,
    fleet: Fleet,
}

/// What an API server does with a MutatingAdmissionPolicy. Unless it is `AsShipped`, the server is of Kubernetes
/// 1.34 or later, whatever `KUBERNETES_VERSION` says.
#[derive(Clone, Copy)]
pub enum AdmissionPolicies {
    /// Before 1.36, the API is not served.
    AsShipped,
    /// The API is served, and the admission plugin is off.
    OnlyStored,
    InForce,
}

impl AdmissionPolicies {
    async fn api_server(self) -> Result<Command> {
        let plugin = match self {
            Self::AsShipped => return Ok(isolated(&Tool::KubeApiserver.path().await?)),
            Self::OnlyStored => "--disable-admission-plugins=MutatingAdmissionPolicy",
            Self::InForce => "--feature-gates=MutatingAdmissionPolicy=true",
        };
        let mut command = isolated(&Tool::KubeApiserver.path_since(34).await?);
        command.args(["--runtime-config=admissionregistration.k8s.io/v1beta1=true", plugin]);
        Ok(command)
    }
}

impl Cluster {
    pub(crate) async fn start(fleet: &Fleet, name: &str, policies: AdmissionPolicies) -> Result<Self> {
        let address = fresh_address()?;
        let directory = fleet.path(name);
        let server = ApiServer::configure(name, address, &directory, fleet.etcd_url())?;
        let mut command = policies.api_server().await?;
        command.env("HTTPS_PROXY", fleet.proxy().url()).args(&server.flags);

        let cluster = Self {
            name: name.into(),
            address,
            kubeconfig_file: fleet.write(&format!("{name}.kubeconfig"), &server.admin.yaml())?,
            server,
            process: Process::new(command, directory.join("kube-apiserver.log")),
            fleet: fleet.clone(),
        };
        cluster.restart().await?;
        Ok(cluster)
    }

    /// Starts the API server anew, on the same data, and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        self.process.start()?;
        let ready = async || self.api().expect_ready().await;
        self.process.until(&format!("the API server of {} is ready", self.name), ready).await
    }

    pub(crate) fn api(&self) -> &Api {
        &self.server.api
    }

    /// See [`Api::request`].
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        self.api().request(method, path, body).await
    }

    /// See [`Api::objects`].
    pub fn objects(&self, resource: Resource, namespace: &str) -> Objects<'_> {
        self.api().objects(resource, namespace)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the API server and the cluster's Ingress controller listen.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    pub fn api_addr(&self) -> SocketAddr {
        SocketAddr::new(self.address, port::API_SERVER)
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// The API server, to stop, kill or freeze.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig_file(&self) -> &Path {
        &self.kubeconfig_file
    }

    pub fn kubeconfig(&self, credential: Credential) -> Kubeconfig {
        Kubeconfig { credential, ..self.server.admin.clone() }
    }

    /// A client certificate with every right, whose calls are audited under `user`.
    pub fn superuser(&self, user: &str) -> Result<Kubeconfig> {
        Ok(self.kubeconfig(Credential::Certificate(self.server.authority.client(user, "system:masters")?)))
    }

    /// A token of the ServiceAccount, which is made if missing. It has the rights that are bound to it.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Kubeconfig> {
        let accounts = self.objects(resource::SERVICE_ACCOUNTS, namespace);
        if accounts.find(name).await?.is_none() {
            accounts.create(&json!({"metadata": {"name": name}})).await?;
        }
        let token = self.api().token(namespace, name, &json!({"expirationSeconds": 86400})).await?;
        Ok(self.kubeconfig(Credential::Token(token)))
    }

    /// Runs kubectl as the administrator, with `input` on stdin.
    pub async fn kubectl(&self, args: &[&str], input: &str) -> Result<String> {
        let mut command = isolated(&Tool::Kubectl.path().await?);
        command.env("HOME", self.fleet.directory()).env("KUBECONFIG", &self.kubeconfig_file).args(args);
        run(command, input).await
    }

    /// Creates the namespace unless it exists.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.objects(resource::NAMESPACES, "").apply(&json!({"metadata": {"name": name}})).await.map(drop)
    }

    /// Installs the CRDs that the hub's binary prints, and waits until they are served.
    pub async fn install_crds(&self, hub: &Path) -> Result<()> {
        let mut crds = isolated(hub);
        crds.arg("crds");
        self.kubectl(&["apply", "--server-side", "-f", "-"], &run(crds, "").await?).await?;
        crate::wait::until("the CRDs are established", async || {
            for crd in self.objects(resource::CRDS, "").list("").await? {
                resource::expect_condition(&crd, "Established", "True")?;
            }
            Ok(())
        })
        .await
    }

    /// Installs the kind ManagedHost, as `cluster add` would, and waits until it is served.
    pub async fn install_managed_hosts(&self) -> Result<()> {
        self.kubectl(&["apply", "-f", "-"], include_str!("../../../manifests/workload/managed-hosts.yaml"))
            .await?;
        let served = async || self.objects(resource::MANAGED_HOSTS, "").list("").await.map(drop);
        crate::wait::until("ManagedHosts are served", served).await
    }

    /// Creates or changes a Service so that its only port leads to a local listener instead of Pods. It is an
    /// ExternalName Service, because EndpointSlices refuse loopback addresses.
    pub async fn back_service(
        &self,
        namespace: &str,
        name: &str,
        port: &str,
        backend: SocketAddr,
    ) -> Result<()> {
        let services = self.objects(resource::SERVICES, namespace);
        let ports = json!([{"name": port, "port": backend.port()}]);
        let spec = json!({"type": "ExternalName", "externalName": backend.ip(), "ports": ports});
        let service = json!({"metadata": {"name": name}, "spec": spec});
        match services.find(name).await? {
            Some(_) => services.patch(name, &service).await.map(drop),
            None => services.create(&service).await.map(drop),
        }
    }
}
