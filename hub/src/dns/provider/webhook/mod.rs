//! A server that speaks external-dns's provider protocol. The protocol has no conditional or atomic write and no result
//! for each record, so every write is followed by a read.

mod client;
pub mod endpoint;
pub mod filter;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use fleetgate_shared::{
    host_naming::{Host, Zone},
    kubernetes::client::NOT_LEADING,
    ownership::HubId,
};

pub(super) use self::client::{Client, url};
use self::{
    endpoint::{Changes, Endpoint, Listed},
    filter::Filter,
};
use super::{
    FULL_LOAD, Failure, Fault, Provider, Wanted,
    diff::{Change, Verdict, diff},
    epoch,
    records::{Contents, Key, Kind, Node, Records, Set, Weights, claims_challenge_only},
    spread::Spread,
};
use crate::{hosts::lookups::Lookups, store::writer::Gate};

/// The smallest batch that a large service takes is 200 records.
const LOAD_OF_A_VALUE: usize = FULL_LOAD / 200;
const ADJUSTED_AT_ONCE: usize = 1000;

pub(super) struct Webhook {
    zone: Zone,
    hub: HubId,
    client: Client,
    gate: Gate,
    lookups: Arc<Lookups>,
    spread: Spread,
    filter: Option<Filter>,
    /// The last listing. An update or a deletion repeats these endpoints as the provider spelt them.
    listed: Listed,
    epoch: epoch::Record,
    listed_epoch: Option<Endpoint>,
    /// The wanted records as the provider adjusted them in this round.
    adjusted: Listed,
    /// A set that was written, and what the provider made of it without saying so. Writing it again would not help.
    altered: BTreeMap<(Host, Key), (Set, Set)>,
    /// The hosts that are known to fail in this round, so that splitting their batch takes no more calls.
    failed: HashMap<Host, Failure>,
}

impl Webhook {
    pub(super) fn new(zone: Zone, hub: HubId, client: Client, gate: Gate, lookups: Arc<Lookups>) -> Self {
        Self {
            epoch: epoch::Record::of(&zone, &hub),
            zone,
            hub,
            client,
            gate,
            lookups,
            spread: Spread::default(),
            filter: None,
            listed: Listed::new(),
            listed_epoch: None,
            adjusted: Listed::new(),
            altered: BTreeMap::new(),
            failed: HashMap::new(),
        }
    }

    async fn list(&mut self) -> Result<(), Failure> {
        let is_epoch = |it: &Endpoint| it.record_type == "TXT" && self.epoch.is_at(&it.dns_name);
        let endpoints = self.client.records(|it| is_epoch(it) || it.locate(&self.zone).is_some()).await?;
        // A failed update can leave two epochs, and the higher one must count.
        self.listed_epoch = endpoints.iter().filter(|it| is_epoch(it)).cloned().reduce(|mut all, next| {
            all.targets.extend(next.targets);
            all
        });
        self.epoch.found = self.listed_epoch.as_ref().map(Endpoint::set);
        self.listed = endpoint::by_host(&self.zone, endpoints);
        Ok(())
    }

    fn found(&self, host: &Host) -> Records {
        self.listed.get(host).into_iter().flatten().map(|(key, it)| (key.clone(), it.set())).collect()
    }

    fn takes(&self, name: &str) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.takes(name))
    }

    /// `wanted`, with each set as it is stored if that is as near as the provider gets.
    fn attainable(&self, host: &Host, found: &Records, mut wanted: Records) -> Records {
        for (key, set) in &mut wanted {
            let Some(stored) = found.get(key) else { continue };
            // Many providers update a record by deleting it first. The ownership record is not risked for a TTL.
            let ignores_ttl = *key == Key::OWNER || set.ttl == 0 || stored.ttl == 0;
            let altered = self.altered.get(&(host.clone(), key.clone()));
            if (ignores_ttl && stored.values == set.values)
                || altered.is_some_and(|(asked, made)| asked == set && made == stored)
            {
                set.clone_from(stored);
            }
        }
        wanted
    }

    /// The next write that takes the host from the last listing towards `wanted`.
    fn next_step(&self, host: &Host, wanted: &Records) -> Result<Option<Change>, Failure> {
        let found = self.found(host);
        match diff(host, &self.hub, &found, &self.attainable(host, &found, wanted.clone())) {
            Verdict::Equal => Ok(None),
            Verdict::Conflict(cause) => Err(Fault::Rejected.because(cause.trim_end_matches('.'))),
            Verdict::Write(change) => Ok(Some(first_part(change))),
        }
    }

    fn changes(&self, steps: &[Change]) -> Changes {
        let mut changes = Changes::default();
        for step in steps {
            let of = |listed: &Listed, key: &Key| listed.get(&step.host)?.get(key).cloned();
            changes.delete.extend(step.deleted().filter_map(|(key, _)| of(&self.listed, key)));
            for (key, set) in step.added() {
                let new = of(&self.adjusted, key)
                    .unwrap_or_else(|| Endpoint::new(key.node.name(&step.host), key, set));
                changes.put(of(&self.listed, key), new);
            }
        }
        changes
    }

    /// Writes, and lists the zone again. The inner result is what the provider said of the write.
    async fn apply(&mut self, changes: &Changes) -> Result<Result<(), Failure>, Failure> {
        if !self.gate.is_open() {
            return Err(Fault::Unavailable.because(NOT_LEADING));
        }
        match self.client.apply(changes).await {
            Err(failure) if !matches!(failure.fault, Fault::Rejected | Fault::Unexplained) => Err(failure),
            said => self.list().await.map(|()| said),
        }
    }

    /// Checks a step that the provider called a success. A service may raise a TTL, or keep only one value of a TXT.
    fn verify(&mut self, step: &Change) -> Result<(), Failure> {
        let (host, found) = (&step.host, self.found(&step.host));
        let mut missed = step.deleted().map(|(key, _)| key).find(|key| found.contains_key(key));
        for (key, set) in step.added() {
            let is_near = |stored: &&Set| {
                stored.values == set.values
                    || (*key == Key::CHALLENGE
                        && !stored.values.is_empty()
                        && stored.values.is_subset(&set.values))
            };
            match found.get(key).filter(is_near) {
                None => missed = Some(key),
                Some(stored) if stored == set => {}
                Some(stored) => {
                    drop(self.altered.insert((host.clone(), key.clone()), (set.clone(), stored.clone())))
                }
            }
        }
        missed.map_or(Ok(()), |key| Err(self.not_made(&key.kind, &key.node.name(host))))
    }

    fn not_made(&self, kind: &Kind, name: &str) -> Failure {
        let what = format!("reports success, but did not change the {kind} at {name}; see its log");
        self.client
            .says(Fault::Rejected, format!("{what}, and check that it manages the zone and takes its TTL"))
    }

    /// A host can do without its challenge or one IP family, but not without its ownership record or every address.
    fn judge_adjusted(&self, host: &Host, wanted: &Records) -> Result<Records, Failure> {
        let adjusted =
            self.adjusted.get(host).into_iter().flatten().filter(|(key, _)| wanted.contains_key(key));
        let adjusted: Records = adjusted.map(|(key, endpoint)| (key.clone(), endpoint.set())).collect();
        for node in [Node::Host, Node::Owner] {
            let has = |records: &Records| records.keys().any(|key| key.node == node);
            if has(wanted) && !has(&adjusted) {
                let name = node.name(host);
                let what = if self.takes(&name) {
                    format!(
                        "does not take the records at {name}; use one that can hold A, AAAA and TXT records"
                    )
                } else {
                    format!(
                        "has a domain filter that leaves out {name}; include {} and do not exclude that name",
                        self.zone
                    )
                };
                return Err(self.client.says(Fault::Rejected, what));
            }
        }
        Ok(self.attainable(host, &self.found(host), adjusted))
    }
}

/// Records outside the filter are not the hub's to delete either. A filter such as `.zone.test` leaves out the apex,
/// and still takes its challenge.
fn manages(filter: &Filter, host: &Host, found: &Records) -> bool {
    filter.takes(host.as_str()) || (claims_challenge_only(found) && filter.takes(&Node::Owner.name(host)))
}

/// A provider may make any part of a write, and a record without its ownership record would look like someone else's
/// for ever. So that record is created first and deleted last, in writes of its own. It is widened
/// to the addresses, and narrowed to the challenge, in the same way.
fn first_part(mut change: Change) -> Change {
    if change.before.is_empty() {
        change.after.retain(|key, _| *key == Key::OWNER);
    } else if change.after.is_empty() && change.before.len() > 1 {
        change.after.extend(change.before.get(&Key::OWNER).map(|mark| (Key::OWNER, mark.clone())));
    } else if let (Some(old), Some(new)) = (change.before.get(&Key::OWNER), change.after.get(&Key::OWNER))
        && old.values != new.values
    {
        let (mut first, mark) = if claims_challenge_only(&change.after) {
            (change.after.clone(), old.clone())
        } else {
            (change.before.clone(), new.clone())
        };
        first.insert(Key::OWNER, mark);
        if first != change.before {
            change.after = first;
        }
    }
    change
}

impl Provider for Webhook {
    fn weights(&self) -> Weights {
        Weights::None
    }

    fn has_least_ttl(&self) -> bool {
        true
    }

    async fn read(&mut self, hosts: Option<&[Host]>) -> Result<Contents, Failure> {
        // A provider that was restarted may have another filter.
        if hosts.is_none() || self.filter.is_none() {
            self.filter = Some(self.client.negotiate().await?);
        }
        if self.filter.take_if(|filter| filter.leaves_out_all_of(&self.zone)).is_some() {
            let what = format!("has a domain filter that leaves out {}; change that filter", self.zone);
            return Err(self.client.says(Fault::Refused, what));
        }
        self.list().await?;
        self.failed.clear();
        self.altered.retain(|(host, key), _| self.listed.get(host).is_some_and(|it| it.contains_key(key)));
        let found = self.listed.keys().map(|host| (host.clone(), self.found(host)));
        Ok(found
            .filter(|(host, found)| self.filter.as_ref().is_some_and(|it| manages(it, host, found)))
            .collect())
    }

    async fn adjust(&mut self, wanted: &mut Wanted) -> Result<(), Failure> {
        let mut asked = Vec::new();
        for (host, records) in wanted.iter() {
            let endpoints =
                records.iter().flatten().map(|(key, set)| Endpoint::new(key.node.name(host), key, set));
            asked.extend(endpoints.filter(|endpoint| self.takes(&endpoint.dns_name)));
        }
        let mut adjusted = Vec::new();
        for part in asked.chunks(ADJUSTED_AT_ONCE) {
            adjusted.extend(self.client.adjust(part).await?);
        }
        self.adjusted = endpoint::by_host(&self.zone, adjusted);
        for (host, outcome) in wanted {
            if let Ok(records) = outcome {
                *outcome = self.judge_adjusted(host, records);
            }
        }
        Ok(())
    }

    fn load(&self, change: &Change) -> usize {
        change.removed().chain(change.added()).map(|(_, set)| set.values.len() * LOAD_OF_A_VALUE).sum()
    }

    /// Steps start from the last listing, so what a rejected batch did achieve is not sent again with its halves.
    async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
        // A host takes two steps at most. The third pass only finds that none is left.
        for pass in 0..3 {
            let mut steps = Vec::new();
            for Change { host, after, .. } in batch {
                match self.next_step(host, after) {
                    _ if self.failed.contains_key(host) => {}
                    Ok(step) => steps.extend(step),
                    Err(failure) => drop(self.failed.insert(host.clone(), failure)),
                }
            }
            if steps.is_empty() {
                break;
            } else if pass == 2 {
                return Err(self
                    .client
                    .says(Fault::Rejected, "does not keep the records; someone else is changing them"));
            }
            let before = Vec::from_iter(steps.iter().map(|step| self.found(&step.host)));
            if let Err(failure) = self.apply(&self.changes(&steps)).await? {
                // A service that has made a part of the write is up.
                let is_unchanged = steps.iter().map(|step| self.found(&step.host)).eq(before);
                return Err(if is_unchanged { failure } else { Fault::Rejected.because(failure.message) });
            }
            for step in &steps {
                if let Err(failure) = self.verify(step) {
                    self.failed.insert(step.host.clone(), failure);
                }
            }
        }
        batch.iter().find_map(|change| self.failed.get(&change.host)).cloned().map_or(Ok(()), Err)
    }

    async fn serves(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Failure> {
        Ok(self.spread.poll(&self.lookups, &self.zone, host, challenges).await)
    }

    fn epoch(&self) -> Option<&epoch::Record> {
        Some(&self.epoch)
    }

    async fn record_epoch(&mut self, epoch: u64) -> Result<(), Failure> {
        let (name, mut changes) = (self.epoch.name.clone(), Changes::default());
        if !self.takes(&name) {
            return Err(self
                .client
                .says(Fault::Refused, format!("has a domain filter that leaves out {name}")));
        }
        let asked = Endpoint::new(name.clone(), &Key::OWNER, &epoch::set(epoch));
        let adjusted = self.client.adjust(std::slice::from_ref(&asked)).await?.pop();
        changes.put(self.listed_epoch.clone(), adjusted.unwrap_or(asked));
        self.apply(&changes).await??;
        if self.epoch.admits(epoch)? { Err(self.not_made(&Kind::Txt, &name)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dns::provider::records::{challenge_mark, mark};

    #[test]
    fn a_filter_for_the_names_under_the_apex_shows_its_challenge_and_not_its_addresses() {
        let filter = Filter::parse(br#"{"include": [".zone.test"]}"#).unwrap();
        let apex = "zone.test".parse::<Zone>().unwrap().host("zone.test").unwrap();
        let marked =
            |text: String| Records::from([(Key::OWNER, Set { values: [text].into(), ..Set::default() })]);
        assert!(manages(&filter, &apex, &marked(challenge_mark("us"))));
        assert!(!manages(&filter, &apex, &marked(mark("us"))));
    }
}
