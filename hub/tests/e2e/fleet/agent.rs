//! The agent's life: its manifests, its token, and the hub's CA.

use std::time::Duration;

use anyhow::ensure;
use fleetgate_local_setup::{
    Agent, Replica,
    cluster::{Authority, Identity},
    resource::{DEPLOYMENTS, LEASES, Resource, SECRETS, WORKLOAD_CLUSTERS, expect_condition, secret_text},
    wait,
};
use serde_json::json;

use super::mixed_fleet;
use crate::{fixture::*, traffic::outside::tls};

async fn is_refused(agent: &Agent, log_from: usize, cause: &str) {
    eventually(&format!("the agent logs {cause:?} and is not ready"), async || {
        let log = agent.process().log();
        let says = |line: &str| line.contains("the hub refuses this agent") && line.contains(cause);
        ensure!(log[log_from..].lines().any(says), "{log}");
        ensure!(agent.get("/readyz").await?.0 == 503, "it is ready");
        Ok(())
    })
    .await;
    assert_eq!(agent.get("/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn a_replaced_or_revoked_token_is_refused_and_the_agent_removes_nothing() {
    let (site, hub, agent) = mixed_fleet().await;
    let host = site.expose_everywhere(&hub, "echo").await;
    let metrics = agent.get("/metrics").await.unwrap().1;
    assert!(
        metrics.contains("fleetgate_agent_connected 1") && metrics.contains("fleetgate_agent_routes 1"),
        "{metrics}"
    );
    site.east.settled("echo").await;
    let writes = site.east.writes_by(AGENT_USER).unwrap();

    let token = site.token("east").await;

    assert_eq!(token.lines().count(), 1);
    is_refused(&agent, 0, "fleetgate cluster token").await;
    steadily_answers(Timer::Retry, &hub, &host, &site.addresses()).await;
    agent.replace_token(&token).unwrap();
    agent.ready().await.unwrap();
    let secret = token.trim().rsplit('_').next().unwrap();
    let stored = site.objects(WORKLOAD_CLUSTERS).get("east").await.unwrap().to_string();
    let log = agent.process().log();
    assert!([&stored, &log, &hub.process().log()].iter().all(|text| !text.contains(secret)));

    let left_behind = site.west.private_key(&host).await;
    site.objects(WORKLOAD_CLUSTERS).delete("east").await.unwrap();

    is_refused(&agent, log.len(), "401").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;
    site.west.gets_a_new_key(&host, &left_behind).await;
    agent.process().start().unwrap();
    steadily(Timer::Retry, "the key and the webhook stay", async || {
        site.east.secrets().get(&host).await?;
        site.east.webhooks().get("fleetgate").await.map(drop)
    })
    .await;
    assert_eq!(site.east.writes_by(AGENT_USER).unwrap(), writes);
}

#[tokio::test]
async fn a_name_that_is_revoked_and_reused_at_once_inherits_no_address() {
    let (site, hub, _agent) = mixed_fleet().await;
    let host = site.expose_everywhere(&hub, "echo").await;

    site.objects(WORKLOAD_CLUSTERS).delete("east").await.unwrap();
    site.token("east").await;

    eventually_answers(&hub, &host, &[site.west.address()]).await;
}

#[tokio::test]
async fn a_token_serves_only_the_cluster_that_used_it_first() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    let (url, token) = (hub.webhook_url(), site.token("east").await);
    site.disconnected("east", "AwaitingAgent").await;
    let first = site.agent(&site.east, &url, &token).await;
    first.start().await.unwrap();
    site.cluster_condition("east", "WebhooksSynced", "True").await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    site.west.create(&ingress("echo")).await;
    site.west.set_addresses("echo", &[site.west.address()]).await;

    let elsewhere = site.agent(&site.west, &url, &token).await;
    let twin = site.agent(&site.east, &url, &site.token("twin").await).await;
    elsewhere.process().start().unwrap();
    twin.process().start().unwrap();

    is_refused(&elsewhere, 0, "belongs to another cluster").await;
    is_refused(&twin, 0, "registered already, as east").await;
    steadily_answers(Timer::Retry, &hub, &host, &[site.east.address()]).await;
    assert_eq!(site.west.secrets().list("").await.unwrap().len(), 0);
}

async fn serving_certificate(site: &Site) -> Identity {
    let secret = site.objects(SECRETS).get("fleetgate-webhook-tls").await.unwrap();
    let [certificate, key] = ["tls.crt", "tls.key"].map(|entry| secret_text(&secret, entry).unwrap());
    Identity { certificate, key }
}

/// Whether the agent completes TLS with a server that has this certificate, at the address of the stopped hub.
async fn accepts(hub: &Replica, identity: &Identity) -> bool {
    let listener = tokio::net::TcpListener::bind(hub.webhook_addr()).await.unwrap();
    eventually("the agent calls", async || {
        match tls::acceptor(identity).accept(listener.accept().await?.0).await {
            Ok(_) => Ok(true),
            Err(error) if error.to_string().contains("UnknownCA") => Ok(false),
            Err(error) => Err(error.into()),
        }
    })
    .await
}

/// Returns once east has been told that the old CA is retired.
async fn rotate(site: &Site) {
    site.command(&["ca", "rotate", "--now"]).await.unwrap();
    eventually("the rotation is over", async || {
        let annotations = site.east.webhooks().get("fleetgate").await?["metadata"]["annotations"].take();
        ensure!(annotations["fleetgate.dev/retired-cas"].is_string(), "{annotations}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_agent_follows_a_ca_rotation_and_stops_trusting_the_old_ca_also_after_its_restart() {
    let (site, hub, agent) = mixed_fleet().await;
    let old = serving_certificate(&site).await;

    rotate(&site).await;

    site.expose_everywhere(&hub, "after-the-rotation").await;
    site.east.settled("after-the-rotation").await;
    hub.process().stop().await.unwrap();
    assert!(!accepts(&hub, &old).await);
    assert!(agent.process().stop().await.unwrap().success());
    agent.process().start().unwrap();
    assert!(!accepts(&hub, &old).await);
    assert!(accepts(&hub, &serving_certificate(&site).await).await);
    hub.start().await.unwrap();
    agent.ready().await.unwrap();
    site.expose_everywhere(&hub, "after-the-restarts").await;
}

#[tokio::test]
async fn the_agent_follows_a_ca_rotation_where_api_servers_trust_another_ca() {
    let site = Site::new().await;
    let other = site.control.fleet().write("ca.crt", &Authority::new("ingress").unwrap().pem()).unwrap();
    let hub = site.start_hub(&[&format!("--webhook-ca={}", other.display())]).await;
    let agent = site.agent(&site.east, &hub.webhook_url(), &site.token("east").await).await;
    agent.start().await.unwrap();

    rotate(&site).await;

    assert!(agent.process().stop().await.unwrap().success());
    agent.start().await.unwrap();
}

#[tokio::test]
async fn a_follower_serves_an_agent_whose_silence_changes_only_its_condition() {
    let site = Site::new().await;
    let leader = site.start_hub(&["--manage=*"]).await;
    let follower = site.replica(&site.access(site.control), &["--manage=*"]);
    follower.flag("webhook-url", leader.webhook_url()).start().await.unwrap();
    let _calling = site.start_agent(&site.west).await;
    // Both replicas have the one certificate, which is for the leader's address.
    let proxy = fleetgate_local_setup::net::Proxy::start().await.unwrap();
    proxy.add_host(&leader.webhook_addr().ip().to_string(), follower.webhook_addr().ip());
    let url = leader.webhook_url();
    let agent = site.agent(&site.east, &url, &site.token("east").await).await;
    let direct = site.east.address().to_string();
    agent.process().configure(|command| command.env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", direct));
    agent.start().await.unwrap();
    site.cluster_condition("east", "WebhooksSynced", "True").await;
    let host = site.east.expose("echo").await;
    eventually_answers(&leader, &host, &[site.east.address()]).await;

    follower.process().kill();

    let silent = wait::within(Duration::from_secs(90), "the agent is missed", async || {
        expect_condition(&site.objects(WORKLOAD_CLUSTERS).get("east").await?, "Connected", "False")
    });
    assert_eq!(silent.await.unwrap()["reason"], "AgentSilent");
    assert_eq!(leader.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
    site.east.secrets().get(&host).await.unwrap();
    // West connected first, and has gone on calling.
    assert_eq!(leader.process().log().matches("AgentSilent").count(), 1);
    let leases = async || Ok(site.names(LEASES).await?.iter().filter(|name| name.contains("agents")).count());
    eventually_equals("the Leases of replicas that agents call", 1, leases).await;
    follower.start().await.unwrap();
    site.cluster_condition("east", "Connected", "True").await;
}

#[tokio::test]
async fn the_agents_pod_is_restricted_and_its_account_is_never_forbidden() {
    let site = Site::new().await;
    // Agents of earlier tests had the same account in this cluster.
    let earlier = site.east.calls_by(AGENT_USER).unwrap().len();
    let hub = site.start_hub(&["--manage=*"]).await;
    let _agent = site.start_agent(&site.east).await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    site.east.ingresses().delete("echo").await.unwrap();
    site.east.loses_key(&host).await;

    let deployments = site.east.objects(DEPLOYMENTS, AGENT_NAMESPACE);
    let spec = deployments.get("fleetgate-agent").await.unwrap()["spec"]["template"]["spec"].take();
    let pods = site.east.objects(Resource::new("v1", "Pod", "pods"), AGENT_NAMESPACE);
    let mut pod = json!({"metadata": {"name": "agent"}, "spec": spec});
    pods.post(&pod, "dryRun=All").await.unwrap().success().unwrap();
    pod["spec"]["securityContext"] = json!({});
    assert_eq!(pods.post(&pod, "dryRun=All").await.unwrap().status, 403);
    assert!(site.east.calls_by(AGENT_USER).unwrap()[earlier..].iter().all(|call| call.code != 403));
    assert_eq!(site.east.calls_by(&site.namespace).unwrap(), [], "the hub called the agent's cluster");
}
