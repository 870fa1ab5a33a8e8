//! The hub's end of the agent protocol, with reports that no real agent sends.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Replica,
    net::{fresh_address, https},
    resource::{DNS_RECORDS, ROUTE_SLICES},
};
use fleetgate_shared::agent::LONG_POLL;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{POLICIES, reason};
use crate::fixture::*;

struct Caller {
    client: reqwest::Client,
    url: String,
    token: String,
}

impl Caller {
    async fn new(site: &Site, hub: &Replica, name: &str) -> Self {
        let client = https::trusting(&site.ca().await).unwrap().build().unwrap();
        let token = site.token(name).await.trim().into();
        let caller = Self { client, url: format!("https://{}/agent", hub.webhook_addr()), token };
        eventually_equals("a report's status", 204, async || caller.report(json!([])).await).await;
        caller
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        request.bearer_auth(&self.token).header("fleetgate-cluster-uid", "0a1b2c3d-0000")
    }

    /// With fields that this version does not know.
    async fn report(&self, routes: Value) -> Result<u16> {
        let body = json!({"cluster": "west", "report": {"cluster": "west", "routes": routes, "webhook": "Pending", "deliveries": []}});
        Ok(self.request(Method::POST, "/v1/report").json(&body).send().await?.status().as_u16())
    }

    async fn desired(&self, known: &str) -> Result<Value> {
        let response = self.request(Method::GET, "/v1/desired").header("if-none-match", known).send().await?;
        ensure!(response.status() == 200, "{}", response.status());
        Ok(response.json().await?)
    }

    /// Polls until the hub has no change to send, with Contour's default timeout. Gives how long the last poll took.
    async fn idle_poll(&self) -> Duration {
        let mut known = "none".to_owned();
        loop {
            let started = Instant::now();
            let poll = self.request(Method::GET, "/v1/desired").header("if-none-match", &known);
            let response = poll.timeout(Duration::from_secs(15)).send().await.unwrap();
            if response.status() == 204 {
                return started.elapsed();
            }
            known = response.json::<Value>().await.unwrap()["version"].as_str().unwrap().into();
        }
    }
}

fn route(namespace: &str, name: &str) -> Value {
    let addresses = [fresh_address().unwrap()];
    json!({"namespace": namespace, "name": name, "uid": name, "live": true, "key": "Copied", "addresses": addresses})
}

#[tokio::test]
async fn an_agent_cannot_speak_for_another_cluster_name_a_host_or_get_a_key_that_policy_denies_it() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.west).await;
    site.label("west", json!({"team": "shop"})).await;
    let spec = json!({"namespaces": [site.west.namespace], "clusterSelector": {"matchLabels": {"team": "shop"}}, "outside": "Deny"});
    site.objects(POLICIES).create(&json!({"metadata": {"name": "shop"}, "spec": spec})).await.unwrap();
    reason(&site, POLICIES, "shop", "InForce").await;
    let host = site.west.expose("echo").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    let caller = Caller::new(&site, &hub, "edge").await;
    let (mut naming, mut isolated) = (route("other", "own"), route(&site.west.namespace, "echo"));
    naming["host"] = host.clone().into();
    (isolated["isolated"], isolated["uid"]) = (true.into(), "isolated".into());

    let routes = json!([route(&site.west.namespace, "echo"), naming, isolated]);
    assert_eq!(caller.report(routes).await.unwrap(), 204);

    let grants = eventually("its own host has a key", async || {
        let grants = caller.desired("none").await?["desired"]["grants"].take();
        ensure!(grants.to_string().contains("PRIVATE KEY"), "{grants}");
        Ok(grants)
    })
    .await;
    let keyed = grants.as_object().unwrap().iter().filter(|(_, grant)| grant["Granted"].is_object());
    let keyed: Vec<_> = keyed.map(|(placement, _)| placement).collect();
    assert!(matches!(keyed[..], [own] if own.starts_with("other/own-other-")), "{keyed:?}");
    let refusal = grants[format!("{}/{host}", site.west.namespace)]["Refused"].as_str().unwrap();
    assert!(refusal.contains("SamenessPolicy shop"), "{refusal}");
    steadily_answers(Timer::Watches, &hub, &host, &[site.west.address()]).await;
}

#[tokio::test]
async fn a_waiting_call_ends_with_the_next_change_and_bad_calls_are_refused() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let mut caller = Caller::new(&site, &hub, "edge").await;
    let before = caller.desired("none").await.unwrap();

    let (after, _) = tokio::join!(
        caller.desired(before["version"].as_str().unwrap()),
        caller.report(json!([route("shop", "echo")]))
    );

    assert_ne!(after.unwrap()["version"], before["version"]);
    for (count, status) in [(200, 204), (201, 413)] {
        let deliveries = vec![json!({"name": "fleetgate-policy", "revision": "1"}); count];
        let body = json!({"report": {"routes": [], "webhook": "Pending", "deliveries": deliveries}});
        assert_eq!(
            caller.request(Method::POST, "/v1/report").json(&body).send().await.unwrap().status(),
            status
        );
    }
    assert_eq!(caller.report(json!([route("Not.A.Namespace", "echo")])).await.unwrap(), 400);
    assert_eq!(caller.report(json!("no list")).await.unwrap(), 400);
    assert_eq!(caller.request(Method::GET, "/v2/desired").send().await.unwrap().status(), 404);
    site.token("other").await;
    for token in [caller.token.replace("_edge_", "_other_"), format!("{}0", caller.token), "word".into()] {
        caller.token = token;
        assert_eq!(caller.report(json!([])).await.unwrap(), 401);
        assert_eq!(caller.request(Method::GET, "/v1/desired").send().await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn hosts_that_were_recalled_from_their_records_outlast_a_report_that_cannot_read_some_kind() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--shutdown-delay=0s"]).await;
    let caller = Caller::new(&site, &hub, "edge").await;
    let [mut web, mut api] = ["web", "api"].map(|name| route(&site.east.namespace, name));
    (web["chosen"], api["chosen"], api["kind"]) = ("web".into(), "api".into(), "HTTPRoute".into());
    let host = |route: &Value| format!("{}.{}", route["name"].as_str().unwrap(), site.zone);
    let address = |route: &Value| [route["addresses"][0].as_str().unwrap().parse::<IpAddr>().unwrap()];
    assert_eq!(caller.report(json!([web, api])).await.unwrap(), 204);
    site.expects_slices_of("edge").await;
    for route in [&web, &api] {
        eventually("the record has the address", async || {
            let record = site.objects(DNS_RECORDS).get(&host(route)).await?;
            ensure!(record["spec"]["endpoints"][0]["targets"] == route["addresses"], "{record}");
            Ok(())
        })
        .await;
    }
    hub.process().stop().await.unwrap();
    for slice in site.names(ROUTE_SLICES).await.unwrap() {
        site.objects(ROUTE_SLICES).delete(&slice).await.unwrap();
    }
    hub.start().await.unwrap();
    let report_in_part = async |routes: Value| {
        let report =
            json!({"routes": routes, "unread": ["HTTPRoute"], "webhook": "Pending", "deliveries": []});
        let call = || caller.request(Method::POST, "/v1/report").json(&json!({"report": report})).send();
        eventually_equals("a report's status", 204, async || Ok(call().await?.status().as_u16())).await;
    };

    web["addresses"] = json!([fresh_address().unwrap()]);
    report_in_part(json!([web])).await;

    eventually_answers(&hub, &host(&web), &address(&web)).await;
    steadily_answers(Timer::Watches, &hub, &host(&api), &address(&api)).await;
    report_in_part(json!([])).await;
    eventually_answers(&hub, &host(&web), &[]).await;
    steadily_answers(Timer::Watches, &hub, &host(&api), &address(&api)).await;
    assert_eq!(caller.report(json!([])).await.unwrap(), 204);
    eventually_answers(&hub, &host(&api), &[]).await;
}

#[tokio::test]
async fn a_stopping_replica_ends_a_waiting_call_but_not_at_once() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let caller = Caller::new(&site, &hub, "edge").await;

    let (waited, stopped) = tokio::join!(caller.idle_poll(), hub.process().stop());

    stopped.unwrap();
    assert!(waited.as_secs() >= 1, "{waited:?}");
}

#[tokio::test]
async fn an_idle_poll_ends_before_contour_would_cut_it_off() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;

    let waited = Caller::new(&site, &hub, "edge").await.idle_poll().await;

    assert!(waited >= LONG_POLL, "{waited:?}");
}
