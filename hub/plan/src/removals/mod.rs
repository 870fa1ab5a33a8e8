//! Removals that wait: a change on the hub that would leave many hosts without an address ("darken" them) is not put in
//! force until it is confirmed.
//!
//! ```text
//! flags, policies, labels, Secrets ─► review (the leader) ─► Ledger ─► every replica's plans
//! ```
//!
//! Replicas plan from the [`Ledger`] and not from those inputs, so none of them acts before the leader has decided.

mod departures;
mod flags;
mod hosts;
mod ledger;
mod policies;
pub mod selector;
#[cfg(test)]
mod tests;
pub mod zones;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube_core::ResourceExt;
use model::{
    api::{ManagedZone, SamenessPolicy, WorkloadCluster},
    digest,
    host_naming::Zone,
};
use serde::{Deserialize, Serialize};

pub use self::{
    flags::Flags,
    hosts::HostUse,
    ledger::{Cause, Ledger, Remembered, Wait, inherit},
};

/// How long a deletion is left undecided. An object that is only being replaced is back by then, and the objects of
/// one prune are judged together.
pub const GRACE: Duration = Duration::from_secs(2);

/// What the leader sees.
pub struct Situation<'a> {
    /// The leader's own.
    pub flags: &'a Flags,
    /// `--removal-limit`.
    pub limit: usize,
    pub clusters: &'a BTreeMap<String, Arc<WorkloadCluster>>,
    /// The WorkloadClusters that someone else has deleted, as they were.
    pub deleted_clusters: &'a BTreeMap<String, Arc<WorkloadCluster>>,
    pub policies: &'a [Arc<SamenessPolicy>],
    /// Their watch has failed, so a policy that seems deleted may be back.
    pub policies_may_lag: bool,
    /// `None` while they cannot be listed, which removes none.
    pub zones: Option<&'a [Arc<ManagedZone>]>,
    /// The zones in force now, and what is left of each.
    pub zone_use: &'a dyn zones::ZoneUse,
    /// The names of the RouteSlices that exist.
    pub slices: &'a BTreeSet<String>,
    pub secrets: &'a Secrets,
    /// Every host as it is planned under the stored ledger. It is called only while something is being removed.
    pub hosts: &'a dyn Fn() -> Vec<HostUse>,
    pub requests: &'a Requests,
    /// False while the results of probes may still be those that a former process stored.
    pub has_probed: bool,
    pub now: Timestamp,
}

/// What the watches of the registration Secrets show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secrets {
    /// The flags under which every watch has listed. Until then, no Secret counts as absent.
    pub listed_under: Option<Flags>,
    /// One of them has failed since, so a Secret that seems absent may be back.
    pub may_lag: bool,
    /// The clusters that have a Secret.
    pub present: BTreeSet<String>,
    /// The clusters that had one.
    pub absent: BTreeMap<String, Absence>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Absence {
    /// The leader still serves the cluster, with the credentials that it has in memory.
    pub has_credentials: bool,
    /// Another Secret leads to the same cluster, and takes over.
    pub has_successor: bool,
}

/// What commands ask of the leader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// The ids of waits.
    pub confirm: BTreeSet<String>,
    /// The clusters whose remembered spec and labels are to be dropped.
    pub forget: BTreeSet<String>,
    /// The zones whose records are to be removed from their former providers.
    pub clean_zones: BTreeSet<Zone>,
    /// The zones whose former providers are to be dropped, whatever they still hold.
    pub forget_providers: BTreeSet<Zone>,
}

struct Review<'a> {
    seen: &'a Situation<'a>,
    stored: &'a Ledger,
    next: Ledger,
    hosts: &'a OnceCell<Vec<HostUse>>,
}

/// The ledger of a hub that has none yet. It puts `flags` and the present policies in force.
pub fn first(flags: Flags, seen: &Situation<'_>) -> Ledger {
    let mut ledger = Ledger { flags, policies: policies::present(seen), ..Ledger::default() };
    ledger.members = policies::members(&ledger, seen);
    ledger
}

/// The next ledger, or `None` if nothing needs to be written.
pub fn review(stored: &Ledger, seen: &Situation<'_>) -> Option<Ledger> {
    // Entries that have expired are no reason for a write, since an idle hub writes nothing.
    let stored = &stored.without_expired(seen.now);
    let next = Ledger { waiting: Vec::new(), ..stored.clone() };
    let mut review = Review { seen, stored, next, hosts: &OnceCell::new() };
    review.flags();
    review.zones();
    review.note_departures();
    review.policies();
    review.decide_departures();
    Some(review.next).filter(|next| next != stored)
}

impl<'a> Review<'a> {
    fn hosts(&self) -> &'a [HostUse] {
        self.hosts.get_or_init(self.seen.hosts)
    }

    /// `terms` is what must not have changed between showing the wait and confirming it.
    fn is_confirmed(&self, cause: Cause, subject: &str, terms: &str) -> bool {
        self.seen.requests.confirm.contains(&id(cause, subject, terms))
    }

    fn stored_wait(&self, cause: Cause, subject: &str) -> Option<&'a Wait> {
        self.stored.waiting.iter().find(|wait| wait.cause == cause && wait.subject == subject)
    }

    fn wait(&mut self, cause: Cause, subject: &str, terms: &str, message: String) {
        let since = self.stored_wait(cause, subject).map_or(self.seen.now, |known| known.since);
        let id = id(cause, subject, terms);
        self.next.waiting.push(Wait { id, cause, subject: subject.into(), message, since });
    }

    fn has_passed(&self, length: Duration, since: Timestamp) -> bool {
        crate::after(since, length) <= self.seen.now
    }

    fn served(&self) -> impl Iterator<Item = (String, &'a WorkloadCluster)> + use<'a> {
        let served = self.seen.clusters.values().filter(|cluster| cluster.is_served());
        served.map(|cluster| (cluster.name_any(), &**cluster))
    }
}

fn id(cause: Cause, subject: &str, terms: &str) -> String {
    digest::of(&[cause.name().as_bytes(), subject.as_bytes(), terms.as_bytes()])
}

/// The end of the message of a removal that waits only because it cannot be checked.
fn unwatched(kind: &str) -> String {
    format!("The hub cannot tell whether the {kind} is back, because a watch fails. Its log says why.")
}

/// Such as "a, b, c and 7 more".
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const SHOWN: usize = 3;
    let mut names = names.into_iter();
    let shown =
        names.by_ref().take(SHOWN).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
