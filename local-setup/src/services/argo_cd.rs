//! The parts of Argo CD that sync Applications: the application controller, the repo server and Redis.

use std::{ffi::OsStr, fs, net::SocketAddr, path::PathBuf, process::Command, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::net::{TcpStream, UnixStream};

use crate::{
    Cluster, Process,
    net::{fresh_address, port},
    process::isolated,
    resource::{self, CONFIG_MAPS, CRDS, Resource, SECRETS},
    tools::Tool,
    wait,
};

const GROUP: &str = "argoproj.io";
const PROJECTS: Resource = Resource::new("argoproj.io/v1alpha1", "AppProject", "appprojects");

const REDIS_PORT: u16 = 26379;
const REPO_SERVER_PORT: u16 = 28081;
const REPO_SERVER_METRICS_PORT: u16 = 28084;

/// Prints the end of its logs if it is dropped by a panic.
///
/// The controller's metrics server has no flag for its address, so it listens on every interface, on a port that
/// the kernel picks. Everything else is on loopback. If it is dropped during an apply, the controller leaves that
/// apply's two temporary files in `/dev/shm`.
pub struct ArgoCd {
    program: PathBuf,
    home: PathBuf,
    processes: Vec<Process>,
}

impl ArgoCd {
    pub const APPLICATIONS: Resource = Resource::new("argoproj.io/v1alpha1", "Application", "applications");

    /// Creates `namespace` with the project `default`, which allows everything. `settings` is the data of `argocd-cm`.
    pub async fn start(
        cluster: &Cluster,
        namespace: &str,
        settings: Value,
        poll_every: Duration,
    ) -> Result<Self> {
        install(cluster, namespace, settings).await?;
        let (fleet, address) = (cluster.fleet(), fresh_address()?);
        let home = fleet.path("argocd");
        fs::create_dir(&home)?;
        let mut argo = Self { program: Tool::Argocd.path().await?, home, processes: Vec::new() };
        let [redis_addr, repo_addr, closed] =
            [REDIS_PORT, REPO_SERVER_PORT, port::CLOSED].map(|port| SocketAddr::new(address, port));

        let mut redis = isolated(&Tool::Redis.path().await?);
        redis.args(["--bind", &address.to_string(), "--port", &REDIS_PORT.to_string(), "--save", ""]);
        redis.current_dir(&argo.home);
        argo.spawn("redis", redis)?.until("Redis listens", async || listens(redis_addr).await).await?;

        let mut repo_server = argo.command("repo-server");
        repo_server.args([
            format!("--address={address}"),
            format!("--port={REPO_SERVER_PORT}"),
            format!("--metrics-address={address}"),
            format!("--metrics-port={REPO_SERVER_METRICS_PORT}"),
            format!("--redis={redis_addr}"),
        ]);
        repo_server.args(["--disable-tls", "--revision-cache-expiration=1s"]);
        let repo_server = argo.spawn("repo-server", repo_server)?;
        repo_server.until("the repo server listens", async || listens(repo_addr).await).await?;

        let mut controller = argo.command("application-controller");
        let kubeconfig = fleet.write("argocd.kubeconfig", &cluster.superuser(namespace)?.yaml())?;
        // With the second variable, `https://kubernetes.default.svc` means this kubeconfig's cluster.
        controller.env("KUBECONFIG", kubeconfig).env("ARGOCD_FAKE_IN_CLUSTER", "true").args([
            format!("--namespace={namespace}"),
            format!("--redis={redis_addr}"),
            format!("--repo-server={repo_addr}"),
            format!("--commit-server={closed}"),
            format!("--app-resync={}", poll_every.as_secs()),
        ]);
        controller.args(["--repo-server-plaintext", "--metrics-port=0", "--app-resync-jitter=0"]);
        argo.spawn("application-controller", controller)?;
        Ok(argo)
    }

    /// Starts the config management plugin `name`, as the repo server's sidecar would. Its commands get `path` as `PATH`.
    pub async fn start_plugin(&mut self, name: &str, plugin_yaml: &str, path: &OsStr) -> Result<()> {
        fs::write(self.home.join("plugin.yaml"), plugin_yaml)?;
        let socket = self.home.join(format!("{name}.sock"));
        let mut server = self.command("cmp-server");
        server.env("PATH", path).arg("--config-dir-path").arg(&self.home);
        let is_listening = async || Ok(UnixStream::connect(&socket).await.map(drop)?);
        self.spawn("cmp-server", server)?.until("the plugin listens", is_listening).await
    }

    fn command(&self, server: &str) -> Command {
        let mut command = isolated(&self.program);
        command.env("ARGOCD_BINARY_NAME", format!("argocd-{server}")).env("ARGOCD_GPG_ENABLED", "false");
        // The defaults are paths in Argo CD's image, or shared by everything on this machine.
        for variable in [
            "HOME",
            "TMPDIR",
            "ARGOCD_APP_CONF_PATH",
            "ARGOCD_PLUGINSOCKFILEPATH",
            "ARGOCD_SSH_DATA_PATH",
            "ARGOCD_TLS_DATA_PATH",
        ] {
            command.env(variable, &self.home);
        }
        // The repo server would take any socket beside the plugins' for a plugin.
        command.env("ARGOCD_ASK_PASS_SOCK", self.home.with_extension("sock"));
        command.current_dir(&self.home).arg("--logformat=text");
        command
    }

    fn spawn(&mut self, name: &str, command: Command) -> Result<&Process> {
        let process = self.processes.push_mut(Process::new(command, self.home.join(format!("{name}.log"))));
        process.start()?;
        Ok(process)
    }
}

impl Drop for ArgoCd {
    fn drop(&mut self) {
        for process in self.processes.drain(..).rev() {
            process.print_log_if_panicking(&process.log_file().display().to_string());
        }
    }
}

async fn listens(addr: SocketAddr) -> Result<()> {
    Ok(TcpStream::connect(addr).await.map(drop)?)
}

async fn install(cluster: &Cluster, namespace: &str, settings: Value) -> Result<()> {
    for kind in [ArgoCd::APPLICATIONS, PROJECTS] {
        install_crd(cluster, kind).await?;
    }
    cluster.create_namespace(namespace).await?;
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let config_map = json!({"metadata": metadata("argocd-cm"), "data": settings});
    cluster.objects(CONFIG_MAPS, namespace).create(&config_map).await?;
    let secret = json!({"metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "unused"}});
    cluster.objects(SECRETS, namespace).create(&secret).await?;
    let spec = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
    cluster
        .objects(PROJECTS, namespace)
        .create(&json!({"metadata": metadata("default"), "spec": spec}))
        .await?;
    Ok(())
}

/// The program does not hold its CRDs, so these have no schema. Like Argo CD's own, they have no status subresource.
async fn install_crd(cluster: &Cluster, kind: Resource) -> Result<()> {
    let (crds, name) = (cluster.objects(CRDS, ""), format!("{}.{GROUP}", kind.plural));
    crds.apply(&kind.schemaless_crd()).await?;
    wait::until(&format!("{name} is established"), async || {
        resource::expect_condition(&crds.get(&name).await?, "Established", "True").map(drop)
    })
    .await
}
