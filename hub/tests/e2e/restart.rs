//! A restarted hub recomputes everything from the API servers.

use fleetgate_local_setup::{
    Cluster, Replica,
    net::Relay,
    resource::{DNS_RECORDS, SECRETS, WORKLOAD_CLUSTERS},
};
use futures::future::join_all;

use crate::fixture::*;

async fn resume(hub: &Replica) {
    hub.start().await.unwrap();
    eventually_reports(hub, "fleetgate_leader", 1.0).await;
}

#[tokio::test]
async fn a_restart_writes_nothing() {
    let (site, hub) = Site::running().await;
    site.east.create(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    site.east.create(&ingress("deleted")).await;
    site.objects(SECRETS).create(&registration("broken", "kubeconfig", "nonsense")).await.unwrap();
    let host = site.expose_everywhere(&hub, "echo").await;
    site.east.ingresses().delete("deleted").await.unwrap();
    site.disconnected("broken", "InvalidSecret").await;
    site.east.event_on("shop", "Waiting").await;
    tokio::join!(site.east.settled("echo"), site.west.settled("echo"));
    // The hub gets time to finish, so that no write of this run is left for the next.
    steadily_answers(Timer::Watches, &hub, &host, &site.addresses()).await;
    hub.process().stop().await.unwrap();
    let clusters: [&Cluster; 3] = [site.control, &site.east, &site.west];
    let before = clusters.map(|cluster| cluster.writes_by(&site.namespace).unwrap());
    assert!(before.iter().all(|writes| !writes.is_empty()));
    let watches = |cluster: &Cluster| {
        let calls = cluster.calls_by(&site.namespace).unwrap();
        calls.iter().filter(|call| call.verb == "watch" && call.resource == "ingresses").count()
    };
    let watched = [watches(&site.east), watches(&site.west)];

    resume(&hub).await;

    let reconnected = async || Ok(watches(&site.east) > watched[0] && watches(&site.west) > watched[1]);
    eventually_equals("\"both clusters are watched again\"", true, reconnected).await;
    join_all(clusters.iter().zip(&before).map(|(cluster, before)| {
        steadily_writes_nothing(Timer::Heartbeat, cluster, &site.namespace, before)
    }))
    .await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), site.addresses().into());
    for kind in [fleetgate_local_setup::resource::DNS_RECORDS, fleetgate_local_setup::resource::CERTIFICATES]
    {
        assert!(
            site.objects(kind).list("!fleetgate.dev/hub").await.unwrap().is_empty(),
            "an update keeps the label"
        );
    }
}

#[tokio::test]
async fn a_restart_while_a_cluster_is_unreachable_removes_nothing() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--retention=1s"]).await;
    let cable = Relay::to(site.east.api_addr()).await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&cable)).await;
    site.register(&site.west).await;
    let (shared, only_east) =
        (site.expose_everywhere(&hub, "shared").await, site.east.expose("only-east").await);
    site.host_ready(&only_east, "True").await;
    let record = site.objects(DNS_RECORDS).get(&only_east).await.unwrap();
    let earlier = site.control.writes_by(&site.namespace).unwrap().len();

    cable.cut();
    restart_as_leader(&hub).await;

    site.disconnected("east", "Unreachable").await;
    let both = site.addresses();
    tokio::join!(
        steadily_answers(Timer::Retry, &hub, &shared, &both),
        steadily_answers(Timer::Retry, &hub, &only_east, &both[..1])
    );
    assert_eq!(site.objects(DNS_RECORDS).get(&only_east).await.unwrap()["spec"], record["spec"]);
    let writes = site.control.writes_by(&site.namespace).unwrap();
    assert!(writes[earlier..].iter().all(|call| call.verb != "delete"), "{:#?}", &writes[earlier..]);
}

#[tokio::test]
async fn what_changed_while_the_hub_was_down_is_caught_up_with() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let gone = site.east.expose("gone").await;
    eventually_answers(&hub, &gone, &[site.east.address()]).await;
    hub.process().stop().await.unwrap();

    site.east.ingresses().delete("gone").await.unwrap();
    site.east.secrets().delete(&host).await.unwrap();
    site.east.webhooks().delete("fleetgate").await.unwrap();
    site.east.create(&ingress("new")).await;
    site.objects(SECRETS).delete("west").await.unwrap();
    resume(&hub).await;

    eventually_answers(&hub, &gone, &[]).await;
    site.east.loses_key(&gone).await;
    site.east.key(&host).await;
    site.east.adopted("new").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    // Its credentials went with the Secret, so nothing in it can be cleaned.
    site.cluster_condition("west", "Orphaned", "True").await;
    assert_eq!(site.names(WORKLOAD_CLUSTERS).await.unwrap(), ["east", "west"]);
}

#[tokio::test]
async fn a_hub_with_the_built_in_issuer_needs_no_system_roots() {
    let (site, hub) = Site::running().await;
    let empty = site.control.fleet().path(&format!("{}-no-roots", site.namespace));
    std::fs::create_dir(&empty).unwrap();
    hub.process().configure(|command| command.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", &empty));

    restart_as_leader(&hub).await;

    let host = site.expose_everywhere(&hub, "echo").await;
    eventually_answers(&hub, &host, &site.addresses()).await;
}
