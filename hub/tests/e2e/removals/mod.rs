//! Slips on the hub that would darken hosts, and the commands that remove a cluster on purpose.

mod crds;
mod flags;
mod policies;
mod revoke;
mod secrets;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Replica,
    resource::{CONFIG_MAPS, WORKLOAD_CLUSTERS, items},
};
use serde_json::{Value, json};

use crate::fixture::*;

async fn ledger(site: &Site) -> Result<Value> {
    let stored = site.objects(CONFIG_MAPS).get("fleetgate-removals").await?;
    Ok(serde_json::from_str(stored["data"]["ledger.json"].as_str().unwrap_or_default())?)
}

/// Waits until exactly these removals wait, each as its cause and subject.
async fn waits(site: &Site, expected: &[&str]) {
    eventually_equals("what waits", expected, async || {
        let ledger = ledger(site).await?;
        let text = |wait: &Value, key: &str| wait[key].as_str().unwrap_or_default().to_owned();
        let waits = items(&ledger["waiting"]).iter();
        Ok(Vec::from_iter(
            waits.map(|it| format!("{} {}", text(it, "cause"), text(it, "subject")).trim().to_owned()),
        ))
    })
    .await;
}

async fn confirm(site: &Site) -> String {
    site.command(&["confirm", "--yes"]).await.unwrap()
}

/// Makes the test's namespace the same in the clusters of `team`.
async fn apply_policy(site: &Site, team: &str, outside: &str) {
    let spec = json!({"namespaces": ["apps-*"], "clusterSelector": {"matchLabels": {"team": team}}, "outside": outside});
    let applied =
        site.objects(POLICIES).apply(&json!({"metadata": {"name": "shop"}, "spec": spec})).await.unwrap();
    eventually_equals("the policy in force", applied["metadata"]["generation"].clone(), async || {
        Ok(site.objects(POLICIES).get("shop").await?["status"]["observedGeneration"].take())
    })
    .await;
}

/// Exposes an Ingress in one cluster alone, and waits until its DNSRecord says so.
async fn expose(site: &Site, cluster: &Workload, name: &str) -> String {
    let host = cluster.expose(name).await;
    site.host_ready(&host, "True").await;
    cluster.settled(name).await;
    host
}

/// Runs `work`, and panics if meanwhile the replica ever answers otherwise.
async fn answering<T>(hub: &Replica, host: &str, addresses: &[IpAddr], work: impl Future<Output = T>) -> T {
    let asking = async {
        loop {
            let answer = hub.dns().addresses(host).await?;
            ensure!(answer == addresses.iter().copied().collect(), "{host} is {answer:?}");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        Err::<(), _>(error) = asking => panic!("{error:#}"),
        result = work => result,
    }
}
