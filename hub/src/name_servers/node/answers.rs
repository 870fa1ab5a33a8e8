//! Computes a name server's answers from its copy of the zone, its probes and its look-ups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Context;
use fleetgate_shared::{host_naming::Host, kubernetes::watch::publish};
use jiff::Timestamp;
use plan::answer::{
    self, Answer, Candidates, Lookup, Observations,
    health::{Memory, Probed, Target, UNPROBED},
};
use tokio::time::{Instant, sleep};

use super::{Node, copy::ZoneCopy, state_dir::Stored};
use crate::{
    dns::hosts::HostRecords,
    name_servers::protocol::{PackedEntry, Update},
    store::followed::Followed,
};

/// A host in more clusters than this has its answer computed in batches, by [`Node::answer_debounced`].
const FEW_CLUSTERS: usize = 32;
/// The pause after a batch, as a multiple of the time that the batch took.
const PAUSE_PER_ANSWER: u32 = 4;

#[derive(Default)]
pub(super) struct State {
    /// `None` until the hub has answered once.
    pub(super) copy: Option<ZoneCopy>,
    pub(super) targets: Followed<Target, Probed>,
    pub(super) names: Followed<String, Lookup>,
    /// The hosts that wait for the next batch.
    debounced: BTreeSet<Host>,
}

#[derive(Default, PartialEq)]
pub(super) struct Records {
    answer: Answer,
    /// `None` for a host that is only inherited.
    entry: Option<Arc<PackedEntry>>,
}

impl HostRecords for Records {
    fn answer(&self) -> &Answer {
        &self.answer
    }

    fn challenges(&self) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.entry.as_ref().map_or(&NONE, |entry| &entry.challenges)
    }
}

/// The name server's own findings for one host, with the hub's where it has none.
struct View<'a> {
    state: &'a State,
    candidates: &'a Candidates,
    hubs_lookups: &'a BTreeMap<String, Lookup>,
}

impl Observations for View<'_> {
    fn lookup(&self, name: &str) -> &Lookup {
        let own = self.state.names.get(name).map_or(&Lookup::Untried, |(lookup, _)| lookup);
        let hubs = self.hubs_lookups.get(name);
        [Some(own), hubs].into_iter().flatten().find(|it| matches!(it, Lookup::Answered(_))).unwrap_or(own)
    }

    fn probed(&self, target: &Target) -> &Probed {
        self.state.targets.get(target).map_or(&UNPROBED, |(probed, _)| probed)
    }

    /// An address that answers the hub may be closed to this name server, so only a withdrawal is taken over.
    fn memory(&self, address: &str) -> Memory {
        Memory { answered: self.candidates.last_withdrawn.contains_key(address), reacted: false }
    }
}

impl Node {
    pub(super) fn resume(&self, stored: Stored) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        (state.targets, state.names) = (Followed::resume(stored.targets), Followed::resume(stored.names));
        let hosts = stored.copy.hosts();
        self.adopt(&mut state, stored.copy, hosts)
    }

    /// Applies the body of the hub's answer. An error changes nothing.
    pub fn take(&self, body: String) -> anyhow::Result<()> {
        let update: Update = serde_json::from_str(&body).context("the hub's answer cannot be read")?;
        // A whole zone's text takes tens of megabytes, which the answers need next.
        drop(body);
        let mut state = self.state.lock();
        let (copy, touched) = ZoneCopy::updated(state.copy.as_ref(), update)?;
        self.adopt(&mut state, copy, touched)?;
        drop(state);
        self.review_inheritance();
        Ok(())
    }

    /// Stores a finding. `note` gives the hosts that depend on it, if it is new.
    pub(super) fn learn(&self, note: impl FnOnce(&mut State) -> BTreeSet<Host>) {
        let mut state = self.state.lock();
        let is_wide =
            |host: &Host| self.records.get(host).is_some_and(|it| it.answer.standings.len() > FEW_CLUSTERS);
        let (wide, others): (BTreeSet<Host>, BTreeSet<Host>) =
            note(&mut state).into_iter().partition(is_wide);
        if !wide.is_empty() {
            state.debounced.extend(wide);
            self.has_debounced.notify_one();
        }
        if !others.is_empty() {
            self.answer_again(&mut state, others);
        }
    }

    /// Computes the answers of hosts in many clusters in batches. An answer reads all of the host's clusters, so one
    /// for each cluster's probe result would take quadratic time. It never ends.
    pub(super) async fn answer_debounced(&self) {
        loop {
            self.has_debounced.notified().await;
            let started = Instant::now();
            {
                let mut state = self.state.lock();
                let hosts = std::mem::take(&mut state.debounced);
                self.answer_again(&mut state, hosts);
            }
            sleep(PAUSE_PER_ANSWER * started.elapsed()).await;
        }
    }

    pub(super) fn hub_saw_react(&self, target: &Target) -> bool {
        let state = self.state.lock();
        let hosts = state.targets.get(target).into_iter().flat_map(|(_, hosts)| hosts);
        let mut entries = hosts.filter_map(|host| self.records.get(host)?.entry.clone());
        entries.any(|entry| entry.reacted.binary_search(&target.address).is_ok())
    }

    pub(super) fn review_inheritance(&self) {
        let mut state = self.state.lock();
        let Some(copy) = state.copy.as_mut().filter(|copy| copy.inheritance.clusters().next().is_some())
        else {
            return;
        };
        let inherited: Vec<Arc<Records>> =
            copy.inheritance.hosts().filter_map(|host| Some(Arc::clone(&*self.records.get(host)?))).collect();
        let reachable = inherited.iter().flat_map(|records| {
            records
                .answer
                .standings
                .keys()
                .map(String::as_str)
                .filter(|name| records.answer.is_reachable(name))
        });
        if copy.inheritance.review(&copy.head.content.clusters, &reachable.collect(), Timestamp::now()) {
            let served = self.records.iter().map(|entry| entry.key().clone());
            let hosts = served.chain(copy.hosts()).collect();
            // `adopt` has parsed all of these names before.
            if let Ok(apexes) = copy.apexes() {
                publish(&self.apexes, Some(apexes));
            }
            self.answer_again(&mut state, hosts);
        }
    }

    /// Computes the hosts first, because the name server starts to answer as soon as it has the zones' own records.
    fn adopt(&self, state: &mut State, copy: ZoneCopy, touched: BTreeSet<Host>) -> anyhow::Result<()> {
        let apexes = copy.apexes()?;
        state.copy = Some(copy);
        self.answer_again(state, touched);
        publish(&self.apexes, Some(apexes));
        Ok(())
    }

    fn answer_again(&self, state: &mut State, hosts: BTreeSet<Host>) {
        for host in hosts {
            let records = state.records_of(&host).map(Arc::new);
            // Most probe results change no answer, and replacing them all would scatter the heap.
            if self.records.get(&host).as_deref() == records.as_ref() {
                continue;
            }
            let former = match &records {
                Some(records) => self.records.insert(host.clone(), Arc::clone(records)),
                None => self.records.remove(&host).map(|(_, former)| former),
            };
            self.ancestors.note(&host, former.is_some(), records.is_some());
            let (former, now) = (&former.unwrap_or_default().answer, &records.unwrap_or_default().answer);
            state.names.track(&host, former.names.iter().collect(), now.names.iter().collect());
            state.targets.track(&host, former.targets.iter().collect(), now.targets.iter().collect());
        }
        self.changes.send_replace(());
    }
}

impl State {
    /// Stores a look-up. If it is new, returns the hosts that depend on it.
    pub(super) fn note_lookup(&mut self, name: &String, lookup: Lookup) -> BTreeSet<Host> {
        self.targets.hand_down(&self.names.finding(name), &lookup);
        self.names.note(name, lookup)
    }

    fn records_of(&self, host: &Host) -> Option<Records> {
        let copy = self.copy.as_ref()?;
        let (candidates, lookups) = copy.read(host)?;
        let view = View { state: self, candidates: &candidates, hubs_lookups: &lookups };
        Some(Records {
            answer: answer::of(&candidates, &view).for_serving(),
            entry: copy.entry(host).cloned(),
        })
    }
}
