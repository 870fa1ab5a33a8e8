//! Deploys of routes while no replica answers.

use fleetgate_local_setup::cluster::AdmissionPolicies;

use super::*;

#[tokio::test]
async fn a_plain_route_is_deployed_with_no_hub_where_the_policy_runs_and_is_held_elsewhere() {
    let mut site = Site::with_gateway_api().await;
    site.own_east(AdmissionPolicies::InForce).await;
    tokio::try_join!(site.east.install_managed_hosts(), site.east.install_gateway_api()).unwrap();
    let (east, west) = (&site.east, &site.west);
    let ((hub, _east_controller), _west_controller) =
        tokio::join!(start_on(&site, &FLAGS), Played::start(west));
    site.register(west).await;
    opt_in(&site, west, &gateway("shared", "ListenerSet")).await;
    site.cluster_condition("east", "DeploysWithoutHub", "True").await;
    let deploy = async |route: &Value| {
        let mode = format!("--server-side={}", name(route) != "client");
        east.kubectl(&["apply", "-f", "-", "-n", &east.namespace, &mode], &route.to_string()).await.unwrap();
        east.all(kind_of(route)).get(&name(route)).await.unwrap()
    };
    let mut routes = ROUTE_KINDS.map(|kind| route(kind, "server")).to_vec();
    routes.extend([http_route("client"), changed(http_route("hostless"), json!({"hostnames": null}))]);
    let mut first = Vec::new();
    for route in &routes {
        first.push(deploy(route).await);
    }
    for stored in &first {
        eventually_answers(&hub, &host_of(stored), &[east.address()]).await;
    }
    // An API server reads new CRDs' schemas every 5 s, and until then refuses the updates that a policy matches.
    for kind in ROUTE_KINDS {
        let dry_run = ["apply", "-f", "-", "-n", &east.namespace, "--server-side", "--dry-run=server"];
        let manifest = route(kind, "server").to_string();
        eventually("the policy can run for the kind", async || east.kubectl(&dry_run, &manifest).await).await;
    }
    west.all(HTTP_ROUTES).apply(&http_route("held")).await.unwrap();
    create(west, &with(http_route("protected"), &[("protect", "true")])).await;

    hub.process().kill();

    let green = json!({"rules": [{"backendRefs": [{"name": "echo", "port": 10}]}]});
    for (route, first) in routes.iter().zip(&first) {
        let again = deploy(route).await;
        assert_eq!((&again["spec"], &again["metadata"]["generation"]), (&first["spec"], &json!(1)));
        let edited = deploy(&changed(route.clone(), green.clone())).await;
        assert_eq!(edited["spec"]["rules"][0]["backendRefs"][0]["port"], 10);
        assert_eq!(
            (&edited["spec"]["hostnames"], parents(&edited)),
            (&first["spec"]["hostnames"], parents(first))
        );
    }
    assert_plain(&deploy(&http_route("new")).await);
    assert_held_by("keep.gateway", west.all(HTTP_ROUTES).apply(&http_route("held")).await);
    assert_held_by("protect.others", west.all(HTTP_ROUTES).delete("protected").await);
    west.all(HTTP_ROUTES).delete("held").await.unwrap();

    hub.start().await.unwrap();

    eventually_answers(&hub, &host_of(&adopted(east, "new").await), &[east.address()]).await;
    for first in &first {
        eventually_answers(&hub, &host_of(first), &[east.address()]).await;
        // What the policy has carried is still the hub's to take back.
        let released = east.annotate(kind_of(first), &name(first), "managed", Some("false")).await;
        assert!(
            parents(&released).len() == 1 && !released["spec"].to_string().contains(&site.zone),
            "{released}"
        );
    }
}
