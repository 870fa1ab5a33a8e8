//! When a certificate is replaced, and what its Certificate says.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::ObjectMeta;
use model::{
    api::{Certificate, Finding},
    protocol::KeyPair,
    route::{KeyState, Route},
};

use crate::{holders::Holders, issuer::BUILTIN, record::READY, renewal, wildcard};

pub const DEFAULT_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);
/// A new certificate is valid from a little earlier, for clients whose clock is behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// How far clocks may differ. Some issuers do not backdate, so their new certificates can seem to lie in the future.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

/// The prefix of every ACME issuer's name.
pub const ACME_PREFIX: &str = "acme-";

/// A host's Secret on the hub.
#[derive(Debug)]
pub struct SourceKey {
    pub seen: ObjectMeta,
    pub created: Option<Time>,
    /// The host's owner when the key was made. A later owner never gets this key.
    pub owner: String,
    pub issuer: String,
    pub holders: Holders,
    pub pair: Arc<KeyPair>,
    /// `None` unless the Secret holds a certificate for the host and the matching key.
    pub leaf: Option<Leaf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// Random, but the same for every replica that reads the certificate.
    pub jitter: u8,
    /// In hex.
    pub serial: String,
}

/// What to do about a certificate that is not valid yet by the hub's clock.
#[derive(Debug, PartialEq)]
pub enum Early {
    Replace,
    /// Another one would be no better, and would use the issuer's quota.
    Wait,
    /// The certificate is valid, and the hub's clock is behind.
    Keep,
}

impl Leaf {
    /// When the certificate begins to count as valid. `None` if it has.
    pub fn awaited_start(&self, now: Timestamp) -> Option<Timestamp> {
        self.not_before.checked_sub(CLOCK_SKEW).ok().filter(|start| *start > now)
    }

    pub fn life(&self) -> SignedDuration {
        let valid = self.not_after.duration_since(self.not_before);
        if valid > BACKDATE { valid - BACKDATE } else { valid }
    }

    /// When to renew: after two thirds of the lifetime, give or take 2%, so that hosts made together do not
    /// renew together.
    pub fn renewal(&self) -> Timestamp {
        let left = self.life().mul_f64(1.0 / 3.0 + (f64::from(self.jitter) / 255.0 - 0.5) * 0.04);
        Timestamp::from_second(self.not_after.as_second() - left.as_secs()).unwrap_or(self.not_before)
    }
}

impl SourceKey {
    pub fn is_from_acme(&self) -> bool {
        self.issuer.starts_with(ACME_PREFIX)
    }

    /// As [`Leaf::awaited_start`]. But if an outside issuer and the API server that stored its certificate agree on the
    /// time, it is the hub's clock that is behind, and a new host must not wait for that.
    pub fn awaited_start(&self, now: Timestamp) -> Option<Timestamp> {
        let stored = self.created.as_ref().filter(|_| self.issuer != BUILTIN);
        self.leaf.as_ref()?.awaited_start(stored.map_or(now, |stored| now.max(stored.0)))
    }

    /// `at_api_server` is the time there. `was_replaced` is whether this certificate has replaced another early one.
    pub fn when_early(&self, at_api_server: Timestamp, was_replaced: bool) -> Early {
        if self.leaf.as_ref().and_then(|leaf| leaf.awaited_start(at_api_server)).is_none() {
            Early::Keep
        } else if self.is_from_acme() || (was_replaced && self.issuer != BUILTIN) {
            // No clock of the hub's cluster dates an ACME certificate. cert-manager runs there, so it gets one more try.
            Early::Wait
        } else {
            Early::Replace
        }
    }

    /// The certificate, unless its issuer or its names differ. Extra names are tolerated if they are in `unreadable`,
    /// since a failed look-up does not disprove a custom host.
    pub fn fitting(&self, issuer: &str, names: &[String], unreadable: &[String]) -> Option<&Leaf> {
        let leaf = self.leaf.as_ref().filter(|_| self.issuer == issuer)?;
        let same_names = leaf.names.iter().all(|name| names.contains(name) || unreadable.contains(name))
            && names.iter().all(|name| leaf.names.contains(name));
        same_names.then_some(leaf)
    }

    /// A zone's wildcard serves every owner.
    pub fn leaf_for(&self, owner: &str) -> Option<&Leaf> {
        self.leaf.as_ref().filter(|_| self.owner == owner || self.owner == wildcard::OWNER)
    }
}

/// Whether the route's cluster has a copy of a key other than the one with `digest`. An unknown digest counts as stale.
pub fn is_stale(route: &Route, digest: Option<&String>) -> bool {
    route.key == KeyState::Copied && (digest.is_none() || route.key_digest.as_ref() != digest)
}

pub fn life(certificate: &Certificate) -> Duration {
    let asked = certificate.spec.duration.as_ref().and_then(|text| text.parse::<SignedDuration>().ok());
    asked.map_or(DEFAULT_LIFE, |life| Duration::from_secs(life.unsigned_abs().as_secs()))
}

pub fn readiness(leaf: Option<&Leaf>, failure: Option<&str>, now: Timestamp) -> Finding {
    match (leaf.filter(|leaf| leaf.not_after > now), failure) {
        (Some(_), None) => Finding::yes("Issued", "The certificate is valid."),
        (Some(_), Some(cause)) => {
            Finding::yes("RenewalFailing", format!("Valid, but cannot be renewed: {cause}"))
        }
        (None, Some(cause)) => Finding::no("Failed", format!("The certificate cannot be issued: {cause}")),
        (None, None) => Finding::no(
            "Pending",
            "The certificate is being issued, or no route is seen to use the host yet.",
        ),
    }
}

/// `stored` with these names and this issuer. The rest of its spec belongs to the operator, and is kept.
pub fn respecified(stored: &Certificate, names: Vec<String>, issuer: &str) -> Certificate {
    let mut certificate = stored.clone();
    (certificate.spec.dns_names, certificate.spec.issuer_ref.name) = (names, issuer.into());
    certificate
}

pub fn updated(
    stored: &Certificate,
    leaf: Option<&Leaf>,
    readiness: &Finding,
    now: Timestamp,
) -> Certificate {
    let mut certificate = stored.clone();
    let status = certificate.status.get_or_insert_default();
    status.conditions.set(READY, readiness, now);
    status.not_before = leaf.map(|leaf| Time(leaf.not_before));
    status.not_after = leaf.map(|leaf| Time(leaf.not_after));
    status.renewal_time = leaf.map(|leaf| Time(renewal::due(leaf, status.renewal_info.as_ref())));
    certificate
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// It is valid from the first hour on.
    fn key(issuer: &str, created: i64) -> SourceKey {
        SourceKey {
            seen: ObjectMeta::default(),
            created: Some(Time(at(created))),
            owner: "shop".into(),
            issuer: issuer.into(),
            holders: Holders::default(),
            pair: Arc::new(KeyPair { certificate: "c".into(), key: "k".into(), ca: "".into() }),
            leaf: Some(Leaf {
                names: Vec::new(),
                not_before: at(HOUR),
                not_after: at(100 * HOUR),
                jitter: 0,
                serial: String::new(),
            }),
        }
    }

    #[test]
    fn a_certificate_waits_for_its_start_unless_two_other_clocks_say_that_it_has_begun() {
        let start = Some(at(HOUR - 60));
        assert_eq!(
            [0, HOUR - 61, HOUR - 60].map(|now| key(BUILTIN, 0).awaited_start(at(now))),
            [start, start, None]
        );
        assert_eq!(key(BUILTIN, HOUR).awaited_start(at(0)), start);
        assert_eq!([0, HOUR].map(|created| key("acme-1", created).awaited_start(at(0))), [start, None]);
    }

    #[test]
    fn no_outside_issuer_is_asked_again_and_again_for_a_certificate_that_is_not_valid_yet() {
        for (issuer, first, then) in [
            (BUILTIN, Early::Replace, Early::Replace),
            ("Issuer/corp", Early::Replace, Early::Wait),
            ("acme-1", Early::Wait, Early::Wait),
        ] {
            let key = key(issuer, 0);
            assert_eq!([false, true].map(|was_replaced| key.when_early(at(0), was_replaced)), [first, then]);
            assert_eq!(key.when_early(at(HOUR), false), Early::Keep);
        }
    }
}
