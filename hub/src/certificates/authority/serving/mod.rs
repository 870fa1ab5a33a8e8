//! The certificate of the TLS port. The leader issues it into a Secret, so a replica that only serves
//! admission never holds the CA's key.

pub(crate) mod agents;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetgate_shared::{https, kubernetes::client, ownership::HubId, pem, protocol::KeyPair};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use plan::certificate::DEFAULT_LIFE;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use super::{Authority, Current};
use crate::{
    certificates::{clock, secrets},
    metrics::Metrics,
    store::{hub_cluster::HubCluster, service::Addresses, webhook_config::Endpoint, x509},
};

pub(crate) const SECRET: &str = "webhook-tls";
/// How many former names the certificate keeps. Unreachable clusters may still call the hub by one of them.
const FORMER_NAMES: usize = 2;
const TICK: Duration = Duration::from_secs(1);

/// What the TLS listener presents. It keeps the last good certificate.
#[derive(Debug, Default)]
pub(crate) struct ServingCertificate(RwLock<Option<Arc<CertifiedKey>>>);

impl ServingCertificate {
    pub(crate) fn is_loaded(&self) -> bool {
        self.0.read().is_some()
    }

    pub(crate) fn tls_config(self: Arc<Self>) -> Result<ServerConfig, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(Arc::new(https::provider()))
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    pub(crate) async fn follow(&self, hub_cluster: &HubCluster, metrics: &Metrics) {
        let mut secrets = hub_cluster.secret(&hub_cluster.name(SECRET));
        while let Some(secret) = secrets.next().await {
            let pair = secret.as_ref().map(KeyPair::from_secret);
            match pair.as_ref().map(|pair| pem::certified_key(&pair.certificate, &pair.key)) {
                Some(Some(key)) => {
                    *self.0.write() = Some(Arc::new(key));
                    let leaf = pair.and_then(|pair| x509::inspect(&pair.certificate, &pair.key));
                    metrics.note_expiry("webhook", leaf.map(|leaf| leaf.not_after));
                }
                Some(None) => {
                    tracing::warn!("the serving certificate's Secret is unusable; the leader replaces it")
                }
                None => tracing::info!("waiting for the leader to issue the serving certificate"),
            }
        }
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

/// Issues the serving certificate. Reissues it when renewal is due, when it is not valid yet, when the CA changes,
/// or when it lacks the webhook URL's host or a name that agents call.
pub(crate) async fn keep_issued(
    hub_cluster: HubCluster,
    hub: HubId,
    mut authority: watch::Receiver<Current>,
    mut endpoint: watch::Receiver<Endpoint>,
    mut agent_names: watch::Receiver<Addresses>,
) {
    let mut secrets = hub_cluster.secret(&hub_cluster.name(SECRET));
    let Some(mut stored) = secrets.next().await else { return };
    loop {
        let (signer, host) = (authority.borrow_and_update().clone(), endpoint.borrow_and_update().host());
        let for_agents = agent_names.borrow_and_update().clone();
        if let (Some(Ok(authority)), Some(host), Some(for_agents)) = (signer, host, for_agents) {
            match renew(&hub_cluster, &hub, &authority, stored.as_ref(), host, for_agents).await {
                Ok(written) => stored = written.or(stored),
                Err(cause) => tracing::warn!(%cause, "cannot issue the serving certificate"),
            }
        }
        tokio::select! {
            Some(secret) = secrets.next() => stored = secret,
            Ok(()) = authority.changed() => {}
            Ok(()) = endpoint.changed() => {}
            Ok(()) = agent_names.changed() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

async fn renew(
    hub_cluster: &HubCluster,
    hub: &HubId,
    authority: &Authority,
    stored: Option<&Secret>,
    host: String,
    for_agents: BTreeSet<String>,
) -> anyhow::Result<Option<Secret>> {
    let now = Timestamp::now();
    let pair = stored.map(KeyPair::from_secret);
    let leaf = pair.as_ref().and_then(|pair| x509::inspect(&pair.certificate, &pair.key));
    let mut names = vec![host.clone()];
    names.extend(for_agents.into_iter().filter(|name| *name != host));
    let fresh = leaf
        .as_ref()
        .is_some_and(|leaf| names.iter().all(|name| leaf.names.contains(name)) && now < leaf.renewal());
    let is_early = match leaf.as_ref().and_then(|leaf| leaf.awaited_start(now)) {
        Some(start) => clock::of_api_server(hub_cluster).await? < start,
        None => false,
    };
    if fresh && !is_early && pair.is_some_and(|pair| authority.signer.has_issued(&pair)) {
        return Ok(None);
    }
    let former = leaf.into_iter().flat_map(|leaf| leaf.names).filter(|name| !names.contains(name));
    names.extend(Vec::from_iter(former.take(FORMER_NAMES)));
    let issued = authority.signer.issue(names, DEFAULT_LIFE, now)?;

    let secret = match stored {
        Some(stored) => Secret { type_: stored.type_.clone(), ..issued.to_secret(stored.metadata.clone()) },
        None => issued.to_secret(hub.metadata(&hub_cluster.name(SECRET))),
    };
    let written = secrets::put(hub_cluster, &secret).await;
    let written = written.map_err(|error| anyhow::Error::msg(client::explain(&error)))?;
    tracing::info!(host, "serving certificate issued");
    Ok(Some(written))
}
