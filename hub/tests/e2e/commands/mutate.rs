//! `mutate`.

use fleetgate_local_setup::kind::source;
use serde_json::json;

use super::*;

const TEMPLATED: &str = "\
# Source: a chart
---
apiVersion: v1
kind: ConfigMap   # stays as it is
metadata: {name: modes}
data:
  mode: '0644'
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: templated
  annotations:
    switch: 'on'
    number: '1.0'
    empty:
spec:
  tls:
  rules:
    - host: app.example.com
      http:
        paths:
          - {path: '', pathType: ImplementationSpecific, backend: {resource: null, service: {name: echo, port: {name: '', number: 80}}}}
";

async fn mutate(input: &str, more: &[&str]) -> Ran {
    offline(&[&["mutate", "--zone", "apps.test", "-f", "-"], more].concat(), input).await
}

#[tokio::test]
async fn its_output_equals_the_webhooks_and_needs_no_hub_to_be_applied_again() {
    let (site, hub) = Site::running().await;
    let sample = std::fs::read_to_string(source("samples/echo-service/echo.yaml")).unwrap();
    let sample =
        serde_saphyr::from_multiple::<Value>(&sample).unwrap().into_iter().find(|it| it["kind"] == "Ingress");
    let shimmed = annotated("shimmed", "cert-manager.io/issuer", "corp");
    let inputs = [
        TEMPLATED.into(),
        sample.unwrap().to_string(),
        shimmed.to_string(),
        annotated("shop", "fleetgate.dev/host", "shop").to_string(),
    ];
    let (file, namespace) = (inputs.join("\n---\n"), &site.east.namespace);
    let printed = offline(&["mutate", "--zone", &site.zone, "-n", namespace, "-f", "-"], &file).await;

    let stored = async |args: &[&str], manifests: &str| {
        let applied = site
            .east
            .kubectl(&[args, &["-n", namespace, "-o=json", "-f", "-"]].concat(), manifests)
            .await
            .unwrap();
        let objects = serde_json::Deserializer::from_str(&applied).into_iter::<Value>().map(Result::unwrap);
        let objects = objects.flat_map(|it| it["items"].as_array().cloned().unwrap_or(vec![it]));
        objects.map(|it| json!([it["metadata"]["annotations"], it["spec"], it["data"]])).collect::<Vec<_>>()
    };
    let by_webhook = stored(&["create", "--dry-run=server"], &format!("---\n{file}")).await;
    assert_eq!(by_webhook.len(), 5);
    assert_eq!(stored(&["apply", "--server-side"], printed.text()).await, by_webhook);
    hub.process().kill();
    assert_eq!(stored(&["apply", "--server-side"], printed.text()).await, by_webhook);
    let ours: Vec<Value> = serde_saphyr::from_multiple(printed.text()).unwrap();
    assert_eq!(
        ours.iter()
            .map(|it| json!([it["metadata"]["annotations"], it["spec"], it["data"]]))
            .skip(2)
            .collect::<Vec<_>>(),
        by_webhook[2..]
    );
}

#[tokio::test]
async fn it_takes_files_as_they_are_saved_and_passes_the_rest_through() {
    let clean = mutate(TEMPLATED, &[]).await;
    assert!(
        clean.text().starts_with("---\napiVersion: v1\nkind: ConfigMap   # stays as it is\n"),
        "{clean:?}"
    );
    assert!(
        clean.text().contains("templated-default-") && clean.stderr.contains("give --namespace"),
        "{clean:?}"
    );
    assert_eq!(
        mutate(&format!("\u{feff}{}", TEMPLATED.replace('\n', "\r\n")), &[]).await.text(),
        clean.text()
    );
    assert_eq!(mutate(clean.text(), &[]).await.text(), clean.text(), "it is idempotent");
    assert!(!mutate(TEMPLATED, &["--manage="]).await.text().contains("apps.test"));
    assert_eq!(mutate("# nothing\n", &[]).await.text(), "");

    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "echo"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [service, ingress("echo")]});
    let printed =
        mutate(&format!("{list:#}").replace("  ", "\t"), &["-o", "json", "-n", "shop"]).await.json();
    assert_eq!(printed["items"][0], service);
    assert!(host_of(&printed["items"][1]).starts_with("echo-shop-"), "{printed}");
}

#[tokio::test]
async fn one_bad_document_prints_nothing_and_is_named() {
    let after_a_good_one = async |bad: String| {
        let ran = mutate(&format!("{}\n---\n{bad}", ingress("good")), &[]).await;
        assert_eq!(ran.stdout, "");
        ran
    };
    after_a_good_one(annotated("bad", "fleetgate.dev/host", "a.b").to_string())
        .await
        .fails_saying(&["stdin:3: Ingress bad", "fleetgate.dev/host"]);
    let unquoted = annotated("bad", "fleetgate.dev/managed", "true").to_string().replace("\"true\"", "true");
    after_a_good_one(unquoted).await.fails_saying(&["put quotes"]);
    after_a_good_one("kind: [".into()).await.fails_saying(&["not valid YAML"]);
    after_a_good_one("[".repeat(100_000)).await.fails_saying(&["stdin:3"]);
    after_a_good_one("just words".into()).await.fails_saying(&["no kind"]);
    offline(&["mutate", "--zone=apps.test", "-f", "/nonexistent"], "")
        .await
        .fails_saying(&["cannot read /nonexistent"]);
}

#[tokio::test]
async fn it_knows_a_zone_from_its_managed_zone_or_from_the_routes_annotation() {
    let zone = json!({
        "apiVersion": "fleetgate.dev/v1alpha1", "kind": "ManagedZone", "metadata": {"name": "corp"},
        "spec": {"domain": "corp.test", "classes": ["internal"]},
    });
    let apex = with(ingress("site"), &[("host", "brand.test"), ("zone", "brand.test")]);
    let ran = mutate(&format!("{}\n---\n{apex}\n---\n{zone}", of_class("wiki", "internal")), &[]).await;

    let printed: Vec<Value> = serde_saphyr::from_multiple(ran.text()).unwrap();
    assert!(host_of(&printed[0]).ends_with(".corp.test"), "{ran:?}");
    assert_eq!((host_of(&printed[1]).as_str(), &printed[2]), ("brand.test", &zone));
}
