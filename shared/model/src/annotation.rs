//! The annotations that fleetgate reads and writes on a route. docs/ingress.md describes each.

pub const ADDED: &str = "fleetgate.dev/added";
pub const COMPONENT: &str = "mctc-component";
pub const CUSTOM_HOSTS: &str = "fleetgate.dev/custom-hosts";
pub const HEALTH_ENDPOINTS: &str = "fleetgate.dev/health-endpoints";
pub const HEALTH_PATH: &str = "fleetgate.dev/health-path";
pub const HEALTH_PORT: &str = "fleetgate.dev/health-port";
pub const HEALTH_PROTOCOL: &str = "fleetgate.dev/health-protocol";
pub const HOST: &str = "fleetgate.dev/host";
/// On a Gateway.
pub const LISTENERS: &str = "fleetgate.dev/listeners";
pub const MANAGED: &str = "fleetgate.dev/managed";
pub const MANAGED_HOSTS: &str = "kuadrant.io/managed-hosts";
pub const PROTECT: &str = "fleetgate.dev/protect";
pub const SHARED_WITH: &str = "fleetgate.dev/shared-with";
pub const SOURCE_HOST: &str = "fleetgate.dev/source-host";
pub const STANDBY: &str = "fleetgate.dev/standby";
pub const TLS: &str = "fleetgate.dev/tls";
pub const TTL: &str = "fleetgate.dev/ttl";
pub const WEIGHT: &str = "fleetgate.dev/weight";
pub const ZONE: &str = "fleetgate.dev/zone";

/// Followed by an instance's name. Its admission policy leaves this on a route whose host it has carried over.
pub const CARRIED_PREFIX: &str = "carried.fleetgate.dev/";
/// Followed by an instance's name. Its admission policy puts this on the dry run that checks it.
pub const PROBED_PREFIX: &str = "probed.fleetgate.dev/";

/// ingress-nginx's annotation on an Ingress that takes a share of another's traffic.
pub const NGINX_CANARY: &str = "nginx.ingress.kubernetes.io/canary";
/// cert-manager's label on the route that answers an HTTP-01 challenge.
pub const HTTP01_SOLVER: &str = "acme.cert-manager.io/http01-solver";

pub fn carried_key(instance: &str) -> String {
    format!("{CARRIED_PREFIX}{instance}")
}
