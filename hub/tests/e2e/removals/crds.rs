//! The hub's own objects, deleted with their CRDs.

use fleetgate_local_setup::resource::{CRDS, DNS_RECORDS, ROUTE_SLICES};

use super::*;

async fn delete_crd(site: &Site, name: &str) {
    let crds = site.control.objects(CRDS, "");
    crds.delete(name).await.unwrap();
    eventually_equals(name, None, async || crds.find(name).await).await;
}

#[tokio::test]
async fn without_the_route_slice_and_policy_crds_the_answers_stay_through_a_restart() {
    let (mut site, control) = tokio::join!(Site::new(), OwnControl::start("home"));
    site.move_to(&control).await;
    let hub = site.start_hub(&["--manage=*", "--retention=1s", "--shutdown-delay=0s"]).await;
    tokio::join!(site.register(&site.east), site.register(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    let deleted = expose(&site, &site.east, "deleted").await;
    let in_no_answer = host_of(&site.east.create(&ingress("pending")).await);
    site.east.key(&in_no_answer).await;
    let its_uid =
        async || site.objects(DNS_RECORDS).get(&in_no_answer).await.unwrap()["metadata"]["uid"].take();
    let first_uid = its_uid().await;
    site.label("east", json!({"team": "shop"})).await;
    apply_policy(&site, "shop", "Deny").await;
    site.west.loses_key(&host).await;
    let east = [site.east.address()];
    eventually_answers(&hub, &host, &east).await;

    answering(&hub, &host, &east, async {
        site.objects(CONFIG_MAPS).delete("fleetgate-removals").await.unwrap();
        for crd in ["routeslices.fleetgate.dev", "samenesspolicies.fleetgate.dev"] {
            delete_crd(&site, crd).await;
        }
        waits(&site, &["deleted_policy shop"]).await;
    })
    .await;
    site.east.ingresses().delete("deleted").await.unwrap();
    let key = site.east.key(&host).await;
    restart_as_leader(&hub).await;

    answering(&hub, &host, &east, async {
        steadily_answers(Timer::Retention, &hub, &deleted, &east).await;
        site.west.refuses(&ingress("new"), "SamenessPolicy shop").await;
        assert!(site.command(&["status"]).await.unwrap().contains("SamenessPolicy shop is deleted"));

        site.control.install_crds(binary()).await.unwrap();
        eventually_answers(&hub, &deleted, &[]).await;
        eventually("the route is stored again", async || {
            ensure!(
                site.objects(ROUTE_SLICES)
                    .list("")
                    .await?
                    .iter()
                    .any(|it| it["spec"]["routes"][0]["name"] == "echo")
            );
            Ok(())
        })
        .await;
    })
    .await;
    assert!(site.east.key(&host).await == key);
    assert_eq!(its_uid().await, first_uid);
    let record = async || site.objects(DNS_RECORDS).find(&deleted).await;
    eventually_equals("the unused host's record", None, record).await;
    assert_eq!(site.west.secrets().find(&host).await.unwrap(), None);
}

#[tokio::test]
async fn a_deleted_workload_cluster_comes_back_as_it_was_and_costs_no_host_or_key() {
    let (site, hub) = Site::running().await;
    let (follower, name_server) = (site.start_hub(&["--manage=*"]).await, site.name_server());
    site.follow(&name_server, "first", hub.webhook_addr()).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    for cluster in ["east", "west"] {
        site.label(cluster, json!({"team": "shop"})).await;
    }
    apply_policy(&site, "shop", "Deny").await;
    site.steer("west", json!({"drained": true})).await;
    let (east, key) = ([site.east.address()], site.east.private_key(&host).await);
    eventually_answers(&name_server, &host, &east).await;

    let slip = async {
        for cluster in ["east", "west"] {
            site.objects(WORKLOAD_CLUSTERS).delete(cluster).await.unwrap();
            site.cluster_condition(cluster, "Connected", "True").await;
        }
        steadily_answers(Timer::Watches, &hub, &host, &east).await;
    };
    answering(&follower, &host, &east, answering(&name_server, &host, &east, slip)).await;

    let west = site.objects(WORKLOAD_CLUSTERS).get("west").await.unwrap();
    assert!(west["spec"]["drained"] == true && west["metadata"]["labels"]["team"] == "shop", "{west}");
    assert_eq!(site.east.private_key(&host).await, key);
}

#[tokio::test]
async fn hosts_outlast_the_loss_of_both_the_route_slices_and_the_workload_cluster() {
    let (mut site, control) = tokio::join!(Site::new(), OwnControl::start("home"));
    site.move_to(&control).await;
    let hub = site.start_hub(&["--manage=*", "--shutdown-delay=0s"]).await;
    site.register(&site.east).await;
    let (host, east) = (expose(&site, &site.east, "echo").await, [site.east.address()]);
    eventually_answers(&hub, &host, &east).await;
    site.expects_slices_of("east").await;
    // Without the CRD, no report can make up for a route that was dropped.
    delete_crd(&site, "routeslices.fleetgate.dev").await;

    let slip = async || {
        site.objects(WORKLOAD_CLUSTERS).delete("east").await.unwrap();
        eventually("the cluster is back", async || {
            let cluster = site.objects(WORKLOAD_CLUSTERS).get("east").await?;
            ensure!(cluster["status"]["clusterUid"].is_string(), "{cluster}");
            Ok(())
        })
        .await;
        steadily_answers(Timer::Watches, &hub, &host, &east).await;
    };
    answering(&hub, &host, &east, slip()).await;
    // Now the routes are recalled from the DNSRecord.
    restart_as_leader(&hub).await;
    answering(&hub, &host, &east, slip()).await;

    site.command(&["cluster", "detach", "east"]).await.unwrap();
    eventually_answers(&hub, &host, &[]).await;
}

#[tokio::test]
async fn a_host_that_is_first_used_while_routes_cannot_be_stored_is_not_released() {
    let (mut site, control) = tokio::join!(Site::new(), OwnControl::start("home"));
    site.move_to(&control).await;
    let hub = site.start_hub(&["--manage=*", "--retention=2s"]).await;
    site.register(&site.east).await;
    expose(&site, &site.east, "echo").await;
    delete_crd(&site, "routeslices.fleetgate.dev").await;

    let host = host_of(&site.east.create(&annotated("new", "fleetgate.dev/host", "chosen")).await);

    let record = async || site.objects(DNS_RECORDS).get(&host).await;
    eventually("the host is reserved", record).await;
    steadily(Timer::Retention, "the host keeps its owner", async || record().await.map(drop)).await;
    site.control.install_crds(binary()).await.unwrap();
    site.east.set_addresses("new", &[site.east.address()]).await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
}
