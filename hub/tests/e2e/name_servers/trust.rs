//! What a name server's token opens, and whom a name server believes.

use std::fs;

use fleetgate_local_setup::{
    net::https,
    resource::{NAME_SERVERS, SECRETS, secret_text},
};
use reqwest::Method;

use crate::fixture::*;

#[tokio::test]
async fn its_token_opens_only_the_zone_until_it_is_revoked_and_another_hub_is_not_believed() {
    let mut site = Site::new().await;
    let (hub, server) = (site.start_hub(&["--manage=*"]).await, site.name_server());
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    // An agent's cluster of the same name, so that only the secret tells the two tokens apart.
    let agents_token = site.token("edge").await;
    let token = site.follow(&server, "edge", hub.webhook_addr()).await;
    eventually_answers(&server, &host, &[site.east.address()]).await;

    let client = https::trusting(&site.ca().await).unwrap().build().unwrap();
    let call = async |method: Method, path: &str, token: &str, body: &'static str| {
        let request = client.request(method, format!("https://{}/agent/v1/{path}", hub.webhook_addr()));
        let request = request.bearer_auth(token.trim()).header("fleetgate-cluster-uid", "uid").body(body);
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_eq!(call(Method::GET, "desired", &token, "").await.0, 401);
    assert_eq!(call(Method::POST, "report", &token, "{}").await.0, 401);
    assert_eq!(call(Method::POST, "zone", &agents_token, "{}").await.0, 401);
    assert_eq!(call(Method::POST, "zone", &token, "[").await.0, 400);
    let (status, zone) = call(Method::POST, "zone", &token, r#"{"parts": {}, "challenges": []}"#).await;
    assert!(status == 200 && zone.contains(&host), "{status} {zone}");
    server.process().stop().await.unwrap();
    let stored = fs::read_to_string(server.state_dir().join("zone")).unwrap();
    let identity = site.objects(SECRETS).get("fleetgate-identity").await.unwrap();
    let webhook =
        site.east.webhooks().get("fleetgate").await.unwrap()["webhooks"][0]["clientConfig"]["url"].take();
    let url_token = webhook.as_str().unwrap().split('/').max_by_key(|part| part.len()).unwrap();
    for secret in ["PRIVATE KEY", &token, &secret_text(&identity, "token-key").unwrap(), url_token] {
        for text in [&zone, &stored, &server.process().log()] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }

    server.start().await.unwrap();
    site.command(&["nameserver", "revoke", "edge"]).await.unwrap();
    eventually_logs(server.process(), "the token is wrong, replaced or revoked").await;
    let later = site.east.expose("later").await;
    eventually_answers(&hub, &later, &[site.east.address()]).await;
    steadily_answers(Timer::Watches, &server, &later, &[]).await;
    fails_saying(site.command(&["nameserver", "revoke", "edge"]).await, "no name server \"edge\"");

    // A hub that was installed afresh, where one should have been restored.
    hub.process().kill();
    site.namespace += "-afresh";
    site.control.create_namespace(&site.namespace).await.unwrap();
    let stranger = site.start_hub(&[]).await;
    let token = site.command(&["nameserver", "token", "edge"]).await.unwrap();
    server.point_at(&stranger.webhook_url(), &site.ca().await, &token).unwrap();
    server.start().await.unwrap();
    site.name_server_is("edge", "failing").await;
    let problem = site.objects(NAME_SERVERS).get("edge").await.unwrap()["status"]["problem"].to_string();
    assert!(problem.contains("another identity"), "{problem}");
    assert_eq!(server.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
}

#[tokio::test]
async fn a_cluster_cannot_stop_the_hub_with_an_epoch_of_its_own() {
    let (site, hub) = Site::running().await;
    let forged = format!("9999999999.{}", "a".repeat(64));
    let patch = serde_json::json!({"metadata": {"annotations": {"fleetgate.dev/epoch": forged}}});
    for cluster in [&site.east, &site.west] {
        cluster.webhooks().patch("fleetgate", &patch).await.unwrap();
    }

    site.expose_everywhere(&hub, "echo").await;

    assert_eq!(hub.metric("fleetgate_superseded").await.unwrap(), 0.0);
}

also_through_an_agent!(a_cluster_cannot_stop_the_hub_with_an_epoch_of_its_own);
