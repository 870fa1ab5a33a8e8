//! Tells the tasks that depend on the index what has changed.

use std::{
    collections::BTreeMap,
    mem::take,
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use fleetgate_shared::{
    host_naming::Host,
    protocol::{Desired, placement},
    scheduling::WorkQueue,
};
use parking_lot::Mutex;
use plan::grants::DesiredHost;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// Each subscriber's queue, with the delay by which it debounces a host.
    hosts: Mutex<Vec<(Weak<WorkQueue<Host>>, Duration)>>,
    mailboxes: DashMap<String, Mailbox>,
    fleet: watch::Sender<()>,
    any_host: watch::Sender<()>,
}

/// The channels to one cluster's sync loop.
#[derive(Clone, Default)]
pub(crate) struct Mailbox {
    pub(crate) desired: watch::Sender<Desired>,
    /// Signals a change of the cluster's WorkloadCluster or RouteSlices.
    pub(crate) stored: watch::Sender<()>,
    /// The version that an agent was given for `desired`, until that changes. It spares each poll the hashing.
    version: Arc<Mutex<Option<String>>>,
}

impl Mailbox {
    pub(crate) fn has_version(&self, known: &str) -> bool {
        self.version.lock().as_deref() == Some(known)
    }

    /// `version` is that of what `reader` has read last. It is dropped if there has been a change since.
    pub(crate) fn note_version(&self, reader: &watch::Receiver<Desired>, version: &str) {
        let held = reader.borrow();
        if !held.has_changed() {
            *self.version.lock() = Some(version.into());
        }
    }

    /// `change` returns whether it changed anything.
    fn send(&self, change: impl FnOnce(&mut Desired) -> bool) {
        self.desired.send_if_modified(|desired| {
            let differs = change(desired);
            self.version.lock().take_if(|_| differs);
            differs
        });
    }

    /// Whether no task holds it, and it has nothing about any host.
    fn is_unused(&self) -> bool {
        let desired = self.desired.borrow();
        self.desired.sender_count() + self.stored.sender_count() == 2
            && self.desired.receiver_count() + self.stored.receiver_count() == 0
            && desired.grants.is_empty()
            && desired.notices.is_empty()
            && desired.terms.is_empty()
            && desired.copies.is_empty()
    }
}

impl Subscriptions {
    pub(crate) fn mailbox(&self, cluster: &str) -> Mailbox {
        self.mailboxes.entry(cluster.into()).or_default().clone()
    }

    /// Drops the mailboxes of the clusters that have left, once their tasks and calls have ended.
    pub(super) fn drop_mailboxes(&self, is_known: impl Fn(&str) -> bool) {
        self.mailboxes.retain(|cluster, mailbox| is_known(cluster) || !mailbox.is_unused());
    }

    /// Signals a change of any cluster, policy or FleetWebhook, of the webhook configurations, the ledger or a zone's
    /// findings, and a RouteSlice that is new or that someone else has deleted.
    pub(crate) fn fleet(&self) -> watch::Receiver<()> {
        self.fleet.subscribe()
    }

    /// Signals that some host has been planned again.
    pub(crate) fn any_host(&self) -> watch::Receiver<()> {
        self.any_host.subscribe()
    }

    pub(super) fn hosts(&self, debounce: Duration) -> Arc<WorkQueue<Host>> {
        let (queue, mut subscribers) = (Arc::default(), self.hosts.lock());
        subscribers.retain(|(queue, _)| queue.strong_count() > 0);
        subscribers.push((Arc::downgrade(&queue), debounce));
        queue
    }

    pub(super) fn host_changed(&self, host: &Host) {
        self.any_host.send_replace(());
        for (queue, debounce) in &*self.hosts.lock() {
            if let Some(queue) = queue.upgrade() {
                queue.add_after(host.clone(), *debounce);
            }
        }
    }

    pub(super) fn fleet_changed(&self) {
        self.fleet.send_replace(());
    }

    pub(super) fn cluster_changed(&self, cluster: &str) {
        if let Some(mailbox) = self.mailboxes.get(cluster) {
            mailbox.stored.send_replace(());
        }
    }

    /// Replaces the cluster's desired state, except for the per-host entries, which `send_desired_host` maintains.
    /// One that `is_partial` wakes its readers even if it is the same, since the rest may have changed.
    pub(super) fn send_desired(&self, cluster: &str, mut wanted: Desired, is_partial: bool) {
        self.mailbox(cluster).send(|desired| {
            let by_host = (
                take(&mut desired.grants),
                take(&mut desired.notices),
                take(&mut desired.terms),
                take(&mut desired.copies),
            );
            let differs = is_partial || *desired != wanted;
            (wanted.grants, wanted.notices, wanted.terms, wanted.copies) = by_host;
            *desired = wanted;
            differs
        });
    }

    pub(super) fn send_desired_host(
        &self,
        (cluster, namespace): &(String, String),
        host: &Host,
        desired_host: DesiredHost,
    ) {
        let placement = placement(namespace, host);
        self.mailbox(cluster).send(|desired| {
            set(&mut desired.notices, &placement, desired_host.notices)
                | set(&mut desired.terms, &placement, desired_host.terms)
                | set(&mut desired.copies, &placement, desired_host.copy)
                | set(&mut desired.grants, &placement, desired_host.grant)
        });
    }
}

/// Returns whether it changed anything.
fn set<V: PartialEq>(map: &mut BTreeMap<String, V>, key: &str, value: Option<V>) -> bool {
    let differs = map.get(key) != value.as_ref();
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
    differs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_known_only_until_the_desired_state_may_have_changed() {
        let subscriptions = Subscriptions::default();
        let mailbox = subscriptions.mailbox("east");
        let mut reader = mailbox.desired.subscribe();
        mailbox.note_version(&reader, "1");
        subscriptions.send_desired("east", Desired::default(), false);
        assert!(mailbox.has_version("1") && !mailbox.has_version("2"));

        subscriptions.send_desired("east", Desired::default(), true);
        assert!(!mailbox.has_version("1"));
        mailbox.note_version(&reader, "1");
        assert!(!mailbox.has_version("1"));

        reader.mark_unchanged();
        mailbox.note_version(&reader, "2");
        assert!(mailbox.has_version("2"));
    }
}
