//! The `tls` entries in which a user names the managed host's Secret. `mutation::policy` has the same tests in CEL.

use serde_json::Value;

use super::{Ingress, secret_name, shim, tls_hosts};
use crate::{annotation::CUSTOM_HOSTS, route_kind::traffic};

/// Whether the entry lists a custom host and not the managed one, which then needs an entry of its own. An entry with
/// any other name may be ours after another webhook has changed it, and adding one more each time would never end.
pub(super) fn is_for_custom_hosts(ingress: &Ingress, host: &str, entry: &Value) -> bool {
    let is_custom = |listed: &str| {
        traffic::items(ingress, CUSTOM_HOSTS)
            .any(|name| name.trim_end_matches('.').eq_ignore_ascii_case(listed))
    };
    tls_hosts(entry).any(is_custom) && tls_hosts(entry).all(|listed| listed != host)
}

/// Why cert-manager's ingress-shim would keep overwriting the host's Secret, with the remedy.
pub(super) fn shim_conflict(ingress: &Ingress, host: &str) -> Option<String> {
    let annotation = shim::trigger(ingress)?;
    let listed = ingress
        .spec
        .tls
        .iter()
        .filter(|entry| secret_name(entry) == Some(host))
        .flat_map(tls_hosts)
        .next()?;
    Some(format!(
        "because of the annotation {annotation}, cert-manager would overwrite fleetgate's Secret {host}, which the tls \
         entry for {listed} names; remove that entry or its hosts, give it a secretName of your own, or remove the annotation"
    ))
}
