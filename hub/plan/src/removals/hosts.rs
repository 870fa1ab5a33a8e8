//! Which hosts a removal would leave without an address.

use std::collections::{BTreeMap, BTreeSet};

use model::{host_naming::Host, sameness::host_mark};

use super::Review;
use crate::{HUB, Plan, Request, answer::Standing, tenant_namespace};

/// What a review needs of one host's plan.
#[derive(Clone, Debug)]
pub struct HostUse {
    pub(super) host: String,
    pub(super) mark: String,
    pub(super) namespace: String,
    pub(super) is_isolated: bool,
    /// By cluster.
    pub(super) copies: BTreeMap<String, HostCopy>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HostCopy {
    pub(super) role: Role,
    pub(super) needs_key: bool,
    /// All of its addresses fail their probes.
    pub(super) is_failing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Published,
    /// It would take over from the published clusters.
    Spare,
    /// Only its probes or its endpoints keep it out of the answer.
    Withdrawn,
    /// It is drained, or lacks its rule, key or address.
    Idle,
}

impl HostCopy {
    pub(super) fn serves(&self) -> bool {
        matches!(self.role, Role::Published | Role::Spare)
    }
}

impl HostUse {
    /// `None` for the hub's own host, which no removal affects.
    pub fn of(host: &Host, plan: &Plan) -> Option<Self> {
        let owner = plan.owner.as_deref().filter(|owner| *owner != HUB)?;
        let namespace = tenant_namespace(owner);
        let copies = plan.answer.standings.iter().map(|(cluster, standing)| {
            let role = match standing {
                Standing::Published { .. } => Role::Published,
                Standing::Standby
                | Standing::OwnStandby
                | Standing::NoWeight
                | Standing::OwnNoWeight
                | Standing::NeverAnswered(_) => Role::Spare,
                Standing::Unhealthy { .. } | Standing::NoEndpoints(_) => Role::Withdrawn,
                _ => Role::Idle,
            };
            let request = plan.requests.get(&(cluster.clone(), namespace.into()));
            let is_failing = matches!(standing, Standing::Unhealthy { .. }) || plan.answer.failing_open;
            (cluster.clone(), HostCopy { role, needs_key: request == Some(&Request::HostAndKey), is_failing })
        });
        Some(Self {
            host: host.to_string(),
            mark: host_mark(host.as_str()),
            namespace: namespace.into(),
            is_isolated: namespace != owner,
            copies: copies.collect(),
        })
    }

    pub(super) fn serving(&self) -> impl Iterator<Item = &String> {
        self.copies.iter().filter(|(_, copy)| copy.serves()).map(|(cluster, _)| cluster)
    }
}

impl Review<'_> {
    /// Whether some cluster would still serve the host after every removal that the next ledger knows of.
    pub(super) fn survives(&self, host: &HostUse) -> bool {
        let keepers = self.next.hold.as_ref().and_then(|hold| hold.hosts.get(&host.mark));
        !self.is_losing_zone(host)
            && host.serving().any(|cluster| {
                !self.next.is_departing(cluster)
                    && keepers.is_none_or(|keepers| !keepers.contains_key(cluster))
            })
    }

    /// Whether those removals and the last hour's together darken more hosts than the limit. A host that has come back
    /// is taken off the count.
    pub(super) fn exceeds_limit(&mut self) -> bool {
        let mut dark: BTreeSet<&String> = BTreeSet::new();
        for host in self.hosts() {
            if self.survives(host) {
                self.next.darkened.remove(&host.mark);
            } else if host.serving().next().is_some() {
                dark.insert(&host.mark);
            }
        }
        dark.extend(self.next.darkened.keys());
        dark.len() > self.seen.limit
    }
}
