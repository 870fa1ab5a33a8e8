//! What the chart renders, and what it refuses.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use fleetgate_local_setup::{kind::source, resource::items, run, tools::Tool};
use serde_json::{Value, json};

use super::stage::container;
use crate::fixture::{fails_saying, fleetgate_on};

async fn render(values: &Value) -> Result<Vec<Value>> {
    render_with(values, &[]).await
}

pub(crate) async fn render_with(values: &Value, flags: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&template(values, flags).await?)?)
}

/// What `helm template` prints.
pub(crate) async fn template(values: &Value, flags: &[&str]) -> Result<String> {
    let mut helm = Command::new(Tool::Helm.path().await?);
    helm.args(["template", "fleetgate", &source("manifests/chart"), "--kube-version=1.30.0", "--values=-"]);
    helm.args(flags);
    run(helm, &values.to_string()).await
}

pub(super) fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found: Vec<_> = objects.iter().filter(|object| object["kind"] == kind).collect();
    assert_eq!(found.len(), 1, "{kind}");
    found[0]
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    for (values, expected) in [
        (json!({}), "set zone"),
        (json!({"zone": "https://apps.test"}), "/zone"),
        (json!({"zone": "a.".repeat(91) + "a"}), "/zone"),
        (json!({"zone": "a.test", "replica": 3}), "replica"),
        (json!({"zone": "a.test", "logFormat": "yaml"}), "/logFormat"),
        (json!({"zone": "a.test", "monitoring": {"interval": "30"}}), "/monitoring/interval"),
        (json!({"zone": "a.test", "failurePolicy": "open"}), "/failurePolicy"),
        (json!({"zone": "a.test", "issuer": "letsencrypt"}), "/issuer"),
        (json!({"zone": "a.test", "instance": "My.Hub"}), "/instance"),
        (json!({"zone": "a.test", "ingress": {"enabled": false}}), "set webhook.url"),
        (json!({"zone": "a.test", "agents": {"via": "contour"}}), "/agents/via"),
        (
            json!({"zone": "a.test", "agents": {"via": "traefik"}, "ingress": {"enabled": false}, "webhook": {"url": "https://hub.test"}}),
            "needs ingress.enabled",
        ),
        (
            json!({"zone": "a.test", "dns": {"transfer": {"notify": ["127.0.0.1:53"]}}}),
            "needs dns.transfer.keySecret",
        ),
        (json!({"zone": "a.test", "ingress": {"host": "hub.test"}}), "ingress.secretName"),
    ] {
        let error = render(&values).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{values}: {error}");
    }
}

#[tokio::test]
async fn by_default_two_replicas_have_a_budget_and_no_right_outside_their_namespace() {
    let objects = render(&json!({"zone": "a.test"})).await.unwrap();

    let deployment = &only(&objects, "Deployment")["spec"];
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(only(&objects, "PodDisruptionBudget")["spec"]["selector"], deployment["selector"]);
    assert!(objects.iter().all(|object| object["metadata"]["namespace"] == "default"), "{objects:?}");
}

#[tokio::test]
async fn the_grace_period_outlasts_the_shutdown_delay() {
    for (delay, seconds) in [("", 30), ("5s", 30), ("090s", 100), ("1m30s500ms", 101), ("1h", 3610)] {
        let objects = render(&json!({"zone": "a.test", "shutdownDelay": delay})).await.unwrap();
        let pod = &only(&objects, "Deployment")["spec"]["template"]["spec"];
        assert_eq!(pod["terminationGracePeriodSeconds"], seconds, "{delay}");
    }
}

#[tokio::test]
async fn the_hubs_own_cluster_gets_the_rights_of_the_shipped_workload_account() {
    let rendered = render(&json!({"zone": "a.test", "ownCluster": {"enabled": true}})).await.unwrap();
    let shipped = fs::read_to_string(source("manifests/workload/rbac.yaml")).unwrap();
    let shipped: Vec<Value> = serde_saphyr::from_multiple(&shipped).unwrap();

    let view = fs::read_to_string(source("manifests/workload/managed-hosts.yaml")).unwrap();
    let view: Vec<Value> = serde_saphyr::from_multiple(&view).unwrap();

    for role in [only(&shipped, "ClusterRole"), only(&view, "ClusterRole")] {
        assert!(
            rendered.iter().any(|it| it["kind"] == role["kind"] && it["rules"] == role["rules"]),
            "{role}"
        );
    }
}

#[tokio::test]
async fn an_issuer_gets_its_flags_its_roots_and_only_its_own_rights() {
    let acme = json!({"directory": "https://127.0.0.1/dir", "email": "ops@a.test", "ca": "-----BEGIN CERTIFICATE-----"});
    let objects = render(&json!({"zone": "a.test", "issuer": "acme", "acme": acme})).await.unwrap();
    let container = container(only(&objects, "Deployment"));
    let roots = format!("--acme-ca={}/ca.crt", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    for flag in ["--issuer=acme", "--acme-directory=https://127.0.0.1/dir", "--acme-email=ops@a.test", &roots]
    {
        assert!(items(&container["args"]).contains(&flag.into()), "{flag}");
    }
    assert_eq!(only(&objects, "ConfigMap")["data"]["ca.crt"], acme["ca"]);
    let on_certificates = |objects: &[serde_json::Value]| {
        let role = objects.iter().find(|it| it["kind"] == "Role" && it["metadata"]["name"] == "fleetgate");
        let rules = items(&role.unwrap()["rules"]).iter();
        rules
            .filter(|rule| rule["apiGroups"] == json!(["cert-manager.io"]))
            .map(|rule| rule["verbs"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(on_certificates(&objects), [json!(["list", "delete"])], "only to take hosts back");

    let objects = render(&json!({"zone": "a.test", "issuer": "ClusterIssuer/corp"})).await.unwrap();
    assert_eq!(on_certificates(&objects)[0], json!(["get", "create", "patch", "delete"]));
    assert_eq!(only(&objects, "ClusterRole")["rules"][0]["resourceNames"], json!(["corp"]));

    let objects = render(&json!({"zone": "a.test", "issuer": "OriginCA.example.test/corp"})).await.unwrap();
    assert_eq!(on_certificates(&objects)[0], json!(["get", "create", "patch", "delete"]));
}

#[tokio::test]
async fn the_key_for_external_account_binding_comes_from_a_secret() {
    let acme = json!({"eab": {"keyID": "id", "keySecret": "eab"}, "profile": "tlsserver", "weeklyLimit": 0});
    let objects = render(&json!({"zone": "a.test", "issuer": "acme", "acme": acme})).await.unwrap();

    let deployment = only(&objects, "Deployment");
    let container = container(deployment);
    let file =
        format!("--acme-eab-key-file={}/key", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    for flag in ["--acme-eab-key-id=id", &file, "--acme-profile=tlsserver", "--acme-weekly-limit=0"] {
        assert!(items(&container["args"]).contains(&flag.into()), "{flag}");
    }
    assert_eq!(deployment["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"], "eab");
    let half = json!({"zone": "a.test", "acme": {"eab": {"keyID": "id"}}});
    fails_saying(render(&half).await, "set both acme.eab.keyID");
}

#[tokio::test]
async fn a_host_of_the_users_replaces_the_managed_one() {
    let ingress = json!({"host": "hub.example.com", "secretName": "mine", "className": "contour"});
    let objects = render(&json!({"zone": "a.test", "ingress": ingress})).await.unwrap();

    let ingress = only(&objects, "Ingress");
    let annotations =
        json!({"mctc-component": "webhook", "nginx.ingress.kubernetes.io/proxy-body-size": "8m"});
    assert_eq!(ingress["metadata"]["annotations"], annotations);
    assert_eq!(ingress["spec"]["tls"], json!([{"hosts": ["hub.example.com"], "secretName": "mine"}]));
    assert_eq!(ingress["spec"]["rules"][0]["host"], "hub.example.com");
}

#[tokio::test]
async fn the_transfer_key_is_mounted_and_a_rate_limit_of_zero_is_passed_on() {
    for limit in [0, 2_000_000] {
        let transfer = json!({"keySecret": "tsig", "notify": ["127.0.0.1:53", "[::1]:53"]});
        let dns = json!({"rateLimit": limit, "transfer": transfer, "provider": "route53", "route53": {"healthChecks": true}});
        let objects = render(&json!({"zone": "a.test", "replaceZone": "b.test", "dns": dns})).await.unwrap();
        let deployment = only(&objects, "Deployment");
        let container = container(deployment);
        let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
        for flag in [
            &format!("--dns-transfer-key-file={mount}/tsig.key"),
            &format!("--dns-rate-limit={limit}"),
            "--dns-notify=127.0.0.1:53,[::1]:53",
            "--route53-health-checks=true",
            "--replace-zone=b.test",
        ] {
            assert!(items(&container["args"]).contains(&json!(flag)), "no {flag} in {}", container["args"]);
        }
        assert_eq!(deployment["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"], "tsig");
    }
}

#[tokio::test]
async fn a_dns_providers_sidecar_runs_only_beside_the_hubs_that_may_lead() {
    let sidecar =
        json!({"image": "provider.test/dns:1", "securityContext": {"readOnlyRootFilesystem": false}});
    let webhook = json!({"url": "http://localhost:9999", "sidecar": sidecar, "volumes": [{"name": "token", "emptyDir": {}}]});
    let values =
        json!({"zone": "a.test", "splitRoles": true, "dns": {"provider": "webhook", "webhook": webhook}});
    let objects = render(&values).await.unwrap();
    let pods = objects.iter().map(|object| &object["spec"]["template"]["spec"]);
    let [pod] = Vec::from_iter(pods.filter(|pod| pod["containers"][1].is_object()))[..] else {
        panic!("{objects:?}")
    };

    for flag in ["--role=controller", "--dns-webhook-url=http://localhost:9999"] {
        assert!(items(&pod["containers"][0]["args"]).contains(&json!(flag)), "no {flag} in {pod}");
    }
    let context = &pod["containers"][1]["securityContext"];
    assert_eq!([&context["readOnlyRootFilesystem"], &context["allowPrivilegeEscalation"]], [false, false]);
    assert_eq!([&pod["containers"][1]["name"], &pod["volumes"][0]["name"]], ["dns-provider", "token"]);
    fails_saying(render(&json!({"zone": "a.test", "dns": {"provider": "webhook"}})).await, "dns.webhook.url");
}

#[tokio::test]
async fn the_rights_for_managed_zones_are_given_only_on_request() {
    let wanted = json!({"issuers": ["acme", "ClusterIssuer/corp"], "externalDns": true});
    for (zones, expected) in [(json!({}), false), (wanted, true)] {
        let objects = render(&json!({"zone": "a.test", "managedZones": zones})).await.unwrap();
        let rules = Vec::from_iter(objects.iter().flat_map(|object| items(&object["rules"])));
        for resource in ["dnsendpoints", "issuers", "clusterissuers"] {
            assert_eq!(rules.iter().any(|rule| rule["resources"][0] == resource), expected, "{resource}");
        }
    }
}

#[tokio::test]
async fn the_hub_accepts_the_charts_general_flags() {
    let ca = "-----BEGIN CERTIFICATE-----\n";
    let values = json!({
        "zone": "a.test", "manage": ["shop-*", "blog"], "ingressClasses": ["nginx"], "clusterNamespaces": ["argocd"],
        "clusterSelector": "env in (a,b)", "failurePolicy": "fail", "retention": "1h30m", "removalLimit": 0, "resolver": "127.0.0.1:20001",
        "ingress": {"enabled": false}, "webhook": {"url": "https://hub.test", "ca": ca},
        "dns": {"ttl": "30s", "nameservers": ["ns.a.test=127.0.0.1"]}, "logFormat": "json", "shutdownDelay": "1m",
        "pageClients": ["127.0.0.0/24", "::1"], "agents": {"hosts": ["agents.test", "::1"]},
        "gatewayNamespaces": ["infra", "edge-*"],
    });
    let objects = render(&values).await.unwrap();
    let container = container(only(&objects, "Deployment"));
    let args: Vec<_> = items(&container["args"]).iter().map(|arg| arg.as_str().unwrap()).collect();

    let mut hub = fleetgate_on(Path::new("/nonexistent"));
    hub.args(&args);
    let error = run(hub, "").await.unwrap_err().to_string();

    // Flags are parsed first, so this is as far as a hub without a cluster gets.
    assert!(error.contains("cannot read the kubeconfig"), "{error}");
    assert_eq!(args.len(), 22, "{args:?}");
    let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    assert!(args.contains(&&*format!("--webhook-ca={mount}/ca.crt")), "{args:?}");
    assert_eq!(only(&objects, "ConfigMap")["data"]["ca.crt"], ca);
}

#[tokio::test]
async fn monitoring_is_off_until_asked_for_and_then_reaches_every_pod_once() {
    let objects = render(&json!({"zone": "a.test"})).await.unwrap();
    assert!(objects.iter().all(|object| object["apiVersion"] != "monitoring.coreos.com/v1"));

    let monitoring = json!({"serviceMonitor": true, "prometheusRule": true, "interval": "15s", "labels": {"release": "stack"}});
    let objects =
        render(&json!({"zone": "a.test", "splitRoles": true, "monitoring": monitoring})).await.unwrap();

    let (monitor, rule) = (only(&objects, "ServiceMonitor"), only(&objects, "PrometheusRule"));
    let alerts = fs::read_to_string(source("manifests/chart/monitoring/alerts.yaml")).unwrap();
    assert_eq!(rule["spec"], serde_saphyr::from_str::<Value>(&alerts).unwrap());
    assert!([monitor, rule].iter().all(|object| object["metadata"]["labels"]["release"] == "stack"));
    assert_eq!(monitor["spec"]["endpoints"], json!([{"port": "http", "interval": "15s"}]));

    let selects = |selector: &Value, object: &Value| {
        selector.as_object().unwrap().iter().all(|(key, value)| object["metadata"]["labels"][key] == *value)
    };
    let has_http = |object: &Value| items(&object["ports"]).iter().any(|port| port["name"] == "http");
    let scraped =
        objects.iter().filter(|object| selects(&monitor["spec"]["selector"]["matchLabels"], object));
    let scraped: Vec<Value> = scraped.filter(|object| has_http(&object["spec"])).cloned().collect();
    let service = only(&scraped, "Service");
    let reached = objects.iter().filter(|object| {
        selects(&service["spec"]["selector"], &object["spec"]["template"]) && has_http(container(object))
    });
    assert_eq!(reached.count(), 2);
}
