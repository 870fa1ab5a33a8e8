//! The webhook called directly, with what no API server would send.

use fleetgate_local_setup::{
    net::{Relay, https},
    resource::DNS_RECORDS,
    wait,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::fixture::*;

struct Caller {
    client: reqwest::Client,
    url: String,
}

impl Caller {
    async fn like(site: &Site, cluster: &Workload) -> Self {
        let pushed = cluster.webhooks().get("fleetgate").await.unwrap();
        let url = pushed["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().into();
        Self { client: https::trusting(&site.ca().await).unwrap().build().unwrap(), url }
    }

    async fn status(&self, url: &str, body: impl Into<reqwest::Body>) -> u16 {
        self.client.post(url).body(body).send().await.unwrap().status().as_u16()
    }
}

fn review(ingress: &Value) -> Value {
    let request = json!({
        "uid": "the-uid",
        "kind": {"group": "networking.k8s.io", "version": "v1", "kind": "Ingress"},
        "resource": {"group": "networking.k8s.io", "version": "v1", "resource": "ingresses"},
        "operation": "CREATE",
        "namespace": "default",
        "name": ingress["metadata"]["name"],
        "userInfo": {},
        "object": ingress,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

#[tokio::test]
async fn a_malformed_review_gets_400_and_the_hub_goes_on() {
    let (site, _hub) = Site::running().await;
    let caller = Caller::like(&site, &site.east).await;
    let nested = format!(r#"{{"request": {{"uid": "u", "object": {{"spec": {}"#, r#"{"x":"#.repeat(100_000));

    assert_eq!(caller.status(&caller.url, nested).await, 400);

    assert!(is_managed(&site.east.create(&ingress("echo")).await));
}

#[tokio::test]
async fn an_oversized_review_gets_413_before_its_body_is_sent() {
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &[]);
    hub.flag("webhook-url", hub.webhook_url());
    hub.flag("webhook-plain-addr", hub.webhook_plain_addr()).start().await.unwrap();
    site.register(&site.east).await;
    let url: reqwest::Url = Caller::like(&site, &site.east).await.url.parse().unwrap();
    let head =
        format!("POST {} HTTP/1.1\r\nHost: hub\r\nContent-Length: {}\r\n\r\n", url.path(), (8 << 20) + 1);

    let mut stream = TcpStream::connect(hub.webhook_plain_addr()).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();

    let mut status_line = [0; 12];
    let read = stream.read_exact(&mut status_line);
    tokio::time::timeout(wait::DEADLINE, read).await.unwrap().unwrap();
    assert_eq!(String::from_utf8_lossy(&status_line), "HTTP/1.1 413");
}

#[tokio::test]
async fn a_wrong_token_or_another_clusters_gets_403_and_reserves_nothing() {
    let (site, _hub) = Site::running().await;
    let caller = Caller::like(&site, &site.east).await;
    let token = caller.url.rsplit('/').nth(1).unwrap();
    let body = review(&annotated("shop", "fleetgate.dev/host", "shop")).to_string();

    for url in [
        caller.url.replace(token, "wrong"),
        caller.url.replace(token, &token[..token.len() - 2]),
        caller.url.replace("/east/", "/west/"),
    ] {
        assert_eq!(caller.status(&url, body.clone()).await, 403, "{url}");
    }

    assert_eq!(site.names(DNS_RECORDS).await.unwrap(), [""; 0]);
    assert_eq!(caller.status(&caller.url, body).await, 200);
}

#[tokio::test]
async fn a_derived_host_is_admitted_without_a_call_to_any_api_server() {
    let site = Site::new().await;
    let (hub_cluster, east) =
        (Relay::to(site.control.api_addr()).await.unwrap(), Relay::to(site.east.api_addr()).await.unwrap());
    let hub = site.replica(&site.access(site.control).via(&hub_cluster), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&east)).await;

    hub_cluster.stall();
    east.stall();

    // A handler that waited for an answer would outlast the webhook's timeout, or warn that it gave up.
    let reply = site.east.ingresses().post(&ingress("echo"), "").await.unwrap();
    assert_eq!(reply.warnings, [""; 0]);
    let host = host_of(&reply.success().unwrap());
    hub_cluster.mend();
    east.mend();
    site.east.key(&host).await;
}
