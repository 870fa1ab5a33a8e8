//! Compares a host's records at the provider with the desired ones. It is pure, and the only place that decides whether
//! the hub owns a record.

use fleetgate_shared::{host_naming::Host, ownership::HubId};

use super::records::{Key, Kind, Node, Records, Set, mark};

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

pub(super) fn is_owned(found: &Records, hub: &HubId) -> bool {
    found.get(&Key::OWNER).is_some_and(|set| set.values.iter().eq([&mark(&hub.0)]))
}

pub fn diff(host: &Host, hub: &HubId, found: &Records, wanted: &Records) -> Verdict {
    let owned = is_owned(found, hub);
    let (ours, foreign): (Records, Records) =
        found.clone().into_iter().partition(|(key, _)| owned && !matches!(key.kind, Kind::Obstacle(_)));
    match foreign.keys().next() {
        Some(key) if !wanted.is_empty() => Verdict::Conflict(conflict(host, hub, key, &foreign)),
        _ if ours == *wanted => Verdict::Equal,
        _ => Verdict::Write(Change { host: host.clone(), before: ours, after: wanted.clone() }),
    }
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
    use fleetgate_shared::host_naming::Zone;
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
