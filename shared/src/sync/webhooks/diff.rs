//! The part of a diff that concerns webhook configurations.

use std::{collections::BTreeMap, sync::Arc};

use super::Found;
use crate::{
    digest, epoch,
    kubernetes::client,
    protocol::{Delivery, OwnWebhooks, WebhookState},
    sync::{
        action::{Action, ActionError, Subject},
        diff::{Diff, Findings},
    },
    webhook::{Configuration, Kind},
};

/// Ordered from best to worst, so that `max` gives the worst of several.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    InPlace,
    Pending,
    Failed(String),
}

impl Diff<'_> {
    pub(in crate::sync) fn check_own_webhooks(&self, findings: &mut Findings) {
        let found =
            self.found(Kind::Mutating, &self.assignment.scope.instance).map(|found| &found.configuration);
        findings.report.ca_bundle = found.map(|found| digest::of(&[found.ca_bundle()]));
        let progress = match &self.desired.own_webhooks {
            OwnWebhooks::Unknown => Progress::Pending,
            OwnWebhooks::Unavailable(cause) => Progress::Failed(cause.clone()),
            OwnWebhooks::Observed if found.is_some() => Progress::InPlace,
            OwnWebhooks::Observed => Progress::Failed(
                "pushing is off and the configuration is missing. Apply the output of `fleetgate webhooks render`".into(),
            ),
            OwnWebhooks::Pushed(wanted) => {
                let each = wanted.iter().map(|wanted| self.check(&epoch::stamp(wanted, self.desired.epoch.as_ref()), findings));
                each.max().unwrap_or(Progress::Pending)
            }
        };
        findings.report.webhook = match progress {
            Progress::Pending => WebhookState::Pending,
            Progress::Failed(cause) => WebhookState::Failing(cause),
            Progress::InPlace => {
                findings.webhook_in_place = found.and_then(|found| found.metadata.resource_version.clone());
                self.probed.clone()
            }
        };
    }

    pub(in crate::sync) fn check_fleet_webhooks(&self, findings: &mut Findings) {
        let Some(wanted) = &self.desired.fleet_webhooks else { return };
        let mut by_name: BTreeMap<(&str, &str), Progress> = BTreeMap::new();
        for configuration in wanted {
            let progress = self.check(configuration, findings);
            let key = (configuration.name(), configuration.revision().unwrap_or_default());
            let worst = by_name.entry(key).or_insert(Progress::InPlace);
            *worst = progress.max(worst.clone());
        }
        for ((name, revision), progress) in by_name {
            let error = match progress {
                Progress::Pending => continue,
                Progress::InPlace => None,
                Progress::Failed(cause) => Some(cause),
            };
            findings.report.deliveries.push(Delivery { name: name.into(), revision: revision.into(), error });
        }

        // Delete only configurations with the hub's label. The name is not enough, because another instance's
        // name may start with ours.
        let delivered =
            self.cluster.webhooks.values().flat_map(|table| table.values()).map(|found| &found.configuration);
        for found in delivered.filter(|found| self.assignment.hub.owns(&found.metadata)) {
            let is_wanted =
                wanted.iter().any(|wanted| wanted.kind == found.kind && wanted.name() == found.name());
            let is_undecided = self.desired.undecided_webhooks.iter().any(|name| name == found.name());
            if !is_wanted && !is_undecided && found.name() != self.assignment.scope.instance {
                findings
                    .actions
                    .push(Action::RemoveWebhook { kind: found.kind, seen: found.metadata.clone() });
            }
        }
    }

    fn check(&self, wanted: &Arc<Configuration>, findings: &mut Findings) -> Progress {
        let (kind, name) = (wanted.kind, wanted.name());
        match self.found(kind, name) {
            Some(found) if !found.ours => {
                return Progress::Failed(format!(
                    "the {kind:?}WebhookConfiguration {name} is not this hub's. Delete it, or use another name"
                ));
            }
            Some(found) if found.fulfils(wanted) => return Progress::InPlace,
            found => {
                let seen = found.map(|found| client::identity(&found.configuration.metadata));
                findings.actions.push(Action::ApplyWebhook { wanted: Arc::clone(wanted), seen });
            }
        }
        match self.errors.get(&Subject::webhook(wanted)) {
            Some(ActionError::Refused(cause)) => Progress::Failed(format!("cannot write {name}: {cause}")),
            _ => Progress::Pending,
        }
    }

    fn found(&self, kind: Kind, name: &str) -> Option<&Found> {
        self.cluster.webhooks.get(&kind)?.get(name).map(Box::as_ref)
    }
}
