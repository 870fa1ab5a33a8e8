//! A name server's copy of what the hub has sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetgate_shared::{api::NameServer, host_naming::Host};
use plan::{
    answer::{Candidates, Lookup},
    recovery::Inheritance,
};
use serde::{Deserialize, Serialize};

use crate::{
    dns::apexes::{Apexes, OtherZone},
    name_servers::protocol::{
        Call, Digested, Head, MAX_CHALLENGES, Origin, PackedEntry, Part, Update, part_of,
    },
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ZoneCopy {
    origin: Origin,
    pub(super) head: Digested<Head>,
    parts: BTreeMap<u8, Arc<Digested<Part>>>,
    pub(super) inheritance: Inheritance,
    /// The zones that a restored hub lacks, because they were added after its backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inherited_zones: Vec<OtherZone>,
}

impl ZoneCopy {
    /// The copy that follows from `former` and an update, with the hosts that may differ between the two.
    pub(super) fn updated(former: Option<&Self>, update: Update) -> anyhow::Result<(Self, BTreeSet<Host>)> {
        let Update { offer, head, parts } = update;
        former.map(|former| former.origin.admits(&offer)).transpose()?;
        let head = match (head, former) {
            (Some(head), former) => completed(head, former.map(|former| &former.head.content)),
            (None, Some(former)) => former.head.clone(),
            (None, None) => anyhow::bail!("the hub's first answer lacks the zone"),
        };
        let restored = former.filter(|former| former.origin.precedes(&offer));
        let inheritance = match restored {
            Some(former) => {
                let known = former.hosts().into_iter().filter_map(|host| Some(former.read(&host)?.0));
                Inheritance::new(known, &head.content.clusters)
            }
            None => former.map(|former| former.inheritance.clone()).unwrap_or_default(),
        };
        let mut inherited_zones = match restored {
            Some(former) => former.zones(),
            None => former.map(|former| former.inherited_zones.clone()).unwrap_or_default(),
        };
        inherited_zones.retain(|zone| head.content.zones.iter().all(|it| it.domain != zone.domain));
        let origin = Origin { hub: offer.hub, epoch: offer.epoch, changed_at: offer.recency.changed_at };
        let mut copy = Self {
            origin,
            head,
            parts: former.map(|it| it.parts.clone()).unwrap_or_default(),
            inheritance,
            inherited_zones,
        };
        let moved = former.filter(|former| former.head.content.clients != copy.head.content.clients);
        let mut touched = restored.or(moved).map(Self::hosts).unwrap_or_default();
        for (number, mut part) in parts {
            let mut replaced = copy.parts.get(&number).map(|it| it.content.clone()).unwrap_or_default();
            for (host, entry) in &mut Arc::make_mut(&mut part).content {
                match replaced.remove(host) {
                    // The host's answer holds the former entry, so the new one would be a second copy.
                    Some(former) if former == *entry => *entry = former,
                    _ => drop(touched.insert(host.clone())),
                }
            }
            touched.extend(replaced.into_keys());
            copy.parts.insert(number, part);
        }
        Ok((copy, touched))
    }

    pub(super) fn apexes(&self) -> anyhow::Result<Apexes> {
        Apexes::new(self.head.content.zone.clone(), self.zones())
    }

    /// An inherited zone is served for as long as one of its hosts is inherited.
    fn zones(&self) -> Vec<OtherZone> {
        let has_host =
            |zone: &&OtherZone| self.inheritance.hosts().any(|host| zone.domain.contains(host.as_str()));
        self.head.content.zones.iter().chain(self.inherited_zones.iter().filter(has_host)).cloned().collect()
    }

    pub(super) fn hosts(&self) -> BTreeSet<Host> {
        let hubs = self.parts.values().flat_map(|part| part.content.keys());
        hubs.chain(self.inheritance.hosts()).cloned().collect()
    }

    pub(super) fn entry(&self, host: &Host) -> Option<&Arc<PackedEntry>> {
        self.parts.get(&part_of(host))?.content.get(host)
    }

    /// The host's candidates, and the hub's look-ups for them. `None` if the host does not exist.
    pub(super) fn read(&self, host: &Host) -> Option<(Candidates, BTreeMap<String, Lookup>)> {
        let entry = self.entry(host).and_then(|entry| entry.unpack());
        let (mut hubs, lookups) = entry.map(|it| (Arc::unwrap_or_clone(it.candidates), it.lookups)).unzip();
        for (cluster, candidate) in hubs.iter_mut().flat_map(|hubs| &mut hubs.clusters) {
            candidate.clients = self.head.content.clients.get(cluster).cloned();
        }
        // Use the entry's key, not the host inside it. If the two differed, a restore would inherit a new host.
        let candidates = Candidates { host: host.clone(), ..self.inheritance.apply(host, hubs.as_ref())? };
        Some((candidates, lookups.unwrap_or_default()))
    }

    /// The part of a call that describes this copy.
    pub(super) fn call(&self) -> Call {
        let entries = self.parts.values().flat_map(|part| part.content.values());
        let challenges = entries.flat_map(|entry| &entry.challenges).take(MAX_CHALLENGES);
        Call {
            origin: Some(self.origin.clone()),
            head: Some(self.head.digest.clone()),
            parts: self.parts.iter().map(|(number, part)| (*number, part.digest.clone())).collect(),
            challenges: challenges.map(|value| NameServer::challenge_digest(value)).collect(),
            ..Call::default()
        }
    }
}

/// Fills in the CAs and name servers' addresses from the former head. A replica that has just started lacks them.
fn completed(mut head: Digested<Head>, former: Option<&Head>) -> Digested<Head> {
    let Some(former) = former else { return head };
    head.content.cas = head.content.cas.or_else(|| former.cas.clone());
    for (name, addresses) in head.content.zone.name_servers.iter_mut().filter(|(_, found)| found.is_none()) {
        let known = former.zone.name_servers.iter().filter(|(other, _)| other == name);
        *addresses = known.filter_map(|(_, addresses)| addresses.clone()).reduce(|all, more| &all | &more);
    }
    head
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn update(epoch: Value, parts: Value) -> Update {
        let offer = json!({"hub": "us", "epoch": epoch, "recency": {"changedAt": {}, "completeTo": {}}});
        let zone = json!({"domain": "apps.test", "ttl": 10, "nameServers": []});
        let head = json!({"digest": "", "content": {"zone": zone, "clusters": {}}});
        serde_json::from_value(json!({"offer": offer, "head": head, "parts": parts})).unwrap()
    }

    #[test]
    fn an_entry_that_names_another_host_adds_none_after_a_restore() {
        let host: Host = serde_json::from_value(json!("shop.apps.test")).unwrap();
        let candidates =
            json!({"host": "other.apps.test", "clusters": {}, "lastPublished": {}, "lastWithdrawn": {}});
        let part = json!({"digest": "", "content": {host.as_str(): {"candidates": candidates}}});
        let (first, _) =
            ZoneCopy::updated(None, update(Value::Null, json!({part_of(&host).to_string(): part}))).unwrap();
        let restore = update(json!({"number": 1, "proof": ""}), json!({}));
        let (restored, _) = ZoneCopy::updated(Some(&first), restore).unwrap();
        assert_eq!(restored.hosts(), [host].into());
    }

    #[test]
    fn a_new_part_touches_only_its_changed_hosts_and_shares_the_other_entries() {
        let host = |name: &str| serde_json::from_value::<Host>(json!(name)).unwrap();
        let part = |hosts: &[(&str, &str)]| {
            let candidates = json!({"host": "", "clusters": {}, "lastPublished": {}, "lastWithdrawn": {}});
            let entry = |challenge| json!({"candidates": candidates, "challenges": [challenge]});
            let content = BTreeMap::from_iter(hosts.iter().map(|(name, challenge)| (name, entry(challenge))));
            update(Value::Null, json!({"0": {"digest": "", "content": content}}))
        };
        let (first, _) =
            ZoneCopy::updated(None, part(&[("same", "1"), ("edited", "1"), ("gone", "1")])).unwrap();
        let next = part(&[("same", "1"), ("edited", "2"), ("new", "1")]);

        let (second, touched) = ZoneCopy::updated(Some(&first), next).unwrap();

        assert_eq!(touched, ["edited", "gone", "new"].map(host).into());
        assert!(Arc::ptr_eq(&first.parts[&0].content["same"], &second.parts[&0].content["same"]));
    }
}
