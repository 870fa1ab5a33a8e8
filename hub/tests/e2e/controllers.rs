//! Ingress controllers that do not serve a `tls` entry without hosts. None of them runs here: an
//! IngressClass names each, and the tests write the status as it would.

use anyhow::{Context, ensure};
use fleetgate_local_setup::{
    Echo, Traefik,
    net::{fresh_address, https},
    resource::{CLUSTER_ROLES, SECRETS, WORKLOAD_CLUSTERS, items},
};
use serde_json::{Value, json};

use crate::fixture::*;

const ISSUER: &str = "cert-manager.io/cluster-issuer";
const CUSTOM_HOST: &str = "www.customer.test";
const CONTOUR: &str = "projectcontour.io/ingress-controller";

/// Creates a class for the controller, and in it an Ingress for cert-manager at the cluster's address.
async fn expose_under(cluster: &Workload, name: &str, controller: &str) -> String {
    create_class(cluster, name, controller).await;
    let mut manifest = annotated(name, ISSUER, "letsencrypt");
    manifest["metadata"]["annotations"]["example.com/allowed-sources"] = "127.0.0.0/8".into();
    manifest["spec"]["ingressClassName"] = name.into();
    cluster.expose_ingress(&manifest).await
}

async fn companions(cluster: &Workload) -> anyhow::Result<Vec<Value>> {
    cluster.ingresses().list("fleetgate.dev/component=companion").await
}

async fn companion(cluster: &Workload, host: &str) -> Value {
    eventually("there is a second Ingress", async || {
        companions(cluster).await?.into_iter().find(|it| rule_hosts(it) == [host]).context("there is none")
    })
    .await
}

async fn has_companions(cluster: &Workload, count: usize) {
    eventually_equals("the second Ingresses", count, async || Ok(companions(cluster).await?.len())).await;
}

#[tokio::test]
async fn a_second_ingress_names_the_host_follows_the_first_and_goes_when_it_is_not_needed() {
    let (site, hub) = Site::running().await;
    let east = &site.east;
    for (name, controller) in [("nginx", "k8s.io/ingress-nginx"), ("odd", "example.com/unknown")] {
        eventually_answers(&hub, &expose_under(east, name, controller).await, &[east.address()]).await;
    }
    expose_under(east, "haproxy", "haproxy-ingress.github.io/controller").await;

    let host = expose_under(east, "shop", CONTOUR).await;

    eventually_answers(&hub, &host, &[east.address()]).await;
    has_companions(east, 2).await;
    let (first, second) = (east.ingresses().get("shop").await.unwrap(), companion(east, &host).await);
    assert_eq!(first["spec"]["tls"], json!([{"secretName": host}]));
    let tls = json!([{"hosts": [host], "secretName": host}]);
    assert_eq!(
        second["spec"],
        json!({"ingressClassName": "shop", "rules": [rule(&host, &["/"])], "tls": tls})
    );
    let annotations = &second["metadata"]["annotations"];
    assert!(annotations[ISSUER].is_null() && annotations["example.com/allowed-sources"] == "127.0.0.0/8");
    assert_eq!(second["metadata"]["ownerReferences"][0]["uid"], first["metadata"]["uid"]);

    east.ingresses().delete(&name(&second)).await.unwrap();
    east.ingresses().patch("shop", &json!({"spec": {"rules": [rule(OWN_HOST, &["/new"])]}})).await.unwrap();
    let rules = async || Ok(companion(east, &host).await["spec"]["rules"].take());
    eventually_equals("its rules", json!([rule(&host, &["/new"])]), rules).await;
    east.ingresses()
        .patch(&name(&second), &json!({"spec": {"rules": [rule(&host, &["/edited"])]}}))
        .await
        .unwrap();
    eventually_equals("its rules", json!([rule(&host, &["/new"])]), rules).await;

    east.ingresses().patch("shop", &json!({"metadata": {"annotations": {ISSUER: null}}})).await.unwrap();
    has_companions(east, 1).await;
    east.ingresses().delete("haproxy").await.unwrap();
    has_companions(east, 0).await;
    eventually_answers(&hub, &host, &[east.address()]).await;
}

#[tokio::test]
async fn a_real_controller_serves_the_host_from_the_second_ingress_which_a_restart_keeps_and_a_detach_removes()
 {
    let (site, hub) = Site::running().await;
    let host = expose_under(&site.east, "shop", CONTOUR).await;
    site.host_ready(&host, "True").await;
    site.east.settled("shop").await;
    let (mut second, writes) =
        (companion(&site.east, &host).await, site.east.writes_by(&site.namespace).unwrap());
    restart(&hub).await;
    steadily_writes_nothing(Timer::Retry, &site.east, &site.namespace, &writes).await;

    // Traefik ignores the first Ingress, which is of another's class, and is given a copy of the second.
    second["spec"]["ingressClassName"].take();
    let metadata = json!({"name": "copy", "annotations": {"fleetgate.dev/managed": "false"}});
    site.east.create(&json!({"metadata": metadata, "spec": second["spec"]})).await;
    let _echo = Echo::start(&site.east, &site.east.namespace).await.unwrap();
    let (_traefik, ca) = (Traefik::start(&site.east).await.unwrap(), site.ca().await);
    eventually("it is served", async || https::fetch(&host, "/", site.east.address(), &ca).await).await;

    site.objects(SECRETS).delete("east").await.unwrap();
    has_companions(&site.east, 0).await;
}

#[tokio::test]
async fn under_cilium_the_second_ingresss_own_address_is_published() {
    let (site, hub) = Site::running().await;
    let host = expose_under(&site.east, "shop", "cilium.io/ingress-controller").await;
    let (second, dedicated) = (companion(&site.east, &host).await, fresh_address().unwrap());
    site.withheld(&host, "east", "TlsNotServed").await;
    eventually_answers(&hub, &host, &[]).await;

    site.east.set_addresses(&name(&second), &[dedicated]).await;

    eventually_answers(&hub, &host, &[dedicated]).await;

    // A custom host's clients come to that address too.
    let own_tls = json!({"hosts": [CUSTOM_HOST], "secretName": "own"});
    let spec = json!({"rules": [rule(CUSTOM_HOST, &["/"])], "tls": [own_tls]});
    let listing =
        json!({"metadata": {"annotations": {"fleetgate.dev/custom-hosts": CUSTOM_HOST}}, "spec": spec});
    site.east.ingresses().patch("shop", &listing).await.unwrap();
    eventually("the second Ingress serves it", async || {
        let second = site.east.ingresses().get(&name(&second)).await?;
        ensure!(
            rule_hosts(&second) == [CUSTOM_HOST, &host] && second["spec"]["tls"][1] == own_tls,
            "{second}"
        );
        Ok(())
    })
    .await;
    steadily_answers(Timer::Lookup, &hub, &host, &[dedicated]).await;
}

#[tokio::test]
async fn where_no_second_ingress_helps_the_cluster_is_left_out_with_the_remedy() {
    let (site, hub) = Site::running().await;
    expose_under(&site.west, "router", "traefik.io/ingress-controller").await;
    let host = expose_under(&site.east, "router", "openshift.io/ingress-to-route").await;

    let reason = site.withheld(&host, "east", "TlsNotServed").await;
    assert!(reason.contains("OpenShift") && reason.contains("a Certificate"), "{reason}");
    site.east.event_on("router", "TlsNotServed").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    let complaints = site.complaints(&hub).await;
    assert!(complaints.contains(&format!("Host {host} in east")), "{complaints}");
    has_companions(&site.east, 0).await;

    site.east
        .ingresses()
        .patch("router", &json!({"metadata": {"annotations": {ISSUER: null}}}))
        .await
        .unwrap();
    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn an_account_without_the_new_rights_keeps_serving_says_what_it_lacks_and_mends_itself() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let agent = site.start_agent(&site.east).await;
    let roles = site.east.objects(CLUSTER_ROLES, "");
    let all = roles.get("fleetgate-agent").await.unwrap()["rules"].take();
    let mut without_create = all.clone();
    without_create[1]["verbs"] = json!(["get", "list", "watch", "patch"]);
    let without_classes: Vec<&Value> =
        items(&without_create).iter().filter(|rule| rule["resources"][0] != "ingressclasses").collect();
    agent.process().stop().await.unwrap();
    // An account of 0.1.0 may create Ingresses only where it makes its dry run.
    let (name, account) = (&site.namespace, format!("--serviceaccount={AGENT_NAMESPACE}:fleetgate-agent"));
    let role = ["-n=default", "create", "role", name, "--verb=create", "--resource=ingresses"];
    let binding = ["-n=default", "create", "rolebinding", name, "--role", name, &account];
    site.east.kubectl(&role, "").await.unwrap();
    site.east.kubectl(&binding, "").await.unwrap();
    roles.patch("fleetgate-agent", &json!({"rules": without_classes})).await.unwrap();
    agent.start().await.unwrap();

    let host = expose_under(&site.east, "shop", CONTOUR).await;

    let off = site.cluster_condition("east", "FeaturesAvailable", "False").await;
    assert!(off["message"].to_string().contains("ingressclasses"), "{off}");
    site.host_ready(&host, "True").await;
    let account = site.east.service_account(AGENT_NAMESPACE, "fleetgate-agent").await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, account.yaml()).unwrap();
    let plan = site.command(&["plan", "--from", file.path().to_str().unwrap()]).await.unwrap();
    assert!(plan.contains("may not list ingressclasses"), "{plan}");

    roles.patch("fleetgate-agent", &json!({"rules": without_create})).await.unwrap();
    eventually("the record says why", async || {
        let ready = site.host_ready(&host, "False").await;
        ensure!(
            ready["reason"] == "TlsNotServed" && ready["message"].to_string().contains("forbidden"),
            "{ready}"
        );
        Ok(())
    })
    .await;
    steadily_answers(Timer::Retry, &hub, &host, &[site.east.address()]).await;

    roles.patch("fleetgate-agent", &json!({"rules": all})).await.unwrap();
    site.host_ready(&host, "True").await;
    companion(&site.east, &host).await;
    let cluster = site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap();
    let conditions = items(&cluster["status"]["conditions"]);
    assert!(conditions.iter().all(|it| it["type"] != "FeaturesAvailable"), "{conditions:?}");
    assert_eq!(cluster["status"]["agentVersion"], env!("CARGO_PKG_VERSION"));
    let status = site.command(&["status"]).await.unwrap();
    assert!(status.contains(concat!("agent ", env!("CARGO_PKG_VERSION"))), "{status}");
}

also_through_an_agent!(a_second_ingress_names_the_host_follows_the_first_and_goes_when_it_is_not_needed);
