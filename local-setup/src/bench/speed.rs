//! Latency benchmarks. Rounds with and without the hub alternate, so that both run under the same machine load.

use std::{cell::Cell, ops::Range, path::Path, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    figure::{Figure, Target, median, percentile},
    patcher::Patcher,
    stage::{Controller, NAMESPACE, Stage, UNAUDITED, ingress, name, set_address, timed},
};
use crate::{
    Cluster,
    resource::{INGRESSES, managed_host},
};

const ROUNDS: usize = 3;
const BATCH: usize = 300;
const PACED_BATCH: usize = 100;
/// Twenty writes a second.
const BUSY_FLEET: Duration = Duration::from_millis(50);
/// These first Ingresses are not measured, since an API server is slow on its first requests for a kind.
const WARM_UP: Range<usize> = 0..50;
pub(super) const POLL: Duration = Duration::from_micros(200);

pub(super) async fn create(binary: &Path) -> Result<Vec<Figure>> {
    let stage = Stage::start(binary, UNAUDITED).await?;
    let (east, patching, bare) = tokio::try_join!(
        stage.workload_cluster("east"),
        stage.bare_cluster("patching"),
        stage.bare_cluster("bare")
    )?;
    let patcher = Patcher::start(&east, &patching).await?;
    let (mut creates, mut applies): ([Vec<f64>; 3], [Vec<f64>; 3]) = Default::default();
    let unmeasured = 0..BATCH;
    let measured =
        (0..ROUNDS).map(|round| BATCH + round * PACED_BATCH).map(|first| first..first + PACED_BATCH);
    for batch in [unmeasured.clone()].into_iter().chain(measured) {
        for (number, cluster) in [&east, &patching, &bare].into_iter().enumerate() {
            if batch == unmeasured {
                apply_every(Duration::ZERO, cluster, batch.clone()).await?;
            } else {
                creates[number].extend(apply_every(BUSY_FLEET, cluster, batch.clone()).await?);
                applies[number].extend(apply_every(BUSY_FLEET, cluster, batch.clone()).await?);
            }
            // Let the hub finish its background work, which would slow down the other clusters' rounds.
            if number == 0 {
                stage.settle().await?;
                patcher.learn(&east).await?;
            }
        }
    }
    for cluster in [&east, &patching] {
        for stored in cluster.objects(INGRESSES, NAMESPACE).list("").await? {
            managed_host(&stored)?;
        }
    }
    let figures = [("create", creates), ("re-apply", applies)].map(|(write, [hub, patching, bare])| {
        [
            Figure::new(
                format!("Ingress {write}, median, beside a webhook that only patches"),
                median(&hub),
                "ms",
            )
            .beside(median(&patching))
            .target(Target::TimesAtMost(1.1)),
            Figure::new("  beside no webhook", median(&hub), "ms").beside(median(&bare)),
            Figure::new("  99th percentile, beside no webhook", percentile(&hub, 99), "ms")
                .beside(percentile(&bare, 99)),
        ]
    });
    Ok(figures.into_iter().flatten().collect())
}

pub(super) async fn burst(binary: &Path) -> Result<Vec<Figure>> {
    let (stage, controller) = (Stage::start(binary, UNAUDITED).await?, Controller::start().await?);
    let (east, bare) = tokio::try_join!(stage.workload_cluster("east"), stage.bare_cluster("bare"))?;
    submit(&bare, WARM_UP).await?;
    let hosts = stage.publish(&east, WARM_UP, &controller).await?;
    let (mut submitted, mut published) = (Vec::new(), Vec::new());
    let mut batches = (0..).map(|round| WARM_UP.end + round * BATCH).map(|first| first..first + BATCH);
    for batch in batches.by_ref().take(ROUNDS) {
        stage.settle().await?;
        submitted.push(timed(submit(&bare, batch.clone())).await?);
        published.push(timed(stage.publish(&east, batch, &controller)).await?);
    }

    // The changes have a burst of their own, since they would add to the others' work.
    let (elsewhere, mut written, mut answered) = (Controller::start().await?, Vec::new(), Vec::new());
    stage.settle().await?;
    for number in WARM_UP {
        written.push(timed(set_address(&bare, &name(number), elsewhere.address)).await?);
        sleep(Duration::from_millis(25)).await;
    }
    // A change that is under way when the burst ends still counts, since it may be the slowest.
    let is_over = Cell::new(false);
    let bursting = async {
        stage.publish(&east, batches.next().unwrap_or_default(), &controller).await.map(|_| is_over.set(true))
    };
    let changing = async {
        for (number, host) in WARM_UP.zip(&hosts) {
            sleep(Duration::from_millis(100)).await;
            if is_over.get() {
                break;
            }
            let change = async {
                set_address(&east, &name(number), elsewhere.address).await?;
                stage.resolves(host, &[elsewhere.address], Duration::from_millis(2)).await
            };
            answered.push(timed(change).await?);
        }
        anyhow::Ok(())
    };
    tokio::try_join!(bursting, changing)?;
    Ok(vec![
        Figure::new("300 new Ingresses resolve and have their keys", median(&published), "ms")
            .beside(median(&submitted))
            .target(Target::TimesAtMost(4.0)),
        Figure::new("  a changed address is in DNS meanwhile, median", median(&answered), "ms")
            .beside(median(&written))
            .target(Target::TimesAtMost(10.0)),
    ])
}

pub(super) async fn change(binary: &Path) -> Result<Vec<Figure>> {
    let stage = Stage::start(binary, UNAUDITED).await?;
    let (east, bare) = tokio::try_join!(stage.workload_cluster("east"), stage.bare_cluster("bare"))?;
    let (before, after) = (Controller::start().await?, Controller::start().await?);
    let hosts = stage.publish(&east, 0..BATCH, &before).await?;
    submit(&bare, 0..BATCH).await?;
    for number in 0..BATCH {
        set_address(&bare, &name(number), before.address).await?;
    }
    stage.settle().await?;
    let (mut written, mut answered) = (Vec::new(), Vec::new());
    // Measure the baseline first, while the hub is idle. Its writes after a change would slow the baseline down.
    for number in 0..200 {
        written.push(timed(set_address(&bare, &name(number), after.address)).await?);
        sleep(Duration::from_millis(25)).await;
    }
    for (number, host) in hosts.iter().enumerate().take(200) {
        let change = async {
            set_address(&east, &name(number), after.address).await?;
            stage.resolves(host, &[after.address], POLL).await
        };
        answered.push(timed(change).await?);
        sleep(Duration::from_millis(25)).await;
    }
    Ok(vec![
        Figure::new("A changed address is in DNS, median", median(&answered), "ms")
            .beside(median(&written))
            .target(Target::TimesAtMost(5.0)),
        Figure::new("  99th percentile", percentile(&answered, 99), "ms").beside(percentile(&written, 99)),
    ])
}

/// Creates the Ingresses back to back.
async fn submit(cluster: &Cluster, numbers: Range<usize>) -> Result<()> {
    for number in numbers {
        cluster.objects(INGRESSES, NAMESPACE).create(&ingress(&name(number))).await?;
    }
    Ok(())
}

/// Applies one Ingress in each `period`, on the server's side, and gives the milliseconds of each.
async fn apply_every(period: Duration, cluster: &Cluster, numbers: Range<usize>) -> Result<Vec<f64>> {
    let (ingresses, mut times) = (cluster.objects(INGRESSES, NAMESPACE), Vec::new());
    for ingress in numbers.map(|number| ingress(&name(number))) {
        let next = Instant::now() + period;
        times.push(timed(ingresses.apply(&ingress)).await?);
        sleep_until(next).await;
    }
    Ok(times)
}
