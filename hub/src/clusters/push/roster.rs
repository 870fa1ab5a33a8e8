//! Chooses which registration serves a cluster when several point to the same one.
//!
//! The one that serves stays until it leaves, or until another has shown that it works and [takes over](super::standby).

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

#[derive(Default)]
pub(crate) struct Roster {
    /// Every registration that has identified its cluster, by name.
    members: HashMap<String, Member>,
    /// The name of the registration that serves each cluster, by the cluster's UID.
    holders: HashMap<String, String>,
    /// The names of the clusters that agents serve, by UID. These win over `holders`, because an agent is pinned only
    /// to a cluster that nobody was serving.
    agents: HashMap<String, String>,
}

#[derive(Default)]
struct Member {
    created: Option<Time>,
    uid: String,
    /// It does not give way to an older Secret: it served under a former leader, or the other one could not serve.
    is_settled: bool,
    /// When it was last tried, it could not serve the cluster.
    is_unable: bool,
    /// Another took over because this one failed.
    has_failed: bool,
}

impl Roster {
    pub(super) fn holder(&self, uid: &str) -> Option<&str> {
        self.agents.get(uid).or(self.holders.get(uid)).map(String::as_str)
    }

    /// Who serves the cluster that `name` leads to, if that is someone else.
    pub(super) fn rival(&self, name: &str) -> Option<&str> {
        self.holder(&self.members.get(name)?.uid).filter(|holder| *holder != name)
    }

    /// The registrations that lead to the cluster and may be able to serve it, whether or not they do.
    pub(super) fn members_of(&self, uid: &str) -> impl Iterator<Item = &String> {
        self.members.iter().filter(move |(_, it)| it.uid == uid && !it.is_unable).map(|(name, _)| name)
    }

    pub(super) fn set_agents<'a>(&mut self, names_and_uids: impl Iterator<Item = (&'a str, &'a str)>) {
        self.agents = names_and_uids.map(|(name, uid)| (uid.into(), name.into())).collect();
    }

    /// Adds a registration that served the cluster under a former leader.
    pub(super) fn join(&mut self, name: &str, created: Option<Time>, uid: &str) {
        self.arrive(name, created, uid);
        self.change(name, |member| member.is_settled = true);
    }

    /// Adds a registration that has just identified its cluster.
    pub(super) fn arrive(&mut self, name: &str, created: Option<Time>, uid: &str) {
        if self.members.get(name).is_none_or(|member| member.uid != uid) {
            self.leave(name);
            self.members.insert(name.into(), Member { uid: uid.into(), ..Member::default() });
        }
        self.change(name, |member| member.created = created);
        self.fill_vacancy(uid);
    }

    pub(super) fn leave(&mut self, name: &str) {
        if let Some(former) = self.members.remove(name) {
            self.holders.retain(|_, holder| holder != name);
            self.fill_vacancy(&former.uid);
        }
    }

    /// Notes whether a registration that does not serve its cluster could.
    pub(super) fn note_trial(&mut self, name: &str, is_able: bool) {
        if let Some(holder) = self.rival(name).filter(|_| !is_able && self.outranks_holder(name)) {
            let holder = holder.to_owned();
            self.change(&holder, |member| member.is_settled = true);
        }
        self.change(name, |member| member.is_unable = !is_able);
    }

    pub(super) fn is_unable(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(|member| member.is_unable)
    }

    pub(super) fn has_failed(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(|member| member.has_failed)
    }

    /// Whether the holder is younger, and only happened to connect first. Creation times have whole seconds, so on a
    /// tie it stays.
    pub(super) fn outranks_holder(&self, name: &str) -> bool {
        let holder = self.rival(name).and_then(|holder| self.members.get(holder));
        self.members
            .get(name)
            .zip(holder)
            .is_some_and(|(it, holder)| !holder.is_settled && it.created < holder.created)
    }

    /// Does nothing unless `from` still holds the cluster.
    pub(super) fn take_over(&mut self, name: &str, from: &str, has_failed: bool) {
        let uid = self.members.get(name).map(|member| member.uid.clone());
        let Some(holder) = uid.and_then(|uid| self.holders.get_mut(&uid)).filter(|holder| *holder == from)
        else {
            return;
        };
        *holder = name.into();
        self.change(from, |member| (member.has_failed, member.is_unable) = (has_failed, has_failed));
        self.change(name, |member| (member.is_settled, member.is_unable) = (has_failed, false));
    }

    /// The oldest Secret that may work gets a cluster that has no holder.
    fn fill_vacancy(&mut self, uid: &str) {
        let created = |name: &String| self.members.get(name).map(|member| &member.created);
        if let Some(oldest) = self.members_of(uid).min_by_key(|name| (created(name), *name)).cloned() {
            self.holders.entry(uid.into()).or_insert(oldest);
        }
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(name) {
            change(member);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Option<Time> {
        Some(Time(jiff::Timestamp::from_second(second).unwrap()))
    }

    fn young_then_old() -> Roster {
        let mut roster = Roster::default();
        roster.arrive("young", at(2), "uid");
        roster.arrive("old", at(1), "uid");
        roster
    }

    #[test]
    fn the_older_secret_runs_once_it_is_tried_and_the_younger_takes_over_when_it_goes() {
        let mut roster = young_then_old();
        assert_eq!((roster.holder("uid"), roster.outranks_holder("old")), (Some("young"), true));
        roster.take_over("old", "young", false);
        assert_eq!((roster.holder("uid"), roster.outranks_holder("young")), (Some("old"), false));
        roster.leave("old");
        assert_eq!(roster.holder("uid"), Some("young"));
    }

    #[test]
    fn an_older_secret_that_cannot_serve_is_no_successor_and_displaces_nobody_once_it_can() {
        let mut roster = young_then_old();
        roster.note_trial("old", false);
        assert_eq!(Vec::from_iter(roster.members_of("uid")), ["young"]);
        roster.note_trial("old", true);
        assert!(!roster.outranks_holder("old"));

        roster.note_trial("old", false);
        roster.leave("young");
        roster.arrive("old", at(1), "uid");
        assert_eq!(roster.holder("uid"), None);
    }

    #[test]
    fn a_secret_that_took_over_from_a_failing_one_stays_also_under_the_next_leader() {
        let mut roster = Roster::default();
        roster.join("old", at(1), "uid");
        roster.arrive("young", at(2), "uid");
        roster.arrive("third", at(3), "uid");
        roster.take_over("young", "old", true);
        roster.take_over("third", "old", true);
        let mut next = Roster::default();
        next.join("young", at(2), "uid");
        for roster in [&mut roster, &mut next] {
            roster.arrive("old", at(1), "uid");
            roster.note_trial("old", true);
            assert_eq!((roster.holder("uid"), roster.outranks_holder("old")), (Some("young"), false));
        }
        assert!(roster.has_failed("old"));
    }

    #[test]
    fn a_secret_of_the_same_second_does_not_displace_the_holder() {
        let mut roster = Roster::default();
        roster.arrive("west", at(1), "uid");
        roster.arrive("east", at(1), "uid");
        assert_eq!((roster.holder("uid"), roster.outranks_holder("east")), (Some("west"), false));
    }

    #[test]
    fn a_secret_that_now_leads_elsewhere_frees_its_former_cluster() {
        let mut roster = Roster::default();
        roster.join("east", at(1), "first");
        roster.arrive("east", at(1), "second");
        assert_eq!((roster.holder("first"), roster.holder("second")), (None, Some("east")));
    }
}
