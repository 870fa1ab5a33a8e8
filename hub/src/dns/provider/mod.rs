//! Publishes the plans in a name server other than the built-in one.
//!
//! ```text
//! Plan ─► wanted::records ─┐
//!                          ├─► diff ─► Change ─► batches ─► Provider::write
//! Provider::read ──────────┘
//! ```

mod checks;
mod choice;
pub mod diff;
mod epoch;
mod external_dns;
mod flags;
mod former;
mod geolocation;
mod ledger;
mod publisher;
pub mod records;
mod removal;
mod restore;
pub mod rfc2136;
#[cfg(feature = "aws")]
pub mod route53;
mod spread;
mod wanted;
pub mod webhook;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use fleetgate_shared::host_naming::Host;
use plan::answer::health::Target;

use self::{
    checks::CheckState,
    diff::Change,
    records::{Contents, Records, Weights},
};
pub(crate) use self::{choice::Choice, flags::Flags, zones::Publishers};

/// The capacity of one batch, in the unit of [`Provider::load`].
const FULL_LOAD: usize = 1000;

/// Each host's wanted records, or why the provider cannot hold them.
type Wanted = BTreeMap<Host, Result<Records, Failure>>;

trait Provider: Send {
    fn weights(&self) -> Weights;

    /// Whether it can answer by the client's country and continent.
    fn has_geolocation(&self) -> bool {
        false
    }

    /// Whether its service may fail every write below some TTL. Only the zone's TTL is known to be high enough.
    fn has_least_ttl(&self) -> bool {
        false
    }

    /// Reads the records of these hosts, or of all hosts, whoever owns them. It may return more than was asked for.
    fn read(&mut self, hosts: Option<&[Host]>) -> impl Future<Output = Result<Contents, Failure>> + Send;

    /// Those of the hosts that `read` can give quickly. The others need `seek`, or a listing of the zone.
    fn quick_to_read(&self, hosts: &[Host]) -> Vec<Host> {
        hosts.to_vec()
    }

    /// Reads one page with some of these hosts, none of which is quick to read, and returns those. It makes them quick
    /// to read, unless they have no records of the hub's.
    fn seek(&mut self, hosts: &[Host]) -> impl Future<Output = Result<Vec<Host>, Failure>> + Send {
        async { Ok(hosts.to_vec()) }
    }

    /// Lists one more page for the next `read` of all hosts, and returns whether that was the last. Other calls may come
    /// in between. Safe to cancel.
    fn list_page(&mut self) -> impl Future<Output = Result<bool, Failure>> + Send {
        async { Ok(true) }
    }

    /// For a provider whose `read` does not show others' records: the cause and the remedy, if the name has one. Safe
    /// to cancel.
    fn unlisted_obstacle(
        &mut self,
        _: &Host,
    ) -> impl Future<Output = Result<Option<String>, Failure>> + Send {
        async { Ok(None) }
    }

    /// Follows a read, and changes the wanted records into what the provider would store for them.
    fn adjust(&mut self, _: &mut Wanted) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// How much of a batch's capacity the change uses, in thousandths.
    fn load(&self, change: &Change) -> usize;

    /// Succeeds if all of the changes are made. It writes only while this replica leads, and a part of a rejected batch
    /// may be passed to it again.
    fn write(&mut self, batch: &[Change]) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Which of these challenges, all written to the provider, an ACME server would now see. Safe to cancel.
    fn serves(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> impl Future<Output = Result<BTreeSet<String>, Failure>> + Send;

    /// The hub's epoch record, as of the last read. `None` for a provider that cannot hold one.
    fn epoch(&self) -> Option<&epoch::Record>;

    /// Writes the epoch record, unless it has changed since the last read.
    fn record_epoch(&mut self, epoch: u64) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The provider's own health check for this probe, as of the last read.
    fn check(&self, _: &Target) -> CheckState {
        CheckState::Pending
    }

    /// Makes one health check that is wanted, or deletes one that is neither wanted nor in use. `None` if there is
    /// nothing to do.
    fn tend_checks(
        &mut self,
        _wanted: &BTreeSet<Target>,
    ) -> impl Future<Output = Option<Result<(), Failure>>> + Send {
        async { None }
    }
}

/// Packs changes into batches. One host's change is never split, so its name never lacks records between two writes.
fn pack(mut changes: &[Change], load: impl Fn(&Change) -> usize) -> Vec<&[Change]> {
    let mut batches = Vec::new();
    while !changes.is_empty() {
        let mut total = 0;
        let fitting = changes.iter().take_while(|change| {
            total += load(change);
            total <= FULL_LOAD
        });
        let (batch, rest) = changes.split_at(fitting.count().max(1));
        batches.push(batch);
        changes = rest;
    }
    batches
}

/// A failed call to the provider. The message goes into a condition, so it must stay the same while the cause does.
#[derive(Clone, Debug, PartialEq)]
struct Failure {
    fault: Fault,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Unavailable,
    Throttled,
    /// The credentials or the zone are wrong, for every host.
    Refused,
    /// The provider rejected this batch, but may accept a part of it.
    Rejected,
    /// A write failed without a cause and changed nothing. One host may be to blame, or the service may be throttling.
    Unexplained,
    /// A hub that was restored from this one's backup publishes the zone now.
    Superseded,
}

impl Failure {
    /// Turns `Rejected` into `Refused`, for a call that cannot fail because of a single host.
    fn of_every_host(self) -> Self {
        if self.fault == Fault::Rejected { Fault::Refused.because(self.message) } else { self }
    }
}

impl Fault {
    fn because(self, message: impl Into<String>) -> Failure {
        Failure { fault: self, message: message.into() }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Unavailable | Self::Unexplained => "ProviderUnavailable",
            Self::Throttled => "ProviderThrottled",
            Self::Refused => "ProviderRefused",
            Self::Rejected => "RecordRejected",
            Self::Superseded => "HubSuperseded",
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::Throttled => "throttled",
            Self::Refused => "refused",
            Self::Rejected | Self::Unexplained => "rejected",
            Self::Superseded => "superseded",
        }
    }
}
