//! How an event of each kind updates the index, and what it invalidates.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use fleetgate_shared::{
    api::{
        Certificate, DNSRecord, FleetWebhook, NameServer, ProbeNote, RouteSlice, SamenessPolicy,
        WorkloadCluster,
    },
    host_naming::Host,
    kubernetes::table::Change,
    route::Route,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, ResourceExt};
use plan::{answer::health::balancer, certificate::SourceKey};

use super::{Index, Indexed, rights::Rights, state::State};
use crate::store::source;

/// The hosts and clusters that must be planned again.
#[derive(Default)]
pub(crate) struct Touched {
    pub(super) hosts: BTreeSet<Host>,
    /// The clusters whose scope and webhook configurations must be recomputed.
    pub(super) clusters: BTreeSet<String>,
}

impl FromIterator<Host> for Touched {
    fn from_iter<I: IntoIterator<Item = Host>>(hosts: I) -> Self {
        Self { hosts: hosts.into_iter().collect(), clusters: BTreeSet::new() }
    }
}

impl Touched {
    pub(super) fn every_cluster(state: &State) -> Self {
        Self {
            hosts: BTreeSet::new(),
            clusters: state.clusters.iter().map(|(name, _)| name.into()).collect(),
        }
    }
}

/// For a kind that is cached whole, except for `managedFields`. The API server keeps those if an update omits them.
macro_rules! kept_whole {
    () => {
        type Kept = Self;

        fn keep(mut self) -> Self {
            self.meta_mut().managed_fields = None;
            // A parsed list has room for at least four entries, and a clone has none to spare.
            self.clone()
        }
    };
}

impl Indexed for RouteSlice {
    const SHAPES_ZONE: bool = true;
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, mut change: Change<Arc<Self>>) -> Touched {
        for slice in change.values_mut() {
            if let Some(carried) = plan::slices::carried_into(&index.zones().default.domain, slice) {
                *slice = Arc::new(carried);
            }
            if let Some(former) = state.slices.get(&slice.name_any()) {
                share_unchanged(Arc::make_mut(slice), former);
            }
        }
        let (mut touched, mut is_any_gone) = (Touched::default(), false);
        for (name, former) in state.slices.apply(change) {
            let current = state.slices.get(&name).cloned();
            for slice in former.iter().chain(&current) {
                index.subscriptions.cluster_changed(&slice.spec.cluster);
            }
            match &former {
                Some(former) if current.is_none() && state.begin_silence(index, &name, former) => continue,
                Some(_) => {}
                None => {
                    touched.hosts.extend(state.end_silence(&name));
                    // The leader notes each new slice in the ledger.
                    index.subscriptions.fleet_changed();
                }
            }
            for (cluster, route) in only_in(former.as_deref(), current.as_deref()) {
                let Some(host) = index.host_of(cluster, route) else { continue };
                state.remove_route(&host, cluster, route);
                touched.hosts.insert(host);
            }
            for (cluster, route) in only_in(current.as_deref(), former.as_deref()) {
                let Some(host) = index.host_of(cluster, route) else { continue };
                state.routes.entry(host.clone()).or_default().push((cluster.into(), Arc::clone(route)));
                touched.hosts.insert(host);
            }
            current.iter().for_each(|slice| state.drop_recalled(index, slice));
            is_any_gone |= current.is_none();
        }
        if is_any_gone {
            state.drop_deleted_clusters(index, &mut touched);
        }
        touched
    }
}

/// The index goes on holding the former version of each unchanged route, so the new one would be a second copy.
fn share_unchanged(slice: &mut RouteSlice, former: &RouteSlice) {
    let former: HashMap<&str, &Arc<Route>> =
        former.spec.routes.iter().map(|it| (it.uid.as_str(), it)).collect();
    for route in &mut slice.spec.routes {
        if let Some(same) = former.get(route.uid.as_str()).filter(|former| **former == route) {
            *route = Arc::clone(same);
        }
    }
}

fn only_in<'a>(
    slice: Option<&'a RouteSlice>,
    other: Option<&'a RouteSlice>,
) -> Vec<(&'a str, &'a Arc<Route>)> {
    let routes = |slice: Option<&'a RouteSlice>| {
        slice
            .into_iter()
            .flat_map(|slice| slice.spec.routes.iter().map(|route| (slice.spec.cluster.as_str(), route)))
    };
    let others: HashMap<&str, (&str, &Arc<Route>)> =
        routes(other).map(|entry| (entry.1.uid.as_str(), entry)).collect();
    routes(slice).filter(|entry| others.get(entry.1.uid.as_str()) != Some(entry)).collect()
}

impl Indexed for DNSRecord {
    const SHAPES_ZONE: bool = true;
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        let mut touched = Touched::default();
        for (name, former) in state.records.apply(change) {
            let current = state.records.get(&name).cloned();
            for (record, step) in [(current, 1), (former, -1)] {
                let Some(status) = record.as_ref().and_then(|record| record.status.as_ref()) else {
                    continue;
                };
                count(&mut state.reservations, status.reserved_by.iter().cloned(), step);
                let addresses =
                    |is: fn(&&ProbeNote) -> bool| status.probes.iter().filter(is).flat_map(balancer::keys_of);
                count(&mut state.answered, addresses(|note| note.answered), step);
                count(&mut state.reacted, addresses(|note| note.reacted), step);
            }
            touched.hosts.extend(index.host_named(&name));
        }
        touched
    }
}

fn count(counts: &mut HashMap<String, usize>, keys: impl Iterator<Item = String>, step: isize) {
    for key in keys {
        match counts.get(&key).copied().unwrap_or(0).saturating_add_signed(step) {
            0 => counts.remove(&key),
            count => counts.insert(key, count),
        };
    }
}

impl Indexed for Certificate {
    const SHAPES_ZONE: bool = true;
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        state.certificates.apply(change).iter().filter_map(|(name, _)| index.host_named(name)).collect()
    }
}

impl Indexed for Secret {
    type Kept = SourceKey;

    fn keep(self) -> SourceKey {
        source::read(&self)
    }

    fn absorb(index: &Index, state: &mut State, mut change: Change<Arc<SourceKey>>) -> Touched {
        let pairs = change.values_mut().filter_map(|key| Arc::get_mut(&mut Arc::get_mut(key)?.pair));
        for pair in pairs.filter(|pair| !pair.ca.is_empty()) {
            if pair.ca == state.last_ca {
                pair.ca = Arc::clone(&state.last_ca);
            } else {
                state.last_ca = Arc::clone(&pair.ca);
            }
        }
        state
            .keys
            .apply(change)
            .iter()
            .filter_map(|(name, _)| index.host_named(source::host_name(name)?))
            .collect()
    }
}

impl Indexed for WorkloadCluster {
    const SHAPES_ZONE: bool = true;
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        // The fields that plans and the right to a key depend on. A change to any other field replans nothing.
        let relevant = |cluster: &Arc<Self>| {
            let states = (cluster.lifecycle(), plan::closed_to_new_hosts(cluster), cluster.holds_hub());
            let reported = (cluster.cloud_classes(), cluster.gateways());
            let standing = (states, cluster.uid_of_cluster().map(str::to_owned), reported);
            let epoch = cluster.status.as_ref().and_then(|status| status.epoch.clone());
            (cluster.spec.clone(), cluster.labels().clone(), cluster.annotations().clone(), standing, epoch)
        };
        let mut touched = Touched::default();
        for (name, former) in state.clusters.apply(change) {
            index.subscriptions.cluster_changed(&name);
            index.note_cluster(state, &name);
            if state.keep_deleted_cluster(&name, former.as_ref())
                || former.as_ref().map(relevant) == state.clusters.get(&name).map(relevant)
            {
                continue;
            }
            let routes =
                state.slices.with_prefix(plan::slices::prefix(&name)).flat_map(|slice| &slice.spec.routes);
            touched.hosts.extend(routes.filter_map(|route| index.host_of(&name, route)));
            touched.hosts.extend(state.silent_hosts(&name));
            state.end_silences_of(&name);
            if former.is_some() {
                let held = state.keys.iter().filter(|(_, key)| key.holders.has_name(&name));
                touched.hosts.extend(held.filter_map(|(key, _)| index.host_named(source::host_name(key)?)));
            }
            touched.clusters.insert(name);
        }
        index.subscriptions.fleet_changed();
        touched
    }
}

impl Indexed for SamenessPolicy {
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        index.subscriptions.fleet_changed();
        let changed = state.policies.apply(change);
        let spec = |policy: &Arc<Self>| policy.spec.clone();
        if changed
            .iter()
            .all(|(name, former)| former.as_ref().map(spec) == state.policies.get(name).map(spec))
        {
            return Touched::default();
        }
        let before = Rights::of(state);
        Touched::from_iter(index.apply_rights(state, &before))
    }
}

impl Indexed for FleetWebhook {
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        index.subscriptions.fleet_changed();
        state.fleet_webhooks.apply(change);
        Touched::every_cluster(state)
    }
}

impl Indexed for NameServer {
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        let former = state.abilities();
        state.name_servers.apply(change);
        index.note_name_servers(state);
        // Only the hosts' statuses depend on these, so nothing is planned again.
        if index.is_synced() && state.abilities() != former {
            index.known_hosts(state).iter().for_each(|host| index.subscriptions.host_changed(host));
        }
        Touched::default()
    }
}

/// Only the ConfigMap with the webhook configurations is watched.
impl Indexed for ConfigMap {
    kept_whole!();

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self>>) -> Touched {
        index.subscriptions.fleet_changed();
        state.config_maps.apply(change);
        state.webhook_config =
            state.config_maps.values().find_map(|stored| crate::store::webhook_config::read(stored));
        Touched::every_cluster(state)
    }
}
