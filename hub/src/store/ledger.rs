//! The ConfigMap `<instance>-removals`. The leader keeps the [`Ledger`] in it, and commands leave their [`Requests`].

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use plan::removals::{Ledger, Requests};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

pub(crate) const CONFIG_MAP: &str = "removals";
const LEDGER_KEY: &str = "ledger.json";
const REQUESTS_KEY: &str = "requests.json";

/// A type of its own, because the index caches each type in one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct LedgerMap(ConfigMap);

/// What the index keeps of a [`LedgerMap`].
pub(crate) struct StoredLedger {
    pub(crate) metadata: ObjectMeta,
    /// `None` if it cannot be read.
    pub(crate) ledger: Option<Arc<Ledger>>,
    pub(crate) requests: Requests,
}

impl LedgerMap {
    /// The ConfigMap has no requests, so writing it clears those that were stored.
    pub(crate) fn new(metadata: ObjectMeta, ledger: &Ledger) -> Self {
        let data = Some([(LEDGER_KEY.into(), json!(ledger).to_string())].into());
        Self(ConfigMap { metadata, data, ..ConfigMap::default() })
    }

    pub(crate) fn ledger(&self) -> Option<Ledger> {
        self.read(LEDGER_KEY)
    }

    pub(crate) fn requests(&self) -> Requests {
        self.read(REQUESTS_KEY).unwrap_or_default()
    }

    pub(crate) fn set_requests(&mut self, requests: &Requests) {
        self.0.data.get_or_insert_default().insert(REQUESTS_KEY.into(), json!(requests).to_string());
    }

    fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let read = serde_json::from_str(self.0.data.as_ref()?.get(key)?);
        read.inspect_err(
            |cause| tracing::warn!(name = self.name_any(), key, %cause, "cannot read a ConfigMap"),
        )
        .ok()
    }
}

impl Resource for LedgerMap {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        ConfigMap::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        ConfigMap::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        ConfigMap::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        ConfigMap::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
