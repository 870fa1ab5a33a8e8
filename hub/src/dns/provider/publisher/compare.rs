//! Reads the provider, and decides for each host whether it is to be written, is in conflict, or is as it should be.

use std::collections::BTreeSet;

use fleetgate_shared::host_naming::Host;
use tokio::time::Instant;

use super::{Keeper, Publisher};
use crate::dns::provider::{
    Failure, Provider, Wanted, checks,
    diff::{self, Change, Verdict, diff},
    ledger::{Claim, Entry},
    records::{self, Contents, Key, Kind, Records},
    restore, wanted,
};

impl<P: Provider> Publisher<P> {
    /// Returns the changes for the hosts in `due`. With `repair`, it also covers hosts that have drifted or should have
    /// been deleted.
    pub(super) async fn compare(&mut self, due: Vec<Host>, repair: bool) -> Result<Vec<Change>, Failure> {
        let contents = self.provider.read((!repair).then_some(&due)).await;
        let contents = self.count("read", contents)?;
        self.assert_epoch().await?;
        self.has_read = true;
        let is_urgent = due.iter().any(|host| self.is_withdrawing(host));
        let mut hosts = BTreeSet::from_iter(due);
        if repair {
            contents.keys().for_each(|host| self.refresh(host));
            hosts.extend(self.ledger.hosts(|entry| !entry.is_suspect()));
        }
        let mut wanted = Wanted::new();
        for host in hosts {
            if let Some(records) = self.allowed(&host, &contents, is_urgent).await {
                wanted.insert(host, Ok(records));
            }
        }
        if let Err(failure) = self.provider.adjust(&mut wanted).await {
            return self.count("read", Err(failure));
        }
        let (mut changes, nothing, awaited) = (Vec::new(), Records::new(), (self.inputs.awaited)());
        for (host, wanted) in wanted {
            let wanted = match wanted {
                Ok(wanted) => wanted,
                Err(failure) => {
                    self.note(&host, |entry| entry.does_not_fit(failure));
                    continue;
                }
            };
            match diff(&host, &self.inputs.hub, contents.get(&host).unwrap_or(&nothing), &wanted) {
                Verdict::Equal => self.note(&host, |entry| entry.stored(Instant::now())),
                Verdict::Conflict(cause) => self.note(&host, |entry| entry.conflicts(cause)),
                Verdict::Write(change)
                    if restore::must_wait(&change.before, (self.inputs.plan)(&host).as_deref(), &awaited) =>
                {
                    self.note(&host, Entry::hold);
                }
                Verdict::Write(change) => {
                    self.ledger.update(&host, |entry| entry.reopen(&change.before));
                    changes.push(change);
                }
            }
        }
        Ok(changes)
    }

    /// The part of the host's wanted records that the hub may have there. `None` if nothing is to be written in this
    /// round.
    async fn allowed(&mut self, host: &Host, contents: &Contents, is_urgent: bool) -> Option<Records> {
        if (self.inputs.keeper)(host) == Keeper::AnotherZone {
            self.ledger.forget(host);
        }
        let (entry, nothing) = (self.ledger.get(host)?, Records::new());
        let (claim, found) = (entry.claim, contents.get(host).unwrap_or(&nothing));
        let (records, caveat) = checks::attach(&entry.wanted, |target| self.provider.check(target));
        self.ledger.update(host, |entry| entry.caveat = caveat);

        let is_owned = diff::is_owned(found, &self.inputs.hub);
        // A host that the hub does not own has no address to withdraw. If it stayed marked as urgent, the check below
        // would put it off for ever.
        self.ledger.update(host, |entry| entry.is_withdrawing &= is_owned);
        let is_apex = self.inputs.is_apex(host);
        let takes_apex = is_apex && !records.is_empty() && !records::claims_challenge_only(&records);
        let is_new = !is_owned && (takes_apex || records::has_addresses(&records));
        let mut obstacle = None;
        if claim != Claim::Ours || is_new {
            obstacle = diff::obstacle(host, &self.inputs.hub, found)
                .or_else(|| diff::delegation(&self.inputs.zone, host, contents));
        }
        if claim != Claim::Ours && !is_owned && obstacle.is_none() {
            // Asking name servers can take seconds. The host stays due if it gives way.
            if is_urgent {
                return None;
            }
            let answer = tokio::select! {
                biased;
                answer = self.provider.unlisted_obstacle(host) => answer,
                () = self.inbox.withdrawal(&self.inputs, &self.ledger) => return None,
            };
            match answer {
                Ok(cause) => obstacle = cause,
                Err(failure) => {
                    self.note(host, |entry| entry.cannot_be_checked(failure, Instant::now()));
                    return None;
                }
            }
        }
        self.ledger.update(host, |entry| entry.checked(obstacle.clone(), Instant::now()));

        if claim != Claim::Ours && is_owned {
            // After a restore, a cluster that has yet to report may have the route.
            if claim == Claim::Idle && (self.inputs.awaited)().is_empty() {
                return Some(records);
            }
            // Records that were handed over keep the name resolving until it is given out.
            if !is_apex || records::challenges(found) == records::challenges(&records) {
                self.note(host, |entry| entry.stored(Instant::now()));
                return None;
            }
            let mut kept = found.clone();
            kept.retain(|key, _| *key != Key::CHALLENGE && !matches!(key.kind, Kind::Obstacle(_)));
            kept.extend(records.into_iter().filter(|(key, _)| *key == Key::CHALLENGE));
            return Some(kept);
        }
        let Some(cause) = obstacle else { return Some(records) };
        if is_apex {
            let plan = (self.inputs.plan)(host).unwrap_or_default();
            let allowed = wanted::wildcard_challenges(records, &plan, &self.inputs.hub);
            if !allowed.is_empty() || records::claims_challenge_only(found) {
                return Some(allowed);
            }
        }
        self.note(host, |entry| entry.conflicts(cause));
        None
    }
}
