//! What a FleetWebhook puts into clusters.

use fleetgate_local_setup::{
    Replica, Traefik,
    cluster::Authority,
    net::fresh_address,
    resource::{INGRESSES, Resource, SECRETS, VALIDATING_WEBHOOKS},
};
use serde_json::{Value, json};

use super::{FLEET_WEBHOOKS, message, mixed_fleet, policy_server::*, reason, sample};
use crate::fixture::*;

#[tokio::test]
async fn a_third_partys_server_judges_objects_in_the_selected_clusters_only() {
    let (site, _hub, _agent) = mixed_fleet().await;
    let server = PolicyServer::start(&site).await;
    let mut webhook = fleet_webhook(&server.endpoint());
    webhook["spec"]["mutating"] = json!([entry("/stamp", "plain")]);
    webhook["spec"]["clusterSelector"] = json!({"matchLabels": {"policy": "on"}});
    site.label("east", json!({"policy": "on"})).await;
    site.objects(FLEET_WEBHOOKS).create(&webhook).await.unwrap();

    for (inside, outside) in [(&site.east, &site.west), (&site.west, &site.east)] {
        site.label(inside.name(), json!({"policy": "on"})).await;
        site.label(outside.name(), json!({"policy": null})).await;

        rejects(inside, "bad", true).await;
        let stamp = async || Ok(try_map(inside, "default", "plain").await?["data"].take());
        eventually_equals("the stamp", json!({"stamped": "yes"}), stamp).await;
        rejects(outside, "bad", false).await;
        eventually_equals("the mutating half", None, async || outside.webhooks().find(DELIVERED).await).await;
        let status = reason(&site, FLEET_WEBHOOKS, "policy", "RolledOut").await;
        assert_eq!([&status["selected"], &status["updated"], &status["failed"]], [1, 1, 0]);
    }

    site.objects(FLEET_WEBHOOKS).delete("policy").await.unwrap();
    rejects(&site.west, "bad", false).await;
    site.west.webhooks().get("fleetgate").await.unwrap();
}

#[tokio::test]
async fn drift_is_repaired_the_ca_is_kept_current_and_what_aks_appends_causes_no_write() {
    let (site, _hub, _agent) = mixed_fleet().await;
    let server = PolicyServer::start(&site).await;
    site.objects(FLEET_WEBHOOKS).create(&fleet_webhook(&server.endpoint())).await.unwrap();
    reason(&site, FLEET_WEBHOOKS, "policy", "RolledOut").await;

    server.change_ca(&site).await;

    let ca = site.objects(SECRETS).get("policy-ca").await.unwrap()["data"]["ca.crt"].take();
    let check = async |cluster: &Workload, user: &str| {
        let configurations = cluster.objects(VALIDATING_WEBHOOKS, "");
        let current = async || Ok(configurations.get(DELIVERED).await?["webhooks"].take());
        let bundle = async || Ok(current().await?[0]["clientConfig"]["caBundle"].take());
        eventually_equals("the caBundle", ca.clone(), bundle).await;
        rejects(cluster, "bad", true).await;
        let wanted = current().await.unwrap();
        let mut edited = wanted.clone();
        edited[0]["failurePolicy"] = "Ignore".into();
        configurations.patch(DELIVERED, &json!({"webhooks": edited})).await.unwrap();
        eventually_equals("the edited configuration", wanted.clone(), current).await;
        configurations.delete(DELIVERED).await.unwrap();
        eventually_equals("the deleted configuration", wanted.clone(), current).await;

        let mut appended = wanted;
        let expressions = appended[0]["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
        expressions.push(json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}));
        configurations.patch(DELIVERED, &json!({"webhooks": appended})).await.unwrap();
        steadily_writes_nothing(Timer::Watches, cluster, user, &cluster.writes_by(user).unwrap()).await;
        assert_eq!(current().await.unwrap(), appended);
    };
    tokio::join!(check(&site.east, AGENT_USER), check(&site.west, &site.namespace));
}

#[tokio::test]
async fn a_dead_fail_closed_webhook_on_everything_locks_out_nothing_that_would_remove_it() {
    let (site, _hub, _agent) = mixed_fleet().await;
    let server = PolicyServer::start(&site).await;
    let mut webhook = fleet_webhook(&server.endpoint());
    let everything =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]});
    webhook["spec"]["validating"] =
        json!([{"name": "all.policy.test", "path": "/validate", "rules": [everything]}]);
    for cluster in [&site.east, &site.west] {
        cluster.create_namespace(&site.namespace).await.unwrap();
    }
    site.objects(FLEET_WEBHOOKS).create(&webhook).await.unwrap();
    tokio::join!(rejects(&site.east, "any", true), rejects(&site.west, "any", true));

    server.stop();
    let is_dead = "failed calling webhook \"all.policy.test\"";

    try_map(&site.east, AGENT_NAMESPACE, "any").await.unwrap();
    for cluster in [&site.east, &site.west] {
        fails_saying(try_map(cluster, "default", "any").await, is_dead);
        for namespace in ["kube-system", "kube-node-lease"] {
            try_map(cluster, namespace, "any").await.unwrap();
        }
        admits_nodes_and_logins(cluster).await;
        // Only in the hub's own cluster is that the hub's namespace.
        fails_saying(try_map(cluster, &site.namespace, "any").await, is_dead);
    }
    site.objects(FLEET_WEBHOOKS).delete("policy").await.unwrap();
    tokio::join!(rejects(&site.east, "any", false), rejects(&site.west, "any", false));
}

async fn admits_nodes_and_logins(cluster: &Workload) {
    let request = rcgen::CertificateParams::default().serialize_request(&rcgen::KeyPair::generate().unwrap());
    let request = data_encoding::BASE64.encode(request.unwrap().pem().unwrap().as_bytes());
    let signing = json!({"request": request, "signerName": "policy.test/signer", "usages": ["client auth"]});
    let access = json!({"user": "someone", "resourceAttributes": {"verb": "get"}});
    for (version, kind, plural, spec) in [
        ("v1", "Node", "nodes", json!({})),
        ("authentication.k8s.io/v1", "TokenReview", "tokenreviews", json!({"token": "none"})),
        ("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", access),
        ("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", signing),
    ] {
        let metadata = if kind.ends_with("Review") { json!({}) } else { json!({"name": "node"}) };
        let (objects, object) = (
            cluster.objects(Resource::new(version, kind, plural), ""),
            json!({"metadata": metadata, "spec": spec}),
        );
        objects.post(&object, "dryRun=All").await.unwrap().success().unwrap();
    }
}

#[tokio::test]
async fn a_webhook_that_names_nodes_is_refused_with_the_reason_unless_it_fails_open() {
    let (site, _hub) = Site::running().await;
    let server = PolicyServer::start(&site).await;
    let mut webhook = fleet_webhook(&server.endpoint());
    webhook["spec"]["validating"][0]["rules"][0]["resources"] = json!(["configmaps", "nodes/status"]);
    site.objects(FLEET_WEBHOOKS).apply(&webhook).await.unwrap();

    let status = reason(&site, FLEET_WEBHOOKS, "policy", "Invalid").await;
    assert!(message(&status).contains("fails closed on nodes"), "{status}");
    assert_eq!(delivered(&site.east).await.unwrap(), None);

    webhook["spec"]["validating"][0]["failurePolicy"] = "Ignore".into();
    site.objects(FLEET_WEBHOOKS).apply(&webhook).await.unwrap();
    rejects(&site.east, "bad", true).await;
}

/// A hub that reaches Ingresses as API servers do, with the policy server as the Service `echo`.
async fn hub_beside_a_backend(site: &Site) -> Replica {
    let proxy = site.control.fleet().proxy();
    let hub = site.replica(&site.access(site.control), &[]);
    let direct = format!("{},{}", site.control.address(), site.west.address());
    hub.process().configure(|command| command.env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", direct));
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    site.register(&site.west).await;
    let listener = tokio::net::TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
    site.control.back_service(&site.namespace, "echo", "http", listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, router()).into_future());
    hub
}

#[tokio::test]
async fn an_ingress_is_an_endpoint_by_its_managed_host_across_a_rotation_of_the_hubs_ca() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    let _traefik = Traefik::start(site.control).await.unwrap();
    let hub = hub_beside_a_backend(&site).await;
    site.control.fleet().proxy().delegate(&site.zone, hub.dns());
    site.register(site.control).await;
    let ingress = site.objects(INGRESSES).create(&annotated("policy", "fleetgate.dev/host", "policy")).await;
    let host = host_of(&ingress.unwrap());

    site.objects(FLEET_WEBHOOKS).create(&fleet_webhook(&json!({"ingress": "policy"}))).await.unwrap();

    rejects(&site.west, "bad", true).await;
    let config =
        async || Ok(delivered(&site.west).await?.unwrap_or_default()["webhooks"][0]["clientConfig"].take());
    assert_eq!(config().await.unwrap()["url"], format!("https://{host}/validate"));
    let old = site.ca().await;
    site.command(&["ca", "rotate", "--now"]).await.unwrap();
    eventually_equals("\"the new CA signs\"", true, async || Ok(site.ca().await != old)).await;
    let new = data_encoding::BASE64.encode(site.ca().await.as_bytes());
    eventually_equals("the caBundle", new, async || config().await.map(|mut it| it["caBundle"].take())).await;
    rejects(&site.west, "bad", true).await;
}

#[tokio::test]
async fn an_ingress_is_an_endpoint_by_its_tls_host_and_its_secrets_ca() {
    let site = Site::new().await;
    site.control_traefik().await;
    let (proxy, host) = (site.control.fleet().proxy(), format!("policy.{}.test", site.namespace));
    proxy.add_host(&host, site.control.address());
    let _hub = hub_beside_a_backend(&site).await;
    site.objects(FLEET_WEBHOOKS).create(&fleet_webhook(&json!({"ingress": "policy"}))).await.unwrap();
    let status = reason(&site, FLEET_WEBHOOKS, "policy", "Invalid").await;
    assert!(message(&status).contains("no Ingress policy"), "{status}");

    let authority = Authority::new("policy").unwrap();
    let identity = authority.server(&host).unwrap();
    let data = json!({"tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": authority.pem()});
    site.objects(SECRETS)
        .create(&json!({"metadata": {"name": "policy-tls"}, "stringData": data}))
        .await
        .unwrap();
    let mut ingress = with_rules("policy", &[rule(&host, &["/"])]);
    ingress["spec"]["tls"] = json!([{"hosts": [host], "secretName": "policy-tls"}]);
    site.objects(INGRESSES).create(&ingress).await.unwrap();

    rejects(&site.west, "bad", true).await;
    let url = delivered(&site.west).await.unwrap().unwrap()["webhooks"][0]["clientConfig"]["url"].take();
    assert_eq!(url, format!("https://{host}/validate"));
}

#[tokio::test]
async fn the_sample_rejects_pods_in_its_canary_while_it_soaks() {
    let (site, _hub) = Site::running().await;
    let server = PolicyServer::start(&site).await;
    site.label("east", json!({"policy": "enforced", "env": "staging"})).await;
    site.label("west", json!({"policy": "enforced"})).await;
    let mut webhook = sample("fleet-webhook.yaml");
    webhook["spec"]["endpoint"]["url"] = server.endpoint()["url"].take();

    site.objects(FLEET_WEBHOOKS).apply(&webhook).await.unwrap();

    let status = reason(&site, FLEET_WEBHOOKS, "pod-policy", "Soaking").await;
    assert_eq!([&status["selected"], &status["updated"]], [2, 1]);
    site.east.service_account(&site.east.namespace, "default").await.unwrap();
    let pods = site.east.objects(Resource::new("v1", "Pod", "pods"), &site.east.namespace);
    let pod = json!({"metadata": {"name": "pod"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    eventually("the Pod is rejected", async || {
        let reply = pods.post(&pod, "dryRun=All").await?;
        anyhow::ensure!(reply.body.to_string().contains("against policy"), "{reply:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_api_server_refuses_an_invalid_fleet_webhook() {
    let site = Site::new().await;
    let with = |field: &str, value: Value| {
        let mut entry = entry("/validate", "bad");
        entry[field] = value;
        json!({"validating": [entry]})
    };
    for (change, expected) in [
        (json!({"endpoint": {"ingress": "too"}}), "either ingress or url"),
        (json!({"endpoint": {"url": null}}), "either ingress or url"),
        (json!({"endpoint": {"url": "http://policy.test"}}), "only https"),
        (json!({"validating": null}), "at least one webhook"),
        (json!({"validating": [entry("/a", "a"), entry("/b", "b")]}), "names must differ"),
        (with("name", json!("short")), "validating[0].name"),
        (with("path", json!("relative")), "validating[0].path"),
        (with("timeoutSeconds", json!(31)), "timeoutSeconds"),
        (with("reinvocationPolicy", json!("Never")), "only mutating"),
        (json!({"rollout": {"soak": "soon"}}), "rollout.soak"),
        (json!({"rollout": {"maxParallel": 0}}), "maxParallel"),
        (json!({"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "need values"),
    ] {
        let mut webhook = fleet_webhook(&json!({"url": "https://policy.test"}));
        json_patch::merge(&mut webhook["spec"], &change);

        let error = site.objects(FLEET_WEBHOOKS).create(&webhook).await.unwrap_err().to_string();

        assert!(error.starts_with("422") && error.contains(expected), "{change}: {error}");
    }
}
