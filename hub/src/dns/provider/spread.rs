//! Decides which of a host's challenges have reached the zone's name servers. A CA may ask any of them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use fleetgate_shared::host_naming::{Host, Zone};
use tokio::time::Instant;

use super::records::Node;
use crate::hosts::lookups::Lookups;

/// The time that a name server gets if the hub cannot ask it. It may be dead, or closed to the hub alone.
const ALLOWANCE: Duration = Duration::from_secs(30);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Spread(HashMap<Host, Wait>);

struct Wait {
    challenges: BTreeSet<String>,
    since: Instant,
    /// When each server last answered without a challenge. Its allowance starts then, or one lost answer would end it.
    lagged: HashMap<usize, Instant>,
}

impl Spread {
    /// For a provider that does not say when it serves a record. The zone's servers are found through the resolver.
    pub(super) async fn poll(
        &mut self,
        lookups: &Lookups,
        zone: &Zone,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        let name = Node::Challenge.name(host);
        let texts = lookups.texts_in_zone(zone.as_str(), &name).await;
        let mut served = self.judge(host, challenges, &texts);
        // The resolver would cache an absence, so it is asked only after the allowance, and as the last resort.
        if !served.is_empty() && texts.iter().all(Option::is_none) {
            let resolved = lookups.texts(&name).await;
            served.retain(|challenge| resolved.contains(challenge));
        }
        served
    }

    /// `texts` has each name server's values, or `None` for one that gave no answer.
    pub(super) fn judge(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
        texts: &[Option<BTreeSet<String>>],
    ) -> BTreeSet<String> {
        self.0.retain(|of, wait| {
            wait.since.elapsed() < FORGOTTEN_AFTER && (of != host || wait.challenges == *challenges)
        });
        let Wait { since, lagged, .. } = self.0.entry(host.clone()).or_insert_with(|| Wait {
            challenges: challenges.clone(),
            since: Instant::now(),
            lagged: HashMap::new(),
        });
        let mut is_awaited = texts.is_empty() && since.elapsed() < ALLOWANCE;
        for (server, given) in texts.iter().enumerate() {
            match given {
                Some(given) if given.is_superset(challenges) => drop(lagged.remove(&server)),
                Some(_) => drop(lagged.insert(server, Instant::now())),
                None => is_awaited |= lagged.get(&server).unwrap_or(since).elapsed() < ALLOWANCE,
            }
        }
        if is_awaited {
            return BTreeSet::new();
        }
        texts.iter().flatten().fold(challenges.clone(), |served, given| &served & given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(values: &str) -> BTreeSet<String> {
        values.split_whitespace().map(Into::into).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_lags_is_always_waited_for_and_a_silent_one_for_a_while() {
        let host = "zone.test".parse::<Zone>().unwrap().host("shop.zone.test").unwrap();
        let mut spread = Spread::default();
        let mut judge = |challenges, texts: &[Option<&str>]| {
            spread.judge(&host, &set(challenges), &Vec::from_iter(texts.iter().map(|given| given.map(set))))
        };
        assert_eq!(judge("a b", &[Some("a b old"), Some("a b")]), set("a b"));
        assert_eq!(judge("a b", &[Some("a b"), Some("a")]), set("a"));
        assert_eq!(judge("a b", &[Some("a b"), None]), set(""));
        assert_eq!(judge("a b", &[]), set(""));

        tokio::time::sleep(ALLOWANCE).await;
        assert_eq!(judge("a b", &[Some("a b"), None]), set("a b"));
        assert_eq!(judge("a b", &[Some("a b"), Some(""), None]), set(""));
        assert_eq!(judge("a b", &[Some("a b"), None, None]), set(""), "it lagged a moment ago");
        assert_eq!(judge("c", &[Some("c"), None]), set(""));
    }
}
