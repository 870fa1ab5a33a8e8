//! Writes to the hub's cluster, and the gate that decides whether this replica may write.

use std::sync::Arc;

use fleetgate_shared::{
    kubernetes::client::{self, Transport},
    ownership::HubId,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client, Config, ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    hub_cluster::HubCluster,
    index::{Index, Indexed},
    lease::Fence,
    source::KeyAnnotations,
};

/// Hundreds of pushed clusters may have something to store at the same moment.
const CALLS_AT_ONCE: usize = 64;

/// Says whether this replica may write now: to its own cluster, a workload cluster, a DNS provider or an ACME server.
#[derive(Clone)]
pub(crate) struct Gate {
    index: Arc<Index>,
    /// `None` for the writes that any replica makes: reservations and agents' reports.
    lease: Option<Fence>,
}

impl Gate {
    /// Open once the index is synced, so that no write rests on a partial cache. For the leader's writes, its Lease
    /// must be valid too. It closes for good when a restored hub takes over.
    pub(crate) fn is_open(&self) -> bool {
        self.index.is_synced()
            && !self.index.is_superseded()
            && self.lease.as_ref().is_none_or(Fence::is_open)
    }

    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    /// A client that checks the gate before each request that is not a read.
    pub(crate) fn client(&self, transport: Transport, config: Config) -> kube::Result<Client> {
        let gate = self.clone();
        client::connect_by(transport, config, Arc::new(move || gate.is_open()))
    }
}

/// Puts the result of each write into the index, so that the next decision does not repeat the write.
#[derive(Clone)]
pub(crate) struct Writer {
    /// Its client is behind the gate. Kinds that the index does not hold are written through it directly.
    pub(crate) hub_cluster: HubCluster,
    pub(crate) hub: HubId,
    pub(crate) gate: Gate,
}

impl Writer {
    pub(crate) fn new(
        hub_cluster: &HubCluster,
        hub: HubId,
        index: Arc<Index>,
        lease: Option<Fence>,
    ) -> kube::Result<Self> {
        let gate = Gate { index, lease };
        let client = gate.client(Transport::Parallel, Config::clone(&hub_cluster.config))?;
        let client = client::limited(client, CALLS_AT_ONCE);
        Ok(Self { hub_cluster: HubCluster { client, ..hub_cluster.clone() }, hub, gate })
    }

    /// Creates the object or, when it carries a version, replaces that version.
    pub(crate) async fn put<K: Indexed + Serialize>(&self, object: K) -> kube::Result<()> {
        let api = self.hub_cluster.api::<K>();
        self.gate.index.remember(match object.resource_version() {
            Some(_) => api.replace(&object.name_any(), &client::post(), &object).await?,
            None => api.create(&client::post(), &object).await?,
        });
        Ok(())
    }

    /// [`Self::put`] for an object that only the hub writes. One empty `managedFields` entry turns off the API server's
    /// field tracking, which is much of the cost of an update.
    pub(crate) async fn put_untracked<K: Indexed + Serialize>(&self, mut object: K) -> kube::Result<()> {
        object.meta_mut().managed_fields = object.resource_version().map(|_| vec![Default::default()]);
        self.put(object).await
    }

    pub(crate) async fn put_status<K: Indexed + Serialize>(&self, object: &K) -> kube::Result<()> {
        let api = self.hub_cluster.api::<K>();
        self.gate.index.remember(api.replace_status(&object.name_any(), &client::post(), object).await?);
        Ok(())
    }

    /// Creates the object or, if it exists, reads it. When replicas race, one create succeeds and the others get its
    /// result.
    pub(crate) async fn create_or_read<K: Indexed + Serialize>(&self, object: K) -> kube::Result<K> {
        let api = self.hub_cluster.api::<K>();
        let stored = match api.create(&client::post(), &object).await {
            Err(error) if client::is_conflict(&error) => api.get(&object.name_any()).await?,
            created => created?,
        };
        self.gate.index.remember(stored.clone());
        Ok(stored)
    }

    /// Applies a merge patch to the object that was `seen`, and never to a later one of its name. For a field that has
    /// one writer, and must not be lost to a conflict over other fields.
    pub(crate) async fn merge<K: Indexed>(&self, seen: &ObjectMeta, mut patch: Value) -> kube::Result<()> {
        let (api, name) = (self.hub_cluster.api::<K>(), seen.name.as_deref().unwrap_or_default());
        json_patch::merge(&mut patch, &json!({"metadata": {"uid": seen.uid}}));
        self.gate.index.remember(api.patch(name, &client::patch(), &Patch::Merge(patch)).await?);
        Ok(())
    }

    pub(crate) async fn annotate_key(
        &self,
        seen: &ObjectMeta,
        annotations: &KeyAnnotations<'_>,
    ) -> kube::Result<()> {
        self.merge::<Secret>(seen, annotations.patch(&self.hub, seen)).await
    }

    /// Deletes the object if it is still the version that was `seen`.
    pub(crate) async fn delete<K: Indexed>(&self, seen: &ObjectMeta) -> kube::Result<()> {
        client::delete_unchanged(&self.hub_cluster.api::<K>(), seen).await?;
        self.gate.index.forget::<K>(seen);
        Ok(())
    }
}
