//! The protocol's records, to and from the hub's.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use fleetgate_shared::host_naming::{Host, Zone};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};

use crate::dns::provider::records::{Key, Kind, Node, Set};

/// Bounds the memory of a reply. A value takes more of it once it is parsed than as text.
const MAX_VALUES: usize = 1_000_000;

/// Go leaves an empty field out, or writes it as null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub(super) dns_name: String,
    pub(super) record_type: String,
    #[serde(deserialize_with = "or_empty")]
    pub(super) targets: Vec<String>,
    /// 0 if the provider does not say.
    #[serde(rename = "recordTTL")]
    record_ttl: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    set_identifier: String,
    /// These two mean nothing to the hub. A provider may need them back to find its record.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    provider_specific: Vec<Property>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Property {
    name: String,
    value: String,
}

/// The entries of `update_old` and `update_new` are pairs, in order.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Changes {
    create: Vec<Endpoint>,
    update_old: Vec<Endpoint>,
    update_new: Vec<Endpoint>,
    pub(super) delete: Vec<Endpoint>,
}

impl Changes {
    pub(super) fn put(&mut self, old: Option<Endpoint>, new: Endpoint) {
        match old {
            Some(old) => {
                self.update_old.push(old);
                self.update_new.push(new);
            }
            None => self.create.push(new),
        }
    }
}

fn or_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Reads a list of endpoints, and drops those that `keep` does not want as it goes.
pub fn parse(bytes: &[u8], keep: impl Fn(&Endpoint) -> bool) -> Option<Vec<Endpoint>> {
    if bytes.iter().filter(|byte| matches!(byte, b',' | b'{')).count() > MAX_VALUES {
        return None;
    }
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let endpoints = json.deserialize_any(Keeping(keep)).ok()?;
    json.end().ok().map(|()| endpoints)
}

struct Keeping<F>(F);

impl<'de, F: Fn(&Endpoint) -> bool> Visitor<'de> for Keeping<F> {
    type Value = Vec<Endpoint>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of endpoints")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(endpoint) = list.next_element::<Option<Endpoint>>()? {
            kept.extend(endpoint.filter(&self.0));
        }
        Ok(kept)
    }
}

impl Endpoint {
    /// An ownership record is quoted, as external-dns quotes its own, so every provider takes it. A challenge is not,
    /// because some would serve the quotes.
    pub(super) fn new(name: String, key: &Key, set: &Set) -> Self {
        let quote = if key.node == Node::Owner { "\"" } else { "" };
        Self {
            dns_name: name,
            record_type: key.kind.to_string(),
            targets: set.values.iter().map(|value| format!("{quote}{value}{quote}")).collect(),
            record_ttl: set.ttl,
            ..Self::default()
        }
    }

    pub fn locate(&self, zone: &Zone) -> Option<(Host, Key)> {
        let (host, key) = Key::locate(zone, &self.dns_name, &self.record_type)?;
        let identifier = Some(self.set_identifier.clone()).filter(|identifier| !identifier.is_empty());
        Some((host, Key { identifier, ..key }))
    }

    /// Without the differences of spelling: quotes, and the forms of an IPv6 address.
    pub fn set(&self) -> Set {
        let values = self.targets.iter().map(|target| match target.parse::<IpAddr>() {
            Ok(address) if self.record_type != Kind::Txt.to_string() => address.to_string(),
            _ => target.trim_matches('"').into(),
        });
        Set { ttl: self.record_ttl, values: values.collect(), ..Set::default() }
    }
}

/// Endpoints by host and key.
pub(super) type Listed = BTreeMap<Host, BTreeMap<Key, Endpoint>>;

/// Some providers list each value as an endpoint of its own. Those are joined.
pub(super) fn by_host(zone: &Zone, endpoints: Vec<Endpoint>) -> Listed {
    let mut listed = Listed::new();
    for endpoint in endpoints {
        let Some((host, key)) = endpoint.locate(zone) else { continue };
        let of_host = listed.entry(host).or_default();
        match of_host.get_mut(&key) {
            Some(first) => first.targets.extend(endpoint.targets),
            None => drop(of_host.insert(key, endpoint)),
        }
    }
    listed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_read_however_the_provider_spells_it() {
        let reply = br#"[null, {}, {"dnsName": "mail.other.test", "recordType": "A", "targets": null},
            {"dnsName": "Shop.zone.test.", "recordType": "AAAA", "targets": ["0:0:0:0:0:0:0:1"], "labels": null},
            {"dnsName": "_acme-challenge.shop.zone.test", "recordType": "TXT", "targets": ["\"a\""]},
            {"dnsName": "_acme-challenge.shop.zone.test", "recordType": "TXT", "targets": ["b"], "new": 1}]"#;
        let listed = by_host(&"zone.test".parse().unwrap(), parse(reply, |_| true).unwrap());
        let values = listed["shop.zone.test"].values().map(|endpoint| Vec::from_iter(endpoint.set().values));
        assert_eq!(
            (listed.len(), Vec::from_iter(values)),
            (1, vec![vec!["::1".to_owned()], vec!["a".into(), "b".into()]])
        );
    }

    #[test]
    fn half_a_list_or_one_of_too_many_values_is_not_taken_for_the_zone() {
        assert_eq!(parse(b"null\n", |_| true), Some(Vec::new()));
        let huge = format!("[{}{{}}]", "{},".repeat(MAX_VALUES));
        for broken in ["", "[{}", "{}", "[] []", r#"[{"targets": 1}]"#, &huge] {
            assert_eq!(parse(broken.as_bytes(), |_| true), None, "{broken:.20}");
        }
    }
}
