//! Logs, counts and reports the writes that fail although the cluster has not refused them.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::action::{ActionError, Subject};

/// How long a write must fail before the cluster's status says so.
const LASTING: Duration = Duration::from_secs(3);
/// A replica of the hub may be a moment behind the sync loop, and then mutates nothing.
const LASTING_UNMUTATED: Duration = Duration::from_secs(10);
/// A write that is undone is tried again after as long as that has lasted, within these limits.
const RETRY_UNDONE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));

pub(super) const UNDONE: &str = "another admission webhook or policy of this cluster changes or removes the rule, the tls \
                                 entry or the annotations that fleetgate adds; make it leave those alone";
const UNMUTATED: &str = "it comes back from a patch without the webhook's changes";

/// Adds one to the metric of failed writes.
pub type CountFailure<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
pub(super) struct WriteFailures(Mutex<HashMap<Subject, Failing>>);

struct Failing {
    since: Instant,
    /// The cause that was last logged.
    logged: String,
    is_lasting: bool,
}

impl WriteFailures {
    /// Notes how a write ended. Returns when to try it again, if the usual backoff is too quick for that.
    pub(super) fn note(
        &self,
        subject: &Subject,
        started: Instant,
        error: Option<&ActionError>,
        count_failure: CountFailure<'_>,
    ) -> Option<Timestamp> {
        let mut all = self.0.lock();
        let (cause, quiet, lasting) = match error {
            Some(ActionError::Unavailable(cause)) => (cause.as_str(), Duration::ZERO, LASTING),
            Some(ActionError::Unmutated) => (UNMUTATED, LASTING_UNMUTATED, LASTING_UNMUTATED),
            Some(ActionError::Undone) => (UNDONE, Duration::ZERO, Duration::ZERO),
            Some(ActionError::Transient) => return None,
            Some(ActionError::Foreign | ActionError::Refused(_)) | None => {
                all.remove(subject);
                return None;
            }
        };
        let new = Failing { since: started, logged: String::new(), is_lasting: false };
        let failing = all.entry(subject.clone()).or_insert(new);
        let lasted = failing.since.elapsed();
        if lasted >= quiet {
            count_failure();
            if failing.logged != cause {
                tracing::warn!(object = describe(subject), cause, "a write to the cluster failed");
                failing.logged = cause.into();
            }
        }
        failing.is_lasting = lasted >= lasting && !failing.logged.is_empty();
        let pause = lasted.clamp(RETRY_UNDONE.0, RETRY_UNDONE.1);
        Timestamp::now().checked_add(pause).ok().filter(|_| error == Some(&ActionError::Undone))
    }

    pub(super) fn retain(&self, is_wanted: impl Fn(&Subject) -> bool) {
        self.0.lock().retain(|subject, _| is_wanted(subject));
    }

    /// The write that has failed for longest, with the cause.
    pub(super) fn lasting(&self) -> Option<String> {
        let all = self.0.lock();
        let (subject, failing) = all.iter().filter(|(_, it)| it.is_lasting).min_by_key(|(_, it)| it.since)?;
        Some(format!("{}: {}", describe(subject), failing.logged))
    }
}

fn describe(subject: &Subject) -> String {
    match subject {
        Subject::Webhook { name, .. } => format!("the webhook configuration {name}"),
        Subject::Policy(_) => "the admission policy".into(),
        Subject::Key(path) => format!("the Secret {path}"),
        Subject::Route(kind, path) => format!("the {kind} {path}"),
        Subject::Listeners(holder, path) => format!("the {} {path}", holder.kind()),
        Subject::ManagedHost(path) => format!("the ManagedHost {path}"),
        Subject::Warning { .. } => "an Event".into(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn every_failure_is_counted_and_one_that_lasts_is_reported_until_the_write_succeeds() {
        let (failures, count) = (WriteFailures::default(), AtomicUsize::new(0));
        let counter = || _ = count.fetch_add(1, Ordering::Relaxed);
        let note = |error: Option<ActionError>| {
            failures.note(&Subject::Key("shop/key".into()), Instant::now(), error.as_ref(), &counter);
            failures.lasting()
        };
        let busy = || Some(ActionError::Unavailable("busy".into()));
        assert_eq!(note(busy()), None);
        tokio::time::advance(LASTING).await;
        assert_eq!(note(busy()).unwrap(), "the Secret shop/key: busy");
        assert!(note(Some(ActionError::Transient)).is_some());
        assert_eq!((note(None), note(Some(ActionError::Unmutated))), (None, None));
        assert_eq!(count.load(Ordering::Relaxed), 2);
    }
}
