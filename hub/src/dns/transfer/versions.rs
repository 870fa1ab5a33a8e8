//! Each zone's serial, and the contents that each serial stands for.
//!
//! A serial is the Unix time of a change, and there is at most one a second. So it never runs ahead of the clock, and a
//! restarted server, or another replica behind the same address, carries on above it without any stored state.
//! A name server also stores its last serial, and continues above it even if the clock has gone back.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use fleetgate_shared::host_naming::{Host, Zone};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::dns::{apex::Apex, apexes::Apexes, hosts::Hosts, tsig::unix_time};

/// How often a zone that can be transferred gets a new serial without a change. A secondary may hold a later serial of
/// another replica, which has since gone. It would then keep that replica's view, and in the end let the zone expire.
const RENEWAL: Duration = Duration::from_secs(300);
/// The time from a change to the first renewal. Two replicas can give one serial to different contents, when one is a
/// moment behind, and a secondary may have fetched the older.
const SETTLED: Duration = Duration::from_secs(10);
/// A version reads every host. Where no secondary waits for it, the pause after one is this many times its length.
const PAUSE_PER_VERSION: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const AWAIT_HOSTS: Duration = Duration::from_millis(20);

/// Empty until all zones are known.
pub(in crate::dns) type Current = BTreeMap<Zone, Arc<Version>>;

/// A whole zone under one serial.
pub(in crate::dns) struct Version {
    pub(in crate::dns) serial: u32,
    pub(in crate::dns) apex: Apex,
    /// The zones directly inside it.
    pub(super) delegated: Vec<Apex>,
    pub(super) hosts: Vec<HostVersion>,
    /// When it gets a new serial even without a change.
    renewal: Instant,
}

#[derive(PartialEq)]
pub(super) struct HostVersion {
    pub(super) host: Host,
    /// Those of every published cluster, since a zone file has no weights.
    pub(super) addresses: Vec<IpAddr>,
    /// The TTL of the addresses, if the host overrides the zone's.
    pub(super) ttl: Option<u32>,
    pub(super) challenges: Vec<String>,
}

pub(in crate::dns) struct Versions {
    hosts: Arc<dyn Hosts>,
    apexes: watch::Receiver<Option<Apexes>>,
    /// The latest serial of any zone.
    serial: watch::Sender<u32>,
    current: watch::Sender<Current>,
}

impl Versions {
    pub(in crate::dns) fn new(
        hosts: Arc<dyn Hosts>,
        apexes: watch::Receiver<Option<Apexes>>,
        serial: watch::Sender<u32>,
    ) -> Self {
        serial.send_modify(|serial| *serial = serial.wrapping_add(1).max(clock()));
        let versions = Self { hosts, apexes, serial, current: watch::Sender::default() };
        versions.update(false);
        versions
    }

    pub(in crate::dns) fn subscribe(&self) -> watch::Receiver<Current> {
        self.current.subscribe()
    }

    pub(in crate::dns) fn of(&self, domain: &Zone) -> Option<Arc<Version>> {
        self.current.borrow().get(domain).cloned()
    }

    pub(in crate::dns) fn serial_of(&self, domain: &Zone) -> u32 {
        self.of(domain).map_or_else(|| *self.serial.borrow(), |version| version.serial)
    }

    /// Makes a version whenever a zone has changed, and never ends.
    pub(in crate::dns) async fn follow(&self, renews: bool) {
        let (mut hosts, mut apexes) = (self.hosts.changes(), self.apexes.clone());
        while self.current.borrow().is_empty() {
            sleep(AWAIT_HOSTS).await;
            self.update(false);
        }
        loop {
            next_second().await;
            hosts.mark_unchanged();
            apexes.mark_unchanged();
            // Poll while the hosts are not synced, because nothing signals when they are again.
            let started = Instant::now();
            let goes_on = !self.hosts.is_synced() || self.update(renews);
            if !renews {
                sleep((PAUSE_PER_VERSION * started.elapsed()).min(LONGEST_PAUSE)).await;
            }
            if goes_on {
                continue;
            }
            let renewal = self.current.borrow().values().map(|version| version.renewal).min();
            tokio::select! {
                Ok(()) = hosts.changed() => {}
                Ok(()) = apexes.changed() => {}
                () = sleep_until(renewal.unwrap_or_else(Instant::now)), if renews => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Returns whether it made or dropped a version. It never makes one of a part of a zone, which a secondary would
    /// take for all of it.
    fn update(&self, renews: bool) -> bool {
        let is_synced = self.hosts.is_synced();
        let is_whole = |apexes: &Apexes| is_synced && apexes.all().all(Apex::is_complete);
        let Some(apexes) = self.apexes.borrow().clone().filter(is_whole) else { return false };
        let mut by_zone: BTreeMap<&Zone, Vec<HostVersion>> = BTreeMap::new();
        for host in self.read_hosts() {
            if let Some(apex) = apexes.of(host.host.as_str()) {
                by_zone.entry(&apex.settings.domain).or_default().push(host);
            }
        }
        let former = self.current.borrow().clone();
        let (last, now) = (*self.serial.borrow(), Instant::now());
        // `new` has raised the serial already, and nothing was transferred under it.
        let serial = if former.is_empty() { last } else { last.wrapping_add(1) }.max(clock());
        let (mut current, mut has_new) = (Current::new(), false);
        for apex in apexes.all() {
            let domain = &apex.settings.domain;
            let (delegated, hosts) = (apexes.delegated_by(apex), by_zone.remove(domain).unwrap_or_default());
            let equal = former
                .get(domain)
                .filter(|it| it.apex == *apex && it.delegated == delegated && it.hosts == hosts);
            let version = match equal {
                Some(version) if !renews || now < version.renewal => Arc::clone(version),
                _ => {
                    has_new = true;
                    let renewal = now + if equal.is_some() { RENEWAL } else { SETTLED };
                    Arc::new(Version { serial, apex: apex.clone(), delegated, hosts, renewal })
                }
            };
            current.insert(domain.clone(), version);
        }
        if !has_new && current.len() == former.len() {
            return false;
        }
        // In this order, a secondary that sees a serial can always transfer it.
        self.current.send_replace(current);
        self.serial.send_if_modified(|stored| std::mem::replace(stored, serial) != serial);
        true
    }

    fn read_hosts(&self) -> Vec<HostVersion> {
        let mut names = self.hosts.names();
        names.sort_unstable();
        let read = |host: Host| {
            let records = self.hosts.records(host.as_str())?;
            let mut addresses: Vec<IpAddr> =
                records.answer().published().flat_map(|(_, addresses, _)| addresses).copied().collect();
            addresses.sort_unstable();
            addresses.dedup();
            let challenges = Vec::from_iter(records.challenges().iter().cloned());
            (!addresses.is_empty() || !challenges.is_empty()).then_some(HostVersion {
                host,
                addresses,
                ttl: records.answer().ttl,
                challenges,
            })
        };
        names.into_iter().filter_map(read).collect()
    }
}

/// A serial has 32 bits, which Unix time fits until 2106.
fn clock() -> u32 {
    unix_time() as u32
}

/// Waits until the wall clock shows another second.
pub(in crate::dns) async fn next_second() {
    let passed = jiff::Timestamp::now().subsec_millisecond().unsigned_abs();
    sleep(Duration::from_millis((1001 - passed).into())).await;
}
