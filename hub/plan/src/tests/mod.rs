//! A fleet in memory, for the tests of each subject.

use std::collections::HashMap;

use model::{api::DNSRecordSpec, route::KeyState};

use super::*;
use crate::{
    answer::{
        Lookup, Standing,
        health::{Health, Memory, Probed, Target, UNPROBED},
    },
    issuer::Choice,
};

mod addresses;
mod admission;
mod answer;
mod application;
mod certificates;
mod custom_hosts;
mod flaws;
mod gateway_routes;
mod grants;
mod lost_keys;
mod nearest;
mod ownership;
mod policies;
mod probes;
mod reasons;
mod records;
mod recovery;
mod silence;
mod slicing;
mod split_hosts;
mod steering;
mod steps;
mod wildcards;
mod zones;

#[derive(Default)]
struct World {
    clusters: HashMap<&'static str, WorkloadCluster>,
    places: HashMap<&'static str, Place<'static>>,
    lookup: Lookup,
    /// Probe results, keyed by address and port, and by whether it is the HTTP probe.
    probed: BTreeMap<(String, bool), Probed>,
    proof: Proof,
    pointers: Pointers,
    issued_names: Vec<String>,
    needs_delegation: bool,
    terms: Option<model::host_naming::ZoneTerms>,
    record: Option<DNSRecord>,
    offer: Option<wildcard::Offer>,
    /// Of every name above the host.
    owner_above: Option<&'static str>,
}

impl Observations for World {
    fn lookup(&self, _: &str) -> &Lookup {
        &self.lookup
    }

    fn probed(&self, target: &Target) -> &Probed {
        self.probed.get(&(target.address.to_string(), target.request.is_some())).unwrap_or(&UNPROBED)
    }

    fn memory(&self, address: &str) -> Memory {
        let mut notes =
            self.record.iter().flat_map(|record| &record.status).flat_map(|status| &status.probes);
        let note = notes.find(|note| note.address == address);
        note.map(|note| Memory { answered: note.answered, reacted: note.reacted }).unwrap_or_default()
    }
}

impl Fleet for World {
    fn recorded_owner(&self, _: &str) -> Option<&str> {
        self.owner_above
    }

    fn cluster(&self, name: &str) -> Option<&WorkloadCluster> {
        self.clusters.get(name)
    }

    fn place(&self, cluster: &str, _: &str) -> Place<'_> {
        self.places.get(cluster).copied().unwrap_or(Place::SAME)
    }

    fn pointers(&self, _: &str) -> &Pointers {
        &self.pointers
    }

    fn proof(&self, _: &str) -> &Proof {
        &self.proof
    }

    fn wildcard_offer(&self, _: &str) -> Option<&wildcard::Offer> {
        self.offer.as_ref()
    }
}

impl World {
    fn owned_by(owner: &str) -> Self {
        let spec = DNSRecordSpec { owner_namespace: owner.into(), endpoints: Vec::new() };
        Self { record: Some(DNSRecord::new("shop.apps.test", spec)), ..Self::default() }
    }

    fn register(&mut self, name: &'static str) -> &mut WorkloadCluster {
        let cluster =
            self.clusters.entry(name).or_insert_with(|| WorkloadCluster::new(name, Default::default()));
        cluster.status.get_or_insert_default().cluster_uid.get_or_insert_with(|| format!("uid-of-{name}"));
        cluster
    }

    fn plan(&self, routes: &[(&str, Route)], second: i64) -> Plan {
        let issuer = if self.needs_delegation { Choice::Acme } else { Choice::Builtin };
        let mut zone = ServedZone::new("apps.test".parse().unwrap(), 10, issuer, false);
        if let Some(terms) = &self.terms {
            zone.terms = terms.clone();
        }
        host(&Facts {
            routes: routes.iter().map(|(cluster, route)| (*cluster, route)).collect(),
            record: self.record.as_ref(),
            host: &named("shop"),
            certificate: None,
            issued_names: &self.issued_names,
            zone: &zone,
            fleet: self,
            retention: Duration::from_secs(600),
            now: at(second),
        })
    }

    fn connects(&mut self, address: &str, health: Health) {
        self.probed.insert((address.into(), false), Probed { health, has_reacted: false });
    }

    fn condition(&self, kind: &str) -> (bool, &str, &str) {
        let condition = self.record.as_ref().unwrap().status.as_ref().unwrap().conditions.get(kind).unwrap();
        (condition.status == "True", &condition.reason, &condition.message)
    }

    fn answer(&self, routes: &[(&str, Route)], second: i64) -> Vec<String> {
        let plan = self.plan(routes, second);
        plan.answer.published().flat_map(|(_, addresses, _)| addresses).map(ToString::to_string).collect()
    }

    fn write_record(&mut self, routes: &[(&str, Route)], second: i64) {
        let plan = self.plan(routes, second);
        self.record = Some(record::updated(
            self.record.as_ref().unwrap(),
            &named("shop"),
            &plan,
            &record::Progress::default(),
            10,
            at(second),
        ));
    }
}

fn named(label: &str) -> Host {
    "apps.test".parse::<model::host_naming::Zone>().unwrap().host(&format!("{label}.apps.test")).unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn route(namespace: &str, address: &str) -> Route {
    let (namespace, addresses) = (namespace.into(), vec![address.into()]);
    Route { namespace, uid: "uid".into(), live: true, key: KeyState::Copied, addresses, ..Route::default() }
}

fn down(has_answered: bool) -> Health {
    Health::Down { cause: "refused".into(), has_answered }
}
