//! Secrets that register a cluster, change its credentials and take it away.

use fleetgate_local_setup::{
    cluster::Credential,
    net::Relay,
    resource::{DNS_RECORDS, ROUTE_SLICES, SECRETS, WORKLOAD_CLUSTERS},
};
use serde_json::{Value, json};

use crate::fixture::*;

#[tokio::test]
async fn an_argo_cd_secret_is_read_as_go_reads_it() {
    let site = Site::new().await;
    let _hub = site.start_hub(&["--manage=*"]).await;
    let access = site.access(&site.east);
    let Credential::Certificate(identity) = &access.credential else { panic!("not a certificate") };
    let wrapped = |pem: &str| data_encoding::BASE64_MIME.encode(pem.as_bytes());
    let tls = json!({"CAData": wrapped(&access.ca), "certdata": wrapped(&identity.certificate), "keyData": wrapped(&identity.key)});
    let config = json!({"TLSClientConfig": tls, "bearerToken": null, "awsAuthConfig": null, "novel": 1});
    let labels = json!({
        "argocd.argoproj.io/secret-type": "cluster",
        "region": "eu",
        "app.kubernetes.io/instance": "clusters",
        "argocd.argoproj.io/instance": "clusters",
    });
    let data = json!({"name": "Display Name", "server": access.server, "config": config.to_string()});

    site.objects(SECRETS)
        .create(&json!({"metadata": {"name": "east", "labels": labels}, "stringData": data}))
        .await
        .unwrap();

    site.cluster_condition("east", "WebhooksSynced", "True").await;
    let labels = &site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap()["metadata"]["labels"];
    assert_eq!(labels["region"], "eu");
    assert!(labels["app.kubernetes.io/instance"].is_null(), "{labels}");
    assert!(labels["argocd.argoproj.io/instance"].is_null(), "{labels}");
}

#[tokio::test]
async fn argo_cds_in_cluster_address_registers_the_hubs_own_cluster() {
    let site = Site::new().await;
    let hub_cluster = site.east.within(&site.namespace).await;
    hub_cluster.install_crds(binary()).await.unwrap();
    let hub = site.replica(&site.access(&hub_cluster), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    site.east.create(&ingress("echo")).await;
    let metadata = json!({"name": "own", "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    let secret = json!({"metadata": metadata, "stringData": {"server": "https://kubernetes.default.svc"}});

    hub_cluster.secrets().create(&secret).await.unwrap();

    site.east.key(&host_of(&site.east.adopted("echo").await)).await;
}

#[tokio::test]
async fn only_secrets_in_the_given_namespaces_that_match_the_selector_register() {
    let site = Site::new().await;
    let elsewhere = format!("{}-clusters", site.namespace);
    site.control.create_namespace(&elsewhere).await.unwrap();
    let _hub = site.start_hub(&["--cluster-namespaces", &elsewhere, "--cluster-selector=env=prod"]).await;

    for (namespace, name, env, cluster) in [
        (&site.namespace, "wrong-namespace", "prod", &site.west),
        (&elsewhere, "wrong-label", "test", &site.west),
        (&elsewhere, "east", "prod", &site.east),
    ] {
        let mut secret = site.access(cluster).registration(name);
        secret["metadata"]["labels"]["env"] = env.into();
        site.control.objects(SECRETS, namespace).create(&secret).await.unwrap();
    }

    site.cluster_condition("east", "WebhooksSynced", "True").await;
    assert_eq!(site.names(WORKLOAD_CLUSTERS).await.unwrap(), ["east"]);
}

#[tokio::test]
async fn the_hub_never_asks_for_other_peoples_secrets() {
    let (site, hub) = Site::running().await;
    site.expose_everywhere(&hub, "echo").await;

    for cluster in [site.control, &site.east] {
        let mut listings = cluster.calls_by(&site.namespace).unwrap();
        listings.retain(|call| call.resource == "secrets" && ["list", "watch"].contains(&call.verb.as_str()));
        assert!(!listings.is_empty());
        for call in listings {
            let by_label = call.uri.contains("fleetgate.dev")
                || call.uri.contains("argoproj.io")
                || call.uri.contains("x-k8s.io");
            assert!(by_label || call.name.starts_with("fleetgate-"), "{call:?}");
        }
    }
}

#[tokio::test]
async fn new_credentials_take_effect_with_no_change_in_dns() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    site.host_ready(&host, "True").await;
    let record = site.objects(DNS_RECORDS).get(&host).await.unwrap();
    let successor = format!("{}-successor", site.namespace);

    let renewed = site.east.superuser(&successor).unwrap().registration("east");
    site.objects(SECRETS).apply(&renewed).await.unwrap();

    steadily_answers(Timer::Departure, &hub, &host, &site.addresses()).await;
    eventually("the new credentials watch Ingresses", async || {
        let calls = site.east.calls_by(&successor)?;
        anyhow::ensure!(
            calls.iter().any(|call| call.verb == "watch" && call.resource == "ingresses"),
            "{calls:?}"
        );
        Ok(())
    })
    .await;
    assert_eq!(site.objects(DNS_RECORDS).get(&host).await.unwrap(), record);
    let old_calls = site.east.calls_by(&site.namespace).unwrap();
    site.east.key(&site.east.expose("later").await).await;
    assert_eq!(site.east.calls_by(&site.namespace).unwrap(), old_calls);
}

#[tokio::test]
async fn a_secret_that_is_deleted_and_made_again_at_once_costs_nothing() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let (key, secret) = (site.east.key(&host).await, site.access(&site.east).registration("east"));

    site.objects(SECRETS).delete("east").await.unwrap();
    site.objects(SECRETS).create(&secret).await.unwrap();

    steadily_answers(Timer::Departure, &hub, &host, &site.addresses()).await;
    assert_eq!(site.east.key(&host).await, key);
}

#[tokio::test]
async fn deregistration_removes_what_the_hub_put_in_that_cluster() {
    let (site, hub) = Site::running().await;
    let host = site.expose_everywhere(&hub, "echo").await;

    site.objects(SECRETS).delete("east").await.unwrap();

    site.eventually_holds(WORKLOAD_CLUSTERS, &["west"]).await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    assert_eq!(site.east.webhooks().find("fleetgate").await.unwrap(), None);
    assert_eq!(site.east.secrets().find(&host).await.unwrap(), None);
    let released = site.east.ingresses().get("echo").await.unwrap();
    assert_eq!(released["spec"], ingress("echo")["spec"]);
    assert_eq!(released["metadata"]["annotations"], Value::Null);
    eventually("only west has RouteSlices", async || {
        let slices = site.objects(ROUTE_SLICES).list("").await?;
        anyhow::ensure!(
            !slices.is_empty() && slices.iter().all(|it| it["spec"]["cluster"] == "west"),
            "{slices:?}"
        );
        Ok(())
    })
    .await;
    assert_eq!(host_of(&site.west.ingresses().get("echo").await.unwrap()), host);
    assert!(site.west.secrets().find(&host).await.unwrap().is_some());
}

#[tokio::test]
async fn a_cluster_that_cannot_be_cleaned_is_orphaned_and_passes_writes_until_it_is_registered_again() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let cable = Relay::to(site.east.api_addr()).await.unwrap();
    site.register_as("east", &site.access(&site.east).via(&cable)).await;
    site.register(&site.west).await;
    let host = site.expose_everywhere(&hub, "echo").await;

    cable.cut();
    site.objects(SECRETS).delete("east").await.unwrap();

    let orphaned = site.cluster_condition("east", "Orphaned", "True").await;
    assert!(orphaned["message"].as_str().unwrap().contains("fleetgate cluster detach east"), "{orphaned}");
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    let reply = site.east.ingresses().post(&ingress("later"), "").await.unwrap();
    assert!(reply.warnings.iter().any(|warning| warning.contains("fleetgate")), "{reply:?}");
    assert!(!is_managed(&reply.success().unwrap()));

    site.register(&site.east).await;
    eventually_answers(&hub, &host, &site.addresses()).await;
    site.east.adopted("later").await;
}

#[tokio::test]
async fn a_cluster_and_an_ingress_may_have_the_longest_names_that_kubernetes_takes() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let name = format!("cluster-api.{}.example", "x".repeat(233));

    site.register_as(&name, &site.access(&site.east)).await;
    let host = site.east.expose(&"n".repeat(253)).await;

    eventually_answers(&hub, &host, &[site.east.address()]).await;
    site.eventually_holds(DNS_RECORDS, &[&host]).await;
}
