//! The annotation `carried.fleetgate.dev/<instance>`: `host`, or `host,tls`.
//!
//! The admission policy cannot compute the digests of `fleetgate.dev/added`, so it names what it has added. The next
//! mutation takes those entries for its own, and removes the annotation.

use kube::ResourceExt;
use serde_json::Value;

use super::entries;
use crate::{
    annotation::CARRIED_PREFIX,
    ingress::{Ingress, rule_host},
};

/// Follows the host if the policy has added the `tls` entry too.
pub(super) const WITH_TLS: &str = "tls";

pub(super) struct Carried<'a> {
    pub(super) instance: &'a str,
    host: &'a str,
    has_tls: bool,
}

impl<'a> Carried<'a> {
    /// What each instance's policy has added.
    pub(super) fn all(ingress: &'a Ingress) -> impl Iterator<Item = Self> {
        ingress.annotations().iter().filter_map(|(key, value)| {
            let instance = key.strip_prefix(CARRIED_PREFIX)?;
            let (host, rest) = value.split_once(',').unwrap_or((value, ""));
            (!host.is_empty()).then_some(Self { instance, host, has_tls: rest == WITH_TLS })
        })
    }

    pub(super) fn is_rule(&self, rule: &Value) -> bool {
        rule_host(rule) == self.host
    }

    pub(super) fn is_tls(&self, entry: &Value) -> bool {
        self.has_tls
            && [true, false].iter().any(|lists_host| *entry == entries::tls_of(self.host, *lists_host))
    }
}
