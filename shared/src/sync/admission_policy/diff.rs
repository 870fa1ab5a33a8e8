//! The part of a diff that concerns the admission policy.

use super::{Part, Version};
use crate::{
    protocol::{OwnWebhooks, PolicyState, WebhookState},
    sync::{
        action::{Action, ActionError, Subject},
        diff::{Diff, Findings},
    },
};

impl Diff<'_> {
    pub(in crate::sync) fn check_admission_policy(&self, findings: &mut Findings) {
        let policies = &self.cluster.policies;
        findings.report.admission_policy = match (self.desired.admission_policy, policies.listed_at()) {
            _ if policies.off == Some(PolicyState::NotServed) => Some(PolicyState::NotServed),
            (None, _) => {
                (self.desired.own_webhooks == OwnWebhooks::Observed).then_some(PolicyState::NotPushed)
            }
            (Some(false), listed_at) => {
                findings.actions.extend(listed_at.into_iter().flat_map(|version| self.removals(version)));
                Some(PolicyState::NotWanted)
            }
            (Some(true), None) => policies.off.clone(),
            // The webhooks come first: if they are another hub's, so is the name.
            (Some(true), Some(_)) if findings.webhook_in_place.is_none() => None,
            (Some(true), Some(version)) => self.keep_policy(version, findings),
        };
    }

    fn removals(&self, version: Version) -> impl Iterator<Item = Action> {
        Part::BOTH.into_iter().filter_map(move |part| {
            let found = self.cluster.policies.get(part).filter(|found| found.ours)?;
            Some(Action::RemovePolicy { part, version, seen: found.seen.clone() })
        })
    }

    fn keep_policy(&self, version: Version, findings: &mut Findings) -> Option<PolicyState> {
        let name = &self.assignment.scope.instance;
        let parts = Part::BOTH.map(|part| (part, self.cluster.policies.get(part)));
        // Neither is written then: our binding would put someone else's policy in force.
        if let Some((part, _)) = parts.iter().find(|(_, found)| found.is_some_and(|found| !found.ours)) {
            return Some(PolicyState::Failing(format!(
                "the {} {name} is not this hub's. Delete it, or use another instance name",
                part.kind()
            )));
        }
        let (mut current, mut refusal) = (Vec::new(), None);
        for (part, found) in parts {
            if let Some(found) = found.filter(|found| found.is_current) {
                current.push(found.seen.resource_version.as_deref().unwrap_or_default());
                continue;
            }
            findings.actions.push(Action::WritePolicy {
                part,
                version,
                seen: found.map(|found| found.seen.clone()),
            });
            if let Some(ActionError::Refused(cause)) = self.errors.get(&Subject::Policy(part)) {
                refusal.get_or_insert(format!("the {} {name} cannot be written: {cause}", part.kind()));
            }
        }
        if current.len() < Part::BOTH.len() {
            return refusal.map(PolicyState::Failing);
        }
        findings.policy_in_place = Some(current.join(","));
        match self.policy_probed {
            WebhookState::Pending => None,
            WebhookState::Working => Some(PolicyState::Working),
            WebhookState::Failing(cause) => Some(PolicyState::Failing(cause.clone())),
        }
    }
}
