//! Adoption: mutates a stored route that the webhook missed.

use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use kube::{
    Client, ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde_json::json;

use super::{ActionError, Assignment, managers, observed_route::ObservedRoute, webhooks::receipt};
use crate::{
    kubernetes::{client, table::Row},
    route_kind::{Mutation, RouteKind},
    route_type::RouteType,
    scope::Coverage,
};

/// If an earlier attempt `has_failed`, the route is written only once a dry run has shown that this would help.
pub(super) async fn adopt<K: RouteKind>(
    client: &Client,
    assignment: &Assignment,
    kind: RouteType,
    seen: &ObjectMeta,
    has_failed: bool,
) -> Result<Row<Box<ObservedRoute>>, ActionError> {
    let (api, scope) = (K::api(client, kind, seen.namespace.as_deref()), &assignment.scope);
    let name = seen.name.as_deref().unwrap_or_default();
    let is_patched_by_webhook = matches!(scope.coverage, Coverage::Workloads { .. });
    if has_failed && is_patched_by_webhook {
        let dry_run = receipt::patch::<K>(client, assignment, kind, seen).await;
        if ObservedRoute::of(assignment, &dry_run.outcome?).is_some_and(|observed| observed.stale) {
            return Err(if dry_run.was_mutated { ActionError::Undone } else { ActionError::Unmutated });
        }
    }
    let stored = match scope.coverage {
        // An empty patch runs the webhook and takes no field from the user's server-side apply.
        Coverage::Workloads { .. } => api.patch(name, &client::patch(), &Patch::Merge(json!({}))).await?,
        Coverage::HubIngress { .. } => {
            let route = api.get(name).await?;
            let mutation =
                route.mutate(scope).map_err(|refusal| ActionError::Refused(refusal.to_string()))?;
            patch_directly(client, &route, &mutation).await?
        }
    };
    match ObservedRoute::of(assignment, &stored) {
        Some(observed) if observed.stale && is_patched_by_webhook => Err(ActionError::Unmutated),
        Some(observed) if observed.stale => Err(ActionError::Undone),
        observed => Ok(Row::new(stored.meta(), observed)),
    }
}

/// Writes a mutation without the webhook, then hands the fields back to their former managers.
/// The lists that fleetgate adds to are atomic: if we kept them, the user's next server-side apply would conflict.
pub(super) async fn patch_directly<K: RouteKind>(
    client: &Client,
    route: &K,
    mutation: &Mutation<K>,
) -> kube::Result<K> {
    let api = K::api(client, route.route_type(), route.meta().namespace.as_deref());
    let name = route.name_any();
    let mut patch = mutation.patch(route);
    patch.0.push(PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(["metadata", "resourceVersion"]),
        value: json!(route.meta().resource_version),
    }));
    let patched = api.patch(&name, &client::patch(), &Patch::<()>::Json(patch)).await?;
    managers::hand_back(&api, route.managed_fields(), patched).await
}
