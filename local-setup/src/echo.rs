//! Stands in for the echo sample's Pod.

use std::net::SocketAddr;

use anyhow::Result;
use axum::{Router, http::Uri};
use tokio::net::TcpListener;

use crate::{
    Cluster,
    background::{self, Task},
    net::{fresh_address, port},
};

/// Answers every request with `echo from <cluster>: <path>`.
pub struct Echo {
    addr: SocketAddr,
    _server: Task,
}

impl Echo {
    /// Serves the port `http` of the Service `echo` in `namespace`.
    pub async fn start(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let addr = SocketAddr::new(fresh_address()?, port::ECHO);
        let listener = background::complete(async move { Ok(TcpListener::bind(addr).await?) }).await?;
        let name = cluster.name().to_owned();
        let router =
            Router::new().fallback(async move |uri: Uri| format!("echo from {name}: {}\n", uri.path()));
        let server = background::spawn(async move {
            let _ = axum::serve(listener, router).await;
        })?;
        cluster.back_service(namespace, "echo", "http", addr).await?;
        Ok(Self { addr, _server: server })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}
