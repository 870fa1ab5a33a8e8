//! Which routes one instance manages, and under which names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    gateway::Gateways,
    host_naming::{Host, NameError, Zone},
    route::Route,
    route_type::RouteType,
    sameness::{Sameness, covers},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub instance: String,
    pub zone: Zone,
    /// The zone's name servers. No Ingress may choose one as its host, since it could then answer for the whole zone.
    pub name_servers: Vec<String>,
    pub coverage: Coverage,
    pub sameness: Sameness,
    /// The classes that a cloud's load balancer serves in this cluster, whatever they are named. It may have [`NO_CLASS`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cloud_classes: BTreeSet<String>,
    /// Routes are managed only under one of these.
    #[serde(default, skip_serializing_if = "Gateways::is_empty")]
    pub gateways: Gateways,
    /// The platform's namespaces (globs), whose listeners may cover the zone with a wildcard.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gateway_namespaces: Vec<String>,
}

/// Stands for the Ingresses that name no class.
pub const NO_CLASS: &str = "";
pub const MAX_CLOUD_CLASSES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Coverage {
    /// Ingresses that opt in, and those in these namespaces (globs) and classes (empty for any).
    Workloads { namespaces: Vec<String>, classes: Vec<String> },
    /// Only the Ingress in front of the hub. The webhook does not see it, so the sync loop patches it directly.
    HubIngress { namespace: String },
}

impl Scope {
    /// A scope with no policies, and nothing known of a cluster.
    pub fn new(instance: &str, zone: Zone, coverage: Coverage) -> Self {
        Self {
            instance: instance.into(),
            name_servers: vec![zone.default_name_server()],
            zone,
            coverage,
            sameness: Sameness::default(),
            cloud_classes: BTreeSet::new(),
            gateways: Gateways::new(),
            gateway_namespaces: Vec::new(),
        }
    }

    /// The host of a route in this scope's cluster, from its name or from the label that it chose.
    pub fn host(
        &self,
        kind: RouteType,
        namespace: &str,
        name: &str,
        chosen: Option<&str>,
    ) -> Result<Host, NameError> {
        let isolated_in =
            self.sameness.place(namespace).is_isolated().then_some(self.sameness.cluster.as_str());
        self.host_in(isolated_in, kind, namespace, name, chosen)
    }

    /// The host of a route that `cluster` has reported. It is computed, so that a cluster cannot claim just any host.
    pub fn host_of(&self, cluster: &str, route: &Route) -> Option<Host> {
        let Route { kind, namespace, name, chosen, isolated, .. } = route;
        self.host_in(isolated.then_some(cluster), *kind, namespace, name, chosen.as_deref()).ok()
    }

    /// The host that a label stands for, if a route may choose it.
    pub fn chosen_host(&self, label: &str) -> Result<Host, NameError> {
        self.host_in(None, RouteType::default(), "", "", Some(label))
    }

    /// Like [`Self::host`], but the caller decides on isolation: the host is fleet-wide, or private to the
    /// cluster `isolated_in`.
    pub fn host_in(
        &self,
        isolated_in: Option<&str>,
        kind: RouteType,
        namespace: &str,
        name: &str,
        chosen: Option<&str>,
    ) -> Result<Host, NameError> {
        let shared = match chosen {
            Some(label) => self.zone.chosen_host(label)?,
            None => self.zone.derived_host(kind, namespace, name),
        };
        if self.name_servers.iter().any(|server| server == shared.as_str()) {
            return Err(NameError::NameServer);
        }
        let isolate = |cluster: &str| {
            self.zone.isolated_host(
                chosen.is_none().then_some(kind),
                namespace,
                chosen.unwrap_or(name),
                cluster,
            )
        };
        Ok(isolated_in.map_or(shared, isolate))
    }

    /// Whether `--manage` and `--ingress-classes` cover an Ingress. The usual names of clouds' classes never count.
    pub fn manages_unasked(&self, namespace: &str, class: Option<&str>) -> bool {
        let Coverage::Workloads { classes, .. } = &self.coverage else { return false };
        !class.is_some_and(is_usual_cloud_class)
            && self.manages(namespace)
            && (classes.is_empty() || classes.iter().any(|listed| Some(listed.as_str()) == class))
    }

    pub fn is_platform(&self, namespace: &str) -> bool {
        covers(&self.gateway_namespaces, namespace)
    }

    /// Whether `--manage` covers the namespace.
    pub fn manages(&self, namespace: &str) -> bool {
        matches!(&self.coverage, Coverage::Workloads { namespaces, .. } if covers(namespaces, namespace))
    }

    /// Routes of such a class must opt in. A cloud's load balancer may ignore TLS Secrets, and one host without a
    /// cloud certificate breaks a whole ALB group.
    pub fn is_cloud_class(&self, class: &str) -> bool {
        is_usual_cloud_class(class) || self.cloud_classes.contains(class)
    }
}

fn is_usual_cloud_class(class: &str) -> bool {
    class == "alb" || class.starts_with("gce")
}
