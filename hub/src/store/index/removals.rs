//! The ledger of removals, which says what is in force. Plans follow it, and not the flags, policies and labels.

use std::{collections::BTreeSet, sync::Arc};

use fleetgate_shared::{
    api::{SamenessPolicy, WorkloadCluster},
    kubernetes::table::Change,
    route::Route,
    scope::Scope,
};
use kube::Resource;
use plan::removals::{Flags, Ledger};

use super::{
    Index, Indexed,
    kinds::Touched,
    rights::Rights,
    state::{Removals, State},
};
use crate::store::{
    ledger::{LedgerMap, StoredLedger},
    webhook_config,
};

impl Removals {
    pub(super) fn is_losing_key(&self, cluster: &str, route: &Route) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.is_departing(cluster))
            || self
                .wanted
                .get(cluster)
                .is_some_and(|it| !it.place(&route.namespace).gives_key(route.isolated))
    }

    /// Turns the cluster's scope by this replica's flags and the present policies into the one in force.
    pub(super) fn put_in_force(
        &mut self,
        cluster: &WorkloadCluster,
        flags: Option<&Flags>,
        scope: &mut Scope,
    ) {
        if let Some(flags) = flags {
            scope.coverage = flags.coverage();
        }
        let Some(ledger) = &self.ledger else { return };
        let wanted = std::mem::replace(&mut scope.sameness, ledger.sameness(cluster));
        if wanted == scope.sameness {
            self.wanted.remove(&wanted.cluster);
        } else {
            self.wanted.insert(wanted.cluster.clone(), wanted);
        }
    }
}

impl State {
    /// Without a ledger, these are the flags of the last leader, if it has stored them.
    pub(super) fn flags_in_force(&self) -> Option<Flags> {
        match &self.removals.ledger {
            Some(ledger) => Some(ledger.flags.clone()),
            None => Some(webhook_config::read_profile(self.config_maps.values().next()?).ok()?.flags()),
        }
    }
}

impl Indexed for LedgerMap {
    type Kept = StoredLedger;

    const SHAPES_ZONE: bool = true;

    fn keep(mut self) -> StoredLedger {
        self.meta_mut().managed_fields = None;
        StoredLedger {
            metadata: self.meta().clone(),
            ledger: self.ledger().map(Arc::new),
            requests: self.requests(),
        }
    }

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<StoredLedger>>) -> Touched {
        if state.removals.stored.apply(change).is_empty() {
            return Touched::default();
        }
        index.subscriptions.fleet_changed();
        let Some(ledger) = state.removals.stored.values().find_map(|stored| stored.ledger.clone()) else {
            return Touched::default();
        };
        let (before, moved) = (Rights::of(state), index.follow_ledger(state, &ledger));
        state.removals.policies = ledger.policies().map(Arc::new).collect();
        let is_alike = state.removals.ledger.replace(Arc::clone(&ledger)).is_some_and(|former| {
            former.flags == ledger.flags
                && former.holds_the_same(&ledger)
                && state.clusters.values().all(|cluster| former.sameness(cluster) == ledger.sameness(cluster))
        });
        let mut touched = if is_alike {
            Touched::default()
        } else {
            Touched::from_iter(index.apply_rights(state, &before))
        };
        touched.hosts.extend(state.end_silences());
        state.drop_deleted_clusters(index, &mut touched);
        if let Some(Touched { hosts, clusters }) = moved {
            touched.hosts.extend(hosts);
            touched.clusters.extend(clusters);
        }
        touched
    }
}

impl Index {
    pub(crate) fn ledger(&self) -> Option<Arc<Ledger>> {
        self.state.read().removals.ledger.clone()
    }

    /// The ConfigMap as it is now, and the ledger in force.
    pub(crate) fn stored_ledger(&self) -> (Option<Arc<StoredLedger>>, Option<Arc<Ledger>>) {
        let removals = &self.state.read().removals;
        (removals.stored.values().next().cloned(), removals.ledger.clone())
    }

    /// `None` on a hub that has never had a leader.
    pub(crate) fn flags_in_force(&self) -> Option<Flags> {
        self.state.read().flags_in_force()
    }

    pub(crate) fn policies_in_force(&self) -> Vec<Arc<SamenessPolicy>> {
        let state = self.state.read();
        match state.removals.ledger {
            Some(_) => state.removals.policies.clone(),
            None => state.policies.values().cloned().collect(),
        }
    }

    pub(crate) fn slice_names(&self) -> BTreeSet<String> {
        self.state.read().slices.iter().map(|(name, _)| name.into()).collect()
    }
}
