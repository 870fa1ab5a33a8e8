//! If someone else deletes a RouteSlice or a WorkloadCluster, the hub takes that as missing information ("silence"), and
//! removes nothing from DNS. The slice's routes count until the cluster has reported again, and the WorkloadCluster
//! counts until the leader has made it again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fleetgate_shared::{
    api::{RouteSlice, WorkloadCluster},
    host_naming::Host,
    kubernetes::{client, table::Change},
    route::Route,
};
use kube::api::ListParams;
use plan::{
    Fleet, HUB,
    silence::{has_addresses_of, recalled_route},
};

use super::{
    Index, Indexed,
    kinds::Touched,
    state::{Silence, State},
};
use crate::store::hub_cluster::HubCluster;

/// An API server that is starting also answers 404 for a kind, so a CRD counts as deleted only after several tries.
const TRIES: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// The RouteSlices of one cluster that someone else has deleted.
pub(crate) struct MissingSlices {
    pub(crate) names: BTreeSet<String>,
    /// Those that were deleted while this process ran, as they were.
    pub(crate) known: Vec<Arc<RouteSlice>>,
    /// Whether a route that was recalled from a DNSRecord may still stand in for one, here or on another replica.
    pub(crate) may_have_recalled_routes: bool,
}

/// Whether a stored route of the same cluster and host makes a recalled one needless.
fn replaces(stored: &Route, recalled: &Route) -> bool {
    stored.live && !stored.mention && stored.namespace == recalled.namespace
}

impl State {
    /// Keeps the routes of a deleted slice, and returns true, unless the cluster should no longer have that slice.
    pub(super) fn begin_silence(&mut self, index: &Index, name: &str, deleted: &Arc<RouteSlice>) -> bool {
        let cluster = &deleted.spec.cluster;
        if !self.expected_slices(cluster).iter().any(|expected| expected == name) {
            return false;
        }
        let routes = deleted.spec.routes.iter();
        let routes = routes.filter_map(|route| Some((index.host_of(cluster, route)?, route.clone())));
        let silence = Silence {
            cluster: cluster.clone(),
            routes: routes.collect(),
            deleted: Some(Arc::clone(deleted)),
        };
        self.silences.insert(name.into(), silence);
        // The leader writes it again.
        index.subscriptions.fleet_changed();
        true
    }

    /// Keeps `former` and returns true if it was deleted while its Secret registers the cluster. Deleting an agent's
    /// WorkloadCluster is meant to remove the cluster, and the hub itself deletes one only after it has marked it.
    pub(super) fn keep_deleted_cluster(&mut self, name: &str, former: Option<&Arc<WorkloadCluster>>) -> bool {
        self.deleted_clusters.remove(name);
        let is_registered = |it: &&Arc<WorkloadCluster>| {
            it.is_served() && it.spec.agent.is_none() && !it.is_detaching() && !it.awaits_removal()
        };
        let kept = former
            .filter(is_registered)
            .filter(|_| self.clusters.get(name).is_none() && self.has_slices(name));
        self.deleted_clusters.extend(kept.map(|kept| (name.to_owned(), Arc::clone(kept))));
        kept.is_some()
    }

    fn has_slices(&self, cluster: &str) -> bool {
        self.slices.with_prefix(plan::slices::prefix(cluster)).next().is_some()
            || self.silences_of(cluster).next().is_some()
    }

    fn silences_of(&self, cluster: &str) -> impl Iterator<Item = (&String, &Silence)> {
        let prefix = plan::slices::prefix(cluster);
        self.silences.range(prefix.clone()..).take_while(move |(name, _)| name.starts_with(&prefix))
    }

    /// Drops each deleted WorkloadCluster that no longer has routes to vouch for.
    pub(super) fn drop_deleted_clusters(&mut self, index: &Index, touched: &mut Touched) {
        let over = Vec::from_iter(self.deleted_clusters.keys().filter(|it| !self.has_slices(it)).cloned());
        over.iter().for_each(|name| drop(self.deleted_clusters.remove(name)));
        if !over.is_empty() {
            touched.hosts.extend(index.known_hosts(self));
            touched.clusters.extend(over);
        }
    }

    /// Drops the routes that stood in for a slice, and returns their hosts.
    pub(super) fn end_silence(&mut self, name: &str) -> Vec<Host> {
        let Some(Silence { cluster, routes, .. }) = self.silences.remove(name) else { return Vec::new() };
        routes.iter().for_each(|(host, route)| self.remove_route(host, &cluster, route));
        routes.into_iter().map(|(host, _)| host).collect()
    }

    /// Drops the recalled routes that the slice replaces. The others stay until their own slice is written.
    pub(super) fn drop_recalled(&mut self, index: &Index, slice: &RouteSlice) {
        let cluster = &slice.spec.cluster;
        if self.silences_of(cluster).all(|(_, silence)| silence.deleted.is_some()) {
            return;
        }
        let is_recalled = |silence: &&mut Silence| silence.cluster == *cluster && silence.deleted.is_none();
        let silences = self.silences.values_mut().filter(is_recalled);
        let mut stored: HashMap<Host, Vec<&Route>> = HashMap::new();
        for route in &slice.spec.routes {
            index
                .host_of(cluster, route)
                .into_iter()
                .for_each(|host| stored.entry(host).or_default().push(route));
        }
        let is_replaced = |(host, recalled): &mut (Host, Arc<Route>)| {
            stored.get(host).is_some_and(|routes| routes.iter().any(|route| replaces(route, recalled)))
        };
        let replaced =
            Vec::from_iter(silences.flat_map(|silence| silence.routes.extract_if(.., is_replaced)));
        replaced.iter().for_each(|(host, route)| self.remove_route(host, cluster, route));
    }

    /// Ends the silences of the clusters that have left.
    pub(super) fn end_silences(&mut self) -> Vec<Host> {
        let clusters = BTreeSet::from_iter(self.silences.values().map(|silence| silence.cluster.clone()));
        clusters.iter().flat_map(|cluster| self.end_silences_of(cluster)).collect()
    }

    /// Ends the cluster's silences if it has left.
    pub(super) fn end_silences_of(&mut self, cluster: &str) -> Vec<Host> {
        let names = self.silences_of(cluster).map(|(name, _)| name);
        let over =
            Vec::from_iter(names.filter(|name| !self.expected_slices(cluster).contains(name)).cloned());
        over.iter().flat_map(|name| self.end_silence(name)).collect()
    }

    pub(super) fn silent_hosts(&self, cluster: &str) -> impl Iterator<Item = Host> {
        self.silences_of(cluster).flat_map(|(_, silence)| silence.routes.iter().map(|(host, _)| host.clone()))
    }

    /// The slices that the ledger expects, and that are neither stored nor known to be missing.
    fn absent_slices(&self, cluster: &str) -> Vec<String> {
        let mut names = self.expected_slices(cluster);
        names.retain(|name| self.slices.get(name).is_none() && !self.silences.contains_key(name));
        names
    }

    /// Stands in for the slices that were deleted before this process started, from the DNSRecords. Those do not say
    /// which slice had a route, so each missing one gets all that the cluster's other slices lack.
    pub(super) fn recall_missing_slices(&mut self, index: &Index) {
        let clusters: Vec<String> =
            self.clusters.iter().map(|(name, _)| name).chain([HUB]).map(Into::into).collect();
        for cluster in clusters {
            let missing = self.absent_slices(&cluster);
            if missing.is_empty() {
                continue;
            }
            let records = self.records.iter().filter(|(_, record)| has_addresses_of(record, &cluster));
            let recalled = records.filter_map(|(name, record)| {
                let host = index.host_named(name)?;
                let route = recalled_route(record, &cluster, self.own_key(&host).map(Arc::as_ref))?;
                let mut known = self.routes_of(&host).iter();
                (!known.any(|(asker, known)| *asker == cluster && replaces(known, &route)))
                    .then(|| (host, Arc::new(route)))
            });
            let recalled: Vec<(Host, Arc<Route>)> = recalled.collect();
            tracing::warn!(
                cluster,
                hosts = recalled.len(),
                "RouteSlices are missing, so the cluster's addresses are taken from the DNSRecords; no host is \
                 released until it has reported every kind of route"
            );
            for name in missing {
                for (host, route) in &recalled {
                    self.routes.entry(host.clone()).or_default().push((cluster.clone(), route.clone()));
                }
                let silence = Silence { cluster: cluster.clone(), routes: recalled.clone(), deleted: None };
                self.silences.insert(name, silence);
            }
        }
    }

    fn expected_slices(&self, cluster: &str) -> Vec<String> {
        self.removals.ledger.iter().flat_map(|ledger| ledger.slices(cluster, self.cluster(cluster))).collect()
    }
}

type ClustersByName = BTreeMap<String, Arc<WorkloadCluster>>;

impl Index {
    /// Both at one moment, so that a cluster that is being made again is in one of them.
    pub(crate) fn present_and_deleted_clusters(&self) -> (ClustersByName, ClustersByName) {
        let state = self.state.read();
        let present = state.clusters.iter().map(|(name, cluster)| (name.into(), Arc::clone(cluster)));
        (present.collect(), state.deleted_clusters.clone())
    }

    /// Missing slices count too, here and in [`Self::clusters_with_slices`].
    pub(crate) fn has_slices(&self, cluster: &str) -> bool {
        self.state.read().has_slices(cluster)
    }

    pub(crate) fn clusters_with_slices(&self) -> BTreeSet<String> {
        let state = self.state.read();
        let silent = state.silences.values().map(|silence| &silence.cluster);
        let mut clusters =
            Vec::from_iter(state.slices.values().map(|slice| &slice.spec.cluster).chain(silent));
        clusters.dedup();
        clusters.into_iter().cloned().collect()
    }

    pub(crate) fn deleted_cluster(&self, name: &str) -> Option<Arc<WorkloadCluster>> {
        self.state.read().deleted_clusters.get(name).cloned()
    }

    /// The RouteSlices that someone else has deleted while this process ran, as they were.
    pub(crate) fn deleted_slices(&self) -> Vec<Arc<RouteSlice>> {
        self.state.read().silences.values().filter_map(|silence| silence.deleted.clone()).collect()
    }

    pub(crate) fn missing_slices(&self, cluster: &str) -> MissingSlices {
        let state = self.state.read();
        let silences = || state.silences_of(cluster);
        // Another replica may be standing in for a slice that this one never missed, and stops only once it exists.
        let absent = state.absent_slices(cluster);
        let has_recalled = silences().any(|(_, it)| it.deleted.is_none() && !it.routes.is_empty());
        MissingSlices {
            may_have_recalled_routes: has_recalled || !absent.is_empty(),
            names: silences().map(|(name, _)| name.clone()).chain(absent).collect(),
            known: silences().filter_map(|(_, silence)| silence.deleted.clone()).collect(),
        }
    }

    /// Lets a replica start without the kind's CRD, as if there were no such objects. The watch goes on trying.
    pub(super) async fn start_without_crd<K: Indexed>(
        &self,
        hub_cluster: &HubCluster,
        is_listed: fn(&State) -> bool,
    ) {
        let mut misses = 0;
        while misses < TRIES {
            tokio::time::sleep(BETWEEN_TRIES).await;
            if is_listed(&self.state.read()) {
                return;
            }
            let listed = hub_cluster.api::<K>().list_metadata(&ListParams::default().limit(1)).await;
            misses = if listed.is_err_and(|error| client::status_code(&error) == Some(404)) {
                misses + 1
            } else {
                0
            };
        }
        // The watch runs in this task too, so it cannot list between the check and the change.
        if !is_listed(&self.state.read()) {
            self.apply::<K>(Change::Listed(Vec::new()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::{index::tests::empty_index, ledger::LedgerMap};

    #[tokio::test]
    async fn a_slice_that_the_ledger_expects_is_missing_even_if_this_replica_never_saw_it_go() {
        let index = empty_index();
        let metadata = json!({"name": "east", "resourceVersion": "1"});
        let cluster = json!({"metadata": metadata, "spec": {}, "status": {"clusterUid": "uid"}});
        index.remember::<WorkloadCluster>(serde_json::from_value(cluster).unwrap());
        let ledger =
            serde_json::from_value(json!({"members": {"east": {"uid": "uid", "slices": 0b101}}})).unwrap();
        index.remember(LedgerMap::new(serde_json::from_value(metadata).unwrap(), &ledger));

        let names: Vec<String> = plan::slices::names("east").collect();
        assert_eq!(index.missing_slices("east").names, [names[0].clone(), names[2].clone()].into());
        assert!(index.missing_slices("east").may_have_recalled_routes);
    }
}
