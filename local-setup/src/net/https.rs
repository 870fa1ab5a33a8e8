//! HTTP clients that trust one CA and nothing else.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use reqwest::{Certificate, Client, ClientBuilder, Response, tls::TlsInfo};

use super::port;

/// The builder for every client. It installs rustls's crypto provider, which reqwest needs first.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the workspace's provider")]
pub fn builder() -> ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
}

/// For loopback servers. An empty `ca` will do for plain HTTP.
pub fn trusting(ca: &str) -> Result<ClientBuilder> {
    let roots = Certificate::from_pem_bundle(ca.as_bytes())?;
    Ok(builder().no_proxy().tls_certs_only(roots).timeout(Duration::from_secs(40)))
}

/// The body of `https://<host><path>` from the Ingress controller at `address`, if the status is a
/// success and the certificate is `ca`'s for `host`.
pub async fn fetch(host: &str, path: &str, address: IpAddr, ca: &str) -> Result<String> {
    Ok(get(host, path, address, ca).await?.error_for_status()?.text().await?)
}

/// The certificate that `address` serves for `host`, in DER, if it is `ca`'s. Any HTTP status will do.
pub async fn certificate(host: &str, address: IpAddr, ca: &str) -> Result<Vec<u8>> {
    let response = get(host, "/", address, ca).await?;
    let served = response.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate);
    Ok(served.context("no certificate")?.to_vec())
}

async fn get(host: &str, path: &str, address: IpAddr, ca: &str) -> Result<Response> {
    let client = trusting(ca)?.tls_info(true).resolve(host, SocketAddr::new(address, port::HTTPS)).build()?;
    Ok(client.get(format!("https://{host}:{}{path}", port::HTTPS)).send().await?)
}

/// The status and body of a plain HTTP GET.
pub async fn get_plain(addr: SocketAddr, path: &str) -> Result<(u16, String)> {
    let response = trusting("")?.build()?.get(format!("http://{addr}{path}")).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

pub(crate) async fn expect_ok(addr: SocketAddr, path: &str) -> Result<()> {
    let (status, body) = get_plain(addr, path).await?;
    anyhow::ensure!(status == 200, "{path} is {status}: {body}");
    Ok(())
}
