//! Benchmarks of the hub's memory and of its writes while idle.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use data_encoding::BASE64;
use serde_json::json;
use tokio::time::sleep;

use super::{
    figure::{Figure, Target},
    stage::{Controller, HUB_NAMESPACE, NAMESPACE, PATIENCE, Stage, UNAUDITED, name, serve},
};
use crate::{
    resource::{MANAGED_HOSTS, SECRETS, expect_condition},
    wait,
};

pub(super) async fn memory(binary: &Path) -> Result<Vec<Figure>> {
    let (stage, controller) = (Stage::start(binary, UNAUDITED).await?, Controller::start().await?);
    let east = stage.workload_cluster("east").await?;
    let memory = |name: &str| stage.hub.process().memory(name);
    let (idle, idle_files, mut figures) = (memory("VmRSS")?, memory("RssFile")?, Vec::new());
    for (numbers, most) in [(0..300, 35.0), (300..1000, 40.0)] {
        let name = format!("Resident memory, {} Ingresses", numbers.end);
        stage.publish(&east, numbers, &controller).await?;
        stage.settle().await?;
        figures.push(Figure::new(name, memory("VmRSS")?, "MiB").beside(idle).target(Target::AtMost(most)));
    }
    figures.push(
        Figure::new("  of which the binary and libraries", memory("RssFile")?, "MiB").beside(idle_files),
    );
    Ok(figures)
}

/// Measures peak memory with many unrelated Secrets: first as they arrive by watch, then as a restarted hub
/// lists them. The higher peak counts.
pub(super) async fn secrets(binary: &Path) -> Result<Vec<Figure>> {
    let (stage, controller) = (Stage::start(binary, UNAUDITED).await?, Controller::start().await?);
    let east = stage.workload_cluster("east").await?;
    let host = stage.publish(&east, 0..300, &controller).await?.remove(0);
    stage.settle().await?;
    stage.restart(&host).await?;
    let peak = || stage.hub.process().peak_memory();
    let (without, megabyte, mut figures) = (peak()?, BASE64.encode(&vec![b'x'; 1_000_000]), Vec::new());
    for (place, secrets) in [
        ("the hub's namespace", stage.control.objects(SECRETS, HUB_NAMESPACE)),
        ("a workload cluster too", east.objects(SECRETS, NAMESPACE)),
    ] {
        for number in 0..200 {
            let metadata = json!({"name": format!("unrelated-{number}")});
            secrets.create(&json!({"metadata": metadata, "data": {"blob": megabyte}})).await?;
        }
        stage.settle().await?;
        let watching = peak()?;
        stage.restart(&host).await?;
        let figure =
            Figure::new(format!("Peak memory, 200 MB of Secrets in {place}"), watching.max(peak()?), "MiB");
        figures.push(figure.beside(without).target(Target::MoreByAtMost(5.0)));
    }
    Ok(figures)
}

/// Like [`secrets`], with Services and EndpointSlices that no Ingress uses.
pub(super) async fn services(binary: &Path) -> Result<Vec<Figure>> {
    let (stage, controller) = (Stage::start(binary, UNAUDITED).await?, Controller::start().await?);
    let east = stage.workload_cluster("east").await?;
    let host = stage.publish(&east, 0..300, &controller).await?.remove(0);
    stage.settle().await?;
    // A new Ingress is ready only once both kinds have been listed, and its own Service is then known to be up.
    let peak_after_listing = async |number: usize| {
        stage.publish(&east, number..number + 1, &controller).await?;
        let object = format!("ingress-{}", name(number));
        let is_ready = async || {
            expect_condition(&east.objects(MANAGED_HOSTS, NAMESPACE).get(&object).await?, "Ready", "True")
        };
        wait::within(PATIENCE, "the endpoints are listed", is_ready).await?;
        stage.hub.process().peak_memory()
    };
    stage.restart(&host).await?;
    let without = peak_after_listing(300).await?;
    for number in 0..5000 {
        serve(&east, &format!("unused-{number}")).await?;
    }
    let watching = peak_after_listing(301).await?;
    stage.restart(&host).await?;
    let figure = Figure::new(
        "Peak memory, 5,000 unused Services",
        watching.max(peak_after_listing(302).await?),
        "MiB",
    );
    Ok(vec![figure.beside(without).target(Target::MoreByAtMost(2.0))])
}

pub(super) async fn writes(binary: &Path) -> Result<Vec<Figure>> {
    const USER: &str = "hub";
    let (stage, controller) = (Stage::start(binary, USER).await?, Controller::start().await?);
    let east = stage.workload_cluster("east").await?;
    let written = || anyhow::Ok((stage.control.writes_by(USER)?.len() + east.writes_by(USER)?.len()) as f64);
    let host = stage.publish(&east, 0..300, &controller).await?.remove(0);
    stage.settle().await?;
    let (publishing, calls) = (written()?, east.calls_by(USER)?.len());

    stage.restart(&host).await?;
    sleep(Duration::from_secs(10)).await;
    ensure!(east.calls_by(USER)?.len() > calls, "the restarted hub never called the workload cluster");
    let restarted = written()?;
    // Every watch ends and starts again within this time.
    sleep(Duration::from_secs(60)).await;
    let none = |name: &str, writes: f64| {
        Figure::new(name, writes, "").beside(publishing).target(Target::AtMost(0.0))
    };
    Ok(vec![
        none("Writes on restart, beside publishing 300 Ingresses", restarted - publishing),
        none("Writes in an idle minute", written()? - restarted),
    ])
}
