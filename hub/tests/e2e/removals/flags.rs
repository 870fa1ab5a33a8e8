//! Typos in the flags that say what the hub manages.

use super::*;

/// The flags are set through the environment, where a later value replaces an earlier one.
fn set(hub: &Replica, [manage, classes, namespaces, selector]: [&str; 4]) {
    hub.process().configure(|command| {
        command.env("FLEETGATE_MANAGE", manage).env("FLEETGATE_INGRESS_CLASSES", classes);
        command.env("FLEETGATE_CLUSTER_NAMESPACES", namespaces).env("FLEETGATE_CLUSTER_SELECTOR", selector)
    });
}

#[tokio::test]
async fn a_narrower_flag_changes_nothing_until_it_is_confirmed() {
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &["--removal-limit=0", "--shutdown-delay=0s"]);
    let right = ["apps-*", "", &site.namespace, ""];
    set(hub.flag("webhook-url", hub.webhook_url()), right);
    hub.start().await.unwrap();
    let (_agent, ()) = tokio::join!(site.start_agent(&site.east), site.register(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    let own = expose(&site, &site.west, "own").await;
    tokio::join!(site.east.settled("echo"), site.west.settled("echo"));
    let writes = || (site.east.writes_by(AGENT_USER).unwrap(), site.west.writes_by(&site.namespace).unwrap());
    let written = writes();

    set(&hub, ["aps-*", "ngnix", "argo", "env=prdo"]);
    restart_as_leader(&hub).await;

    let all =
        ["flag --manage", "flag --ingress-classes", "flag --cluster-namespaces", "flag --cluster-selector"];
    answering(&hub, &host, &site.addresses(), waits(&site, &all)).await;
    steadily_answers(Timer::Departure, &hub, &host, &site.addresses()).await;
    for cluster in [&site.east, &site.west] {
        assert!(is_managed(&cluster.ingresses().post(&ingress("new"), "dryRun=All").await.unwrap().body));
    }
    set(&hub, right);
    restart_as_leader(&hub).await;
    waits(&site, &[]).await;
    assert_eq!(writes(), written);

    // One confirmation is enough, although the cluster that the selector hides is the last of a host.
    set(&hub, ["aps-*", "", &site.namespace, "env=prdo"]);
    restart_as_leader(&hub).await;
    waits(&site, &["flag --manage", "flag --cluster-selector"]).await;
    expose(&site, &site.west, "later").await;
    confirm(&site).await;

    assert_eq!(site.names(WORKLOAD_CLUSTERS).await.unwrap(), ["east"]);
    assert_eq!(site.west.secrets().find(&own).await.unwrap(), None);
    site.east.loses_key(&host).await;
    eventually_answers(&hub, &host, &[]).await;
}
