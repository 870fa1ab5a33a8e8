//! The annotation `fleetgate.dev/added`: `instance=digest,digest;other=digest`.
//!
//! An entry is recognised by its digest and not by its host, so that a user's own rule for the host
//! is never overwritten, and the rule of an Ingress exported under a new name is still stripped.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

use crate::digest;

/// What an added entry was made from. It is part of the digest, because a rule stops being ours when its
/// source is gone.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    SourceHost,
    DefaultBackend,
    Tls,
    /// An entry of a Gateway API route's `hostnames`.
    Hostname,
    /// Such a route's entry in the annotation of managed hosts, which may be all that shows its host.
    Annotated,
}

impl Origin {
    pub(crate) fn digest(self, entry: &Value) -> String {
        let tag: &[u8] = match self {
            Self::SourceHost => b"rule",
            Self::DefaultBackend => b"default",
            Self::Tls => b"tls",
            Self::Hostname => b"hostname",
            Self::Annotated => b"annotated",
        };
        // A rule may have thousands of paths, so it is copied only if it has to be.
        let mut canonical = Cow::Borrowed(entry);
        if !is_sorted(entry) {
            canonical.to_mut().sort_all_objects();
        }
        digest::of(&[tag, canonical.to_string().as_bytes()])
    }
}

/// Always so, unless some dependency turns on serde_json's `preserve_order`.
fn is_sorted(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.keys().is_sorted() && fields.values().all(is_sorted),
        Value::Array(items) => items.iter().all(is_sorted),
        _ => true,
    }
}

#[derive(Default)]
pub(crate) struct Added(BTreeMap<String, Vec<String>>);

impl Added {
    pub(crate) fn parse(annotation: Option<&str>) -> Self {
        let instances = annotation.unwrap_or_default().split(';').filter_map(|part| part.split_once('='));
        let split = |digests: &str| digests.split(',').map(|digest| digest.trim().to_owned()).collect();
        Self(instances.map(|(instance, digests)| (instance.trim().to_owned(), split(digests))).collect())
    }

    /// Splits off what `instance` added.
    pub(crate) fn take(&mut self, instance: &str) -> Self {
        Self(self.0.remove_entry(instance).into_iter().collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    pub(crate) fn lists(&self, origin: Origin, entry: &Value) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let digest = origin.digest(entry);
        self.0.values().any(|digests| digests.contains(&digest))
    }

    pub(crate) fn record(&mut self, instance: &str, origin: Origin, entry: &Value) {
        self.0.entry(instance.to_owned()).or_default().push(origin.digest(entry));
    }

    pub(crate) fn annotation(&self) -> String {
        let parts = self.0.iter().map(|(instance, digests)| format!("{instance}={}", digests.join(",")));
        parts.collect::<Vec<_>>().join(";")
    }
}
