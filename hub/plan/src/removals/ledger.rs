//! What is in force, what waits, and what was removed lately.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube_core::ResourceExt;
use model::{
    api::{SamenessPolicy, SamenessPolicySpec, WorkloadCluster, WorkloadClusterSpec},
    host_naming::Zone,
    ownership::HUB_LABEL,
    sameness::{Place, Rule, Sameness, host_mark},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Flags, GRACE, zones::ZoneEntry};
use crate::{
    HUB, after,
    sameness::{self, SECRET_LABELS_ANNOTATION, SECRET_NAMESPACE_LABEL, operators_labels},
    slices,
};

/// How long a removal counts towards the limits.
const COUNTED: Duration = Duration::from_secs(3600);
/// So that a fleet of short-lived clusters cannot fill the ledger.
const MAX_ABSENTEES: usize = 500;
const REMEMBERED: Duration = Duration::from_secs(30 * 24 * 3600);

/// The ledger names clusters by their own UIDs and hosts by their names, so it still applies in a restored hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub flags: Flags,
    pub waiting: Vec<Wait>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: BTreeMap<Zone, ZoneEntry>,
    /// A narrower flag was confirmed, and the clusters that it hides have yet to be found.
    pub(super) hides_clusters: bool,
    pub(super) policies: BTreeMap<String, Policy>,
    /// By name, the registered clusters that have connected.
    pub(super) members: BTreeMap<String, Member>,
    pub(super) hold: Option<Hold>,
    /// By name, the clusters whose Secret is gone.
    pub(super) departures: BTreeMap<String, Departure>,
    /// When each host lost its last address without a wait, by its [`host_mark`].
    pub(super) darkened: BTreeMap<String, Timestamp>,
    /// When each cluster left the answers without a wait, by its UID.
    pub(super) departed: BTreeMap<String, Timestamp>,
    /// By name.
    pub(super) absentees: BTreeMap<String, Absentee>,
    /// By the cluster's UID.
    pub(super) remembered: BTreeMap<String, Remembered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub id: String,
    pub cause: Cause,
    /// The name of the cluster, the deleted policy or zone, or the flag. The hosts that policies would darken share one wait,
    /// which has none.
    pub subject: String,
    /// What has happened, and what would follow.
    pub message: String,
    pub since: Timestamp,
}

impl Wait {
    /// True even if the details, and with them the id, have changed.
    pub fn is_about_the_same(&self, other: &Self) -> bool {
        self.cause == other.cause && self.subject == other.subject
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Secret,
    Policy,
    DeletedPolicy,
    Flag,
    Zone,
}

impl Cause {
    pub const ALL: [Self; 5] = [Self::Secret, Self::Policy, Self::DeletedPolicy, Self::Flag, Self::Zone];

    pub fn name(self) -> &'static str {
        match self {
            Self::Secret => "secret",
            Self::Policy => "policy",
            Self::DeletedPolicy => "deleted_policy",
            Self::Flag => "flag",
            Self::Zone => "zone",
        }
    }

    /// How to cancel the wait.
    pub fn undo(self) -> &'static str {
        match self {
            Self::Secret => "put the Secret back",
            Self::Policy => "correct the policy or the clusters' labels",
            Self::DeletedPolicy => "apply the policy again",
            Self::Flag => "start the hub with the former value",
            Self::Zone => "apply the ManagedZone again, as it was",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Policy {
    pub(super) spec: SamenessPolicySpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) deleted_at: Option<Timestamp>,
    /// Of a deleted policy that waits: namespaces that it withheld. It then stays even if their hosts go for a while.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) guarded: BTreeSet<String>,
    /// Its creation began a wait that still lasts, so deleting it corrects a mistake and need not wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_disputed: bool,
}

/// A cluster that left with its Secret. It may come back, so a deleted policy that denied it still counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Absentee {
    pub(super) left_at: Timestamp,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) selected_by: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Member {
    pub(super) uid: String,
    /// A bit for each of the cluster's RouteSlices that has existed.
    pub(super) slices: u32,
    /// The policies that select the cluster. A changed label takes effect through this.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) selected_by: BTreeSet<String>,
}

/// The clusters that keep a host against the policies, each with whether it keeps the traffic too.
pub(super) type Keepers = BTreeMap<String, bool>;

/// The hosts on which the policies have no effect yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredHold", into = "StoredHold")]
pub(super) struct Hold {
    /// When the policies or labels last changed.
    pub(super) changed_at: Timestamp,
    /// By [`host_mark`].
    pub(super) hosts: BTreeMap<String, Keepers>,
}

/// Hosts with the same keepers are grouped, so that tens of thousands fit in one object.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredHold {
    changed_at: Timestamp,
    groups: Vec<(Keepers, Vec<String>)>,
}

impl From<Hold> for StoredHold {
    fn from(hold: Hold) -> Self {
        let mut groups: BTreeMap<Keepers, Vec<String>> = BTreeMap::new();
        hold.hosts.into_iter().for_each(|(host, keepers)| groups.entry(keepers).or_default().push(host));
        Self { changed_at: hold.changed_at, groups: groups.into_iter().collect() }
    }
}

impl From<StoredHold> for Hold {
    fn from(stored: StoredHold) -> Self {
        let groups = stored.groups.into_iter();
        let hosts =
            groups.flat_map(|(keepers, hosts)| hosts.into_iter().map(move |it| (it, keepers.clone())));
        Self { changed_at: stored.changed_at, hosts: hosts.collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Departure {
    pub(super) since: Timestamp,
    pub(super) verdict: Verdict,
    /// Since when all of the cluster's addresses have failed their probes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failing_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verdict {
    Undecided,
    Waits,
    Goes,
}

/// What the operator had set on a WorkloadCluster that went with its Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub(super) name: String,
    pub(super) left_at: Timestamp,
    spec: WorkloadClusterSpec,
    labels: BTreeMap<String, String>,
}

impl Remembered {
    /// `None` if the operator has set nothing.
    pub(super) fn of(cluster: &WorkloadCluster, left_at: Timestamp) -> Option<Self> {
        let mut labels = operators_labels(cluster);
        labels.retain(|key, _| key != HUB_LABEL && key != SECRET_NAMESPACE_LABEL);
        (!labels.is_empty() || cluster.spec != WorkloadClusterSpec::default()).then(|| Self {
            name: cluster.name_any(),
            left_at,
            spec: cluster.spec.clone(),
            labels,
        })
    }

    /// Each field and label that the operator has set on the new object wins. A field at its default counts as not set.
    pub fn restore(&self, cluster: &WorkloadCluster) -> WorkloadCluster {
        let mut restored = cluster.clone();
        let (mut spec, default) = (json!(self.spec), json!(WorkloadClusterSpec::default()));
        for (field, value) in json!(cluster.spec).as_object().into_iter().flatten() {
            if *value != default[field] {
                spec[field] = value.clone();
            }
        }
        restored.spec = serde_json::from_value(spec).unwrap_or_else(|_| self.spec.clone());
        restored.labels_mut().extend(self.labels.clone().into_iter().chain(operators_labels(cluster)));
        if let Some(copied) = restored.annotations_mut().get_mut(SECRET_LABELS_ANNOTATION) {
            let keys: Vec<&str> = copied.split(',').filter(|key| !self.labels.contains_key(*key)).collect();
            *copied = keys.join(",");
        }
        restored
    }
}

/// `successor` with what the operator has set on `former`, as in [`Remembered::restore`].
pub fn inherit(former: &WorkloadCluster, successor: &WorkloadCluster) -> WorkloadCluster {
    let kept = Remembered::of(former, Timestamp::UNIX_EPOCH);
    kept.map_or_else(|| successor.clone(), |kept| kept.restore(successor))
}

impl Ledger {
    /// The policies in force, which include deleted ones that wait.
    pub fn policies(&self) -> impl Iterator<Item = SamenessPolicy> {
        self.policies.iter().map(|(name, policy)| SamenessPolicy::new(name, policy.spec.clone()))
    }

    pub fn has_in_force(&self, policy: &SamenessPolicy) -> bool {
        self.policies.get(&policy.name_any()).is_some_and(|known| known.spec == policy.spec)
    }

    /// The policies in force in one cluster.
    pub fn sameness(&self, cluster: &WorkloadCluster) -> Sameness {
        let (name, hosts) = (cluster.name_any(), self.hold.iter().flat_map(|hold| &hold.hosts));
        let held = hosts.filter(|(_, keepers)| keepers.contains_key(&name)).map(|(host, _)| host.clone());
        Sameness { held: held.collect(), ..self.rules(cluster) }
    }

    /// [`Self::sameness`], without the hosts that are held.
    pub(super) fn rules(&self, cluster: &WorkloadCluster) -> Sameness {
        let member = self.member(cluster);
        self.rules_by(cluster.name_any(), |name, spec| match member {
            Some(member) => member.selected_by.contains(name),
            None => sameness::satisfies(cluster, &spec.cluster_selector),
        })
    }

    pub(super) fn rules_by(
        &self,
        cluster: String,
        selects: impl Fn(&str, &SamenessPolicySpec) -> bool,
    ) -> Sameness {
        let rules = self.policies.iter().map(|(name, Policy { spec, .. })| Rule {
            policy: name.clone(),
            namespaces: spec.namespaces.clone(),
            aspects: selects(name, spec).then(|| spec.aspects.clone()),
            outside: spec.outside,
        });
        Sameness { cluster, rules: rules.collect(), held: BTreeSet::new() }
    }

    pub(super) fn note_absentee(&mut self, name: &str, left_at: Timestamp) {
        let Some(member) = self.members.get(name) else { return };
        self.absentees.insert(name.into(), Absentee { left_at, selected_by: member.selected_by.clone() });
        let oldest =
            self.absentees.iter().min_by_key(|(_, absentee)| absentee.left_at).map(|(name, _)| name.clone());
        if let Some(oldest) = oldest.filter(|_| self.absentees.len() > MAX_ABSENTEES) {
            self.absentees.remove(&oldest);
        }
    }

    /// The place that the cluster keeps for this host while a policy's effect waits.
    pub fn held_place(&self, host: &str, cluster: &str) -> Option<Place<'static>> {
        let traffic = *self.hold.as_ref()?.hosts.get(&host_mark(host))?.get(cluster)?;
        Some(Place::Inside { traffic, certificate: true, policy: "" })
    }

    /// Whether the cluster's Secret is gone, whatever was decided about that.
    pub fn is_departing(&self, cluster: &str) -> bool {
        self.departures.contains_key(cluster)
    }

    /// Whether the cluster's deregistration may go ahead.
    pub fn lets_go(&self, cluster: &str) -> bool {
        self.departures.get(cluster).is_some_and(|departure| departure.verdict == Verdict::Goes)
    }

    /// Whether some cluster is about to be deregistered.
    pub fn has_clusters_to_remove(&self) -> bool {
        self.hides_clusters || self.departures.values().any(|departure| departure.verdict == Verdict::Goes)
    }

    pub fn remembered(&self, uid: &str, now: Timestamp) -> Option<&Remembered> {
        self.remembered.get(uid).filter(|remembered| after(remembered.left_at, REMEMBERED) > now)
    }

    /// What is remembered of the last cluster that left under this name.
    pub fn remembered_as(&self, name: &str, now: Timestamp) -> Option<&Remembered> {
        let all = self.remembered.keys().filter_map(|uid| self.remembered(uid, now));
        all.filter(|remembered| remembered.name == name).max_by_key(|remembered| remembered.left_at)
    }

    pub fn remembers(&self, name: &str) -> bool {
        self.absentees.contains_key(name)
            || self.remembered.values().any(|remembered| remembered.name == name)
    }

    /// The RouteSlices that the cluster should have. The hub deletes none while a cluster is registered, so one that
    /// is missing was deleted by someone else. `cluster` is its WorkloadCluster, which [`HUB`] lacks.
    pub fn slices(&self, name: &str, cluster: Option<&WorkloadCluster>) -> impl Iterator<Item = String> {
        let member = match cluster {
            Some(cluster) => self.likely_member(cluster).filter(|_| cluster.is_served()),
            None => self.members.get(name).filter(|_| name == HUB),
        };
        let bits = member.map_or(0, |member| member.slices);
        let names = slices::names(name).zip(0..u32::BITS - bits.leading_zeros());
        names.filter(move |(_, bit)| bits >> bit & 1 == 1).map(|(name, _)| name)
    }

    /// Whether hosts are planned alike under both ledgers, given the same rules in each cluster.
    pub fn holds_the_same(&self, other: &Self) -> bool {
        self.hold == other.hold && self.departures.keys().eq(other.departures.keys())
    }

    /// When a grace period ends, and so a decision is due although nothing else has changed.
    pub fn next_decision(&self, now: Timestamp) -> Option<Timestamp> {
        let deletions = self.policies.values().filter_map(|policy| policy.deleted_at);
        let deletions = deletions.chain(self.zones.values().filter_map(|zone| zone.deleted_at));
        let starts = self.departures.values().map(|departure| departure.since).chain(deletions);
        let starts = starts.chain(self.hold.iter().map(|hold| hold.changed_at));
        starts.map(|start| after(start, GRACE)).filter(|end| *end > now).min()
    }

    pub(super) fn member(&self, cluster: &WorkloadCluster) -> Option<&Member> {
        let member = self.members.get(cluster.metadata.name.as_deref()?)?;
        (cluster.uid_of_cluster() == Some(&member.uid)).then_some(member)
    }

    /// [`Self::member`], or the member of that name while a WorkloadCluster that the hub has made again has no UID yet.
    /// A duplicate has none either, but has given up its slices.
    pub(super) fn likely_member(&self, cluster: &WorkloadCluster) -> Option<&Member> {
        match cluster.uid_of_cluster() {
            None if cluster.spec.agent.is_none() && !cluster.is_duplicate() => {
                self.members.get(cluster.metadata.name.as_deref()?)
            }
            _ => self.member(cluster),
        }
    }

    pub(super) fn without_expired(&self, now: Timestamp) -> Self {
        let mut ledger = self.clone();
        ledger.darkened.retain(|_, at| after(*at, COUNTED) > now);
        ledger.departed.retain(|_, at| after(*at, COUNTED) > now);
        ledger.absentees.retain(|_, absentee| after(absentee.left_at, REMEMBERED) > now);
        ledger.remembered.retain(|uid, _| self.remembered(uid, now).is_some());
        ledger
    }
}
