//! Every replica's cache of the hub's objects, and of each host's plan. Watches feed it, and each change plans
//! again just the hosts that it touches. It decides nothing and writes nothing.

mod feed;
mod findings;
mod freshness;
mod kinds;
mod name_servers;
mod recovery;
mod removals;
mod replan;
mod rights;
mod silence;
mod state;
#[cfg(test)]
mod tests;
mod wildcards;
mod zones;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use dashmap::DashMap;
use fleetgate_shared::{
    api::{Certificate, DNSRecord, FleetWebhook, RouteSlice, SamenessPolicy, WorkloadCluster},
    host_naming::Host,
    protocol::Assignment,
    route::KeyState,
    scheduling::WorkQueue,
    scope::Scope,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::{Mutex, RwLock};
use plan::{
    Fleet, Plan, Publication,
    answer::health::{Health, Target},
    certificate::{SourceKey, is_stale},
    holders::KeyReview,
    wildcard,
    zone::{ServedZone, Zones},
};
use prometheus::Histogram;
use tokio::sync::watch;

pub(crate) use self::{feed::Indexed, findings::Reporter};
use self::{freshness::Freshness, recovery::Recovery, state::State};
use super::{ancestors::Ancestors, source, subscriptions::Subscriptions};

pub(crate) struct Index {
    /// Changed only under the write lock of `state`, and readable without that.
    zones: watch::Sender<Arc<Zones>>,
    retention: Duration,
    plan_duration: Histogram,
    state: RwLock<State>,
    /// Kept outside `state`'s lock, so that a DNS query never waits for planning.
    plans: DashMap<Host, Arc<Plan>>,
    /// The names above the hosts that exist in DNS.
    pub(crate) ancestors: Ancestors,
    /// The hosts that are to be planned again later.
    replans: WorkQueue<Host>,
    synced: watch::Sender<bool>,
    recovery: watch::Sender<Recovery>,
    freshness: Mutex<Freshness>,
    pub(crate) subscriptions: Subscriptions,
}

/// All that is known of one host.
pub(crate) struct HostView {
    pub(crate) zone: Arc<ServedZone>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) record: Option<Arc<DNSRecord>>,
    pub(crate) certificate: Option<Arc<Certificate>>,
    /// The key that its clusters are given: its own, or the zone's wildcard.
    pub(crate) key: Option<Arc<SourceKey>>,
    pub(crate) own_key: Option<Arc<SourceKey>>,
    pub(crate) uses_wildcard: bool,
    /// Why the last attempt to issue failed.
    pub(crate) issue_failure: Option<String>,
    /// `None` until an outside provider has dealt with the host in this process.
    pub(crate) publication: Option<Publication>,
    /// Some cluster's RouteSlices were deleted before this process could read them, so the plan may lack a route.
    pub(crate) may_lack_routes: bool,
}

impl Index {
    pub(crate) fn new(
        scope: Scope,
        zone: Arc<ServedZone>,
        retention: Duration,
        plan_duration: Histogram,
    ) -> Self {
        Self {
            zones: watch::Sender::new(Arc::new(Zones::new(scope, zone, std::iter::empty()))),
            retention,
            plan_duration,
            state: RwLock::default(),
            plans: DashMap::new(),
            ancestors: Ancestors::default(),
            replans: WorkQueue::default(),
            synced: watch::Sender::default(),
            recovery: watch::Sender::default(),
            freshness: Mutex::default(),
            subscriptions: Subscriptions::default(),
        }
    }

    /// Whether every kind has been listed once. Until then, a host that is not in the index may still exist.
    pub(crate) fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub(crate) async fn synced(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub(crate) fn plan(&self, host: &str) -> Option<Arc<Plan>> {
        self.plans.get(host).map(|plan| Arc::clone(&plan))
    }

    /// The plan of every host that exists in DNS.
    pub(crate) fn owned_plans(&self) -> Vec<(Host, Arc<Plan>)> {
        let owned = self.plans.iter().filter(|plan| plan.owner.is_some());
        owned.map(|plan| (plan.key().clone(), Arc::clone(&plan))).collect()
    }

    pub(crate) fn host(&self, host: &Host) -> HostView {
        let state = self.state.read();
        let shared = state.wildcard_of(host);
        // A wildcard's challenge is published with the zone's apex.
        let published = wildcard::domain_of(host.as_str()).unwrap_or(host.as_str());
        HostView {
            zone: self.zone_of(host),
            plan: self.plan(host.as_str()).unwrap_or_default(),
            record: state.records.get(host.as_str()).cloned(),
            certificate: state.certificates.get(host.as_str()).cloned(),
            key: state.key_of(host).cloned(),
            own_key: state.own_key(host).cloned(),
            uses_wildcard: shared.is_some(),
            publication: state.publications.get(published).cloned(),
            issue_failure: state.issue_failures.get(shared.as_ref().unwrap_or(host)).cloned(),
            may_lack_routes: state.silences.values().any(|silence| silence.deleted.is_none()),
        }
    }

    /// Every known host, and the names under which zones' wildcards are stored. Those have no DNSRecord and no owner.
    pub(crate) fn hosts(&self) -> BTreeSet<Host> {
        self.known_hosts(&self.state.read())
    }

    pub(crate) fn review_key<'a>(&self, known: &'a HostView) -> KeyReview<'a> {
        let host = known.key.as_ref().and_then(|key| source::host_name(key.seen.name.as_deref()?));
        self.with_fleet(|fleet| {
            KeyReview::of(host.unwrap_or_default(), &known.plan, known.key.as_deref(), fleet)
        })
    }

    /// Whether the cluster has reported this Ingress for the host. The cluster must match, so that one cluster's
    /// webhook call cannot affect another's Ingress.
    pub(crate) fn has_route(&self, host: &Host, cluster: &str, uid: &str) -> bool {
        self.state.read().routes_of(host).iter().any(|known| known.0 == cluster && known.1.uid == uid)
    }

    /// Whether the cluster has reported a copy of the host's key in this namespace.
    pub(crate) fn has_copy(&self, host: &Host, cluster: &str, namespace: &str) -> bool {
        let state = self.state.read();
        let mut routes = state.routes_of(host).iter();
        routes.any(|known| {
            known.0 == cluster && known.1.namespace == namespace && known.1.key == KeyState::Copied
        })
    }

    /// `None` for a cluster that is not registered, or is leaving.
    pub(crate) fn assignment(&self, cluster: &str) -> Option<Arc<Assignment>> {
        let state = self.state.read();
        state
            .assignments
            .get(cluster)
            .filter(|_| Fleet::cluster(&*state, cluster).is_some_and(WorkloadCluster::is_served))
            .cloned()
    }

    /// When the certificate of each host that needs one starts and ends, or `None` if it is missing.
    pub(crate) fn certificate_validities(&self) -> Vec<Option<(Timestamp, Timestamp)>> {
        let state = self.state.read();
        // A webhook-only replica reads no keys, and would count every certificate as missing.
        let certified = self.plans.iter().filter(|plan| state.delivers && plan.needs_certificate);
        // A wildcard counts once.
        let leaves = certified.filter(|plan| state.wildcard_of(plan.key()).is_none()).map(|plan| {
            state.own_key(plan.key())?.leaf_for(plan.owner.as_deref().unwrap_or(wildcard::OWNER))
        });
        leaves.map(|leaf| leaf.map(|leaf| (leaf.not_before, leaf.not_after))).collect()
    }

    pub(crate) fn probe_results(&self) -> Vec<Health> {
        self.state.read().targets.findings().map(|probed| probed.health.clone()).collect()
    }

    pub(crate) fn route_count(&self) -> usize {
        self.state.read().routes.values().map(Vec::len).sum()
    }

    pub(crate) fn policies(&self) -> Vec<Arc<SamenessPolicy>> {
        self.state.read().policies.values().cloned().collect()
    }

    pub(crate) fn fleet_webhook(&self, name: &str) -> Option<Arc<FleetWebhook>> {
        self.state.read().fleet_webhooks.get(name).cloned()
    }

    pub(crate) fn records(&self) -> Vec<Arc<DNSRecord>> {
        self.state.read().records.values().cloned().collect()
    }

    pub(crate) fn fleet_webhooks(&self) -> Vec<Arc<FleetWebhook>> {
        self.state.read().fleet_webhooks.values().cloned().collect()
    }

    pub(crate) fn webhook_config_map(&self) -> Option<Arc<ConfigMap>> {
        self.state.read().config_maps.values().next().cloned()
    }

    pub(crate) fn reservations(&self, cluster: &str) -> usize {
        self.state.read().reservations.get(cluster).copied().unwrap_or(0)
    }

    pub(crate) fn cluster(&self, name: &str) -> Option<Arc<WorkloadCluster>> {
        self.state.read().clusters.get(name).cloned()
    }

    pub(crate) fn clusters(&self) -> Vec<Arc<WorkloadCluster>> {
        self.state.read().clusters.values().cloned().collect()
    }

    pub(crate) fn slices(&self, cluster: &str) -> Vec<Arc<RouteSlice>> {
        self.state.read().slices.with_prefix(plan::slices::prefix(cluster)).cloned().collect()
    }

    /// A queue that starts with every host and then gets each one that changes.
    pub(crate) fn subscribe(&self, debounce: Duration) -> Arc<WorkQueue<Host>> {
        let queue = self.subscriptions.hosts(debounce);
        // A wildcard may be needed before it has any object.
        let zones = self.zones();
        let wildcards = zones.others.iter().filter_map(|zone| wildcard::host(&zone.domain));
        let needed = wildcards.filter(|host| self.plans.contains_key(host));
        self.hosts().into_iter().chain(needed).for_each(|host| queue.add_after(host, debounce));
        queue
    }

    pub(crate) fn note_issue_failure(&self, host: &Host, cause: Option<String>) {
        let mut state = self.state.write();
        let former = match cause.clone() {
            Some(cause) => state.issue_failures.insert(host.clone(), cause),
            None => state.issue_failures.remove(host),
        };
        if former != cause {
            self.replan(&mut state, std::iter::once(host.clone()).collect());
        }
    }

    pub(crate) fn note_publication(&self, host: &Host, publication: Publication) {
        if wildcard::domain_of(host.as_str()).is_some() {
            return;
        }
        let mut state = self.state.write();
        if state.publications.insert(host.clone(), publication.clone()) != Some(publication) {
            self.replan(&mut state, std::iter::once(host.clone()).collect());
        }
    }

    /// The published clusters whose copy of the host's key is not known to be the present one.
    pub(crate) fn stale_copies(&self, host: &Host) -> Vec<String> {
        let (state, plan) = (self.state.read(), self.plan(host.as_str()).unwrap_or_default());
        let digest = state.key_of(host).map(|key| key.pair.digest());
        let routes = state.routes_of(host).iter();
        let stale = routes
            .filter(|(cluster, route)| plan.answer.is_published(cluster) && is_stale(route, digest.as_ref()));
        stale.map(|(cluster, _)| cluster.clone()).collect()
    }

    /// Runs `decide` on the fleet's state, under the index's read lock.
    pub(crate) fn with_fleet<T>(&self, decide: impl FnOnce(&dyn Fleet) -> T) -> T {
        decide(&*self.state.read())
    }

    /// Who owns a name outside the zone, once that is verified.
    pub(crate) fn custom_owner(&self, name: &str) -> Option<String> {
        self.plan_of_custom_host(name)?.owner.clone()
    }

    /// Whether the owner of a managed or custom host lets this namespace have rules for it in this cluster.
    pub(crate) fn is_shared_with(&self, name: &str, cluster: &str, namespace: &str) -> bool {
        let plan = self.plan(name).or_else(|| self.plan_of_custom_host(name));
        plan.is_some_and(|plan| plan.guests.contains(&(cluster.into(), namespace.into())))
    }

    /// Whether a record remembers that the process at the target, or its load balancer, has reacted to a probe.
    pub(crate) fn has_reacted(&self, target: &Target) -> bool {
        let state = self.state.read();
        let plan = || self.plan(state.targets.get(target)?.1.first()?.as_str());
        state.reacted.contains_key(&target.address.to_string())
            || plan().is_some_and(|plan| plan.answer.probes.get(&target.address).is_some_and(|it| it.reacted))
    }

    fn plan_of_custom_host(&self, name: &str) -> Option<Arc<Plan>> {
        let state = self.state.read();
        let mut plans = state.proofs.get(name)?.1.iter().filter_map(|host| self.plan(host.as_str()));
        plans.find(|plan| plan.custom_hosts.get(name).is_some_and(|custom| custom.verified))
    }

    fn known_hosts(&self, state: &State) -> BTreeSet<Host> {
        let records = state.records.iter().map(|(name, _)| name);
        let certificates = state.certificates.iter().map(|(name, _)| name);
        let keys = state.keys.iter().filter_map(|(name, _)| source::host_name(name));
        let stored = records.chain(certificates).chain(keys).filter_map(|name| self.host_named(name));
        stored.chain(state.routes.keys().cloned()).collect()
    }
}
