//! Puts SamenessPolicies and clusters' labels in force, except for what has to wait.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::ResourceExt;
use model::sameness::{Place, Sameness, covers};

use super::{
    Cause, GRACE, HostUse, Ledger, Review, Secrets, Situation,
    hosts::HostCopy,
    ledger::{Hold, Keepers, Member, Policy},
    some_of, unwatched,
};
use crate::{HUB, sameness::satisfies, slices};

/// How many namespaces a deleted policy remembers. One that it withholds is enough to keep it.
const GUARDED: usize = 20;

/// What a cluster gets of a host.
#[derive(Clone, Copy)]
struct Rights {
    traffic: bool,
    key: bool,
}

impl Rights {
    fn at(place: Place<'_>) -> Self {
        match place {
            Place::Inside { traffic, certificate, .. } => Self { traffic, key: certificate },
            Place::Outside { .. } => Self { traffic: false, key: false },
        }
    }

    fn of_copy(sameness: &Sameness, host: &HostUse, copy: &HostCopy) -> Self {
        match sameness.place(&host.namespace) {
            place if host.is_isolated => Self { traffic: place.is_isolated(), key: place.is_isolated() },
            Place::Inside { traffic, certificate, .. } => {
                let key = certificate || !copy.needs_key;
                Self { traffic: traffic && key, key }
            }
            outside => Self::at(outside),
        }
    }

    fn exceed(self, other: Self) -> bool {
        (self.traffic && !other.traffic) || (self.key && !other.key)
    }
}

pub(super) fn present(seen: &Situation<'_>) -> BTreeMap<String, Policy> {
    let in_force = |spec| Policy { spec, deleted_at: None, guarded: BTreeSet::new(), is_disputed: false };
    seen.policies.iter().map(|policy| (policy.name_any(), in_force(policy.spec.clone()))).collect()
}

/// The members under the ledger's policies and the clusters' present labels.
pub(super) fn members(ledger: &Ledger, seen: &Situation<'_>) -> BTreeMap<String, Member> {
    let with_slices = |name: &str, known: Option<&Member>| {
        let prefix = slices::prefix(name);
        let existing = seen.slices.range(prefix.clone()..).take_while(|slice| slice.starts_with(&prefix));
        let bits = existing.filter_map(|slice| slices::number(slice));
        bits.fold(known.map_or(0, |known| known.slices), |bits, bit| bits | 1 << bit)
    };
    // The leader makes a deleted WorkloadCluster again if it has the cluster's credentials.
    let Secrets { listed_under, present, absent, .. } = seen.secrets;
    let returning = seen.deleted_clusters.iter().filter(|(name, _)| {
        listed_under.is_none()
            || present.contains(*name)
            || absent.get(*name).is_some_and(|it| it.has_credentials)
    });
    let served = returning.chain(seen.clusters).filter(|(_, cluster)| cluster.is_served());
    let members = served.filter_map(|(name, cluster)| {
        let selecting =
            ledger.policies.iter().filter(|(_, it)| satisfies(cluster, &it.spec.cluster_selector));
        let known = ledger.likely_member(cluster);
        let member = Member {
            uid: cluster.uid_of_cluster().or(known.map(|known| known.uid.as_str()))?.into(),
            slices: with_slices(name, known),
            selected_by: selecting.map(|(policy, _)| policy.clone()).collect(),
        };
        Some((name.clone(), member))
    });
    let hub = Member { slices: with_slices(HUB, ledger.members.get(HUB)), ..Member::default() };
    members.chain((hub.slices != 0).then(|| (HUB.into(), hub))).collect()
}

impl<'a> Review<'a> {
    pub(super) fn policies(&mut self) {
        self.next.policies = present(self.seen);
        let is_confirmed = self.keep_deleted_policies();
        self.next.members = members(&self.next, self.seen);
        let [before, after] = [self.stored, &self.next].map(|ledger| {
            self.served().map(|(name, cluster)| (name, ledger.rules(cluster))).collect::<BTreeMap<_, _>>()
        });
        self.review_hold(&after, before != after);
        // Confirming a deletion confirms all that follows from it.
        if before != after && !is_confirmed {
            self.hold_losses(&before, &after);
        }
        let blamed = self.describe_hold(&after);
        for (name, policy) in &mut self.next.policies {
            policy.is_disputed =
                blamed.contains(name) && self.stored.policies.get(name).is_none_or(|it| it.is_disputed);
        }
    }

    /// Keeps each deleted policy that withheld something. Returns whether the deletion of one was confirmed.
    fn keep_deleted_policies(&mut self) -> bool {
        let (mut is_confirmed, mut deleted) = (false, BTreeMap::new());
        for (name, policy) in &self.stored.policies {
            if self.next.policies.contains_key(name) || policy.is_disputed {
                continue;
            }
            let deleted_at = policy.deleted_at.unwrap_or(self.seen.now);
            if self.is_confirmed(Cause::DeletedPolicy, name, &deleted_at.to_string()) {
                is_confirmed = true;
            } else {
                self.next
                    .policies
                    .insert(name.clone(), Policy { deleted_at: Some(deleted_at), ..policy.clone() });
                deleted.insert(name.as_str(), (deleted_at, &policy.spec.namespaces));
            }
        }
        if deleted.is_empty() {
            return is_confirmed;
        }
        let withheld = self.withheld_by(&deleted.keys().copied().collect());
        for (name, (deleted_at, namespaces)) in deleted {
            let own = withheld.iter().filter(|(namespace, _)| covers(namespaces, namespace));
            let (namespaces, clusters): (Vec<&str>, Vec<&BTreeSet<String>>) =
                own.map(|(namespace, clusters)| (namespace.as_str(), clusters)).unzip();
            let clusters: BTreeSet<&str> = clusters.into_iter().flatten().map(String::as_str).collect();
            let was_waiting = self.stored_wait(Cause::DeletedPolicy, name).is_some();
            if !was_waiting && !self.has_passed(GRACE, deleted_at) {
                continue;
            }
            if clusters.is_empty() && !self.seen.policies_may_lag {
                self.next.policies.remove(name);
                continue;
            }
            if let Some(kept) = self.next.policies.get_mut(name).filter(|kept| kept.guarded.is_empty()) {
                kept.guarded = namespaces.iter().take(GUARDED).map(|namespace| (*namespace).into()).collect();
            }
            let cause = if clusters.is_empty() {
                unwatched("SamenessPolicy")
            } else {
                let (clusters, namespaces) = (some_of(clusters), some_of(namespaces));
                format!(
                    "Without it, {clusters} could get the keys or the traffic of the hosts in {namespaces}."
                )
            };
            let message = format!("The SamenessPolicy {name} is deleted, and stays in force. {cause}");
            self.wait(Cause::DeletedPolicy, name, &deleted_at.to_string(), message);
        }
        is_confirmed
    }

    /// Each namespace with a host, and the clusters that would get more of it without the `deleted` policies.
    fn withheld_by(&self, deleted: &BTreeSet<&str>) -> BTreeMap<String, BTreeSet<String>> {
        let guarded = self.next.policies.values().flat_map(|policy| &policy.guarded);
        let namespaces: BTreeSet<&String> =
            self.hosts().iter().map(|host| &host.namespace).chain(guarded).collect();
        // The policies treat most clusters alike, so they are evaluated once for each such group.
        let mut groups: BTreeMap<Vec<bool>, (Sameness, Vec<String>)> = BTreeMap::new();
        let ledger = Ledger { policies: self.next.policies.clone(), ..Ledger::default() };
        let absent = self.next.absentees.iter().map(|(name, absentee)| {
            ledger.rules_by(name.clone(), |policy, _| absentee.selected_by.contains(policy))
        });
        for with in self.served().map(|(_, cluster)| ledger.rules(cluster)).chain(absent) {
            let name = with.cluster.clone();
            let selected = with.rules.iter().map(|rule| rule.aspects.is_some()).collect();
            groups.entry(selected).or_insert((with, Vec::new())).1.push(name);
        }
        let mut withheld: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (with, clusters) in groups.values() {
            let mut without = with.clone();
            without.rules.retain(|rule| !deleted.contains(rule.policy.as_str()));
            for &namespace in &namespaces {
                if Rights::at(without.place(namespace)).exceed(Rights::at(with.place(namespace))) {
                    withheld.entry(namespace.clone()).or_default().extend(clusters.iter().cloned());
                }
            }
        }
        withheld
    }

    /// Ends the hold on each host and cluster that no longer needs it.
    fn review_hold(&mut self, after: &BTreeMap<String, Sameness>, has_changed: bool) {
        let Some(stored) = &self.stored.hold else { return };
        if self.is_confirmed(Cause::Policy, "", &stored.changed_at.to_string()) {
            self.next.hold = None;
            return;
        }
        let changed_at = if has_changed { self.seen.now } else { stored.changed_at };
        let still_held = self.hosts().iter().filter_map(|host| {
            let mut keepers = stored.hosts.get(&host.mark)?.clone();
            keepers.retain(|cluster, traffic| {
                let kept = Rights { traffic: *traffic, key: true };
                host.copies.get(cluster).is_some_and(|copy| {
                    after.get(cluster).is_none_or(|rules| kept.exceed(Rights::of_copy(rules, host, copy)))
                })
            });
            (!keepers.is_empty()).then(|| (host.mark.clone(), keepers))
        });
        self.next.hold = Some(Hold { changed_at, hosts: still_held.collect() });
        // An operator who corrects several clusters' labels gets time to reach the last one.
        if self.has_passed(GRACE, changed_at) {
            let served_elsewhere: Vec<&HostUse> =
                self.hosts().iter().filter(|it| self.survives(it)).collect();
            self.release(&served_elsewhere);
        }
    }

    /// Holds the hosts that the change would darken, if that is too many.
    fn hold_losses(&mut self, before: &BTreeMap<String, Sameness>, after: &BTreeMap<String, Sameness>) {
        let (now, mut dark) = (self.seen.now, Vec::new());
        let disputed = self.disputed_namespaces();
        for host in self.hosts() {
            // Such a host exists only by the policy that waits. Holding it would make the correction wait too.
            if host.is_isolated
                && host.copies.keys().all(|cluster| disputed.contains(&(cluster, &host.namespace)))
            {
                continue;
            }
            let losers = host.copies.iter().filter_map(|(cluster, copy)| {
                let [had, has] =
                    [before.get(cluster)?, after.get(cluster)?].map(|it| Rights::of_copy(it, host, copy));
                had.exceed(has).then(|| (cluster.clone(), had.traffic))
            });
            let mut keepers: Keepers = losers.collect();
            if keepers.is_empty() {
                continue;
            }
            let takes_address = host.serving().any(|cluster| keepers.contains_key(cluster));
            let hold = self.next.hold.get_or_insert(Hold { changed_at: now, hosts: BTreeMap::new() });
            let former = hold.hosts.remove(&host.mark);
            keepers.extend(former.iter().flatten().map(|(cluster, traffic)| (cluster.clone(), *traffic)));
            hold.hosts.insert(host.mark.clone(), keepers);
            if former.is_none() && takes_address && !self.survives(host) {
                dark.push(host);
            } else if former.is_none() {
                self.release(&[host]);
            }
        }
        if !dark.is_empty() && !self.exceeds_limit() {
            self.release(&dark);
            self.next.darkened.extend(dark.iter().map(|host| (host.mark.clone(), now)));
        }
    }

    /// Each cluster and namespace in which a fleet-wide host is held.
    fn disputed_namespaces(&self) -> BTreeSet<(&'a String, &'a String)> {
        let shared = self.hosts().iter().filter(|host| !host.is_isolated);
        let held = shared.filter_map(|host| Some((self.stored.hold.as_ref()?.hosts.get(&host.mark)?, host)));
        held.flat_map(|(keepers, host)| keepers.keys().map(|cluster| (cluster, &host.namespace))).collect()
    }

    fn release(&mut self, hosts: &[&HostUse]) {
        if let Some(hold) = &mut self.next.hold {
            hosts.iter().for_each(|host| drop(hold.hosts.remove(&host.mark)));
        }
    }

    /// Returns the policies that the hold is due to.
    fn describe_hold(&mut self, after: &BTreeMap<String, Sameness>) -> BTreeSet<String> {
        self.next.hold.take_if(|hold| hold.hosts.is_empty());
        let Some(hold) = &self.next.hold else { return BTreeSet::new() };
        let (mut hosts, mut clusters, mut policies) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for host in self.hosts() {
            for cluster in hold.hosts.get(&host.mark).into_iter().flat_map(Keepers::keys) {
                hosts.insert(host.host.as_str());
                clusters.insert(cluster.as_str());
                policies.extend(after.get(cluster).map(|rules| rules.place(&host.namespace).policy()));
            }
        }
        policies.remove("");
        let cause = match policies.len() {
            0 => "The deletion of a SamenessPolicy".into(),
            1 => format!("The SamenessPolicy {}", some_of(policies.iter().copied())),
            _ => format!("The SamenessPolicies {}", some_of(policies.iter().copied())),
        };
        let message = format!(
            "{cause} would take the last address from {} host(s) in {}: {}.",
            hosts.len(),
            some_of(clusters),
            some_of(hosts),
        );
        let terms = hold.changed_at.to_string();
        self.wait(Cause::Policy, "", &terms, message);
        policies.into_iter().map(Into::into).collect()
    }
}
