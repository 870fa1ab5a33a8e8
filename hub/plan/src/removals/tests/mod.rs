//! A fleet in memory whose hosts are planned under the ledger, as a replica plans them.

mod departures;
mod flags;
mod managed_zones;
mod policies;
mod properties;

use std::net::{IpAddr, Ipv4Addr};

use model::{
    api::{DNSRecord, DNSRecordSpec},
    host_naming::{Host, Zone},
    route::{KeyState, Route},
    sameness::{Place, Sameness},
    steering::{NoEndpoints, Steering},
};
use serde_json::{Value, json};

use super::*;
use crate::{
    Facts, Fleet, Plan,
    answer::{
        Lookup, Observations,
        health::{Health, Memory, Probed, Target, UNPROBED},
    },
    custom::{Pointers, Proof},
    issuer::Choice,
    zone::ServedZone,
};

const NAMES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

struct World {
    clusters: BTreeMap<String, Arc<WorkloadCluster>>,
    deleted: BTreeMap<String, Arc<WorkloadCluster>>,
    policies: BTreeMap<String, Arc<SamenessPolicy>>,
    /// By host: its owner, and the clusters with a route for it.
    hosts: BTreeMap<Host, (&'static str, Vec<&'static str>)>,
    without_secret: BTreeSet<String>,
    /// The clusters that fail their probes.
    dead: BTreeSet<IpAddr>,
    down: Probed,
    without_endpoints: Option<&'static str>,
    /// By cluster, for all of its routes.
    steering: BTreeMap<&'static str, Steering>,
    flags: Flags,
    limit: usize,
    watches_fail: bool,
    has_listed: bool,
    requests: Requests,
    ledger: Ledger,
    in_force: BTreeMap<String, Sameness>,
    second: i64,
}

impl Observations for World {
    fn lookup(&self, _: &str) -> &Lookup {
        &Lookup::Untried
    }

    fn probed(&self, target: &Target) -> &Probed {
        if self.dead.contains(&target.address.ip()) { &self.down } else { &UNPROBED }
    }

    fn memory(&self, _: &str) -> Memory {
        Memory { answered: true, reacted: false }
    }
}

impl Fleet for World {
    fn cluster(&self, name: &str) -> Option<&WorkloadCluster> {
        self.clusters.get(name).map(Arc::as_ref)
    }

    fn place(&self, cluster: &str, namespace: &str) -> Place<'_> {
        self.in_force[cluster].place(namespace)
    }

    fn proof(&self, _: &str) -> &Proof {
        &Proof::Untried
    }

    fn pointers(&self, _: &str) -> &Pointers {
        &Pointers::Unknown
    }

    fn held_place(&self, host: &str, cluster: &str) -> Option<Place<'_>> {
        self.ledger.held_place(host, cluster)
    }

    fn is_losing_key(&self, cluster: &str, _: &Route) -> bool {
        self.ledger.is_departing(cluster)
    }
}

fn address(cluster: &str) -> IpAddr {
    Ipv4Addr::new(127, 0, 0, cluster.as_bytes()[0]).into()
}

impl World {
    /// With the first `count` of [`NAMES`], and a limit of 3.
    fn of(count: usize) -> Self {
        let mut world = Self {
            clusters: BTreeMap::new(),
            deleted: BTreeMap::new(),
            policies: BTreeMap::new(),
            hosts: BTreeMap::new(),
            without_secret: BTreeSet::new(),
            dead: BTreeSet::new(),
            without_endpoints: None,
            steering: BTreeMap::new(),
            down: Probed {
                health: Health::Down { cause: "refused".into(), has_answered: true },
                has_reacted: false,
            },
            flags: Flags::default(),
            limit: 3,
            watches_fail: false,
            has_listed: true,
            requests: Requests::default(),
            ledger: Ledger::default(),
            in_force: BTreeMap::new(),
            second: 0,
        };
        NAMES[..count].iter().for_each(|name| world.register(name, name));
        world
    }

    fn register(&mut self, name: &str, uid: &str) {
        let mut cluster = WorkloadCluster::new(name, Default::default());
        cluster.status.get_or_insert_default().cluster_uid = Some(format!("uid-{uid}"));
        cluster.labels_mut().insert("name".into(), name.into());
        self.clusters.insert(name.into(), Arc::new(cluster));
        self.without_secret.remove(name);
        self.pass(0);
    }

    fn edit(&mut self, name: &str) -> &mut WorkloadCluster {
        Arc::make_mut(self.clusters.get_mut(name).unwrap())
    }

    fn expose(&mut self, count: usize, namespace: &'static str, clusters: &[&'static str]) -> Vec<Host> {
        let zone: Zone = "apps.test".parse().unwrap();
        let numbers = self.hosts.len()..self.hosts.len() + count;
        let hosts: Vec<Host> = numbers.map(|it| zone.host(&format!("h{it}.apps.test")).unwrap()).collect();
        self.hosts.extend(hosts.iter().map(|host| (host.clone(), (namespace, clusters.to_vec()))));
        hosts
    }

    /// A policy that selects the clusters of these names.
    fn apply(&mut self, name: &str, namespace: &str, selected: &[&str], more: Value) {
        let requirement = json!({"key": "name", "operator": "In", "values": selected});
        let mut spec = json!({"namespaces": [namespace], "outside": "Deny", "clusterSelector": {"matchExpressions": [requirement]}});
        spec.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.policies
            .insert(name.into(), Arc::new(SamenessPolicy::new(name, serde_json::from_value(spec).unwrap())));
        self.pass(0);
    }

    /// Deletes the clusters' Secrets, and lets the grace period end.
    fn prune(&mut self, clusters: &[&str]) {
        self.without_secret.extend(clusters.iter().map(|name| (*name).into()));
        self.settle();
    }

    fn settle(&mut self) {
        self.pass(0);
        self.pass(2);
        self.pass(0);
    }

    fn confirm(&mut self) {
        self.requests.confirm = self.ledger.waiting.iter().map(|wait| wait.id.clone()).collect();
        self.settle();
    }

    /// One review, `seconds` later, and the deregistration of the clusters that it lets go. Returns whether it wrote.
    fn pass(&mut self, seconds: i64) -> bool {
        self.second += seconds;
        self.put_in_force();
        let (absent, present): (BTreeSet<String>, _) = self
            .clusters
            .keys()
            .chain(self.deleted.keys())
            .cloned()
            .partition(|name| self.without_secret.contains(name));
        let absent = absent.into_iter().map(|name| (name, Absence::default())).collect();
        let seen = Situation {
            zones: None,
            zone_use: &NoZones,
            flags: &self.flags,
            limit: self.limit,
            clusters: &self.clusters,
            deleted_clusters: &self.deleted,
            policies: &Vec::from_iter(self.policies.values().cloned()),
            policies_may_lag: self.watches_fail,
            slices: &BTreeSet::new(),
            secrets: &Secrets {
                listed_under: self.has_listed.then(|| self.ledger.flags.clone()),
                may_lag: self.watches_fail,
                present,
                absent,
            },
            hosts: &|| self.hosts.keys().filter_map(|host| HostUse::of(host, &self.plan(host))).collect(),
            requests: &self.requests,
            has_probed: true,
            now: self.now(),
        };
        let next = review(&self.ledger, &seen);
        self.requests = Requests::default();
        let Some(next) = next else { return false };
        // Each review starts from what was stored, as that of a new leader does.
        self.ledger = serde_json::from_value(json!(next)).unwrap();
        assert_eq!(self.ledger, next);
        self.clusters.retain(|name, _| !next.lets_go(name));
        self.put_in_force();
        true
    }

    fn put_in_force(&mut self) {
        self.in_force =
            self.clusters.iter().map(|(name, it)| (name.clone(), self.ledger.sameness(it))).collect();
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    fn plan(&self, host: &Host) -> Plan {
        let (namespace, clusters) = &self.hosts[host];
        let route = |cluster: &str| Route {
            namespace: namespace.split('@').next().unwrap().into(),
            isolated: namespace.contains('@'),
            uid: cluster.into(),
            steering: self.steering.get(cluster).cloned().unwrap_or_default(),
            no_endpoints: (self.without_endpoints == Some(cluster))
                .then(|| NoEndpoints { cause: "no Pod".into(), needs_all: false }),
            live: true,
            key: KeyState::Copied,
            addresses: vec![address(cluster).to_string()],
            ..Route::default()
        };
        let registered = clusters.iter().filter(|cluster| self.clusters.contains_key(**cluster));
        let routes: Vec<(&str, Route)> = registered.map(|cluster| (*cluster, route(cluster))).collect();
        let spec = DNSRecordSpec { owner_namespace: (*namespace).into(), endpoints: Vec::new() };
        let domain = "apps.test".parse().unwrap();
        crate::host(&Facts {
            host,
            routes: routes.iter().map(|(cluster, route)| (*cluster, route)).collect(),
            record: Some(&DNSRecord::new(host.as_str(), spec)),
            certificate: None,
            issued_names: &[],
            zone: &ServedZone::new(domain, 10, Choice::Builtin, false),
            fleet: self,
            retention: Duration::ZERO,
            now: self.now(),
        })
    }

    /// The clusters in the host's answer, such as "ab".
    fn answer(&self, host: &Host) -> String {
        self.plan(host).answer.published().map(|(cluster, ..)| cluster).collect()
    }

    /// Such as "secret a".
    fn waiting(&self) -> Vec<String> {
        let waits = self.ledger.waiting.iter();
        waits.map(|wait| format!("{} {}", wait.cause.name(), wait.subject).trim().into()).collect()
    }

    #[track_caller]
    fn assert_nothing_waits(&self) {
        assert_eq!(self.ledger.waiting, []);
    }
}

struct NoZones;

impl zones::ZoneUse for NoZones {
    fn default_zone(&self) -> Zone {
        "apps.test".parse().unwrap()
    }

    fn names_in_the_way(&self, _: &Zone, _: bool) -> Vec<String> {
        Vec::new()
    }

    fn is_cleaned_up(&self, _: &Zone) -> bool {
        true
    }

    fn has_vacated(&self, _: &Zone, _: &model::api::DnsProviderSpec) -> bool {
        true
    }
}
