//! The webhook configuration in each workload cluster.

use data_encoding::BASE64;
use fleetgate_local_setup::{
    net::{fresh_address, port},
    resource::{SECRETS, WORKLOAD_CLUSTERS, expect_condition, items},
};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn each_cluster_gets_its_own_url_and_the_hubs_ca_by_server_side_apply() {
    let (site, hub) = Site::running().await;
    let ca_bundle = BASE64.encode(site.ca().await.as_bytes());

    for cluster in [&site.east, &site.west] {
        let pushed = cluster.webhooks().get("fleetgate").await.unwrap();

        assert_eq!(pushed["metadata"]["managedFields"][0]["operation"], "Apply");
        assert!(pushed["metadata"]["labels"]["fleetgate.dev/hub"].is_string());
        assert_eq!(items(&pushed["webhooks"]).len(), 7);
        for entry in items(&pushed["webhooks"]) {
            let url = entry["clientConfig"]["url"].as_str().unwrap();
            assert!(
                url.starts_with(&format!("https://{}/clusters/{}/", hub.webhook_addr(), cluster.name())),
                "{url}"
            );
            assert_eq!(entry["clientConfig"]["caBundle"], ca_bundle);
        }
    }
}

#[tokio::test]
async fn an_edited_or_deleted_configuration_is_repaired() {
    let (site, hub) = Site::running().await;
    let webhooks = site.east.webhooks();
    let pushed = webhooks.get("fleetgate").await.unwrap()["webhooks"].clone();
    let current = async || Ok(webhooks.get("fleetgate").await?["webhooks"].clone());
    let mut intruder = pushed[1].clone();
    intruder["name"] = "extra.example.com".into();
    let edits = [
        ("/1/clientConfig/url", json!(format!("https://{}/elsewhere", hub.webhook_addr()))),
        ("/1/clientConfig/caBundle", json!(BASE64.encode(site.access(&site.east).ca.as_bytes()))),
        ("/1/failurePolicy", json!("Fail")),
        ("/1/rules", json!([])),
        ("/1/objectSelector", json!({"matchLabels": {"never": "true"}})),
        ("/1/matchConditions", json!([{"name": "never", "expression": "false"}])),
        ("", json!([pushed[0]])),
        ("", json!([pushed[2], pushed[1], pushed[0]])),
        ("", json!([pushed[0], pushed[1], pushed[2], intruder])),
    ];

    for (field, value) in edits {
        let mut edited = pushed.clone();
        *edited.pointer_mut(field).unwrap() = value;
        let stored = webhooks.patch("fleetgate", &json!({"webhooks": edited})).await.unwrap();
        assert_ne!(stored["webhooks"], pushed, "{field}");

        eventually_equals(&format!("the configuration after an edit of {field:?}"), pushed.clone(), current)
            .await;
    }
    webhooks.delete("fleetgate").await.unwrap();
    eventually_equals("the configuration after a delete", pushed, current).await;
}

#[tokio::test]
async fn an_equal_configuration_is_never_rewritten() {
    let (site, _hub) = Site::running().await;
    let writes = site.east.writes_by(&site.namespace).unwrap();
    assert_eq!(writes.len(), 2, "one configuration of each kind: {writes:?}");

    site.east
        .webhooks()
        .patch("fleetgate", &json!({"metadata": {"labels": {"team": "platform"}}}))
        .await
        .unwrap();

    steadily_writes_nothing(Timer::Heartbeat, &site.east, &site.namespace, &writes).await;
}

#[tokio::test]
async fn webhooks_are_not_synced_while_the_cluster_cannot_call_the_hub() {
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &[]);
    let nowhere = format!("https://{}:{}", fresh_address().unwrap(), port::CLOSED);
    hub.flag("webhook-url", nowhere).start().await.unwrap();

    site.objects(SECRETS).create(&site.access(&site.east).registration("east")).await.unwrap();

    eventually("the configuration is pushed", async || site.east.webhooks().get("fleetgate").await).await;
    site.cluster_condition("east", "WebhooksSynced", "False").await;
    steadily(Timer::Retry, "the webhooks are not synced", async || {
        let cluster = site.objects(WORKLOAD_CLUSTERS).get("east").await?;
        expect_condition(&cluster, "Connected", "True")?;
        expect_condition(&cluster, "WebhooksSynced", "False").map(drop)
    })
    .await;
}

also_through_an_agent!(an_edited_or_deleted_configuration_is_repaired,);

#[tokio::test]
async fn what_gke_autopilot_excludes_stays_and_a_tenants_namespace_beside_it_does_not() {
    let (site, _hub) = Site::running().await;
    let current = async || Ok(site.east.webhooks().get("fleetgate").await?["webhooks"].take());
    let wanted = current().await.unwrap();
    let exclude = async |namespaces: &[&str]| {
        let mut entries = wanted.clone();
        let expression =
            json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces});
        for entry in entries.as_array_mut().unwrap() {
            entry["namespaceSelector"] = json!({"matchExpressions": [expression]});
        }
        site.east.webhooks().patch("fleetgate", &json!({"webhooks": entries})).await.unwrap();
        entries
    };

    let autopilots = exclude(&["kube-system", "gke-gmp-system", "gke-managed-cim"]).await;
    steadily(Timer::Watches, "the exclusion stays", async || {
        anyhow::ensure!(current().await? == autopilots, "it was removed");
        Ok(())
    })
    .await;

    exclude(&["kube-system", "gke-managed-cim", &site.east.namespace]).await;
    eventually_equals("the entries", wanted.clone(), current).await;
}
