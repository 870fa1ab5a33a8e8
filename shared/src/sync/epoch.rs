//! Keeps a hub from writing to a cluster that its restored successor has taken over.

use super::diff::{Diff, Findings};
use crate::{
    epoch::{ANNOTATION, Epoch},
    protocol::WebhookState,
    webhook::Kind,
};

impl Diff<'_> {
    /// Reports the cluster's epoch, and drops every action if that is later than the hub's.
    pub(super) fn yield_to_later_epoch(&self, findings: &mut Findings) {
        findings.report.epoch = self.clusters_epoch();
        if self.desired.is_superseded_in(&findings.report) {
            findings.actions.clear();
            (findings.webhook_in_place, findings.policy_in_place) = (None, None);
            findings.report.webhook = WebhookState::Pending;
        }
    }

    fn clusters_epoch(&self) -> Option<Epoch> {
        let found = self.cluster.webhooks.get(&Kind::Mutating)?.get(&self.assignment.scope.instance)?;
        found.configuration.metadata.annotations.as_ref()?.get(ANNOTATION)?.parse().ok()
    }
}
