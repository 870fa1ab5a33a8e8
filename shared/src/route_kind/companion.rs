//! A companion is a second object beside a route, which some controllers need to serve the host with its key.

use serde_json::Value;

/// The companion that a route would get if its controller needs one.
pub struct Companion {
    pub(crate) wanted: Wanted,
    pub(crate) manifest: Value,
}

#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) name: String,
    /// What [`Found::revision`] is for a companion that is up to date.
    pub(crate) revision: String,
    /// The route's class.
    pub(crate) class: Option<String>,
}

/// A companion in the cluster.
#[derive(Debug)]
pub struct Found {
    pub(crate) revision: String,
    /// Whether it has a rule and TLS for a host. False if someone edited either away.
    pub(crate) serves: bool,
    pub(crate) addresses: Vec<String>,
}

/// What a route's controller needs to serve the host with its certificate.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Need {
    Nothing,
    /// A companion, which the controller merges with the route.
    Companion,
    /// A companion, to which the controller may give a load balancer, and so an address, of its own.
    CompanionWithAddress,
    /// A companion would not help. Holds the cause and the remedy.
    Impossible(String),
}
