//! The policy's CEL beside the hub's mutation, in a cluster that an agent serves.

use reqwest::Method;
use serde_json::json;

use super::*;
use crate::traffic::outside::Resolver;

const CUSTOM_HOSTS: &str = "fleetgate.dev/custom-hosts";

/// A plain Ingress of each shape that the hub mutates differently. `path` is what an edit changes.
fn shapes(zone: &str, path: &str) -> Vec<Value> {
    let edited = || rule(OWN_HOST, &[path]);
    let shape = |name: &str, patch: Value| {
        let mut ingress = with_rules(name, &[edited()]);
        json_patch::merge(&mut ingress, &patch);
        ingress
    };
    let annotated =
        |name: &str, annotations: Value| shape(name, json!({"metadata": {"annotations": annotations}}));
    let rules = |name: &str, rules: Value| shape(name, json!({"spec": {"rules": rules}}));
    let backend = json!({"service": {"name": path.trim_start_matches('/'), "port": {"number": 80}}});
    let mut second = rules("second", json!([rule("admin.example.com", &["/admin"]), edited()]));
    second["metadata"]["annotations"] = json!({"fleetgate.dev/source-host": " App.Example.com "});
    let many: Vec<Value> = (0..300).map(|number| rule(OWN_HOST, &[&format!("/{number}"), path])).collect();
    let mut custom = annotated(
        "custom",
        json!({"fleetgate.dev/host": "custom", CUSTOM_HOSTS: "a.test,\n WWW.customer.test"}),
    );
    custom["spec"]["tls"] = json!([{"hosts": ["www.customer.test"], "secretName": format!("custom.{zone}")}]);
    vec![
        custom,
        shape("plain", json!({})),
        annotated("chosen", json!({"fleetgate.dev/host": " Shop "})),
        annotated("external", json!({"fleetgate.dev/tls": "external"})),
        annotated("shim", json!({"cert-manager.io/issuer": "ca"})),
        annotated("acme-on", json!({"kubernetes.io/tls-acme": "True"})),
        annotated("acme-off", json!({"kubernetes.io/tls-acme": "false"})),
        shape("own-tls", json!({"spec": {"tls": [{"hosts": [OWN_HOST], "secretName": "own"}]}})),
        shape("default-backend", json!({"spec": {"rules": null, "defaultBackend": backend}})),
        rules("hostless", json!([{"http": edited()["http"]}])),
        rules(
            "split",
            json!([{"host": "bare.example.com"}, rule(OWN_HOST, &["/a", "/b"]), rule("admin.example.com", &["/"]), edited()]),
        ),
        rules("large", many.into()),
        second,
    ]
}

/// What `kubectl replace` does. It drops the hub's annotations and `tls` entry too.
async fn replace(cluster: &Workload, ingress: &Value, query: &str) -> Result<Value> {
    let path = format!("{}?{query}", cluster.ingresses().path(&name(ingress)));
    cluster.request(Method::PUT, &path, Some(ingress)).await?.success()
}

async fn assert_stands_aside(east: &Workload) {
    let moved = annotated("chosen", "fleetgate.dev/host", "other");
    assert_held_by("keep", replace(east, &moved, "").await);
    let no_source = annotated("plain", "fleetgate.dev/source-host", "missing.example.com");
    assert_held_by("keep", replace(east, &no_source, "").await);
    assert_held_by("keep", replace(east, &with_rules("plain", &[json!({"host": OWN_HOST})]), "").await);

    let mut contested = annotated("plain", "cert-manager.io/issuer", "ca");
    let key = host_of(&east.ingresses().get("plain").await.unwrap());
    contested["spec"]["tls"] = json!([{"hosts": [OWN_HOST], "secretName": key}]);
    assert_held_by("keep", replace(east, &contested, "").await);

    let opted_out = replace(east, &annotated("plain", "fleetgate.dev/managed", " False"), "dryRun=All").await;
    assert_eq!(opted_out.unwrap()["spec"], ingress("plain")["spec"]);

    east.ingresses().delete("leaving").await.unwrap();
    let plain = json!({"spec": {"rules": ingress("leaving")["spec"]["rules"]}});
    assert_eq!(rule_hosts(&east.ingresses().patch("leaving", &plain).await.unwrap()), [OWN_HOST]);

    // The annotation alone gives no host.
    let claimed = json!({"metadata": {"annotations": {"kuadrant.io/managed-hosts": host_of(&east.ingresses().get("chosen").await.unwrap())}}});
    east.create(&ingress("new")).await;
    east.ingresses().patch("new", &claimed).await.unwrap();
    assert_eq!(rule_hosts(&replace(east, &ingress("new"), "").await.unwrap()), [OWN_HOST]);
}

#[tokio::test]
async fn the_policy_adds_what_the_hub_would_and_goes_when_an_agents_cluster_is_detached() {
    let site = site_with(AdmissionPolicies::InForce).await;
    let resolver = Resolver::start().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*", "--dns-ttl=1s", &resolver.flag()]).await);
    let _agent = site.start_agent(east).await;
    condition(&site, "east", "PolicyInForce").await;
    let mut by_the_hub = Vec::new();
    for (first, edited) in shapes(&site.zone, "/one").iter().zip(shapes(&site.zone, "/two")) {
        // The policy takes no part in a create.
        by_the_hub.push(east.ingresses().post(&edited, "dryRun=All").await.unwrap().success().unwrap());
        east.create(first).await;
    }
    let mut leaving = ingress("leaving");
    leaving["metadata"]["finalizers"] = json!(["example.com/hold"]);
    for ingress in [leaving, ingress("edited"), ingress("quitter")] {
        assert!(is_managed(&east.create(&ingress).await));
    }

    hub.process().stop().await.unwrap();

    assert_stands_aside(east).await;
    for (edited, expected) in shapes(&site.zone, "/two").iter().zip(&by_the_hub) {
        let carried = replace(east, edited, "").await.unwrap();
        assert!(is_carried(&carried), "{carried}");
        assert_eq!((&carried["spec"], host_of(&carried)), (&expected["spec"], host_of(expected)));
    }
    // A carried rule that is then edited is the user's.
    let host = host_of(&replace(east, &ingress("edited"), "").await.unwrap());
    let own_rules = json!([rule(OWN_HOST, &["/"]), rule(&host, &["/mine"])]);
    assert!(!is_carried(
        &east.ingresses().patch("edited", &json!({"spec": {"rules": own_rules}})).await.unwrap()
    ));
    // An opt-out that leaves the carried `tls` entry behind.
    replace(east, &ingress("quitter"), "").await.unwrap();
    let opt_out = annotated("quitter", "fleetgate.dev/managed", "false");
    east.ingresses().patch("quitter", &opt_out).await.unwrap();

    hub.start().await.unwrap();

    for expected in &by_the_hub {
        let stored = taken_back(east, &name(expected)).await;
        assert_eq!(stored["spec"], expected["spec"]);
        assert_eq!(stored["metadata"]["annotations"], expected["metadata"]["annotations"]);
    }
    assert_eq!(taken_back(east, "quitter").await["spec"], ingress("quitter")["spec"]);
    assert_eq!(east.ingresses().get("edited").await.unwrap()["spec"]["rules"], own_rules);

    let admin = east.kubeconfig_file().to_str().unwrap();
    site.command(&["cluster", "detach", "east", "--from", admin]).await.unwrap();

    assert_eq!(policies(east).await.unwrap(), Vec::<Value>::new());
    for written in shapes(&site.zone, "/two") {
        assert_eq!(east.ingresses().get(&name(&written)).await.unwrap()["spec"], written["spec"]);
    }
}
