//! One cluster's objects, and the history that its watches read.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use crate::{refusal::Refusal, target::Target};

/// One version of an object. It is kept as text, which is what readers need and a tenth of the size.
pub(crate) struct Version {
    pub(crate) number: u64,
    /// The fields that selectors read.
    pub(crate) head: Value,
    pub(crate) text: String,
}

/// Every change to one kind, in order, with the type of its watch event. A run is too short to need compaction.
pub(crate) type History = Vec<(&'static str, Arc<Version>)>;

#[derive(Default)]
struct Collection {
    /// By namespace and name.
    objects: BTreeMap<(String, String), Arc<Version>>,
    history: watch::Sender<History>,
}

pub(crate) struct Store {
    /// Makes its UIDs differ from every other cluster's.
    id: u32,
    revision: u64,
    collections: HashMap<&'static str, Collection>,
}

impl Store {
    pub(crate) fn new(id: u32) -> Self {
        // The hub counts on no object having the version 1.
        Self { id, revision: 1, collections: HashMap::new() }
    }

    fn collection(&mut self, target: &Target) -> &mut Collection {
        self.collections.entry(target.resource.plural).or_default()
    }

    pub(crate) fn get(&mut self, target: &Target) -> Option<Value> {
        serde_json::from_str(&self.collection(target).objects.get(&key(target))?.text).ok()
    }

    /// The selected objects, and the version of the list.
    pub(crate) fn list(&mut self, target: &Target) -> (Vec<Arc<Version>>, u64) {
        let selected = self.collection(target).objects.values().filter(|it| target.selects(&it.head));
        (selected.cloned().collect(), self.revision)
    }

    pub(crate) fn history(&mut self, target: &Target) -> watch::Receiver<History> {
        self.collection(target).history.subscribe()
    }

    /// Stores the object in place of `former`, or fails if that is no longer what is stored.
    pub(crate) fn put(
        &mut self,
        target: &Target,
        mut object: Value,
        former: Option<&Value>,
    ) -> Result<Value, Refusal> {
        let stored = self.collection(target).objects.get(&key(target)).map(|it| it.number.to_string());
        if stored.as_deref() != former.and_then(|it| it["metadata"]["resourceVersion"].as_str()) {
            return Err(conflict(target));
        }
        let now = format!("{:.0}", Timestamp::now());
        let new = json!({"metadata": {
            "uid": format!("{:08x}-0000-4000-8000-{:012x}", self.id, self.revision),
            "creationTimestamp": now,
            "generation": 1,
        }});
        for field in ["uid", "creationTimestamp", "generation", "resourceVersion", "managedFields"] {
            object["metadata"][field] = former.unwrap_or(&new)["metadata"][field].clone();
        }
        if target.is_dry_run() || former == Some(&object) {
            return Ok(object);
        }
        if former.is_some_and(|former| former["spec"] != object["spec"]) {
            object["metadata"]["generation"] =
                (object["metadata"]["generation"].as_u64().unwrap_or(0) + 1).into();
        }
        note_manager(target, &mut object, &now);
        self.record(target, if former.is_some() { "MODIFIED" } else { "ADDED" }, &mut object);
        Ok(object)
    }

    pub(crate) fn delete(&mut self, target: &Target, preconditions: &Value) -> Result<Value, Refusal> {
        let mut object = self.get(target).ok_or_else(|| Refusal::not_found(&target.name))?;
        let mut required = preconditions.as_object().into_iter().flatten();
        if required.any(|(field, value)| !value.is_null() && object["metadata"][field] != *value) {
            return Err(conflict(target));
        }
        self.record(target, "DELETED", &mut object);
        self.collection(target).objects.remove(&key(target));
        Ok(object)
    }

    fn record(&mut self, target: &Target, event: &'static str, object: &mut Value) {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let head = json!({
            "metadata": {"namespace": target.namespace, "name": target.name, "labels": object["metadata"]["labels"]},
            "status": {"phase": object["status"]["phase"]},
        });
        let version = Arc::new(Version { number: self.revision, head, text: object.to_string() });
        let collection = self.collection(target);
        collection.objects.insert(key(target), Arc::clone(&version));
        collection.history.send_modify(|history| history.push((event, version)));
    }
}

fn key(target: &Target) -> (String, String) {
    (target.namespace.clone(), target.name.clone())
}

pub(crate) fn conflict(target: &Target) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, "Conflict", format!("{} has been modified", target.name))
}

/// Gives the writer every field that it wrote. Nothing is merged by it, but the hub parses `managedFields` in each
/// object, and reads there whether a key is its own.
fn note_manager(target: &Target, object: &mut Value, now: &str) {
    let manager = Some(target.parameter("fieldManager")).filter(|it| !it.is_empty()).unwrap_or("unknown");
    let metadata =
        json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    let mut written = if target.is_status { json!({"status": object["status"]}) } else { object.clone() };
    written["metadata"] = if target.is_status { Value::Null } else { metadata };
    let entry = json!({
        "manager": manager,
        "operation": "Update",
        "apiVersion": target.resource.api_version,
        "time": now,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields(&written),
        "subresource": target.is_status.then_some("status"),
    });
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others = entries.filter(|it| it["manager"] != manager || it["subresource"] != entry["subresource"]);
    object["metadata"]["managedFields"] = others.chain([&entry]).cloned().collect();
}

fn fields(value: &Value) -> Value {
    let set = value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    set.map(|(name, value)| (format!("f:{name}"), fields(value))).collect::<Map<_, _>>().into()
}
