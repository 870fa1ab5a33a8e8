//! A small HTTPS server, for what plays an API server or a webhook.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{body::Body, extract::Request, response::Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, time::sleep};
use tokio_rustls::TlsAcceptor;

use super::https;
use crate::cluster::Identity;

/// The future that it returns never ends.
pub fn serve_https<A, F>(
    listener: TcpListener,
    identity: &Identity,
    answer: A,
) -> Result<impl Future<Output = ()> + use<A, F>>
where
    A: Fn(Request) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send,
{
    // Making a client's builder installs the workspace's crypto provider.
    drop(https::builder());
    let provider = CryptoProvider::get_default().context("no crypto provider")?;
    let tls =
        ServerConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions()?;
    let tls = TlsAcceptor::from(Arc::new(tls.with_no_client_auth().with_single_cert(
        vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
    )?));
    Ok(async move {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    eprintln!("cannot accept: {error}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let (tls, answer) = (tls.clone(), answer.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                let service = service_fn(|request: Request<Incoming>| async {
                    Ok::<_, Infallible>(answer(request.map(Body::new)).await)
                });
                let stream = TokioIo::new(tls.accept(stream).await?);
                anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
            });
        }
    })
}
