//! Tracks each host's state at the DNS provider, and when to check it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fleetgate_shared::{host_naming::Host, scheduling::Doubling};
use plan::{
    Plan, Publication,
    answer::health::Target,
    shared_zone::{CONFLICT, NameState},
};
use tokio::time::Instant;

use super::{
    Failure, Fault, checks,
    records::{self, Records},
};

const RETRY: Doubling = Doubling { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// Someone who moves a name over has deleted its record, and it does not resolve until the hub sees that.
const RECHECK: Duration = Duration::from_secs(3);
const SHORTEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// If the provider has accepted a challenge and still does not serve it after this long, the host reports a failure.
const PATIENCE: Duration = Duration::from_secs(600);

const NONE_SERVED: &str = "The provider took the ACME challenge's TXT record, but a name server of the zone does not \
    serve it. Check that the secondaries follow the primary. With external-dns, use 0.22 or later, with TXT among its \
    --managed-record-types.";

#[derive(Default)]
pub(super) struct Ledger(BTreeMap<Host, Entry>);

/// Whether the hub may write the name's addresses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Ours,
    /// A route waits to hear that this name of a shared zone is free.
    Asked,
    /// A route asks for it, and another namespace's rule is in the way.
    Contested,
    /// It is not given out, and no route asks for it.
    Idle,
}

impl Claim {
    pub(super) fn of(plan: Option<&Plan>) -> Self {
        match plan.filter(|plan| !plan.name.is_ours()) {
            None => Self::Ours,
            Some(plan) if plan.requests.is_empty() => Self::Idle,
            Some(plan) if plan.name == NameState::Unchecked => Self::Asked,
            Some(_) => Self::Contested,
        }
    }
}

pub(super) struct Entry {
    pub(super) wanted: Records,
    pub(super) claim: Claim,
    /// Why the hub cannot have the name's addresses. The apex's challenge is written all the same.
    obstacle: Option<String>,
    /// When to look again whether the name is free.
    recheck: Option<Instant>,
    /// A digest of what is published, from the same plan as `wanted`.
    pub(super) published_digest: String,
    /// Why a record lacks the health check that it should have.
    pub(super) caveat: Option<String>,
    /// The challenges that the provider was seen to serve.
    served: BTreeSet<String>,
    /// Whether the provider may still have an address that is no longer wanted. Such a host is written first.
    pub(super) is_withdrawing: bool,
    /// How many writes the provider has rejected since it last accepted one.
    rejections: u32,
    stage: Stage,
}

enum Stage {
    /// The host must be compared with the provider. Holds the failure of the last attempt, if any.
    Open(Option<Failure>),
    Rejected {
        failure: Failure,
        retry: Instant,
    },
    /// Someone else's record blocks the host. It is tried again at the next full resync, or when its records change.
    Conflict(String),
    /// The provider says that it cannot hold the records. The host is tried again like one with a conflict.
    Unfit(Failure),
    /// The provider may know better than a restored hub. The host is tried again like one with a conflict.
    Held,
    /// The provider has the records, and does not serve the challenges yet.
    Spreading {
        since: Instant,
        poll: Instant,
        /// Why the last poll failed, if it did.
        failure: Option<Failure>,
    },
    Published,
}

impl Ledger {
    pub(super) fn want(&mut self, host: &Host, wanted: Records, claim: Claim) {
        let entry = self.0.entry(host.clone()).or_insert_with(|| Entry {
            wanted: Records::new(),
            claim,
            obstacle: None,
            recheck: None,
            published_digest: String::new(),
            caveat: None,
            served: BTreeSet::new(),
            is_withdrawing: false,
            rejections: 0,
            stage: Stage::Open(None),
        });
        if entry.wanted != wanted || entry.claim != claim {
            entry.is_withdrawing |= entry.would_withdraw(&wanted);
            entry.served.retain(|challenge| records::challenges(&wanted).contains(challenge));
            (entry.wanted, entry.claim, entry.stage) = (wanted, claim, Stage::Open(None));
        }
    }

    pub(super) fn get(&self, host: &Host) -> Option<&Entry> {
        self.0.get(host)
    }

    pub(super) fn update(&mut self, host: &Host, change: impl FnOnce(&mut Entry)) {
        self.0.get_mut(host).map(change);
    }

    pub(super) fn hosts(&self, matching: impl Fn(&Entry) -> bool) -> Vec<Host> {
        self.0.iter().filter(|(_, entry)| matching(entry)).map(|(host, _)| host.clone()).collect()
    }

    pub(super) fn wanted_checks(&self) -> BTreeSet<Target> {
        let wanted: BTreeSet<&Target> =
            self.0.values().flat_map(|entry| checks::wanted(&entry.wanted)).collect();
        wanted.into_iter().cloned().collect()
    }

    /// Forgets the host once nothing of it is left at the provider.
    pub(super) fn release(&mut self, host: &Host) {
        if self
            .get(host)
            .is_some_and(|entry| entry.wanted.is_empty() && matches!(entry.stage, Stage::Published))
        {
            self.0.remove(host);
        }
    }

    pub(super) fn forget(&mut self, host: &Host) {
        self.0.remove(host);
    }

    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        let due = self.0.values().filter_map(|entry| match entry.stage {
            Stage::Open(_) => Some(now),
            Stage::Rejected { retry, .. } => Some(retry),
            Stage::Spreading { poll, .. } => Some(entry.recheck.map_or(poll, |recheck| recheck.min(poll))),
            Stage::Conflict(_) | Stage::Unfit(_) | Stage::Held | Stage::Published => entry.recheck,
        });
        due.min()
    }

    /// How many hosts are in each state, by the metric's label.
    pub(super) fn census(&self) -> BTreeMap<&'static str, i64> {
        let mut census =
            BTreeMap::from(["published", "pending", "conflict", "failed"].map(|state| (state, 0)));
        for entry in self.0.values() {
            let state = match entry.stage {
                Stage::Published if entry.obstacle.is_some() => "conflict",
                Stage::Published if entry.wanted.is_empty() => continue,
                Stage::Published => "published",
                Stage::Open(None) | Stage::Held | Stage::Spreading { failure: None, .. } => "pending",
                Stage::Conflict(_) => "conflict",
                Stage::Open(Some(_)) | Stage::Unfit(_) | Stage::Rejected { .. } | Stage::Spreading { .. } => {
                    "failed"
                }
            };
            *census.entry(state).or_default() += 1;
        }
        census
    }
}

impl Entry {
    pub(super) fn is_due(&self, now: Instant) -> bool {
        match self.stage {
            Stage::Open(_) => true,
            Stage::Rejected { retry, .. } => retry <= now,
            _ => self.recheck.is_some_and(|recheck| recheck <= now),
        }
    }

    pub(super) fn is_due_a_poll(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Spreading { poll, .. } if poll <= now)
    }

    pub(super) fn would_withdraw(&self, wanted: &Records) -> bool {
        !records::addresses(&self.wanted).is_subset(&records::addresses(wanted))
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.rejections > 0
    }

    /// Notes that the provider's records differ from the desired ones.
    pub(super) fn reopen(&mut self, found: &Records) {
        self.served.retain(|challenge| records::challenges(found).contains(challenge));
        self.compare_again();
    }

    pub(super) fn compare_again(&mut self) {
        if !matches!(self.stage, Stage::Open(_) | Stage::Rejected { .. }) {
            self.stage = Stage::Open(None);
        }
    }

    /// Notes that the provider has the desired records.
    pub(super) fn stored(&mut self, now: Instant) {
        (self.rejections, self.is_withdrawing) = (0, false);
        if self.served == records::challenges(&self.wanted) {
            self.stage = Stage::Published;
        } else if !matches!(self.stage, Stage::Spreading { .. }) {
            self.stage = Stage::Spreading { since: now, poll: now, failure: None };
        }
    }

    pub(super) fn polled(&mut self, served: &Result<BTreeSet<String>, Failure>, now: Instant) {
        if let Ok(served) = served {
            self.served.clone_from(served);
        }
        if self.served == records::challenges(&self.wanted) {
            self.stage = Stage::Published;
        } else if let Stage::Spreading { since, poll, failure } = &mut self.stage {
            *failure = served.clone().err();
            *poll = now + (now - *since).clamp(SHORTEST_POLL, LONGEST_POLL);
        }
    }

    pub(super) fn checked(&mut self, obstacle: Option<String>, now: Instant) {
        self.recheck = (obstacle.is_some() && self.claim == Claim::Asked).then(|| now + RECHECK);
        self.obstacle = obstacle;
    }

    pub(super) fn cannot_be_checked(&mut self, failure: Failure, now: Instant) {
        self.does_not_fit(failure);
        self.recheck = Some(now + RECHECK);
    }

    pub(super) fn hold(&mut self) {
        (self.stage, self.rejections, self.is_withdrawing) = (Stage::Held, 0, false);
    }

    pub(super) fn does_not_fit(&mut self, failure: Failure) {
        (self.stage, self.rejections, self.is_withdrawing) = (Stage::Unfit(failure), 0, false);
    }

    pub(super) fn conflicts(&mut self, cause: String) {
        self.served.clear();
        (self.stage, self.rejections, self.is_withdrawing) = (Stage::Conflict(cause), 0, false);
    }

    pub(super) fn failed(&mut self, failure: Failure, now: Instant) {
        self.stage = if failure.fault == Fault::Rejected {
            let delay = RETRY.delay(self.rejections);
            self.rejections = self.rejections.saturating_add(1);
            Stage::Rejected { failure, retry: now + delay }
        } else {
            Stage::Open(Some(failure))
        };
    }

    /// `None` while nothing is known yet.
    pub(super) fn publication(&self, now: Instant) -> Option<Publication> {
        Some(match &self.stage {
            Stage::Open(None) | Stage::Held => return None,
            Stage::Open(Some(failure))
            | Stage::Unfit(failure)
            | Stage::Rejected { failure, .. }
            | Stage::Spreading { failure: Some(failure), .. } => Publication::Failed {
                reason: failure.fault.reason(),
                message: format!("{}.", failure.message),
            },
            Stage::Conflict(cause) => Publication::Failed { reason: CONFLICT, message: cause.clone() },
            Stage::Spreading { since, .. } if now - *since > PATIENCE && self.served.is_empty() => {
                Publication::Failed { reason: "ChallengeNotServed", message: NONE_SERVED.into() }
            }
            Stage::Spreading { .. } | Stage::Published => match self.obstacle.clone() {
                Some(message) if self.served.is_empty() => Publication::Failed { reason: CONFLICT, message },
                Some(conflict) => Publication::OnlyChallenges { challenges: self.served.clone(), conflict },
                None => Publication::Done {
                    challenges: self.served.clone(),
                    published_digest: self.published_digest.clone(),
                    caveat: self.caveat.clone(),
                },
            },
        })
    }
}
