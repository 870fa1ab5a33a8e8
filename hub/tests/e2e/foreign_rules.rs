//! Another namespace's rule for a host, in a cluster that had it before the webhook could refuse it.

use anyhow::ensure;
use fleetgate_local_setup::{Echo, Traefik, net::https};
use serde_json::{Value, json};

use crate::fixture::*;

const SHARED_WITH: &str = "fleetgate.dev/shared-with";

fn ruling(name: &str, host: &str) -> Value {
    let mut ingress = with_rules(name, &[rule(host, &["/login"])]);
    ingress["metadata"]["annotations"] = json!({"fleetgate.dev/managed": "false"});
    ingress
}

#[tokio::test]
async fn a_joining_cluster_gets_neither_key_nor_traffic_until_the_rule_is_gone() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.west).await;
    let stranger = site.east.stranger().await;
    let mut hosts = Vec::new();
    for manifest in [ingress("derived"), annotated("chosen", "fleetgate.dev/host", "shop")] {
        let (name, host) = (name(&manifest), host_of(&site.west.create(&manifest).await));
        site.east.create(&manifest).await;
        for cluster in [&site.east, &site.west] {
            cluster.set_addresses(&name, &[cluster.address()]).await;
        }
        stranger.create(&ruling(&name, &host)).await;
        hosts.push((name, host));
    }
    let plan =
        site.command(&["plan", "--from", site.east.kubeconfig_file().to_str().unwrap()]).await.unwrap();
    assert!(plan.contains("2 blocked") && plan.contains(&stranger.namespace), "{plan}");

    site.register(&site.east).await;

    for (name, host) in &hosts {
        let told = site.east.event_on(name, "HostRefused").await["message"].to_string();
        assert!(told.contains(&stranger.namespace) && told.contains(SHARED_WITH), "{told}");
        assert!(site.withheld(host, "east", "ForeignRule").await.contains(&stranger.namespace));
        eventually_answers(&hub, host, &[site.west.address()]).await;
        assert!(site.complaints(&hub).await.contains(&format!("Host {host} in east")));
    }
    for user in [&site.namespace, AGENT_USER] {
        let writes = site.east.writes_by(user).unwrap();
        assert!(
            !writes.iter().any(|it| it.resource == "secrets" && it.name.ends_with(&site.zone)),
            "{writes:#?}"
        );
    }

    let (name, host) = &hosts[0];
    stranger.ingresses().delete(name).await.unwrap();
    eventually_answers(&hub, host, &site.addresses()).await;
    assert_eq!(site.east.key(host).await["data"], site.west.key(host).await["data"]);
}

#[tokio::test]
async fn an_owner_shares_its_host_with_the_namespaces_that_it_names_in_that_cluster_alone() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let (guest, elsewhere) = (site.east.stranger().await, site.west.stranger().await);
    let share = async |value: Value| {
        site.east.ingresses().patch("echo", &json!({"metadata": {"annotations": {SHARED_WITH: value}}})).await
    };
    guest.refuses(&ruling("login", &host), "belongs to the namespace").await;
    fails_saying(share("*".into()).await, "without wildcards");

    share(format!(" other,\r\n{} ", guest.namespace.to_uppercase()).into()).await.unwrap();

    eventually("the guard lets it in", async || guest.ingresses().create(&ruling("login", &host)).await)
        .await;
    elsewhere.refuses(&ruling("login", &host), "belongs to the namespace").await;
    let _echo = Echo::start(&guest, &guest.namespace).await.unwrap();
    let (_traefik, ca) = (Traefik::start(&site.east).await.unwrap(), site.ca().await);
    eventually("the guest's path is served", async || {
        https::fetch(&host, "/login", site.east.address(), &ca).await
    })
    .await;
    steadily_answers(Timer::Watches, &hub, &host, &site.addresses()).await;
    assert_eq!(guest.secrets().find(&host).await.unwrap(), None);

    share(Value::Null).await.unwrap();
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    site.east.loses_key(&host).await;
}

#[tokio::test]
async fn a_serving_hosts_last_cluster_stays_and_is_not_ready_until_another_takes_over() {
    let (site, hub) = Site::running_with(&["--manage=*", "--failure-policy=ignore"]).await;
    let host = site.east.expose("echo").await;
    site.host_ready(&host, "True").await;
    let (key, stranger) = (site.east.key(&host).await, site.east.stranger().await);

    hub.process().stop().await.unwrap();
    stranger.create(&ruling("login", &host)).await;
    hub.start().await.unwrap();

    let ready = site.host_ready(&host, "False").await;
    assert!(ready["reason"] == "ForeignRule" && ready["message"].to_string().contains(&stranger.namespace));
    eventually_reports(&hub, r#"fleetgate_hosts{state="unsafe"}"#, 1.0).await;
    site.east.event_on("echo", "ForeignRule").await;
    site.east.secrets().delete(&host).await.unwrap();
    assert_eq!(site.east.key(&host).await["data"], key["data"]);
    steadily_answers(Timer::Watches, &hub, &host, &[site.east.address()]).await;

    site.steer("east", json!({"drained": true})).await;
    site.withheld(&host, "east", "Drained").await;
    site.steer("east", json!({"drained": false})).await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;

    site.west.expose("echo").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    site.east.loses_key(&host).await;
    site.host_ready(&host, "True").await;
}

#[tokio::test]
async fn a_foreign_wildcard_is_reported_and_costs_nothing() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (stranger, wildcard) = (site.east.stranger().await, format!("*.{}", site.zone));
    stranger.create(&ruling("all", &wildcard)).await;
    site.register(&site.east).await;

    let host = site.east.expose("echo").await;

    assert!(site.east.event_on("echo", "ForeignRule").await["message"].to_string().contains(&wildcard));
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    eventually("the record says so", async || {
        let message = site.host_ready(&host, "True").await["message"].to_string();
        ensure!(message.contains(&wildcard) && message.contains(&stranger.namespace), "{message}");
        Ok(())
    })
    .await;
}

also_through_an_agent!(
    a_joining_cluster_gets_neither_key_nor_traffic_until_the_rule_is_gone,
    a_serving_hosts_last_cluster_stays_and_is_not_ready_until_another_takes_over,
);
