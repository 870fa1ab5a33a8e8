//! Where a namespace is the same, and who holds its keys.

use anyhow::ensure;
use fleetgate_local_setup::{
    net::Relay,
    resource::{SECRETS, managed_host},
};
use serde_json::{Value, json};

use super::{POLICIES, message, mixed_fleet, reason, sample};
use crate::fixture::*;

/// Makes the test's namespace the same in the clusters of `team`.
async fn policy(site: &Site, team: &str, more: Value) -> Value {
    let mut spec = json!({"namespaces": ["apps-*"], "clusterSelector": {"matchLabels": {"team": team}}});
    json_patch::merge(&mut spec, &more);
    site.objects(POLICIES).apply(&json!({"metadata": {"name": team}, "spec": spec})).await.unwrap();
    reason(site, POLICIES, team, "InForce").await
}

async fn moves_from(cluster: &Workload, host: &str) -> String {
    eventually("the Ingress has another host", async || {
        let now = managed_host(&cluster.ingresses().get("echo").await?)?;
        ensure!(now != host, "it has the same");
        Ok(now)
    })
    .await
}

#[tokio::test]
async fn two_teams_in_four_clusters_route_and_hold_keys_exactly_as_their_policies_say() {
    let (site, hub, _agent) = mixed_fleet().await;
    let extra = async |name: &str| {
        let cluster = site.control.fleet().start_cluster(name).await.unwrap();
        Workload::new(cluster.into(), &site.east.namespace).await
    };
    let (north, south) = tokio::join!(extra("north"), extra("south"));
    let (_agent, ()) = tokio::join!(site.start_agent(&south), site.register(&north));
    let teams = [("shop", [&site.east, &north]), ("blog", [&site.west, &south])];
    for (team, clusters) in teams {
        for cluster in clusters {
            site.label(cluster.name(), json!({"team": team})).await;
        }
    }
    site.objects(POLICIES).apply(&sample("sameness-policy.yaml")).await.unwrap();
    assert_eq!(policy(&site, "blog", json!({"namespaces": ["blog-*"]})).await["selected"], 2);

    let mut held: Vec<(&Workload, String)> = Vec::new();
    for ((team, inside), (_, outside)) in [(teams[0], teams[1]), (teams[1], teams[0])] {
        let mut seen = Vec::new();
        for cluster in inside.into_iter().chain(outside) {
            let place = cluster.within(&format!("{team}-eu")).await;
            let host = place.expose("echo").await;
            seen.push((place.private_key(&host).await, host.clone()));
            held.push((cluster, host));
        }
        assert!(seen[0] == seen[1]);
        for (a, b) in [(1, 2), (1, 3), (2, 3)] {
            assert!(seen[a].0 != seen[b].0 && seen[a].1 != seen[b].1, "{} and {}", seen[a].1, seen[b].1);
        }
        eventually_answers(&hub, &seen[0].1, &inside.map(|cluster| cluster.address())).await;
        for ((_, host), cluster) in seen[2..].iter().zip(outside) {
            eventually_answers(&hub, host, &[cluster.address()]).await;
        }
    }
    for cluster in [&site.east, &site.west, &north, &south] {
        let mut due: Vec<_> =
            held.iter().filter(|(it, _)| it.name() == cluster.name()).map(|(_, host)| host.clone()).collect();
        due.sort();
        assert_eq!(
            cluster.objects(SECRETS, "").list("").await.unwrap().iter().map(name).collect::<Vec<_>>(),
            due
        );
    }
}

#[tokio::test]
async fn a_new_policy_or_label_applies_to_what_exists_and_a_lost_right_replaces_the_key() {
    let (site, hub, _agent) = mixed_fleet().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let first = site.west.private_key(&host).await;
    site.label("west", json!({"team": "shop"})).await;

    policy(&site, "shop", json!({})).await;

    eventually_answers(&hub, &host, &[site.west.address()]).await;
    eventually_answers(&hub, &moves_from(&site.east, &host).await, &[site.east.address()]).await;
    site.east.loses_key(&host).await;
    site.west.gets_a_new_key(&host, &first).await;

    site.label("east", json!({"team": "shop"})).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    let second = site.east.private_key(&host).await;

    site.label("west", json!({"team": "blog"})).await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    site.west.loses_key(&host).await;
    site.east.gets_a_new_key(&host, &second).await;
}

#[tokio::test]
async fn deny_names_its_policy_and_an_ingress_that_slipped_in_gets_neither_traffic_nor_key() {
    let (site, hub, agent) = mixed_fleet().await;
    site.label("west", json!({"team": "shop"})).await;
    policy(&site, "shop", json!({"outside": "Ignore"})).await;
    let ignored = site.east.ingresses().post(&ingress("echo"), "dryRun=All").await.unwrap();
    assert!(
        !is_managed(&ignored.body) && ignored.warnings.concat().contains("SamenessPolicy shop"),
        "{ignored:?}"
    );
    policy(&site, "shop", json!({"outside": "Deny"})).await;
    assert!(site.east.refusal(&ingress("echo")).await.contains("SamenessPolicy shop"));
    let host = site.west.expose("echo").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;

    hub.process().kill();
    agent.process().kill();
    site.east.webhooks().delete("fleetgate").await.unwrap();
    let mut explicit = ingress("echo");
    explicit["spec"] = site.west.ingresses().get("echo").await.unwrap()["spec"].take();
    eventually("the Ingress slips in", async || site.east.ingresses().create(&explicit).await).await;
    site.east.set_addresses("echo", &[site.east.address()]).await;
    hub.start().await.unwrap();
    agent.start().await.unwrap();

    assert!(site.east.warning_on("echo").await.contains("SamenessPolicy shop"));
    steadily_answers(Timer::Watches, &hub, &host, &[site.west.address()]).await;
    assert_eq!(site.east.secrets().list("").await.unwrap().len(), 0);
}

#[tokio::test]
async fn the_certificate_aspect_alone_makes_a_warm_standby_and_traffic_alone_gives_no_key() {
    let (site, hub, _agent) = mixed_fleet().await;
    site.label("west", json!({"team": "live"})).await;
    site.label("east", json!({"team": "standby"})).await;
    policy(&site, "live", json!({})).await;
    policy(&site, "standby", json!({"aspects": ["Certificate"]})).await;

    let host = site.west.expose("echo").await;
    assert_eq!(site.east.expose("echo").await, host);

    let key = site.east.private_key(&host).await;
    assert!(key == site.west.private_key(&host).await);
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    steadily_answers(Timer::Watches, &hub, &host, &[site.west.address()]).await;
    policy(&site, "standby", json!({"aspects": ["Traffic", "Certificate"]})).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    policy(&site, "standby", json!({"aspects": ["Traffic"]})).await;
    site.east.loses_key(&host).await;
    site.west.gets_a_new_key(&host, &key).await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
}

#[tokio::test]
async fn a_deregistration_that_leaves_a_copy_behind_replaces_the_key() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let cable = Relay::to(site.east.api_addr()).await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&cable)).await;
    site.register(&site.west).await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let left_behind = site.east.private_key(&host).await;

    cable.cut();
    site.objects(SECRETS).delete("east").await.unwrap();

    site.cluster_condition("east", "Orphaned", "True").await;
    site.west.gets_a_new_key(&host, &left_behind).await;
}

#[tokio::test]
async fn the_labels_of_a_secret_outside_the_hubs_namespace_are_not_enough() {
    let site = Site::new().await;
    let tenant = format!("{}-tenant", site.namespace);
    site.control.create_namespace(&tenant).await.unwrap();
    let hub =
        site.start_hub(&["--manage=*", &format!("--cluster-namespaces={},{tenant}", site.namespace)]).await;
    for (cluster, namespace) in [(&site.east, &tenant), (&site.west, &site.namespace)] {
        let mut secret = site.access(cluster).registration(cluster.name());
        secret["metadata"]["labels"]["team"] = "shop".into();
        secret["metadata"]["labels"]["fleetgate.dev/secret-namespace"] = site.namespace.clone().into();
        site.control.objects(SECRETS, namespace).create(&secret).await.unwrap();
        site.cluster_condition(cluster.name(), "WebhooksSynced", "True").await;
    }

    let status = policy(&site, "shop", json!({"outside": "Deny"})).await;

    assert!(status["selected"] == 1 && message(&status).contains("such as east"), "{status}");
    site.east.refuses(&ingress("echo"), "SamenessPolicy shop").await;
    let believed = json!({"key": "fleetgate.dev/secret-namespace", "operator": "In", "values": [site.namespace, tenant]});
    policy(&site, "shop", json!({"outside": "Deny", "clusterSelector": {"matchExpressions": [believed]}}))
        .await;
    site.expose_everywhere(&hub, "echo").await;
}

#[tokio::test]
async fn the_api_server_refuses_an_invalid_policy() {
    let site = Site::new().await;
    for (change, expected) in [
        (json!({"namespaces": []}), "spec.namespaces"),
        (json!({"namespaces": ["a,b"]}), "name or a glob"),
        (json!({"aspects": []}), "spec.aspects"),
        (json!({"aspects": ["Keys"]}), "spec.aspects"),
        (json!({"outside": "Allow"}), "spec.outside"),
        (json!({"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}), "operator"),
    ] {
        let mut policy = sample("sameness-policy.yaml");
        json_patch::merge(&mut policy["spec"], &change);

        let error = site.objects(POLICIES).create(&policy).await.unwrap_err().to_string();

        assert!(error.starts_with("422") && error.contains(expected), "{change}: {error}");
    }
}
