//! Probes, and the failover that follows from them.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::ensure;
use fleetgate_local_setup::{
    Traefik,
    net::{Relay, port},
    resource::{DNS_RECORDS, items},
};
use http::StatusCode;
use serde_json::json;

use super::{
    outside::{Backend, BlackHole, PORT},
    record_says,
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
async fn a_standby_takes_over_ipv4_from_a_primary_whose_ipv6_the_hub_cannot_reach() {
    let (site, hub) = Site::running().await;
    let (both @ [east, west], unreachable) = (fresh_addresses(), IpAddr::from(Ipv6Addr::LOCALHOST));
    let [primary, _standby] = both.map(Backend::open);
    site.steer("east", json!({"priority": 1})).await;
    let host = expose(&site, "echo", None, both).await;
    site.east.set_addresses("echo", &[east, unreachable]).await;
    has_answered(&site, &host, 2).await;
    eventually_answers(&hub, &host, &[east, unreachable]).await;

    primary.close().await;

    eventually_answers(&hub, &host, &[west, unreachable]).await;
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
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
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
    steadily_answers(Timer::Probes, &hub, &host, &[west]).await;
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
    steadily(Timer::Probes, "one failed probe moves nothing", async || {
        let seen = hub.dns().addresses(&host).await?;
        ensure!(seen.contains(&west), "{seen:?}");
        Ok(())
    })
    .await;
    record_says(&site, &host, ["Healthy", "Healthy", ""]).await;
    eventually_answers(&hub, &host, &both).await;
}

#[tokio::test]
async fn an_address_that_never_answers_stays_out_unless_its_cluster_is_not_probed() {
    let (site, hub) = Site::running().await;
    let both @ [east, west] = fresh_addresses();
    let _first = Backend::open(east);
    let host = expose(&site, "echo", None, both).await;

    assert!(site.withheld(&host, "west", "NeverAnswered").await.contains("spec.probes: false"));
    record_says(&site, &host, ["Healthy", "NeverAnswered", &format!("{west}:{PORT}")]).await;
    let complaints = site.complaints(&hub).await;
    assert!(
        ["Probes of west", &host, "spec.probes: false"].iter().all(|it| complaints.contains(it)),
        "{complaints}"
    );
    restart(&hub).await;
    steadily_answers(Timer::Probes, &hub, &host, &[east]).await;

    site.steer("west", json!({"probes": false})).await;
    eventually_answers(&hub, &host, &both).await;
    site.steer("west", json!({"probes": true})).await;
    eventually_answers(&hub, &host, &[east]).await;
    let _second = Backend::open(west);
    eventually_answers(&hub, &host, &both).await;
}

#[tokio::test]
async fn a_frozen_controller_is_withdrawn_also_by_a_replica_that_never_saw_it_react() {
    let (site, hub) = Site::running().await;
    let (east, _west) = tokio::try_join!(Traefik::start(&site.east), Traefik::start(&site.west)).unwrap();
    let mut hosts = Vec::new();
    for (name, port) in [("secure", port::HTTPS), ("plain", port::HTTP)] {
        let manifest = annotated(name, "fleetgate.dev/health-port", &port.to_string());
        site.west.create(&manifest).await;
        let host = host_of(&site.east.create(&manifest).await);
        eventually_equals("the addresses that have reacted", 2, async || {
            let record = site.objects(DNS_RECORDS).get(&host).await?;
            Ok(items(&record["status"]["probes"]).iter().filter(|probe| probe["reacted"] == true).count())
        })
        .await;
        hosts.push(host);
    }

    hub.process().stop().await.unwrap();
    east.process().freeze().unwrap();
    hub.start().await.unwrap();

    for host in &hosts {
        eventually_answers(&hub, host, &[site.west.address()]).await;
        record_says(&site, host, ["Healthy", "Withdrawn", "does not react"]).await;
    }
    east.process().thaw().unwrap();
    eventually_answers(&hub, &hosts[0], &site.addresses()).await;
}

#[tokio::test]
async fn a_listener_that_has_never_reacted_passes_by_its_connections() {
    let (site, hub) = Site::running().await;
    let both @ [east, west] = fresh_addresses();
    let (_first, _silent) = (Backend::open(east), std::net::TcpListener::bind((west, PORT)).unwrap());

    let host = expose(&site, "echo", None, both).await;

    has_answered(&site, &host, 2).await;
    steadily_answers(Timer::Probes, &hub, &host, &both).await;
}

#[tokio::test]
async fn with_external_tls_a_load_balancer_that_only_had_port_80_is_withdrawn() {
    let (site, hub) = Site::running().await;
    let ordinary = site.expose_everywhere(&hub, "ordinary").await;
    let mut host = String::new();
    for cluster in [&site.east, &site.west] {
        host = cluster.expose_ingress(&annotated("external", "fleetgate.dev/tls", "external")).await;
    }
    eventually_answers(&hub, &host, &site.addresses()).await;
    site.host_ready(&host, "True").await;

    // Only root can listen on port 80, so the record is told that east once did.
    hub.process().stop().await.unwrap();
    let note = json!({"address": format!("{}:80", site.east.address()), "answered": true});
    site.objects(DNS_RECORDS).patch(&host, &json!({"status": {"probes": [note]}})).await.unwrap();
    hub.start().await.unwrap();

    eventually_answers(&hub, &host, &[site.west.address()]).await;
    record_says(&site, &host, ["Healthy", "Withdrawn", ":80 (TCP: connection refused)"]).await;
    eventually_answers(&hub, &ordinary, &site.addresses()).await;
}
