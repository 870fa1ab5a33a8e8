//! Finds the rules that other namespaces in one cluster have for a managed host.
//!
//! A controller serves every namespace's rules for a name with the certificate that it has for that name. The
//! webhook refuses new rules for another namespace's host, but a cluster may have had some before it joined.

use std::collections::{BTreeSet, HashMap};

use super::observed_route::{Managed, ObservedRoute};
use crate::route::{ForeignRule, MAX_FOREIGN_RULES};

/// How many namespaces are reported for one name. A few are enough to tell the owner where to look.
const MAX_NAMESPACES: usize = 2;

/// The kind of object that a rule is in.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Ingress,
    /// A route of Gateway API.
    Route,
    /// It can take a name away from its owner, but serves nothing by itself.
    Listener,
}

#[derive(Default)]
pub(super) struct Rules<'a> {
    /// The namespaces that have a rule, keyed by its host or wildcard.
    by_host: HashMap<&'a str, Vec<(&'a str, Source)>>,
    has_wildcards: bool,
    /// The namespaces that a host is shared with, keyed by the owner's namespace and the host.
    guests: HashMap<(&'a str, &'a str), Vec<&'a str>>,
}

impl<'a> Rules<'a> {
    /// `listeners` has the namespace and hostname of each tenant's listener.
    pub(super) fn of(
        routes: impl Iterator<Item = &'a ObservedRoute>,
        listeners: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut rules = Self::default();
        for observed in routes {
            let namespace = observed.namespace();
            let source = if observed.kind.is_ingress() { Source::Ingress } else { Source::Route };
            observed.rule_hosts.iter().for_each(|host| rules.note(namespace, host, source));
            for Managed { claim, route, .. } in observed.managed() {
                rules.share(namespace, claim.host.as_str(), &route.shared_with);
            }
        }
        listeners.for_each(|(namespace, host)| rules.note(namespace, host, Source::Listener));
        rules
    }

    fn note(&mut self, namespace: &'a str, host: &'a str, source: Source) {
        self.has_wildcards |= host.starts_with('*');
        let namespaces = self.by_host.entry(host).or_default();
        if namespaces.last() != Some(&(namespace, source)) {
            namespaces.push((namespace, source));
        }
    }

    /// Each host or wildcard that matches `name`, with the namespaces that have a rule for it. An Ingress's wildcard
    /// stands for one label, and Gateway API's for any number.
    fn matching(
        &self,
        name: &str,
    ) -> impl Iterator<Item = (&'a str, impl Iterator<Item = (&'a str, Source)>)> {
        let dots = name.match_indices('.').filter(|_| self.has_wildcards);
        let wildcards = dots.filter_map(|(dot, _)| {
            let found = self.by_host.get_key_value(format!("*{}", &name[dot..]).as_str())?;
            Some((found, name[..dot].contains('.')))
        });
        let exact = self.by_host.get_key_value(name).map(|found| (found, false));
        exact.into_iter().chain(wildcards).map(|((host, namespaces), is_deep)| {
            (
                *host,
                namespaces.iter().copied().filter(move |(_, source)| !is_deep || *source != Source::Ingress),
            )
        })
    }

    fn share(&mut self, owner: &'a str, host: &'a str, guests: &'a [String]) {
        for guest in guests {
            self.guests.entry((owner, host)).or_default().push(guest);
        }
    }

    /// Whether `owner`, or a namespace that it shares `host` with, has a rule that matches `name`.
    pub(super) fn serves(&self, owner: &str, host: &str, name: &str) -> bool {
        let guests = self.guests.get(&(owner, host)).map_or(&[][..], Vec::as_slice);
        let mut namespaces = self.matching(name).flat_map(|(_, namespaces)| namespaces);
        namespaces.any(|(namespace, source)| {
            source != Source::Listener && (namespace == owner || guests.contains(&namespace))
        })
    }

    /// The rules for `host` and `custom_hosts` in namespaces that `owner` does not share the host with.
    /// Wildcard rules come last.
    pub(super) fn foreign<'n>(
        &self,
        owner: &str,
        host: &'n str,
        custom_hosts: impl Iterator<Item = &'n String>,
    ) -> Vec<ForeignRule> {
        let guests = self.guests.get(&(owner, host)).map_or(&[][..], Vec::as_slice);
        let mut found: BTreeSet<(bool, ForeignRule)> = BTreeSet::new();
        for name in std::iter::once(host).chain(custom_hosts.map(String::as_str)) {
            for (host, namespaces) in self.matching(name) {
                let strangers = namespaces.filter(|(other, _)| *other != owner && !guests.contains(other));
                found.extend(strangers.take(MAX_NAMESPACES).map(|(namespace, _)| {
                    (host.starts_with('*'), ForeignRule { namespace: namespace.into(), host: host.into() })
                }));
            }
        }
        found.into_iter().map(|(_, rule)| rule).take(MAX_FOREIGN_RULES).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn foreign(rules: &Rules<'_>, custom_hosts: &[&str]) -> Vec<String> {
        let custom_hosts: Vec<String> = custom_hosts.iter().map(ToString::to_string).collect();
        let found = rules.foreign("shop", "shop.apps.test", custom_hosts.iter());
        found.iter().map(|rule| format!("{} {}", rule.namespace, rule.host)).collect()
    }

    #[test]
    fn only_other_namespaces_rules_for_the_hosts_names_are_foreign() {
        let mut rules = Rules::default();
        for (namespace, host) in [
            ("any", "*.apps.test"),
            ("any", "*.test"),
            ("blog", "blog.apps.test"),
            ("old", "shop.apps.test"),
            ("old", "www.shop.test"),
            ("shop", "shop.apps.test"),
        ] {
            rules.note(namespace, host, Source::Ingress);
        }
        assert_eq!(foreign(&rules, &[]), ["old shop.apps.test", "any *.apps.test"]);
        assert_eq!(
            foreign(&rules, &["www.shop.test"]),
            ["old shop.apps.test", "old www.shop.test", "any *.apps.test"]
        );
    }

    #[test]
    fn a_wildcard_of_gateway_api_covers_many_labels_and_a_listener_serves_nothing() {
        let mut rules = Rules::default();
        rules.note("old", "*.test", Source::Ingress);
        rules.note("new", "*.test", Source::Route);
        rules.note("edge", "shop.apps.test", Source::Listener);
        assert_eq!(foreign(&rules, &[]), ["edge shop.apps.test", "new *.test"]);
        let serves = ["old", "new", "edge"].map(|owner| rules.serves(owner, "any", "shop.apps.test"));
        assert_eq!(serves, [false, true, false]);
    }

    #[test]
    fn only_the_owner_of_that_host_can_share_it_and_its_guests_hide_no_stranger() {
        let (mut rules, guests) = (Rules::default(), ["a", "b", "c"].map(String::from));
        ["a", "b", "c", "d"]
            .into_iter()
            .for_each(|namespace| rules.note(namespace, "shop.apps.test", Source::Ingress));
        rules.share("a", "shop.apps.test", &guests);
        rules.share("shop", "other.apps.test", &guests);
        assert_eq!(foreign(&rules, &[]), ["a shop.apps.test", "b shop.apps.test"]);
        rules.share("shop", "shop.apps.test", &guests);
        assert_eq!(foreign(&rules, &[]), ["d shop.apps.test"]);
    }
}
