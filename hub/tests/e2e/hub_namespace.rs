//! The exemption of the hub's own Ingress from the webhook.

use fleetgate_local_setup::resource::{SECRETS, WORKLOAD_CLUSTERS};
use serde_json::{Value, json};

use crate::fixture::*;

fn posing_as_the_hub(host: &str) -> Value {
    let mut ingress = with_rules("webhook", &[rule(host, &["/"])]);
    ingress["metadata"]["annotations"] = json!({"mctc-component": "webhook"});
    ingress
}

#[tokio::test]
async fn a_namesake_of_the_hubs_namespace_in_another_cluster_is_guarded_like_any_other() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let namesake = site.east.within(&site.namespace).await;
    let copied = site.objects(SECRETS).get("fleetgate-identity").await.unwrap();
    let metadata = json!({"name": name(&copied), "uid": copied["metadata"]["uid"]});
    namesake.secrets().create(&json!({"metadata": metadata})).await.unwrap();
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;

    assert!(namesake.refusal(&posing_as_the_hub(&host)).await.contains(&host));

    hub.process().stop().await.unwrap();
    assert_held_by("claim", namesake.ingresses().create(&posing_as_the_hub(&host)).await);
}

#[tokio::test]
async fn in_the_hubs_own_cluster_its_ingress_can_be_written_while_it_is_down() {
    let site = Site::new().await;
    let hub_cluster = site.east.within(&site.namespace).await;
    hub_cluster.install_crds(binary()).await.unwrap();
    let hub = site.replica(&site.access(&hub_cluster), &["--failure-policy=fail"]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    hub_cluster.secrets().create(&site.access(&hub_cluster).registration("own")).await.unwrap();
    let holds_hub = async || {
        Ok(hub_cluster.objects(WORKLOAD_CLUSTERS, &site.namespace).get("own").await?["status"]["holdsHub"]
            .take())
    };
    eventually_equals("holdsHub", true, holds_hub).await;
    let exempt = async || {
        Ok(hub_cluster.webhooks().get("fleetgate").await?.to_string().contains("not-the-hubs-ingress"))
    };
    eventually_equals("\"the exemption is in place\"", true, exempt).await;

    hub.process().stop().await.unwrap();

    let own = posing_as_the_hub(&format!("hub.{}", site.zone));
    eventually("the hub's Ingress passes", async || hub_cluster.ingresses().create(&own).await).await;
    assert_held_by("main", hub_cluster.ingresses().create(&ingress("other")).await);
    assert_held_by("main", site.east.ingresses().create(&own).await);
}

also_through_an_agent!(a_namesake_of_the_hubs_namespace_in_another_cluster_is_guarded_like_any_other);
