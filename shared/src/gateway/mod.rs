//! All that is particular to Gateway API. These are the few fields that fleetgate reads, since the CRDs are the cluster's.
//!
//! ```text
//! route ─ parentRef ─► the user's Gateway      it has opted in, and is never written
//!    └─── parentRef ─► ListenerSet or Gateway  ours, beside the route, with the host and its key
//! ```

pub(crate) mod attachment;
pub(crate) mod conditions;
pub mod listeners;
mod mutation;
pub(crate) mod own;
pub mod policy;
pub mod route;

use kube::api::{ApiResource, GroupVersionKind};
pub use model::gateway::{GROUP, Gateways, MAX_GATEWAYS, Mode, OptIn};

pub(crate) fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind))
}

/// Whether a hostname of Gateway API matches `name`. A wildcard stands for any number of labels.
pub(crate) fn covers(hostname: &str, name: &str) -> bool {
    hostname.strip_prefix('*').map_or(hostname == name, |parent| name.ends_with(parent))
}
