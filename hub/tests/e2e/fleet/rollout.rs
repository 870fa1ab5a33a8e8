//! How a change to a FleetWebhook moves through the fleet.

use anyhow::ensure;
use fleetgate_local_setup::resource::VALIDATING_WEBHOOKS;
use serde_json::{Value, json};

use super::{FLEET_WEBHOOKS, message, mixed_fleet, policy_server::*, reason};
use crate::fixture::*;

/// Gives both clusters a first revision. For later ones east is the canary.
async fn established(site: &Site, soak: &str) -> PolicyServer {
    let server = PolicyServer::start(site).await;
    site.label("east", json!({"env": "staging"})).await;
    site.objects(FLEET_WEBHOOKS).create(&fleet_webhook(&server.endpoint())).await.unwrap();
    assert_eq!(reason(site, FLEET_WEBHOOKS, "policy", "RolledOut").await["updated"], 2);
    change(site, json!({"rollout": {"canary": {"matchLabels": {"env": "staging"}}, "soak": soak}})).await;
    server
}

async fn change(site: &Site, spec: Value) {
    site.objects(FLEET_WEBHOOKS).patch("policy", &json!({"spec": spec})).await.unwrap();
}

#[tokio::test]
async fn a_broken_revision_never_leaves_the_canary_and_the_good_one_comes_back() {
    let (site, _hub, _agent) = mixed_fleet().await;
    let server = established(&site, "1h").await;
    let untouched = delivered(&site.west).await.unwrap();
    let good = delivered(&site.east).await.unwrap().unwrap()["webhooks"].take();
    let stops = async |why: &str, cause: &str| {
        let status = reason(&site, FLEET_WEBHOOKS, "policy", why).await;
        assert!(message(&status).contains(cause), "{status}");
        let canary = async || Ok(delivered(&site.east).await?.unwrap_or_default()["webhooks"].take());
        eventually_equals("the canary's configuration", good.clone(), canary).await;
        assert_eq!(delivered(&site.west).await.unwrap(), untouched);
    };

    let mut uncompilable = entry("/validate", "bad");
    uncompilable["matchConditions"] = json!([{"name": "broken", "expression": "this is not CEL"}]);
    change(&site, json!({"validating": [uncompilable], "rollout": {"soak": "0s"}})).await;
    stops("Halted", "The cluster east refused").await;

    change(&site, json!({"validating": [entry("/validate", "bad")], "endpoint": {"caSecret": "missing"}}))
        .await;
    stops("Invalid", "no Secret missing").await;

    change(&site, json!({"endpoint": {"caSecret": "fleetgate-ca"}})).await;
    stops("EndpointFailing", "does not complete TLS").await;

    let next = json!([entry("/validate", "worse")]);
    change(&site, json!({"validating": next, "endpoint": server.endpoint(), "rollout": {"soak": "1h"}}))
        .await;
    reason(&site, FLEET_WEBHOOKS, "policy", "Soaking").await;
    rejects(&site.east, "worse", true).await;
    server.stop();
    stops("Halted", "does not complete TLS").await;
}

#[tokio::test]
async fn a_new_leader_finishes_the_soak_and_the_rollout() {
    let (site, leader) = Site::running().await;
    let follower = site.replica(&site.access(site.control), &["--manage=*"]);
    follower.flag("webhook-url", leader.webhook_url()).start().await.unwrap();
    let _server = established(&site, "1h").await;
    change(&site, json!({"validating": [entry("/validate", "worse")]})).await;
    let soaking = reason(&site, FLEET_WEBHOOKS, "policy", "Soaking").await;
    let canary = delivered(&site.east).await.unwrap();

    leader.process().kill();

    eventually_reports(&follower, "fleetgate_leader", 1.0).await;
    change(&site, json!({"rollout": {"soak": "2h"}})).await;
    assert_eq!(reason(&site, FLEET_WEBHOOKS, "policy", "Soaking").await["rollout"], soaking["rollout"]);
    rejects(&site.west, "worse", false).await;
    change(&site, json!({"rollout": {"soak": "15s"}})).await;
    assert_eq!(reason(&site, FLEET_WEBHOOKS, "policy", "RolledOut").await["updated"], 2);
    rejects(&site.west, "worse", true).await;
    assert_eq!(delivered(&site.east).await.unwrap(), canary);
}

#[tokio::test]
async fn no_more_than_max_parallel_clusters_take_a_change_and_one_that_is_away_is_listed() {
    let (site, _hub, agent) = mixed_fleet().await;
    let _server = established(&site, "0s").await;
    let before = delivered(&site.west).await.unwrap();
    agent.process().freeze().unwrap();
    site.token("away").await;

    change(
        &site,
        json!({"validating": [entry("/validate", "worse")], "rollout": {"canary": null, "maxParallel": 1}}),
    )
    .await;

    reason(&site, FLEET_WEBHOOKS, "policy", "RollingOut").await;
    steadily(Timer::Watches, "west waits for east", async || {
        ensure!(delivered(&site.west).await? == before, "it has the change");
        Ok(())
    })
    .await;
    agent.process().thaw().unwrap();
    let status = reason(&site, FLEET_WEBHOOKS, "policy", "ClustersBehind").await;
    assert_eq!([&status["selected"], &status["updated"], &status["failed"]], [3, 2, 1]);
    assert_eq!(status["failures"], json!([{"cluster": "away", "message": "it is not connected"}]));
    rejects(&site.west, "worse", true).await;
}

#[tokio::test]
async fn a_configuration_of_someone_elses_with_that_name_halts_the_rollout_and_is_left_alone() {
    let (site, _hub) = Site::running().await;
    let server = PolicyServer::start(&site).await;
    let theirs =
        site.west.objects(VALIDATING_WEBHOOKS, "").create(&json!({"metadata": {"name": DELIVERED}})).await;

    site.objects(FLEET_WEBHOOKS).create(&fleet_webhook(&server.endpoint())).await.unwrap();

    let status = reason(&site, FLEET_WEBHOOKS, "policy", "Halted").await;
    assert!(message(&status).contains("west"), "{status}");
    eventually_equals("east's configuration", None, async || delivered(&site.east).await).await;
    assert_eq!(delivered(&site.west).await.unwrap(), Some(theirs.unwrap()));
}

#[tokio::test]
async fn a_status_lost_in_a_restore_takes_the_webhook_from_no_cluster() {
    let (site, _hub) = Site::running().await;
    let _server = established(&site, "1h").await;
    let before = delivered(&site.west).await.unwrap();

    site.objects(FLEET_WEBHOOKS).patch_status("policy", &json!({"good": null})).await.unwrap();

    reason(&site, FLEET_WEBHOOKS, "policy", "Soaking").await;
    steadily(Timer::Watches, "west keeps its configuration", async || {
        ensure!(delivered(&site.west).await? == before, "it changed");
        Ok(())
    })
    .await;
}
