//! `make test-containers`: the image and the chart, in ordinary containers. docs/contributing.md says what stands in
//! for what. It is one test, because its steps build on each other and share three clusters.

#![allow(clippy::unwrap_used, clippy::panic, reason = "this is how a test fails")]

mod account;
mod client;
mod docker;
mod endpoints;
mod fleet;
mod node;
mod pod;

use std::{
    env, fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use client::{create_ingress, deploy_echo, resolve, under_load, visit};
use docker::Network;
use fleet::Fleet;
use fleetgate_local_setup::{kind::NAMESPACE, wait};
use pod::Pod;
use serde_json::Value;

/// Longer than the minute for which a Kubernetes client keeps a token that it has read.
const PATIENCE: Duration = Duration::from_secs(150);

#[tokio::test]
async fn the_image_and_the_chart_serve_a_fleet_of_containers() {
    let [image, chart] = ["IMAGE", "CHART"].map(|name| env::var(name).expect("run `make test-containers`"));
    println!("Testing {image} with {chart}");
    let network = Network::create().await.unwrap();
    let fleet = step("Three clusters start", Fleet::start(&network, image, chart)).await;

    let mut replicas = step("Two replicas answer behind the hub's Ingress", fleet.install_hub()).await;
    step("`cluster add` registers east", fleet.add_east()).await;
    let mut agent = step("An agent serves edge", fleet.install_agent(&replicas[0])).await;
    step("The processes are confined", expect_confined(&replicas, &agent)).await;
    let host = step("The echo sample is served from each cluster", serve_echo(&fleet)).await;
    step("Rotated tokens are taken up", rotate_tokens(&fleet, &host, &mut replicas, &mut agent)).await;
    step("A rolling upgrade fails no request", upgrade(&fleet, &host, &mut replicas)).await;
    step("A removed node leaves the answer", remove_east(&fleet, &host)).await;
    step("The agent stops on SIGTERM", agent.terminate()).await;
}

/// Asks the kernel, so it fails if the manifests or the image stop asking for any of this.
async fn expect_confined(replicas: &[Pod], agent: &Pod) -> Result<()> {
    for pod in replicas.iter().chain([agent]) {
        pod.probe("livenessProbe").await?;
        let process = format!("/proc/{}", pod.container.inspect().await?["State"]["Pid"]);
        let status = fs::read_to_string(format!("{process}/status"))?;
        for line in ["Uid:\t65532\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
            ensure!(status.contains(line), "no {line:?} in {status}");
        }
        let mounts = fs::read_to_string(format!("{process}/mountinfo"))?;
        ensure!(mounts.contains(" / / ro,"), "the root is writable: {mounts}");
    }
    for pod in replicas {
        let limit = &pod.container.inspect().await?["HostConfig"]["Memory"];
        ensure!(limit.as_u64() > Some(0), "the engine applied no memory limit");
    }
    Ok(())
}

async fn serve_echo(fleet: &Fleet<'_>) -> Result<String> {
    let host = deploy_echo(&fleet.hub).await?;
    for node in [&fleet.east, &fleet.edge] {
        ensure!(deploy_echo(node).await? == host, "the sample has another host in {}", node.name);
    }
    visit(fleet, &host, &fleet.nodes()).await?;
    Ok(host)
}

/// Needs a leader that can issue a key, and a working connection to each cluster.
async fn serve_new_ingress(fleet: &Fleet<'_>, name: &str) -> Result<()> {
    let mut host = String::new();
    for node in fleet.nodes() {
        host = create_ingress(node, name).await?;
    }
    visit(fleet, &host, &fleet.nodes()).await
}

async fn rotate_tokens(fleet: &Fleet<'_>, host: &str, replicas: &mut [Pod], agent: &mut Pod) -> Result<()> {
    let pods = replicas.iter_mut().map(|pod| (pod, &fleet.hub)).chain([(agent, &fleet.edge)]);
    let mut rotated = Vec::new();
    for (pod, node) in pods {
        rotated.push((pod.account.rotate(node).await?, &*pod, node));
    }
    // A pod shows which token it holds only when it has something to do.
    let (deadline, mut round) = (Instant::now() + PATIENCE, 0);
    for (_, pod, node) in &rotated {
        while !pod.account.token.was_used(node)? {
            ensure!(Instant::now() < deadline, "{} never used its new token", pod.container.name());
            round += 1;
            serve_new_ingress(fleet, &format!("rotating-{round}")).await?;
        }
    }
    futures::future::try_join_all(rotated.iter().map(|(former, _, node)| former.revoke(node))).await?;
    serve_new_ingress(fleet, "rotated").await?;
    visit(fleet, host, &fleet.nodes()).await
}

/// Replaces the pods as the Deployment's strategy says: a new one is ready before an old one is told to stop.
async fn upgrade(fleet: &Fleet<'_>, host: &str, replicas: &mut Vec<Pod>) -> Result<()> {
    let roll = async {
        let deployment = fleet.release("dns.ttl=7s").await?;
        let strategy = &deployment["spec"]["strategy"]["rollingUpdate"];
        ensure!(strategy["maxSurge"] == 1 && strategy["maxUnavailable"] == 0, "the strategy is {strategy}");
        for _ in 0..replicas.len() {
            replicas.push(fleet.start_replica(&deployment).await?);
            endpoints::publish(&fleet.hub, NAMESPACE, replicas).await?;
            let old = replicas.remove(0);
            endpoints::publish(&fleet.hub, NAMESPACE, replicas).await?;
            // As in Kubernetes, the signal does not wait until Traefik has seen that change.
            let took = old.terminate().await?;
            println!("    an old replica exited with 0 after {took:.1?}");
        }
        serve_new_ingress(fleet, "upgraded").await
    };
    under_load(fleet, host, roll).await?;
    let ttls = resolve(fleet, host, &fleet.nodes()).await?;
    ensure!(ttls == [7; 4], "the new value is not in effect: the TTLs are {ttls:?}");
    Ok(())
}

async fn remove_east(fleet: &Fleet<'_>, host: &str) -> Result<()> {
    fleet.east.remove().await?;
    visit(fleet, host, &[&fleet.hub, &fleet.edge]).await
}

/// Panics if the step fails, which also prints the containers' logs.
async fn step<T>(claim: &str, work: impl Future<Output = Result<T>>) -> T {
    println!("==> {claim}");
    let start = Instant::now();
    let outcome = work.await.context(claim.to_owned()).unwrap_or_else(|error| panic!("{error:#}"));
    println!("    done in {:.1?}", start.elapsed());
    outcome
}

async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait::within(PATIENCE, what, check).await
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
