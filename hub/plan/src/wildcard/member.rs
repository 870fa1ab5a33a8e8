//! Whether a host that is one label under the domain is served by the wildcard, or by a certificate of its own.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    Facts, Plan, Request,
    certificate::{Leaf, SourceKey},
    issuer::{BUILTIN, Choice},
    renewal, tenant_namespace,
};

/// A host leaves a certificate this share of its lifetime before the renewal, so that it is not renewed for nothing.
const LEAD: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Own,
    /// It keeps its own certificate until that is due, and then takes the wildcard.
    OwnForNow,
    Wildcard,
}

/// What the zone's wildcard needs to know of one host.
#[derive(Debug, Default, PartialEq)]
pub struct Member {
    pub source: Source,
    /// When `source` changes even if no input does.
    pub until: Option<Timestamp>,
    pub(super) namespace: Option<String>,
    /// The clusters that are to be given the host's key.
    pub(super) askers: BTreeSet<String>,
    /// The clusters where another namespace has a rule for the host, which the wildcard would serve. With the cause.
    pub(super) contested: BTreeMap<String, String>,
}

impl Member {
    pub fn new(
        facts: &Facts<'_>,
        plan: &Plan,
        own: Option<&SourceKey>,
        wildcard: Option<&SourceKey>,
    ) -> Self {
        let namespace = plan.owner.as_deref().map(tenant_namespace);
        let (source, until) = choose(facts, plan, own, wildcard);
        let askers = plan.clusters_due_new_keys();
        let contested = facts.routes.iter().filter_map(|&(cluster, route)| {
            let rule = route.foreign_rules.iter().find(|rule| rule.host == facts.host.as_str())?;
            let request = plan.requests.get(&(cluster.to_owned(), route.namespace.clone()))?;
            let cause = format!("the namespace {} has a rule for {}", rule.namespace, rule.host);
            matches!(request, Request::Contested(_)).then(|| (cluster.to_owned(), cause))
        });
        Self {
            source,
            until,
            namespace: namespace.map(Into::into),
            askers: askers.cloned().collect(),
            contested: contested.collect(),
        }
    }
}

fn choose(
    facts: &Facts<'_>,
    plan: &Plan,
    own: Option<&SourceKey>,
    wildcard: Option<&SourceKey>,
) -> (Source, Option<Timestamp>) {
    let (host, now) = (facts.host.as_str(), facts.now);
    let is_plain = plan.needs_certificate && !plan.custom_hosts.values().any(|custom| custom.verified);
    // A namespace keeps its hosts when it is taken off the zone's list, but must not pose as the others.
    let mut owners = plan.requests.iter().filter(|(_, request)| request.is_owners());
    let is_trusted = owners.all(|((_, namespace), _)| facts.zone.terms.admits(namespace));
    let offer = facts.fleet.wildcard_offer(host).filter(|_| is_trusted);
    let Some(offer) =
        offer.filter(|offer| is_plain && plan.clusters_needing_key().all(|it| offer.reaches(it)))
    else {
        return (Source::Own, None);
    };
    let shared = wildcard.and_then(|key| sound_leaf(facts, key));
    if !offer.is_open() {
        let digest = wildcard.map(|key| key.pair.digest());
        let has_it = own.is_none() && facts.routes.iter().any(|(_, route)| route.key_digest == digest);
        let until = shared.map(|leaf| before(leaf.renewal(), leaf)).filter(|until| has_it && *until > now);
        return (if until.is_some() { Source::Wildcard } else { Source::Own }, until);
    }
    // The certificate may have custom hosts that are about to be verified again, as after a restore.
    let fits = |key: &&SourceKey| {
        plan.owner.as_ref() == Some(&key.owner)
            && (plan.awaits_proof || key.fitting(&key.issuer, &[host.to_owned()], &plan.unreadable).is_some())
    };
    let Some(leaf) = own.filter(fits).and_then(|key| sound_leaf(facts, key)) else {
        return (Source::Wildcard, None);
    };
    let window = facts.certificate.and_then(|it| it.status.as_ref()?.renewal_info.as_ref());
    match before(renewal::due(leaf, window), leaf) {
        until if until > now => (Source::OwnForNow, Some(until)),
        // A certificate that can be renewed is not given up for one that the issuer may refuse.
        _ if shared.is_none() => (Source::OwnForNow, None),
        _ => (Source::Wildcard, None),
    }
}

/// The key's certificate, unless it has to be replaced now.
fn sound_leaf<'a>(facts: &Facts<'_>, key: &'a SourceKey) -> Option<&'a Leaf> {
    let is_of_issuer = match &facts.zone.issuer {
        Choice::Builtin => key.issuer == BUILTIN,
        Choice::Acme => key.is_from_acme(),
        Choice::CertManager(issuer) => key.issuer == issuer.to_string(),
    };
    let is_exposed = key.holders.without_right(facts.host.as_str(), &key.owner, facts.fleet).is_some();
    key.leaf.as_ref().filter(|leaf| is_of_issuer && !is_exposed && leaf.not_after > facts.now)
}

fn before(due: Timestamp, leaf: &Leaf) -> Timestamp {
    due.checked_sub(leaf.life().mul_f64(LEAD)).unwrap_or(due)
}
