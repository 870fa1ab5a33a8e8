//! Chooses what one request shows.

use std::sync::Arc;

use askama::Template;
use fleetgate_shared::api::DNSRecord;
use jiff::Timestamp;
use kube::ResourceExt;
use plan::{record, removals::Ledger};
use serde::Deserialize;

use super::{Page, search};
use crate::{
    metrics::Tally,
    status::{
        self, CertificateState, CertificateSummary, ClusterState, ClusterSummary, HostState, HostSummary,
        RolloutState, RolloutSummary, Standing, State, Tone, ZoneInForce, ZonesInForce, census, relative,
        shares::Shares,
    },
    store::profile::Profile,
};

const HOSTS_A_PAGE: usize = 25;
const CLUSTERS_A_PAGE: usize = 12;
/// The number of cluster colours in the style sheet.
const COLOURS: usize = 8;
/// How many of a host's clusters the list names. The host's own page has them all.
const MAX_NAMED: usize = 6;
const MAX_SLICES: usize = 24;
const MAX_WAITS: usize = 5;
const MAX_SEARCH: usize = 253;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    q: String,
    /// The page numbers of the two lists, counted from 1.
    hosts: usize,
    clusters: usize,
    /// Shows this host alone.
    host: Option<String>,
}

#[derive(Template)]
#[template(path = "status.html")]
pub(super) struct View<'a> {
    profile: &'a Profile,
    now: Timestamp,
    leads: bool,
    is_synced: bool,
    /// For how many seconds this replica may have missed changes. `None` if it has missed none.
    stale_for: Option<u64>,
    ledger: Arc<Ledger>,
    zones: ZonesInForce,
    query: String,
    tiles: [Tile; 4],
    /// The host that was asked for, and whether it exists.
    chosen: Option<(String, Option<HostSummary>)>,
    hosts: Paged<HostSummary>,
    clusters: Paged<ClusterSummary>,
    rollouts: Vec<RolloutSummary>,
    /// Sorted. A cluster's position determines its colour.
    cluster_names: Vec<String>,
}

struct Tile {
    title: &'static str,
    total: usize,
    counts: Vec<(usize, &'static str, Tone)>,
    note: Option<String>,
}

struct Paged<T> {
    items: Vec<T>,
    total: usize,
    page: usize,
    pages: usize,
}

/// A part of a traffic bar, in percent.
struct Slice {
    start: f64,
    width: f64,
    colour: usize,
}

impl<'a> View<'a> {
    pub(super) fn of(page: &'a Page, search: Search) -> Self {
        let (index, now) = (&page.index, Timestamp::now());
        let query: String = search.q.trim().chars().take(MAX_SEARCH).collect();
        let words = search::words(&query);
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (all_clusters, mut records, census) = (index.clusters(), index.records(), census::of(index, now));

        let mut clusters =
            status::clusters(all_clusters.iter().map(Arc::as_ref), records.iter().map(Arc::as_ref));
        clusters.retain(|cluster| {
            words.iter().all(|word| cluster.name.contains(word) || cluster.state.name() == *word)
        });
        let chosen = search.host.map(|name| {
            let wanted = search::words(&name).pop();
            let found = records.iter().find(|record| record.metadata.name == wanted);
            let mut found = found.map(|record| summary(page, record, now));
            let policies = index.policies_in_force();
            found
                .iter_mut()
                .for_each(|host| host.add_absent(all_clusters.iter().map(Arc::as_ref), &policies));
            (name.chars().take(MAX_SEARCH).collect(), found)
        });
        records.retain(|record| {
            words.iter().all(|word| search::matches(record, word) || has_certificate(page, record, word, now))
        });
        records.sort_by_cached_key(|record| HostState::of(record).tone());
        let mut rollouts: Vec<RolloutSummary> =
            index.fleet_webhooks().iter().map(|webhook| RolloutSummary::of(webhook)).collect();
        rollouts.retain(|rollout| {
            words.iter().all(|word| rollout.name.contains(word) || rollout.state.name() == *word)
        });
        let first_expiry =
            census.first_expiry.map(|expiry| format!("The first expires {}", relative(expiry, now)));
        let ledger = index.ledger().unwrap_or_default();
        Self {
            profile: &page.profile,
            now,
            leads: page.leader.get() > 0,
            is_synced: index.is_synced(),
            stale_for: index.stale_for().map(|age| age.as_secs()),
            zones: ZonesInForce::new(&page.profile, &ledger),
            ledger,
            query,
            tiles: [
                Tile::of::<HostState>("Hosts", &census.hosts),
                Tile::of::<ClusterState>("Clusters", &census.clusters),
                Tile {
                    note: first_expiry,
                    ..Tile::of::<CertificateState>("Certificates", &census.certificates)
                },
                Tile::of::<RolloutState>("Rollouts", &census.rollouts),
            ],
            chosen,
            hosts: Paged::of(records, search.hosts, HOSTS_A_PAGE, |record| summary(page, &record, now)),
            clusters: Paged::of(clusters, search.clusters, CLUSTERS_A_PAGE, |cluster| cluster),
            rollouts,
            cluster_names: all_clusters.iter().map(|cluster| cluster.name_any()).collect(),
        }
    }

    fn colour(&self, cluster: &str) -> usize {
        self.cluster_names
            .binary_search_by(|name| name.as_str().cmp(cluster))
            .map_or(COLOURS, |place| place % COLOURS)
    }

    /// The host's traffic bar or, if the IP families are shared out differently, one for each, with its name.
    fn bars(&self, host: &HostSummary) -> Vec<(&'static str, Vec<Slice>)> {
        if host.clusters.iter().any(|standing| standing.shares.differ()) {
            vec![("IPv4", self.slices(host, |it| it.ipv4)), ("IPv6", self.slices(host, |it| it.ipv6))]
        } else {
            vec![("", self.slices(host, |it| Some(it.main())))]
        }
    }

    /// Clusters beyond `MAX_SLICES` share one last slice.
    fn slices(&self, host: &HostSummary, share: fn(Shares) -> Option<f64>) -> Vec<Slice> {
        let (mut slices, mut start) = (Vec::new(), 0.0);
        for standing in &host.clusters {
            let Some(share) = share(standing.shares).filter(|share| *share > 0.0) else { continue };
            if slices.len() == MAX_SLICES {
                slices.push(Slice { start, width: 100.0 - start, colour: COLOURS });
                break;
            }
            slices.push(Slice { start, width: share * 100.0, colour: self.colour(&standing.cluster) });
            start += share * 100.0;
        }
        slices
    }

    /// The clusters that the list names for a host. If there are too many, those with problems come first.
    fn named<'h>(&self, host: &'h HostSummary) -> Vec<&'h Standing> {
        let mut named: Vec<&Standing> = host.clusters.iter().collect();
        if named.len() > MAX_NAMED {
            named.sort_by_key(|standing| standing.tone());
            named.truncate(MAX_NAMED);
        }
        named
    }

    fn label<'h>(&self, host: &'h HostSummary) -> &'h str {
        host.host.strip_suffix(self.suffix(host)).unwrap_or(&host.host)
    }

    /// The host's zone with the dot before it. An apex has none.
    fn suffix<'h>(&self, host: &'h HostSummary) -> &'h str {
        let start = host.host.len().checked_sub(self.zone(host).domain.as_str().len() + 1);
        start.and_then(|start| host.host.get(start..)).unwrap_or_default()
    }

    fn zone(&self, host: &HostSummary) -> &ZoneInForce {
        self.zones.of(&host.host)
    }
}

fn has_certificate(page: &Page, record: &DNSRecord, state: &str, now: Timestamp) -> bool {
    CertificateState::ALL.iter().any(|known| known.name() == state)
        && certificate(page, record, now).is_some_and(|certificate| certificate.state.name() == state)
}

fn certificate(page: &Page, record: &DNSRecord, now: Timestamp) -> Option<CertificateSummary> {
    let known = page.index.host(&page.index.host_named(&record.name_any())?);
    let leaf = known.key.as_ref().and_then(|key| key.leaf_for(&record.spec.owner_namespace));
    match &known.certificate {
        Some(certificate) => Some(CertificateSummary::of(certificate.status.as_ref(), now)),
        None => known.plan.needs_certificate.then(|| CertificateSummary::of_leaf(leaf, now)),
    }
}

/// Summarises a host with this replica's current DNS answer, which the stored DNSRecord may not show yet.
fn summary(page: &Page, stored: &DNSRecord, now: Timestamp) -> HostSummary {
    let Some(host) = page.index.host_named(&stored.name_any()) else { return HostSummary::of(stored, None) };
    let plan = page.index.plan(host.as_str()).unwrap_or_default();
    HostSummary::of(
        &record::with_traffic(stored, &host, &plan, page.index.zone_of(&host).ttl, now),
        certificate(page, stored, now),
    )
}

impl Tile {
    fn of<S: State>(title: &'static str, tally: &Tally) -> Self {
        let counts = S::ALL.iter().filter_map(|state| {
            Some((*tally.get(state.name()).filter(|count| **count > 0)?, state.name(), state.tone()))
        });
        Self { title, total: tally.values().sum(), counts: counts.collect(), note: None }
    }
}

impl<T> Paged<T> {
    fn of<S>(all: Vec<S>, page: usize, size: usize, show: impl Fn(S) -> T) -> Self {
        let (total, pages) = (all.len(), all.len().div_ceil(size).max(1));
        let page = page.clamp(1, pages);
        Self {
            items: all.into_iter().skip((page - 1) * size).take(size).map(show).collect(),
            total,
            page,
            pages,
        }
    }
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Good => "good",
            Self::Quiet => "quiet",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fleetgate_shared::{
        api::DNSRecordSpec,
        kubernetes::table::{Change, Row},
        scope::{Coverage, Scope},
    };
    use plan::{issuer::Choice, zone::ServedZone};
    use tokio::sync::Semaphore;

    use super::*;
    use crate::{metrics::Metrics, store::index::Index};

    #[test]
    fn ten_thousand_hosts_are_searched_and_paged_into_a_small_page() {
        let coverage = Coverage::HubIngress { namespace: "hub".into() };
        let scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
        let metrics = Metrics::new().unwrap();
        let zone = ServedZone::new(scope.zone.clone(), 10, Choice::Builtin, false);
        let index = Arc::new(Index::new(scope.clone(), zone.into(), Duration::ZERO, metrics.plan_duration));
        let records = (0..10_000).map(|number| {
            let spec =
                DNSRecordSpec { owner_namespace: format!("team{}", number % 10), endpoints: Vec::new() };
            let record = DNSRecord::new(&format!("h{number:04}.apps.test"), spec);
            Row::new(&record.metadata.clone(), Some(Arc::new(record)))
        });
        index.apply::<DNSRecord>(Change::Listed(records.collect()));
        let profile = Profile {
            version: String::new(),
            scope,
            cluster_namespaces: Vec::new(),
            cluster_selector: None,
            argo_projects: Vec::new(),
            eks_roles: Vec::new(),
            issuer: "builtin".parse().unwrap(),
            dns_provider: crate::store::profile::DnsProvider::Builtin,
            route53_health_checks: false,
            dns_ttl: 1,
            geo_database: None,
            agent_hosts: Default::default(),
        };
        let page = Page {
            index,
            profile: profile.into(),
            leader: metrics.leader,
            waiting: Semaphore::new(0),
            rendering: Semaphore::new(0).into(),
        };
        let view = |q: &str, hosts| View::of(&page, Search { q: q.into(), hosts, ..Search::default() });

        let last = view("", usize::MAX);
        assert_eq!((last.hosts.page, last.hosts.items[24].host.as_str()), (400, "h9999.apps.test"));
        assert!(last.render().unwrap().len() < 30_000);
        let found = view(" H12  team7 ", 0).hosts;
        assert_eq!((found.total, found.items[0].host.as_str()), (10, "h1207.apps.test"));
    }
}
