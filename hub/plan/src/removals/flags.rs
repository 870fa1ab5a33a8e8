//! A flag that covers less than before waits, if the hub has any host.

use model::scope::Coverage;
use serde::{Deserialize, Serialize};

use super::{Cause, Review, selector};
use crate::globs;

/// The flags that say which routes and clusters the hub has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Flags {
    pub manage: Vec<String>,
    /// Empty for any class.
    pub ingress_classes: Vec<String>,
    pub cluster_namespaces: Vec<String>,
    /// Empty for any Secret.
    pub cluster_selector: String,
}

impl Flags {
    pub fn coverage(&self) -> Coverage {
        Coverage::Workloads { namespaces: self.manage.clone(), classes: self.ingress_classes.clone() }
    }

    pub fn finds_the_same_secrets(&self, other: &Self) -> bool {
        self.cluster_namespaces == other.cluster_namespaces && self.cluster_selector == other.cluster_selector
    }
}

impl Review<'_> {
    pub(super) fn flags(&mut self) {
        const ROUTES: &str = "The Ingresses that it no longer covers would lose their hosts and keys.";
        const CLUSTERS: &str = "The clusters whose Secrets it no longer covers would be deregistered.";
        let (old, new) = (&self.stored.flags, self.seen.flags);
        let list = |entries: &Vec<String>| entries.join(",");
        let lacks = |new: &[String], old: &[String]| old.iter().any(|entry| !new.contains(entry));

        let is_narrower =
            old.manage.iter().any(|glob| !new.manage.iter().any(|wider| globs::includes(wider, glob)));
        if !is_narrower || self.may_narrow("--manage", [&old.manage, &new.manage].map(list), ROUTES) {
            self.next.flags.manage.clone_from(&new.manage);
        }

        let classes @ [former, wanted] = [&old.ingress_classes, &new.ingress_classes];
        let is_narrower = !wanted.is_empty() && (former.is_empty() || lacks(wanted, former));
        if !is_narrower || self.may_narrow("--ingress-classes", classes.map(list), ROUTES) {
            self.next.flags.ingress_classes.clone_from(wanted);
        }

        let namespaces @ [former, wanted] = [&old.cluster_namespaces, &new.cluster_namespaces];
        let is_narrower = lacks(wanted, former);
        if !is_narrower || self.may_narrow("--cluster-namespaces", namespaces.map(list), CLUSTERS) {
            self.next.flags.cluster_namespaces.clone_from(wanted);
            self.next.hides_clusters |= is_narrower;
        }

        let selectors @ [former, wanted] = [&old.cluster_selector, &new.cluster_selector];
        let is_narrower = !selector::includes(wanted, former);
        if !is_narrower || self.may_narrow("--cluster-selector", selectors.map(String::clone), CLUSTERS) {
            self.next.flags.cluster_selector.clone_from(wanted);
            self.next.hides_clusters |= is_narrower;
        }
    }

    /// Notes the wait if the answer is no.
    fn may_narrow(&mut self, flag: &str, [old, new]: [String; 2], effect: &str) -> bool {
        if self.hosts().is_empty() || self.is_confirmed(Cause::Flag, flag, &new) {
            return true;
        }
        let old = if old.is_empty() { "no restriction".into() } else { format!("{old:?}") };
        let message =
            format!("{flag} is {new:?}, which is narrower than {old}, the value in force. {effect}");
        self.wait(Cause::Flag, flag, &new, message);
        false
    }
}
