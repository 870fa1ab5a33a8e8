//! An internal zone beside a public one.

use fleetgate_local_setup::{Echo, Traefik, net::https};
use hickory_proto::rr::RecordType;
use http::StatusCode;

use super::*;
use crate::traffic::outside::{AcmeServer, Resolver};

#[tokio::test]
async fn an_internal_zone_on_the_builtin_ca_runs_beside_a_public_one_on_acme_and_bind() {
    let site = Site::new().await;
    let (east, public) = (&site.east, format!("public-{}", site.zone));
    let bind = Bind::start(site.control.fleet(), &public, "@ MX 10 ns\n").await.unwrap();
    let acme = AcmeServer::start(&site, bind.dns()).await;
    let mut flags = acme.with(&["--manage=*"]);
    flags.retain(|flag| *flag != "--issuer=acme");
    let hub = site.start_hub(&flags).await;
    site.register(east).await;
    let _echo = Echo::start(east, &east.namespace).await.unwrap();
    let _traefik = Traefik::start(east).await.unwrap();
    let internal = "internal.example.com";
    let sample = include_str!("../../../../samples/fleet/managed-zone.yaml");
    add_zone(&site, "internal", serde_saphyr::from_str::<Value>(sample).unwrap()["spec"].take()).await;
    let provider = on_bind(&site, &bind).await;
    add_zone(
        &site,
        "public",
        json!({"domain": public, "issuer": "acme", "ttl": "30s", "dnsProvider": provider}),
    )
    .await;

    let wiki = host_of(&east.create(&with(ingress("wiki"), &[("host", "wiki"), ("zone", internal)])).await);
    let apex = host_of(&east.create(&with(ingress("site"), &[("host", &public)])).await);

    assert_eq!([&wiki, &apex], [&format!("wiki.{internal}"), &public]);
    for (host, dns, root) in
        [(&wiki, hub.dns(), site.ca().await), (&apex, bind.dns(), acme.pebble.root().await.unwrap())]
    {
        resolves(dns, host, &[east.address()]).await;
        let fetch = async || https::fetch(host, "/", east.address(), &root).await;
        eventually_equals("the page", "echo from east: /\n", fetch).await;
    }
    assert_eq!(acme.orders(), 1);
    assert_eq!(bind.dns().udp(&apex, RecordType::A).await.unwrap().answers[0].ttl, 30);
    assert_eq!(bind.dns().udp(&apex, RecordType::MX).await.unwrap().answers.len(), 1);

    let read =
        async |args: &[&str]| serde_json::from_str::<Value>(&site.command(args).await.unwrap()).unwrap();
    for (host, expected) in [(&wiki, ["builtin", "builtin"]), (&apex, ["acme", "rfc2136"])] {
        let explained = read(&["explain", host, "-o=json"]).await;
        assert_eq!([&explained["issuer"], &explained["dnsProvider"]], expected, "{explained}");
    }
    let zones = read(&["status", "-o=json"]).await["zones"].take();
    assert_eq!([&zones[0]["domain"], &zones[1]["inForce"]["issuer"]], [internal, "acme"], "{zones}");
    let (_, page) = https::get_plain(hub.http_addr(), &format!("/?host={apex}")).await.unwrap();
    assert!(page.contains("From acme"), "{page}");
}

#[tokio::test]
async fn a_zone_that_leaves_acme_during_an_order_keeps_no_challenge() {
    let site = Site::new().await;
    let (domain, resolver) = (format!("public-{}", site.zone), Resolver::start().await);
    let acme = AcmeServer::start(&site, resolver.dns).await;
    acme.turn_away(AcmeServer::CHALLENGE, StatusCode::SERVICE_UNAVAILABLE, 1);
    let hub = site.start_hub(&acme.with(&["--manage=*"])).await;
    site.register(&site.east).await;
    add_zone(&site, "public", json!({"domain": domain, "issuer": "acme"})).await;
    let host = site.east.expose_ingress(&with(ingress("shop"), &[("host", "shop"), ("zone", &domain)])).await;
    let challenges = async || Ok(hub.dns().texts(&format!("_acme-challenge.{host}")).await?.len());
    eventually_equals("the challenges", 1, challenges).await;

    add_zone(&site, "public", json!({"domain": domain, "issuer": "builtin"})).await;

    site.east.key(&host).await;
    eventually_equals("the challenges", 0, challenges).await;
}
