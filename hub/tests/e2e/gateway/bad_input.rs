//! Routes that cannot have a host, or not yet.

use super::*;

#[tokio::test]
async fn a_route_with_no_room_or_no_gateway_is_admitted_unchanged_with_the_reason() {
    let (site, hub, _played) = played_site(&[]).await;
    let east = &site.east;
    let names = |count: usize| Vec::from_iter((0..count).map(|number| format!("n{number}.example.com")));
    let gateways = |count: usize| {
        let others = (1..count).map(|number| parent(&format!("other-{number}")));
        Vec::from_iter([parent("shared")].into_iter().chain(others))
    };
    let redirect =
        json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}}]}]);

    for (kind, spec, reason) in [
        (HTTP_ROUTES, json!({"hostnames": names(16)}), "hostnames is full at 16"),
        (GRPC_ROUTES, json!({"hostnames": names(16)}), "hostnames is full at 16"),
        (TLS_ROUTES, json!({"hostnames": names(1024)}), "hostnames is full at 1024"),
        (HTTP_ROUTES, json!({"parentRefs": gateways(32)}), "parentRefs is full at 32"),
        (HTTP_ROUTES, json!({"parentRefs": [{"group": "", "kind": "Service", "name": "echo"}]}), "Gateway"),
        (HTTP_ROUTES, json!({"parentRefs": null}), "Gateway"),
        (HTTP_ROUTES, json!({"rules": redirect}), "redirect"),
    ] {
        let route = changed(route(kind, "odd"), spec);
        let reply = east.all(kind).post(&route, "dryRun=All").await.unwrap();
        assert!(
            reply.status == 201 && reply.warnings.concat().contains(reason),
            "no {reason:?} in {reply:?}"
        );
        assert!(!is_managed(&reply.body), "{reply:?}");
        assert_eq!(reply.body["spec"]["hostnames"], route["spec"]["hostnames"]);
        assert_eq!(parents(&reply.body).len(), parents(&route).len());
        let silenced =
            east.all(kind).post(&with(route, &[("managed", "false")]), "dryRun=All").await.unwrap();
        assert_eq!((silenced.status, silenced.warnings), (201, Vec::new()));
    }

    let nearly_full =
        changed(http_route("full"), json!({"hostnames": names(15), "parentRefs": gateways(31)}));
    serve(east, &nearly_full).await;
    // The route's own entries come first: its author can always fill the lists.
    let full = json!({"spec": {"hostnames": names(16), "parentRefs": gateways(32)}});
    let full = east.all(HTTP_ROUTES).patch("full", &full).await.unwrap();
    assert_eq!((&full["spec"]["hostnames"], parents(&full).len()), (&json!(names(16)), 32));

    let mut second = gateway("second", "ListenerSet");
    second["metadata"]["annotations"][PlayedController::ADDRESS] = json!(site.west.address());
    opt_in(&site, east, &second).await;
    let both = changed(http_route("both"), json!({"parentRefs": [parent("second"), parent("shared")]}));
    let reply = east.all(HTTP_ROUTES).post(&both, "").await.unwrap();
    assert!(reply.warnings.concat().contains("second"), "{reply:?}");
    eventually_answers(&hub, &host_of(&reply.body), &[site.west.address()]).await;
    assert_eq!(listener_of(east, &reply.body).await.unwrap()["spec"]["parentRef"]["name"], "second");
}

#[tokio::test]
async fn a_missing_gateway_mends_itself_and_a_deleted_one_takes_neither_host_nor_key() {
    let site = Site::with_gateway_api().await;
    let (east, shared) = (&site.east, gateway("shared", "ListenerSet"));
    let (hub, _played) = tokio::join!(site.start_hub(&FLAGS), Played::start(east));
    site.register(east).await;
    let shop = with(http_route("shop"), &[("managed", "true")]);

    let reply = east.all(HTTP_ROUTES).post(&shop, "").await.unwrap();

    assert!(reply.warnings.concat().contains("infra/shared"), "{reply:?}");
    assert_plain(&reply.body);
    assert!(east.says("httproute-shop", "Ready", "NoGateway").await.contains("infra/shared"));
    apply_gateway(east, &not_opted_in(shared.clone())).await;
    eventually("the remedy is to opt in", async || {
        let message = east.says("httproute-shop", "Ready", "NoGateway").await;
        ensure!(message.contains("fleetgate.dev/listeners"), "{message}");
        Ok(())
    })
    .await;
    assert_plain(&east.all(HTTP_ROUTES).get("shop").await.unwrap());

    apply_gateway(east, &shared).await;
    let host = host_of(&adopted(east, "shop").await);
    eventually_answers(&hub, &host, &[east.address()]).await;
    let key = east.key(&host).await;
    site.host_ready(&host, "True").await;

    east.objects(GATEWAYS, INFRA).delete("shared").await.unwrap();

    east.says("httproute-shop", "Ready", "NoGateway").await;
    assert_eq!(site.host_ready(&host, "False").await["reason"], "NotAttached");
    assert_eq!(host_of(&east.all(HTTP_ROUTES).patch("shop", &shop).await.unwrap()), host);
    steadily(Timer::Watches, "the route keeps its host and key", async || {
        ensure!(managed_host(&east.all(HTTP_ROUTES).get("shop").await?)? == host, "it has another host");
        ensure!(east.secrets().get(&host).await? == key, "it has another key");
        Ok(())
    })
    .await;

    apply_gateway(east, &shared).await;
    east.says("httproute-shop", "Ready", "Ready").await;
    eventually_answers(&hub, &host, &[east.address()]).await;
}

#[tokio::test]
async fn a_tenants_hundred_gateways_do_not_crowd_out_the_platforms_also_for_another_instance() {
    let site = Site::with_gateway_api().await;
    let east = &site.east;
    let tenants = Vec::from_iter((0..100).map(|number| {
        changed(gateway(&format!("own-{number}"), "Gateway"), json!({"gatewayClassName": "other"}))
    }));
    futures::future::join_all(tenants.iter().map(|gateway| create(east, gateway))).await;

    let (hub, _played) = start_on(&site, &[&FLAGS[..], &["--instance=blue"]].concat()).await;

    let status = site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap()["status"].take();
    assert_eq!(status["gateways"].as_object().unwrap().len(), 100);
    let stored = create(east, &http_route("shop")).await;
    assert!(added_parent(&stored)["name"].as_str().unwrap().ends_with("-blue"), "{stored}");
    east.says("httproute-shop-blue", "Ready", "Ready").await;
    eventually_answers(&hub, &host_of(&stored), &[east.address()]).await;
}
