//! What a name server and the hub send each other. Both ignore fields that they do not know.
//!
//! The hosts are spread over [`PARTS`] parts. A name server sends the digest of each part that it has, and gets those
//! that differ. So any replica can answer, and none keeps state about a caller.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use fleetgate_shared::{
    api::Clients, digest, epoch::Epoch, host_naming::Host, ownership::HubId, trust::Delivered,
};
use plan::{
    answer::{Candidates, Lookup},
    recovery::Progress,
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    dns::{apex::ZoneSettings, apexes::OtherZone},
    store::versions::{Recency, Versions},
};

/// `POST` a [`Call`]. The hub answers with an [`Update`], or with 204 if nothing changes during a long poll.
pub(super) const PATH: &str = "/agent/v1/zone";
pub(super) const PARTS: u8 = 64;
/// How many ACME challenges a name server confirms in one call. Further orders wait their turn.
pub(super) const MAX_CHALLENGES: usize = 2000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Call {
    /// `None` until the name server has a copy of the zone.
    pub(super) origin: Option<Origin>,
    pub(super) head: Option<String>,
    pub(super) parts: BTreeMap<u8, String>,
    /// This and the rest go into the NameServer's status.
    pub(super) ca_digest: Option<String>,
    pub(super) challenges: BTreeSet<String>,
    pub(super) problem: Option<String>,
    pub(super) version: Option<String>,
    pub(super) hub_host: Option<String>,
    #[serde(default)]
    pub(super) lacks_geo_database: bool,
    #[serde(default)]
    pub(super) allows_transfers: bool,
}

/// Where a copy of the zone came from, and how recent it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Origin {
    pub(super) hub: HubId,
    pub(super) epoch: Option<Epoch>,
    pub(super) changed_at: Versions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Offer {
    pub(super) hub: HubId,
    pub(super) epoch: Option<Epoch>,
    pub(super) recency: Recency,
}

/// The hub writes it in pieces, in `endpoint::download`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Update {
    pub(super) offer: Offer,
    /// `None` if it has not changed.
    pub(super) head: Option<Digested<Head>>,
    /// The parts that have changed.
    pub(super) parts: BTreeMap<u8, Arc<Digested<Part>>>,
}

/// The hub computes every digest, so a name server that drops an unknown field still agrees with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Digested<T> {
    pub(super) digest: String,
    pub(super) content: T,
}

/// Everything but the hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    /// The default zone.
    pub(super) zone: ZoneSettings,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) zones: Vec<OtherZone>,
    /// `None` while the hub has no webhook configuration.
    pub(super) cas: Option<Delivered>,
    /// Empty unless the hub was restored from a backup.
    pub(super) clusters: BTreeMap<String, Progress>,
    /// By cluster. An [`Entry`]'s candidates leave them out, since they would be repeated for each host.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) clients: BTreeMap<String, Arc<Clients>>,
}

pub(super) type Part = BTreeMap<Host, Arc<PackedEntry>>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    pub(super) candidates: Arc<Candidates>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) challenges: BTreeSet<String>,
    /// The hub's look-ups, for names that the name server has not resolved itself.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) lookups: BTreeMap<String, Lookup>,
    /// Where the hub has seen a server react to a probe, so that silence there is a failure.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) reacted: BTreeSet<SocketAddr>,
}

impl Entry {
    /// The digests of what all replicas agree on, and of what each finds out for itself.
    pub(super) fn digests(&self) -> [String; 2] {
        [digest_of(&(&self.candidates, &self.challenges)), digest_of(&(&self.lookups, &self.reacted))]
    }
}

/// An [`Entry`] as JSON, which takes a quarter of the memory. Beside it are the fields that are read often.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(super) struct PackedEntry {
    json: Box<RawValue>,
    pub(super) challenges: BTreeSet<String>,
    /// Sorted.
    pub(super) reacted: Box<[SocketAddr]>,
}

impl PackedEntry {
    pub(super) fn of(entry: Entry) -> Option<Self> {
        Some(Self::new(to_raw_value(&entry).ok()?, entry))
    }

    fn new(json: Box<RawValue>, entry: Entry) -> Self {
        Self { json, challenges: entry.challenges, reacted: entry.reacted.into_iter().collect() }
    }

    pub(super) fn size(&self) -> usize {
        self.json.get().len()
    }

    /// Never `None`, since the JSON was checked or written here.
    pub(super) fn unpack(&self) -> Option<Entry> {
        serde_json::from_str(self.json.get()).ok()
    }
}

impl TryFrom<Box<RawValue>> for PackedEntry {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        let entry = serde_json::from_str(json.get())?;
        Ok(Self::new(json, entry))
    }
}

impl Serialize for PackedEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl PartialEq for PackedEntry {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get()
    }
}

pub(super) fn digest_of(content: &impl Serialize) -> String {
    digest::of(&[&serde_json::to_vec(content).unwrap_or_default()])
}

pub(super) fn part_of(host: &Host) -> u8 {
    let digest = digest::of(&[host.as_str().as_bytes()]);
    digest.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).unwrap_or(0) % PARTS
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Mismatch {
    #[error(
        "the name server follows a hub with another identity; restore that hub from a backup, or empty --state-dir \
         to follow this one"
    )]
    OtherHub,
    #[error("the name server follows a hub that was restored later than this one; point --hub-url at that")]
    LowerEpoch,
    #[error(
        "this replica's state is older than the name server's. If that lasts, the hub's etcd has gone back in time: \
         stop the hub, and run `fleetgate backup | fleetgate restore`"
    )]
    Older,
}

impl Origin {
    /// Whether a name server with this copy may take what is offered.
    pub(super) fn admits(&self, offer: &Offer) -> Result<(), Mismatch> {
        if offer.hub != self.hub {
            Err(Mismatch::OtherHub)
        } else if self.epoch.as_ref().is_some_and(|own| own.is_after(offer.epoch.as_ref())) {
            Err(Mismatch::LowerEpoch)
        } else if !self.precedes(offer) && offer.recency.is_older_than(&self.changed_at) {
            Err(Mismatch::Older)
        } else {
            Ok(())
        }
    }

    /// Whether the hub has been restored from a backup since this copy was made.
    pub(super) fn precedes(&self, offer: &Offer) -> bool {
        offer.epoch.as_ref().is_some_and(|offered| offered.is_after(self.epoch.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_is_replaced_only_by_a_later_state_or_a_later_epoch_of_the_same_hub() {
        let epoch = |number: u64| (number > 0).then(|| Epoch { number, proof: String::new() });
        let versions =
            |slices: u64| serde_json::from_value(json!({"RouteSlice": slices, "DNSRecord": 7})).unwrap();
        let origin = Origin { hub: HubId("a".into()), epoch: epoch(5), changed_at: versions(20) };
        for (hub, number, slices, expected) in [
            ("a", 5, 20, Ok(())),
            ("a", 5, 21, Ok(())),
            ("a", 6, 1, Ok(())),
            ("a", 5, 19, Err(Mismatch::Older)),
            ("a", 4, 99, Err(Mismatch::LowerEpoch)),
            ("a", 0, 99, Err(Mismatch::LowerEpoch)),
            ("b", 6, 99, Err(Mismatch::OtherHub)),
        ] {
            let recency = Recency { changed_at: versions(0), complete_to: versions(slices) };
            let offer = Offer { hub: HubId(hub.into()), epoch: epoch(number), recency };
            assert_eq!(origin.admits(&offer), expected, "{hub} {number} {slices}");
        }
    }
}
