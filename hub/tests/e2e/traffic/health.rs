//! Probes, and the failover that follows from them.

use std::net::IpAddr;

use anyhow::ensure;
use fleetgate_local_setup::{
    net::Relay,
    resource::{DNS_RECORDS, items},
};
use http::StatusCode;
use serde_json::json;

use super::{
    outside::{Backend, BlackHole, PORT},
    record_says, restart,
};
use crate::fixture::*;

/// An Ingress in each cluster, at that one of `addresses`, that is probed on [`PORT`].
async fn expose(site: &Site, name: &str, path: Option<&str>, addresses: [IpAddr; 2]) -> String {
    let mut manifest = annotated(name, "fleetgate.dev/health-port", &PORT.to_string());
    if let Some(path) = path {
        manifest["metadata"]["annotations"]["fleetgate.dev/health-path"] = path.into();
    }
    let mut host = String::new();
    for (cluster, address) in [&site.east, &site.west].into_iter().zip(addresses) {
        host = host_of(&cluster.create(&manifest).await);
        cluster.set_addresses(name, &[address]).await;
    }
    host
}

fn fresh_addresses() -> [IpAddr; 2] {
    [(); 2].map(|()| fleetgate_local_setup::net::fresh_address().unwrap())
}

async fn has_answered(site: &Site, host: &str, count: usize) {
    eventually_equals("the addresses that have answered", count, async || {
        let record = site.objects(DNS_RECORDS).get(host).await?;
        Ok(items(&record["status"]["probes"]).iter().filter(|probe| probe["answered"] == true).count())
    })
    .await;
}

#[tokio::test]
async fn a_dead_address_leaves_every_host_and_returns_only_after_steady_success() {
    let (site, hub) = Site::running().await;
    let both @ [east, west] = fresh_addresses();
    let (first, second) = (Backend::open(east), Backend::open(west));
    let host = expose(&site, "echo", None, both).await;
    // Four more hosts share east's address, and none shares west's.
    let mut sharer = String::new();
    for name in ["a", "b", "c", "d"] {
        sharer = expose(&site, name, None, [east, east]).await;
    }
    has_answered(&site, &host, 2).await;
    has_answered(&site, &sharer, 1).await;
    (first.state().connections, second.state().connections) = (0, 0);
    second.probed(3).await;
    assert!(first.state().connections <= second.state().connections + 1, "one probe serves every host");

    first.close().await;
    eventually_answers(&hub, &host, &[west]).await;
    record_says(&site, &host, ["Healthy", "Withdrawn", &format!("{east}:{PORT} (TCP: connection refused)")])
        .await;
    record_says(&site, &sharer, ["Healthy", "AllFailing", "all stay published"]).await;
    eventually_answers(&hub, &sharer, &[east]).await;

    let first = Backend::open(east);
    eventually_answers(&hub, &host, &both).await;
    assert!(first.state().connections >= 4, "it was back after {} probes", first.state().connections);
    record_says(&site, &host, ["Healthy", "Healthy", ""]).await;
}

#[tokio::test]
async fn a_black_hole_fails_over_to_the_standby_while_the_hubs_api_server_is_unreachable() {
    let site = Site::new().await;
    let relay = Relay::to(site.control.api_addr()).await.unwrap();
    let hub = site.replica(&site.access(site.control).via(&relay), &["--manage=*"]);
    hub.flag("webhook-url", format!("https://{}", hub.webhook_addr())).start().await.unwrap();
    tokio::join!(site.register(&site.east), site.register(&site.west));
    site.steer("east", json!({"priority": 1})).await;
    let both @ [east, west] = fresh_addresses();
    let (first, _second) = (Backend::open(east), Backend::open(west));
    let host = expose(&site, "echo", None, both).await;
    has_answered(&site, &host, 2).await;
    eventually_answers(&hub, &host, &[east]).await;

    relay.cut();
    first.close().await;
    let _hole = BlackHole::open(east).await;

    eventually_answers(&hub, &host, &[west]).await;
    relay.mend();
    record_says(&site, &host, ["Healthy", "Withdrawn", &format!("{east}:{PORT} (")]).await;
}

#[tokio::test]
async fn only_an_address_that_has_answered_is_withdrawn_and_a_restart_remembers_which() {
    let (site, hub) = Site::running().await;
    let both @ [east, west] = fresh_addresses();
    let first = Backend::open(east);
    let host = expose(&site, "echo", None, both).await;
    has_answered(&site, &host, 1).await;

    hub.process().stop().await.unwrap();
    first.close().await;
    hub.start().await.unwrap();

    eventually_answers(&hub, &host, &[west]).await;
    record_says(&site, &host, ["Healthy", "Withdrawn", &east.to_string()]).await;
    restart(&hub).await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [west].into());
    steadily_answers(&hub, &host, &[west]).await;
}

#[tokio::test]
async fn a_health_path_is_asked_for_as_the_host_and_counts_from_the_start() {
    let (site, hub) = Site::running().await;
    let both @ [east, west] = fresh_addresses();
    let (first, second) = (Backend::open(east), Backend::open(west));
    first.state().status = StatusCode::SERVICE_UNAVAILABLE;
    let host = expose(&site, "echo", Some("/healthz?deep=1"), both).await;
    let other = expose(&site, "other", None, both).await;

    record_says(&site, &host, ["Healthy", "Withdrawn", &format!("{east}:{PORT} (HTTP 503)")]).await;
    eventually_answers(&hub, &host, &[west]).await;
    eventually_answers(&hub, &other, &both).await;
    assert_eq!(second.state().last_request.clone().unwrap(), [&host, &host, "/healthz?deep=1"]);

    // Exactly one probe, or two on a slow machine, gets an error.
    (first.state().status, second.state().status) = (StatusCode::OK, StatusCode::BAD_GATEWAY);
    second.state().last_request = None;
    eventually_equals("\"it was asked\"", true, async || Ok(second.state().last_request.is_some())).await;
    second.state().status = StatusCode::OK;
    steadily("one failed probe moves nothing", async || {
        let seen = hub.dns().addresses(&host).await?;
        ensure!(seen.contains(&west), "{seen:?}");
        Ok(())
    })
    .await;
    record_says(&site, &host, ["Healthy", "Healthy", ""]).await;
    eventually_answers(&hub, &host, &both).await;

    for (key, value, remedy) in [
        ("health-port", "0", "1 to 65535"),
        ("health-protocol", "gRPC", "HTTPS or HTTP"),
        ("health-path", "no slash", "/healthz"),
        ("health-path", "/healthz#any\u{1b} text", "without spaces or #"),
    ] {
        let message = site.east.refusal(&annotated("bad", &format!("fleetgate.dev/{key}"), value)).await;
        assert!(message.contains(key) && message.contains(remedy), "{message}");
    }
}
