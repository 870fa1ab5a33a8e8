//! `fleetgate cluster revoke`.

use fleetgate_local_setup::{net::Relay, resource::SECRETS};

use super::*;

#[tokio::test]
async fn a_cluster_of_either_kind_is_revoked_at_once_and_never_gets_its_old_keys_back() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--removal-limit=0"]).await;
    let cable = Relay::to(site.west.api_addr()).await.unwrap();
    let access = site.access(&site.west).via(&cable);
    let (_agent, ()) = tokio::join!(site.start_agent(&site.east), site.register_as("west", &access));
    site.objects(SECRETS).create(&access.registration("twin")).await.unwrap();
    let shared = site.expose_everywhere(&hub, "echo").await;
    let own = expose(&site, &site.west, "own").await;
    site.disconnected("twin", "Duplicate").await;
    site.label("west", json!({"team": "shop"})).await;
    let source = async |host: &str| {
        site.objects(SECRETS).get(&format!("{host}-source")).await.unwrap()["data"]["tls.key"].take()
    };
    let leaked = [source(&shared).await, source(&own).await];
    cable.stall();

    site.command(&["cluster", "revoke", "west"]).await.unwrap();

    assert_eq!(hub.dns().addresses(&shared).await.unwrap(), [site.east.address()].into());
    assert!(hub.dns().addresses(&own).await.unwrap().is_empty());
    assert!(source(&shared).await != leaked[0]);
    site.eventually_holds(WORKLOAD_CLUSTERS, &["east"]).await;

    site.register(&site.west).await;
    eventually_answers(&hub, &shared, &site.addresses()).await;
    eventually_equals("\"west has a leaked key\"", false, async || {
        Ok(site.west.private_key(&own).await == leaked[1])
    })
    .await;
    assert_eq!(
        site.objects(WORKLOAD_CLUSTERS).get("west").await.unwrap()["metadata"]["labels"]["team"],
        Value::Null
    );

    let leaked = source(&shared).await;
    site.command(&["cluster", "revoke", "east"]).await.unwrap();

    assert_eq!(hub.dns().addresses(&shared).await.unwrap(), [site.west.address()].into());
    let new = source(&shared).await;
    eventually_equals("\"west has the new key\"", true, async || {
        Ok(site.west.private_key(&shared).await == new)
    })
    .await;
    assert!(new != leaked && site.east.private_key(&shared).await != new);
    fails_saying(site.command(&["cluster", "revoke", "north"]).await, "no cluster \"north\" is registered");

    site.command(&["cluster", "token", "east"]).await.unwrap();
    let said = site.command(&["cluster", "detach", "east"]).await.unwrap();
    assert!(said.contains("no route was restored"), "{said}");
}

#[tokio::test]
async fn it_replaces_the_keys_of_a_cluster_that_has_left_and_fails_while_an_old_key_is_served() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let leaked = site.west.private_key(&host).await;
    site.objects(SECRETS).delete("west").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &["east"]).await;
    // The second cluster within the hour waits, and gets no new key meanwhile.
    site.objects(SECRETS).delete("east").await.unwrap();
    waits(&site, &["secret east"]).await;
    assert_eq!(site.east.private_key(&host).await, leaked);

    fails_saying(site.command(&["cluster", "revoke", "west", "--timeout=3s"]).await, &host);

    site.register(&site.east).await;
    eventually_equals("\"east has the leaked key\"", false, async || {
        Ok(site.east.private_key(&host).await == leaked)
    })
    .await;
}

#[tokio::test]
async fn a_name_is_not_registered_again_before_the_hub_has_finished_revoking_it() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.west).await;
    hub.process().stop().await.unwrap();
    fails_saying(site.command(&["cluster", "revoke", "west", "--timeout=1s"]).await, "has not finished");

    fails_saying(site.command(&["cluster", "token", "west"]).await, "still being revoked");
    let add = ["cluster", "add", "west", "--from", crate::commands::admin(&site.west)];
    fails_saying(site.command(&add).await, "still being revoked");
}
