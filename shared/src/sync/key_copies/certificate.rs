//! Whether a copy that is not the hub's current key would still do for clients.

use jiff::Timestamp;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{digest, pem, protocol::KeyPair};

/// What clients check of a certificate, in a form that is small enough to cache.
#[derive(Debug)]
pub(super) struct Summary {
    not_before: Timestamp,
    not_after: Timestamp,
    /// Its names besides the host.
    others: Box<[String]>,
    issuer: Issuer,
    chain_length: usize,
}

#[derive(Debug, PartialEq)]
enum Issuer {
    Itself,
    /// Holds the digest of its name.
    Other(String),
}

impl Summary {
    /// `None` unless the pair is a certificate for `host` with its key.
    pub(super) fn of(pair: &KeyPair, host: &str) -> Option<Self> {
        let chain = pem::certified_key(&pair.certificate, &pair.key)?.cert;
        let (_, leaf) = parse_x509_certificate(chain.first()?).ok()?;
        let names = leaf.subject_alternative_name().ok()??.value.general_names.iter();
        let names = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        });
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        let (own, others): (Vec<String>, Vec<String>) =
            names.partition(|name| name == host || Some(name) == wildcard.as_ref());
        let [not_before, not_after] = [leaf.validity().not_before, leaf.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        let issuer = match leaf.issuer().as_raw() {
            issuer if issuer == leaf.subject().as_raw() => Issuer::Itself,
            issuer => Issuer::Other(digest::of(&[issuer])),
        };
        own.first().map(|_| Self {
            not_before,
            not_after,
            others: others.into(),
            issuer,
            chain_length: chain.len(),
        })
    }

    /// Whether clients that accept `current` accept this one too. Another issuer's passes, as it must in a rotation.
    pub(super) fn can_replace(&self, current: &Self) -> bool {
        let is_trusted = match self.issuer {
            _ if self.issuer == current.issuer => self.chain_length >= current.chain_length,
            Issuer::Itself => false,
            Issuer::Other(_) => true,
        };
        is_trusted && current.others.iter().all(|name| self.others.contains(name))
    }

    pub(super) fn covers(&self, custom_host: &String) -> bool {
        self.others.contains(custom_host)
    }

    /// Whether it is valid now, and when that changes.
    pub(super) fn validity(&self, now: Timestamp) -> (bool, Option<Timestamp>) {
        let next = [self.not_before, self.not_after].into_iter().find(|time| *time > now);
        ((self.not_before..self.not_after).contains(&now), next)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CertifiedIssuer, DnType};

    use super::*;

    fn ca(name: &str) -> CertifiedIssuer<'static, rcgen::KeyPair> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap()
    }

    fn summary(names: &[&str], issuer: Option<&str>, with_chain: bool) -> Option<Summary> {
        let params = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = match issuer.map(ca) {
            Some(ca) if with_chain => params.signed_by(&key, &ca).unwrap().pem() + &ca.pem(),
            Some(ca) => params.signed_by(&key, &ca).unwrap().pem(),
            None => params.self_signed(&key).unwrap().pem(),
        };
        Summary::of(&KeyPair { certificate, key: key.serialize_pem(), ca: "".into() }, "shop.test")
    }

    #[test]
    fn a_wildcard_one_label_above_the_host_does_as_well_as_its_own_certificate() {
        let [own, wildcard] = ["shop.test", "*.test"].map(|name| summary(&[name], Some("ca"), true).unwrap());
        assert!(own.can_replace(&wildcard) && wildcard.can_replace(&own));
        assert!(summary(&["*.shop.test"], Some("ca"), true).is_none());
    }

    #[test]
    fn a_former_certificate_will_do_unless_it_lacks_a_name_or_its_chain_or_has_no_ca() {
        let both = ["shop.test", "www.test"];
        let current = summary(&both, Some("new"), true).unwrap();
        for (names, issuer, with_chain, will_do) in [
            (&["shop.test", "www.test", "gone.test"][..], Some("new"), true, true),
            (&both, Some("old"), false, true),
            (&both[..1], Some("new"), true, false),
            (&both[1..], Some("new"), true, false),
            (&both, Some("new"), false, false),
            (&both, None, false, false),
        ] {
            let copy = summary(names, issuer, with_chain);
            assert_eq!(
                copy.is_some_and(|it| it.can_replace(&current)),
                will_do,
                "{names:?} {issuer:?} {with_chain}"
            );
        }
    }
}
