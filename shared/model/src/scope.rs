//! Which routes one instance manages, and under which names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    gateway::Gateways,
    host_naming::{Host, NameError, Zone, ZoneTerms, is_label},
    route::Route,
    route_type::RouteType,
    sameness::{Sameness, covers},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub instance: String,
    /// The default zone.
    pub zone: Zone,
    /// The ManagedZones in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<ZoneTerms>,
    /// For one call of the webhook: the zone in which the route's derived host exists already.
    #[serde(skip)]
    pub recorded_zone: Option<Zone>,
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
            zones: Vec::new(),
            recorded_zone: None,
            coverage,
            sameness: Sameness::default(),
            cloud_classes: BTreeSet::new(),
            gateways: Gateways::new(),
            gateway_namespaces: Vec::new(),
        }
    }

    /// The host of a route in this scope's cluster, from what it chose, or else from its name and in the default zone.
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
        let Route { kind, namespace, name, chosen, isolated, zone, .. } = route;
        let host =
            self.host_in(isolated.then_some(cluster), *kind, namespace, name, chosen.as_deref()).ok()?;
        match zone.as_ref().filter(|_| chosen.is_none()) {
            Some(zone) => Some(self.terms(zone)?.domain.adopt(&host)),
            None => Some(host),
        }
    }

    /// The host that a label in the default zone, or a full name, stands for, if a route may choose it.
    pub fn chosen_host(&self, chosen: &str) -> Result<Host, NameError> {
        let name = if chosen.contains('.') { chosen.into() } else { format!("{chosen}.{}", self.zone) };
        if !name.split('.').all(is_label) {
            return Err(NameError::Label);
        }
        let zone = self.zone_of(&name).ok_or_else(|| self.no_such_zone())?;
        match zone.host(&name).ok_or(NameError::Label)? {
            host if host.is_derived() => Err(NameError::LooksDerived),
            _ if self.name_servers.contains(&name) => Err(NameError::NameServer),
            host => Ok(host),
        }
    }

    /// How a route that has chosen the host is stored: by the label in the default zone, so that it follows `--zone`.
    pub fn choice_of(&self, host: &Host) -> String {
        if self.zone.is_parent_of(host) { host.label().into() } else { host.to_string() }
    }

    pub fn domains(&self) -> impl Iterator<Item = &Zone> {
        std::iter::once(&self.zone).chain(self.zones.iter().map(|terms| &terms.domain))
    }

    /// The zone that a name belongs to. Of nested zones that is the innermost.
    pub fn zone_of(&self, name: &str) -> Option<&Zone> {
        self.domains().filter(|zone| zone.contains(name)).max_by_key(|zone| zone.as_str().len())
    }

    /// `None` for the default zone.
    pub fn terms(&self, zone: &Zone) -> Option<&ZoneTerms> {
        self.zones.iter().find(|terms| terms.domain == *zone)
    }

    /// Whether `host` is what `derived` would be in one of the zones.
    pub fn is_in_any_zone(&self, derived: &Host, host: &Host) -> bool {
        derived.is_derived()
            && derived.label() == host.label()
            && self.domains().any(|zone| zone.is_parent_of(host))
    }

    pub fn host_named(&self, name: &str) -> Option<Host> {
        self.zone_of(name)?.host(name)
    }

    /// The zone of a name that nobody but the hub may give out. `None` outside the zones, and in a shared one.
    pub fn reserved_zone_of(&self, name: &str) -> Option<&Zone> {
        self.zone_of(name).filter(|zone| !self.terms(zone).is_some_and(|terms| terms.shared))
    }

    fn no_such_zone(&self) -> NameError {
        NameError::NoZone(Vec::from_iter(self.domains().map(Zone::as_str)).join(", "))
    }

    /// The CEL that says whether `name` is in one of the zones. Domains need no quoting.
    pub fn cel_in_zones(&self, name: &str) -> String {
        let tests = self.domains().map(|zone| cel_in(name, zone));
        format!("({})", Vec::from_iter(tests).join(" || "))
    }

    /// The CEL that says whether `name` has a [`Self::reserved_zone_of`].
    pub fn cel_is_reserved(&self, name: &str) -> String {
        let tests = self.domains().filter_map(|zone| self.reserved_zone_of(zone.as_str())).map(|zone| {
            let shared = self.zones.iter().filter(|it| it.shared && zone.contains(it.domain.as_str()));
            shared
                .fold(cel_in(name, zone), |test, inner| format!("{test} && !{}", cel_in(name, &inner.domain)))
        });
        format!("({})", Vec::from_iter(tests).join(" || "))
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
            Some(chosen) => self.chosen_host(chosen)?,
            None => self.zone.derived_host(kind, namespace, name),
        };
        let Some(cluster) = isolated_in else { return Ok(shared) };
        let zone = self.zone_of(shared.as_str()).unwrap_or(&self.zone);
        Ok(zone.isolated_host(chosen.is_none().then_some(kind), namespace, chosen.unwrap_or(name), cluster))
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

fn cel_in(name: &str, zone: &Zone) -> String {
    format!("({name} == '{zone}' || {name}.endsWith('.{zone}'))")
}

fn is_usual_cloud_class(class: &str) -> bool {
    class == "alb" || class.starts_with("gce")
}
