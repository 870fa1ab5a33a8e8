//! API servers that throttle calls, or cannot take a write.

use std::{collections::HashSet, time::Duration};

use anyhow::ensure;
use fleetgate_local_setup::{
    Process,
    net::fresh_address,
    resource::{CERTIFICATES, WORKLOAD_CLUSTERS, expect_condition, items},
};
use serde_json::json;

use super::{
    front::{Call, Front},
    record_says,
};
use crate::fixture::*;

#[tokio::test]
async fn a_cluster_whose_key_cannot_be_put_back_leaves_while_another_can_serve() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (front, ()) = tokio::join!(Front::register(&site, &site.east), site.register(&site.west));
    let (east, west) = ([site.east.address()], [site.west.address()]);
    let (shared, restored) =
        (site.expose_everywhere(&hub, "shared").await, site.expose_everywhere(&hub, "restored").await);
    let (spoilt, alone) = (site.expose_everywhere(&hub, "spoilt").await, site.east.expose("alone").await);
    let swapped = site.expose_everywhere(&hub, "swapped").await;
    site.host_ready(&alone, "True").await;
    let spared = restored.clone();
    front.fail(503, move |call| call.writes("secrets") && !call.body.contains(&spared));

    for host in [&shared, &restored, &alone] {
        site.east.secrets().delete(host).await.unwrap();
    }
    site.east.secrets().patch(&spoilt, &json!({"data": {"tls.key": ""}})).await.unwrap();
    let of_another_host = json!({"data": site.west.key(&shared).await["data"]});
    site.east.secrets().patch(&swapped, &of_another_host).await.unwrap();

    let both = site.addresses();
    tokio::join!(
        eventually_answers(&hub, &shared, &west),
        steadily_answers(Timer::Retry, &hub, &restored, &both)
    );
    eventually_answers(&hub, &spoilt, &west).await;
    eventually_answers(&hub, &swapped, &west).await;
    site.withheld(&shared, "east", "KeyNotCopied").await;
    record_says(&site, &alone, ["Ready", "False"], "east stays only because no other cluster can take over")
        .await;
    restart(&hub).await;
    tokio::join!(
        steadily_answers(Timer::Watches, &hub, &shared, &west),
        steadily_answers(Timer::Watches, &hub, &alone, &east),
        steadily_answers(Timer::Watches, &hub, &restored, &both),
    );

    front.mend();
    eventually_answers(&hub, &shared, &both).await;
    site.host_ready(&alone, "True").await;
}

#[tokio::test]
async fn a_cluster_whose_copy_expires_because_its_renewal_cannot_be_written_leaves() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (front, ()) = tokio::join!(Front::register(&site, &site.east), site.register(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    let first = site.east.key(&host).await;
    site.objects(CERTIFICATES).patch(&host, &json!({"spec": {"duration": "10s"}})).await.unwrap();
    eventually_equals("\"east has a short one\"", true, async || {
        Ok(site.east.key(&host).await["data"] != first["data"])
    })
    .await;

    front.fail(503, |call| call.writes("secrets") || call.writes("managedhosts"));

    eventually_answers(&hub, &host, &[site.west.address()]).await;
    site.withheld(&host, "east", "KeyNotCopied").await;
    front.fail(503, |call| call.writes("managedhosts"));
    eventually_answers(&hub, &host, &site.addresses()).await;
    site.east.expose("other").await;
    eventually("the condition names a ManagedHost", async || {
        let cluster = site.objects(WORKLOAD_CLUSTERS).get("east").await?;
        ensure!(
            expect_condition(&cluster, "WritesSucceed", "False")?.to_string().contains("the ManagedHost"),
            "{cluster}"
        );
        Ok(())
    })
    .await;
}

/// Gives east an Ingress whose key cannot be written, and waits until the log and the WorkloadCluster have the cause.
async fn is_reported(site: &Site, front: &Front, syncing: &Process, name: &str, cause: &str) {
    let host = site.east.expose(name).await;
    eventually(&format!("the log has {cause:?}"), async || {
        ensure!(syncing.log().lines().any(|line| line.contains(cause) && line.contains(&host)), "it has not");
        Ok(())
    })
    .await;
    eventually(&format!("the condition has {cause:?}"), async || {
        let condition =
            expect_condition(&site.objects(WORKLOAD_CLUSTERS).get("east").await?, "WritesSucceed", "False")?;
        ensure!(condition["message"].to_string().contains(&format!("{host}: {cause}")), "{condition}");
        Ok(())
    })
    .await;
    assert!(site.command(&["status"]).await.unwrap().contains("Cannot write the Secret"));

    front.mend();
    site.east.key(&host).await;
    eventually("the condition is gone", async || {
        let status = site.objects(WORKLOAD_CLUSTERS).get("east").await?["status"].take();
        ensure!(items(&status["conditions"]).iter().all(|it| it["type"] != "WritesSucceed"), "{status}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_write_that_keeps_failing_is_logged_counted_and_shown() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let front = Front::register(&site, &site.east).await;

    for code in [401, 429, 503] {
        front.fail(code, |call| call.writes("secrets"));
        is_reported(&site, &front, hub.process(), &format!("echo-{code}"), &format!("the front says {code}"))
            .await;
    }
    front.intercept(async |call| if call.writes("secrets") { std::future::pending().await } else { None });
    is_reported(&site, &front, hub.process(), "slow", "request timed out").await;

    assert!(hub.metric(r#"fleetgate_sync_failures_total{reason="WriteFailed"}"#).await.unwrap() >= 4.0);
}

#[tokio::test]
async fn an_agents_write_that_keeps_failing_is_logged_counted_and_shown() {
    let site = Site::new().await;
    let _hub = site.start_hub(&["--manage=*"]).await;
    let (agent, front) = tokio::join!(site.start_agent(&site.east), Front::before(&site, &site.east));
    front.divert(&agent, &site.east).await;

    front.fail(503, |call| call.writes("secrets"));

    is_reported(&site, &front, agent.process(), "echo", "the front says 503").await;
    let (_, metrics) = agent.get("/metrics").await.unwrap();
    let count = metrics.lines().find_map(|line| line.strip_prefix("fleetgate_agent_write_failures_total "));
    assert_ne!(count.unwrap(), "0");
}

fn is_heartbeat(call: &Call) -> bool {
    call.name() == "kube-system"
}

fn lists_ingresses(call: &Call) -> bool {
    call.uri.path() == "/apis/networking.k8s.io/v1/ingresses" && !call.uri.to_string().contains("watch=true")
}

/// Throttles every fifth call and every heartbeat, but no call twice in a row.
fn throttle(front: &Front) {
    let (mut count, mut throttled) = (0, HashSet::new());
    front.fail(429, move |call| {
        count += 1;
        let key = (call.method.clone(), call.uri.clone(), call.body.clone());
        !throttled.remove(&key) && (count % 5 == 0 || is_heartbeat(call)) && throttled.insert(key)
    });
}

#[tokio::test]
async fn throttled_calls_are_repeated_when_the_server_says_and_no_watch_is_lost() {
    let site = Site::new().await;
    let (own, east, west) = tokio::join!(
        Front::before(&site, site.control),
        Front::before(&site, &site.east),
        Front::before(&site, &site.west)
    );
    let hub = site.replica(&own.kubeconfig, &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    let agent = site.start_agent(&site.west).await;
    [&own, &east, &west].into_iter().for_each(throttle);

    tokio::join!(site.register_as("east", &east.kubeconfig), west.divert(&agent, &site.west));

    let host = site.expose_everywhere(&hub, "echo").await;
    for front in [&east, &west] {
        // The first two identify the cluster.
        let beats = eventually("a heartbeat is throttled and repeated", async || {
            let beats = front.calls(is_heartbeat);
            ensure!(beats.len() >= 4, "{beats:?}");
            Ok(beats)
        })
        .await;
        assert!(beats[3].at - beats[2].at >= Duration::from_secs(1), "{beats:?}");
    }
    let moved = [fresh_address().unwrap(), fresh_address().unwrap()];
    site.east.set_addresses("echo", &moved[..1]).await;
    site.west.set_addresses("echo", &moved[1..]).await;
    eventually_answers(&hub, &host, &moved).await;
    for front in [&east, &west] {
        let lists = front.calls(lists_ingresses);
        assert!(lists.iter().all(|list| list.at < front.calls(is_heartbeat)[2].at), "{lists:?}");
    }
    assert!(!hub.process().log().contains("cannot watch the hub's cluster"));
}
