//! Updates of managed Ingresses while no replica answers.
//!
//! Each test gives east an API server of its own that runs admission policies. The pool's servers have none, so every
//! other test shows what a cluster without them does.

mod instances;
mod shapes;
mod tools;
mod upkeep;

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Cluster,
    cluster::AdmissionPolicies,
    resource::{ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS, WORKLOAD_CLUSTERS, expect_condition},
};
use serde_json::Value;

use crate::fixture::*;

const MARKER: &str = "carried.fleetgate.dev/fleetgate";

async fn site_with(policies: AdmissionPolicies) -> Site {
    let mut site = Site::new().await;
    site.own_east(policies).await;
    site.east.install_managed_hosts().await.unwrap();
    site
}

/// Waits until the cluster's `DeploysWithoutHub` has this reason, and gives its message.
async fn condition(site: &Site, cluster: &str, reason: &str) -> String {
    let status = if reason == "PolicyInForce" { "True" } else { "False" };
    condition_message(&site.objects(WORKLOAD_CLUSTERS), cluster, ["DeploysWithoutHub", status, reason]).await
}

/// The cluster's policies, and then their bindings.
async fn policies(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut found = cluster.objects(ADMISSION_POLICIES, "").list("").await?;
    found.extend(cluster.objects(ADMISSION_POLICY_BINDINGS, "").list("").await?);
    Ok(found)
}

fn is_carried(ingress: &Value) -> bool {
    ingress["metadata"]["annotations"][MARKER].is_string()
}

/// Waits until the hub has replaced the policy's marker, and gives the Ingress.
async fn taken_back(cluster: &Workload, name: &str) -> Value {
    eventually(&format!("the hub takes {name} back"), async || {
        let stored = cluster.ingresses().get(name).await?;
        ensure!(!is_carried(&stored), "{stored}");
        Ok(stored)
    })
    .await
}
