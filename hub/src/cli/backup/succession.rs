//! What makes a restored hub the successor of the one that was backed up.

use fleetgate_shared::api::WorkloadCluster;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::Backup;
use crate::{cli::output::some_of, store::identity::Identity};

/// The time is part of it, so that restoring one backup twice gives the later hub the higher epoch.
pub(super) fn next_epoch<'a>(known: impl Iterator<Item = &'a Identity>, now: Timestamp) -> u64 {
    let after_known = known.filter_map(|identity| Some(identity.epoch.as_ref()?.number.saturating_add(1)));
    after_known.fold(now.as_second().unsigned_abs(), u64::max)
}

/// Moves the backup to `namespace`, and marks each cluster's routes as those of a backup.
pub fn prepare(backup: &mut Backup, namespace: &str, now: Timestamp) {
    let former = backup.namespace.as_str();
    let all = (backup.secrets.iter_mut().map(Resource::meta_mut))
        .chain(backup.config_maps.iter_mut().map(Resource::meta_mut))
        .chain(backup.resources.iter_mut().map(Resource::meta_mut));
    all.filter(|it| it.namespace.as_deref() == Some(former))
        .for_each(|it| it.namespace = Some(namespace.into()));
    for text in backup.config_maps.iter_mut().flat_map(|it| &mut it.data).flat_map(|data| data.values_mut()) {
        move_stored_flag(text, former, namespace);
    }
    let clusters =
        backup.resources.iter_mut().filter(|it| it.types.iter().any(|it| it.kind == "WorkloadCluster"));
    for status in clusters.filter_map(|cluster| cluster.data.get_mut("status")?.as_object_mut()) {
        status.insert("restoredAt".into(), json!(Time(now)));
        let secret =
            status.get("secret").and_then(|path| path.as_str()?.strip_prefix(former)?.strip_prefix('/'));
        if let Some(path) = secret.map(|name| format!("{namespace}/{name}")) {
            status.insert("secret".into(), path.into());
        }
    }
}

/// `--cluster-namespaces` is stored in the profile and in the ledger of removals. If it kept the former namespace, the
/// hub would take the new one for a narrower flag, and wait for `fleetgate confirm`.
fn move_stored_flag(text: &mut String, former: &str, namespace: &str) {
    let Ok(mut stored) = serde_json::from_str::<Value>(text) else { return };
    for place in ["/clusterNamespaces", "/flags/clusterNamespaces"] {
        let mut listed = stored.pointer_mut(place).and_then(Value::as_array_mut).into_iter().flatten();
        if let Some(entry) = listed.find(|entry| *entry == former) {
            *entry = namespace.into();
            *text = stored.to_string();
        }
    }
}

/// The object's status for a copy at another generation. A halted rollout, for one, resumes when the generation changes.
pub(super) fn status_at(object: &DynamicObject, generation: Option<i64>) -> Value {
    let mut status = object.data["status"].clone();
    for field in ["/observedGeneration", "/halt/generation"] {
        if let Some(seen) = status.pointer_mut(field) {
            *seen = json!(generation.filter(|_| seen.as_i64() == object.metadata.generation).unwrap_or(0));
        }
    }
    status
}

/// Names the clusters that have not reported since the restore.
pub(crate) fn awaited(clusters: &[WorkloadCluster]) -> Option<String> {
    let names: Vec<String> =
        clusters.iter().filter(|it| it.awaited_since().is_some()).map(ResourceExt::name_any).collect();
    (!names.is_empty()).then(|| format!("the hub was restored, and has yet to hear from {}", some_of(&names)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_halted_rollout_stays_halted_and_one_that_was_edited_since_does_not() {
        for (halted_at, expected) in [(7, 1), (6, 0)] {
            let status = json!({"observedGeneration": halted_at, "halt": {"generation": halted_at}});
            let object = json!({"metadata": {"generation": 7}, "status": status});
            let status = status_at(&serde_json::from_value(object).unwrap(), Some(1));
            assert_eq!(status, json!({"observedGeneration": expected, "halt": {"generation": expected}}));
        }
    }
}
