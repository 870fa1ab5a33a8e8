//! The registered name servers, and what the index hands them.

use std::{pin::pin, sync::Arc};

use fleetgate_shared::{
    api::NameServer,
    host_naming::Host,
    kubernetes::{table::Change, watch::optional_changes},
    scheduling::Backoff,
};
use futures::StreamExt;
use kube::api::ListParams;
use plan::{
    Plan,
    answer::{Observations, losses::Abilities},
};

use super::{Index, Indexed, state::State};
use crate::store::{
    hub_cluster::{HubCluster, advise},
    versions::Recency,
};

impl State {
    /// What the name servers have said of their flags, for the hosts' condition `SteeringApplied`.
    pub(super) fn abilities(&self) -> Vec<(String, Abilities)> {
        let reported = self.name_servers.iter().filter_map(|(name, it)| Some((name, it.status.as_ref()?)));
        let abilities = reported.map(|(name, status)| {
            let (lacks_geo_database, allows_transfers) = (status.lacks_geo_database, status.allows_transfers);
            (name.into(), Abilities { lacks_geo_database, allows_transfers })
        });
        abilities.collect()
    }

    pub(super) fn note_version<V>(&mut self, kind: &str, change: &Change<V>) {
        // An empty list has no version. It also stands in for a kind whose CRD was deleted.
        if change.version() == 0 {
            return;
        }
        self.recency.changed_at.raise(kind, change.version());
        // The answer to a write can overtake the watch, and so says nothing about earlier changes.
        let complete_to = if matches!(change, Change::Answered(_)) { 0 } else { change.version() };
        self.recency.complete_to.raise(kind, complete_to);
    }
}

impl Index {
    pub(crate) fn name_server(&self, name: &str) -> Option<Arc<NameServer>> {
        self.state.read().name_servers.get(name).cloned()
    }

    pub(crate) fn name_servers(&self) -> Vec<Arc<NameServer>> {
        self.state.read().name_servers.values().cloned().collect()
    }

    pub(crate) fn abilities_of_name_servers(&self) -> Vec<(String, Abilities)> {
        self.state.read().abilities()
    }

    /// Runs `read` on the plans of one moment, with the look-ups that they were made from.
    pub(crate) fn with_plans<T>(
        &self,
        read: impl FnOnce(Vec<(Host, Arc<Plan>)>, &dyn Observations, &Recency) -> T,
    ) -> T {
        let state = self.state.read();
        read(self.owned_plans(), &*state, &state.recency)
    }

    pub(crate) fn recency(&self) -> Recency {
        self.state.read().recency.clone()
    }

    /// Asks for the API server's present version of a kind that has just been listed. The watcher does not pass the
    /// list's own version on.
    pub(super) async fn note_list<K: Indexed>(&self, hub_cluster: &HubCluster) {
        let listed = hub_cluster.api::<K>().list_metadata(&ListParams::default().limit(1)).await;
        if let Some(version) = listed.ok().and_then(|list| list.metadata.resource_version?.parse().ok()) {
            self.state.write().recency.complete_to.raise(&K::kind(&()), version);
        }
    }

    /// A hub works without this kind, so a missing CRD or right counts as an empty list.
    pub(super) async fn watch_name_servers(&self, hub_cluster: &HubCluster) {
        let mut backoff = Backoff::default();
        loop {
            let project = |server: NameServer| Some(Arc::new(server.keep()));
            let mut changes = pin!(optional_changes(hub_cluster.api::<NameServer>(), project));
            while let Some(change) = changes.next().await {
                match change {
                    Ok(Some(change @ Change::Watched(_))) => {
                        backoff.reset();
                        self.apply::<NameServer>(change);
                    }
                    Ok(change) => self.apply::<NameServer>(change.unwrap_or(Change::Listed(Vec::new()))),
                    Err(error) => {
                        tracing::warn!(
                            kind = "NameServer",
                            cause = advise(&error),
                            "cannot watch the hub's cluster"
                        );
                        break;
                    }
                }
            }
            backoff.wait().await;
        }
    }
}
