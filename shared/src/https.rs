//! HTTPS clients for servers that are not Kubernetes: the hub, an ACME server and a webhook DNS provider.

use std::{error::Error, time::Duration};

use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, redirect::Policy};
use rustls::{RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// It prefers P-384 for the key exchange. That costs several times as much as X25519, which rustls ranks as weaker, but
/// these connections carry private keys.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds statically with nothing but cc"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client that trusts only `roots`, or else the system's, and gives up when the server is silent for `patience`.
/// It honours `HTTPS_PROXY` and `NO_PROXY`.
pub fn client(roots: Option<&[CertificateDer<'_>]>, patience: Duration) -> reqwest::Result<ClientBuilder> {
    // reqwest uses the process-wide crypto provider. Installing it fails only if there is one already.
    let _ = provider().install_default();
    let mut builder = ClientBuilder::new()
        .no_proxy()
        .https_only(true)
        .redirect(Policy::none())
        .connect_timeout(CONNECT_DEADLINE)
        .read_timeout(patience);
    // The same variables as for Kubernetes clients. By itself reqwest would also follow `ALL_PROXY`, and would connect
    // directly if it could not read a proxy's URL.
    let mut proxies = ["HTTPS_PROXY", "https_proxy"].into_iter().filter_map(|name| std::env::var(name).ok());
    if let Some(url) = proxies.find(|url| !url.is_empty()) {
        // The URL may hold a password.
        let proxy = Proxy::https(url).map_err(reqwest::Error::without_url)?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_env()));
    }
    let Some(roots) = roots else { return Ok(builder) };
    let roots = roots.iter().map(|root| Certificate::from_der(root));
    Ok(builder.tls_certs_only(roots.collect::<reqwest::Result<Vec<Certificate>>>()?))
}

pub fn is_usable_root(root: &CertificateDer<'_>) -> bool {
    RootCertStore::empty().add(root.clone()).is_ok()
}

/// The innermost cause of a failed call. The outer ones say little, and may quote a URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()
}
