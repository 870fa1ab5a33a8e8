//! A name server: its copy of the zones, and the tasks that keep that current.

mod answers;
mod copy;
pub(crate) mod follower;
mod state_dir;

use std::{path::Path, sync::Arc, time::Duration};

use dashmap::DashMap;
use fleetgate_shared::host_naming::Host;
use parking_lot::Mutex;
use plan::answer::{Lookup, health::Target, losses::Abilities};
use tokio::sync::{Notify, watch};

use self::{
    answers::{Records, State},
    state_dir::StateDir,
};
use crate::{
    dns::{
        apexes::Apexes,
        geo::Geo,
        hosts::{HostRecords, Hosts},
        zone::ZoneData,
    },
    hosts::{lookups::Lookups, probes::Prober},
    store::{ancestors::Ancestors, followed::follow_each},
};

/// How often the clusters that are inherited from before a restore are looked at.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Node {
    state: Mutex<State>,
    /// Kept outside `state`'s lock, so that a DNS query never waits for planning.
    records: DashMap<Host, Arc<Records>>,
    ancestors: Ancestors,
    apexes: watch::Sender<Option<Apexes>>,
    serial: watch::Sender<u32>,
    /// Signals a change of anything that is served or stored.
    changes: watch::Sender<()>,
    has_debounced: Notify,
    directory: StateDir,
    abilities: Abilities,
}

impl Node {
    /// Starts from what the directory holds. Damage is an error, because an empty zone would deny every host.
    pub fn open(directory: &Path, abilities: Abilities) -> anyhow::Result<Arc<Self>> {
        let (directory, stored) = StateDir::open(directory)?;
        let node = Self {
            state: Mutex::default(),
            records: DashMap::new(),
            ancestors: Ancestors::default(),
            apexes: watch::Sender::new(None),
            serial: watch::Sender::new(stored.as_ref().map_or(0, |stored| stored.serial)),
            changes: watch::Sender::default(),
            has_debounced: Notify::new(),
            directory,
            abilities,
        };
        stored.map(|stored| node.resume(stored)).transpose()?;
        Ok(Arc::new(node))
    }

    pub fn zone_data(self: &Arc<Self>) -> ZoneData {
        ZoneData {
            hosts: Arc::<Self>::clone(self),
            apexes: self.apexes.subscribe(),
            serial: self.serial.clone(),
            geo: Geo::default(),
        }
    }

    pub(crate) fn has_zone(&self) -> bool {
        self.apexes.borrow().is_some()
    }

    pub(crate) fn host_count(&self) -> usize {
        self.records.len()
    }

    /// Probes, looks up names and stores what changes. It never ends.
    pub(crate) async fn run(self: Arc<Self>, prober: Prober, lookups: Lookups) {
        let (targets, names) = {
            let state = self.state.lock();
            (state.targets.changes(), state.names.changes())
        };
        let probe = async |target: Target| {
            let known = self.state.lock().targets.finding(&target);
            let mut last = known.clone();
            let note = |probed| {
                if last != probed {
                    last.clone_from(&probed);
                    self.learn(|state| state.targets.note(&target, probed));
                }
            };
            prober.follow(target.clone(), known, || self.hub_saw_react(&target), note).await;
        };
        let look_up = async |name: String| {
            let known = self.state.lock().names.finding(&name);
            let mut has_resolved = matches!(known, Lookup::Answered(_));
            // A name that has never existed here may be a private one, which only the hub's resolver knows.
            let note = |lookup: Lookup| {
                has_resolved |= matches!(&lookup, Lookup::Answered(found) if !found.is_empty());
                self.learn(|state| {
                    state.note_lookup(&name, if has_resolved { lookup } else { Lookup::Failed })
                });
            };
            lookups.follow_balancer(&name, known, note).await;
        };
        let reviewing = async {
            loop {
                tokio::time::sleep(REVIEW_EVERY).await;
                self.review_inheritance();
            }
        };
        tokio::join!(
            follow_each(targets, |target| self.state.lock().targets.retain(target), &probe),
            follow_each(names, |name| self.state.lock().names.retain(name), &look_up),
            reviewing,
            self.answer_debounced(),
            self.keep_stored(),
        );
    }
}

impl Hosts for Node {
    fn is_synced(&self) -> bool {
        self.has_zone()
    }

    fn records(&self, host: &str) -> Option<Arc<dyn HostRecords>> {
        Some(Arc::<Records>::clone(&*self.records.get(host)?))
    }

    fn has_host_under(&self, name: &str) -> bool {
        self.ancestors.contains(name)
    }

    fn names(&self) -> Vec<Host> {
        self.records.iter().map(|entry| entry.key().clone()).collect()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
