//! The result of mutating a route: the new route and its host, or a refusal.

use std::fmt::Display;

use super::{PatchText, RouteKind};
use crate::{annotation::MANAGED, host_naming::Host};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the annotation {key} cannot be {value:?}: {remedy}")]
    Annotation { key: &'static str, value: String, remedy: String },
    /// Holds the limit that the route exceeds.
    #[error("{0}; split it, or set {MANAGED} to \"false\"")]
    TooLarge(String),
    #[error(
        "the SamenessPolicy {policy} does not allow managed {kinds} of the namespace {namespace} in this cluster; \
         use a cluster that it selects, or set {MANAGED} to \"false\""
    )]
    Denied { kinds: String, namespace: String, policy: String },
}

impl Refusal {
    pub(crate) fn annotation(route: &impl RouteKind, key: &'static str, remedy: impl Display) -> Self {
        let value = route.annotation(key).unwrap_or_default().chars().take(80).collect();
        Self::Annotation { key, value, remedy: remedy.to_string() }
    }
}

/// The host that a managed route needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub host: Host,
    /// The label in the default zone or the full name that the route chose, or `None` for a derived host.
    pub chosen: Option<String>,
    /// Whether the host needs fleetgate's certificate. False if TLS terminates elsewhere or the user brings a Secret.
    pub certificate: bool,
}

#[derive(Debug)]
pub struct Mutation<K> {
    pub route: K,
    pub claim: Option<Claim>,
    pub warnings: Vec<String>,
}

impl<K: RouteKind> Mutation<K> {
    /// Leaves the route as it is.
    pub fn unchanged(route: &K, warnings: Vec<String>) -> Self {
        Self { route: route.clone(), claim: None, warnings }
    }

    /// The JSON patch from `original` to the result; empty when they are equal.
    pub fn patch(&self, original: &K) -> json_patch::Patch {
        json_patch::Patch(original.patch_to(&self.route))
    }

    pub fn patch_text(&self, original: &K) -> PatchText {
        PatchText(original.patch_to(&self.route))
    }

    /// Leaves the route as it is after all. The mutated copy is freed first, so that there are never two.
    pub fn withdrawn(self, original: &K, warning: String) -> Self {
        drop(self);
        Self::unchanged(original, vec![warning])
    }
}
