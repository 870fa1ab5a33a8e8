//! Compares a host's records at the provider with the desired ones. It is pure, and the only place that decides whether
//! the hub owns a record.

use fleetgate_shared::{
    host_naming::{Host, Zone},
    ownership::HubId,
};

use super::records::{
    Contents, Key, Kind, Node, Records, Set, ancestors, challenge_mark, claims_challenge_only, mark,
};

/// One host's part of a write.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub(super) host: Host,
    /// The hub's own records as they were read. Empty if the hub does not own the host yet.
    pub(super) before: Records,
    pub(super) after: Records,
}

impl Change {
    /// A set that changes is both removed and added.
    pub(super) fn removed(&self) -> impl Iterator<Item = (&Key, &Set)> {
        self.before.iter().filter(|(key, set)| self.after.get(key) != Some(set))
    }

    /// The removed sets that no other set replaces.
    pub(super) fn deleted(&self) -> impl Iterator<Item = (&Key, &Set)> {
        self.before.iter().filter(|(key, _)| !self.after.contains_key(key))
    }

    pub(super) fn added(&self) -> impl Iterator<Item = (&Key, &Set)> {
        self.after.iter().filter(|(key, set)| self.before.get(key) != Some(set))
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Equal,
    Write(Change),
    /// A record that the hub does not own blocks the write. The message has the cause and the remedy.
    Conflict(String),
}

/// Whether the hub owns the host's addresses. An operator hands a name over by adding the hub's mark, so the ownership
/// record may hold both that and the hub's challenge-only mark.
pub(super) fn is_owned(found: &Records, hub: &HubId) -> bool {
    has_only_our_marks(found, hub) && !claims_challenge_only(found)
}

fn has_only_our_marks(found: &Records, hub: &HubId) -> bool {
    let marks = [mark(&hub.0), challenge_mark(&hub.0)];
    found
        .get(&Key::OWNER)
        .is_some_and(|set| !set.values.is_empty() && set.values.iter().all(|it| marks.contains(it)))
}

fn serves_challenge(key: &Key) -> bool {
    matches!(key.node, Node::Owner | Node::Challenge)
}

/// The hub's own records, and the others.
fn split(found: &Records, hub: &HubId) -> (Records, Records) {
    let (is_marked, owns_all) = (has_only_our_marks(found, hub), is_owned(found, hub));
    found.clone().into_iter().partition(|(key, _)| {
        is_marked && (owns_all || serves_challenge(key)) && !matches!(key.kind, Kind::Obstacle(_))
    })
}

pub fn diff(host: &Host, hub: &HubId, found: &Records, wanted: &Records) -> Verdict {
    let (ours, foreign) = split(found, hub);
    match foreign.keys().find(|key| serves_challenge(key) || !claims_challenge_only(wanted)) {
        Some(key) if !wanted.is_empty() => Verdict::Conflict(conflict(host, hub, key, &foreign)),
        _ if ours == *wanted => Verdict::Equal,
        _ => Verdict::Write(Change { host: host.clone(), before: ours, after: wanted.clone() }),
    }
}

/// The conflict that the host would have if the hub wrote its addresses.
pub(super) fn obstacle(host: &Host, hub: &HubId, found: &Records) -> Option<String> {
    let (_, foreign) = split(found, hub);
    foreign.keys().next().map(|key| conflict(host, hub, key, &foreign))
}

/// The conflict of a host under a name that leads elsewhere. The provider would store its records and not serve them.
pub(super) fn delegation(zone: &Zone, host: &Host, contents: &Contents) -> Option<String> {
    ancestors(zone, host).into_iter().find_map(|name| {
        let is_cut = |key: &&Key| {
            key.node == Node::Host && matches!(&key.kind, Kind::Obstacle(it) if it == "NS" || it == "DNAME")
        };
        let kind = &contents.get(&name)?.keys().find(is_cut)?.kind;
        Some(format!(
            "The {kind} at {name} leads the names under it elsewhere. Delete it, or choose another host."
        ))
    })
}

fn conflict(host: &Host, hub: &HubId, key: &Key, foreign: &Records) -> String {
    let (name, owner) = (key.node.name(host), Node::Owner.name(host));
    let cause = format!("The {} at {name} is not this hub's, and is left alone", key.kind);
    match key.kind {
        Kind::Obstacle(_) => format!("{cause}. Delete it, or choose another host."),
        _ if foreign.contains_key(&Key::OWNER) => {
            format!("{cause}: the TXT at {owner} names another owner. Choose another host.")
        }
        _ => format!("{cause}. Delete it, or hand it over with the TXT \"{}\" at {owner}.", mark(&hub.0)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, option, prelude::*, sample::select};

    use super::*;

    fn judge(found: &Records, wanted: &Records) -> Verdict {
        let host = "zone.test".parse::<Zone>().unwrap().host("shop.zone.test").unwrap();
        diff(&host, &HubId("us".into()), found, wanted)
    }

    fn marked(mut records: Records, owners: &[&str]) -> Records {
        let values = owners.iter().map(|owner| mark(owner)).collect();
        records.extend((!owners.is_empty()).then_some((Key::OWNER, Set { values, ..Set::default() })));
        records
    }

    /// Draws from few values, so that two generated zones often have a record set in common.
    fn sets() -> impl Strategy<Value = Records> {
        let places = vec![(Node::Host, Kind::A), (Node::Host, Kind::Aaaa), (Node::Challenge, Kind::Txt)];
        let key = (select(places), option::of("[ew]")).prop_map(|((node, kind), identifier)| Key {
            node,
            kind,
            identifier,
        });
        let set = (1..3_u32, option::of(0..2_u8), collection::btree_set("[ab]", 1..3))
            .prop_map(|(ttl, weight, values)| Set { ttl, weight, values, ..Set::default() });
        collection::btree_map(key, set, 0..5)
    }

    fn ours() -> impl Strategy<Value = Records> {
        sets().prop_map(|sets| if sets.is_empty() { sets } else { marked(sets, &["us"]) })
    }

    /// Applies a change strictly: a removed set must match the stored one, and an added set must not exist yet.
    fn apply(mut zone: Records, verdict: Verdict) -> Records {
        if let Verdict::Write(change) = verdict {
            assert!(change.removed().count() + change.added().count() > 0);
            change.removed().for_each(|(key, set)| assert_eq!(zone.remove(key).as_ref(), Some(set)));
            change.added().for_each(|(key, set)| assert_eq!(zone.insert(key.clone(), set.clone()), None));
        }
        zone
    }

    proptest! {
        #[test]
        fn one_write_reaches_the_wanted_records_and_no_second_follows(found in ours(), wanted in ours()) {
            let reached = apply(found.clone(), judge(&found, &wanted));
            prop_assert_eq!(&reached, &wanted);
            prop_assert_eq!(judge(&reached, &wanted), Verdict::Equal);
        }

        #[test]
        fn records_without_our_mark_alone_are_never_written(
            sets in sets(),
            owners in select(vec![&[][..], &["them"], &["them", "us"]]),
            wanted in ours(),
        ) {
            let found = marked(sets, owners);
            prop_assume!(!found.is_empty());
            match judge(&found, &wanted) {
                Verdict::Equal => prop_assert!(wanted.is_empty()),
                Verdict::Conflict(_) => prop_assert!(!wanted.is_empty()),
                Verdict::Write(change) => prop_assert!(false, "{change:?}"),
            }
        }

        #[test]
        fn an_obstacle_at_a_host_of_ours_is_a_conflict_and_outlasts_the_host(own in ours(), wanted in ours()) {
            let alias = Records::from([(Key::plain(Node::Host, Kind::Obstacle("CNAME".into())), Set::default())]);
            let found: Records = own.into_iter().chain(alias.clone()).collect();
            let verdict = judge(&found, &wanted);
            if wanted.is_empty() {
                prop_assert_eq!(apply(found, verdict), alias);
            } else {
                prop_assert!(matches!(verdict, Verdict::Conflict(cause) if cause.contains("CNAME at shop.zone.test")));
            }
        }
    }
}
