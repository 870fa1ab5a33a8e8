//! Certificates from a real Pebble, which validates every challenge.

use std::time::Duration;

use anyhow::ensure;
use fleetgate_local_setup::{
    Echo, Traefik,
    net::https,
    resource::{CERTIFICATES, DNS_RECORDS, SECRETS},
    services::Bind,
};
use hickory_proto::rr::RecordType;
use http::StatusCode;
use serde_json::json;

use super::{
    certificate, keeps,
    outside::{AcmeServer, Resolver},
    record_says, says,
};
use crate::fixture::*;

const FAILURES: &str = r#"fleetgate_issuer_attempts_total{outcome="failed"}"#;

pub(super) async fn stage() -> (Site, Resolver, AcmeServer) {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let server = AcmeServer::start(&site, resolver.dns).await;
    (site, resolver, server)
}

#[tokio::test]
async fn two_replicas_earn_a_trusted_certificate_that_only_its_own_namespace_gets_back() {
    let (site, resolver, server) = stage().await;
    let flags = server.with(&["--retention=1s", "--acme-email=ops@example.com"]);
    let hub = site.start_hub(&flags).await;
    let follower = site.replica(&site.access(site.control), &flags);
    follower.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    resolver.delegate(&[hub.dns(), follower.dns()]);
    site.register(&site.east).await;
    let _echo = Echo::start(&site.east, &site.east.namespace).await.unwrap();
    let _traefik = Traefik::start(&site.east).await.unwrap();
    let shop = annotated("shop", "fleetgate.dev/host", "shop");

    let host = host_of(&site.east.create(&shop).await);

    let root = server.pebble.root().await.unwrap();
    let fetch = async || https::fetch(&host, "/", site.east.address(), &root).await;
    eventually_equals("the page", "echo from east: /\n", fetch).await;
    eventually_answers(&follower, &host, &[site.east.address()]).await;
    eventually("the challenge and the order's key are gone", async || {
        let challenge = follower.dns().udp(&format!("_acme-challenge.{host}"), RecordType::TXT).await?;
        ensure!(challenge.answers.is_empty(), "{challenge:?}");
        ensure!(site.objects(SECRETS).find(&format!("{host}-order")).await?.is_none(), "the key is there");
        Ok(())
    })
    .await;
    let first = certificate(&site.east, &host).await;

    let release = async || {
        site.east.ingresses().delete("shop").await.unwrap();
        site.east.loses_key(&host).await;
        site.eventually_holds(DNS_RECORDS, &[]).await;
    };
    release().await;
    site.east.create(&shop).await;
    assert_eq!(certificate(&site.east, &host).await, first);
    site.host_ready(&host, "True").await;
    assert_eq!(server.orders(), 1);
    let posts = [StatusCode::OK, StatusCode::CONFLICT]
        .map(|status| server.calls(AcmeServer::CHALLENGE, status).len());
    assert_eq!(posts, [1, 0], "a challenge is posted once, although it stays pending");

    release().await;
    let stranger = site.east.stranger().await;
    eventually("the name is free", async || stranger.ingresses().create(&shop).await).await;
    assert_ne!(certificate(&stranger, &host).await, first);
    assert_eq!(server.orders(), 2);
}

#[tokio::test]
async fn an_order_waits_out_retry_after_survives_a_restart_and_only_then_is_the_ingress_adopted() {
    let (site, resolver, server) = stage().await;
    server.turn_away(AcmeServer::NEW_ORDER, StatusCode::TOO_MANY_REQUESTS, 8);
    let mut secured = ingress("echo");
    secured["spec"]["tls"] = json!([{"hosts": [OWN_HOST], "secretName": "own"}]);
    site.east.create(&secured).await;
    site.east.set_addresses("echo", &[site.east.address()]).await;
    let hub = site.start_hub(&server.with(&["--manage=*"])).await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;
    let host = eventually("the host exists", async || {
        site.names(CERTIFICATES).await?.pop().ok_or_else(|| anyhow::anyhow!("no Certificate"))
    })
    .await;

    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "rateLimited"]).await;
    record_says(&site, &host, ["Ready", "NotIssued", "not now"]).await;
    assert!(hub.metric(FAILURES).await.unwrap() >= 1.0);
    // The next leader must wait too. Then the order gets as far as its last call.
    server.turn_away(AcmeServer::CERTIFICATE, StatusCode::SERVICE_UNAVAILABLE, 1);
    restart(&hub).await;
    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "serverInternal"]).await;
    let throttled = server.calls(AcmeServer::NEW_ORDER, StatusCode::TOO_MANY_REQUESTS);
    let ordered = server.calls(AcmeServer::NEW_ORDER, StatusCode::CREATED);
    assert!(
        ordered[0] - throttled[throttled.len() - 1] >= Duration::from_secs(8),
        "{throttled:?} {ordered:?}"
    );
    let edited =
        site.east.ingresses().patch("echo", &json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    assert_eq!(edited["spec"], secured["spec"], "not even a write of its user's adopts it before the key");

    hub.process().stop().await.unwrap();
    server.admit();
    hub.start().await.unwrap();

    site.east.adopted("echo").await;
    site.east.secrets().get(&host).await.expect("the key comes before the adoption");
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    assert_eq!(server.orders(), 1);
    assert_eq!(server.calls(AcmeServer::NEW_ACCOUNT, StatusCode::CREATED).len(), 1);
    site.objects(SECRETS).get("fleetgate-acme").await.expect("the account is kept");
}

#[tokio::test]
async fn anothers_secret_in_an_orders_way_is_named_and_the_server_is_not_blamed() {
    let (site, resolver, server) = stage().await;
    let host = format!("shop.{}", site.zone);
    site.objects(SECRETS).create(&json!({"metadata": {"name": format!("{host}-order")}})).await.unwrap();
    let hub = site.start_hub(&server.with(&["--manage=*"])).await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;

    site.east.create(&annotated("echo", "fleetgate.dev/host", "shop")).await;

    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "-order on the hub is not fleetgate's"]).await;
    let conditions = site.objects(CERTIFICATES).get(&host).await.unwrap()["status"]["conditions"].to_string();
    assert!(!conditions.contains("the ACME server:"), "{conditions}");
}

#[tokio::test]
async fn a_server_that_is_down_or_refuses_leaves_the_working_certificate_alone() {
    let (site, resolver, server) = stage().await;
    let builtin = site.start_hub(&["--manage=*"]).await;
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    let working = certificate(&site.east, &host).await;
    builtin.process().stop().await.unwrap();
    server.turn_away("/", StatusCode::SERVICE_UNAVAILABLE, 1);

    let hub = site.start_hub(&server.with(&["--manage=*"])).await;

    says(&site, CERTIFICATES, &host, ["Ready", "RenewalFailing", "the ACME server"]).await;
    // The zone is not delegated, so validation fails.
    server.admit();
    says(&site, CERTIFICATES, &host, ["Ready", "RenewalFailing", "Check the zone's delegation"]).await;
    keeps(Timer::Retry, &site.east, &host, &working).await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
    assert_eq!(server.orders(), 1);

    resolver.delegate(&[hub.dns()]);
    let now = json!({"status": {"acme": {"notBefore": null}}});
    server.turn_away(AcmeServer::FINALIZE, StatusCode::BAD_REQUEST, 0);
    site.objects(CERTIFICATES).patch(&host, &now).await.unwrap();
    says(&site, CERTIFICATES, &host, ["Ready", "RenewalFailing", "refused the order: API error: not now"])
        .await;
    server.admit();
    site.objects(CERTIFICATES).patch(&host, &now).await.unwrap();
    eventually_equals("\"it is replaced\"", true, async || {
        Ok(certificate(&site.east, &host).await != working)
    })
    .await;
    says(&site, CERTIFICATES, &host, ["Ready", "Issued", ""]).await;
}

#[tokio::test]
async fn a_challenge_goes_through_the_dns_provider_and_is_not_validated_before_it_is_there() {
    let site = Site::new().await;
    let bind = Bind::start(site.control.fleet(), &site.zone, "").await.unwrap();
    let server = AcmeServer::start(&site, bind.dns()).await;
    let primary = format!("--rfc2136-server={}", bind.dns().0);
    let key = format!("--rfc2136-key-file={}", bind.key_file().display());
    let _hub = site.start_hub(&server.with(&["--manage=*", "--dns-provider=rfc2136", &primary, &key])).await;
    site.register(&site.east).await;
    bind.process().kill();

    let host = site.east.expose("echo").await;

    eventually_equals("the orders", 1, async || Ok(server.orders())).await;
    steadily(Timer::Challenge, "no validation is asked for", async || {
        ensure!(server.calls(AcmeServer::CHALLENGE, StatusCode::OK).is_empty(), "one was");
        Ok(())
    })
    .await;
    bind.restart().await.unwrap();
    site.host_ready(&host, "True").await;
    resolves(bind.dns(), &host, &[site.east.address()]).await;
    assert_eq!((server.orders(), server.calls(AcmeServer::CHALLENGE, StatusCode::OK).len()), (1, 1));
    let challenges = async || Ok(bind.dns().texts(&format!("_acme-challenge.{host}")).await?.len());
    eventually_equals("the challenges left in BIND", 0, challenges).await;
}

#[tokio::test]
async fn a_new_server_is_asked_at_once_and_its_certificate_is_renewed_until_it_fails() {
    let (site, resolver, former) = stage().await;
    former.turn_away(AcmeServer::NEW_ORDER, StatusCode::TOO_MANY_REQUESTS, 3600);
    let first_hub = site.start_hub(&former.with(&["--manage=*"])).await;
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "rateLimited"]).await;
    first_hub.process().stop().await.unwrap();

    let server = AcmeServer::issuing_for(Duration::from_secs(20), &site, resolver.dns).await;
    let hub = site.replica(&site.access(site.control), &server.with(&["--manage=*"]));
    resolver.delegate(&[hub.dns()]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();

    let first = certificate(&site.east, &host).await;
    eventually_equals("\"it is renewed\"", true, async || Ok(certificate(&site.east, &host).await != first))
        .await;
    server.turn_away("/", StatusCode::SERVICE_UNAVAILABLE, 1);
    eventually_equals("\"each attempt counts\"", true, async || Ok(hub.metric(FAILURES).await? >= 2.0)).await;
    server.turn_away("/", StatusCode::SERVICE_UNAVAILABLE, 3600);
    says(&site, CERTIFICATES, &host, ["Ready", "Failed", "the ACME server"]).await;
}
