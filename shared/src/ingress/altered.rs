//! Recognises the `tls` entry that fleetgate added after a later webhook or policy has changed it.

use kube::ResourceExt;
use serde_json::Value;

use super::{Ingress, secret_name, tls_hosts};
use crate::{annotation::CUSTOM_HOSTS, route_kind::RouteKind};

/// Whether `entry` can only be ours for `host`, changed. The caller knows that ours is no longer there as it was added.
pub(super) fn is_our_entry(ingress: &Ingress, host: &str, entry: &Value) -> bool {
    let is_for_host =
        secret_name(entry) == Some(host) || tls_hosts(entry).any(|listed| listed.contains(host));
    tls_hosts(entry).count() <= 1
        && (misnames(ingress, host, entry) || (is_for_host && has_no_tls_of_users(ingress)))
}

pub(super) fn tls_problem(ingress: &Ingress, host: &str) -> Option<String> {
    let mut entries = ingress.spec.tls.iter().filter(|entry| secret_name(entry) == Some(host));
    let listed = tls_hosts(entries.clone().next()?).next()?;
    entries.all(|entry| misnames(ingress, host, entry)).then(|| {
        format!(
            "its tls entry names {listed} in place of {host}; correct the entry, or make the admission webhook or \
             policy that changes it leave it alone"
        )
    })
}

/// Whether the entry has the host's Secret, and only names that its certificate is not for. A user may well use that
/// Secret for other names, so theirs counts only if it has the host with something added.
fn misnames(ingress: &Ingress, host: &str, entry: &Value) -> bool {
    let custom_hosts = ingress.annotation(CUSTOM_HOSTS).unwrap_or_default().to_ascii_lowercase();
    let is_wrong = |listed: &str| {
        listed != host
            && !custom_hosts.contains(listed)
            && (listed.contains(host) || has_no_tls_of_users(ingress))
    };
    secret_name(entry) == Some(host) && tls_hosts(entry).next().is_some() && tls_hosts(entry).all(is_wrong)
}

/// Whether no user has written `tls`. Whoever does becomes its field manager, while what admission adds has no manager.
fn has_no_tls_of_users(ingress: &Ingress) -> bool {
    let mut fields = ingress.managed_fields().iter().flat_map(|entry| &entry.fields_v1).peekable();
    fields.peek().is_some() && fields.all(|fields| fields.0["f:spec"].get("f:tls").is_none())
}
