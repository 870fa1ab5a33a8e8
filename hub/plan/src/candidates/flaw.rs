//! Flaws: what makes a cluster unfit to serve a host, although the host's owner has a route there. A
//! flawed cluster that was already serving stays as a "last resort" until another can take over.

use std::fmt;

use model::{
    reason::{FOREIGN_RULE, SPLIT_HOST, TLS_NOT_SERVED},
    route::{ForeignRule, KeyState, Route},
};
use serde::{Deserialize, Serialize};

use crate::{
    Facts, Plan, Request, after,
    answer::Standing,
    custom::Proof,
    ownership::{Owned, was_published},
};

pub(crate) const NOT_GIVEN: &str = "NameNotGiven";
pub const NOT_ATTACHED: &str = "NotAttached";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    ForeignRule(ForeignRule),
    /// The Ingress controller does not serve the certificate. Holds the cause and the remedy.
    TlsNotServed(String),
    /// No load balancer of the cluster has all of the host's paths. Holds the cause and the remedy.
    SplitHost(String),
    /// No listener of a Gateway serves any of the cluster's routes. Holds the cause and the remedy.
    NotAttached(String),
    /// The name is in a shared zone, and not known to be free. Holds the cause and the remedy.
    NotGiven(String),
}

impl Flaw {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::ForeignRule(_) => FOREIGN_RULE,
            Self::TlsNotServed(_) => TLS_NOT_SERVED,
            Self::SplitHost(_) => SPLIT_HOST,
            Self::NotAttached(_) => NOT_ATTACHED,
            Self::NotGiven(_) => NOT_GIVEN,
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForeignRule(rule) => rule.fmt(f),
            Self::TlsNotServed(cause)
            | Self::SplitHost(cause)
            | Self::NotAttached(cause)
            | Self::NotGiven(cause) => cause.fmt(f),
        }
    }
}

/// Notes the cluster's flaw in the plan, and returns it.
pub(super) fn note(facts: &Facts<'_>, cluster: &str, routes: &[&Route], plan: &mut Plan) -> Option<Flaw> {
    let rules = || routes.iter().flat_map(|route| &route.foreign_rules);
    if let Some(wildcard) = rules().filter(|rule| rule.is_wildcard()).min() {
        plan.wildcards.insert(cluster.into(), wildcard.clone());
    }
    // For a cluster that is not published yet, treat a name as verified until its first look-up ends.
    // Otherwise the cluster could be published just before the result, and then stay as a last resort.
    let may_be_proven =
        |name: &str| *facts.fleet.proof(name) == Proof::Untried && !was_published(facts, cluster);
    let is_verified = |name: &String| {
        plan.custom_hosts.get(name).is_some_and(|custom| custom.verified || may_be_proven(name))
    };
    let counts = |rule: &&ForeignRule| rule.contests(facts.host, is_verified);
    let flaw = match rules().filter(counts).min() {
        Some(rule) => Flaw::ForeignRule(rule.clone()),
        None => match routes.iter().filter_map(|route| route.tls_problem.as_ref()).min() {
            Some(problem) => Flaw::TlsNotServed(problem.clone()),
            None => {
                unattached(routes).or_else(|| super::split::explain(routes, true).map(Flaw::SplitHost))?
            }
        },
    };
    plan.flaws.insert(cluster.into(), flaw.clone());
    Some(flaw)
}

/// The routes that count in a cluster. One that has no listener yet must not spoil another that serves the host.
pub(super) fn attached<'a>(routes: &[&'a Route]) -> Vec<&'a Route> {
    let has_other = routes.iter().any(|route| route.live && route.unattached.is_none());
    routes.iter().copied().filter(|route| !has_other || route.unattached.is_none()).collect()
}

/// A route has no listener before it has its key, so until then the key is the cause to tell.
fn unattached(routes: &[&Route]) -> Option<Flaw> {
    let keyed = routes.iter().filter(|route| matches!(route.key, KeyState::Copied | KeyState::NotNeeded));
    let causes = keyed.filter_map(|route| {
        let cause = route.unattached.as_ref()?.message.trim_end_matches('.');
        Some(format!("the {} {} is not served. {cause}", route.kind, route.name))
    });
    causes.min().map(Flaw::NotAttached)
}

/// Copies the last resorts from the DNSRecord into the plan, except where another cluster has taken the name.
/// One where the owner has no Ingress is kept for the retention period, in case the Ingress is recreated.
pub(super) fn recall_last_resorts(facts: &Facts<'_>, owned: &Owned<'_>, plan: &mut Plan) {
    let Some(status) = facts.status() else { return };
    let give_up = status.unused_since.as_ref().map(|since| after(since.0, facts.retention));
    if let Some(time) = give_up.filter(|time| *time > facts.now && !status.last_resorts.is_empty()) {
        plan.expire_at(time);
    }
    let is_given_up = plan.mentioned || give_up.is_some_and(|time| time <= facts.now);
    for stored in status.last_resorts.iter().filter(|it| !is_given_up || owned.contains_key(&*it.cluster)) {
        let Some(cluster) = facts.fleet.cluster(&stored.cluster) else { continue };
        // A restored backup has no UIDs until its clusters connect.
        let uids = cluster.uid_of_cluster().zip(stored.cluster_uid.as_deref());
        if uids.is_none_or(|(present, stored)| present == stored) {
            plan.last_resorts.insert(stored.cluster.clone(), stored.cluster_uid.clone());
        }
    }
}

/// Makes a flawed cluster a last resort if it already serves the host. Both the DNSRecord and the routes must
/// show that, because the record has only the cluster's name, which another cluster may have taken since.
pub(super) fn tolerate_if_serving(facts: &Facts<'_>, cluster: &str, routes: &[&Route], plan: &mut Plan) {
    let has_served = |route: &&Route| {
        !route.always_contested
            && (route.live || route.unattached.is_none())
            && matches!(route.key, KeyState::Copied | KeyState::NotNeeded)
    };
    // Some of a host's paths are better than none, and serving them endangers nobody.
    let is_harmless = matches!(plan.flaws.get(cluster), Some(Flaw::SplitHost(_)));
    if (is_harmless || was_published(facts, cluster)) && routes.iter().any(has_served) {
        let uid = facts.fleet.cluster(cluster).and_then(|known| known.uid_of_cluster());
        plan.last_resorts.entry(cluster.into()).or_insert_with(|| uid.map(Into::into));
    }
}

/// Forgets the last resorts that are no longer needed, now that the answer is known.
pub(super) fn end_last_resorts(plan: &mut Plan) {
    let Plan { answer, flaws, last_resorts, .. } = plan;
    if answer.has_sound_cluster {
        last_resorts.clear();
        answer
            .standings
            .extend(flaws.iter().map(|(cluster, flaw)| (cluster.clone(), Standing::Flawed(flaw.clone()))));
    }
    last_resorts.retain(|cluster, _| match answer.standings.get(cluster) {
        _ if flaws.contains_key(cluster) => true,
        // The cluster's flaw is fixed. It stays a last resort only until it is back in service.
        Some(standing) => !answer.is_reachable(cluster) && !matches!(standing, Standing::NeverAnswered(_)),
        None => answer.failing_open || answer.published().next().is_none(),
    });
}

/// Refuses the key to clusters with a foreign rule. A last resort keeps the key, but a custom host that is
/// contested there is not added to the certificate.
pub(crate) fn withhold_keys(facts: &Facts<'_>, owned: &Owned<'_>, plan: &mut Plan) {
    for (cluster, routes) in owned {
        let Some(Flaw::ForeignRule(rule)) = plan.flaws.get(*cluster).cloned() else { continue };
        if !plan.last_resorts.contains_key(*cluster) {
            for route in routes {
                let asker = ((*cluster).to_owned(), route.namespace.clone());
                plan.requests.insert(asker, Request::Contested(rule.clone()));
            }
            continue;
        }
        for rule in routes.iter().flat_map(|route| &route.foreign_rules) {
            if plan.certified.contains(&rule.host) && !facts.issued_names.contains(&rule.host) {
                plan.certified.retain(|name| *name != rule.host);
                plan.notices
                    .push(format!("{} is verified and not certified: in {cluster} {rule}", rule.host));
            }
        }
    }
}
