//! Hands the fields that fleetgate has patched back to the managers that they had before.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde_json::json;

use crate::{kubernetes::client, route_kind::RouteKind, scheduling::Backoff};

/// No later diff repeats the hand-back once the patch has succeeded, so this write is tried for longer than others.
const ATTEMPTS: usize = 8;

pub(super) async fn hand_back<K: RouteKind>(
    api: &Api<K>,
    former: &[ManagedFieldsEntry],
    patched: K,
) -> kube::Result<K> {
    if former.is_empty() {
        return Ok(patched);
    }
    let name = patched.name_any();
    let write = async |current: &K| {
        let managers = restored(former, patched.meta(), current.meta());
        let metadata = json!({"managedFields": managers, "resourceVersion": current.resource_version()});
        api.patch(&name, &client::patch(), &Patch::Merge(json!({"metadata": metadata}))).await
    };
    let (mut written, mut backoff) = (write(&patched).await, Backoff::default());
    for _ in 1..ATTEMPTS {
        match &written {
            Err(error) if client::is_conflict(error) => {}
            Err(error) if matches!(client::status_code(error), Some(429 | 500..)) => backoff.wait().await,
            _ => break,
        }
        written = match api.get(&name).await {
            Ok(current) if current.uid() == patched.uid() => write(&current).await,
            other => other,
        };
    }
    written
}

/// The `former` entries, but for those that someone has changed since our patch.
fn restored(
    former: &[ManagedFieldsEntry],
    patched: &ObjectMeta,
    current: &ObjectMeta,
) -> Vec<ManagedFieldsEntry> {
    fn find<'a>(object: &'a ObjectMeta, like: &ManagedFieldsEntry) -> Option<&'a ManagedFieldsEntry> {
        object.managed_fields.iter().flatten().find(|entry| is_same_manager(entry, like))
    }
    // After an edit of the spec, its fields belong to whoever made that.
    let is_untouched = |entry: &&ManagedFieldsEntry| {
        patched.generation == current.generation && find(patched, entry) == find(current, entry)
    };
    let mut entries: Vec<ManagedFieldsEntry> = former.iter().filter(is_untouched).cloned().collect();
    for entry in current.managed_fields.iter().flatten() {
        if !client::is_our_manager(entry) && !entries.iter().any(|kept| is_same_manager(kept, entry)) {
            entries.push(entry.clone());
        }
    }
    // The API server ignores an empty list. A list of one empty entry clears the managers.
    if entries.is_empty() { vec![ManagedFieldsEntry::default()] } else { entries }
}

fn is_same_manager(one: &ManagedFieldsEntry, other: &ManagedFieldsEntry) -> bool {
    (&one.manager, &one.operation, &one.subresource) == (&other.manager, &other.operation, &other.subresource)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(managers: &[(&str, &str)]) -> Vec<ManagedFieldsEntry> {
        let entries =
            managers.iter().map(|(manager, field)| json!({"manager": manager, "fieldsV1": {*field: {}}}));
        serde_json::from_value(entries.collect()).unwrap()
    }

    fn object(generation: i64, managers: &[(&str, &str)]) -> ObjectMeta {
        ObjectMeta {
            generation: Some(generation),
            managed_fields: Some(entries(managers)),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn what_others_have_written_since_the_patch_keeps_its_managers() {
        let former = entries(&[("helm", "rules"), ("controller", "old")]);
        let patched = object(2, &[("fleetgate", "rules"), ("controller", "old")]);
        assert_eq!(restored(&former, &patched, &patched), former);

        let labelled = object(2, &[("fleetgate", "rules"), ("controller", "new"), ("kubectl", "label")]);
        let expected = entries(&[("helm", "rules"), ("controller", "new"), ("kubectl", "label")]);
        assert_eq!(restored(&former, &patched, &labelled), expected);

        let edited = object(3, &[("fleetgate", "tls"), ("controller", "old"), ("kubectl", "rules")]);
        assert_eq!(
            restored(&former, &patched, &edited),
            entries(&[("controller", "old"), ("kubectl", "rules")])
        );
    }
}
