//! One process of the agent.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

use crate::{
    Fleet, Kubeconfig, Process,
    kind::source,
    net::{fresh_address, https, port},
    process::isolated,
};

/// Prints the end of its log if it is dropped by a panic, as in a failed test.
pub struct Agent {
    http_addr: SocketAddr,
    token_file: PathBuf,
    ca_file: PathBuf,
    process: Process,
}

impl Agent {
    /// Prepares an agent without starting it. `hub` is the hub's binary, and the agent's must be in the same directory.
    pub fn new(
        fleet: &Fleet,
        hub: &Path,
        cluster: &Kubeconfig,
        url: &str,
        ca: &str,
        token: &str,
    ) -> Result<Self> {
        let http_addr = SocketAddr::new(fresh_address()?, port::HUB_HTTP);
        let token_file = fleet.write("agent.token", token)?;
        let ca_file = fleet.write("agent-ca.crt", ca)?;
        let mut command = isolated(&binary_beside(hub)?);
        command.env("KUBECONFIG", fleet.write("agent.kubeconfig", &cluster.yaml())?);
        command.args(["--hub-url", url, "--http-addr", &http_addr.to_string()]);
        command.arg("--hub-ca").arg(&ca_file).arg("--token-file").arg(&token_file);
        Ok(Self { http_addr, token_file, ca_file, process: Process::new(command, fleet.path("agent.log")) })
    }

    /// Starts or restarts the agent, and waits until the hub has answered it.
    pub async fn start(&self) -> Result<()> {
        self.process.start()?;
        self.ready().await
    }

    pub async fn ready(&self) -> Result<()> {
        self.process
            .until("the agent is ready", async || https::expect_ok(self.http_addr, "/readyz").await)
            .await
    }

    /// Rewrites the token file, as the kubelet does after the Secret has changed.
    pub fn replace_token(&self, token: &str) -> Result<()> {
        Ok(fs::write(&self.token_file, token)?)
    }

    /// The same for the file of `--hub-ca`.
    pub fn replace_ca(&self, bundle: &str) -> Result<()> {
        Ok(fs::write(&self.ca_file, bundle)?)
    }

    /// The status and body of a probe or of `/metrics`.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        https::get_plain(self.http_addr, path).await
    }

    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.process.print_log_if_panicking(&format!("log of the agent at {}", self.http_addr));
    }
}

/// Finds the agent's binary, and fails if it is older than its sources. Cargo rebuilds only the hub's binary
/// for the hub's tests, so they could otherwise run a stale agent.
fn binary_beside(hub: &Path) -> Result<PathBuf> {
    let binary = hub.with_file_name("fleetgate-agent");
    let built = last_change(&binary).context("the agent is not built: run `make build`")?;
    for sources in ["agent/src", "shared/src", "shared/model/src"] {
        ensure!(
            last_change(Path::new(&source(sources)))? <= built,
            "the agent is older than {sources}: run `make build`"
        );
    }
    Ok(binary)
}

fn last_change(path: &Path) -> Result<SystemTime> {
    if !path.is_dir() {
        return Ok(fs::metadata(path)?.modified()?);
    }
    fs::read_dir(path)?
        .try_fold(SystemTime::UNIX_EPOCH, |last, entry| Ok(last.max(last_change(&entry?.path())?)))
}
