//! One process of the hub.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{
    Fleet, Kubeconfig, Process,
    net::{Dns, fresh_address, https, port},
    process::isolated,
    tools::Tool,
};

/// Prints the end of its log if it is dropped by a panic, as in a failed test.
pub struct Replica {
    address: IpAddr,
    process: Process,
}

impl Replica {
    /// Prepares a replica without starting it. `args` begins with `serve`. Its listeners get loopback addresses and its
    /// resolver is a closed port. Both are set through the environment, so a flag in `args` overrides them.
    pub fn new(
        fleet: &Fleet,
        binary: &Path,
        kubeconfig: &Kubeconfig,
        args: &[impl AsRef<str>],
    ) -> Result<Self> {
        let replica = Self::alone(fleet, binary, args, "hub.log")?;
        let file = fleet.write("hub.kubeconfig", &kubeconfig.yaml())?;
        replica.process.configure(|command| command.env("KUBECONFIG", file));
        Ok(replica)
    }

    /// [`Self::new`] with no cluster.
    pub(crate) fn alone(fleet: &Fleet, binary: &Path, args: &[impl AsRef<str>], log: &str) -> Result<Self> {
        let address = fresh_address()?;
        let mut command = isolated(binary);
        command.args(args.iter().map(AsRef::as_ref));
        for (variable, port) in [
            ("FLEETGATE_WEBHOOK_ADDR", port::HUB_WEBHOOK),
            ("FLEETGATE_HTTP_ADDR", port::HUB_HTTP),
            ("FLEETGATE_DNS_ADDR", port::HUB_DNS),
            ("FLEETGATE_RESOLVER", port::CLOSED),
        ] {
            command.env(variable, SocketAddr::new(address, port).to_string());
        }
        // Nothing here is as slow as a real load balancer to notice that a replica stops.
        command.env("FLEETGATE_SHUTDOWN_DELAY", "3s");
        Ok(Self { address, process: Process::new(command, fleet.path(log)) })
    }

    /// Adds a flag for the next start.
    pub fn flag(&self, name: &str, value: impl std::fmt::Display) -> &Self {
        self.process.configure(|command| command.arg(format!("--{name}={value}")));
        self
    }

    /// Makes its wall clock begin at `time`, such as `2030-01-31 12:00:00` in UTC, at every start.
    pub async fn set_clock(&self, time: &str) -> Result<()> {
        // Preload the library directly. The `faketime` wrapper would be the hub's parent, and get the signals
        // meant for it.
        let program = Tool::Faketime.path().await?;
        let root = program.ancestors().nth(2).context("faketime is in no prefix")?;
        let mut directories = ["usr/lib", "lib", "lib64"].map(|it| root.join(it)).to_vec();
        let by_architecture = directories.iter().flat_map(fs::read_dir).flatten().flatten();
        directories.extend(by_architecture.map(|entry| entry.path()).collect::<Vec<_>>());
        let library =
            directories.iter().map(|it| it.join("faketime/libfaketimeMT.so.1")).find(|it| it.exists());
        let library = library.with_context(|| format!("libfaketime is not under {}", root.display()))?;
        self.process.configure(|command| {
            command.env("LD_PRELOAD", library).env("FAKETIME", format!("@{time}"));
            command.env("TZ", "UTC").env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        });
        Ok(())
    }

    /// Starts or restarts the replica, and waits for `/readyz`.
    pub async fn start(&self) -> Result<()> {
        self.process.start()?;
        self.ready().await
    }

    pub async fn ready(&self) -> Result<()> {
        self.process
            .until("the hub is ready", async || https::expect_ok(self.http_addr(), "/readyz").await)
            .await
    }

    /// To stop, kill or freeze it, or read its log.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn webhook_addr(&self) -> SocketAddr {
        SocketAddr::new(self.address, port::HUB_WEBHOOK)
    }

    /// The value for `--webhook-url` with which API servers call this replica directly.
    pub fn webhook_url(&self) -> String {
        format!("https://{}", self.webhook_addr())
    }

    /// The value for `--webhook-plain-addr`, which is off unless given.
    pub fn webhook_plain_addr(&self) -> SocketAddr {
        SocketAddr::new(self.address, port::HUB_WEBHOOK_PLAIN)
    }

    pub fn http_addr(&self) -> SocketAddr {
        SocketAddr::new(self.address, port::HUB_HTTP)
    }

    pub fn dns(&self) -> Dns {
        Dns(SocketAddr::new(self.address, port::HUB_DNS))
    }

    /// The value of one series, written as in `/metrics`: `name` or `name{label="value"}`.
    pub async fn metric(&self, series: &str) -> Result<f64> {
        let (_, metrics) = https::get_plain(self.http_addr(), "/metrics").await?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("no {series} in:\n{metrics}"))?.parse()?)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.process.print_log_if_panicking(&format!("log of the process at {}", self.address));
    }
}
