//! When a host gets its listener, what that looks like, and when the cluster is published.

use fleetgate_local_setup::{
    net::{fresh_address, port},
    resource::{CERTIFICATES, MANAGED_HOSTS},
};

use super::*;
use crate::traffic::outside::PORT;

/// Rewrites every `Accepted` in the status of the HTTPRoute `shop`.
async fn set_accepted(cluster: &Workload, status: &str, generation: &Value) {
    let mut parents = cluster.all(HTTP_ROUTES).get("shop").await.unwrap()["status"]["parents"].take();
    for parent in parents.as_array_mut().unwrap() {
        let reason = if status == "True" { "Accepted" } else { "UnsupportedValue" };
        let change = json!({"status": status, "reason": reason, "observedGeneration": generation});
        json_patch::merge(&mut parent["conditions"][0], &change);
    }
    cluster.all(HTTP_ROUTES).patch_status("shop", &json!({"parents": parents})).await.unwrap();
}

/// Gives west the Ingress `shop`, so that east does not stay in the answer just for being the last.
async fn serve_from_west_too(site: &Site) -> Backend {
    site.register(&site.west).await;
    site.west.create(&with(ingress("shop"), &[("health-port", &PORT.to_string())])).await;
    site.west.set_addresses("shop", &[site.west.address()]).await;
    Backend::open(site.west.address())
}

#[tokio::test]
async fn a_listener_set_follows_acceptance_and_dns_follows_the_listener_set() {
    let (site, hub, played) = played_site(&[]).await;
    let east = &site.east;
    let mut shared = gateway("shared", "ListenerSet");
    shared["spec"]["listeners"][1]["tls"]["options"] = json!({"example.com/minimum": "1.3"});
    apply_gateway(east, &shared).await;
    let paused = played.controller.pause().await;

    let stored = create(east, &with(http_route("shop"), &[("host", "shop")])).await;

    let host = format!("shop.{}", site.zone);
    assert_eq!((host_of(&stored), &stored["spec"]["hostnames"]), (host.clone(), &json!([OWN_HOST, host])));
    assert!(stored["metadata"]["annotations"]["fleetgate.dev/added"].is_string(), "{stored}");
    east.key(&host).await;
    east.says("httproute-shop", "Ready", "NotAccepted").await;
    assert_eq!(listener_objects(east).await.unwrap(), [] as [Value; 0]);

    // The controller has accepted the route, and has yet to see the ListenerSet.
    let accepted = json!({
        "type": "Accepted",
        "status": "True",
        "reason": "Accepted",
        "message": "",
        "observedGeneration": 1,
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let entry = json!({"parentRef": parents(&stored)[0], "controllerName": "fleetgate.test/played", "conditions": [accepted]});
    east.all(HTTP_ROUTES).patch_status("shop", &json!({"parents": [entry]})).await.unwrap();
    let set = eventually("the ListenerSet is made", async || listener_of(east, &stored).await).await;
    east.says("httproute-shop", "Ready", "NoListener").await;
    site.withheld(&host, "east", "NotAttached").await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [].into());
    let (parent, own) = (&set["spec"]["parentRef"], &set["spec"]["listeners"][0]);
    assert_eq!(
        json!([set["kind"], parent["namespace"], parent["name"]]),
        json!(["ListenerSet", INFRA, "shared"])
    );
    assert_eq!(json!([own["protocol"], own["port"], own["hostname"]]), json!(["HTTPS", port::HTTPS, host]));
    assert_eq!(own["tls"]["certificateRefs"][0]["name"], host);
    assert_eq!(own["tls"]["options"], shared["spec"]["listeners"][1]["tls"]["options"]);
    assert_eq!(own["allowedRoutes"]["namespaces"]["from"], "Same");

    drop(paused);
    eventually_answers(&hub, &host, &[east.address()]).await;
    east.says("httproute-shop", "Published", "Published").await;
    let status = east.all(MANAGED_HOSTS).get("httproute-shop").await.unwrap();
    assert_eq!(status["spec"], json!({"kind": "HTTPRoute", "name": "shop"}));
    assert_eq!(status["metadata"]["ownerReferences"][0]["uid"], stored["metadata"]["uid"]);

    east.all(LISTENER_SETS).delete(&name(&set)).await.unwrap();
    let again = eventually("the ListenerSet is put back", async || listener_of(east, &stored).await).await;
    assert_eq!(again["spec"], set["spec"]);

    let api = create(east, &with(http_route("api"), &[("host", "shop")])).await;
    assert_eq!(added_parent(&api), added_parent(&stored));
    east.all(HTTP_ROUTES).delete("shop").await.unwrap();
    east.says("httproute-api", "Ready", "Ready").await;
    eventually_equals("its ManagedHost", None, async || east.all(MANAGED_HOSTS).find("httproute-shop").await)
        .await;
    assert_eq!(listener_of(east, &api).await.unwrap()["metadata"]["uid"], again["metadata"]["uid"]);

    east.all(HTTP_ROUTES).delete("api").await.unwrap();
    eventually_has_listener_objects(east, 0).await;
    east.loses_key(&host).await;
    eventually_answers(&hub, &host, &[]).await;
    assert_platform_untouched(&site, east);
}

#[tokio::test]
async fn a_route_that_its_gateway_refuses_has_no_listener_however_late_that_happens() {
    let (site, hub, played) = played_site(&[]).await;
    let east = &site.east;
    let admit = async |allowed: Value| {
        let mut shared = gateway("shared", "ListenerSet");
        shared["spec"]["listeners"] = json!([listener("https", "HTTPS", port::HTTPS)]);
        shared["spec"]["listeners"][0]["allowedRoutes"] = allowed;
        east.objects(GATEWAYS, INFRA).apply(&shared).await.unwrap();
    };
    let namespace = |name: &str| json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}});
    admit(namespace("other")).await;

    let host = host_of(&create(east, &http_route("shop")).await);

    east.key(&host).await;
    east.says("httproute-shop", "Ready", "NotAccepted").await;
    steadily(Timer::Watches, "there is no listener", async || {
        ensure!(
            listener_objects(east).await?.is_empty() && hub.dns().addresses(&host).await?.is_empty(),
            "there is"
        );
        Ok(())
    })
    .await;

    admit(namespace(&east.namespace)).await;
    eventually_answers(&hub, &host, &[east.address()]).await;
    site.host_ready(&host, "True").await;

    admit(namespace("other")).await;
    eventually_has_listener_objects(east, 0).await;
    east.says("httproute-shop", "Ready", "NotAccepted").await;
    assert_eq!(site.host_ready(&host, "False").await["reason"], "NotAttached");
    let _west_controller = serve_from_west_too(&site).await;
    site.withheld(&host, "east", "NotAttached").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;

    // A route's status does not tell which version of the Gateway it is about, so `allowedRoutes` itself must count.
    let everyone = json!({"from": "All"});
    for narrower in [
        json!({"namespaces": {"from": "Same"}}),
        json!({"namespaces": everyone, "kinds": [{"kind": "GRPCRoute"}]}),
    ] {
        admit(json!({"namespaces": everyone})).await;
        eventually_answers(&hub, &host, &site.addresses()).await;
        let _paused = played.controller.pause().await;
        admit(narrower).await;
        eventually_has_listener_objects(east, 0).await;
        eventually_answers(&hub, &host, &[site.west.address()]).await;
    }
}

#[tokio::test]
async fn a_status_of_an_older_generation_neither_withdraws_nor_publishes() {
    let (site, hub, played) = played_site(&[]).await;
    let (east, west, _west_controller) = (&site.east, &site.west, serve_from_west_too(&site).await);
    let host = serve(east, &http_route("shop")).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    let paused = played.controller.pause().await;
    let edit = async |weight: u8| {
        let rules = json!([{"backendRefs": [{"name": "echo", "port": 9, "weight": weight}]}]);
        let edited = east.all(HTTP_ROUTES).patch("shop", &json!({"spec": {"rules": rules}})).await.unwrap();
        edited["metadata"]["generation"].clone()
    };

    let second = edit(2).await;
    set_accepted(east, "False", &json!(1)).await;

    steadily_answers(Timer::Watches, &hub, &host, &site.addresses()).await;
    assert_eq!(listener_objects(east).await.unwrap().len(), 1);

    set_accepted(east, "False", &second).await;
    eventually_answers(&hub, &host, &[west.address()]).await;
    east.says("httproute-shop", "Ready", "NotAccepted").await;

    edit(3).await;
    set_accepted(east, "True", &second).await;
    steadily_answers(Timer::Watches, &hub, &host, &[west.address()]).await;
    drop(paused);
    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn each_gateway_decides_its_routes_listeners_or_is_named_as_the_obstacle() {
    let (site, hub, _played) = played_site(&[]).await;
    let east = &site.east;
    let mut apart = gateway("apart", "Gateway");
    apart["metadata"]["annotations"][PlayedController::ADDRESS] = json!(fresh_address().unwrap());
    let authority = json!({"group": "", "kind": "ConfigMap", "name": "clients"});
    let clients = json!({"frontend": {"default": {"validation": {"caCertificateRefs": [authority]}}}});
    let mut ending_tls = listener("tls", "TLS", 9443);
    ending_tls["tls"] = json!({"mode": "Terminate", "certificateRefs": [{"name": "default"}]});
    let plain_listeners = json!({"listeners": [listener("http", "HTTP", port::HTTP), ending_tls]});
    for gateway in [
        apart,
        changed(gateway("strict", "Gateway"), json!({"tls": clients})),
        changed(gateway("closed", "ListenerSet"), json!({"allowedListeners": null})),
        changed(gateway("plain", "ListenerSet"), plain_listeners),
    ] {
        opt_in(&site, east, &gateway).await;
    }
    let under = |kind, gateway: &str| changed(route(kind, gateway), json!({"parentRefs": [parent(gateway)]}));

    for (gateway, reason, remedy) in [
        ("apart", "ModeNotSupported", "address"),
        ("strict", "ModeNotSupported", "client certificates"),
        ("closed", "NoListener", "allowedListeners"),
    ] {
        let host = host_of(&create(east, &under(HTTP_ROUTES, gateway)).await);
        east.key(&host).await;
        eventually(&format!("{gateway} is told of {remedy}"), async || {
            let message = east.says(&format!("httproute-{gateway}"), "Ready", reason).await;
            ensure!(message.contains(remedy), "{message}");
            Ok(())
        })
        .await;
        site.withheld(&host, "east", "NotAttached").await;
        assert_eq!(hub.dns().addresses(&host).await.unwrap(), [].into());
    }
    // Such a Gateway would be a way around the check of the clients.
    let strict = east.all(HTTP_ROUTES).get("strict").await.unwrap();
    fails_saying(listener_of(east, &strict).await, "not found");

    for (kind, gateway, expected) in [
        (HTTP_ROUTES, "plain", json!(["HTTPS", 443, "Terminate"])),
        (TLS_ROUTES, "plain", json!(["TLS", 9443, "Terminate"])),
        (TLS_ROUTES, "shared", json!(["TLS", port::HTTPS, "Passthrough"])),
    ] {
        serve(east, &under(kind, gateway)).await;
        let set = listener_of(east, &east.all(kind).get(gateway).await.unwrap()).await.unwrap();
        let own = &set["spec"]["listeners"][0];
        assert_eq!(json!([own["protocol"], own["port"], own["tls"]["mode"]]), expected);
    }

    let host = serve(east, &with(http_route("external"), &[("tls", "external")])).await;
    assert_eq!(parents(&east.all(HTTP_ROUTES).get("external").await.unwrap()).len(), 1);
    assert_eq!(site.objects(CERTIFICATES).find(&host).await.unwrap(), None);
    eventually_answers(&hub, &host, &[east.address()]).await;
}

also_through_an_agent!(a_listener_set_follows_acceptance_and_dns_follows_the_listener_set);
