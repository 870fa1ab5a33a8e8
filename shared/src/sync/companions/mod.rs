//! Keeps a companion beside each Ingress whose controller needs one.

mod diff;

use kube::{
    Client,
    api::{ObjectMeta, Patch},
};
use serde_json::json;

use super::{ActionError, Assignment};
use crate::{
    host_naming::Host,
    ingress::Ingress,
    kubernetes::client,
    ownership::Component,
    route_kind::{RouteKind, companion::Companion},
};

pub(super) async fn write(
    client: &Client,
    assignment: &Assignment,
    source: &ObjectMeta,
    host: &Host,
) -> Result<Ingress, ActionError> {
    let api = client::api_beside::<Ingress>(client, source);
    let source = api.get(source.name.as_deref().unwrap_or_default()).await?;
    let companion = source.companion(&assignment.scope, host).filter(|_| source.has_rule_for(host.as_str()));
    let Companion { wanted, mut manifest } = companion.ok_or(ActionError::Transient)?;
    let found = api.get_metadata_opt(&wanted.name).await?.map(|found| found.metadata);
    if found.as_ref().is_some_and(|found| !assignment.hub.owns(found)) {
        return Err(ActionError::Foreign);
    }
    client::require_unchanged(&mut manifest, found.as_ref());
    manifest["metadata"]["labels"] =
        json!(assignment.hub.component_metadata(Component::Companion, &wanted.name).labels);
    let params = client::apply();
    let stored = api.patch(&wanted.name, &params, &Patch::Apply(&manifest)).await?;
    if !assignment.hub.owns_component(Component::Companion, &stored.metadata)
        || stored.read_companion().is_none_or(|found| found.revision != wanted.revision)
    {
        return Err(ActionError::changed_as_written());
    }
    Ok(stored)
}

pub(super) async fn remove(client: &Client, companion: &ObjectMeta) -> kube::Result<()> {
    client::delete_seen::<Ingress>(client, companion).await
}
