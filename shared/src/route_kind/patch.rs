//! What the mutations of all kinds use to change a route, and to turn that into a JSON patch.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

pub(crate) fn operation<T: Default + PartialEq + Serialize>(
    path: [&str; 2],
    before: &T,
    after: &T,
) -> Option<PatchOperation> {
    let path = PointerBuf::from_tokens(path);
    if before == after {
        None
    } else if *after == T::default() {
        Some(PatchOperation::Remove(RemoveOperation { path }))
    } else {
        Some(PatchOperation::Add(AddOperation { path, value: json!(after) }))
    }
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

/// An empty value removes the annotation.
pub(crate) fn annotate(route: &mut impl ResourceExt, key: &str, value: String) {
    if !value.is_empty() {
        route.annotations_mut().insert(key.to_owned(), value);
    } else if let Some(annotations) = &mut route.meta_mut().annotations {
        annotations.remove(key);
    }
}
