//! The hub's CA, kept with the state of its rotation in the Secret `<instance>-ca`.

pub(crate) mod chain;
pub(crate) mod change;
pub mod import;
mod order;
pub(crate) mod rotation;
pub(crate) mod serving;
pub(crate) mod stage;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use fleetgate_shared::{text::secret_text, trust::fingerprints};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tokio::sync::watch;

use super::pki::{self, Signer};
use crate::{
    metrics::Metrics,
    store::{hub_cluster::HubCluster, identity::CA_SECRET},
};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
/// The CAs above `tls.crt`, in a Secret that cert-manager wrote.
const ABOVE: &str = "ca.crt";
const NEXT_CERTIFICATE: &str = "next.crt";
/// Holds the next CA's key until the switch is requested, when it moves to `next.key`. A leader of any version needs
/// `next.key` to switch, so none can switch early.
const WAITING_KEY: &str = "waiting.key";
const NEXT_KEY: &str = "next.key";
const PREVIOUS_CERTIFICATE: &str = "previous.crt";
/// Text that the PEM label of every private key format contains.
const PRIVATE_KEY: &str = "PRIVATE KEY";

/// The time at which the current stage stops waiting for lagging clusters.
const DEADLINE_ANNOTATION: &str = "fleetgate.dev/rotation-deadline";
/// How many seconds after the switch the old CA's retirement waits for lagging clusters. 0 after a leak.
const PATIENCE_ANNOTATION: &str = "fleetgate.dev/rotation-patience";
/// The fingerprint of the CA that a switch has been requested to.
const SWITCH_ANNOTATION: &str = "fleetgate.dev/switch-to";
/// The fingerprints of all certificates that a rotation has ever seen in the Secret.
const KNOWN_ANNOTATION: &str = "fleetgate.dev/known-cas";
/// The fingerprints of the CAs that the operator supplied.
const BROUGHT_ANNOTATION: &str = "fleetgate.dev/brought-cas";

/// `None` until the Secret's first read, and an error while it is missing or broken.
pub(crate) type Current = Option<Result<Arc<Authority>, String>>;

pub(crate) struct Authority {
    pub(crate) signer: Signer,
    next: Option<Signer>,
    secret: Secret,
    instance: Arc<str>,
}

impl Authority {
    pub(crate) fn read(hub_cluster: &HubCluster, secret: Option<Secret>) -> Result<Self, String> {
        let name = hub_cluster.name(CA_SECRET);
        let secret = secret.ok_or_else(|| {
            format!("the Secret {name} with the hub's CA is missing; restore it from a backup")
        })?;
        Self::of(Arc::clone(&hub_cluster.instance), secret).map_err(|cause| {
            format!("the Secret {name} holds no usable CA ({cause}); correct it, or restore it from a backup")
        })
    }

    fn of(instance: Arc<str>, secret: Secret) -> anyhow::Result<Self> {
        let entry = |key: &str| secret_text(&secret, key).unwrap_or_default();
        let next_with = |key| Signer::new(public_entry(&secret, NEXT_CERTIFICATE), &entry(key)).ok();
        let next = [WAITING_KEY, NEXT_KEY].into_iter().find_map(next_with);
        let (text, key) = (entry(CERTIFICATE), entry(KEY));
        let ordered = order::of(&text, &entry(ABOVE), &pki::private_key(&key)?)?;
        let ordered = ordered.chain + &ordered.strays;
        let certificate = if is_plainly(&text, &ordered) { text } else { ordered };
        Ok(Self { signer: Signer::new(certificate, &key)?, next, secret, instance })
    }

    pub(crate) fn expiry(&self) -> Timestamp {
        self.signer.leaf.not_after
    }

    /// Every CA to trust now. The older comes first, so the bundle stays the same when the signer changes.
    pub(crate) fn bundle(&self) -> String {
        let entry = |key| self.has(key).then(|| public_entry(&self.secret, key));
        let parts =
            [entry(PREVIOUS_CERTIFICATE), Some(self.signer.certificate.clone()), entry(NEXT_CERTIFICATE)];
        parts.iter().flatten().map(|part| format!("{}\n", part.trim())).collect()
    }

    /// The fingerprints of the CAs that have been removed from the bundle.
    pub(crate) fn retired(&self) -> BTreeSet<String> {
        let trusted = fingerprints(&self.bundle());
        self.listed(KNOWN_ANNOTATION).filter(|known| !trusted.contains(known)).collect()
    }

    /// Whether the CA that signs is the operator's.
    pub(crate) fn is_brought(&self) -> bool {
        !self.made(&self.signer)
    }

    /// Whether `tls.crt` also holds a private key. Version 0.1.0 sent that whole entry to every cluster.
    pub(crate) fn has_exposed_key(&self) -> bool {
        self.holds_key(CERTIFICATE)
    }

    fn holds_key(&self, entry: &str) -> bool {
        secret_text(&self.secret, entry).is_some_and(|text| text.contains(PRIVATE_KEY))
    }

    fn made(&self, ca: &Signer) -> bool {
        pki::is_made_by(&self.instance, &ca.certificate) && !self.lists(BROUGHT_ANNOTATION, ca)
    }

    fn has(&self, key: &str) -> bool {
        self.secret.data.as_ref().is_some_and(|data| data.contains_key(key))
    }

    fn lists(&self, annotation: &str, ca: &Signer) -> bool {
        self.listed(annotation).any(|listed| listed == ca.fingerprint())
    }

    fn listed(&self, annotation: &str) -> impl Iterator<Item = String> {
        let list = self.secret.annotations().get(annotation).into_iter();
        list.flat_map(|list| list.split(',')).map(str::to_owned)
    }
}

/// Whether every client reads `text` as the certificates in `ordered`, and it holds no key. Such a text is kept as it
/// is, since any change to it reissues every host.
fn is_plainly(text: &str, ordered: &str) -> bool {
    let blocks = text.lines().filter(|line| line.trim_end() == "-----BEGIN CERTIFICATE-----").count();
    let expected = fingerprints(ordered);
    !text.contains(PRIVATE_KEY) && blocks == expected.len() && fingerprints(text) == expected
}

/// Reads a certificate entry and strips any private key from it, because the result is sent to every cluster. An entry
/// without a key is returned unchanged, since any change to the text reissues every host.
fn public_entry(secret: &Secret, key: &str) -> String {
    let text = secret_text(secret, key).unwrap_or_default();
    if text.contains(PRIVATE_KEY) { pki::certificates(&text).unwrap_or_default() } else { text }
}

/// Watches the CA's Secret and publishes it on `current`. A missing CA is reported and never regenerated, because a new
/// one would break every client that trusts the old.
pub(crate) async fn follow(hub_cluster: HubCluster, current: watch::Sender<Current>, metrics: Metrics) {
    let mut secrets = hub_cluster.secret(&hub_cluster.name(CA_SECRET));
    while let Some(secret) = secrets.next().await {
        let authority = Authority::read(&hub_cluster, secret).map(Arc::new);
        if let Err(cause) = &authority {
            tracing::error!(cause, "no certificate can be issued");
        }
        metrics.note_expiry("ca", authority.as_ref().ok().map(|authority| authority.expiry()));
        current.send_replace(Some(authority));
    }
}
