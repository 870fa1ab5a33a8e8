//! Which clusters were ever given a key. A cluster is recorded as a holder before it gets the key, so the hub
//! always knows when a key has to be replaced.

use std::fmt;

use crate::{Fleet, HUB, Plan, answer::ByCluster, certificate::SourceKey, tenant_namespace, wildcard};

/// Enough of a cluster's UID to tell it from the next cluster of the same name.
const UID_PREFIX: usize = 8;
/// In place of the UID of a cluster whose copy the hub has deleted.
const LEFT: &str = "left";
const REVOKED: &str = "revoked";

/// Each cluster's name and the start of its UID. As an annotation: `east=1f2e3d4c,west=5b6a7988`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders(ByCluster<String>);

impl Holders {
    pub fn parse(annotation: &str) -> Self {
        let entries = annotation.split(',').filter_map(|entry| entry.split_once('='));
        Self(entries.map(|(cluster, uid)| (cluster.into(), uid.into())).collect())
    }

    /// The clusters that ask for the host's key and may have it.
    pub(crate) fn entitled(plan: &Plan, fleet: &dyn Fleet) -> Self {
        let askers = plan.clusters_due_new_keys();
        let holders = askers.filter_map(|cluster| {
            let uid = if cluster == HUB {
                ""
            } else {
                fleet.cluster(cluster).filter(|known| known.is_served())?.uid_of_cluster()?
            };
            Some((cluster.clone(), uid.chars().take(UID_PREFIX).collect()))
        });
        Self(holders.collect())
    }

    pub(crate) fn lists(&self, cluster: &str, fleet: &dyn Fleet) -> bool {
        // A restored backup has no statuses, and so no UIDs, until its clusters connect.
        let uid = fleet.cluster(cluster).and_then(|known| known.uid_of_cluster());
        let held = self.0.get(cluster).filter(|held| ![LEFT, REVOKED].contains(&held.as_str()));
        held.is_some_and(|held| uid.is_none_or(|uid| uid.starts_with(held)))
    }

    pub fn has_name(&self, cluster: &str) -> bool {
        self.0.get(cluster).is_some_and(|held| held != LEFT)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|cluster| self.has_name(cluster))
    }

    /// True also for a cluster that has left and was cleaned up.
    pub fn ever_had(&self, cluster: &str) -> bool {
        self.0.contains_key(cluster)
    }

    /// Finds a holder that may no longer have the key of `host`, which `owner` owns.
    pub(crate) fn without_right(&self, host: &str, owner: &str, fleet: &dyn Fleet) -> Option<&str> {
        let (namespace, isolated) = (tenant_namespace(owner), owner.contains('@'));
        let is_allowed = |cluster: &str| {
            if owner == wildcard::OWNER {
                return fleet.wildcard_offer(host).is_some_and(|offer| offer.tolerates(cluster));
            }
            fleet.place(cluster, namespace).gives_key(isolated) || fleet.held_place(host, cluster).is_some()
        };
        let has_right = |cluster: &str| {
            is_allowed(cluster)
                && self.lists(cluster, fleet)
                && fleet.cluster(cluster).is_some_and(|known| !known.is_orphaned())
        };
        self.clusters().find(|cluster| *cluster != HUB && !has_right(cluster))
    }

    pub(crate) fn with(&self, more: &Self) -> Self {
        Self(self.entries().chain(more.entries()).collect())
    }

    /// Notes that the cluster's copy is deleted. That exposes nothing, unless the cluster is revoked later.
    pub fn with_left(&self, cluster: &str) -> Self {
        // The key of a revoked cluster stays exposed, whatever became of its copy.
        let is_revoked = self.0.get(cluster).is_some_and(|held| held == REVOKED);
        Self(self.entries().chain((!is_revoked).then(|| (cluster.into(), LEFT.into()))).collect())
    }

    /// Lists the cluster under a UID that none has. The key then stays exposed even if that cluster comes back.
    pub fn with_revoked(&self, cluster: &str) -> Self {
        Self(self.entries().chain([(cluster.into(), REVOKED.into())]).collect())
    }

    fn entries(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(cluster, uid)| (cluster.clone(), uid.clone()))
    }
}

/// What the planner makes of a host's present key.
pub struct KeyReview<'a> {
    /// The clusters that ask for the host's key and may have it.
    pub entitled: Holders,
    /// A holder of the present key that has lost the right to it.
    pub unrightful: Option<&'a str>,
    /// Whether someone who may not have the key has had it: such a holder, or the host's former owner.
    pub is_exposed: bool,
    /// The present key, unless it is exposed or damaged and so has to be replaced.
    pub usable: Option<&'a SourceKey>,
}

impl<'a> KeyReview<'a> {
    pub fn of(host: &str, plan: &Plan, key: Option<&'a SourceKey>, fleet: &dyn Fleet) -> Self {
        let unrightful = key.and_then(|key| key.holders.without_right(host, &key.owner, fleet));
        let has_other_owner = key.zip(plan.owner.as_ref()).is_some_and(|(key, owner)| key.owner != *owner);
        let is_exposed = unrightful.is_some() || has_other_owner;
        let usable = key.filter(|key| !is_exposed && key.leaf.is_some());
        Self { entitled: Holders::entitled(plan, fleet), unrightful, is_exposed, usable }
    }

    /// The usable key with the holders that it should list, if that is more than it does.
    pub fn with_new_holders(&self) -> Option<(&'a SourceKey, Holders)> {
        self.usable
            .map(|key| (key, key.holders.with(&self.entitled)))
            .filter(|(key, holders)| *holders != key.holders)
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<String> = self.0.iter().map(|(cluster, uid)| format!("{cluster}={uid}")).collect();
        f.write_str(&entries.join(","))
    }
}
