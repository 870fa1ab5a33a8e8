//! A small HTTPS server, for what plays an API server or a webhook.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{body::Body, extract::Request, response::Response};
use futures::FutureExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, time::sleep};
use tokio_rustls::TlsAcceptor;

use super::https;
use crate::cluster::Identity;

const HTTP2: &[u8] = b"h2";

/// The future that it returns never ends. A caller gets HTTP/2 only if it asks for that and `offers_http2` is set.
pub fn serve_https<A, F>(
    listener: TcpListener,
    identity: &Identity,
    offers_http2: bool,
    answer: A,
) -> Result<impl Future<Output = ()> + use<A, F>>
where
    A: Fn(Request) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    // Making a client's builder installs the workspace's crypto provider.
    drop(https::builder());
    let provider = CryptoProvider::get_default().context("no crypto provider")?;
    let tls =
        ServerConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions()?;
    let mut tls = tls.with_no_client_auth().with_single_cert(
        vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
    )?;
    tls.alpn_protocols.extend(offers_http2.then(|| HTTP2.into()));
    tls.alpn_protocols.push(b"http/1.1".into());
    let tls = TlsAcceptor::from(Arc::new(tls));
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
                let service = service_fn(move |request: Request<Incoming>| {
                    answer(request.map(Body::new)).map(Ok::<_, Infallible>)
                });
                let stream = tls.accept(stream).await?;
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
                let stream = TokioIo::new(stream);
                if is_http2 {
                    http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?;
                } else {
                    http1::Builder::new().serve_connection(stream, service).await?;
                }
                anyhow::Ok(())
            });
        }
    })
}
