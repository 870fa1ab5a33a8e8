//! The week's use of an ACME server's limit on new certificates for each registered domain.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Keeps the ledger well below the size limit of an object.
const MAX_BYTES: usize = 700_000;
/// An entry's size in JSON without its domains, rounded up.
const ENTRY_BYTES: usize = 120;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The ACME issuer in use. Other issuers' entries stay, in case the hub goes back to one.
    pub issuer: String,
    /// 0 if none is known.
    pub limit: u32,
    /// The oldest is first.
    entries: Vec<Entry>,
}

/// The first certificate for a set of names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub issuer: String,
    pub at: Timestamp,
    /// A digest of the set.
    pub names: String,
    /// The registered domains of the names. The certificate counts once for each.
    pub domains: BTreeSet<String>,
}

impl Ledger {
    /// A set that is there already is not added, since the server counts it as a renewal. Old entries are dropped only
    /// here, so that the passing of time causes no write.
    pub fn add(&mut self, entry: Entry) {
        self.entries.retain(|known| entry.at.duration_since(known.at) < WEEK);
        if !self.entries.iter().any(|known| known.issuer == entry.issuer && known.names == entry.names) {
            self.entries.push(entry);
        }
        let mut bytes = 0;
        let fitting = self.entries.iter().rev().take_while(|entry| {
            bytes += ENTRY_BYTES + entry.domains.iter().map(|domain| domain.len() + 3).sum::<usize>();
            bytes <= MAX_BYTES
        });
        let excess = self.entries.len() - fitting.count();
        self.entries.drain(..excess);
    }

    /// The new certificates of the last seven days by registered domain, the most used first.
    pub fn used(&self, now: Timestamp) -> Vec<(&str, usize)> {
        let recent =
            self.entries.iter().filter(|it| it.issuer == self.issuer && now.duration_since(it.at) < WEEK);
        let mut counts = BTreeMap::<&str, usize>::new();
        recent.flat_map(|entry| &entry.domains).for_each(|domain| *counts.entry(domain).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        counts
    }

    /// Whether `count` is four fifths of the limit or more. The alert has the same threshold.
    pub fn is_near_limit(&self, count: usize) -> bool {
        self.limit > 0 && count as u64 * 5 >= u64::from(self.limit) * 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 86_400).unwrap()
    }

    fn entry(issuer: &str, at: i64, names: &str, domains: &[&str]) -> Entry {
        let domains = domains.iter().map(ToString::to_string).collect();
        Entry { issuer: issuer.into(), at: day(at), names: names.into(), domains }
    }

    #[test]
    fn a_set_counts_once_for_each_of_its_domains_for_a_week_and_only_at_its_own_server() {
        let mut ledger = Ledger { issuer: "real".into(), limit: 50, ..Ledger::default() };
        ledger.add(entry("staging", 0, "one", &["z.test"]));
        ledger.add(entry("real", 0, "one", &["z.test"]));
        ledger.add(entry("real", 2, "one", &["z.test"]));
        ledger.add(entry("real", 3, "two", &["a.test", "z.test"]));

        assert_eq!(ledger.used(day(6)), [("z.test", 2), ("a.test", 1)]);
        assert_eq!(ledger.used(day(7)), [("a.test", 1), ("z.test", 1)]);
        assert_eq!(ledger.used(day(10)), []);
        assert_eq!([39, 40].map(|count| ledger.is_near_limit(count)), [false, true]);
        assert!(!Ledger::default().is_near_limit(1000));
    }

    #[test]
    fn the_ledger_keeps_the_newest_entries_that_fit_into_an_object() {
        let (mut ledger, domain) = (Ledger::default(), "d".repeat(10_000));
        (0..200).for_each(|number| ledger.add(entry("", 0, &number.to_string(), &[&domain])));

        assert!(serde_json::to_string(&ledger).unwrap().len() <= MAX_BYTES);
        assert_eq!(ledger.entries.last().unwrap().names, "199");
    }
}
