//! Light stand-ins for the API servers of pushed clusters, for the benchmark's large fleet.
//!
//! They serve what the hub calls in a cluster without Gateway API or admission policies, and call its webhook. There is
//! no validation, defaulting or RBAC, and no HTTP/2, which the hub's client does not speak.

mod admission;
mod api;
mod refusal;
mod store;
mod target;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use fleetgate_local_setup::{net::https, resource::items};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet, time::sleep};
use tokio_rustls::TlsAcceptor;

use self::api::Server;

/// The only argument is a JSON file that lists the servers, each with `address`, `certificate`, `key` and `token`.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let file = std::env::args_os().nth(1).context("this is started by `local-setup bench scale`")?;
    let servers: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    // Making a client's builder installs the workspace's crypto provider.
    drop(https::builder());
    let provider = CryptoProvider::get_default().context("no crypto provider")?;
    let tls =
        ServerConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions()?;
    let mut serving = JoinSet::new();
    for server in items(&servers) {
        let text = |field| server[field].as_str().with_context(|| format!("a server has no {field}"));
        let address: SocketAddr = text("address")?.parse()?;
        ensure!(address.ip().is_loopback(), "{address} is not on loopback");
        let tls = tls.clone().with_no_client_auth().with_single_cert(
            vec![CertificateDer::from_pem_slice(text("certificate")?.as_bytes())?],
            PrivateKeyDer::from_pem_slice(text("key")?.as_bytes())?,
        )?;
        let server = Arc::new(Server::new(address, text("token")?)?);
        serving.spawn(serve(TcpListener::bind(address).await?, Arc::new(tls).into(), server));
    }
    serving.join_all().await;
    Ok(())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, server: Arc<Server>) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                eprintln!("cannot accept: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let (tls, server) = (tls.clone(), Arc::clone(&server));
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let answer = service_fn(|request: Request<Incoming>| async {
                Ok::<_, Infallible>(server.answer(request.map(Body::new)).await)
            });
            let stream = TokioIo::new(tls.accept(stream).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, answer).await?)
        });
    }
}
