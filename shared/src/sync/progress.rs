//! Keeps a clean-up going for as long as it makes progress.

use std::{collections::HashSet, time::Duration};

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Failure;
use crate::scheduling::Backoff;

/// How long a clean-up may fail without progress. The credentials of a deleted Secret are not kept beyond that.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    /// The UIDs of what was restored or deleted. Doing that to an object again is no progress.
    cleaned: HashSet<Option<String>>,
    /// The start, or the first setback since the last progress.
    stalled_since: Option<Instant>,
}

impl Progress {
    /// How many objects have been restored or deleted.
    pub fn count(&self) -> usize {
        self.0.lock().cleaned.len()
    }

    /// Repeats `attempt` until it succeeds, or has failed for a while without progress.
    pub async fn persist<F: Future<Output = Result<(), Failure>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<(), Failure> {
        self.0.lock().stalled_since = Some(Instant::now());
        let (mut backoff, mut is_first) = (Backoff::default(), true);
        loop {
            let before = self.count();
            let outcome = attempt().await;
            // In a large cluster the first pass alone can outlast the patience, though the server answers every call.
            let has_another =
                std::mem::take(&mut is_first) && outcome.as_ref().is_err_and(|it| it.status_code().is_some());
            if outcome.is_ok() || (self.is_stuck() && !has_another) {
                return outcome;
            }
            if self.count() > before {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    pub(super) fn note(&self, object: &ObjectMeta) {
        let mut state = self.0.lock();
        if state.cleaned.insert(object.uid.clone()) {
            state.stalled_since = None;
        }
    }

    /// Notes a setback, and returns whether it is time to give up.
    fn is_stuck(&self) -> bool {
        self.0.lock().stalled_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Whether a clean-up ends well if its first 100 attempts each take a second, clean one object and fail.
    async fn succeeds(uid: fn(usize) -> usize) -> bool {
        let (progress, attempts) = (Progress::default(), AtomicUsize::new(0));
        let attempt = || async {
            let number = attempts.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_secs(1)).await;
            progress.note(&ObjectMeta { uid: Some(uid(number).to_string()), ..ObjectMeta::default() });
            if number < 100 { Err(Failure::Replaced) } else { Ok(()) }
        };
        progress.persist(attempt).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_clean_up_that_reaches_new_objects_goes_on() {
        assert!(succeeds(|number| number).await);
        assert!(!succeeds(|number| number % 3).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_first_pass_gets_a_second_only_if_the_server_answered() {
        let conflict = || kube::Error::Api(kube::core::Status::failure("", "").with_code(409).boxed());
        let silence = || kube::Error::Service("no answer".into());
        for (error, expected) in [(conflict as fn() -> kube::Error, 2), (silence, 1)] {
            let attempts = AtomicUsize::new(0);
            let attempt = || async {
                attempts.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(2 * PATIENCE).await;
                Err(Failure::to("restore")(error()))
            };
            assert!(Progress::default().persist(attempt).await.is_err());
            assert_eq!(attempts.into_inner(), expected);
        }
    }
}
