//! `doctor`.

use std::collections::BTreeMap;

use fleetgate_local_setup::{
    net::{fresh_address, port},
    resource::{CERTIFICATES, CRDS, SECRETS, items},
};
use serde_json::json;

use super::*;

/// Each check that is not ok, with its detail and its fix.
fn complaints(ran: &Ran) -> BTreeMap<String, String> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(report["ok"] == true, ran.code == Some(0), "{ran:?}");
    let bad = items(&report["checks"]).iter().filter(|check| check["outcome"] != "ok");
    bad.map(|it| {
        (it["name"].as_str().unwrap().into(), format!("{} {}", it["detail"], it["fix"].as_str().unwrap()))
    })
    .collect()
}

#[tokio::test]
async fn it_passes_a_sound_hub_and_names_each_thing_that_is_then_broken() {
    let (site, hub, instance) = own_instance(&[]).await;
    let (name, resolver) = (&site.namespace, format!("--resolver={}", hub.dns().0));
    fleetgate(&site, &["cluster", "add", "east", "--from", admin(&site.east), &instance]).await.text();
    let host = site.east.expose("echo").await;
    site.host_ready(&host, "True").await;
    site.control.kubectl(&["-n", name, "create", "serviceaccount", name], "").await.unwrap();
    let doctor = async |resolver: &str| {
        let mut complaints = complaints(&fleetgate(&site, &["doctor", &instance, resolver, "-o=json"]).await);
        // This hub has no name servers, whose checks have their own tests.
        complaints.remove("Outage of the hub");
        complaints
    };
    let powerless = doctor(&resolver).await;
    assert!(
        powerless.len() == 1 && powerless["Hub's RBAC"].contains("may not get secrets"),
        "{powerless:#?}"
    );
    let account = format!("--serviceaccount={name}:{name}");
    site.control
        .kubectl(&["-n", name, "create", "rolebinding", "all", "--clusterrole=cluster-admin", &account], "")
        .await
        .unwrap();

    eventually_equals("the complaints", BTreeMap::new(), async || Ok(doctor(&resolver).await)).await;
    let sound = fleetgate(&site, &["doctor", &instance, &resolver]).await;
    assert!(
        sound
            .text()
            .contains(&format!("ok       Zone delegation: {host} resolves to {}", site.east.address())),
        "{sound:?}"
    );

    hub.process().stop().await.unwrap();
    let rules =
        r#"[{"op": "replace", "path": "/rules/1/verbs", "value": ["get", "list", "watch", "create"]}]"#;
    site.east
        .kubectl(&["patch", "clusterrole", &format!("{name}-workload"), "--type=json", "-p", rules], "")
        .await
        .unwrap();
    site.objects(SECRETS).delete(&format!("{name}-ca")).await.unwrap();
    let ready = json!({"type": "Ready", "status": "False", "reason": "Failed", "message": "over quota", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"notAfter": "2020-01-01T00:00:00Z", "conditions": [ready]});
    site.objects(CERTIFICATES).patch(&host, &json!({"status": status})).await.unwrap();

    let broken = doctor(&format!("--resolver={}:{}", fresh_address().unwrap(), port::CLOSED)).await;
    let expected = [
        ("CA", "Restore"),
        ("Host certificates", &*format!("expired: {host}")),
        ("Issuer", "over quota"),
        ("Leader", "logs"),
        ("RBAC in east", "may not patch ingresses"),
        ("Webhook in east", "came back without a host"),
        ("Zone delegation", "NS records"),
    ];
    assert!(
        broken.len() == expected.len() && expected.iter().all(|(name, words)| broken[*name].contains(words)),
        "{broken:#?}"
    );
}

#[tokio::test]
async fn it_tells_missing_crds_from_old_ones() {
    let site = Site::new().await;
    let mut old = offline(&["crds", "-o=json"], "").await.json()["items"][1].take();
    let status = &mut old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"].as_object_mut().unwrap().remove("withheld").unwrap();
    site.west.objects(CRDS, "").create(&old).await.unwrap();

    let ran = offline(&["doctor", "--kubeconfig", admin(&site.west)], "").await;

    site.west.objects(CRDS, "").delete(&name(&old)).await.unwrap();
    ran.fails_saying(&["2 of 2 checks failed"]);
    for words in [
        "dnsrecords.fleetgate.dev is out of date",
        "routeslices.fleetgate.dev is missing",
        "Fix: fleetgate crds |",
        "FAILED   Hub: no hub named",
    ] {
        assert!(ran.stdout.contains(words), "{words} in {ran:?}");
    }
}
