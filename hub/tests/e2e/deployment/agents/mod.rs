//! How agents reach the TLS port, and that no other port serves them.

mod controllers;
mod manifests;

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Replica,
    net::{Balancer, fresh_address, https},
    resource::{INGRESSES, SECRETS, SERVICES},
};
use serde_json::{Value, json};

use super::stage::{Front, Pods, assert_never_forbidden, doctor, release};
use crate::fixture::*;

/// The status and body of an empty report.
async fn report(client: &reqwest::Client, base: &str, token: &str) -> Result<(u16, String)> {
    let request = client.post(format!("{base}/agent/v1/report")).json(&json!({}));
    let response = request.bearer_auth(token.trim()).header("fleetgate-cluster-uid", "edge").send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

/// Waits until doctor's check of the agents has this outcome and these words.
pub(super) async fn doctor_says(site: &Site, hub: &Replica, outcome: &str, words: &[&str]) {
    eventually(&format!("doctor says {words:?}"), async || {
        let check = doctor(site, hub, "Agents").await?;
        let has_words = words.iter().all(|words| check.to_string().contains(words));
        ensure!(check["outcome"] == outcome && has_words, "{check}");
        Ok(())
    })
    .await;
}

pub(super) async fn is_sent_a_key(cluster: &Workload, name: &str) -> Value {
    cluster.key(&host_of(&cluster.create(&annotated(name, "fleetgate.dev/managed", "true")).await)).await
}

#[tokio::test]
async fn every_role_that_serves_agents_does_so_on_the_tls_port_and_answers_404_on_the_plain_one() {
    let site = Site::new().await;
    for role in ["all", "controller"] {
        let hub = site.replica(&site.access(site.control), &[&format!("--role={role}")]);
        let (tls, plain) = (hub.webhook_url(), format!("http://{}", hub.webhook_plain_addr()));
        hub.flag("webhook-url", &tls).flag("webhook-plain-addr", hub.webhook_plain_addr());
        hub.start().await.unwrap();
        let token = site.token("edge").await;
        let client = https::trusting(&site.ca().await).unwrap().build().unwrap();

        eventually_equals("a report's status", 204, async || Ok(report(&client, &tls, &token).await?.0))
            .await;

        let (status, refusal) = report(&client, &plain, &token).await.unwrap();
        assert!(status == 404 && refusal.contains("fleetgate doctor"), "{role}: {status} {refusal}");
        let desired = client.get(format!("{plain}/agent/v1/desired")).bearer_auth(token.trim());
        assert_eq!(desired.header("fleetgate-cluster-uid", "edge").send().await.unwrap().status(), 404);
        hub.process().stop().await.unwrap();
    }
}

#[tokio::test]
async fn under_another_controller_an_agent_calls_its_own_service_at_the_address_that_doctor_gives() {
    let site = Site::new().await;
    site.control_traefik().await;
    let values = "--set=splitRoles=true,agents.service.type=LoadBalancer";
    let notes = release(&site, "fleetgate", &["--skip-crds", values]).await;
    assert!(notes.contains("Agents call the Service fleetgate-agents"), "{notes}");
    let (pods, balancer) = (Pods::start(&site, "fleetgate").await, Balancer::start().await.unwrap());
    balancer.add(pods.behind(&site, "fleetgate-agents", "https").await);
    let (hub, address, token) = (pods.name_server(), balancer.addr().ip(), site.token("east").await);
    doctor_says(&site, hub, "failed", &["east", "outside address"]).await;

    let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
    site.objects(SERVICES).patch_status("fleetgate-agents", &status).await.unwrap();
    doctor_says(&site, hub, "warning", &["east", &format!("https://{address},")]).await;
    let agent = site.agent(&site.east, &format!("https://{}", balancer.addr()), &token).await;
    agent.start().await.unwrap();

    site.cluster_condition("east", "WebhooksSynced", "True").await;
    is_sent_a_key(&site.east, "pulled").await;
    doctor_says(&site, hub, "ok", &[&format!("https://{address}")]).await;
    pods.users(&site).iter().for_each(|user| assert_never_forbidden(site.control, user));
}

#[tokio::test]
async fn agent_hosts_go_into_the_certificate_once_however_they_are_written() {
    let site = Site::new().await;
    let address = fresh_address().unwrap();
    let hub = site.start_hub(&[&format!("--agent-hosts= Agents.Example.Test., {address},[0:0::1],")]).await;
    let (ca, token) = (site.ca().await, site.token("edge").await);
    let client =
        https::trusting(&ca).unwrap().resolve("agents.example.test", hub.webhook_addr()).build().unwrap();
    let url = format!("https://agents.example.test:{}", hub.webhook_addr().port());

    eventually_equals("a report's status", 204, async || Ok(report(&client, &url, &token).await?.0)).await;

    let stored = async || site.objects(SECRETS).get("fleetgate-webhook-tls").await;
    let first = stored().await.unwrap();
    steadily(Timer::Watches, "the certificate stays", async || {
        ensure!(stored().await? == first, "it was issued again");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn doctor_names_each_agents_cluster_behind_the_plain_port_with_the_step_for_its_controller() {
    let site = Site::new().await;
    let front = Front::awaiting_ingress(&site).await;
    front.create_ingress().await;
    let hub = front.start(&[]).await;
    site.objects(SECRETS).create(&site.access(&site.west).registration("pushed")).await.unwrap();
    for name in ["edge-1", "edge-2"] {
        site.token(name).await;
    }

    doctor_says(&site, &hub, "failed", &["of edge-1, edge-2 to", "agents.service.type", "cluster token"])
        .await;

    create_class(site.control, &site.namespace, "k8s.io/ingress-nginx").await;
    let classed = json!({"spec": {"ingressClassName": site.namespace}});
    site.objects(INGRESSES).patch("webhook", &classed).await.unwrap();
    doctor_says(&site, &hub, "failed", &["of edge-1, edge-2 to", "agents.via=ingress-nginx"]).await;
}

#[tokio::test]
async fn doctor_names_the_agents_clusters_where_only_the_pods_show_that_the_url_may_not_serve_them() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    site.token("edge").await;
    doctor_says(&site, &hub, "ok", &[]).await;

    for (values, words) in [
        ("--set=splitRoles=true,ingress.enabled=false,webhook.url=https://hub.test", "agents.service.type"),
        ("--set=splitRoles=false", "--webhook-addr"),
    ] {
        release(&site, "other", &["--skip-crds", values]).await;
        doctor_says(&site, &hub, "warning", &["of edge need", words]).await;
    }
}
