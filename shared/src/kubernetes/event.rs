//! Writes Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, ObjectMeta},
};

use super::client;
use crate::digest;

pub fn about<K: Resource<DynamicType = ()>>(object: &ObjectMeta) -> ObjectReference {
    about_one_of(ApiResource::erase::<K>(&()), object)
}

pub(crate) fn about_one_of(resource: ApiResource, object: &ObjectMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        name: object.name.clone(),
        namespace: object.namespace.clone(),
        uid: object.uid.clone(),
        ..ObjectReference::default()
    }
}

pub async fn warn(client: &Client, object: ObjectReference, reason: &str, message: &str) -> kube::Result<()> {
    say_once(client, &event("Warning", object, reason, message, "")).await
}

/// Writes a Normal Event, unless the same one exists already.
pub(crate) async fn inform(
    client: &Client,
    object: ObjectReference,
    reason: &str,
    message: &str,
) -> kube::Result<()> {
    say_once(client, &event("Normal", object, reason, message, "")).await
}

/// Writes a Normal Event about a change that has just happened, even if the same message was written before.
pub(crate) async fn announce(
    client: &Client,
    object: ObjectReference,
    reason: &str,
    message: &str,
) -> kube::Result<()> {
    let event = event("Normal", object, reason, message, &Timestamp::now().to_string());
    api(client, &event).create(&client::post(), &event).await.map(drop)
}

/// Creates the Event unless it exists. Its name is a digest of its content, so a restart or another replica
/// writes no duplicate.
async fn say_once(client: &Client, event: &Event) -> kube::Result<()> {
    let api = api(client, event);
    if api.get_metadata_opt(&event.name_any()).await?.is_none() {
        api.create(&client::post(), event).await?;
    }
    Ok(())
}

fn api(client: &Client, event: &Event) -> Api<Event> {
    Api::namespaced(client.clone(), event.involved_object.namespace.as_deref().unwrap_or("default"))
}

fn event(kind: &str, object: ObjectReference, reason: &str, message: &str, occasion: &str) -> Event {
    let parts = [object.uid.as_deref().unwrap_or_default(), reason, message, occasion];
    let name = format!("fleetgate.{}", digest::of(&parts.map(str::as_bytes)));
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: object,
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        message: Some(message.into()),
        source: Some(EventSource { component: Some(client::FIELD_MANAGER.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
