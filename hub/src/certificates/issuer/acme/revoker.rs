//! Revokes a certificate with the account that ordered it, whatever `--issuer` is by now.

use anyhow::Context;
use fleetgate_shared::{kubernetes::client, pem};
use instant_acme::{Error, RevocationReason, RevocationRequest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{
    account,
    problem::kind,
    transport::{Transport, noting_retry_after},
};
use crate::{
    certificates::issuer::IssuerSettings,
    store::{
        hub_cluster::{HubCluster, advise},
        writer::Gate,
    },
};

pub(crate) struct Revoker(Transport);

pub(crate) struct NotRevoked {
    pub(crate) cause: String,
    pub(crate) retry_after: Option<Timestamp>,
}

impl Revoker {
    pub(crate) fn new(settings: &IssuerSettings, gate: Gate) -> anyhow::Result<Self> {
        Ok(Self(Transport::new(gate, settings.acme_roots()?)))
    }

    /// `issuer` is the issuer's name from the annotation on the host's Secret.
    pub(crate) async fn revoke(
        &self,
        hub_cluster: &HubCluster,
        issuer: &str,
        certificate: &str,
    ) -> Result<(), NotRevoked> {
        let (outcome, retry_after) = noting_retry_after(self.call(hub_cluster, issuer, certificate)).await;
        outcome.map_err(|error| NotRevoked {
            cause: error.downcast_ref().map_or_else(|| client::shortened(&error.to_string()), advise),
            retry_after,
        })
    }

    async fn call(&self, hub_cluster: &HubCluster, issuer: &str, certificate: &str) -> anyhow::Result<()> {
        let certificate = pem::certificates(certificate).into_iter().next().context("its PEM is damaged")?;
        let name = hub_cluster.name(account::SECRET);
        let stored = hub_cluster.api::<Secret>().get_opt(&name).await?;
        let account = account::open(&self.0, stored.as_ref(), issuer).await?;
        let account = account
            .with_context(|| format!("the Secret {name} no longer has the account that ordered it"))?;
        // The reason is `superseded`: nothing shows that the key was misused, and public CAs do not accept
        // `privilegeWithdrawn` from a subscriber.
        let request =
            RevocationRequest { certificate: &certificate, reason: Some(RevocationReason::Superseded) };
        match account.revoke(&request).await {
            Err(Error::Api(problem)) if kind(&problem) == Some("alreadyRevoked") => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
