//! One certificate for all hosts of a zone.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, ensure};
use fleetgate_local_setup::{
    Echo, Replica, Traefik,
    net::https,
    resource::{CERTIFICATES, DNS_RECORDS, MANAGED_ZONES, SECRETS},
    wait,
};
use http::StatusCode;
use serde_json::{Value, json};

use super::add_zone;
use crate::{
    fixture::*,
    traffic::outside::{AcmeServer, Resolver},
};

const DOMAIN: &str = "preview.test";

fn preview(name: &str) -> Value {
    annotated(name, "fleetgate.dev/zone", DOMAIN)
}

async fn zone_says(site: &Site, reason: &str, words: &str) {
    eventually(&format!("Wildcard is {reason} and says {words}"), async || {
        let zone = site.objects(MANAGED_ZONES).get("preview").await?;
        let mut conditions = zone["status"]["conditions"].as_array().into_iter().flatten();
        let found = conditions.find(|it| it["type"] == "Wildcard").context("no such condition")?;
        ensure!(found["reason"] == reason && found["message"].to_string().contains(words), "{found}");
        Ok(())
    })
    .await;
}

/// A hub whose own issuer is the built-in one, with a wildcard zone on Pebble.
async fn stage() -> (Site, Replica, AcmeServer) {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let server = AcmeServer::start(&site, resolver.dns).await;
    let mut flags = server.with(&["--manage=*", "--retention=1s"]);
    flags.retain(|flag| !flag.starts_with("--issuer"));
    let hub = site.start_hub(&flags).await;
    resolver.delegate(&[hub.dns()]);
    tokio::join!(site.register(&site.east), site.register(&site.west));
    add_zone(&site, "preview", json!({"domain": DOMAIN, "issuer": "acme", "wildcard": true})).await;
    (site, hub, server)
}

#[tokio::test]
async fn two_hundred_preview_hosts_cost_one_order_and_the_apex_one_more() {
    let (site, _hub, server) = stage().await;
    let _echo = Echo::start(&site.east, &site.east.namespace).await.unwrap();
    let _traefik = Traefik::start(&site.east).await.unwrap();
    site.east.create(&annotated("apex", "fleetgate.dev/host", DOMAIN)).await;

    let mut hosts = Vec::new();
    for number in 0..200 {
        hosts.push(host_of(&site.east.create(&preview(&format!("pr-{number}"))).await));
    }

    let copied = wait::within(Duration::from_secs(180), "every host has its Secret", async || {
        let mut secrets = site.east.secrets().list("").await?;
        secrets.retain(|secret| hosts.contains(&name(secret)));
        ensure!(secrets.len() == hosts.len(), "{} have", secrets.len());
        Ok(secrets)
    });
    let copied = copied.await.unwrap();
    let keys: HashSet<&Value> = copied.iter().map(|it| &it["data"]["tls.key"]).collect();
    assert!(keys.iter().all(|key| key.is_string()));
    assert!(keys.len() == 1 && !keys.contains(&site.east.private_key(DOMAIN).await));
    let root = server.pebble.root().await.unwrap();
    for host in [hosts[0].as_str(), hosts[199].as_str(), DOMAIN] {
        let fetch = async || https::fetch(host, "/", site.east.address(), &root).await;
        eventually_equals(host, "echo from east: /\n", fetch).await;
    }
    site.host_ready(&hosts[199], "True").await;
    assert_eq!((server.orders(), site.names(CERTIFICATES).await.unwrap().len()), (2, 2));
    zone_says(&site, "InUse", "can pose as").await;
    let explained = site.command(&["explain", &hosts[199]]).await.unwrap();
    assert!(explained.contains("Certificate   expires in"), "{explained}");
}

#[tokio::test]
async fn a_denial_replaces_the_key_of_a_released_host_and_the_denied_cluster_never_gets_the_next() {
    let (site, _hub, server) = stage().await;
    let staying = host_of(&site.east.create(&preview("staying")).await);
    let gone = host_of(&site.west.create(&preview("gone")).await);
    let first = site.east.private_key(&staying).await;
    assert!(site.west.private_key(&gone).await == first);
    site.west.ingresses().delete("gone").await.unwrap();
    site.west.loses_key(&gone).await;
    site.eventually_holds(DNS_RECORDS, &[&staying]).await;

    // The namespace has no host, but it may use the zone.
    site.label("east", json!({"team": "bank"})).await;
    let spec = json!({"namespaces": ["bank"], "clusterSelector": {"matchLabels": {"team": "bank"}}, "outside": "Deny"});
    site.objects(POLICIES).apply(&json!({"metadata": {"name": "bank"}, "spec": spec})).await.unwrap();

    site.east.gets_a_new_key(&staying, &first).await;
    let second = site.east.private_key(&staying).await;
    let revoked = async || Ok(server.calls(AcmeServer::REVOKE, StatusCode::OK).len());
    eventually_equals("the revocations", 1, revoked).await;
    zone_says(&site, "InUse", "west (the SamenessPolicy bank)").await;
    site.west.create(&preview("staying")).await;
    let own = site.west.private_key(&staying).await;
    assert!(own != first && own != second, "west has a wildcard key");
    site.east.gets_a_new_key(&staying, &second).await;
    assert!(site.east.private_key(&staying).await == own);
    assert_eq!(server.orders(), 3);
}

#[tokio::test]
async fn hosts_keep_their_keys_when_it_is_turned_on_or_off_and_nothing_outlives_the_zone() {
    let (site, hub) = Site::running_with(&["--manage=*", "--retention=1s"]).await;
    let turn = async |on: bool| add_zone(&site, "preview", json!({"domain": DOMAIN, "wildcard": on})).await;
    let mut held: Vec<(String, Value)> = Vec::new();
    for (route, on) in [("before", false), ("during", true), ("after", false)] {
        turn(on).await;
        let host = host_of(&site.east.create(&preview(route)).await);
        site.east.set_addresses(route, &[site.east.address()]).await;
        eventually_answers(&hub, &host, &[site.east.address()]).await;
        let key = site.east.private_key(&host).await;
        assert!(held.iter().all(|(_, other)| *other != key), "{host} shares a key");
        held.push((host, key));
    }

    zone_says(&site, "TurnedOff", "until it is due").await;
    for (host, key) in &held {
        assert!(site.east.private_key(host).await == *key, "{host} has another key");
        eventually_answers(&hub, host, &[site.east.address()]).await;
    }

    turn(true).await;
    for route in ["before", "during", "after"] {
        site.east.ingresses().delete(route).await.unwrap();
    }
    site.objects(MANAGED_ZONES).delete("preview").await.unwrap();
    eventually("the zone's objects are gone", async || {
        let mut left = [site.names(SECRETS).await?, site.names(CERTIFICATES).await?].concat();
        left.retain(|name| name.contains(DOMAIN));
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await;
}
