//! Finds the hosts that a change of the policies, or of the ledger that puts them in force, affects.
//!
//! Those are planned again under the same lock as the change, so no plan is ever older than the policies.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use fleetgate_shared::{
    host_naming::Host,
    protocol::Assignment,
    sameness::{Place, Sameness},
};
use plan::{HUB, removals::Ledger, tenant_namespace};

use super::{Index, state::State};
use crate::store::source;

/// All that plans read of the policies, at one moment.
pub(super) struct Rights {
    assignments: HashMap<String, Arc<Assignment>>,
    wanted: HashMap<String, Sameness>,
    ledger: Arc<Ledger>,
}

impl Rights {
    pub(super) fn of(state: &State) -> Self {
        Self {
            assignments: state.assignments.clone(),
            wanted: state.removals.wanted.clone(),
            ledger: state.removals.ledger.clone().unwrap_or_default(),
        }
    }

    /// The place that is in force, the one that is to come, and whether the cluster is leaving. `None` for a cluster
    /// that is not registered.
    fn in_cluster(&self, cluster: &str, namespace: &str) -> Option<(Place<'_>, Place<'_>, bool)> {
        let in_force = &self.assignments.get(cluster)?.scope.sameness;
        let wanted = self.wanted.get(cluster).unwrap_or(in_force);
        Some((in_force.place(namespace), wanted.place(namespace), self.ledger.is_departing(cluster)))
    }
}

impl Index {
    /// Gives each cluster its new scope, and returns the hosts whose rights are not what they were `before`.
    pub(super) fn apply_rights(&self, state: &mut State, before: &Rights) -> BTreeSet<Host> {
        if !self.is_synced() {
            return BTreeSet::new();
        }
        let known = state.clusters.iter().map(|(name, _)| name);
        let known: BTreeSet<String> =
            known.chain(state.deleted_clusters.keys().map(String::as_str)).map(Into::into).collect();
        known.iter().for_each(|cluster| self.replan_cluster(state, cluster));
        let (state, now) = (&*state, Rights::of(state));

        let holds_differ = !before.ledger.holds_the_same(&now.ledger);
        let mut differences: HashMap<(&str, &str), bool> = HashMap::new();
        let mut differs = |host: &Host, cluster, namespace| {
            let place_differs = *differences.entry((cluster, namespace)).or_insert_with(|| {
                let rights = now.in_cluster(cluster, namespace);
                cluster != HUB && (rights.is_none() || rights != before.in_cluster(cluster, namespace))
            });
            let held = |rights: &Rights| rights.ledger.held_place(host.as_str(), cluster);
            place_differs || (holds_differ && held(before) != held(&now))
        };
        let mut touched = BTreeSet::new();
        for (host, routes) in &state.routes {
            if routes.iter().any(|(cluster, route)| differs(host, cluster.as_str(), route.namespace.as_str()))
            {
                touched.insert(host.clone());
            }
        }
        // A cluster that has lost the right to a key may hold it without having a route any more.
        for (name, key) in state.keys.iter() {
            let Some(host) = source::host_name(name).and_then(|name| self.host_named(name)) else { continue };
            let namespace = tenant_namespace(&key.owner);
            if key.holders.clusters().any(|cluster| differs(&host, cluster, namespace)) {
                touched.insert(host);
            }
        }
        touched
    }
}
