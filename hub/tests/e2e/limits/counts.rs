//! Rules, paths and reservations.

use anyhow::ensure;
use data_encoding::BASE64;
use fleetgate_local_setup::resource::DNS_RECORDS;
use futures::{StreamExt, stream};

use super::*;

pub(super) fn sized(rules: usize, paths: usize) -> Value {
    let mut all = vec![rule(OWN_HOST, &vec!["/shop"; paths])];
    all.extend((1..rules).map(|number| json!({"host": format!("h{number}.example.com")})));
    with_rules("large", &all)
}

#[tokio::test]
async fn the_largest_ingress_is_managed_and_can_be_updated_and_a_larger_one_is_refused() {
    let (site, hub) = running().await;
    let webhook = Webhook::of(&hub, &site.east).await;

    within_memory(hub.process(), 112, "the largest Ingress", async {
        let mut largest = sized(1000, 5000);
        let response = webhook.review(&largest, &Value::Null).await.unwrap();
        let patch = BASE64.decode(response["patch"].as_str().unwrap().as_bytes()).unwrap();
        json_patch::patch(&mut largest, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .unwrap();
        assert_eq!(webhook.review(&largest, &largest).await.unwrap()["allowed"], true);

        for larger in [sized(1001, 1), sized(1, 5001)] {
            let response = webhook.review(&larger, &Value::Null).await.unwrap();
            let message = response["status"]["message"].as_str().unwrap();
            assert!(message.contains("at most 1000 rules and 5000 paths"), "{message}");
        }
    })
    .await;
}

#[tokio::test]
async fn one_clusters_calls_reserve_about_a_thousand_hosts_and_take_none_from_another() {
    let (site, hub) = running().await;
    site.register(&site.west).await;
    let (east, west) = (Webhook::of(&hub, &site.east).await, Webhook::of(&hub, &site.west).await);
    let is_reserved = async |webhook: &Webhook, label: String| {
        let mut manifest = annotated("shop", "fleetgate.dev/host", &label);
        manifest["metadata"]["annotations"]["fleetgate.dev/tls"] = "external".into();
        eventually("the hub's cluster answers in time", async || {
            let response = webhook.review(&manifest, &Value::Null).await?;
            let at_limit = response["status"].to_string().contains("holds 1000 reserved hosts");
            ensure!(response["allowed"] == true || at_limit, "{response}");
            Ok(!at_limit)
        })
        .await
    };

    within_memory(hub.process(), 32, "1,100 reservations", async {
        let calls = stream::iter(0..1100).map(|number| is_reserved(&east, format!("h{number}")));
        let reserved =
            calls.buffer_unordered(8).filter(|reserved| std::future::ready(*reserved)).count().await;

        // Calls that are under way together can pass the limit.
        assert!((1000..1008).contains(&reserved), "{reserved}");
    })
    .await;

    assert!(site.names(DNS_RECORDS).await.unwrap().len() < 1020);
    assert!(is_reserved(&west, "west".into()).await);
}
