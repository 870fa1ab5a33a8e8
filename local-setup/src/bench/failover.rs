//! How soon a fault takes an address out of every name server's answer, and that packet loss takes none out.

use std::{
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::{net::TcpStream, time::sleep};

use super::{
    figure::{Figure, Target, median},
    stage::{Controller, NAMESPACE, Stage, UNAUDITED, expose, name, timed},
};
use crate::{
    Cluster, NameServer,
    net::{Dns, port},
    resource::ENDPOINT_SLICES,
    wait,
};

/// Each round has its fault at another point between two probes, which are a second apart.
const ROUNDS: u32 = 8;
const HOSTS: usize = 100;
const LOSS_FOR: Duration = Duration::from_secs(600);
/// Only arriving packets can be dropped. This loses as many round trips as 2% in each direction.
const LOSS_PERCENT: u32 = 4;
const LOSSY_ADDRESSES: usize = 20;

/// Hosts in two clusters, of which `west` will fail.
struct Served {
    servers: Vec<Dns>,
    hosts: Vec<String>,
    staying: Controller,
    west: Cluster,
    _east: Cluster,
    _name_servers: [NameServer; 2],
    _stage: Stage,
}

impl Served {
    async fn start(binary: &Path, failing: IpAddr) -> Result<Self> {
        let (stage, staying) = (Stage::start(binary, UNAUDITED).await?, Controller::start().await?);
        let (east, west) = tokio::try_join!(stage.workload_cluster("east"), stage.workload_cluster("west"))?;
        let hosts = stage.publish(&east, 0..HOSTS, &staying).await?;
        expose(&west, (0..HOSTS).map(name), failing).await?;
        let name_servers = [stage.name_server(binary, "one").await?, stage.name_server(binary, "two").await?];
        let servers = name_servers.iter().map(|server| server.dns()).chain([stage.hub.dns()]).collect();
        stage.settle().await?;
        Ok(Self { servers, hosts, staying, west, _east: east, _name_servers: name_servers, _stage: stage })
    }

    /// Waits until every server answers every host with the staying address and `others`.
    async fn answer(&self, others: &[IpAddr]) -> Result<()> {
        let (wanted, started) =
            (others.iter().copied().chain([self.staying.address]).collect(), Instant::now());
        for (server, host) in self.servers.iter().flat_map(|it| self.hosts.iter().map(move |host| (it, host)))
        {
            while server.addresses(host).await.ok().as_ref() != Some(&wanted) {
                ensure!(
                    started.elapsed() < wait::DEADLINE,
                    "{server:?} does not answer {host} with {wanted:?}"
                );
                sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }

    async fn set_ready(&self, is_ready: bool) -> Result<()> {
        let pods = json!([{"addresses": ["web-0.test"], "conditions": {"ready": is_ready}}]);
        self.west
            .objects(ENDPOINT_SLICES, NAMESPACE)
            .patch("web", &json!({"endpoints": pods}))
            .await
            .map(drop)
    }
}

pub(super) async fn times(binary: &Path) -> Result<Vec<Figure>> {
    let mut failing = Controller::start().await?;
    let address = failing.address;
    let served = Served::start(binary, address).await?;
    let (mut refusing, mut dropping, mut unready) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let recovered = async || {
            served.answer(&[address]).await?;
            sleep(Duration::from_secs(1) + Duration::from_secs(1) * round / ROUNDS).await;
            anyhow::Ok(())
        };
        recovered().await?;
        drop(failing);
        refusing.push(timed(served.answer(&[])).await?);
        failing = Controller::at(address).await?;

        recovered().await?;
        failing.drop_packets(100)?;
        dropping.push(timed(served.answer(&[])).await?);
        failing.drop_packets(0)?;

        recovered().await?;
        unready.push(
            timed(async {
                served.set_ready(false).await?;
                served.answer(&[]).await
            })
            .await?,
        );
        served.set_ready(true).await?;
    }
    let figure = |fault: &str, times: &[f64], most| {
        let worst = times.iter().copied().fold(f64::NAN, f64::max);
        Figure::new(format!("{fault}: worst, beside median"), worst, "ms")
            .beside(median(times))
            .target(Target::AtMost(most))
    };
    Ok(vec![
        figure("A load balancer refuses", &refusing, 1500.0),
        figure("A load balancer drops packets", &dropping, 3000.0),
        figure("The last ready endpoint goes", &unready, 1000.0),
    ])
}

pub(super) async fn under_packet_loss(binary: &Path) -> Result<Vec<Figure>> {
    let stage = Stage::start(binary, UNAUDITED).await?;
    let east = stage.workload_cluster("east").await?;
    let controllers = try_join_all((0..LOSSY_ADDRESSES).map(|_| Controller::start())).await?;
    for (number, controller) in controllers.iter().enumerate() {
        stage.publish(&east, number..number + 1, controller).await?;
    }
    // An address is withdrawn only if it has answered.
    sleep(Duration::from_secs(5)).await;
    controllers.iter().try_for_each(|controller| controller.drop_packets(LOSS_PERCENT))?;
    let passed = async || stage.hub.metric(r#"fleetgate_probes_total{outcome="passed"}"#).await;
    let (started, passed_before, mut retried) = (Instant::now(), passed().await?, 0);
    while started.elapsed() < LOSS_FOR {
        let connecting = async { Ok(TcpStream::connect((controllers[0].address, port::HTTPS)).await?) };
        retried += usize::from(timed(connecting).await? > 900.0);
        sleep(Duration::from_millis(500)).await;
    }
    ensure!(retried > 0, "no packet was lost");
    let probes = passed().await? - passed_before;
    ensure!(probes > 0.0, "the hub made no probe");
    let withdrawals = stage.hub.process().log().matches("a target is down").count();
    let figure = Figure::new("Withdrawals under 2% packet loss, beside probes", withdrawals as f64, "");
    Ok(vec![figure.beside(probes).target(Target::AtMost(0.0))])
}
