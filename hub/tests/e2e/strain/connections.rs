//! Which connections a full listener closes.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use fleetgate_local_setup::{raise_file_limit, wait};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::fixture::*;

/// One connection, which is never made again.
struct Caller(SendRequest<String>);

impl Caller {
    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn plain(addr: SocketAddr) -> Self {
        Self::over(TcpStream::connect(addr).await.unwrap()).await
    }

    async fn tls(addr: SocketAddr, ca: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(fleetgate_shared::https::provider().into());
        let config = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        Self::over(
            connector.connect(addr.ip().into(), TcpStream::connect(addr).await.unwrap()).await.unwrap(),
        )
        .await
    }

    async fn status(&mut self, request: &http::Request<String>) -> Result<u16> {
        self.0.ready().await?;
        let response = self.0.send_request(request.clone()).await?;
        let status = response.status().as_u16();
        http_body_util::BodyExt::collect(response.into_body()).await?;
        Ok(status)
    }
}

/// Opens more idle connections than `limit`, and returns once the listener has closed the first of them.
async fn flood(addr: SocketAddr, limit: usize) {
    let mut idle = Vec::new();
    for _ in 0..limit + 100 {
        idle.push(TcpStream::connect(addr).await.unwrap());
    }
    assert!(timeout(wait::DEADLINE, idle[0].read_to_end(&mut Vec::new())).await.is_ok(), "it stays open");
}

#[tokio::test]
async fn idle_strangers_are_closed_before_api_servers_agents_and_scrapers() {
    raise_file_limit().unwrap();
    let site = Site::new().await;
    let hub = site.replica(&site.access(site.control), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url());
    hub.flag("webhook-plain-addr", hub.webhook_plain_addr()).start().await.unwrap();
    site.register(&site.east).await;
    let (ca, token) = (site.ca().await, site.token("north").await);
    site.disconnected("north", "AwaitingAgent").await;

    let pushed = site.east.webhooks().get("fleetgate").await.unwrap();
    let url: http::Uri = pushed["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().parse().unwrap();
    let review = json!({"request": {"uid": "the-uid", "namespace": "default"}}).to_string();
    let review = http::Request::post(url.path()).header("host", "hub").body(review).unwrap();
    let get = |path| http::Request::get(path).header("host", "hub");
    let desired = get("/agent/v1/desired").header("authorization", format!("Bearer {}", token.trim()));
    let desired = desired.header("fleetgate-cluster-uid", "uid-of-north").body(String::new()).unwrap();
    let scrape = get("/metrics").body(String::new()).unwrap();
    let (tls, plain, operators) = (hub.webhook_addr(), hub.webhook_plain_addr(), hub.http_addr());

    for (addr, limit, requests) in
        [(tls, 4096, vec![&review, &desired]), (plain, 4096, vec![&review]), (operators, 256, vec![&scrape])]
    {
        let mut callers = Vec::new();
        for request in requests {
            let mut caller =
                if addr == tls { Caller::tls(addr, &ca).await } else { Caller::plain(addr).await };
            assert_eq!(caller.status(request).await.unwrap(), 200);
            callers.push((caller, request));
        }

        flood(addr, limit).await;

        for (mut caller, request) in callers {
            let status = caller.status(request).await;
            assert!(matches!(status, Ok(200)), "{} at {addr}: {status:?}", request.method());
        }
    }
}
