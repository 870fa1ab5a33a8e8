//! How a route gets its host late, and how it gives it back.

use fleetgate_local_setup::resource::{MANAGED_HOSTS, SECRETS};
use futures::future::join_all;

use super::*;

#[tokio::test]
async fn older_routes_are_adopted_with_no_conflict_and_restored_by_an_opt_out_or_a_detach() {
    let site = Site::with_gateway_api().await;
    let (east, unlisted) = (&site.east, site.east.within(&format!("unlisted-{}", site.namespace)).await);
    for kind in ROUTE_KINDS {
        east.all(kind).apply(&route(kind, "shop")).await.unwrap();
    }
    create(east, &http_route("blog")).await;
    create(&unlisted, &http_route("plain")).await;

    let (hub, _played) =
        start_on(&site, &["--manage=apps-*", "--ingress-classes=other", "--dns-ttl=1s"]).await;

    for kind in ROUTE_KINDS {
        east.says(&format!("{}-shop", kind.kind.to_lowercase()), "Published", "Published").await;
        let before = east.all(kind).get("shop").await.unwrap();
        let again = east.all(kind).apply(&route(kind, "shop")).await.unwrap();
        assert_eq!(
            (&again["spec"], &again["metadata"]["generation"]),
            (&before["spec"], &before["metadata"]["generation"])
        );
        let renamed = changed(route(kind, "shop"), json!({"hostnames": ["new.example.com"]}));
        let renamed = east.all(kind).apply(&renamed).await.unwrap();
        assert_eq!(renamed["spec"]["hostnames"], json!(["new.example.com", host_of(&before)]));
        east.all(kind).apply(&route(kind, "shop")).await.unwrap();
    }
    let plain = unlisted.all(HTTP_ROUTES).get("plain").await.unwrap();
    assert_plain(&plain);
    assert!(is_managed(&unlisted.annotate(HTTP_ROUTES, "plain", "managed", Some("true")).await));

    let blog = host_of(&adopted(east, "blog").await);
    eventually_answers(&hub, &blog, &[east.address()]).await;
    assert_plain(&east.annotate(HTTP_ROUTES, "blog", "managed", Some("false")).await);
    eventually_answers(&hub, &blog, &[]).await;
    east.loses_key(&blog).await;
    eventually_has_listener_objects(east, 3).await;
    opt_in(&site, east, &gateway("second", "Gateway")).await;
    serve(east, &changed(http_route("news"), json!({"parentRefs": [parent("second")]}))).await;

    let from = format!("--from={}", east.kubeconfig_file().display());
    site.command(&["cluster", "detach", "east", &from]).await.unwrap();

    for kind in ROUTE_KINDS {
        east.objects(kind, "").list("").await.unwrap().iter().for_each(assert_plain);
    }
    for kind in [LISTENER_SETS, GATEWAYS, SECRETS, MANAGED_HOSTS] {
        assert_eq!(east.objects(kind, "").list("fleetgate.dev/hub").await.unwrap(), [] as [Value; 0]);
    }
    assert_platform_untouched(&site, east);
}

#[tokio::test]
async fn a_restart_writes_nothing_for_routes_listeners_or_services() {
    let (site, hub, _played) = played_site(&[]).await;
    let east = &site.east;
    opt_in(&site, east, &gateway("second", "Gateway")).await;
    let mut routes = ROUTE_KINDS.map(|kind| route(kind, "shop")).to_vec();
    routes.push(changed(http_route("blog"), json!({"parentRefs": [parent("second")]})));
    let mut hosts = join_all(routes.iter().map(|route| serve(east, route))).await;
    hosts.push(crate::services::deploy(east, &crate::services::load_balancer("db", &[])).await);
    east.says("service-db", "Ready", "Ready").await;
    let clusters: [&Cluster; 2] = [site.control, east];
    let writes = || clusters.map(|cluster| cluster.writes_by(&site.namespace).unwrap());
    // Events and what the probes have found trail the first answer.
    eventually("the hub has finished", async || {
        let before = writes();
        steadily_answers(Timer::Watches, &hub, &hosts[0], &[east.address()]).await;
        ensure!(writes() == before, "it still writes");
        Ok(())
    })
    .await;
    hub.process().stop().await.unwrap();
    let before = writes();
    let watches = || {
        let calls = east.calls_by(&site.namespace).unwrap();
        calls.iter().filter(|call| call.verb == "watch" && call.resource == "httproutes").count()
    };
    let watched = watches();

    hub.start().await.unwrap();

    eventually_equals("\"routes are watched again\"", true, async || Ok(watches() > watched)).await;
    let quiet = clusters.iter().zip(&before);
    join_all(quiet.map(|(cluster, before)| {
        steadily_writes_nothing(Timer::Heartbeat, cluster, &site.namespace, before)
    }))
    .await;
    for host in &hosts {
        assert_eq!(hub.dns().addresses(host).await.unwrap(), [east.address()].into());
    }
}
