//! The flags that say where the hub is.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use fleetgate_shared::ownership::DEFAULT_INSTANCE;

use super::kubeconfig;
use crate::{
    flag::label,
    store::hub_cluster::{DEFAULT_NAMESPACE, HubCluster},
};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Args)]
#[command(next_help_heading = "Where the hub is")]
pub(crate) struct Location {
    /// The kubeconfig of the hub's cluster [default: KUBECONFIG, ~/.kube/config or the pod's]
    #[arg(long, global = true, env = "FLEETGATE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in that kubeconfig [default: its current one]
    #[arg(long, global = true, env = "FLEETGATE_CONTEXT")]
    context: Option<String>,
    /// The namespace of the hub's own objects [default: the pod's, else fleetgate-system]
    #[arg(long, short, global = true, env = "FLEETGATE_NAMESPACE", value_parser = label)]
    pub(crate) namespace: Option<String>,
    /// The name of this hub's Secrets and of its webhook configurations in workload clusters.
    #[arg(long, global = true, env = "FLEETGATE_INSTANCE", default_value = DEFAULT_INSTANCE, value_parser = label)]
    pub(crate) instance: String,
}

impl Location {
    pub(crate) async fn connect(&self) -> anyhow::Result<HubCluster> {
        let (config, _) = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        let namespace = self.namespace.clone().or_else(|| fs::read_to_string(POD_NAMESPACE).ok());
        Ok(HubCluster {
            client: kubeconfig::connect(&config).context("cannot use the hub cluster's kubeconfig")?,
            config: Arc::new(config),
            namespace: namespace.as_deref().map_or(DEFAULT_NAMESPACE, str::trim).into(),
            instance: self.instance.as_str().into(),
        })
    }
}
