//! Whether the fleet may know more than this hub: it was just restored, or a restored hub has taken over from it.

use std::collections::{BTreeMap, BTreeSet};

use fleetgate_shared::epoch::Epoch;
use jiff::Timestamp;
use plan::{
    after,
    recovery::{GRACE, awaited_until},
};

use super::{Index, state::State};

/// Kept outside the index's lock, because DNS queries and writes read it.
#[derive(Default)]
pub(super) struct Recovery {
    is_superseded: bool,
    /// The clusters that have not reported since the restore, each with the end of the wait.
    awaited: BTreeMap<String, Timestamp>,
    /// The latest of those ends, since each DNS query asks for it.
    last_end: Option<Timestamp>,
    has_name_servers: bool,
}

impl Index {
    /// Whether a cluster or a name server holds a later epoch of this hub. It then writes nothing more.
    pub(crate) fn is_superseded(&self) -> bool {
        self.recovery.borrow().is_superseded
    }

    pub(crate) async fn superseded(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.recovery.subscribe().wait_for(|recovery| recovery.is_superseded).await;
    }

    /// Whether the name servers may know better than this hub, so that its own DNS server should not answer.
    pub(crate) fn is_behind_name_servers(&self) -> bool {
        let recovery = self.recovery.borrow();
        recovery.has_name_servers
            && (recovery.is_superseded || recovery.last_end.is_some_and(|end| end > Timestamp::now()))
    }

    /// The clusters that have not reported since the restore, and that the hub still waits for.
    pub(crate) fn awaited_clusters(&self) -> BTreeSet<String> {
        let (recovery, now) = (self.recovery.borrow(), Timestamp::now());
        recovery.awaited.iter().filter(|(_, until)| **until > now).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn note_cluster(&self, state: &State, name: &str) {
        let cluster = state.clusters.get(name);
        self.meet(state, cluster.and_then(|cluster| cluster.status.as_ref()?.epoch.as_ref()), name);
        let has_reported =
            cluster.is_some_and(|it| it.status.as_ref().is_none_or(|status| status.restored_at.is_none()));
        self.recovery.send_if_modified(|recovery| {
            let is_changed = match cluster.and_then(|cluster| awaited_until(cluster)) {
                Some(until) => recovery.awaited.insert(name.into(), until).is_none(),
                None if has_reported => {
                    if let Some(until) = recovery.awaited.get_mut(name) {
                        *until = after(Timestamp::now(), GRACE).min(*until);
                    }
                    false
                }
                None => recovery.awaited.remove(name).is_some(),
            };
            recovery.last_end = recovery.awaited.values().max().copied();
            is_changed
        });
    }

    pub(super) fn note_name_servers(&self, state: &State) {
        for (name, server) in state.name_servers.iter() {
            self.meet(state, server.status.as_ref().and_then(|status| status.epoch.as_ref()), name);
        }
        let has_followed = state.name_servers.values().any(|server| server.lag(Timestamp::now()).is_some());
        self.recovery.send_modify(|recovery| recovery.has_name_servers = has_followed);
    }

    /// Stops this hub's writes if `holder`, a cluster or a name server, has a later epoch of it.
    fn meet(&self, state: &State, epoch: Option<&Epoch>, holder: &str) {
        let is_later = state.identity.as_ref().is_some_and(|identity| identity.is_superseded_by(epoch));
        if is_later && !self.is_superseded() {
            tracing::error!(
                holder,
                "a hub that was restored from a backup has taken over; this one stops writing"
            );
            self.recovery.send_modify(|recovery| recovery.is_superseded = true);
        }
    }
}
