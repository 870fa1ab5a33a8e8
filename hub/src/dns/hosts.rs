//! Where a server finds the hosts of its zones.

use std::{collections::BTreeSet, sync::Arc};

use fleetgate_shared::host_naming::Host;
use plan::{Plan, answer::Answer};
use tokio::sync::watch;

use crate::store::index::Index;

/// What DNS shows of one host.
pub trait HostRecords: Send + Sync {
    fn answer(&self) -> &Answer;

    /// The TXT values of `_acme-challenge.<host>`.
    fn challenges(&self) -> &BTreeSet<String>;
}

/// A replica's index, or a name server's copy of the zones.
pub trait Hosts: Send + Sync {
    /// False until the hosts are known. Until then, one that is not found may still exist.
    fn is_synced(&self) -> bool;

    fn records(&self, host: &str) -> Option<Arc<dyn HostRecords>>;

    /// Any query for a name that does not exist calls this, so it must not scan the hosts.
    fn has_host_under(&self, name: &str) -> bool;

    fn names(&self) -> Vec<Host>;

    /// Signals that the records of some host may have changed.
    fn changes(&self) -> watch::Receiver<()>;
}

impl HostRecords for Plan {
    fn answer(&self) -> &Answer {
        &self.answer
    }

    fn challenges(&self) -> &BTreeSet<String> {
        &self.challenges
    }
}

impl Hosts for Index {
    fn is_synced(&self) -> bool {
        self.is_synced() && !self.is_behind_name_servers()
    }

    fn records(&self, host: &str) -> Option<Arc<dyn HostRecords>> {
        Some(self.plan(host).filter(|plan| plan.owner.is_some())?)
    }

    fn has_host_under(&self, name: &str) -> bool {
        self.ancestors.contains(name)
    }

    fn names(&self) -> Vec<Host> {
        self.owned_plans().into_iter().map(|(host, _)| host).collect()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.subscriptions.any_host()
    }
}
