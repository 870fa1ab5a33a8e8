//! Carries out the actions of the latest diff, through work queues.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::channel::mpsc::UnboundedSender;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Assignment, Update,
    action::{Action, ActionError, Subject},
    write_failures::{CountFailure, WriteFailures},
};
use crate::scheduling::{Outcome, WorkQueue};

/// The least time between two writes to one object. It rate-limits a fight with a controller that undoes them.
const BETWEEN_WRITES: Duration = Duration::from_millis(100);
/// Kubernetes deletes an Event after an hour, so a warning that still applies is checked this often and
/// written again if it is gone.
const REPEAT_WARNING: Duration = Duration::from_secs(600);

pub(super) type Finished = (Subject, Result<Option<Update>, ActionError>);

#[derive(Default)]
pub(super) struct Writes {
    /// The latest diff's actions. One leaves when it succeeds, so it runs again only if a later diff asks for it.
    wanted: Mutex<HashMap<Subject, Action>>,
    /// Webhook configurations and the admission policy have their own queue, so that a repair never waits behind
    /// thousands of key copies.
    webhooks: WorkQueue<Subject>,
    others: WorkQueue<Subject>,
    pub(super) failures: WriteFailures,
}

impl Writes {
    /// Replaces the actions, and drops the errors of subjects that no longer need an action.
    pub(super) fn want(&self, actions: Vec<Action>, errors: &mut HashMap<Subject, ActionError>) {
        let mut wanted = self.wanted.lock();
        let queued =
            std::mem::replace(&mut *wanted, actions.into_iter().map(|it| (it.subject(), it)).collect());
        errors.retain(|subject, _| wanted.contains_key(subject));
        self.failures.retain(|subject| wanted.contains_key(subject));
        for subject in wanted.keys().filter(|subject| !queued.contains_key(subject)) {
            let queue = if matches!(subject, Subject::Webhook { .. } | Subject::Policy(_)) {
                &self.webhooks
            } else {
                &self.others
            };
            queue.add(subject.clone());
        }
    }

    pub(super) async fn run(
        &self,
        client: &Client,
        assignment: &Assignment,
        finished: UnboundedSender<Finished>,
        count_failure: CountFailure<'_>,
    ) -> Infallible {
        let write = async |subject: Subject| {
            let Some(action) = self.wanted.lock().get(&subject).cloned() else { return Outcome::Done };
            let started = Instant::now();
            let result = action.run(client, assignment).await;
            let retry_at = self.failures.note(&subject, started, result.as_ref().err(), count_failure);
            if result.is_ok() {
                self.wanted.lock().remove(&subject);
            }
            let outcome = match (&result, &subject) {
                (Err(_), _) => retry_at.map_or(Outcome::Failed, Outcome::RequeueAt),
                (Ok(_), Subject::Warning { .. }) => Outcome::Pause(REPEAT_WARNING),
                (Ok(_), _) => Outcome::Pause(BETWEEN_WRITES),
            };
            // The receiver lives as long as this future, so the send cannot fail.
            let _ = finished.unbounded_send((subject, result));
            outcome
        };
        tokio::join!(self.webhooks.work(&write), self.others.work(&write)).0
    }
}

/// Remembers how a write ended, for the next diff to report.
pub(super) fn note_result(
    errors: &mut HashMap<Subject, ActionError>,
    subject: Subject,
    error: Option<&ActionError>,
) {
    let known = errors.remove(&subject);
    let Some(error) = error else { return };
    if let ActionError::Refused(cause) = error
        && known.as_ref() != Some(error)
    {
        tracing::warn!(?subject, cause, "the cluster refused a write");
    }
    // A transient error does not replace an earlier one, which has the cause that the user needs to see.
    let is_transient = matches!(error, ActionError::Transient | ActionError::Unavailable(_));
    errors.insert(subject, known.filter(|_| is_transient).unwrap_or_else(|| error.clone()));
}
