//! Completes TLS with a webhook's endpoint, trusting what an API server would.

use std::time::Duration;

use anyhow::Context;
use fleetgate_shared::{api::Revision, pem};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tower::ServiceExt;

use crate::{
    certificates::tls::{self, Trust},
    hosts::own_trouble::{Patience, is_shortage},
};

const DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct Failure {
    pub(super) cause: String,
    /// The hub could not try, so this says nothing about the endpoint.
    pub(super) is_own: bool,
}

pub(super) async fn check(revision: &Revision) -> Result<(), Failure> {
    let cause = match Patience::new().within(DEADLINE, shake_hands(revision)).await {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) if error.root_cause().downcast_ref().is_some_and(is_shortage) => {
            let cause = format!("the hub cannot try {}: {}", revision.url, error.root_cause());
            return Err(Failure { cause, is_own: true });
        }
        // Cut the current time out of an expiry error, or the status would change every second.
        Some(Err(error)) => {
            error.root_cause().to_string().split(": verification time").next().unwrap_or_default().to_owned()
        }
        None => "no answer in time".into(),
    };
    let cause = format!("{} does not complete TLS under the caBundle: {cause}", revision.url);
    Err(Failure { cause, is_own: false })
}

async fn shake_hands(revision: &Revision) -> anyhow::Result<()> {
    let url: Uri = revision.url.parse()?;
    let name = ServerName::try_from(url.host().context("no host")?.trim_matches(['[', ']']).to_owned())?;
    let trusted: Vec<CertificateDer<'static>> = match &revision.ca_bundle {
        Some(bundle) => pem::certificates(bundle),
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut stream = tls::connector(Trust::LikeGo(trusted))?.connect(name, connect(url).await?).await?;
    // The handshake has succeeded. A clean close only avoids an error in the server's log.
    let _ = stream.shutdown().await;
    Ok(())
}

async fn connect(url: Uri) -> anyhow::Result<TcpStream> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    let Some(proxy) = Matcher::from_env().intercept(&url) else {
        return Ok(direct.oneshot(url).await?.into_inner());
    };
    let tunnel = proxy
        .basic_auth()
        .cloned()
        .into_iter()
        .fold(Tunnel::new(proxy.uri().clone(), direct), Tunnel::with_auth);
    Ok(tunnel.oneshot(url).await?.into_inner())
}
