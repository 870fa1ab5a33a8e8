//! Pieces of CEL for the admission policy.

use crate::{
    annotation::{COMPONENT, HOST, MANAGED, MANAGED_HOSTS, ZONE},
    kubernetes::client::FIELD_MANAGER,
    webhook::cel_annotation as annotation,
};

pub(crate) const NEW: &str = "object";
pub(crate) const OLD: &str = "oldObject";

/// Whether an update leaves the route entitled to the host that it has.
pub(crate) fn keeps_its_host() -> String {
    [
        format!("!has({NEW}.metadata.deletionTimestamp)"),
        format!("{} != 'false'", typed(NEW, MANAGED)),
        format!("{} == {}", typed(NEW, HOST), typed(OLD, HOST)),
        format!("{} == {}", typed(NEW, ZONE), typed(OLD, ZONE)),
        format!("{} != 'webhook'", annotation(NEW, COMPONENT)),
        // A clean-up must end, even if the account has lost the right to remove the policy.
        format!("request.?options.?fieldManager.orValue('') != '{FIELD_MANAGER}'"),
    ]
    .join(" && ")
}

/// The patches that name `host` in the annotation of managed hosts, since a replacement comes without annotations.
pub(crate) fn list_as_managed(host: &str) -> String {
    let listed = annotation(NEW, MANAGED_HOSTS);
    let hosts = format!("({listed}.split(',').filter(h, h != '' && h != {host}) + [{host}]).join(',')");
    format!(
        "(has({NEW}.metadata.annotations) ? [] : [{}]) + [{}]",
        add("/metadata/annotations", "{}"),
        add(&pointer(MANAGED_HOSTS), &hosts)
    )
}

pub(crate) fn has_annotation(object: &str, key: &str) -> String {
    format!("{object}.metadata.?annotations[?'{key}'].hasValue()")
}

pub(crate) fn typed(object: &str, key: &str) -> String {
    format!("{}.trim().lowerAscii()", annotation(object, key))
}

pub(crate) fn add(path: &str, value: &str) -> String {
    format!("JSONPatch{{op: 'add', path: '{path}', value: {value}}}")
}

pub(crate) fn pointer(annotation: &str) -> String {
    json_patch::jsonptr::PointerBuf::from_tokens(["metadata", "annotations", annotation]).to_string()
}
