//! Writes changes in batches, and finds the hosts that the provider rejects.

use std::{collections::VecDeque, time::Duration};

use futures::FutureExt;
use tokio::time::Instant;

use super::Publisher;
use crate::dns::provider::{Failure, Fault, Provider, diff::Change, ledger::Entry, pack};

/// How long failures without a cause count as an outage. Two bad hosts look the same, and hold up the others meanwhile.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_OF_A_WITHDRAWAL: Duration = Duration::from_secs(5);

impl<P: Provider> Publisher<P> {
    /// Writes the changes in batches. A rejected batch is halved until the failing hosts are isolated. In later rounds
    /// those hosts are written last, one at a time.
    pub(super) async fn write(&mut self, mut changes: Vec<Change>) -> Result<(), Failure> {
        changes.sort_by_key(|change| !self.is_withdrawing(&change.host));
        let (suspect, sound): (Vec<Change>, Vec<Change>) = changes
            .into_iter()
            .partition(|change| self.ledger.get(&change.host).is_some_and(Entry::is_suspect));
        let mut batches = pack(&sound, |change| self.provider.load(change));
        batches.extend(suspect.chunks(1));
        let mut batches = VecDeque::from_iter(batches.into_iter().map(|batch| (batch, false)));
        let has_withdrawal = sound.iter().any(|change| self.is_withdrawing(&change.host));
        let mut was_unexplained = false;
        while let Some((batch, is_second_half)) = batches.pop_front() {
            let mut written = self.provider.write(batch).await;
            let has_first_half_failed = std::mem::take(&mut was_unexplained) && is_second_half;
            if let Err(Failure { fault: fault @ Fault::Unexplained, .. }) = &mut written {
                // Halving down to single hosts takes two calls for each, which a service that throttles can least bear.
                let waits = has_first_half_failed && self.may_be_outage(has_withdrawal);
                *fault = if waits { Fault::Unavailable } else { Fault::Rejected };
                was_unexplained = true;
            }
            match (self.count("write", written), batch) {
                (Ok(()), _) => {
                    for change in batch {
                        self.note(&change.host, |entry| entry.stored(Instant::now()));
                    }
                }
                (Err(failure), _) if failure.fault != Fault::Rejected => return Err(failure),
                (Err(failure), [Change { host, .. }]) => {
                    tracing::warn!(%host, cause = failure.message, "the DNS provider rejects a host's records");
                    self.note(host, |entry| entry.failed(failure, Instant::now()));
                }
                (Err(_), _) => batches.extend(batch.chunks(batch.len().div_ceil(2)).zip([false, true])),
            }
            // The hosts that are left stay due. Withdrawals that are already under way do not give way to later ones.
            let is_urgent =
                |(batch, _): &(&[Change], bool)| batch.iter().any(|change| self.is_withdrawing(&change.host));
            if !batches.iter().any(is_urgent)
                && self.inbox.withdrawal(&self.inputs, &self.ledger).now_or_never().is_some()
            {
                break;
            }
        }
        if batches.is_empty() {
            self.stalled_since = None;
        }
        Ok(())
    }

    fn may_be_outage(&mut self, is_urgent: bool) -> bool {
        let patience = if is_urgent { PATIENCE_OF_A_WITHDRAWAL } else { PATIENCE };
        self.stalled_since.get_or_insert_with(Instant::now).elapsed() < patience
    }
}
