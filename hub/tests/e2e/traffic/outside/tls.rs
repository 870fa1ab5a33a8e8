//! A small HTTPS server.

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use fleetgate_local_setup::cluster::Identity;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

pub(crate) fn acceptor(identity: &Identity) -> TlsAcceptor {
    let builder = ServerConfig::builder_with_provider(fleetgate_shared::https::provider().into());
    let chain = CertificateDer::pem_slice_iter(identity.certificate.as_bytes()).map(Result::unwrap).collect();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap()).into()
}

/// Serves one connection. `answer` is also given the SNI.
pub(crate) async fn serve<F: Future<Output = Response>>(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    answer: impl Fn(String, Request) -> F,
) {
    let Ok(stream) = acceptor.accept(stream).await else { return };
    let sni = stream.get_ref().1.server_name().unwrap_or_default().to_owned();
    let service = service_fn(move |request: Request<_>| {
        let response = answer(sni.clone(), request.map(Body::new));
        async { Ok::<_, std::convert::Infallible>(response.await) }
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
