//! What a WorkloadCluster's spec does to answers.

use fleetgate_local_setup::{net::fresh_address, resource::DNS_RECORDS};
use hickory_proto::rr::RecordType;
use serde_json::json;

use super::record_says;
use crate::fixture::*;

#[tokio::test]
async fn priority_draining_addresses_and_the_ttl_flag_decide_the_answer() {
    let (site, hub) = Site::running_with(&["--manage=*", "--dns-ttl=42s"]).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let [east, west] = site.addresses();

    site.steer("east", json!({"priority": 1})).await;
    eventually_answers(&hub, &host, &[east]).await;
    record_says(&site, &host, ["Ready", "Published", "west: standing by"]).await;

    site.steer("east", json!({"drained": true})).await;
    eventually_answers(&hub, &host, &[west]).await;
    record_says(&site, &host, ["Ready", "Published", "east: drained"]).await;

    let outer = fresh_address().unwrap();
    site.steer("west", json!({"addresses": [outer], "weight": 7})).await;
    eventually_answers(&hub, &host, &[outer]).await;
    assert_eq!(hub.dns().udp(&host, RecordType::A).await.unwrap().answers[0].ttl, 42);
    let endpoints = json!([{
        "dnsName": host, "targets": [outer], "recordType": "A", "recordTTL": 42, "setIdentifier": "west",
        "providerSpecific": [{"name": "weight", "value": "7"}],
    }]);
    let stored = async || Ok(site.objects(DNS_RECORDS).get(&host).await?["spec"]["endpoints"].take());
    eventually_equals("the endpoints", endpoints, stored).await;

    site.steer("west", json!({"drained": true})).await;
    eventually_answers(&hub, &host, &[]).await;
    record_says(&site, &host, ["Ready", "Drained", "0 of 2"]).await;
}
