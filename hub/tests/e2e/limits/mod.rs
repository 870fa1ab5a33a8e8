//! Every stated limit gives a refusal, and the hub's memory stays under a cap meanwhile.

mod bodies;
mod connections;
mod counts;
mod together;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use fleetgate_local_setup::{Process, Replica, net::https, wait};
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, pem::PemObject},
    version::TLS13,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::fixture::*;

/// A hub that also listens without TLS, with east registered.
async fn running() -> (Site, Replica) {
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url());
    hub.flag("webhook-plain-addr", hub.webhook_plain_addr()).start().await.unwrap();
    site.register(&site.east).await;
    (site, hub)
}

/// The plain port, at the path that one cluster's API server calls.
struct Webhook {
    addr: SocketAddr,
    path: String,
    client: reqwest::Client,
}

impl Webhook {
    async fn of(hub: &Replica, cluster: &Workload) -> Self {
        let pushed = cluster.webhooks().get("fleetgate").await.unwrap();
        let url: reqwest::Url =
            pushed["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().parse().unwrap();
        let client = https::trusting("").unwrap().build().unwrap();
        Self { addr: hub.webhook_plain_addr(), path: url.path().into(), client }
    }

    fn head(&self, header: &str) -> String {
        format!("POST {} HTTP/1.1\r\nHost: hub\r\n{header}\r\n\r\n", self.path)
    }

    /// The review's `response`.
    async fn review(&self, ingress: &Value, old: &Value) -> Result<Value> {
        let request = json!({"uid": "the-uid", "namespace": "default", "object": ingress, "oldObject": old});
        let call = self.client.post(format!("http://{}{}", self.addr, self.path));
        let response = call.json(&json!({"request": request})).send().await?.error_for_status()?;
        Ok(response.json::<Value>().await?["response"].take())
    }
}

/// The TLS port, the only one that takes reports.
struct Door {
    addr: SocketAddr,
    connector: TlsConnector,
}

impl Door {
    async fn of(site: &Site, hub: &Replica) -> Self {
        Self::speaking(&TLS13, site, hub).await
    }

    async fn speaking(version: &'static SupportedProtocolVersion, site: &Site, hub: &Replica) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(site.ca().await.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(fleetgate_shared::https::provider().into());
        let config = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        Self {
            addr: hub.webhook_addr(),
            connector: TlsConnector::from(Arc::new(config.with_no_client_auth())),
        }
    }

    async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(self.addr).await?;
        stream.set_nodelay(true)?;
        Ok(self.connector.connect(self.addr.ip().into(), stream).await?)
    }
}

async fn status(addr: SocketAddr, parts: &[&[u8]]) -> Result<u16> {
    status_on(TcpStream::connect(addr).await?, parts).await
}

/// Sends the parts until the server answers, and gives the answer's status code.
async fn status_on(stream: impl AsyncRead + AsyncWrite, parts: &[&[u8]]) -> Result<u16> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let sending = async {
        for part in parts {
            // A server that refuses early does not take the rest.
            let _ = writer.write_all(part).await;
        }
        let _ = writer.flush().await;
        std::future::pending().await
    };
    let mut line = [0; "HTTP/1.1 200".len()];
    tokio::select! {
        read = timeout(wait::DEADLINE, reader.read_exact(&mut line)) => read.context("there is no answer")??,
        never = sending => never,
    };
    Ok(str::from_utf8(&line[9..])?.parse()?)
}

/// Panics if `work` raises the process's peak resident memory by more than `mebibytes`.
async fn within_memory(process: &Process, mebibytes: u32, what: &str, work: impl Future<Output = ()>) {
    let before = process.peak_memory().unwrap();
    work.await;
    let growth = process.peak_memory().unwrap() - before;
    println!("{what}: {growth:.0} MiB on top of {before:.0} MiB");
    assert!(growth <= mebibytes.into(), "{what} took {growth:.0} MiB, and may take {mebibytes}");
}
