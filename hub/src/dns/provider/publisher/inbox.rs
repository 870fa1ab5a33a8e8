//! The hosts of one zone whose plans have changed, and the records that they should have.

use std::{collections::BTreeSet, mem::take, time::Duration};

use fleetgate_shared::host_naming::Host;
use plan::Plan;
use tokio::time::{Instant, timeout_at};

use super::Inputs;
use crate::dns::provider::{
    ledger::Ledger,
    records::{self, Records},
    wanted::{self, Style},
};

/// How long changes are collected. A failing cluster changes all of its hosts at once, and they should share a write.
const BATCH_WINDOW: Duration = Duration::from_millis(100);

pub(super) struct Inbox {
    style: Style,
    /// The hosts that changed during a round. The ledger gets them only after the round, whose writes rest on the
    /// earlier plans.
    early: BTreeSet<Host>,
    /// Whether one of those is to lose an address.
    pub(super) has_withdrawal: bool,
}

impl Inbox {
    pub(super) fn new(style: Style) -> Self {
        Self { style, early: BTreeSet::new(), has_withdrawal: false }
    }

    pub(super) fn wanted(&self, inputs: &Inputs, host: &Host, plan: Option<&Plan>) -> Records {
        let Some(plan) = plan else { return Records::new() };
        let (records, is_ours) = (wanted::records(host, plan, &inputs.hub, self.style), plan.name.is_ours());
        // The challenge of the zone's wildcard certificate is at the apex, whoever has the apex's addresses.
        let has_own = records::has_addresses(&records) || plan.challenges != plan.wildcard_challenges;
        if inputs.is_apex(host) && !(is_ours && has_own) {
            wanted::wildcard_challenges(records, plan, &inputs.hub)
        } else if is_ours {
            records
        } else {
            Records::new()
        }
    }

    /// Waits for changes, but not beyond `due`.
    pub(super) async fn collect(&mut self, inputs: &Inputs, due: Instant) -> BTreeSet<Host> {
        if self.early.is_empty() {
            self.early.extend(timeout_at(due, next(inputs)).await.ok());
        }
        let others = inputs.changed.batch(BATCH_WINDOW).await;
        self.early.extend(others.into_iter().filter(|host| inputs.covers(host)));
        self.has_withdrawal = false;
        take(&mut self.early)
    }

    /// Ends once some host is to lose an address. Safe to cancel.
    pub(super) async fn withdrawal(&mut self, inputs: &Inputs, ledger: &Ledger) {
        while !self.has_withdrawal {
            let host = next(inputs).await;
            let wanted = self.wanted(inputs, &host, (inputs.plan)(&host).as_deref());
            self.has_withdrawal = ledger.get(&host).is_some_and(|entry| entry.would_withdraw(&wanted));
            self.early.insert(host);
        }
    }
}

async fn next(inputs: &Inputs) -> Host {
    loop {
        let host = inputs.changed.next().await;
        if inputs.covers(&host) {
            return host;
        }
    }
}
