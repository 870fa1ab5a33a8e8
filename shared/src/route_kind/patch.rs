//! What the mutations of all kinds use to change a route, and to turn that into a JSON patch.

use std::collections::BTreeSet;

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::added::Added;
use crate::annotation::{ADDED, MANAGED_HOSTS, carried_key};

/// A form that the operations of a JSON patch are built in.
pub trait Operation {
    fn add(path: PointerBuf, value: &impl Serialize) -> Self;
    fn remove(path: PointerBuf) -> Self;
}

impl Operation for PatchOperation {
    fn add(path: PointerBuf, value: &impl Serialize) -> Self {
        Self::Add(AddOperation { path, value: json!(value) })
    }

    fn remove(path: PointerBuf) -> Self {
        Self::Remove(RemoveOperation { path })
    }
}

impl Operation for String {
    fn add(path: PointerBuf, value: &impl Serialize) -> Self {
        // Routes were read from JSON, so they can be written as it.
        let value = serde_json::to_string(value).unwrap_or_default();
        format!(r#"{{"op":"add","path":{},"value":{value}}}"#, json!(path))
    }

    fn remove(path: PointerBuf) -> Self {
        format!(r#"{{"op":"remove","path":{}}}"#, json!(path))
    }
}

/// A JSON patch that is only sent. As text, a large one takes a twentieth of the memory.
#[derive(Debug, Default)]
pub struct PatchText(pub(super) Vec<String>);

impl PatchText {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_json(self) -> String {
        let operations = self.0.join(",");
        drop(self);
        ["[", &operations, "]"].concat()
    }
}

pub(crate) fn operation<T: Default + PartialEq + Serialize, O: Operation>(
    path: [&str; 2],
    before: &T,
    after: &T,
) -> Option<O> {
    let path = PointerBuf::from_tokens(path);
    (before != after).then(|| if *after == T::default() { O::remove(path) } else { O::add(path, after) })
}

/// Replaces the entry at `old` with `new`. An unchanged entry keeps its position, or two instances would keep
/// reordering each other's entries. A carried one does not, since two instances' policies run in any order.
pub(crate) fn exchange<T: PartialEq>(
    list: &mut Vec<T>,
    old: Option<usize>,
    new: Option<T>,
    was_carried: bool,
) {
    if let Some(position) = old {
        if !was_carried && list.get(position) == new.as_ref() {
            return;
        }
        list.remove(position);
    }
    list.extend(new);
}

/// Writes the annotations that every mutation ends with.
pub(crate) fn annotate_added<'a>(
    route: &mut impl ResourceExt,
    instance: &str,
    hosts: impl Iterator<Item = &'a str>,
    added: &Added,
) {
    annotate(route, MANAGED_HOSTS, Vec::from_iter(BTreeSet::from_iter(hosts)).join(","));
    annotate(route, ADDED, added.annotation());
    annotate(route, &carried_key(instance), String::new());
}

/// An empty value removes the annotation.
fn annotate(route: &mut impl ResourceExt, key: &str, value: String) {
    if !value.is_empty() {
        route.annotations_mut().insert(key.to_owned(), value);
    } else if let Some(annotations) = &mut route.meta_mut().annotations {
        annotations.remove(key);
    }
}
