//! Ingresses that the webhook missed.

use anyhow::ensure;
use fleetgate_local_setup::resource::managed_host;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn an_older_ingress_is_adopted_and_the_next_server_side_apply_does_not_conflict() {
    let site = Site::new().await;
    site.east.ingresses().apply(&ingress("echo")).await.unwrap();
    site.east.set_addresses("echo", &[site.east.address()]).await;
    let hub = site.start_hub(&["--manage=*"]).await;

    site.register(&site.east).await;

    let host = host_of(&site.east.adopted("echo").await);
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    let applied =
        site.east.ingresses().apply(&with_rules("echo", &[rule(OWN_HOST, &["/v2"])])).await.unwrap();
    assert_eq!(applied["spec"]["rules"], json!([rule(OWN_HOST, &["/v2"]), rule(&host, &["/v2"])]));
}

#[tokio::test]
async fn two_ingresses_with_one_generate_name_get_different_hosts() {
    let (site, _hub) = Site::running().await;
    let manifest = json!({"metadata": {"generateName": "echo-"}, "spec": ingress("")["spec"]});
    let mut hosts = Vec::new();

    for _ in 0..2 {
        let name = name(&site.east.create(&manifest).await);
        let adopted = site.east.adopted(&name).await;
        assert_eq!(rule_hosts(&adopted), [OWN_HOST, &host_of(&adopted)]);
        assert!(host_of(&adopted).starts_with(&name));
        hosts.push(host_of(&adopted));
    }

    site.eventually_holds(fleetgate_local_setup::resource::DNS_RECORDS, &[&hosts[0], &hosts[1]]).await;
}

#[tokio::test]
async fn an_older_ingress_with_a_bad_annotation_gets_an_event_and_holds_up_no_other() {
    let site = Site::new().await;
    site.east.create(&annotated("bad", "fleetgate.dev/host", "two.labels")).await;
    site.east.create(&ingress("good")).await;
    let _hub = site.start_hub(&["--manage=*"]).await;

    site.register(&site.east).await;

    site.east.adopted("good").await;
    let message = site.east.warning_on("bad").await;
    assert!(message.contains("fleetgate.dev/host"), "{message}");
}

#[tokio::test]
async fn an_ingress_that_manage_no_longer_covers_is_released_once_that_is_confirmed() {
    let (site, hub) = Site::running().await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    hub.process().stop().await.unwrap();

    let hub = site.start_hub(&["--manage=other"]).await;
    eventually_reports(&hub, r#"fleetgate_removals_waiting{cause="flag"}"#, 1.0).await;
    site.command(&["confirm", "--yes"]).await.unwrap();

    let spec = async || Ok(site.east.ingresses().get("echo").await?["spec"].clone());
    eventually_equals("the spec", ingress("echo")["spec"].clone(), spec).await;
    eventually_answers(&hub, &host, &[]).await;
    site.east.loses_key(&host).await;
}

#[tokio::test]
async fn three_hundred_older_ingresses_are_all_published_and_each_is_patched_once() {
    let site = Site::new().await;
    for number in 0..300 {
        let name = name(&site.east.create(&ingress(&format!("app-{number}"))).await);
        site.east.set_addresses(&name, &[site.east.address()]).await;
    }
    let hub = site.start_hub(&["--manage=*"]).await;

    site.register(&site.east).await;

    // They are adopted in any order, so a wait for one of them could take as long as all.
    let mut adopted = 0;
    while adopted < 300 {
        adopted = eventually("ten more are adopted", async || {
            let count = site.east.ingresses().list("").await?.iter().flat_map(managed_host).count();
            ensure!(count >= (adopted + 10).min(300), "{count} are");
            Ok(count)
        })
        .await;
    }
    for number in 0..300 {
        let host = host_of(&site.east.adopted(&format!("app-{number}")).await);
        eventually_answers(&hub, &host, &[site.east.address()]).await;
    }
    let writes = site.east.writes_by(&site.namespace).unwrap();
    for resource in ["ingresses", "secrets"] {
        assert_eq!(writes.iter().filter(|call| call.resource == resource).count(), 300, "{resource}");
    }
}

also_through_an_agent!(
    an_older_ingress_is_adopted_and_the_next_server_side_apply_does_not_conflict,
    two_ingresses_with_one_generate_name_get_different_hosts,
    an_older_ingress_with_a_bad_annotation_gets_an_event_and_holds_up_no_other,
);
