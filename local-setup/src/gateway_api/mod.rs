//! Gateway API in a fleet: its kinds, and a stand-in for a controller that has ListenerSets.

mod attachment;
mod crds;
mod played;

use anyhow::Result;
pub use played::PlayedController;
use serde_json::json;

use crate::{
    Cluster,
    cluster::Identity,
    resource::{Resource, SECRETS},
};

pub const GROUP: &str = "gateway.networking.k8s.io";
const V1: &str = "gateway.networking.k8s.io/v1";

pub const GATEWAY_CLASSES: Resource = Resource::new(V1, "GatewayClass", "gatewayclasses");
pub const GATEWAYS: Resource = Resource::new(V1, "Gateway", "gateways");
pub const LISTENER_SETS: Resource = Resource::new(V1, "ListenerSet", "listenersets");
pub const HTTP_ROUTES: Resource = Resource::new(V1, "HTTPRoute", "httproutes");
pub const GRPC_ROUTES: Resource = Resource::new(V1, "GRPCRoute", "grpcroutes");
pub const TLS_ROUTES: Resource = Resource::new(V1, "TLSRoute", "tlsroutes");

pub const ROUTE_KINDS: [Resource; 3] = [HTTP_ROUTES, GRPC_ROUTES, TLS_ROUTES];
/// Every kind that the hub looks at.
pub const KINDS: [Resource; 6] =
    [HTTP_ROUTES, GRPC_ROUTES, TLS_ROUTES, LISTENER_SETS, GATEWAYS, GATEWAY_CLASSES];

impl Cluster {
    /// Creates or replaces a Secret that a Gateway's own listener can name.
    pub async fn store_certificate(&self, namespace: &str, name: &str, identity: &Identity) -> Result<()> {
        let data = json!({"tls.crt": identity.certificate, "tls.key": identity.key});
        let secret = json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "stringData": data});
        self.objects(SECRETS, namespace).apply(&secret).await.map(drop)
    }

    pub(crate) async fn add_gateway_class(&self, name: &str, controller: &str) -> Result<()> {
        let class = json!({"metadata": {"name": name}, "spec": {"controllerName": controller}});
        self.objects(GATEWAY_CLASSES, "").apply(&class).await.map(drop)
    }
}
