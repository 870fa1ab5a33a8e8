//! How objects get into the index: by its watches, and from the answers to our own writes.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::{
    api::{Certificate, DNSRecord, FleetWebhook, RouteSlice, SamenessPolicy, WorkloadCluster},
    client,
    ownership::Component,
    table::{Change, Row},
    watch::{Watched, everything, named},
};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Resource, ResourceExt, api::ObjectMeta, runtime::watcher};

use super::{Index, kinds::Touched, state::State};
use crate::{
    blueprint,
    home::{Home, follow},
    identity::Identity,
};

const ALARM_TICK: Duration = Duration::from_millis(200);

pub(crate) trait Indexed: Watched + Resource<Scope = NamespaceResourceScope> {
    type Kept: Send + Sync + 'static;

    fn keep(self) -> Self::Kept;

    fn absorb(index: &Index, state: &mut State, change: Change<Arc<Self::Kept>>) -> Touched;
}

impl Index {
    /// A replica that only serves admission delivers nothing, and may not read keys.
    pub(crate) async fn run(&self, home: &Home, identity: Arc<Identity>, delivers: bool) {
        let sources = everything().labels(&identity.id.selector(Component::Source));
        self.state.write().identity = Some(identity);
        self.state.write().delivers = delivers;
        let for_delivery = async {
            if delivers {
                tokio::join!(
                    self.watch::<Secret>(home, sources),
                    self.watch::<FleetWebhook>(home, everything()),
                    self.watch::<ConfigMap>(home, named(&home.name(blueprint::CONFIG_MAP))),
                );
            } else {
                self.apply::<Secret>(Change::Listed(Vec::new()));
                self.apply::<FleetWebhook>(Change::Listed(Vec::new()));
                self.apply::<ConfigMap>(Change::Listed(Vec::new()));
            }
        };
        let alarms = async {
            loop {
                tokio::time::sleep(ALARM_TICK).await;
                let mut state = self.state.write();
                let due = state.alarms.take_due(Timestamp::now());
                self.replan(&mut state, due.into_iter().collect());
            }
        };
        tokio::join!(
            self.watch::<RouteSlice>(home, everything()),
            self.watch::<DNSRecord>(home, everything()),
            self.watch::<Certificate>(home, everything()),
            self.watch::<WorkloadCluster>(home, everything()),
            self.watch::<SamenessPolicy>(home, everything()),
            for_delivery,
            alarms,
        );
    }

    /// Takes in an object that the API server just returned, ahead of the watch.
    pub(crate) fn remember<K: Indexed>(&self, object: K) {
        let metadata = client::identity(object.meta());
        self.apply::<K>(Change::Answered(Row::new(&metadata, Some(Arc::new(object.keep())))));
    }

    /// Deletes the object if it is still as the index knows it.
    pub(crate) async fn delete<K: Indexed>(&self, home: &Home, seen: &ObjectMeta) -> kube::Result<()> {
        client::delete_unchanged(&home.api::<K>(), seen).await?;
        self.apply::<K>(Change::Answered(Row::new(seen, None)));
        Ok(())
    }

    /// Creates the object or, when it carries a version, replaces that version.
    pub(crate) async fn write<K: Indexed + serde::Serialize>(
        &self,
        home: &Home,
        mut object: K,
    ) -> kube::Result<()> {
        object.meta_mut().labels.get_or_insert_with(|| {
            let identity = self.state.read().identity.clone();
            identity.and_then(|identity| identity.id.metadata("").labels).unwrap_or_default()
        });
        let (api, object) = (home.api::<K>(), &object);
        self.remember(match object.resource_version() {
            Some(_) => api.replace(&object.name_any(), &client::post(), object).await?,
            None => api.create(&client::post(), object).await?,
        });
        Ok(())
    }

    /// [`Self::write`] for an object that is the hub's alone. An empty entry tells the API server to stop
    /// tracking who set which field, which is much of the cost of an update.
    pub(crate) async fn write_untracked<K: Indexed + serde::Serialize>(
        &self,
        home: &Home,
        mut object: K,
    ) -> kube::Result<()> {
        object.meta_mut().managed_fields = object.resource_version().map(|_| vec![Default::default()]);
        self.write(home, object).await
    }

    pub(crate) fn apply<K: Indexed>(&self, change: Change<Arc<K::Kept>>) {
        let mut state = self.state.write();
        let touched = K::absorb(self, &mut state, change.by_name());
        self.replan(&mut state, touched);
    }

    async fn watch<K: Indexed>(&self, home: &Home, config: watcher::Config) {
        let mut changes = follow(home.api::<K>(), config, |object| Some(Arc::new(object.keep())));
        while let Some(change) = changes.next().await {
            self.apply::<K>(change);
        }
    }
}
