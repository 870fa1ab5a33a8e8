//! Of two Secrets for one cluster, one that works wins.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use data_encoding::BASE64;
use fleetgate_local_setup::{
    Kubeconfig,
    resource::{DNS_RECORDS, items},
};

use super::*;

fn argo(name: &str, access: &Kubeconfig, namespaces: &str) -> Value {
    let Credential::Token(token) = &access.credential else { panic!("not a token") };
    let config =
        json!({"bearerToken": token, "tlsClientConfig": {"caData": BASE64.encode(access.ca.as_bytes())}});
    json!({
        "metadata": {"name": name, "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        "stringData": {"server": access.server, "namespaces": namespaces, "config": config.to_string()},
    })
}

/// Waits until the host's DNSRecord has this cluster, and no other.
async fn published_as(site: &Site, host: &str, cluster: &str) {
    eventually(&format!("only {cluster} is published"), async || {
        let endpoints = site.objects(DNS_RECORDS).get(host).await?["spec"]["endpoints"].take();
        ensure!(matches!(items(&endpoints), [only] if only["setIdentifier"] == cluster), "{endpoints}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_older_secret_for_some_namespaces_gives_way_and_does_not_keep_the_cluster_from_being_cleaned() {
    let site = Site::new().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    let scoped = east.service_account(&east.namespace, "scoped").await.unwrap();
    let account = format!("--serviceaccount={}:scoped", east.namespace);
    let bind =
        ["create", "rolebinding", &east.namespace, "--clusterrole=cluster-admin", &account, "-n=kube-system"];
    east.kubectl(&bind, "").await.unwrap();
    site.objects(SECRETS).create(&argo("scoped", &scoped, "kube-system")).await.unwrap();
    eventually("the scoped Secret has identified the cluster", async || {
        let status = site.objects(WORKLOAD_CLUSTERS).get("scoped").await?["status"].take();
        ensure!(status["clusterUid"].is_string(), "{status}");
        Ok(())
    })
    .await;
    site.disconnected("scoped", "Forbidden").await;

    site.objects(SECRETS).create(&argo("whole", &east.admin_account("whole").await, "")).await.unwrap();

    site.cluster_condition("whole", "WebhooksSynced", "True").await;
    assert!(site.disconnected("scoped", "Duplicate").await.contains("whole"));
    let host = east.expose("echo").await;
    eventually_answers(&hub, &host, &[east.address()]).await;

    site.objects(SECRETS).delete("whole").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &["scoped"]).await;
    assert_eq!(east.webhooks().find("fleetgate").await.unwrap(), None);
    site.disconnected("scoped", "Forbidden").await;
}

#[tokio::test]
async fn one_whose_token_expires_hands_over_its_hosts_and_its_spec_and_does_not_take_them_back() {
    let site = Site::new().await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    site.register_as("old", &site.access(east)).await;
    let host = east.expose("echo").await;
    published_as(&site, &host, "old").await;
    site.steer("old", json!({"weight": 7})).await;
    site.objects(SECRETS).create(&site.access(east).registration("young")).await.unwrap();
    site.disconnected("young", "Duplicate").await;
    let expired = east.kubeconfig(Credential::Token(TOKEN.into()));

    let handover = async {
        site.objects(SECRETS).apply(&expired.registration("old")).await.unwrap();
        site.cluster_condition("young", "Connected", "True").await;
        published_as(&site, &host, "young").await;
        site.cluster_condition("old", "WebhooksSynced", "False").await;
    };
    let asking = async {
        loop {
            assert_eq!(hub.dns().addresses(&host).await.unwrap(), BTreeSet::from([east.address()]));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! { () = handover => {}, () = asking => {} }

    assert_eq!(site.objects(WORKLOAD_CLUSTERS).get("young").await.unwrap()["spec"]["weight"], 7);
    site.objects(SECRETS).apply(&site.access(east).registration("old")).await.unwrap();
    restart(&hub).await;
    site.disconnected("old", "Duplicate").await;
    steadily(Timer::Watches, "young serves", async || {
        let young = site.objects(WORKLOAD_CLUSTERS).get("young").await?;
        fleetgate_local_setup::resource::expect_condition(&young, "Connected", "True").map(drop)
    })
    .await;
}

#[tokio::test]
async fn of_two_with_one_name_a_refused_one_gives_way_only_to_one_for_the_same_server() {
    let site = Site::new().await;
    let (east, [first, second, third]) =
        (&site.east, ["a", "b", "c"].map(|it| format!("{}-{it}", site.namespace)));
    for namespace in [&first, &second, &third] {
        site.control.create_namespace(namespace).await.unwrap();
    }
    let hub =
        site.start_hub(&["--manage=*", &format!("--cluster-namespaces={first},{second},{third}")]).await;
    let register = async |namespace: &str, access: Kubeconfig| {
        site.control.objects(SECRETS, namespace).create(&argo("east", &access, "")).await.unwrap();
    };
    register(&first, east.service_account(&east.namespace, "scoped").await.unwrap()).await;
    site.disconnected("east", "Forbidden").await;
    register(&second, site.west.admin_account("other").await).await;

    register(&third, east.admin_account("whole").await).await;

    site.cluster_condition("east", "WebhooksSynced", "True").await;
    let host = east.expose("echo").await;
    eventually_answers(&hub, &host, &[east.address()]).await;
    assert_eq!(site.west.webhooks().find("fleetgate").await.unwrap(), None);
}
