//! Reconciles the objects of a zone's wildcard certificate, and removes those of the hosts that have moved to it.

use fleetgate_shared::{api::Certificate, host_naming::Host, scheduling::Outcome};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use plan::{
    certificate,
    holders::KeyReview,
    release, revocation,
    wildcard::{self, OWNER},
};

use super::resolver;
use crate::{
    certificates::{
        issuer::{Issuers, Key},
        readiness,
    },
    store::{
        former,
        index::{HostView, Index},
        source::KeyAnnotations,
        writer::Writer,
    },
};

pub(super) struct Wildcards<'a> {
    pub(super) writer: &'a Writer,
    pub(super) index: &'a Index,
    pub(super) issuers: &'a Issuers,
}

impl Wildcards<'_> {
    /// `host` is the name under which the wildcard is stored.
    pub(super) async fn reconcile(&self, host: &Host, known: &HostView) -> anyhow::Result<Outcome> {
        if !known.plan.needs_certificate {
            return self.release(host, known).await;
        }
        if let Some((key, holders)) = self.index.review_key(known).with_new_holders() {
            self.writer.annotate_key(&key.seen, &KeyAnnotations::of(key, &holders)).await?;
        }
        let (key, now) = (known.key.as_deref(), Timestamp::now());
        let leaf = key.and_then(|key| key.leaf_for(OWNER));
        match (known.zone.issuer_ref(OWNER), &known.certificate) {
            (Some(issuer), Some(stored)) => {
                let issued = readiness::of(key, OWNER, known.issue_failure.as_deref(), now);
                let specified = certificate::respecified(stored, known.plan.certificate_names(host), issuer);
                let wanted = certificate::updated(&specified, leaf, &issued, now);
                if wanted != **stored {
                    self.writer.put(wanted).await?;
                }
            }
            (Some(issuer), None) => {
                self.writer.create_or_read(resolver::certificate(&self.writer.hub, host, issuer)).await?;
            }
            (None, Some(stored)) => self.writer.delete::<Certificate>(&stored.metadata).await?,
            (None, None) => {}
        }
        Ok(Outcome::requeue_at(leaf.map(|leaf| leaf.not_after).filter(|expiry| *expiry > now)))
    }

    /// An ACME key stays until it expires, as a host's does, unless the zone is deleted. Then it is revoked.
    async fn release(&self, host: &Host, known: &HostView) -> anyhow::Result<Outcome> {
        let (now, domain) = (Timestamp::now(), known.zone.domain.as_str());
        let has_zone = !known.zone.is_retired && wildcard::domain_of(host.as_str()) == Some(domain);
        self.issuers.of(&known.zone.issuer, OWNER).release(host, Key::Goes).await?;
        let kept_until =
            known.key.as_ref().filter(|_| has_zone).and_then(|key| release::key_kept_until(key, now));
        if let Some(key) = &known.key {
            if !has_zone || self.index.review_key(known).is_exposed {
                let revoke_by = (!has_zone).then(|| revocation::deadline(now));
                former::save_for_revocation(self.writer, host, key, revoke_by).await?;
            }
            if kept_until.is_none() {
                self.writer.delete::<Secret>(&key.seen).await?;
            }
        }
        if let Some(certificate) = &known.certificate {
            self.writer.delete::<Certificate>(&certificate.metadata).await?;
        }
        Ok(Outcome::requeue_at(kept_until))
    }

    /// Deletes the key and the Certificate of a host that the wildcard serves, once that has been issued.
    pub(super) async fn replace_own(&self, host: &Host, owner: &str, known: &HostView) -> kube::Result<()> {
        // cert-manager's Certificates are not in the index.
        let may_have_some =
            known.own_key.is_some() || known.certificate.is_some() || known.zone.issuer.is_cert_manager();
        if !may_have_some || known.key.as_ref().is_none_or(|key| key.leaf.is_none()) {
            return Ok(());
        }
        self.issuers.of(&known.zone.issuer, owner).release(host, Key::Goes).await?;
        if let Some(key) = known.own_key.as_deref() {
            let is_exposed = self
                .index
                .with_fleet(|fleet| KeyReview::of(host.as_str(), &known.plan, Some(key), fleet).is_exposed);
            let revoke_by = is_exposed.then(|| revocation::deadline(Timestamp::now()));
            former::save_for_revocation(self.writer, host, key, revoke_by).await?;
            self.writer.delete::<Secret>(&key.seen).await?;
        }
        match &known.certificate {
            Some(certificate) => self.writer.delete::<Certificate>(&certificate.metadata).await,
            None => Ok(()),
        }
    }
}
