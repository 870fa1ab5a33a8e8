//! Which of a host's candidates are in its DNS answer, and which are withdrawn.
//!
//! This half of the planner reads only [`Candidates`], probes and look-ups. It knows no DNSRecord, route or policy,
//! so a name server can run it without the hub.

mod addresses;
pub mod health;
pub mod locations;
pub mod losses;
pub mod nearest;
mod rank;
mod steps;
pub mod thresholds;
mod weights;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use litemap::LiteMap;
use model::{
    api::{Clients, ProbeNote},
    host_naming::Host,
    route::{HealthCheck, KeyState},
    steering::Steering,
};
use serde::{Deserialize, Serialize, Serializer};

use self::health::{Memory, Probed, Target};
pub use self::{addresses::Lookup, steps::of, weights::Client};
use crate::candidates::flaw::Flaw;

/// A sorted list, keyed by the cluster's name. Most hosts are in a few clusters, and a `BTreeMap` would take the room of
/// eleven. Fill it in the order of the names.
pub type ByCluster<V> = LiteMap<String, V>;

/// By itself, an empty one would be written as a list.
fn as_object<S: Serializer>(map: &ByCluster<impl Serialize>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map)
}

/// Everything that is needed to compute a host's answer, apart from probe and look-up results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidates {
    pub host: Host,
    #[serde(serialize_with = "as_object")]
    pub clusters: ByCluster<Candidate>,
    /// Each cluster's addresses in the hub's last answer. They are used until the first look-ups and probes finish.
    #[serde(serialize_with = "as_object")]
    pub last_published: ByCluster<BTreeSet<IpAddr>>,
    /// Each address and port that the hub's last answer withdrew, with the cause. It stays withdrawn until
    /// this process's own probes have a verdict.
    pub last_withdrawn: BTreeMap<String, String>,
}

/// A cluster that has the host's rule and key, and may have its traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    /// IP addresses, and names of load balancers. Sorted, so that every replica computes the same digest.
    pub targets: Vec<String>,
    /// `None` for a cluster that is not probed.
    pub check: Option<HealthCheck>,
    pub(crate) is_drained: bool,
    pub priority: i32,
    pub weight: u32,
    /// What the host's routes in the cluster ask for.
    #[serde(default, skip_serializing_if = "Steering::is_default")]
    pub steering: Steering,
    /// Why the application cannot take a request there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_endpoints: Option<String>,
    /// Set for a last resort, which serves only until a cluster without a flaw can.
    pub flaw: Option<Flaw>,
    /// Whom the cluster is nearest to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clients: Option<Arc<Clients>>,
}

/// The results of this process's own DNS look-ups and probes.
pub trait Observations {
    fn lookup(&self, name: &str) -> &Lookup;
    fn probed(&self, target: &Target) -> &Probed;
    /// What is remembered of this address and port from before the last restart.
    fn memory(&self, address: &str) -> Memory;
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// Whether each cluster is published and, if not, why.
    pub standings: ByCluster<Standing>,
    /// The candidates whose addresses are not known to work, each with the standing that its probes alone give it.
    /// Some may be drained, or published for lack of better ones.
    pub unproven: BTreeMap<String, Standing>,
    /// The candidates whose health path has not been fetched yet. One that was published before stays meanwhile.
    pub untried: BTreeSet<String>,
    /// The shortest TTL that a copy asks for.
    pub ttl: Option<u32>,
    /// The addresses that are not published but could take over, each with its cluster: those of standbys, and those
    /// that fail their probes.
    pub reserves: Vec<(String, IpAddr)>,
    /// The load-balancer names that have to be looked up.
    pub names: BTreeSet<String>,
    /// What has to be probed.
    pub targets: Vec<Target>,
    pub probes: BTreeMap<SocketAddr, Box<ProbeNote>>,
    /// Addresses that are left out because they have never answered a probe, while another of their IP family passes.
    pub never_answered: BTreeSet<SocketAddr>,
    /// Every published address is probed, and none of them has ever answered.
    pub is_unconfirmed: bool,
    /// No address passes its probes, so all of them are published.
    pub failing_open: bool,
    /// A cluster without a flaw can serve, so no last resort is needed.
    pub has_sound_cluster: bool,
    /// By published cluster. Empty if every client gets the same clusters.
    pub placements: BTreeMap<String, nearest::Placement>,
}

/// Whether a cluster is in the answer and, if not, why.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Published {
        addresses: BTreeSet<IpAddr>,
        weight: u32,
    },
    Unhealthy {
        addresses: BTreeSet<IpAddr>,
        weight: u32,
    },
    NeverAnswered(BTreeSet<IpAddr>),
    Flawed(Flaw),
    NoKey(KeyState),
    NotAdopted,
    NoAddress,
    /// A SamenessPolicy gives the cluster no traffic.
    NoTraffic,
    Drained,
    Standby,
    /// Its weight is 0, and another's is not.
    NoWeight,
    /// Holds the cause.
    NoEndpoints(String),
    /// The route's own annotation makes it a standby.
    OwnStandby,
    /// The route's own annotation gives it the weight 0.
    OwnNoWeight,
}

impl Answer {
    /// Drops what only statuses and providers need, and all spare capacity. That is over half of its memory.
    pub fn for_serving(self) -> Self {
        let Self { standings, ttl, names, targets, failing_open, placements, .. } = self;
        Self {
            standings: standings.clone(),
            ttl,
            names,
            targets,
            failing_open,
            placements,
            ..Self::default()
        }
    }

    /// Each published cluster, with its addresses and its weight.
    pub fn published(&self) -> impl Iterator<Item = (&str, &BTreeSet<IpAddr>, u32)> {
        self.standings.iter().filter_map(|(cluster, standing)| match standing {
            Standing::Published { addresses, weight } => Some((cluster.as_str(), addresses, *weight)),
            _ => None,
        })
    }

    pub fn is_published(&self, cluster: &str) -> bool {
        matches!(self.standings.get(cluster), Some(Standing::Published { .. }))
    }

    /// Whether the cluster could take requests now, even if priority or weight sends them elsewhere.
    pub fn is_reachable(&self, cluster: &str) -> bool {
        let standing = self.standings.get(cluster);
        !self.failing_open
            && matches!(
                standing,
                Some(
                    Standing::Published { .. }
                        | Standing::Standby
                        | Standing::NoWeight
                        | Standing::OwnStandby
                        | Standing::OwnNoWeight
                )
            )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn clusters_are_stored_as_objects_even_if_there_are_none() {
        for published in [json!({}), json!({"east": ["127.0.0.1"], "west": []})] {
            let stored =
                json!({"host": "a.test", "clusters": {}, "lastPublished": published, "lastWithdrawn": {}});
            assert_eq!(json!(serde_json::from_value::<Candidates>(stored.clone()).unwrap()), stored);
        }
    }
}
