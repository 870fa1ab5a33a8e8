//! Rotations of the hub's CA, and who must have signed each certificate.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use fleetgate_local_setup::resource::{MUTATING_WEBHOOKS, SECRETS, items, secret_text};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use serde_json::Value;

use super::{
    changes::insist,
    inputs::*,
    world::{KeyCopy, World},
};

/// The CAs that the operator's commands lead to, in PEM.
#[derive(Clone)]
pub(super) struct Authorities {
    signing: String,
    /// Between `ca rotate` and `ca switch`.
    waiting: Option<String>,
    /// The former CA, and the round of the switch.
    retiring: Option<(String, u32)>,
    pub(super) switches: u32,
}

impl Authorities {
    pub(super) fn signed_by(signing: String) -> Self {
        Self { signing, waiting: None, retiring: None, switches: 0 }
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

impl World {
    async fn ca_secret(&self) -> Result<Value> {
        self.site.objects(SECRETS).get("fleetgate-ca").await
    }

    /// Runs `ca rotate` or `ca switch`, whichever comes next.
    pub(super) async fn advance_rotation(&self) {
        let (before, round) = (self.memory.borrow().authorities.clone(), self.memory.borrow().round);
        // The fleet has not yet had to retire the former CA.
        if before.retiring.as_ref().is_some_and(|(_, switched)| round <= switched + 1) {
            return;
        }
        // A command can take effect and lose its answer, and must not be repeated then.
        let run = async |command: &str, until_waiting: bool| {
            insist(async || {
                if self.ca_secret().await?["data"]["waiting.key"].is_string() != until_waiting {
                    self.site.command(&["ca", command]).await?;
                }
                self.ca_secret().await
            })
            .await
        };
        let after = if let Some(signing) = before.waiting {
            run("switch", false).await;
            Authorities {
                signing,
                waiting: None,
                retiring: Some((before.signing, round)),
                switches: before.switches + 1,
            }
        } else {
            let next = secret_text(&run("rotate", true).await, "next.crt").unwrap();
            if !self.memory.borrow().inputs.members[AGENTS_CLUSTER].values().all(|it| it.registered) {
                self.give_agent_the_bundle().await;
            }
            Authorities { waiting: Some(next), ..before }
        };
        self.memory.borrow_mut().authorities = after;
    }

    /// As the manual asks for an agent that misses a rotation: a switch does not wait for one that has yet to join.
    pub(super) async fn give_agent_the_bundle(&self) {
        let bundle = insist(async || self.site.command(&["ca", "bundle"]).await).await;
        self.agent.replace_ca(&bundle).unwrap();
    }

    /// The cluster's API server trusts the CAs that are in use, and no other. A retirement takes 15 s, so it may go on
    /// into the next round, and meet its faults.
    pub(super) async fn compare_trust(&self, cluster: &str) -> Result<()> {
        let Authorities { signing, waiting, retiring, .. } = self.memory.borrow().authorities.clone();
        let secret = self.ca_secret().await?;
        ensure!(secret_text(&secret, "tls.crt")? == signing, "the CA has not switched");
        let round = self.memory.borrow().round;
        let retiring = retiring.filter(|(_, switched)| *switched == round).map(|(former, _)| former);
        let is_retiring = secret["data"]["previous.crt"].is_string();
        ensure!(retiring.is_some() || !is_retiring, "the former CA is not retired");
        let due = [Some(signing), waiting, retiring.filter(|_| is_retiring)];
        let due = certificates(&due.into_iter().flatten().collect::<String>())?;
        let pushed = self.cluster(cluster).objects(MUTATING_WEBHOOKS, "").get("fleetgate").await?;
        for webhook in items(&pushed["webhooks"]) {
            let bundle = webhook["clientConfig"]["caBundle"].as_str().context("no caBundle")?;
            let trusted = certificates(&String::from_utf8(BASE64.decode(bundle.as_bytes())?)?)?;
            let is_right = trusted.len() == due.len() && due.iter().all(|ca| trusted.contains(ca));
            ensure!(is_right, "{cluster} trusts {} CAs, and not the {} in use", trusted.len(), due.len());
        }
        Ok(())
    }

    /// A client that trusts only the issuer of the host's zone accepts the copy.
    pub(super) async fn compare_certificate(&self, copy: &KeyCopy, inputs: &Inputs) -> Result<()> {
        let root = match inputs.zone.now {
            Some(Zone { issuer: "acme", .. }) if copy.host == IN_ZONE => self.zone.acme.pebble.root().await?,
            _ => self.memory.borrow().authorities.signing.clone(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&root)?);
        let provider = fleetgate_shared::https::provider().into();
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
        let host = self.qualified(&copy.host);
        let secret = self.cluster(copy.cluster).objects(SECRETS, &copy.namespace).get(&host).await?;
        let chain = certificates(&secret_text(&secret, "tls.crt")?)?;
        let (leaf, rest) = chain.split_first().context("no certificate")?;
        let verdict =
            verifier.verify_server_cert(leaf, rest, &ServerName::try_from(host)?, &[], UnixTime::now());
        verdict.map(drop).with_context(|| format!("the certificate is not its issuer's: {copy:?}"))
    }
}
