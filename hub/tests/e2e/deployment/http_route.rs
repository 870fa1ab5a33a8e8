//! The hub behind a Gateway, with an HTTPRoute in place of its Ingress.

use anyhow::ensure;
use fleetgate_local_setup::{
    Replica, Traefik,
    cluster::Authority,
    gateway_api::{GATEWAYS, GROUP, HTTP_ROUTES},
    net::{Balancer, https, port},
    resource::{CLUSTER_ROLES, INGRESSES, SERVICES, items},
};
use serde_json::{Value, json};

use super::{
    agents::{doctor_says, is_sent_a_key},
    chart::{only, render_with},
    stage::{Pods, assert_never_forbidden, calls_the_webhook, client_config, container, doctor, release},
};
use crate::fixture::*;

fn values() -> Value {
    let parents = json!([{"name": "shared", "namespace": "infra"}]);
    json!({"zone": "a.test", "httpRoute": {"enabled": true, "host": "hub.data.test", "parentRefs": parents}})
}

#[tokio::test]
async fn values_that_the_route_cannot_serve_are_refused_with_the_remedy() {
    for (flag, expected) in [
        ("--set-json=httpRoute.parentRefs=[]", "set httpRoute.parentRefs"),
        ("--set=httpRoute.parentRefs[0].name=", "/httpRoute/parentRefs/0/name"),
        ("--set=httpRoute.host=", "set httpRoute.host to a DNS name"),
        ("--set=httpRoute.host=127.0.0.1", "set httpRoute.host to a DNS name"),
        ("--set=httpRoute.host=*.b.test", "/httpRoute/host"),
        ("--set=httpRoute.host=hub.a.test", "a name outside a.test"),
        ("--set=httpRoute.host=a.test", "a name outside a.test"),
        ("--set=webhook.url=https://other.test", "unset webhook.url"),
        ("--set=webhook.url=https://hub.data.test/hub", "unset webhook.url"),
        ("--set=agents.via=traefik", "set agents.via=service"),
    ] {
        let error = render_with(&values(), &[flag]).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{flag}: {error}");
    }
}

#[tokio::test]
async fn the_route_replaces_the_ingress_and_api_servers_trust_their_own_roots() {
    let annotated = "--set=httpRoute.annotations.team=platform,httpRoute.annotations.mctc-component=other";
    for (flag, url) in [
        ("--api-versions=traefik.io/v1alpha1", "https://hub.data.test"),
        ("--set=ingress.enabled=false,webhook.url=https://hub.data.test:8443", "https://hub.data.test:8443"),
    ] {
        let objects = render_with(&values(), &[annotated, flag]).await.unwrap();

        assert!(
            objects.iter().all(|it| it["kind"] != "Ingress" && it["kind"] != "ServersTransport"),
            "{flag}"
        );
        let annotations = &only(&objects, "HTTPRoute")["metadata"]["annotations"];
        assert_eq!(*annotations, json!({"mctc-component": "webhook", "team": "platform"}));
        let args = items(&container(only(&objects, "Deployment"))["args"]);
        for expected in [&format!("--webhook-url={url}"), "--webhook-ca=system"] {
            assert!(args.contains(&expected.into()), "no {expected} in {args:?}");
        }
    }
}

/// Starts Traefik with the Gateway `infra/shared`, which has not opted in. Gives the CA of its certificate too.
async fn gateway_for(site: &Site, host: &str) -> (Traefik, String) {
    let (control, authority) = (site.control, Authority::new("platform").unwrap());
    let traefik = Traefik::with_gateways(control).await.unwrap();
    control.create_namespace("infra").await.unwrap();
    control.store_certificate("infra", "platform", &authority.server(host).unwrap()).await.unwrap();
    let listener = json!({
        "name": "https", "protocol": "HTTPS", "port": port::HTTPS,
        "tls": {"certificateRefs": [{"name": "platform"}]}, "allowedRoutes": {"namespaces": {"from": "All"}},
    });
    let spec = json!({"gatewayClassName": Traefik::GATEWAY_CLASS, "listeners": [listener]});
    let gateway = json!({"metadata": {"name": "shared"}, "spec": spec});
    control.objects(GATEWAYS, "infra").create(&gateway).await.unwrap();
    control.fleet().proxy().add_host(host, control.address());
    (traefik, authority.pem())
}

/// Traefik cannot reach loopback through a Service, so this points the route at the listener that the Service selects.
async fn back_the_route(site: &Site, traefik: &Traefik, pods: &Pods) {
    let mut rules = site.objects(HTTP_ROUTES).get("fleetgate-webhook").await.unwrap()["spec"]["rules"].take();
    let backend = &mut rules[0]["backendRefs"][0];
    let service = site.objects(SERVICES).get(backend["name"].as_str().unwrap()).await.unwrap();
    let port = items(&service["spec"]["ports"]).iter().find(|port| port["port"] == backend["port"]).unwrap();
    let listener = pods.behind(site, &name(&service), port["name"].as_str().unwrap()).await;
    *backend = traefik.backend("webhook", listener).unwrap();
    site.objects(HTTP_ROUTES).patch("fleetgate-webhook", &json!({"spec": {"rules": rules}})).await.unwrap();
}

#[tokio::test]
async fn a_gateway_carries_admission_calls_and_agents_keep_to_their_service() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    let host = format!("{}.example.test", site.namespace);
    let (traefik, ca) = gateway_for(&site, &host).await;
    let mut values = values();
    values["httpRoute"]["host"] = host.as_str().into();
    values["webhook"] = json!({"ca": ca});
    let file = site.control.fleet().write("values.json", &values.to_string()).unwrap();
    let more = "--set=failurePolicy=fail,manage={*},agents.service.type=LoadBalancer";

    let notes = release(&site, "fleetgate", &["--skip-crds", "-f", file.to_str().unwrap(), more]).await;
    assert!(notes.contains(&format!("https://{host}")) && !notes.contains("Ingress"), "{notes}");
    assert!(site.names(INGRESSES).await.unwrap().is_empty());
    let pods = Pods::without_an_ingress(&site, "fleetgate").await;
    back_the_route(&site, &traefik, &pods).await;

    let (hub, token) = (pods.name_server(), site.token("east").await);
    doctor_says(
        &site,
        hub,
        "failed",
        &["the HTTPRoute fleetgate-webhook has no path", "agents.service.type"],
    )
    .await;
    let balancer = Balancer::start().await.unwrap();
    balancer.add(pods.behind(&site, "fleetgate-agents", "https").await);
    let status = json!({"loadBalancer": {"ingress": [{"ip": balancer.addr().ip()}]}});
    site.objects(SERVICES).patch_status("fleetgate-agents", &status).await.unwrap();
    doctor_says(&site, hub, "warning", &[&format!("https://{},", balancer.addr().ip())]).await;
    let agent = site.agent(&site.east, &format!("https://{}", balancer.addr()), &token).await;
    agent.start().await.unwrap();

    calls_the_webhook(&site.east).await;
    let (url, bundle) = client_config(&site.east).await.unwrap();
    assert!(
        url.starts_with(&format!("https://{host}/clusters/")) && bundle.trim() == ca.trim(),
        "{url} {bundle}"
    );
    is_sent_a_key(&site.east, "pulled").await;

    // The plain port's own 404 names `fleetgate doctor`, so this page shows that the call went no further.
    let client = https::trusting(&ca).unwrap().resolve(&host, (site.control.address(), port::HTTPS).into());
    let report = client.build().unwrap().post(format!("https://{host}:{}/agent/v1/report", port::HTTPS));
    assert_eq!(report.send().await.unwrap().text().await.unwrap(), "404 page not found\n");
    pods.users(&site).iter().for_each(|user| assert_never_forbidden(site.control, user));

    let admin = site.control.kubeconfig_file().to_str().unwrap();
    site.command(&["cluster", "add", "own", "--from", admin]).await.unwrap();
    stays_repairable_without_the_hub(&site, hub).await;
    doctor_asks_for_the_rights_to_routes_only_where_there_are_any(&site, hub).await;
}

async fn stays_repairable_without_the_hub(site: &Site, hub: &Replica) {
    let routes = site.objects(HTTP_ROUTES);
    let mut own = routes.get("fleetgate-webhook").await.unwrap();
    own["metadata"] = json!({"name": own["metadata"]["name"], "annotations": own["metadata"]["annotations"]});
    let other = json!({"metadata": {"name": "other"}, "spec": own["spec"]});

    hub.process().kill();

    fails_saying(routes.create(&other).await, "failed calling webhook");
    routes.delete("fleetgate-webhook").await.unwrap();
    routes.create(&own).await.unwrap();
    hub.start().await.unwrap();
}

async fn doctor_asks_for_the_rights_to_routes_only_where_there_are_any(site: &Site, hub: &Replica) {
    let roles = site.control.objects(CLUSTER_ROLES, "");
    let all = roles.get("fleetgate-workload").await.unwrap()["rules"].take();
    let fewer = Vec::from_iter(items(&all).iter().filter(|rule| rule["apiGroups"][0] != GROUP));
    roles.patch("fleetgate-workload", &json!({"rules": fewer})).await.unwrap();
    let says = async |words: &str| {
        eventually(&format!("doctor says {words}"), async || {
            let check = doctor(site, hub, "RBAC in own").await?;
            ensure!(check.to_string().contains(words), "{check}");
            Ok(())
        })
        .await;
    };

    says("may not get httproutes").await;
    site.control.remove_gateway_api().await.unwrap();
    says("has every right").await;
}
