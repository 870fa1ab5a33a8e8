//! A cluster's Gateways and ListenerSets as they are cached, and the writes of our own.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta},
};

use super::Update;
use crate::{
    gateway::{
        self, OptIn,
        conditions::Verdict,
        listeners::{self, Listeners, Spec},
        own::Holder,
    },
    kubernetes::{
        client,
        table::{Change, Row},
    },
    ownership::{self, Component, HubId},
    protocol::Assignment,
    sync::{action::ActionError, optional_kind::Seen},
};

#[derive(Debug)]
pub(in crate::sync) struct Found {
    pub(super) seen: ObjectMeta,
    pub(super) created: Option<Time>,
    pub(super) is_ours: bool,
    /// The inner `None` is an annotation with a bad value.
    pub(super) opt_in: Option<Option<OptIn>>,
    pub(super) spec: Spec,
    pub(super) owners: Vec<OwnerReference>,
    pub(super) addresses: Vec<String>,
    /// One for each listener.
    pub(super) programmed: Vec<Verdict>,
}

#[derive(Clone, Debug)]
pub(in crate::sync) struct Wanted {
    pub(super) spec: Spec,
    /// The routes that use it. Kubernetes deletes it with the last of them, even if the hub is gone by then.
    pub(super) owners: Vec<OwnerReference>,
}

impl Found {
    pub(super) fn of(hub: &HubId, object: Listeners) -> Box<Self> {
        Box::new(Self {
            seen: client::identity(&object.metadata),
            created: object.creation_timestamp(),
            is_ours: is_ours(hub, &object.metadata),
            opt_in: listeners::opt_in(&object).map(Result::ok),
            addresses: listeners::addresses(&object),
            programmed: listeners::programmed(&object),
            owners: object.metadata.owner_references.unwrap_or_default(),
            spec: object.spec,
        })
    }

    pub(super) fn fulfils(&self, wanted: &Wanted) -> bool {
        self.spec == wanted.spec && self.owners == wanted.owners
    }
}

/// A copy of ours that another tool has made is not ours, and an edit that removed the label does not change whose it is.
fn is_ours(hub: &HubId, object: &ObjectMeta) -> bool {
    match ownership::owner(object) {
        Some(_) => hub.owns_component(Component::Listener, object) && client::is_written_by_us(object),
        None => object.managed_fields.iter().flatten().any(client::is_our_manager),
    }
}

pub(super) fn api(client: &Client, holder: Holder, namespace: Option<&str>) -> Api<Listeners> {
    client::dynamic_api(client, &gateway::resource(holder.kind()), namespace)
}

/// Creates the object, or replaces its spec whole, which undoes any edit.
pub(in crate::sync) async fn write(
    client: &Client,
    assignment: &Assignment,
    holder: Holder,
    path: &str,
    wanted: Wanted,
) -> Result<Update, ActionError> {
    let (namespace, name) = path.split_once('/').unwrap_or_default();
    let api = api(client, holder, Some(namespace));
    let stored = api.get_metadata_opt(name).await?.map(|found| found.metadata);
    if stored.as_ref().is_some_and(|stored| !is_ours(&assignment.hub, stored)) {
        return Err(ActionError::Foreign);
    }
    let ours = assignment.hub.component_metadata(Component::Listener, name);
    let mut metadata = stored.clone().unwrap_or_else(|| ours.clone());
    metadata.labels.get_or_insert_default().extend(ours.labels.into_iter().flatten());
    metadata.owner_references = Some(wanted.owners.clone());
    let object = Listeners {
        metadata,
        ..Listeners::new(name, &gateway::resource(holder.kind()), wanted.spec.clone())
    };
    let written = match stored {
        None => api.create(&client::post(), &object).await?,
        Some(_) => api.replace(name, &client::post(), &object).await?,
    };
    let found = Found::of(&assignment.hub, written);
    if !found.is_ours || !found.fulfils(&wanted) {
        return Err(ActionError::changed_as_written());
    }
    Ok(answered(holder, Row::new(&found.seen.clone(), Some(found))))
}

pub(in crate::sync) async fn remove(
    client: &Client,
    holder: Holder,
    seen: &ObjectMeta,
) -> kube::Result<Update> {
    client::delete_unchanged(&api(client, holder, seen.namespace.as_deref()), seen).await?;
    Ok(answered(holder, Row::new(seen, None)))
}

/// This hub's objects of the kind, for a clean-up. There are none where the kind is missing or forbidden.
pub(in crate::sync) async fn ours(
    client: &Client,
    assignment: &Assignment,
    holder: Holder,
) -> kube::Result<Vec<ObjectMeta>> {
    let labelled = ListParams::default().labels(&assignment.hub.selector(Component::Listener));
    match api(client, holder, None).list_metadata(&labelled).await {
        Err(error) if client::is_unavailable(&error) => Ok(Vec::new()),
        listed => Ok(listed?.into_iter().map(|it| it.metadata).filter(client::is_written_by_us).collect()),
    }
}

fn answered(holder: Holder, row: Row<Box<Found>>) -> Update {
    Update::Holder(holder, Seen::Change(Change::Answered(row)))
}
