//! Light stand-ins for the API servers of pushed clusters, for the benchmark's large fleet.
//!
//! They serve what the hub calls in a cluster without Gateway API or admission policies, and call its webhook. There is
//! no validation, defaulting or RBAC. Like a real API server, they offer HTTP/2.

mod admission;
mod api;
mod refusal;
mod store;
mod target;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{cluster::Identity, net::serve_https, resource::items};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use self::api::Server;

/// The only argument is a JSON file that lists the servers, each with `address`, `certificate`, `key` and `token`.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let file = std::env::args_os().nth(1).context("this is started by `local-setup bench scale`")?;
    let servers: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    let mut serving = JoinSet::new();
    for server in items(&servers) {
        let text = |field| server[field].as_str().with_context(|| format!("a server has no {field}"));
        let address: SocketAddr = text("address")?.parse()?;
        ensure!(address.ip().is_loopback(), "{address} is not on loopback");
        let identity = Identity { certificate: text("certificate")?.into(), key: text("key")?.into() };
        let server = Arc::new(Server::new(address, text("token")?)?);
        let answer = move |request| {
            let server = Arc::clone(&server);
            async move { server.answer(request).await }
        };
        serving.spawn(serve_https(TcpListener::bind(address).await?, &identity, true, answer)?);
    }
    serving.join_all().await;
    Ok(())
}
