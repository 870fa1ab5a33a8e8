//! What the hub knows of a cluster's Gateways. The webhook has no way to read them, so the sync loop reports them.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{annotation::LISTENERS, route_type::RouteType};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const MAX_GATEWAYS: usize = 100;

/// The Gateways whose owners have opted in, keyed by `namespace/name`.
pub type Gateways = BTreeMap<String, OptIn>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OptIn {
    pub listeners: Mode,
    /// The name of its GatewayClass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// A listener passes TLS through, so the backends of TLSRoutes need their keys in any mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passes_tls_through: bool,
    /// The kinds of routes that the cluster does not serve as v1. One of an older version gets no host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub lacks: Vec<RouteType>,
}

impl From<Mode> for OptIn {
    fn from(listeners: Mode) -> Self {
        Self { listeners, class: None, passes_tls_through: false, lacks: Vec::new() }
    }
}

/// Where the listener for a host is: in a ListenerSet or a Gateway that fleetgate makes, or in the Gateway itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    ListenerSet,
    Gateway,
    External,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the annotation {LISTENERS} must be ListenerSet, Gateway or External")]
pub struct UnknownMode;

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, UnknownMode> {
        let is_named = |mode: &Self| format!("{mode:?}").eq_ignore_ascii_case(text.trim());
        [Self::ListenerSet, Self::Gateway, Self::External].into_iter().find(is_named).ok_or(UnknownMode)
    }
}
