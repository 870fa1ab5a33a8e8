//! What an edit of a SamenessPolicy costs the clusters.

use anyhow::ensure;
use fleetgate_local_setup::{Cluster, resource::managed_host};
use serde_json::json;

use crate::fixture::*;

/// The kinds that the hub has listed across the cluster, in order.
fn lists(site: &Site, cluster: &Cluster) -> Vec<String> {
    let calls = cluster.calls_by(&site.namespace).unwrap();
    calls
        .into_iter()
        .filter(|call| call.verb == "list" && !call.uri.contains("/namespaces/"))
        .map(|call| call.resource)
        .collect()
}

#[tokio::test]
async fn only_a_cluster_whose_ingresses_a_policy_changes_lists_again_and_only_those() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    site.label("east", json!({"team": "shop"})).await;
    let (east, west) = (lists(&site, &site.east), lists(&site, &site.west));
    let isolate_west = async |namespace: &str| {
        let spec = json!({"namespaces": [namespace], "clusterSelector": {"matchLabels": {"team": "shop"}}});
        site.objects(POLICIES).apply(&json!({"metadata": {"name": namespace}, "spec": spec})).await.unwrap();
    };

    // A policy for a namespace that has no Ingress yet still holds for its first.
    let empty = site.west.within(&format!("{}-new", site.west.namespace)).await;
    let dry_run =
        async || managed_host(&empty.ingresses().post(&ingress("echo"), "dryRun=All").await?.success()?);
    let shared = dry_run().await.unwrap();
    isolate_west(&empty.namespace).await;
    eventually("the policy is in force", async || {
        ensure!(dry_run().await? != shared, "it is not");
        Ok(())
    })
    .await;
    steadily(Timer::Watches, "nothing is listed", async || {
        ensure!(lists(&site, &site.west) == west, "{:?}", lists(&site, &site.west));
        Ok(())
    })
    .await;
    let private = empty.expose("echo").await;
    eventually_answers(&hub, &private, &[site.west.address()]).await;

    isolate_west(&site.west.namespace).await;

    eventually("west has a host of its own", async || {
        ensure!(managed_host(&site.west.ingresses().get("echo").await?)? != host, "it has not");
        Ok(())
    })
    .await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    assert_eq!(lists(&site, &site.east), east);
    let again = lists(&site, &site.west).split_off(west.len());
    assert!(!again.is_empty() && again.iter().all(|kind| kind == "ingresses"), "{again:?}");
}
