//! Registration Secrets that are deleted or hidden.

use fleetgate_local_setup::{
    net::{Relay, fresh_address, https},
    resource::{Resource, SECRETS},
};
use tokio::net::TcpListener;

use super::*;

const QUICK_STOP: &str = "--shutdown-delay=0s";

async fn put_back(site: &Site, cluster: &Workload) {
    site.objects(SECRETS).apply(&site.access(cluster).registration(cluster.name())).await.unwrap();
}

#[tokio::test]
async fn pruned_secrets_wait_through_a_restart_until_they_are_put_back_or_confirmed() {
    let (site, hub) = Site::running_with(&["--manage=*", QUICK_STOP]).await;
    let follower = site.replica(&site.access(site.control), &["--manage=*", "--role=webhook"]);
    follower.start().await.unwrap();
    let (host, both) = (site.expose_everywhere(&hub, "echo").await, site.addresses());
    let deleted = expose(&site, &site.east, "deleted").await;
    eventually_answers(&follower, &host, &both).await;
    site.west.settled("echo").await;
    let written = site.west.writes_by(&site.namespace).unwrap();
    let prune = async || {
        let all =
            format!("/api/v1/namespaces/{}/secrets?labelSelector=fleetgate.dev/cluster", site.namespace);
        site.control.request(http::Method::DELETE, &all, None).await.unwrap().success().unwrap();
        waits(&site, &["secret east", "secret west"]).await;
    };

    answering(&follower, &host, &both, async {
        prune().await;

        site.cluster_condition("east", "RemovalWaiting", "True").await;
        eventually_reports(&follower, r#"fleetgate_removals_waiting{cause="secret"}"#, 2.0).await;
        let page = https::get_plain(follower.http_addr(), "/").await.unwrap().1;
        for shown in [site.command(&["status"]).await.unwrap(), site.complaints(&hub).await, page] {
            assert!(
                shown.contains("of the cluster west is deleted or hidden") && shown.contains("confirm"),
                "{shown}"
            );
        }
        let mut again = site.east.ingresses().get("echo").await.unwrap();
        again["spec"] = ingress("echo")["spec"].take();
        assert_eq!(
            rule_hosts(&site.east.ingresses().patch("echo", &again).await.unwrap()),
            [OWN_HOST, &host]
        );
        eventually("a new Ingress gets no host", async || {
            let reply = site.east.ingresses().post(&ingress("new"), "dryRun=All").await?;
            ensure!(
                !is_managed(&reply.body) && reply.warnings.concat().contains("Secret on the hub is gone"),
                "{reply:?}"
            );
            Ok(())
        })
        .await;
        site.east.ingresses().delete("deleted").await.unwrap();
        eventually_answers(&hub, &deleted, &[]).await;

        put_back(&site, &site.east).await;
        waits(&site, &["secret west"]).await;
        put_back(&site, &site.west).await;
        waits(&site, &[]).await;
        eventually_reports(&hub, r#"fleetgate_clusters{state="ready"}"#, 2.0).await;

        prune().await;
        assert_eq!(site.west.writes_by(&site.namespace).unwrap(), written);
        restart_as_leader(&hub).await;
        site.disconnected("west", "SecretGone").await;
        fails_saying(site.command(&["confirm"]).await, "nothing is confirmed");
        assert_eq!(hub.dns().addresses(&host).await.unwrap(), both.into());
    })
    .await;

    let said = confirm(&site).await;

    assert!(
        said.contains("cluster detach east --from") && said.contains("cluster detach west --from"),
        "{said}"
    );
    site.cluster_condition("east", "Orphaned", "True").await;
    eventually_answers(&follower, &host, &[]).await;
    assert_eq!(confirm(&site).await.trim(), "No removal waits.");
}

#[tokio::test]
async fn a_cluster_above_the_limit_waits_without_new_keys_and_comes_back_as_it_left() {
    let (site, hub) = Site::running_with(&["--manage=*", "--removal-limit=1", "--dns-ttl=0s"]).await;
    let shared = site.expose_everywhere(&hub, "echo").await;
    let (own, _) = tokio::join!(expose(&site, &site.east, "first"), expose(&site, &site.east, "second"));
    let (clusters, old) = (site.objects(WORKLOAD_CLUSTERS), site.east.private_key(&shared).await);
    site.label("east", json!({"team": "shop"})).await;

    let hide = json!({"metadata": {"labels": {"fleetgate.dev/cluster": "false"}}});
    site.objects(SECRETS).patch("east", &hide).await.unwrap();

    waits(&site, &["secret east"]).await;
    site.objects(SECRETS).delete(&format!("{shared}-source")).await.unwrap();
    eventually_equals("\"west has the old key\"", false, async || {
        Ok(site.west.private_key(&shared).await == old)
    })
    .await;
    site.command(&["cluster", "drain", "east"]).await.unwrap();
    waits(&site, &["secret east"]).await;
    assert!(site.east.private_key(&shared).await == old);

    assert!(!confirm(&site).await.contains("detach"));
    assert_eq!(clusters.find("east").await.unwrap(), None);
    assert_eq!(site.east.secrets().find(&own).await.unwrap(), None);

    site.objects(SECRETS).delete("east").await.unwrap();
    answering(&hub, &shared, &[site.west.address()], async {
        site.register(&site.east).await;
        site.withheld(&shared, "east", "Drained").await;
    })
    .await;
    assert_eq!(clusters.get("east").await.unwrap()["metadata"]["labels"]["team"], "shop");

    site.command(&["cluster", "detach", "east"]).await.unwrap();
    site.register(&site.east).await;
    eventually_answers(&hub, &shared, &site.addresses()).await;
    assert_eq!(clusters.get("east").await.unwrap()["metadata"]["labels"]["team"], Value::Null);
}

#[tokio::test]
async fn while_a_watch_of_the_secrets_fails_a_deletion_waits_and_a_detach_does_not() {
    let site = Site::new().await;
    let elsewhere = format!("{}-clusters", site.namespace);
    site.control.create_namespace(&elsewhere).await.unwrap();
    let bindings = |namespace| {
        let kind = Resource::new("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
        site.control.objects(kind, namespace)
    };
    let binding = json!({
        "metadata": {"name": "hub"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": site.namespace, "name": "hub"}],
    });
    for namespace in [&site.namespace, &elsewhere] {
        bindings(namespace).create(&binding).await.unwrap();
    }
    let cable = Relay::to(site.control.api_addr()).await.unwrap();
    let account = site.control.service_account(&site.namespace, "hub").await.unwrap().via(&cable);
    let namespaces = format!("--cluster-namespaces={},{elsewhere}", site.namespace);
    let hub = site.replica(&account, &["--manage=*", "--dns-ttl=0s", &namespaces]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    tokio::join!(site.register(&site.east), site.register(&site.west));
    let (host, east) = (expose(&site, &site.east, "echo").await, [site.east.address()]);
    let key = site.east.private_key(&host).await;
    bindings(&elsewhere).delete("hub").await.unwrap();
    // Rights are checked only when a watch starts.
    eventually("the hub may not watch the other namespace", async || {
        cable.close_connections();
        steadily_answers(Timer::Watches, &hub, &host, &east).await;
        let is_refusal = |line: &str| line.contains("cannot watch") && line.contains(&elsewhere);
        ensure!(hub.process().log().lines().any(is_refusal), "it has not said so");
        Ok(())
    })
    .await;

    let moved = site.control.objects(SECRETS, &elsewhere);
    moved.create(&site.access(&site.east).registration("east")).await.unwrap();
    site.objects(SECRETS).delete("east").await.unwrap();

    answering(&hub, &host, &east, async {
        waits(&site, &["secret east"]).await;
        site.command(&["cluster", "detach", "west"]).await.unwrap();
    })
    .await;
    bindings(&elsewhere).create(&binding).await.unwrap();
    let secret = async || Ok(site.objects(WORKLOAD_CLUSTERS).get("east").await?["status"]["secret"].take());
    answering(
        &hub,
        &host,
        &east,
        eventually_equals("the Secret", json!(format!("{elsewhere}/east")), secret),
    )
    .await;
    waits(&site, &[]).await;
    assert!(site.east.private_key(&host).await == key);

    moved.delete("east").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;
}

#[tokio::test]
async fn the_wait_ends_by_itself_once_the_cluster_has_failed_its_probes_for_ten_minutes() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--removal-limit=0"]).await;
    site.register(&site.east).await;
    let balancer = TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
    let address = balancer.local_addr().unwrap();
    let probed = annotated("echo", "fleetgate.dev/health-port", &address.port().to_string());
    let host = host_of(&site.east.create(&probed).await);
    site.east.set_addresses("echo", &[address.ip()]).await;
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 1.0).await;
    site.objects(SECRETS).delete("east").await.unwrap();
    waits(&site, &["secret east"]).await;

    drop(balancer);

    let mut ledger = eventually("the failure is noted", async || {
        let ledger = ledger(&site).await?;
        ensure!(ledger["departures"]["east"]["failingSince"].is_string(), "{ledger}");
        Ok(ledger)
    })
    .await;
    assert_eq!(hub.dns().addresses(&host).await.unwrap(), [address.ip()].into());
    let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10);
    ledger["departures"]["east"]["failingSince"] = json!(long_ago);
    let aged = json!({"data": {"ledger.json": ledger.to_string()}});
    site.objects(CONFIG_MAPS).patch("fleetgate-removals", &aged).await.unwrap();

    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;
    eventually_answers(&hub, &host, &[]).await;
}
