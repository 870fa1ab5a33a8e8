//! Things outside Kubernetes that plans depend on: a name's addresses, a probe's result, a custom host's proof.
//! Each is followed once, however many hosts need it.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    hash::Hash,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use fleetgate_shared::{host_naming::Host, scheduling::WorkQueue};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use plan::answer::{
    Lookup,
    health::{Probed, Target, balancer},
};

/// How long a key is still followed after its last host has gone, so that its history survives a brief gap.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Followed<K, V> {
    /// Each key's latest result, and the hosts that need it.
    entries: BTreeMap<K, (V, BTreeSet<Host>)>,
    /// The keys that have gained their first host or lost their last.
    changed: Arc<WorkQueue<K>>,
}

impl<K: Clone + Hash + Ord, V: Default> Default for Followed<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: Arc::default() }
    }
}

impl<K: Clone + Hash + Ord, V: Default> Followed<K, V> {
    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&(V, BTreeSet<Host>)>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key)
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|(finding, _)| finding)
    }

    pub(crate) fn finding(&self, key: &K) -> V
    where
        V: Clone,
    {
        self.entries.get(key).map(|(finding, _)| finding.clone()).unwrap_or_default()
    }

    /// Stores a result. If it is new, returns the hosts that depend on it.
    pub(crate) fn note(&mut self, key: &K, finding: V) -> BTreeSet<Host>
    where
        V: PartialEq,
    {
        let Some((known, hosts)) = self.entries.get_mut(key).filter(|(known, _)| *known != finding) else {
            return BTreeSet::new();
        };
        *known = finding;
        hosts.clone()
    }

    pub(crate) fn to_vec(&self) -> Vec<(K, V)>
    where
        V: Clone,
    {
        self.entries.iter().map(|(key, (finding, _))| (key.clone(), finding.clone())).collect()
    }

    /// Notes which keys the host's plan needed before, and which it needs now.
    pub(crate) fn track(&mut self, host: &Host, former: BTreeSet<&K>, now: BTreeSet<&K>) {
        for &key in former.difference(&now) {
            if let Some((_, hosts)) = self.entries.get_mut(key)
                && hosts.remove(host)
                && hosts.is_empty()
            {
                self.changed.add_after(key.clone(), LINGER);
            }
        }
        for &key in now.difference(&former) {
            let (_, hosts) = self.entries.entry(key.clone()).or_default();
            if hosts.insert(host.clone()) && hosts.len() == 1 {
                self.changed.add(key.clone());
            }
        }
    }

    /// Starts from stored results. Those that no host comes to need are forgotten.
    pub(crate) fn resume(findings: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut followed = Self::default();
        findings.into_iter().for_each(|(key, finding)| followed.start_from(key, finding));
        followed
    }

    /// Gives a key that is not followed yet its first result. It is forgotten if no host comes to need it.
    fn start_from(&mut self, key: K, finding: V) {
        if let Entry::Vacant(slot) = self.entries.entry(key) {
            self.changed.add_after(slot.key().clone(), LINGER);
            slot.insert((finding, BTreeSet::new()));
        }
    }

    pub(crate) fn changes(&self) -> Arc<WorkQueue<K>> {
        Arc::clone(&self.changed)
    }

    /// Forgets the key if no host needs it, and says whether one does.
    pub(crate) fn retain(&mut self, key: &K) -> bool {
        let is_needed = self.entries.get(key).is_some_and(|(_, hosts)| !hosts.is_empty());
        if !is_needed {
            self.entries.remove(key);
        }
        is_needed
    }
}

impl Followed<Target, Probed> {
    /// Passes a load balancer's health on to its new addresses. Call it before the hosts are planned with those.
    pub(crate) fn hand_down(&mut self, former: &Lookup, now: &Lookup) {
        let (Lookup::Answered(former), Lookup::Answered(now)) = (former, now) else { return };
        for new in now.difference(former) {
            let probes = former.iter().flat_map(|ip| {
                let first = Target::new(SocketAddr::new(*ip, 0), None);
                self.entries.range(first..).take_while(|(target, _)| target.address.ip() == *ip)
            });
            let heirs = balancer::inherited(*new, probes.map(|(target, (probed, _))| (target, probed)));
            heirs.into_iter().for_each(|(target, probed)| self.start_from(target, probed));
        }
    }
}

/// Runs `follow` for each key for as long as `retain`, which is [`Followed::retain`], says that a host needs it.
pub(crate) async fn follow_each<K: Clone + Hash + Ord, F: Future<Output = ()>>(
    changes: Arc<WorkQueue<K>>,
    retain: impl Fn(&K) -> bool,
    follow: impl Fn(K) -> F,
) {
    let (mut handles, mut running) = (BTreeMap::<K, AbortHandle>::new(), FuturesUnordered::new());
    loop {
        let key = tokio::select! {
            key = changes.next() => key,
            Some(_) = running.next() => continue,
        };
        let is_needed = retain(&key);
        match handles.entry(key.clone()) {
            Entry::Vacant(slot) if is_needed => {
                let (following, handle) = abortable(follow(key));
                slot.insert(handle);
                running.push(following);
            }
            Entry::Occupied(slot) if !is_needed => slot.remove().abort(),
            _ => {}
        }
    }
}
