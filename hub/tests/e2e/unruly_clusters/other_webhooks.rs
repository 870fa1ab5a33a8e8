//! The cluster's other admission webhooks and policies.

use anyhow::ensure;
use axum::{Json, Router, routing::post};
use data_encoding::BASE64;
use fleetgate_local_setup::{
    cluster::AdmissionPolicies,
    resource::{INGRESSES, Resource, items},
};
use serde_json::{Value, json};

use super::{front::Server, record_says};
use crate::fixture::*;

const SUFFIX: &str = ".corp.test";

/// Each path changes an Ingress that has our `tls` entry in its own way, and `/deny` refuses all in `default`.
fn router() -> Router {
    let answer = |decide: fn(&Value) -> Value| {
        post(async move |Json(review): Json<Value>| {
            let mut response = decide(&review["request"]["object"]);
            response["uid"] = review["request"]["uid"].clone();
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        })
    };
    fn suffix(object: &Value, path: &str) -> Value {
        let name = object.pointer(path).and_then(Value::as_str).filter(|name| !name.ends_with(SUFFIX));
        let patch =
            name.map(|name| json!({"op": "replace", "path": path, "value": format!("{name}{SUFFIX}")}));
        let patch = BASE64.encode(json!(Vec::from_iter(patch)).to_string().as_bytes());
        json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
    }
    Router::new()
        .route("/host", answer(|object| suffix(object, "/spec/tls/0/hosts/0")))
        .route("/secret", answer(|object| suffix(object, "/spec/tls/0/secretName")))
        .route("/deny", answer(|object| json!({"allowed": object["metadata"]["namespace"] != "default"})))
}

fn entry(server: &Server, path: &str, reinvocation: &str) -> Value {
    json!({
        "name": format!("{path}.{}.test", reinvocation.to_lowercase()), "reinvocationPolicy": reinvocation,
        "clientConfig": {"url": format!("{}/{path}", server.url), "caBundle": BASE64.encode(server.ca.as_bytes())},
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": ["ingresses"], "operations": ["CREATE", "UPDATE"]}],
    })
}

/// Makes a later webhook change the Ingress named after its path. With `IfNeeded` it also has the last word.
async fn mutate_later(cluster: &Workload, server: &Server, reinvocation: &str) {
    let entries = ["secret", "host"].map(|path| {
        let mut entry = entry(server, path, reinvocation);
        entry["matchConditions"] =
            json!([{"name": "named", "expression": format!("object.metadata.name == '{path}'")}]);
        entry
    });
    cluster.webhooks().create(&json!({"metadata": {"name": "later"}, "webhooks": entries})).await.unwrap();
    eventually("the later webhook is called", async || {
        let answer = cluster.ingresses().post(&ingress("host"), "dryRun=All").await?.success()?;
        ensure!(answer["spec"]["tls"].to_string().contains(SUFFIX), "{answer}");
        Ok(())
    })
    .await;
}

async fn has_our_entry(cluster: &Workload, name: &str, host: &str) {
    let tls = async || Ok(cluster.ingresses().get(name).await?["spec"]["tls"].take());
    eventually_equals(name, json!([{"hosts": [host], "secretName": host}]), tls).await;
}

#[tokio::test]
async fn our_entry_is_put_right_or_else_its_cluster_is_left_out_and_told_why() {
    let ((site, hub), server) = tokio::join!(Site::running(), Server::start(router()));
    tokio::join!(mutate_later(&site.east, &server, "Never"), mutate_later(&site.west, &server, "IfNeeded"));

    for (name, reason) in [("host", "TlsNotServed"), ("secret", "NotAdopted")] {
        let host = site.east.expose(name).await;
        site.west.expose(name).await;

        has_our_entry(&site.east, name, &host).await;
        eventually_answers(&hub, &host, &[site.east.address()]).await;
        site.withheld(&host, "west", reason).await;
        let event = site.west.event_on(name, "NotAdopted").await;
        assert!(event["message"].to_string().contains("another admission webhook"), "{event}");
    }
    let host = host_of(&site.east.ingresses().get("host").await.unwrap());
    record_says(&site, &host, ["Ready", "True"], &format!("west: its tls entry names {host}{SUFFIX}")).await;

    site.west.webhooks().delete("later").await.unwrap();
    has_our_entry(&site.west, "host", &host).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn an_ingress_that_another_webhook_keeps_changing_is_reported_and_not_patched_again() {
    let ((site, hub), server) = tokio::join!(Site::running(), Server::start(router()));
    mutate_later(&site.east, &server, "IfNeeded").await;

    site.east.create(&ingress("secret")).await;

    site.east.event_on("secret", "NotAdopted").await;
    let patches = || {
        let writes = site.east.writes_by(&site.namespace).unwrap();
        writes.iter().filter(|call| call.resource == "ingresses").count()
    };
    steadily(Timer::Retry, "it was patched once", async || {
        ensure!(patches() <= 1, "{} times", patches());
        Ok(())
    })
    .await;
    assert!(hub.process().log().contains("another admission webhook"));
    site.cluster_condition("east", "WritesSucceed", "False").await;
}

/// Makes the cluster refuse every Ingress in `default`, and those with a default backend anywhere.
async fn forbid_the_dry_run(cluster: &Workload) {
    let kind =
        |kind, plural| cluster.objects(Resource::new("admissionregistration.k8s.io/v1", kind, plural), "");
    let rule = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": ["ingresses"], "operations": ["*"]});
    let validations =
        json!([{"expression": "!has(object.spec.defaultBackend) && request.namespace != 'default'"}]);
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    let policies = kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    policies.create(&json!({"metadata": {"name": "strict"}, "spec": spec})).await.unwrap();
    let spec = json!({"policyName": "strict", "validationActions": ["Deny"]});
    let bindings = kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
    bindings.create(&json!({"metadata": {"name": "strict"}, "spec": spec})).await.unwrap();
    is_refused_by(cluster, "strict").await;
}

async fn is_refused_by(cluster: &Workload, name: &str) {
    eventually(&format!("{name} refuses an Ingress"), async || {
        let reply = cluster.objects(INGRESSES, "default").post(&ingress("any"), "dryRun=All").await?;
        ensure!(reply.body["message"].to_string().contains(name), "{reply:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_self_test_judges_our_webhook_whatever_the_cluster_refuses() {
    let mut site = Site::new().await;
    site.own_east(AdmissionPolicies::InForce).await;
    let (hub, ()) = tokio::join!(site.start_hub(&["--manage=*"]), forbid_the_dry_run(&site.east));
    let from = site.east.kubeconfig_file().to_str().unwrap();
    let blames_webhook = async || site.complaints(&hub).await.contains("Webhook in east");

    site.command(&["cluster", "add", "east", "--from", from, "--timeout=40s"]).await.unwrap();

    site.cluster_condition("east", "WebhooksSynced", "True").await;
    assert!(!blames_webhook().await);
    site.cluster_condition("east", "DeploysWithoutHub", "True").await;

    // A mutating webhook whose name comes first refuses before ours is called.
    assert_eq!(items(&site.east.create(&ingress("echo")).await["spec"]["tls"]).len(), 1);
    let server = Server::start(router()).await;
    let earlier = json!({"metadata": {"name": "earlier"}, "webhooks": [entry(&server, "deny", "Never")]});
    site.east.webhooks().create(&earlier).await.unwrap();
    is_refused_by(&site.east, "deny.never.test").await;
    assert!(!blames_webhook().await);

    hub.process().kill();
    assert!(blames_webhook().await, "a refusal is no proof that the webhook works");
}
