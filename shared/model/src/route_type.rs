//! The kinds of objects that can ask for a host.

use std::fmt;

use kube_core::{ApiResource, GroupVersionKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gateway;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum RouteType {
    #[default]
    Ingress,
    HTTPRoute,
    GRPCRoute,
    TLSRoute,
    Service,
}

impl RouteType {
    pub const ALL: [Self; 5] =
        [Self::Ingress, Self::HTTPRoute, Self::GRPCRoute, Self::TLSRoute, Self::Service];

    pub fn named(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.as_str() == kind)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ingress => "Ingress",
            Self::HTTPRoute => "HTTPRoute",
            Self::GRPCRoute => "GRPCRoute",
            Self::TLSRoute => "TLSRoute",
            Self::Service => "Service",
        }
    }

    /// For messages.
    pub fn plural(self) -> String {
        format!("{self}{}", if self.is_ingress() { "es" } else { "s" })
    }

    pub fn resource(self) -> ApiResource {
        let group = match self {
            Self::Ingress => "networking.k8s.io",
            Self::Service => "",
            Self::HTTPRoute | Self::GRPCRoute | Self::TLSRoute => gateway::GROUP,
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", self.as_str()))
    }

    pub fn is_ingress(&self) -> bool {
        *self == Self::Ingress
    }

    pub fn is_of_gateway_api(self) -> bool {
        !matches!(self, Self::Ingress | Self::Service)
    }

    /// What the kind adds to the hash of a derived host. An HTTPRoute adds nothing, so that it can take over the host
    /// of the Ingress that it replaces.
    pub(crate) fn in_hash(self) -> Option<&'static [u8]> {
        (!matches!(self, Self::Ingress | Self::HTTPRoute)).then(|| self.as_str().as_bytes())
    }
}

impl fmt::Display for RouteType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
