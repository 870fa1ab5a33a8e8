//! What holds for an Ingress's host holds for a route's.

use fleetgate_local_setup::resource::SERVICES;

use super::*;
use crate::traffic::{certifies, outside::Resolver};

const WWW: &str = "www.customer.test";

#[tokio::test]
async fn a_proven_custom_host_gets_a_listener_and_is_reserved_except_for_the_platform() {
    let resolver = Resolver::start().await;
    let (site, _hub, _played) = played_site(&[&resolver.flag()]).await;
    let (east, stranger, platform) = (&site.east, site.east.stranger().await, site.east.within(INFRA).await);
    let shop = changed(http_route("shop"), json!({"hostnames": [WWW]}));
    let host = serve(east, &with(shop, &[("host", "shop"), ("custom-hosts", WWW)])).await;
    let stored = east.all(HTTP_ROUTES).get("shop").await.unwrap();
    let listened_for = async || {
        let set = listener_of(east, &stored).await?;
        Ok(Value::from_iter(items(&set["spec"]["listeners"]).iter().map(|it| it["hostname"].clone())))
    };
    assert!(east.event_on("shop", "CustomHostPending").await["message"].to_string().contains("CNAME"));
    assert_eq!(listened_for().await.unwrap(), json!([host]));

    resolver.cname(WWW, &host);

    certifies(east, &host, &[WWW]).await;
    eventually_equals("the listeners' names", json!([host, WWW]), listened_for).await;
    east.says("httproute-shop", "Ready", "Ready").await;
    for kind in [HTTP_ROUTES, GATEWAYS] {
        fails_saying(
            stranger.all(kind).create(&naming(kind, "rival", WWW)).await,
            "verified for the namespace",
        );
    }
    create(&platform, &naming(GATEWAYS, "edge", WWW)).await;
    steadily(Timer::Watches, "the platform's listener costs the host nothing", async || {
        let status = east.all(fleetgate_local_setup::resource::MANAGED_HOSTS).get("httproute-shop").await?;
        ensure!(status["status"]["reason"] == "Published", "{status}");
        Ok(())
    })
    .await;

    resolver.remove(WWW);
    eventually_equals("the listeners' names", json!([host]), listened_for).await;
}

#[tokio::test]
async fn routes_follow_endpoints_steering_sameness_and_protection() {
    let (site, hub, _east_controller) = played_site(&[]).await;
    let (east, west, _west_controller) = (&site.east, &site.west, Played::start(&site.west).await);
    site.register(west).await;
    opt_in(&site, west, &gateway("shared", "Gateway")).await;
    let shop =
        changed(http_route("shop"), json!({"rules": [{"backendRefs": [{"name": "app", "port": 80}]}]}));
    let (shop, host) = (with(shop, &[("protect", "true")]), site.derived_host("shop", None));
    for cluster in [east, west] {
        let service =
            json!({"metadata": {"name": "app"}, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
        cluster.all(SERVICES).create(&service).await.unwrap();
        cluster.set_pod("app", true).await;
        assert_eq!(serve(cluster, &shop).await, host);
    }
    eventually_answers(&hub, &host, &site.addresses()).await;
    assert_eq!(east.key(&host).await["data"], west.key(&host).await["data"]);

    east.set_pod("app", false).await;
    eventually_answers(&hub, &host, &[west.address()]).await;
    assert!(east.says("httproute-shop", "Ready", "NoEndpoints").await.contains("app"));
    east.set_pod("app", true).await;

    west.annotate(HTTP_ROUTES, "shop", "standby", Some("true")).await;
    eventually_answers(&hub, &host, &[east.address()]).await;
    west.says("httproute-shop", "Published", "Standby").await;
    west.annotate(HTTP_ROUTES, "shop", "standby", None).await;
    east.annotate(HTTP_ROUTES, "shop", "weight", Some("east=0")).await;
    east.says("httproute-shop", "Published", "NoWeight").await;
    east.annotate(HTTP_ROUTES, "shop", "weight", None).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    let heavy = with(route(GRPC_ROUTES, "heavy"), &[("weight", "101")]);
    fails_saying(east.all(GRPC_ROUTES).create(&heavy).await, "from 0 to 100");

    site.label("west", json!({"team": "shop"})).await;
    let spec = json!({"namespaces": ["apps-*"], "clusterSelector": {"matchLabels": {"team": "shop"}}});
    site.objects(POLICIES).create(&json!({"metadata": {"name": "shop"}, "spec": spec})).await.unwrap();

    eventually_answers(&hub, &host, &[west.address()]).await;
    east.loses_key(&host).await;
    let isolated = eventually("east's route has a host of its own", async || {
        let stored = east.all(HTTP_ROUTES).get("shop").await?;
        ensure!(host_of(&stored) != host, "{stored}");
        Ok(stored)
    })
    .await;
    assert_eq!(isolated["spec"]["hostnames"], json!([OWN_HOST, host_of(&isolated)]));
    eventually_answers(&hub, &host_of(&isolated), &[east.address()]).await;
    assert_eq!(
        eventually_has_listener_objects(east, 1).await[0]["metadata"]["name"],
        added_parent(&isolated)["name"]
    );

    fails_saying(west.all(HTTP_ROUTES).delete("shop").await, "last serving copy");
    site.objects(POLICIES).patch("shop", &json!({"spec": {"outside": "Deny"}})).await.unwrap();
    eventually("the policy refuses a route", async || {
        let reply = east.all(TLS_ROUTES).post(&route(TLS_ROUTES, "vault"), "dryRun=All").await?;
        ensure!(reply.body["message"].to_string().contains("SamenessPolicy shop"), "{reply:?}");
        Ok(())
    })
    .await;
    west.annotate(HTTP_ROUTES, "shop", "protect", None).await;
    west.all(HTTP_ROUTES).delete("shop").await.unwrap();
}
