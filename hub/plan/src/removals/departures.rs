//! Decides whether a cluster whose registration Secret is gone may be deregistered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Cause, GRACE, HostUse, Remembered, Review,
    hosts::Role,
    ledger::{Departure, Verdict},
    some_of, unwatched,
};

/// A deregistered cluster whose addresses have all failed for this long is really gone.
const REALLY_GONE: Duration = Duration::from_secs(600);

/// What one cluster does for the hosts. A cluster that is drained or has no address has none.
#[derive(Default)]
struct Share<'a> {
    published: usize,
    /// The hosts that it serves, and that no cluster would serve after the removals.
    dark: Vec<&'a HostUse>,
    has_passing_address: bool,
}

impl Share<'_> {
    /// A standby counts as in an answer if the clusters that it stands by for are leaving too.
    fn is_in_answer(&self) -> bool {
        self.published > 0 || !self.dark.is_empty()
    }
}

impl<'a> Review<'a> {
    /// Adds the clusters whose Secret has gone, and drops those that are back or have left.
    pub(super) fn note_departures(&mut self) {
        let (clusters, secrets, now) = (self.seen.clusters, self.seen.secrets, self.seen.now);
        let is_leaving = |name: &String| {
            !secrets.present.contains(name)
                && clusters.get(name).is_some_and(|it| it.is_served() && it.spec.agent.is_none())
        };
        self.next.departures.retain(|name, _| is_leaving(name));
        if self.is_listed() {
            for name in secrets.absent.keys().filter(|name| is_leaving(name)) {
                let departure = Departure { since: now, verdict: Verdict::Undecided, failing_since: None };
                self.next.departures.entry(name.clone()).or_insert(departure);
            }
        }
        for (name, cluster) in clusters {
            let Some(uid) = cluster.uid_of_cluster() else { continue };
            if cluster.is_served() && !self.next.is_departing(name) {
                self.next.departed.remove(uid);
                self.next.remembered.remove(uid);
                self.next.absentees.remove(name);
            } else if let Some(known) = self.next.remembered.remove(uid) {
                // The operator can still edit the object, which stays if the clean-up fails.
                let kept =
                    if known.name == *name { Remembered::of(cluster, known.left_at) } else { Some(known) };
                self.next.remembered.extend(kept.map(|kept| (uid.into(), kept)));
            }
        }
        self.next.remembered.retain(|_, remembered| !self.seen.requests.forget.contains(&remembered.name));
        self.next.absentees.retain(|name, _| !self.seen.requests.forget.contains(name));
    }

    pub(super) fn decide_departures(&mut self) {
        let is_hidden_by_flag = self.is_listed() && std::mem::take(&mut self.next.hides_clusters);
        if self.next.departures.values().all(|departure| departure.verdict == Verdict::Goes) {
            return;
        }
        for (name, departure) in self.next.departures.clone() {
            let is_ripe = self.is_listed() && self.has_passed(GRACE, departure.since);
            let is_detaching = self.seen.clusters.get(&name).is_some_and(|cluster| cluster.is_detaching());
            let has_successor = self.seen.secrets.absent.get(&name).is_some_and(|it| it.has_successor);
            if is_detaching
                || (has_successor && is_ripe)
                || (is_hidden_by_flag && departure.verdict == Verdict::Undecided)
                || self.is_confirmed(Cause::Secret, &name, &departure.since.to_string())
            {
                self.let_go(&name);
            }
        }
        let shares = self.shares();
        if self.sees_all_secrets() {
            self.judge_undecided(&shares);
        }
        for (name, Departure { since, verdict, .. }) in self.next.departures.clone() {
            if verdict == Verdict::Waits || (verdict == Verdict::Undecided && self.has_passed(GRACE, since)) {
                self.keep_waiting(&name, shares.get(&name));
            }
        }
    }

    fn sees_all_secrets(&self) -> bool {
        self.is_listed() && !self.seen.secrets.may_lag
    }

    fn is_listed(&self) -> bool {
        let listed_under = self.seen.secrets.listed_under.as_ref();
        listed_under.is_some_and(|flags| flags.finds_the_same_secrets(&self.next.flags))
    }

    fn with_verdict(&self, verdict: Verdict) -> Vec<String> {
        let those = self.next.departures.iter().filter(|(_, departure)| departure.verdict == verdict);
        those.map(|(name, _)| name.clone()).collect()
    }

    fn shares(&self) -> BTreeMap<&'a String, Share<'a>> {
        let mut shares: BTreeMap<&String, Share<'_>> = BTreeMap::new();
        for host in self.hosts() {
            let survives = self.survives(host);
            for (cluster, copy) in host.copies.iter().filter(|(_, copy)| copy.role != Role::Idle) {
                let share = shares.entry(cluster).or_default();
                share.published += usize::from(copy.role == Role::Published);
                share.dark.extend((copy.serves() && !survives).then_some(host));
                share.has_passing_address |= !copy.is_failing;
            }
        }
        shares
    }

    /// Judges all undecided departures together, once the first has had its grace period.
    fn judge_undecided(&mut self, shares: &BTreeMap<&String, Share<'_>>) {
        let undecided = self.with_verdict(Verdict::Undecided);
        let is_ripe = |name: &String| {
            self.next.departures.get(name).is_some_and(|departure| self.has_passed(GRACE, departure.since))
        };
        let ripe: BTreeSet<&String> = undecided.iter().filter(|name| is_ripe(name)).collect();
        if ripe.is_empty() {
            return;
        }
        let theirs = || undecided.iter().filter_map(|name| shares.get(name));
        let must_wait = (theirs().any(Share::is_in_answer) && self.are_too_many(shares))
            || (theirs().any(|share| !share.dark.is_empty()) && self.exceeds_limit());
        for name in &undecided {
            let (share, now) = (shares.get(name), self.seen.now);
            if must_wait && share.is_some() {
                self.next.departures.entry(name.clone()).and_modify(|it| it.verdict = Verdict::Waits);
            } else if ripe.contains(name) {
                self.let_go(name);
                if let Some(share) = share.filter(|share| share.is_in_answer()) {
                    self.next.departed.insert(self.uid(name), now);
                    self.next.darkened.extend(share.dark.iter().map(|host| (host.mark.clone(), now)));
                }
            }
        }
    }

    /// Whether more than one, and more than a fifth, of the clusters in the answers are leaving or have just left.
    /// A withdrawn one counts while it is leaving, or a moment's outage of one cluster would let a prune through.
    fn are_too_many(&self, shares: &BTreeMap<&String, Share<'_>>) -> bool {
        let mut leaving: BTreeSet<String> = self.next.departed.keys().cloned().collect();
        let mut all = leaving.clone();
        for (name, share) in shares {
            let is_leaving = self.next.is_departing(name) && !self.next.lets_go(name);
            leaving.extend(is_leaving.then(|| self.uid(name)));
            all.extend((is_leaving || share.is_in_answer()).then(|| self.uid(name)));
        }
        leaving.len() > 1 && 5 * leaving.len() > all.len()
    }

    fn keep_waiting(&mut self, name: &String, share: Option<&Share<'_>>) {
        let (now, is_sure) = (self.seen.now, self.seen.has_probed && self.sees_all_secrets());
        let Some(departure) = self.next.departures.get_mut(name) else { return };
        let is_failing = share.is_some_and(|share| !share.has_passing_address);
        if self.seen.has_probed {
            departure.failing_since = is_failing.then(|| departure.failing_since.unwrap_or(now));
        }
        let Departure { since, verdict, failing_since } = *departure;
        if is_sure && failing_since.is_some_and(|since| self.has_passed(REALLY_GONE, since)) {
            return self.let_go(name);
        }
        let secret =
            self.seen.clusters.get(name).and_then(|cluster| cluster.status.as_ref()?.secret.as_ref());
        let mut message = format!(
            "The Secret {}of the cluster {name} is deleted or hidden. The cluster would leave the answers of {} host(s).",
            secret.map(|path| format!("{path} ")).unwrap_or_default(),
            share.map_or(0, |share| share.published),
        );
        let dark: BTreeSet<&str> = share.iter().flat_map(|it| &it.dark).map(|it| it.host.as_str()).collect();
        if !dark.is_empty() {
            message += &format!(" {} would have no address: {}.", dark.len(), some_of(dark));
        }
        if verdict == Verdict::Undecided {
            message += &format!(" {}", unwatched("Secret"));
        }
        self.wait(Cause::Secret, name, &since.to_string(), message);
    }

    fn let_go(&mut self, name: &String) {
        let departure = self.next.departures.get_mut(name).filter(|it| it.verdict != Verdict::Goes);
        let Some((departure, cluster)) = departure.zip(self.seen.clusters.get(name)) else { return };
        departure.verdict = Verdict::Goes;
        if cluster.is_detaching() {
            return;
        }
        self.next.note_absentee(name, self.seen.now);
        let remembered = Remembered::of(cluster, self.seen.now);
        self.next.remembered.extend(cluster.uid_of_cluster().map(str::to_owned).zip(remembered));
    }

    /// A cluster that has not connected since a restore without statuses is counted by its name.
    fn uid(&self, name: &str) -> String {
        self.seen.clusters.get(name).and_then(|cluster| cluster.uid_of_cluster()).unwrap_or(name).into()
    }
}
