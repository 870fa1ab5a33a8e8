//! How API servers find the webhook, and what they trust there.

use anyhow::ensure;
use fleetgate_local_setup::{
    Traefik,
    cluster::Authority,
    resource::{INGRESSES, SECRETS},
};
use serde_json::json;

use super::stage::{Front, calls_the_webhook, client_config, secret};
use crate::fixture::*;

async fn eventually_calls(cluster: &Workload, base: &str, ca: &str) {
    eventually(&format!("the webhook is at {base}"), async || {
        let (url, bundle) = client_config(cluster).await?;
        ensure!(
            url.starts_with(&format!("{base}/clusters/")) && bundle.trim() == ca.trim(),
            "{url} {bundle}"
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_url_and_the_ca_follow_the_hubs_ingress_from_a_managed_host_to_the_users_own() {
    let site = Site::new().await;
    let front = Front::ingress(&site).await;
    let hub = front.start(&[]).await;
    let (east, ingresses) = (&site.east, site.objects(INGRESSES));

    site.register(east).await;
    let derived = host_of(&ingresses.get("webhook").await.unwrap());
    assert!(derived.starts_with(&format!("webhook-{}-", site.namespace)), "{derived}");
    eventually_calls(east, &format!("https://{derived}"), &site.ca().await).await;
    eventually_answers(&hub, &derived, &[site.control.address()]).await;
    calls_the_webhook(east).await;

    let chosen = json!({"metadata": {"annotations": {"fleetgate.dev/host": "hub"}}});
    ingresses.patch("webhook", &chosen).await.unwrap();
    eventually_calls(east, &format!("https://hub.{}", site.zone), &site.ca().await).await;
    calls_the_webhook(east).await;

    let own = format!("{}.example.test", site.namespace);
    site.control.fleet().proxy().add_host(&own, site.control.address());
    let spec = json!({"rules": [rule(&own, &["/"])], "tls": [{"hosts": [own], "secretName": "mine"}]});
    ingresses.patch("webhook", &json!({"spec": spec})).await.unwrap();
    for name in ["first", "second"] {
        let authority = Authority::new(name).unwrap();
        let (ca, pair) = (authority.pem(), authority.server(&own).unwrap());
        let entries = [("tls.crt", &*pair.certificate), ("tls.key", &pair.key), ("ca.crt", &ca)];
        site.objects(SECRETS).apply(&secret("mine", &entries)).await.unwrap();
        eventually_calls(east, &format!("https://{own}"), &ca).await;
        calls_the_webhook(east).await;
    }

    site.objects(SECRETS).patch("mine", &json!({"data": {"ca.crt": null}})).await.unwrap();
    eventually_calls(east, &format!("https://{own}"), "").await;
    site.cluster_condition("east", "WebhooksSynced", "False").await;
}

#[tokio::test]
async fn the_webhook_ca_flag_wins_and_follows_its_file() {
    let site = Site::new().await;
    let [first, second] = ["first", "second"].map(|name| Authority::new(name).unwrap().pem());
    let file = site.control.fleet().write("ca.crt", &first).unwrap();
    let hub = site.start_hub(&[&format!("--webhook-ca={}", file.display())]).await;
    let base = hub.webhook_url();
    site.objects(SECRETS).create(&site.access(&site.east).registration("east")).await.unwrap();

    eventually_calls(&site.east, &base, &first).await;
    std::fs::write(&file, &second).unwrap();
    eventually_calls(&site.east, &base, &second).await;

    hub.process().stop().await.unwrap();
    let _hub = site.start_hub(&["--webhook-ca=system"]).await;
    eventually_equals("the bundle", "", async || Ok(client_config(&site.east).await?.1)).await;
}

#[tokio::test]
async fn a_hub_starts_without_its_ingress_and_kubectl_can_repair_that_ingress_while_it_is_down() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    let _traefik = Traefik::start(site.control).await.unwrap();
    let front = Front::awaiting_ingress(&site).await;
    let hub = front.start(&["--failure-policy=fail"]).await;
    site.objects(SECRETS).create(&site.access(site.control).registration("own")).await.unwrap();
    eventually("the condition names the remedy", async || {
        let condition = site.cluster_condition("own", "WebhooksSynced", "False").await;
        ensure!(condition["message"].to_string().contains("mctc-component"), "{condition}");
        Ok(())
    })
    .await;

    front.create_ingress().await;
    site.cluster_condition("own", "WebhooksSynced", "True").await;

    hub.process().kill();
    let ingresses = site.objects(INGRESSES);
    let refused = ingresses.create(&ingress("other")).await.unwrap_err().to_string();
    assert!(refused.contains("failed calling webhook"), "{refused}");
    ingresses.patch("webhook", &json!({"spec": {"tls": null}})).await.unwrap();
    ingresses.delete("webhook").await.unwrap();
    front.create_ingress().await;

    hub.start().await.unwrap();
    let created = eventually("Ingresses pass again", async || ingresses.create(&ingress("other")).await);
    assert!(is_managed(&created.await));
}
