//! When cert-manager's ingress-shim issues for every `tls` entry of an Ingress that has hosts.

use super::Ingress;
use crate::{
    route_kind::{RouteKind, cel::has_annotation},
    webhook::cel_annotation,
};

/// These switch it on whatever their value.
const ISSUERS: [&str; 2] = ["cert-manager.io/issuer", "cert-manager.io/cluster-issuer"];
const TLS_ACME: &str = "kubernetes.io/tls-acme";
/// What Go reads as true.
const TRUE: [&str; 6] = ["1", "t", "T", "true", "True", "TRUE"];

/// The annotation that switches it on.
pub(super) fn trigger(ingress: &Ingress) -> Option<&'static str> {
    let issuer = ISSUERS.into_iter().find(|key| ingress.annotation(key).is_some());
    issuer.or_else(|| ingress.annotation(TLS_ACME).filter(|value| TRUE.contains(value)).map(|_| TLS_ACME))
}

/// The same test in CEL.
pub(super) fn is_on(object: &str) -> String {
    let issuers = ISSUERS.map(|key| has_annotation(object, key)).join(" || ");
    format!("({issuers} || {} in {TRUE:?})", cel_annotation(object, TLS_ACME))
}
