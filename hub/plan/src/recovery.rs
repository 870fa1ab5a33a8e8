//! What is held back after a restore, while the hub's state may be older than the fleet's.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use model::{api::WorkloadCluster, host_naming::Host};
use serde::{Deserialize, Serialize};

use crate::{after, answer::Candidates};

/// A cluster may have been lost with the former hub, so a restored hub waits for it only this long.
const PATIENCE: Duration = Duration::from_secs(3600);
/// A replica may learn that a cluster has reported before it has the routes of that report.
pub const GRACE: Duration = Duration::from_secs(5);
/// A cluster that the hub does not know, and that has failed its probes for this long, is really gone.
const GONE_AFTER: Duration = Duration::from_secs(600);

/// Until when a restored hub waits for the cluster's first report. `None` if it does not wait.
pub fn awaited_until(cluster: &WorkloadCluster) -> Option<Timestamp> {
    Some(after(cluster.awaited_since()?.0, PATIENCE))
}

/// How well a restored hub knows a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Awaited,
    Reported,
    /// It is drained or leaving, so its routes do not matter.
    TakenOut,
}

impl Progress {
    pub fn of(cluster: &WorkloadCluster) -> Self {
        if !cluster.is_served() || cluster.spec.drained {
            Self::TakenOut
        } else if cluster.awaited_since().is_none() && cluster.is_connected() {
            Self::Reported
        } else {
            Self::Awaited
        }
    }
}

/// What a name server knew of each cluster when the hub was restored. It answers from that, and not from the backup,
/// until the cluster has reported to the new hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    hosts: BTreeMap<Host, Candidates>,
    clusters: BTreeMap<String, Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Wait {
    /// It was registered after the backup.
    Unknown {
        failing_since: Option<Timestamp>,
    },
    Awaited,
    ReportedAt(Timestamp),
}

impl Inheritance {
    pub fn new(known: impl Iterator<Item = Candidates>, progress: &BTreeMap<String, Progress>) -> Self {
        let hosts: BTreeMap<Host, Candidates> = known.map(|it| (it.host.clone(), it)).collect();
        // A cluster that serves no host is inherited too, since the backup may give it hosts that are gone.
        let names = hosts.values().flat_map(|host| host.clusters.keys()).chain(progress.keys());
        let clusters = names.map(|name| (name.clone(), Wait::Unknown { failing_since: None })).collect();
        Self { hosts, clusters }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.keys()
    }

    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.clusters.keys()
    }

    /// Drops the clusters for which the hub's candidates now apply, and returns whether it dropped any. `reachable` gives
    /// the clusters with an address that passes its probes.
    pub fn review(
        &mut self,
        progress: &BTreeMap<String, Progress>,
        reachable: &BTreeSet<&str>,
        now: Timestamp,
    ) -> bool {
        let before = self.clusters.len();
        self.clusters.retain(|name, wait| {
            *wait = match (*wait, progress.get(name)) {
                (_, Some(Progress::TakenOut)) | (Wait::Awaited, None) => return false,
                (reported @ Wait::ReportedAt(_), _) => reported,
                (_, Some(Progress::Reported)) => Wait::ReportedAt(now),
                (_, Some(Progress::Awaited)) => Wait::Awaited,
                (Wait::Unknown { failing_since }, None) => {
                    let is_failing = !reachable.contains(name.as_str());
                    Wait::Unknown { failing_since: is_failing.then(|| failing_since.unwrap_or(now)) }
                }
            };
            match *wait {
                Wait::ReportedAt(time) => now < after(time, GRACE),
                Wait::Unknown { failing_since: Some(time) } => now < after(time, GONE_AFTER),
                _ => true,
            }
        });
        let has_let_go = self.clusters.len() < before;
        if has_let_go {
            self.hosts.retain(|_, host| {
                host.clusters.retain(|name, _| self.clusters.contains_key(name));
                !host.clusters.is_empty()
            });
        }
        has_let_go
    }

    /// The candidates to answer from, given the hub's. `None` if the host does not exist.
    pub fn apply(&self, host: &Host, hubs: Option<&Candidates>) -> Option<Candidates> {
        let inherited = self.hosts.get(host);
        let mut merged = hubs.or(inherited)?.clone();
        merged.clusters.retain(|name, _| !self.clusters.contains_key(name));
        merged.last_published.retain(|name, _| !self.clusters.contains_key(name));
        if let Some(inherited) = inherited {
            let published =
                inherited.last_published.iter().filter(|(name, _)| inherited.clusters.contains_key(*name));
            merged
                .last_published
                .extend(published.map(|(name, addresses)| (name.clone(), addresses.clone())));
            merged.clusters.extend(inherited.clusters.clone());
            merged.last_withdrawn.extend(inherited.last_withdrawn.clone());
        }
        Some(merged)
    }
}
