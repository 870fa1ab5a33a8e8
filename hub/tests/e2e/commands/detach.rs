//! `cluster detach`.

use fleetgate_local_setup::resource::{
    CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, MUTATING_WEBHOOKS, ROUTE_SLICES, SECRETS, SERVICE_ACCOUNTS,
    VALIDATING_WEBHOOKS, WORKLOAD_CLUSTERS,
};
use serde_json::json;

use super::*;

async fn assert_as_its_users_left_it(cluster: &Workload) {
    let stored = cluster.ingresses().get("echo").await.unwrap();
    assert_eq!(stored["spec"], ingress("echo")["spec"]);
    assert!(stored["metadata"]["annotations"].is_null(), "{stored}");
    for resource in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, SECRETS] {
        assert_eq!(
            cluster.objects(resource, "").list("fleetgate.dev/hub").await.unwrap(),
            Vec::<Value>::new()
        );
    }
}

#[tokio::test]
async fn a_cluster_leaves_dns_first_and_keeps_nothing_of_ours() {
    let (site, hub, instance) = own_instance(&["--dns-ttl=2s"]).await;
    for cluster in [&site.east, &site.west] {
        fleetgate(&site, &["cluster", "add", cluster.name(), "--from", admin(cluster), &instance])
            .await
            .text();
    }
    let (host, account) =
        (site.expose_everywhere(&hub, "echo").await, format!("{}-workload", site.namespace));
    site.host_ready(&host, "True").await;
    let detach =
        async |args: &[&str]| fleetgate(&site, &[&["cluster", "detach", &instance], args].concat()).await;
    detach(&["north"]).await.fails_saying(&["no cluster \"north\"", "east, west"]);
    detach(&["east", "--from", admin(&site.west)]).await.fails_saying(&["another cluster than east"]);

    let until_stripped = eventually("the rule is gone", async || {
        anyhow::ensure!(!is_managed(&site.east.ingresses().get("echo").await?), "it is there");
        assert_eq!(hub.dns().addresses(&host).await?, [site.west.address()].into());
        Ok(())
    });
    let (detached, ()) = tokio::join!(detach(&["east"]), until_stripped);

    assert!(
        detached.text().starts_with("east is detached") && detached.stderr.contains("Waiting 2 s"),
        "{detached:?}"
    );
    assert_as_its_users_left_it(&site.east).await;
    assert!(site.objects(SECRETS).find("east").await.unwrap().is_none());
    assert!(site.east.objects(CLUSTER_ROLES, "").find(&account).await.unwrap().is_none());
    // No garbage collector runs here.
    let left = site.east.objects(SERVICE_ACCOUNTS, "kube-system").get(&account).await.unwrap();
    assert_eq!(left["metadata"]["ownerReferences"][0]["kind"], "ClusterRole");

    // A run that was cut short while the hub cleaned up is finished by the next.
    fleetgate(&site, &["cluster", "add", "east", "--from", admin(&site.east), &instance]).await.text();
    site.objects(SECRETS)
        .patch("east", &json!({"metadata": {"labels": {"fleetgate.dev/cluster": "false"}}}))
        .await
        .unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &["west"]).await;
    detach(&["east"]).await.text();
    assert!(site.east.objects(CLUSTER_ROLES, "").find(&account).await.unwrap().is_none());
    assert!(site.objects(SECRETS).find("east").await.unwrap().is_none());

    let last = detach(&["west", "--from", admin(&site.west), "-o", "json"]).await;

    assert_eq!(last.json(), json!({"cluster": "west", "detached": true}));
    assert!(last.stderr.contains(&format!("so they end: {host}")), "{last:?}");
    assert_as_its_users_left_it(&site.west).await;
    for (resource, namespace) in
        [(CLUSTER_ROLES, ""), (CLUSTER_ROLE_BINDINGS, ""), (SERVICE_ACCOUNTS, "kube-system")]
    {
        assert!(
            site.west.objects(resource, namespace).find(&account).await.unwrap().is_none(),
            "{}",
            resource.kind
        );
    }
    assert!(site.names(WORKLOAD_CLUSTERS).await.unwrap().is_empty());
}

#[tokio::test]
async fn without_a_hub_the_clusters_own_kubeconfig_is_enough() {
    let (site, hub) = Site::running().await;
    site.expose_everywhere(&hub, "echo").await;
    let alone = async |name: &str, flag: &str, cluster: &Cluster| {
        offline(&["cluster", "detach", name, flag, admin(cluster)], "").await
    };
    alone("east", "--kubeconfig", &site.east).await.fails_saying(&["still serves this cluster"]);
    assert!(is_managed(&site.east.ingresses().get("echo").await.unwrap()));
    hub.process().kill();
    alone("west", "--kubeconfig", &site.east).await.fails_saying(&["leads to the cluster east"]);
    site.west.webhooks().delete("fleetgate").await.unwrap();

    let (east, west) =
        tokio::join!(alone("east", "--kubeconfig", &site.east), alone("west", "--from", &site.west));

    assert!(east.text().starts_with("east is detached") && west.text().starts_with("west is detached"));
    assert_as_its_users_left_it(&site.east).await;
    assert_as_its_users_left_it(&site.west).await;
    alone("east", "--from", &site.east).await.fails_saying(&["holds nothing"]);
}

#[tokio::test]
async fn an_agents_cluster_is_detached_and_a_borrowed_secret_stays_with_its_owner() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--dns-ttl=1s"]).await;
    let mut secret = site.access(&site.west).registration("west-kubeconfig");
    secret["metadata"]["labels"] = json!({"cluster.x-k8s.io/cluster-name": "west"});
    site.objects(SECRETS).create(&secret).await.unwrap();
    let (_agent, _) =
        tokio::join!(site.start_agent(&site.east), site.cluster_condition("west", "WebhooksSynced", "True"));
    site.expose_everywhere(&hub, "echo").await;
    fleetgate(&site, &["cluster", "detach", "east"]).await.fails_saying(&["--from"]);

    let from = ["cluster", "detach", "east", "--from", admin(&site.east)];
    let (east, west) =
        tokio::join!(fleetgate(&site, &from), fleetgate(&site, &["cluster", "detach", "west"]));

    assert!(east.text().contains("detached") && west.text().contains("detached"));
    assert_as_its_users_left_it(&site.east).await;
    assert_as_its_users_left_it(&site.west).await;
    let kept = site.objects(SECRETS).get("west-kubeconfig").await.unwrap();
    assert_eq!(kept["metadata"]["labels"]["fleetgate.dev/cluster"], "false");
    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;
    site.eventually_holds(ROUTE_SLICES, &[]).await;
}
