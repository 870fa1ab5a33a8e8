//! The trait through which the webhook and the sync loop handle a route, which is any object that asks for a
//! host. Each kind of route is implemented in a folder beside this one, such as `ingress`.

pub(crate) mod backends;
pub mod companion;
pub mod held;
mod mutation;
pub mod steering;
pub(crate) mod traffic;

use std::collections::BTreeSet;

use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde_json::Value;

use self::companion::{Companion, Found, Need};
pub use self::mutation::{Claim, Mutation, Refusal};
use crate::{
    annotation::{COMPONENT, MANAGED_HOSTS},
    host_naming::{Host, Zone},
    kubernetes::watch::Watched,
    protocol::Assignment,
    scope::Scope,
};

pub trait RouteKind: Watched + Resource<Scope = NamespaceResourceScope> + Sync {
    /// The cluster-wide kind that says which controller serves a route.
    type Class: Watched + Sync;

    /// The kind's plural for messages, such as "Ingresses".
    const PLURAL: &str;
    /// The message that says what does not work while the account may not watch [`Self::Class`].
    const WITHOUT_CLASSES: &str;
    /// The message that a command prints for a route that may need a companion, when it cannot list the classes.
    const UNKNOWN_CONTROLLER: &str;

    /// Gives the route its managed host, or takes back what was added if it is no longer managed.
    fn mutate(&self, scope: &Scope) -> Result<Mutation<Self>, Refusal>;

    /// Removes what fleetgate added to the route, even if its annotations ask for a host.
    fn strip(&self, scope: &Scope) -> Mutation<Self>;

    /// The JSON patch from this route to a mutated copy of it.
    fn patch_to(&self, mutated: &Self) -> json_patch::Patch;

    /// Every host and wildcard that the route names, in a rule or for TLS.
    fn names(&self) -> BTreeSet<&str>;

    /// The hosts and wildcards that the route has rules for.
    fn rule_hosts(&self) -> impl Iterator<Item = &str>;

    /// The names of the Services that requests for `host` go to. `None` is a backend of another sort.
    fn backends(&self, host: &str) -> Vec<Option<&str>>;

    /// The name of the route's [`Self::Class`].
    fn class(&self) -> Option<&str>;

    fn has_tls(&self) -> bool;

    fn uses_secret(&self, name: &str) -> bool;

    /// Why the route does not serve `host` with the Secret of that name, although it uses that Secret.
    fn tls_problem(&self, host: &str) -> Option<String>;

    /// Why another controller would overwrite the Secret named `host`, because of what the route says.
    fn key_conflict(&self, _host: &str) -> Option<String> {
        None
    }

    /// What the route's rules for `host` match, in a form that is only compared.
    fn paths_of(&self, host: &str) -> Vec<String>;

    /// Whether the route takes requests for hosts that it does not name.
    fn matches_any_host(&self) -> bool;

    /// The IP addresses and names of the route's load balancers, sorted.
    fn addresses(&self) -> Vec<String>;

    /// A `spec` that gets a host. A dry run with it tests the webhook.
    fn probe_spec() -> Value;

    /// The `spec` of the MutatingAdmissionPolicy that keeps a route's host through an update while the hub is down.
    fn admission_policy(assignment: &Assignment) -> Value;

    /// The companion that some controllers would need to serve `host` with fleetgate's key.
    fn companion(&self, zone: &Zone, host: &Host) -> Option<Companion>;

    /// Reads an object that is one of our companions.
    fn read_companion(&self) -> Found;

    /// Whether the controller of `class` needs a companion, in a cluster with these `classes`.
    fn companion_need(classes: &[&Self::Class], class: Option<&str>) -> Need;

    /// Those of a cluster's `classes` that a cloud's load balancer serves, as in [`Scope::cloud_classes`].
    fn cloud_classes(classes: &[&Self::Class]) -> BTreeSet<String>;

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether this is the route in front of a hub's webhook.
    fn fronts_a_hub(&self) -> bool {
        self.annotation(COMPONENT) == Some("webhook")
    }

    fn has_rule_for(&self, host: &str) -> bool {
        self.rule_hosts().any(|ruled| ruled == host)
    }

    /// The hosts that the route is annotated with, by any hub.
    fn managed_hosts(&self) -> impl Iterator<Item = &str> {
        let listed = self.annotation(MANAGED_HOSTS).unwrap_or_default();
        listed.split(',').map(str::trim).filter(|host| !host.is_empty())
    }

    /// Whether the route is annotated with a host in the zone, and has an address to serve it at.
    fn is_serving(&self, zone: &Zone) -> bool {
        self.managed_hosts().any(|host| zone.contains(host)) && !self.addresses().is_empty()
    }

    /// The host in the zone that the route is annotated with and has a rule for.
    fn current_host(&self, zone: &Zone) -> Option<Host> {
        self.managed_hosts().filter(|name| self.has_rule_for(name)).find_map(|name| zone.host(name))
    }
}
