//! How objects get into the index: from watches, and from the responses to the hub's own writes.

use std::sync::Arc;

use fleetgate_shared::{
    api::{Certificate, DNSRecord, FleetWebhook, RouteSlice, SamenessPolicy, WorkloadCluster},
    kubernetes::{
        client,
        table::{Change, Row},
        watch::{Watched, everything, named},
    },
    ownership::Component,
};
use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Resource, api::ObjectMeta, runtime::watcher};

use super::{Index, kinds::Touched, state::State};
use crate::store::{
    hub_cluster::{HubCluster, follow_with_gaps},
    identity::Identity,
    ledger::{self, LedgerMap},
    webhook_config,
};

pub(crate) trait Indexed: Watched + Resource<Scope = NamespaceResourceScope> {
    type Kept: Send + Sync + 'static;

    /// Whether the hosts' candidates depend on the kind.
    const SHAPES_ZONE: bool = false;

    fn keep(self) -> Self::Kept;

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self::Kept>>) -> Touched;
}

impl Index {
    /// Runs the watches. `delivers` is false on a webhook-only replica, which sends nothing to clusters and may not
    /// read keys.
    pub(crate) async fn run(&self, hub_cluster: &HubCluster, identity: Arc<Identity>, delivers: bool) {
        let sources = everything().labels(&identity.id.selector(Component::Source));
        self.state.write().identity = Some(identity);
        self.state.write().delivers = delivers;
        let for_delivery = async {
            if delivers {
                tokio::join!(
                    self.watch::<Secret>(hub_cluster, sources),
                    self.watch::<FleetWebhook>(hub_cluster, everything()),
                    self.watch::<ConfigMap>(
                        hub_cluster,
                        named(&hub_cluster.name(webhook_config::CONFIG_MAP))
                    ),
                );
            } else {
                self.apply::<Secret>(Change::Listed(Vec::new()));
                self.apply::<FleetWebhook>(Change::Listed(Vec::new()));
                self.apply::<ConfigMap>(Change::Listed(Vec::new()));
            }
        };
        tokio::join!(
            self.watch::<LedgerMap>(hub_cluster, named(&hub_cluster.name(ledger::CONFIG_MAP))),
            self.start_without_crd::<RouteSlice>(hub_cluster, |state| state.slices.is_listed()),
            self.start_without_crd::<SamenessPolicy>(hub_cluster, |state| state.policies.is_listed()),
            self.watch::<RouteSlice>(hub_cluster, everything()),
            self.watch::<DNSRecord>(hub_cluster, everything()),
            self.watch::<Certificate>(hub_cluster, everything()),
            self.watch::<WorkloadCluster>(hub_cluster, everything()),
            self.watch::<SamenessPolicy>(hub_cluster, everything()),
            self.watch_name_servers(hub_cluster),
            for_delivery,
            self.replan_when_due(),
            self.sweep_mailboxes(),
            self.check_contact(hub_cluster),
        );
    }

    /// Caches an object that the API server just returned, without waiting for the watch.
    pub(in crate::store) fn remember<K: Indexed>(&self, object: K) {
        let metadata = client::identity(object.meta());
        self.apply::<K>(Change::Answered(Row::new(&metadata, Some(Arc::new(object.keep())))));
    }

    /// Removes a just-deleted version of an object from the cache, without waiting for the watch.
    pub(in crate::store) fn forget<K: Indexed>(&self, seen: &ObjectMeta) {
        self.apply::<K>(Change::Answered(Row::new(seen, None)));
    }

    pub(crate) fn apply<K: Indexed>(&self, change: Change<Arc<K::Kept>>) {
        let mut state = self.state.write();
        if K::SHAPES_ZONE {
            state.note_version(&K::kind(&()), &change);
        }
        let touched = K::absorb(self, &mut state, change.by_name());
        self.replan(&mut state, touched);
    }

    async fn watch<K: Indexed>(&self, hub_cluster: &HubCluster, config: watcher::Config) {
        let mut changes =
            follow_with_gaps(hub_cluster.api::<K>(), config, |object| Some(Arc::new(object.keep())));
        while let Some(change) = changes.next().await {
            let Some(change) = change else {
                self.freshness.lock().watch_failed::<K>();
                continue;
            };
            let is_list = matches!(change, Change::Listed(_));
            self.apply::<K>(change);
            if is_list {
                self.freshness.lock().listed::<K>();
                // A removal may have been left undecided for this list.
                self.subscriptions.fleet_changed();
            }
            // A webhook-only replica serves no name server, and may not list every kind.
            if is_list && K::SHAPES_ZONE && self.state.read().delivers {
                self.note_list::<K>(hub_cluster).await;
            }
        }
    }
}
