//! Whether a zone can use its wildcard, and in which clusters.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    api::Finding,
    sameness::{Aspect, Rule, Sameness},
};

use super::member::Member;
use crate::{
    HUB, globs,
    reasons::MAX_NAMED,
    zone::{ServedZone, Zones},
};

/// The ManagedZone's condition.
pub const CONDITION: &str = "Wildcard";

#[derive(Debug, Default, PartialEq)]
pub struct Offer {
    is_asked_for: bool,
    /// Why no cluster may have the key.
    obstacle: Option<Finding>,
    /// The clusters to which a policy in force denies the key.
    denied: BTreeSet<String>,
    /// The clusters that are not given the key, each with the cause. It includes the denied ones.
    left_out: BTreeMap<String, String>,
}

impl Offer {
    /// `in_force` has the policies of each cluster, and `coming` those that are not in force yet.
    pub fn new<'a>(
        zone: &ServedZone,
        zones: &Zones,
        members: impl Iterator<Item = &'a Member> + Clone,
        in_force: impl Iterator<Item = &'a Sameness>,
        coming: impl Iterator<Item = &'a Sameness>,
    ) -> Self {
        let owners: BTreeSet<&str> = members.clone().filter_map(|it| it.namespace.as_deref()).collect();
        let mut namespaces: Vec<&str> = zone.terms.namespaces.iter().map(String::as_str).collect();
        if namespaces.is_empty() {
            namespaces.push("*");
        }
        // A host stays when the zone's namespaces are narrowed, and the key can still pose as it.
        namespaces.extend(owners.iter().copied().filter(|owner| !zone.terms.admits(owner)));
        let denial = |sameness: &Sameness| {
            let policy = denying_policy(sameness, &namespaces)?;
            Some((sameness.cluster.clone(), format!("the SamenessPolicy {policy}")))
        };
        let mut left_out: BTreeMap<String, String> = in_force.filter_map(&denial).collect();
        let denied = left_out.keys().cloned().collect();
        let contested = members.flat_map(|member| member.contested.clone());
        for (cluster, cause) in coming.filter_map(&denial).chain(contested) {
            left_out.entry(cluster).or_insert(cause);
        }
        let obstacle = obstacle(zone, zones, owners.contains(HUB));
        Self { is_asked_for: zone.wildcard, obstacle, denied, left_out }
    }

    /// Whether new hosts get the wildcard.
    pub(super) fn is_open(&self) -> bool {
        self.is_asked_for && self.obstacle.is_none()
    }

    pub(super) fn reaches(&self, cluster: &str) -> bool {
        self.obstacle.is_none() && !self.left_out.contains_key(cluster)
    }

    /// Whether the key can stay in use although this cluster has had it.
    pub(crate) fn tolerates(&self, cluster: &str) -> bool {
        self.obstacle.is_none() && !self.denied.contains(cluster)
    }

    /// `None` for a zone that neither asks for the wildcard nor has a host that still uses it. `failure` is why the
    /// issuer is failing, if it is.
    pub fn finding(&self, zone: &ServedZone, is_needed: bool, failure: Option<&str>) -> Option<Finding> {
        let name = format!("*.{}", zone.domain);
        let price = format!(
            "Whoever can read the Secret of one such host can pose as any name directly under {}.",
            zone.domain
        );
        if !self.is_asked_for {
            let message = format!("Some hosts keep the certificate for {name} until it is due. {price}");
            return is_needed.then(|| Finding::no("TurnedOff", message));
        }
        Some(match (&self.obstacle, failure) {
            (Some(obstacle), _) => obstacle.clone(),
            (None, Some(cause)) => {
                Finding::no("IssuerFailing", format!("No new certificate for {name} can be issued: {cause}"))
            }
            (None, None) => Finding::yes(
                "InUse",
                format!("Hosts share one certificate for {name}. {price}{}", self.names_left_out()),
            ),
        })
    }

    fn names_left_out(&self) -> String {
        if self.left_out.is_empty() {
            return String::new();
        }
        let named = self.left_out.iter().take(MAX_NAMED);
        let mut named: Vec<String> = named.map(|(cluster, cause)| format!("{cluster} ({cause})")).collect();
        let more = self.left_out.len() - named.len();
        named.extend((more > 0).then(|| format!("and {more} more")));
        format!(
            " These clusters are left out, and the hosts that they serve get certificates of their own: {}.",
            named.join(", ")
        )
    }
}

fn obstacle(zone: &ServedZone, zones: &Zones, has_hubs_host: bool) -> Option<Finding> {
    let is_covered =
        |name: &&str| name.split_once('.').is_some_and(|(_, parent)| parent == zone.domain.as_str());
    let (reason, covered, remedy) = if zone.is_retired {
        ("ZoneDeleted", "the names of a zone that is deleted".to_owned(), "Apply the zone again")
    } else if zone.terms.shared {
        ("SharedZone", "names that belong to others".to_owned(), "Remove wildcard or shared")
    } else if let Some(apex) = zones.scope.domains().map(|domain| domain.as_str()).find(is_covered) {
        ("CoversZone", format!("the zone {apex}"), "Remove wildcard, or move that zone")
    } else if let Some(server) = zones.scope.name_servers.iter().map(String::as_str).find(is_covered) {
        ("CoversNameServer", format!("the name server {server}"), "Remove wildcard, or rename that server")
    } else if has_hubs_host {
        ("CoversHub", "the hub's own host".to_owned(), "Remove wildcard, or move that host")
    } else {
        return None;
    };
    let message = format!(
        "Each host gets a certificate of its own, because one for *.{} would cover {covered}. {remedy}.",
        zone.domain
    );
    Some(Finding::no(reason, message))
}

/// A policy that keeps the keys of some namespace among the `namespaces` (globs) from the cluster. Policies add up, so
/// one does not count where another gives those keys.
fn denying_policy<'a>(sameness: &'a Sameness, namespaces: &[&str]) -> Option<&'a str> {
    let gives = |rule: &Rule| rule.aspects.as_ref().is_some_and(|all| all.contains(&Aspect::Certificate));
    let is_given = |glob: &str| {
        let mut giving = sameness.rules.iter().filter(|rule| gives(rule)).flat_map(|rule| &rule.namespaces);
        giving.any(|outer| globs::includes(outer, glob))
    };
    let is_withheld = |glob: &str| {
        !is_given(glob) && namespaces.iter().any(|ours| globs::overlap(glob, ours) && !is_given(ours))
    };
    let denies = |rule: &&Rule| !gives(rule) && rule.namespaces.iter().any(|glob| is_withheld(glob));
    sameness.rules.iter().find(denies).map(|rule| rule.policy.as_str())
}
