//! The steps of a CA rotation. Each returns the new state of the CA's Secret, which is stored in one write.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetgate_shared::{kubernetes::client, protocol::KeyPair, trust::fingerprints};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use plan::after;

use super::{
    ABOVE, Authority, BROUGHT_ANNOTATION, CERTIFICATE, DEADLINE_ANNOTATION, KEY, KNOWN_ANNOTATION,
    NEXT_CERTIFICATE, NEXT_KEY, PATIENCE_ANNOTATION, PREVIOUS_CERTIFICATE, SWITCH_ANNOTATION, WAITING_KEY,
    chain, stage::Stage,
};
use crate::{
    certificates::pki::{self, Signer},
    store::hub_cluster::HubCluster,
};

/// The shortest time allowed for reissuing the hosts' certificates after the switch.
const TO_REISSUE: Duration = Duration::from_secs(600);

pub(crate) struct Request {
    /// The operator's own CA. Without one the hub makes the next.
    pub(crate) brought: Option<KeyPair>,
    /// Switch immediately, after a key leak. A waiting next CA is replaced too, because it was in the same Secret.
    pub(crate) at_once: bool,
    /// How long to wait for lagging clusters before the switch, and again before retiring the old CA.
    pub(crate) patience: Duration,
}

impl Authority {
    pub(crate) fn rotated(&self, request: Request, now: Timestamp) -> anyhow::Result<Self> {
        let Request { brought, at_once, patience } = request;
        ensure!(
            brought.is_some() || !self.is_brought(),
            "the CA is your own, so the hub makes no self-signed one to follow it; give the next with --from DIR"
        );
        match self.stage(now) {
            Stage::Waiting if !at_once && brought.is_none() => bail!(
                "a rotation is under way, and the next CA is there: give clients the output of `fleetgate ca bundle`, \
                 then run `fleetgate ca switch`"
            ),
            Stage::Switching | Stage::Retiring if !at_once => {
                bail!("a rotation is under way; wait for it to end")
            }
            _ => {}
        }
        let mut secret = self.editable();
        let next = match brought {
            Some(pair) => {
                let next = Signer::new(pair.certificate.clone(), &pair.key)?;
                ensure!(next.fingerprint() != self.signer.fingerprint(), "that is the CA that signs already");
                let has_key_of = |known: &Signer| chain::has_key_of(&next.certificate, &known.certificate);
                ensure!(
                    !(self.has_exposed_key() && has_key_of(&self.signer)),
                    "that CA rests on the present key, which is in the present tls.crt and may have leaked: bring a new key"
                );
                ensure!(
                    !(at_once && self.keys().any(has_key_of)),
                    "the hub has that key, or one of its chain, already, and --now is for a leak: bring a new key, or use `fleetgate ca switch`"
                );
                list(
                    &mut secret,
                    BROUGHT_ANNOTATION,
                    self.listed(BROUGHT_ANNOTATION).chain([next.fingerprint()]),
                );
                pair
            }
            None => pki::new_ca(&self.instance, now)?,
        };
        // Wait at most half of the old CA's remaining life, so that the switch comes before it expires.
        let left: Duration = self.expiry().duration_since(now).try_into().unwrap_or_default();
        set_deadline(&mut secret, after(now, patience.min(left / 2)))?;
        let for_copies = if at_once { 0 } else { patience.as_secs() };
        secret.annotations_mut().insert(PATIENCE_ANNOTATION.into(), for_copies.to_string());
        secret.annotations_mut().remove(SWITCH_ANNOTATION);
        let data = secret.data.get_or_insert_default();
        data.remove(NEXT_KEY);
        data.insert(NEXT_CERTIFICATE.into(), ByteString(next.certificate.into()));
        data.insert(WAITING_KEY.into(), ByteString(next.key.into()));
        let waiting = self.with(secret)?;
        if at_once { waiting.with_switch_ordered(now) } else { Ok(waiting) }
    }

    /// The CAs whose keys are in the Secret.
    fn keys(&self) -> impl Iterator<Item = &Signer> {
        std::iter::once(&self.signer).chain(&self.next)
    }

    /// Warnings for the operator about the rotation from `self` to `rotated`.
    pub(crate) fn cautions(&self, rotated: &Self, at_once: bool) -> Vec<String> {
        let Some(next) = &rotated.next else { return Vec::new() };
        let replaced = self.next.as_ref().filter(|it| it.fingerprint() != next.fingerprint()).map(|it| {
            format!(
                "this replaces \"{}\", which waited to be the next CA. A bundle that you have handed out lacks the \
                 new one, so hand it out again",
                chain::name(&it.certificate)
            )
        });
        let rootless = chain::missing_issuer(&next.certificate).map(|issuer| {
            format!(
                "tls.crt ends without its root: \"{issuer}\" is not in it. Clients that use OpenSSL's defaults, such as \
                 `openssl s_client` and Python before 3.13, refuse every host if they have only the bundle"
            )
        });
        let mut leaked = self.keys().filter(|_| at_once || self.has_exposed_key());
        let still_trusted = leaked.find_map(|leaked| {
            let issuer = chain::common_issuer(&leaked.certificate, &next.certificate)?;
            Some(format!(
                "the leaked \"{}\" stays trusted by whoever trusts \"{issuer}\", which is above the next CA too. \
                 If the bundle has that CA, so do clusters and agents. Rotate to a CA under another root",
                chain::name(&leaked.certificate)
            ))
        });
        let short_lived = (next.leaf.not_after < self.expiry())
            .then(|| format!("the next CA expires at {}, sooner than the present one", next.leaf.not_after));
        [replaced, rootless, still_trusted, short_lived.filter(|_| rotated.lists(BROUGHT_ANNOTATION, next))]
            .into_iter()
            .flatten()
            .collect()
    }

    /// What follows `ca rotate` in advice to the operator.
    pub(crate) fn rotate_flags(&self) -> &'static str {
        if self.is_brought() { " --from DIR" } else { "" }
    }

    pub(crate) fn with_switch_ordered(&self, now: Timestamp) -> anyhow::Result<Self> {
        let Some(next) = self.successor(now) else {
            let from = self.rotate_flags();
            ensure!(self.stage(now) != Stage::Retiring, "the new CA signs already");
            bail!("there is no next CA to switch to; run `fleetgate ca rotate{from}` first");
        };
        let mut secret = self.editable();
        secret.annotations_mut().insert(SWITCH_ANNOTATION.into(), next.fingerprint());
        let data = secret.data.get_or_insert_default();
        data.remove(WAITING_KEY);
        data.insert(NEXT_KEY.into(), ByteString(next.key().into()));
        self.with(secret)
    }

    pub(super) fn switched(&self, now: Timestamp) -> anyhow::Result<Self> {
        let mut secret = self.editable();
        let data = secret.data.get_or_insert_default();
        data.remove(ABOVE);
        data.insert(PREVIOUS_CERTIFICATE.into(), ByteString(self.signer.certificate.clone().into()));
        for (from, to) in [(NEXT_CERTIFICATE, CERTIFICATE), (NEXT_KEY, KEY)] {
            let pem = data.remove(from).with_context(|| format!("the CA's Secret has no {from}"))?;
            data.insert(to.into(), pem);
        }
        secret.annotations_mut().remove(SWITCH_ANNOTATION);
        if self.has_exposed_key() {
            secret.annotations_mut().insert(PATIENCE_ANNOTATION.into(), "0".into());
        }
        // The deadline starts again, because clusters can get new certificates only after the switch. There is no point
        // in waiting beyond the old CA's expiry.
        let deadline = after(now, self.patience()).min(self.expiry());
        set_deadline(&mut secret, deadline.max(after(now, TO_REISSUE)))?;
        self.with(secret)
    }

    /// The CAs that the hub made and that are not valid yet, each with its entry and the time that it waits for.
    pub(super) fn early(&self, now: Timestamp) -> impl Iterator<Item = (&'static str, &Signer, Timestamp)> {
        let made = [CERTIFICATE, NEXT_CERTIFICATE].into_iter().zip(self.keys());
        made.filter_map(move |(entry, ca)| {
            Some((entry, ca, ca.leaf.awaited_start(now).filter(|_| self.made(ca))?))
        })
    }

    /// Gives each CA that the hub made while its clock was ahead a certificate that is valid now.
    pub(super) fn redated(&self, now: Timestamp) -> anyhow::Result<Self> {
        let mut secret = self.editable();
        for (entry, ca, _) in self.early(now) {
            let certificate = pki::redated(ca, now)?;
            if self.lists(SWITCH_ANNOTATION, ca) {
                list(&mut secret, SWITCH_ANNOTATION, fingerprints(&certificate).into_iter());
            }
            secret.data.get_or_insert_default().insert(entry.into(), ByteString(certificate.into()));
        }
        self.with(secret)
    }

    pub(super) fn without_previous(&self) -> anyhow::Result<Self> {
        let mut secret = self.editable();
        secret.data.get_or_insert_default().remove(PREVIOUS_CERTIFICATE);
        secret.annotations_mut().remove(DEADLINE_ANNOTATION);
        secret.annotations_mut().remove(PATIENCE_ANNOTATION);
        self.with(secret)
    }

    /// Fails if the Secret has changed since it was read.
    pub(crate) async fn store(&self, hub_cluster: &HubCluster) -> anyhow::Result<()> {
        let stored = hub_cluster.api().replace(&self.secret.name_any(), &client::post(), &self.secret).await;
        stored.map(drop).map_err(|error| anyhow::Error::msg(client::explain(&error)))
    }

    /// A copy of the Secret, with its current CAs added to `KNOWN_ANNOTATION`. A CA that is later removed from the
    /// Secret then counts as retired.
    fn editable(&self) -> Secret {
        let mut secret = self.secret.clone();
        list(
            &mut secret,
            KNOWN_ANNOTATION,
            self.listed(KNOWN_ANNOTATION).chain(fingerprints(&self.bundle())),
        );
        secret
    }

    fn with(&self, secret: Secret) -> anyhow::Result<Self> {
        Self::of(Arc::clone(&self.instance), secret)
    }
}

fn list(secret: &mut Secret, annotation: &str, entries: impl Iterator<Item = String>) {
    let entries = Vec::from_iter(entries.collect::<BTreeSet<_>>());
    secret.annotations_mut().insert(annotation.into(), entries.join(","));
}

fn set_deadline(secret: &mut Secret, deadline: Timestamp) -> anyhow::Result<()> {
    let whole_seconds = Timestamp::from_second(deadline.as_second())?;
    secret.annotations_mut().insert(DEADLINE_ANNOTATION.into(), whole_seconds.to_string());
    Ok(())
}
