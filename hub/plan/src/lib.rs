//! The hub's decisions, as pure functions: no client, no clock, no tasks.
//!
//! ```text
//! routes, policies, DNSRecord ─► ownership ─► candidates ─┬─► answer ─► addresses for one client
//!                                    │    probes, look-ups ┘     │
//!                                    └─► grants (who gets the key) ◄┘
//! ```

pub mod admission;
pub mod answer;
pub mod candidates;
pub mod certificate;
mod copy_state;
pub mod custom;
pub mod delivery;
pub mod drain;
mod globs;
pub mod grants;
pub mod holders;
pub mod issuer;
mod ownership;
pub mod protection;
pub mod provider;
pub mod quota;
pub mod reasons;
pub mod record;
pub mod recovery;
pub mod release;
pub mod removals;
pub mod renewal;
pub mod revocation;
pub mod rollout;
pub mod sameness;
pub mod shared_zone;
pub mod silence;
pub mod slices;
#[cfg(test)]
mod tests;
pub mod wildcard;
pub mod zone;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use litemap::LiteMap;
use model::{
    api::{Certificate, CustomHost, DNSRecord, DNSRecordStatus, WorkloadCluster},
    host_naming::Host,
    route::{ForeignRule, Route},
    sameness::Place,
};

pub use self::ownership::{Request, barred, closed_to_new_hosts, taken, tenant_name, tenant_namespace};
use self::{
    answer::{Answer, Candidates, Observations},
    candidates::flaw::{self, Flaw},
    custom::{Pointers, Proof},
    protection::Service,
    shared_zone::NameState,
    zone::ServedZone,
};

/// The cluster name and owner name of the hub's own Ingress. It is not a valid name for a cluster or
/// namespace, so no workload can share that host.
pub const HUB: &str = "(hub)";

/// What the planner may ask about the fleet.
pub trait Fleet: Observations {
    fn cluster(&self, name: &str) -> Option<&WorkloadCluster>;
    fn place(&self, cluster: &str, namespace: &str) -> Place<'_>;
    fn proof(&self, name: &str) -> &Proof;
    fn pointers(&self, name: &str) -> &Pointers;

    /// The place that the cluster keeps for this one host while a policy's effect on it waits.
    fn held_place(&self, _host: &str, _cluster: &str) -> Option<Place<'_>> {
        None
    }

    /// Whether the route's cluster is about to lose its right to the key, by a removal that is not in force yet.
    fn is_losing_key(&self, _cluster: &str, _route: &Route) -> bool {
        false
    }

    /// The owner of the host with this name, if it has a DNSRecord.
    fn recorded_owner(&self, _name: &str) -> Option<&str> {
        None
    }

    /// The wildcard of the zone whose domain the name is directly under.
    fn wildcard_offer(&self, _name: &str) -> Option<&wildcard::Offer> {
        None
    }
}

pub struct Facts<'a> {
    pub host: &'a Host,
    /// Every route that asks for the host, with its cluster.
    pub routes: Vec<(&'a str, &'a Route)>,
    pub record: Option<&'a DNSRecord>,
    pub certificate: Option<&'a Certificate>,
    /// The names in the host's present certificate.
    pub issued_names: &'a [String],
    pub zone: &'a ServedZone,
    pub fleet: &'a dyn Fleet,
    pub retention: Duration,
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    /// The DNSRecord's status.
    pub(crate) fn status(&self) -> Option<&'a DNSRecordStatus> {
        self.record?.status.as_ref()
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// `None` for a host that has neither a record nor a route.
    pub owner: Option<String>,
    pub name: NameState,
    pub needs_certificate: bool,
    /// An Ingress of the owner has a rule for the host, so the name is not released to another namespace.
    pub mentioned: bool,
    /// What the answer was computed from. Name servers get these, and compute their own.
    pub candidates: Option<Arc<Candidates>>,
    /// The DNS answer. Its `standings` cover every cluster in which the owner uses the host, even non-candidates.
    pub answer: Answer,
    /// What each (cluster, namespace) that asks for the host gets.
    pub requests: LiteMap<(String, String), Request>,
    /// The clusters that keep the key that they have, and are given no other, while their removal waits.
    pub frozen: BTreeSet<String>,
    /// Each cluster and namespace with which the owner shares the host.
    pub guests: BTreeSet<(String, String)>,
    /// Why a cluster is unfit to serve the host, keyed by cluster.
    pub flaws: BTreeMap<String, Flaw>,
    /// The clusters that keep the host in spite of a flaw, with their UIDs. A drain or an outage does not end that.
    pub last_resorts: BTreeMap<String, Option<String>>,
    /// A wildcard rule of another namespace that covers the host, for each cluster that has one.
    pub wildcards: BTreeMap<String, ForeignRule>,
    /// The clusters that have lost the key, and stay in the answer because no other can serve.
    pub keyless: BTreeSet<String>,
    /// Why a load balancer is left out of a cluster whose other one has all the paths, keyed by cluster.
    pub splits: BTreeMap<String, String>,
    /// The candidates that have no rule for a verified custom host, keyed by that name.
    pub missing_rules: BTreeMap<String, BTreeSet<String>>,
    /// The Ingresses that serve the host, by UID.
    pub serving: LiteMap<String, Service>,
    /// The TXT values of `_acme-challenge.<host>`.
    pub challenges: BTreeSet<String>,
    /// Those of them that are for the zone's wildcard certificate. Only an apex has any.
    pub wildcard_challenges: BTreeSet<String>,
    pub custom_hosts: BTreeMap<String, CustomHost>,
    /// Custom hosts whose DNS may still point here. While there are any, a chosen host is not released.
    pub proven_domains: BTreeSet<String>,
    /// The custom hosts that belong in the certificate.
    pub certified: Vec<String>,
    /// The first look-up of a custom host has not ended, so `certified` may be about to grow.
    pub awaits_proof: bool,
    /// Unverified custom hosts whose DNS look-up failed.
    pub unreadable: Vec<String>,
    /// What the host's users have to do about the custom hosts that are not certified.
    pub notices: Vec<String>,
    /// The DNSRecord says that its answer has not reached the DNS provider.
    pub provider_lags: bool,
    /// When the plan must be recomputed even if no input changes.
    pub expires: Option<Timestamp>,
}

/// How far an outside DNS provider has got with a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Publication {
    /// The provider has the host's addresses, and these TXT values for its ACME challenge.
    Done {
        challenges: BTreeSet<String>,
        /// The [`Plan::published_digest`] of the plan that the provider's addresses came from.
        published_digest: String,
        /// Why an address lacks the provider's own health check.
        caveat: Option<String>,
    },
    /// The provider has these values for the challenge of a zone's apex, whose addresses are someone else's.
    OnlyChallenges {
        challenges: BTreeSet<String>,
        conflict: String,
    },
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl Plan {
    pub fn is_used(&self) -> bool {
        !self.answer.standings.is_empty()
    }

    pub fn certificate_names(&self, host: &Host) -> Vec<String> {
        std::iter::once(wildcard::subject(host.as_str())).chain(self.certified.iter().cloned()).collect()
    }

    /// The clusters that ask for the host's key and may have it.
    pub(crate) fn clusters_needing_key(&self) -> impl Iterator<Item = &String> {
        let requests = self.requests.iter().filter(|(_, request)| **request == Request::HostAndKey);
        requests.map(|((cluster, _), _)| cluster)
    }

    /// Those of them that are not frozen.
    pub(crate) fn clusters_due_new_keys(&self) -> impl Iterator<Item = &String> {
        self.clusters_needing_key().filter(|cluster| !self.frozen.contains(*cluster))
    }

    /// The flaws of the clusters that keep the host as a last resort.
    pub(crate) fn tolerated_flaws(&self) -> impl Iterator<Item = (&String, &Flaw)> {
        self.flaws.iter().filter(|(cluster, _)| self.last_resorts.contains_key(*cluster))
    }

    /// Makes the plan expire at `time`, unless it already expires earlier.
    pub(crate) fn expire_at(&mut self, time: Timestamp) {
        self.expires = Some(self.expires.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether the DNS provider may have an address that this answer lacks, by what the last leader has stored.
    pub fn may_have_lost_address(&self) -> bool {
        let published: BTreeSet<_> =
            self.answer.published().flat_map(|(_, addresses, _)| addresses).collect();
        let mut stored = self.candidates.iter().flat_map(|it| it.last_published.values().flatten());
        self.provider_lags || stored.any(|address| !published.contains(address))
    }

    /// A digest of the clusters and addresses that are in the answer.
    pub fn published_digest(&self) -> String {
        let published =
            self.answer.published().map(|(cluster, addresses, _)| format!("{cluster}{addresses:?}"));
        model::digest::of(&[String::from_iter(published).as_bytes()])
    }
}

pub fn host(facts: &Facts<'_>) -> Plan {
    let mut plan = Plan { owner: ownership::owner(facts), ..Plan::default() };
    plan.name = shared_zone::state(facts, plan.owner.as_deref());
    let synced = facts.status().and_then(|status| status.conditions.get(record::PROVIDER_SYNCED));
    plan.provider_lags = synced.is_some_and(|condition| condition.status != "True");
    let owned = ownership::note_requests(facts, &mut plan);
    custom::decide(
        facts,
        owned.values().flatten().flat_map(|route| &route.custom_hosts).collect(),
        &mut plan,
    );
    let order = facts.certificate.and_then(Certificate::order);
    plan.challenges.extend(order.iter().flat_map(|order| order.challenges.iter().cloned()));
    let selection = candidates::select(facts, &owned, &mut plan);
    plan.answer = answer::of(&selection.candidates, facts.fleet);
    selection.conclude(&mut plan);
    flaw::withhold_keys(facts, &owned, &mut plan);
    shared_zone::withhold(facts, &mut plan);
    plan.needs_certificate = plan.requests.values().any(|request| *request == Request::HostAndKey);
    plan
}

/// Whether the DNSRecord has the cluster in the host's answer.
pub fn publishes(record: &DNSRecord, cluster: &str) -> bool {
    record.spec.endpoints.iter().any(|endpoint| endpoint.set_identifier == cluster)
}

/// `time + length`, saturating at the largest timestamp.
pub fn after(time: Timestamp, length: Duration) -> Timestamp {
    time.checked_add(length).unwrap_or(Timestamp::MAX)
}
