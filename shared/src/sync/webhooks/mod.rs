//! The hub's webhook configurations in one cluster.

mod diff;
pub(super) mod probe;
pub(super) mod receipt;

use std::sync::Arc;

use kube::{
    Api, Client,
    api::{DynamicObject, ObjectMeta, Patch},
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{ActionError, Assignment};
use crate::{
    kubernetes::{client, table::Row},
    ownership,
    webhook::{Configuration, Kind},
};

/// A webhook configuration in the cluster that is named `<instance>` or `<instance>-*`. It may be someone else's.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) configuration: Configuration,
    pub(super) ours: bool,
    /// What it was last found to fulfil. Every diff asks again, and the comparison is slow.
    fulfilled: Mutex<Option<Arc<Configuration>>>,
}

impl Found {
    pub(super) fn of(assignment: &Assignment, kind: Kind, object: DynamicObject) -> Option<Box<Self>> {
        let suffix = object.metadata.name.as_ref()?.strip_prefix(&assignment.scope.instance)?;
        if !suffix.is_empty() && !suffix.starts_with('-') {
            return None;
        }
        let webhooks = Deserialize::deserialize(&object.data["webhooks"]).unwrap_or_default();
        let mut configuration = Configuration { kind, metadata: object.metadata, webhooks };
        let managers = configuration.metadata.managed_fields.take().unwrap_or_default();
        let ours = match ownership::owner(&configuration.metadata) {
            Some(_) => assignment.hub.owns(&configuration.metadata),
            // An edit that removed the label does not make the configuration someone else's.
            None => {
                managers.iter().any(client::is_our_manager)
                    || configuration.webhooks.iter().any(|entry| entry.name.ends_with(".fleetgate.dev"))
            }
        };
        Some(Box::new(Self { configuration, ours, fulfilled: Mutex::default() }))
    }

    fn fulfils(&self, wanted: &Arc<Configuration>) -> bool {
        let mut fulfilled = self.fulfilled.lock();
        let fulfils = fulfilled.as_ref() == Some(wanted) || self.configuration.fulfils(wanted);
        *fulfilled = fulfils.then(|| Arc::clone(wanted));
        fulfils
    }
}

pub(super) fn api(client: &Client, kind: Kind) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &kind.resource())
}

pub(super) async fn apply(
    client: &Client,
    assignment: &Assignment,
    wanted: &Configuration,
    seen: Option<&ObjectMeta>,
) -> Result<Row<Box<Found>>, ActionError> {
    let api = api(client, wanted.kind);
    let fulfilled = |stored: &DynamicObject| {
        let found = Found::of(assignment, wanted.kind, stored.clone())
            .filter(|found| found.configuration.fulfils(wanted));
        found.map(|found| Row::new(&stored.metadata, Some(found)))
    };
    let params = client::apply();
    let mut manifest = wanted.manifest();
    client::require_unchanged(&mut manifest, seen);
    let mut stored = api.patch(wanted.name(), &params, &Patch::Apply(manifest)).await.map_err(error)?;
    if let Some(row) = fulfilled(&stored) {
        return Ok(row);
    }
    // Server-side apply keeps entries and matchConditions that someone else added, so replace the whole list.
    stored.data = serde_json::json!({"webhooks": wanted.webhooks});
    let stored = api.replace(wanted.name(), &client::post(), &stored).await.map_err(error)?;
    fulfilled(&stored)
        .ok_or_else(|| ActionError::Refused("the cluster changes the configuration as it is written".into()))
}

/// Treats a 500 as `Unavailable`. No admission webhook sees these writes, so a 500 is trouble in the API server
/// itself, and reporting it as a refusal would roll a FleetWebhook back across the fleet.
fn error(error: kube::Error) -> ActionError {
    if client::status_code(&error) == Some(500) {
        ActionError::Unavailable(client::explain(&error))
    } else {
        error.into()
    }
}

pub(super) async fn remove(client: &Client, kind: Kind, seen: &ObjectMeta) -> kube::Result<()> {
    client::delete_unchanged(&api(client, kind), seen).await
}
