//! A copy with no ready endpoint gets no traffic.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    net::{Dns, https},
    resource::{CLUSTER_ROLES, DNS_RECORDS, INGRESSES, expect_condition, items},
    services::Unbound,
};
use tokio::net::TcpListener;

use super::*;
use crate::traffic::outside::Backend;

/// A cluster's Ingress controller, which goes on accepting connections whatever the Pods do. It counts requests.
async fn controller(address: IpAddr) -> Arc<AtomicUsize> {
    let (listener, requests) =
        (TcpListener::bind((address, PORT)).await.unwrap(), Arc::<AtomicUsize>::default());
    let counted = Arc::clone(&requests);
    let router = axum::Router::new().fallback(async move || counted.fetch_add(1, Relaxed).to_string());
    tokio::spawn(async { axum::serve(listener, router).await });
    requests
}

/// One request to each address that the resolver gives.
async fn visit(resolver: Dns, host: &str) -> Result<()> {
    let addresses = resolver.addresses(host).await?;
    addresses.first().context("no address")?;
    for address in addresses {
        https::get_plain((address, PORT).into(), "/").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_with_no_ready_endpoint_gets_no_request_through_unbound_until_one_is_back() {
    let (site, hub) = Site::running().await;
    let (east, west) = (controller(site.east.address()).await, controller(site.west.address()).await);
    let server = site.name_server();
    site.follow(&server, "north", hub.webhook_addr()).await;
    let unbound = Unbound::start(site.control.fleet(), &site.zone, &[server.dns()]).await.unwrap();
    let host = deploy(&site.east, &app("app", &[("ttl", "1s")])).await;
    deploy(&site.west, &app("app", &[])).await;
    let reaches_east = async || {
        let before = east.load(Relaxed);
        visit(unbound.dns(), &host).await?;
        Ok(east.load(Relaxed) > before)
    };
    eventually_answers(&server, &host, &site.addresses()).await;
    eventually_equals("\"a request reaches east\"", true, reaches_east).await;

    set_pods(&site.east, "app-1", &[false, false]).await;

    eventually_equals("\"a request reaches east\"", false, reaches_east).await;
    let served = west.load(Relaxed);
    steadily(Timer::Watches, "no request reaches east", async || {
        ensure!(!reaches_east().await?, "one did");
        Ok(())
    })
    .await;
    assert!(west.load(Relaxed) > served);
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    assert_eq!(site.withheld(&host, "east", "NoEndpoints").await, "the Service app has no ready endpoint");
    site.host_ready(&host, "True").await;
    eventually_reports(&hub, r#"fleetgate_withheld_copies{reason="NoEndpoints"}"#, 1.0).await;
    for shown in [
        site.command(&["explain", &host]).await.unwrap(),
        https::get_plain(hub.http_addr(), "/").await.unwrap().1,
    ] {
        assert!(shown.contains("the Service app has no ready endpoint"), "{shown}");
    }

    set_pods(&site.east, "app-2", &[true]).await;
    eventually_equals("\"a request reaches east\"", true, reaches_east).await;
}

#[tokio::test]
async fn neither_a_rolling_update_nor_a_restart_writes_anything() {
    let (site, hub) = Site::running().await;
    let _controllers = site.addresses().map(Backend::open);
    let host = deploy(&site.east, &app("app", &[])).await;
    deploy(&site.west, &app("app", &[])).await;
    site.west.event_on("app", "Ready").await;
    set_pods(&site.west, "app-1", &[]).await;
    site.east.event_on("app", "Ready").await;
    site.west.managed_host_says("app", "Published", "NoEndpoints").await;
    site.withheld(&host, "west", "NoEndpoints").await;
    // A record notes that an address reacts after its third probe, and a route gets its Event after a second.
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 2.0).await;
    steadily_answers(Timer::Watches, &hub, &host, &[site.east.address()]).await;
    let writes = || {
        let own =
            [site.control, &site.east, &site.west].map(|cluster| cluster.writes_by(&site.namespace).unwrap());
        (own, site.east.writes_by(AGENT_USER).unwrap())
    };
    let before = writes();

    for (slice, ready) in [
        ("app-1", &[true, false][..]),
        ("app-2", &[true]),
        ("app-1", &[false]),
        ("app-1", &[]),
        ("app-2", &[true, true]),
    ] {
        set_pods(&site.east, slice, ready).await;
    }
    steadily_answers(Timer::Watches, &hub, &host, &[site.east.address()]).await;
    restart_as_leader(&hub).await;
    steadily_answers(Timer::Watches, &hub, &host, &[site.east.address()]).await;

    assert_eq!(writes(), before);
}

#[tokio::test]
async fn a_missing_service_is_down_all_stay_when_all_are_down_and_off_is_always_up() {
    let (site, hub) = Site::running().await;
    let host = deploy(&site.east, &app("app", &[])).await;
    deploy(&site.west, &app("app", &[])).await;
    eventually_answers(&hub, &host, &site.addresses()).await;

    site.east.objects(SERVICES, &site.east.namespace).delete("app").await.unwrap();
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    assert!(site.east.managed_host_says("app", "Ready", "NoEndpoints").await.contains("app does not exist"));

    set_pods(&site.west, "app-1", &[false]).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    eventually_reports(&hub, r#"fleetgate_hosts{state="degraded"}"#, 1.0).await;
    let healthy = expect_condition(&site.objects(DNS_RECORDS).get(&host).await.unwrap(), "Healthy", "False");
    assert_eq!(healthy.unwrap()["reason"], "NoEndpoints");

    site.east.annotate(INGRESSES, "app", "health-endpoints", Some("off")).await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
}

#[tokio::test]
async fn without_the_right_to_endpoints_a_copy_is_up_and_says_so_until_the_right_is_given() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (agent, _controllers) = (site.start_agent(&site.east).await, site.addresses().map(Backend::open));
    site.register(&site.west).await;
    let roles = site.east.objects(CLUSTER_ROLES, "");
    let all = roles.get("fleetgate-agent").await.unwrap()["rules"].take();
    let fewer = Vec::from_iter(items(&all).iter().filter(|rule| rule["resources"][0] != "endpointslices"));
    agent.process().stop().await.unwrap();
    roles.patch("fleetgate-agent", &json!({"rules": fewer})).await.unwrap();
    agent.start().await.unwrap();
    let host = deploy(&site.east, &app("app", &[])).await;
    deploy(&site.west, &app("app", &[])).await;
    set_pods(&site.east, "app-1", &[false]).await;

    let off = site.cluster_condition("east", "FeaturesAvailable", "False").await;
    assert!(off["message"].to_string().contains("endpointslices"), "{off}");
    assert!(site.east.managed_host_says("app", "Ready", "Ready").await.contains("not checked"));
    eventually_answers(&hub, &host, &site.addresses()).await;

    roles.patch("fleetgate-agent", &json!({"rules": all})).await.unwrap();
    eventually_answers(&hub, &host, &[site.west.address()]).await;
}

also_through_an_agent!(a_missing_service_is_down_all_stay_when_all_are_down_and_off_is_always_up);
