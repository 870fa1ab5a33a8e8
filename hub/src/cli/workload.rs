//! A workload cluster that a command is given the kubeconfig of.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;
use fleetgate_shared::{kubernetes::client, sync, trust::handshake};
use kube::{Client, Config};

use super::kubeconfig;

#[derive(Args)]
pub(super) struct Source {
    /// The workload cluster's kubeconfig. None of its user's credentials is stored.
    #[arg(long, value_name = "KUBECONFIG")]
    from: Option<PathBuf>,
    /// The workload cluster's context, in that file or else in your usual kubeconfig.
    #[arg(long, value_name = "CONTEXT")]
    from_context: Option<String>,
}

pub(super) struct Workload {
    pub(super) client: Client,
    pub(super) config: Config,
    /// The `proxy-url` in the kubeconfig.
    pub(super) proxy: Option<String>,
    /// The UID of the cluster's `kube-system` namespace, which identifies the cluster.
    pub(super) uid: String,
}

impl Source {
    /// `None` when neither flag is given.
    pub(super) async fn connect(&self) -> anyhow::Result<Option<Workload>> {
        if self.from.is_none() && self.from_context.is_none() {
            return Ok(None);
        }
        let loaded = kubeconfig::load(self.from.as_deref(), self.from_context.as_deref());
        let (config, proxy) = loaded.await.context("--from")?;
        let unusable =
            format!("cannot use the workload cluster at {}", config.cluster_url.host().unwrap_or_default());
        let client = kubeconfig::connect(&config).with_context(|| unusable.clone())?;
        let uid = sync::identify(&client).await.map_err(|failure| match handshake::advice(&failure) {
            Some(advice) => anyhow!("{unusable}: {advice}"),
            None => anyhow!("{unusable}: {failure}; check that kubectl works with this kubeconfig"),
        })?;
        Ok(Some(Workload { client, config, proxy, uid }))
    }
}

pub(super) fn failed(step: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| {
        let remedy = match client::status_code(&error) {
            Some(401 | 403) => "; use the kubeconfig of one of its administrators",
            _ => "",
        };
        anyhow!("cannot {step} in the workload cluster: {}{remedy}", client::explain(&error))
    }
}
