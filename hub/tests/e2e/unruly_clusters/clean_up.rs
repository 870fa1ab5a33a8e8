//! Clean-ups that take long.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetgate_local_setup::{
    Replica,
    resource::{SECRETS, WORKLOAD_CLUSTERS},
};
use serde_json::json;

use super::front::Front;
use crate::fixture::*;

const INGRESSES: usize = 40;

async fn crowded_east() -> (Site, Replica, Front) {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--dns-ttl=1s"]).await;
    let front = Front::register(&site, &site.east).await;
    for number in 0..INGRESSES {
        site.east.create(&ingress(&format!("echo-{number}"))).await;
    }
    eventually_equals("the keys", INGRESSES, async || Ok(site.east.secrets().list("").await?.len())).await;
    (site, hub, front)
}

async fn assert_clean(site: &Site) {
    for stored in site.east.ingresses().list("").await.unwrap() {
        assert_eq!(stored["spec"], ingress("any")["spec"]);
    }
    assert!(site.east.secrets().list("").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_deregistration_outlasts_statuses_that_keep_changing() {
    let (site, _hub, front) = crowded_east().await;
    let (east, mut patches) = (Arc::new(site.east.within(&site.east.namespace).await), HashMap::new());
    // Each Ingress's status changes just before its first seven patches.
    front.intercept(move |call| {
        let (east, count) = (Arc::clone(&east), patches.entry(call.uri.clone()).or_insert(0));
        *count += 1;
        let count = *count;
        async move {
            if call.writes("ingresses") && count <= 7 {
                east.set_load_balancer(call.name(), json!([{"ip": format!("127.0.0.{count}")}])).await;
            }
            None
        }
    });

    site.objects(SECRETS).delete("east").await.unwrap();

    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;
    assert_clean(&site).await;
}

#[tokio::test]
async fn a_detach_goes_on_beyond_its_timeout_and_a_late_failure_while_there_is_progress() {
    let (site, hub, front) = crowded_east().await;
    let mut has_failed = false;
    // Eight Ingresses are restored at a time, with two patches each: 12 s in all.
    front.intercept(move |call| {
        let fails = call.writes("secrets") && !std::mem::replace(&mut has_failed, true);
        async move {
            if call.writes("ingresses") {
                tokio::time::sleep(Duration::from_millis(1200)).await;
            }
            fails.then_some(503)
        }
    });

    site.command(&["cluster", "detach", "east", "--timeout=10s"]).await.unwrap();

    assert_clean(&site).await;
    assert!(!hub.process().log().contains("Orphaned"));
}
