//! The index's tables.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use fleetgate_shared::{
    api::{
        Certificate, DNSRecord, DnsProviderSpec, Finding, FleetWebhook, NameServer, RouteSlice,
        SamenessPolicy, WorkloadCluster,
    },
    host_naming::{Host, Zone},
    kubernetes::table::Table,
    protocol::Assignment,
    route::Route,
    sameness::{Place, Sameness},
};
use k8s_openapi::api::core::v1::ConfigMap;
use plan::{
    Fleet, Publication,
    answer::{
        Lookup, Observations,
        health::{Memory, Probed, Target, UNPROBED},
    },
    certificate::SourceKey,
    custom::{Pointers, Proof},
    delivery::WebhookConfig,
    removals::Ledger,
    sameness::place_in_unknown_cluster,
    wildcard::{Member, Offer},
    zone::Zones,
};

use crate::store::{followed::Followed, identity::Identity, ledger::StoredLedger, source, versions::Recency};

#[derive(Default)]
pub(crate) struct State {
    pub(super) slices: Table<Arc<RouteSlice>>,
    pub(super) records: Table<Arc<DNSRecord>>,
    pub(super) certificates: Table<Arc<Certificate>>,
    pub(super) keys: Table<Arc<SourceKey>>,
    /// The CA of the key that came last. Most keys have the same one, and share it.
    pub(super) last_ca: Arc<str>,
    pub(super) clusters: Table<Arc<WorkloadCluster>>,
    /// The WorkloadClusters of registered Secrets that someone has deleted. Each counts until the leader has made it again.
    pub(super) deleted_clusters: BTreeMap<String, Arc<WorkloadCluster>>,
    pub(super) policies: Table<Arc<SamenessPolicy>>,
    pub(super) fleet_webhooks: Table<Arc<FleetWebhook>>,
    pub(super) config_maps: Table<Arc<ConfigMap>>,
    pub(super) name_servers: Table<Arc<NameServer>>,
    pub(super) recency: Recency,
    /// Set before the first watch starts.
    pub(super) identity: Option<Arc<Identity>>,
    /// False on a webhook-only replica, which sends nothing to clusters and reads no keys.
    pub(super) delivers: bool,

    pub(super) webhook_config: Option<WebhookConfig>,
    /// Each cluster's scope, with the SamenessPolicies that apply to it.
    pub(super) assignments: HashMap<String, Arc<Assignment>>,
    /// The routes that ask for each host, with their clusters. They are shared with `slices`.
    pub(super) routes: HashMap<Host, Vec<(String, Arc<Route>)>>,
    pub(super) removals: Removals,
    /// By the name of the missing RouteSlice.
    pub(super) silences: BTreeMap<String, Silence>,
    /// By cluster: how many hosts its webhook calls have reserved that no reported Ingress uses yet.
    pub(super) reservations: HashMap<String, usize>,
    /// By address and port, and by load balancer: how many DNSRecords say that it has answered a probe.
    pub(super) answered: HashMap<String, usize>,
    /// Like `answered`, for a process that has reacted to a probe, by a reply or by closing.
    pub(super) reacted: HashMap<String, usize>,
    pub(super) names: Followed<String, Lookup>,
    pub(super) targets: Followed<Target, Probed>,
    pub(super) proofs: Followed<String, Proof>,
    pub(super) pointers: Followed<String, Pointers>,
    /// The providers that each zone has left, and that were seen to hold no more of its records.
    pub(super) vacated: Vec<(Zone, DnsProviderSpec)>,
    pub(super) publications: HashMap<Host, Publication>,
    pub(super) zone_findings: HashMap<Zone, BTreeMap<&'static str, Option<Finding>>>,
    /// By the domain of each ManagedZone.
    pub(super) wildcards: HashMap<String, Wildcard>,
    /// The zones for which `wildcards` was last computed. `None` after a change of any cluster's policies.
    pub(super) wildcards_settled_for: Option<Arc<Zones>>,
    pub(super) issue_failures: HashMap<Host, String>,
    /// The hosts with many routes that have changed since they were last planned.
    pub(super) debounced: HashSet<Host>,
}

#[derive(Default)]
pub(super) struct Wildcard {
    pub(super) offer: Option<Offer>,
    /// The hosts that are directly under the domain.
    pub(super) members: BTreeMap<Host, Member>,
    pub(super) is_stale: bool,
    /// Its key, its Certificate or its issuer's failure has changed.
    pub(super) is_touched: bool,
}

/// The ledger of removals, and what derives from it.
#[derive(Default)]
pub(super) struct Removals {
    pub(super) stored: Table<Arc<StoredLedger>>,
    /// The last ledger that could be read. It outlives its ConfigMap, which the leader then writes again. `None` until
    /// some replica has led, and the policies and flags then apply as they are.
    pub(super) ledger: Option<Arc<Ledger>>,
    /// The ledger's policies.
    pub(super) policies: Vec<Arc<SamenessPolicy>>,
    /// By cluster: what the policies and labels say now, where that is not what is in force.
    pub(super) wanted: HashMap<String, Sameness>,
}

/// What a missing RouteSlice held. Its routes stay among the index's `routes`.
pub(super) struct Silence {
    pub(super) cluster: String,
    pub(super) routes: Vec<(Host, Arc<Route>)>,
    /// `None` if it was deleted before this process started.
    pub(super) deleted: Option<Arc<RouteSlice>>,
}

impl State {
    /// The routes that ask for the host, each with its cluster.
    pub(super) fn routes_of(&self, host: &Host) -> &[(String, Arc<Route>)] {
        self.routes.get(host).map(Vec::as_slice).unwrap_or_default()
    }

    /// The key that is stored under the host's name, even if the zone's wildcard serves the host.
    pub(super) fn own_key(&self, host: &Host) -> Option<&Arc<SourceKey>> {
        self.keys.get(&source::name(host))
    }

    pub(super) fn remove_route(&mut self, host: &Host, cluster: &str, route: &Route) {
        let Some(routes) = self.routes.get_mut(host) else { return };
        if let Some(position) = routes.iter().position(|known| known.0 == cluster && *known.1 == *route) {
            routes.swap_remove(position);
        }
        if routes.is_empty() {
            self.routes.remove(host);
        }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.slices.is_listed()
            && self.removals.stored.is_listed()
            && self.records.is_listed()
            && self.certificates.is_listed()
            && self.keys.is_listed()
            && self.clusters.is_listed()
            && self.policies.is_listed()
            && self.fleet_webhooks.is_listed()
            && self.config_maps.is_listed()
            && self.name_servers.is_listed()
    }
}

impl Observations for State {
    fn lookup(&self, name: &str) -> &Lookup {
        self.names.get(name).map_or(&Lookup::Untried, |(lookup, _)| lookup)
    }

    fn probed(&self, target: &Target) -> &Probed {
        self.targets.get(target).map_or(&UNPROBED, |(probed, _)| probed)
    }

    fn memory(&self, address: &str) -> Memory {
        Memory { answered: self.answered.contains_key(address), reacted: self.reacted.contains_key(address) }
    }
}

pub(super) fn parent(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, parent)| parent)
}

impl Fleet for State {
    fn cluster(&self, name: &str) -> Option<&WorkloadCluster> {
        self.clusters.get(name).or_else(|| self.deleted_clusters.get(name)).map(Arc::as_ref)
    }

    fn recorded_owner(&self, name: &str) -> Option<&str> {
        Some(&self.records.get(name)?.spec.owner_namespace)
    }

    fn place(&self, cluster: &str, namespace: &str) -> Place<'_> {
        match self.assignments.get(cluster) {
            Some(assignment) => assignment.scope.sameness.place(namespace),
            None => {
                let policies = self.policies.values().chain(&self.removals.policies);
                place_in_unknown_cluster(namespace, policies.map(Arc::as_ref))
            }
        }
    }

    fn held_place(&self, host: &str, cluster: &str) -> Option<Place<'_>> {
        self.removals.ledger.as_ref()?.held_place(host, cluster)
    }

    fn is_losing_key(&self, cluster: &str, route: &Route) -> bool {
        self.removals.is_losing_key(cluster, route)
    }

    fn wildcard_offer(&self, name: &str) -> Option<&Offer> {
        self.wildcards.get(parent(name))?.offer.as_ref()
    }

    fn pointers(&self, name: &str) -> &Pointers {
        self.pointers.get(name).map_or(&Pointers::Unknown, |(pointers, _)| pointers)
    }

    fn proof(&self, name: &str) -> &Proof {
        self.proofs.get(name).map_or(&Proof::Untried, |(proof, _)| proof)
    }
}
