//! One process of the program `stand-in`, and the clusters that it plays.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::pushed::Pushed;
use crate::{
    Fleet, Kubeconfig, Process,
    bench::simulated::random_hex,
    cluster::{Authority, Credential, Identity},
    net::{fresh_address, port},
    process::isolated,
};

pub(super) struct StandIns {
    pub(super) clusters: Vec<Pushed>,
    pub(super) process: Process,
}

impl StandIns {
    /// `None` if there are no numbers.
    pub(super) async fn start(fleet: &Fleet, numbers: Vec<usize>) -> Result<Option<Self>> {
        let program = std::env::current_exe()?.with_file_name("stand-in");
        ensure!(program.exists(), "{} is missing; build it with `--bin stand-in`", program.display());
        let (authority, mut clusters, mut servers) = (Authority::new("stand-in")?, Vec::new(), Vec::new());
        for number in numbers {
            let (address, token) = (SocketAddr::new(fresh_address()?, port::API_SERVER), random_hex::<32>()?);
            let Identity { certificate, key } = authority.server(&address.ip().to_string())?;
            servers.push(json!({"address": address, "certificate": certificate, "key": key, "token": token}));
            let (server, credential) = (format!("https://{address}"), Credential::Token(token));
            clusters.push(Pushed::new(number, Kubeconfig { server, ca: authority.pem(), credential })?);
        }
        let Some(last) = clusters.last() else { return Ok(None) };
        let mut command = isolated(&program);
        command.arg(fleet.write("stand-ins.json", &json!(servers).to_string())?);
        let process = Process::new(command, fleet.path("stand-ins.log"));
        process.start()?;
        process.until("the stand-ins listen", async || count(last, "writes").await.map(drop)).await?;
        Ok(Some(Self { clusters, process }))
    }

    /// How many writes all of them were asked for, without dry runs.
    pub(super) async fn writes(&self) -> Result<f64> {
        count(self.clusters.first().context("no stand-in")?, "writes").await
    }

    /// How often the hub has checked its webhook in each.
    pub(super) async fn checks(&self) -> Result<Vec<f64>> {
        try_join_all(self.clusters.iter().map(|cluster| count(cluster, "checks"))).await
    }
}

async fn count(cluster: &Pushed, name: &str) -> Result<f64> {
    cluster.get("/counts").await?[name].as_f64().with_context(|| format!("a stand-in counts no {name}"))
}
