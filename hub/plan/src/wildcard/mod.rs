//! One certificate for `*.<domain>`, which the hosts that are one label under a zone's domain share.
//!
//! It is issued, stored and revoked like a host's, under a name that no route can get. That name has no DNSRecord, and
//! its plan has no owner, so it is not in DNS. The key lists its own holders, and so outlives the hosts that used it.

mod member;
mod offer;

use std::collections::BTreeSet;

use model::{
    api::Certificate,
    host_naming::{Host, Zone},
};

pub use self::{
    member::{Member, Source},
    offer::{CONDITION, Offer},
};
use crate::{Plan, Request};

/// The key's owner. It is not a valid name for a namespace.
pub const OWNER: &str = "(wildcard)";
/// It has the form of a derived label, so no route can choose it.
const LABEL: &str = "wildcard-0000000000000000";

/// The name under which a zone's wildcard certificate is stored.
pub fn host(domain: &Zone) -> Option<Host> {
    domain.host(&format!("{LABEL}.{domain}"))
}

/// The [`host`] of the domain that `name` is directly under.
pub fn beside(name: &str) -> Option<Host> {
    host(&name.split_once('.')?.1.parse::<Zone>().ok()?)
}

/// The zone's domain, if `name` is its [`host`].
pub fn domain_of(name: &str) -> Option<&str> {
    name.strip_prefix(LABEL)?.strip_prefix('.')
}

/// The first name in the certificate that is stored under `name`.
pub fn subject(name: &str) -> String {
    domain_of(name).map_or_else(|| name.into(), |domain| format!("*.{domain}"))
}

/// The plan of the wildcard itself. Once it has a key, that is kept fresh for as long as the zone offers it.
pub fn plan<'a>(offer: &Offer, members: impl Iterator<Item = &'a Member>, has_key: bool) -> Plan {
    let mut plan = Plan { needs_certificate: offer.is_open() && has_key, ..Plan::default() };
    let mut askers: BTreeSet<&String> = BTreeSet::new();
    for member in members {
        plan.needs_certificate |= member.source != Source::Own;
        if member.source == Source::Wildcard {
            askers.extend(&member.askers);
        }
    }
    plan.requests = askers.into_iter().map(|it| ((it.clone(), String::new()), Request::HostAndKey)).collect();
    plan
}

/// Adds the challenges of the wildcard's order to the plan of the zone's apex, where the ACME server looks for them.
/// DNS serves only a plan with an owner. [`OWNER`] stands in for one, and reserves nothing.
pub fn add_challenges(apex: &mut Plan, wildcard: &Certificate) {
    for challenge in wildcard.order().iter().flat_map(|order| &order.challenges) {
        apex.challenges.insert(challenge.clone());
        apex.wildcard_challenges.insert(challenge.clone());
        apex.owner.get_or_insert_with(|| OWNER.into());
    }
}
