//! Installs the hub from its manifests, and examines the result.

use anyhow::{Context, Result};
use fleetgate_local_setup::{
    Cluster, Replica,
    kind::source,
    resource::{DEPLOYMENTS, Resource, items},
};
use serde_json::{Value, json};

use super::helm;
use crate::fixture::{Site, eventually};

/// Installs or upgrades, and shows that the pods would be admitted.
pub(crate) async fn release(site: &Site, name: &str, more: &[&str]) -> String {
    let (chart, zone) = (source("manifests/chart"), format!("--set=zone={}", site.zone));
    let args = ["upgrade", "--install", name, &chart, "-n", &site.namespace, &zone];
    let notes = helm(site.control, &[&args, more].concat()).await.unwrap();
    for deployment in site.objects(DEPLOYMENTS).list("").await.unwrap() {
        let pod = json!({"metadata": {"name": "pod"}, "spec": deployment["spec"]["template"]["spec"]});
        let pods = site.objects(Resource::new("v1", "Pod", "pods"));
        eventually("the pod is admitted", async || pods.post(&pod, "dryRun=All").await?.success()).await;
    }
    notes
}

pub(crate) fn assert_never_forbidden(cluster: &Cluster, user: &str) {
    let calls = cluster.calls_by(user).unwrap();
    assert!(!calls.is_empty(), "{user} made no call");
    assert_eq!(calls.into_iter().filter(|call| call.code == 403).collect::<Vec<_>>(), [], "{user}");
}

/// One check of `fleetgate doctor`, whatever the others say.
pub(crate) async fn doctor(site: &Site, resolver: &Replica, name: &str) -> Result<Value> {
    let report = site.doctors_report(resolver).await?;
    let check = items(&report["checks"]).iter().find(|check| check["name"] == name);
    check.cloned().with_context(|| format!("no check {name} in {report}"))
}
