//! How many probe results in a row it takes to withdraw an address, and to bring it back.

use super::health::Health;

pub const FAILURES_TO_FALL: u32 = 3;
const SUCCESSES_TO_RISE: u32 = 4;
/// How many closes in a row show that a process reacts to probes. One is not enough, because a process that never
/// reacts also closes its connections when it exits.
const CLOSES_TO_REACT: u32 = 3;

/// What the server did after accepting a probe's connection.
pub enum Reaction {
    Reply,
    Close,
    Silence,
}

/// Tracks whether the process at an address has reacted to probes. Once it has, no reaction counts as a failure.
#[derive(Default)]
pub struct Reactions {
    pub is_reactive: bool,
    closes_in_a_row: u32,
}

impl Reactions {
    pub fn resume(is_reactive: bool) -> Self {
        Self { is_reactive, closes_in_a_row: 0 }
    }

    /// `reaction` is `None` if the probe failed.
    pub fn count(&mut self, reaction: Option<&Reaction>) {
        let is_close = matches!(reaction, Some(Reaction::Close));
        self.closes_in_a_row = if is_close { self.closes_in_a_row.saturating_add(1) } else { 0 };
        self.is_reactive |=
            matches!(reaction, Some(Reaction::Reply)) || self.closes_in_a_row >= CLOSES_TO_REACT;
    }
}

/// Applies the rise and fall thresholds to probe results, so that one lost probe does not change the health.
#[derive(Default)]
pub struct HealthTracker {
    pub health: Health,
    has_answered: bool,
    successes: u32,
    failures: u32,
}

impl HealthTracker {
    /// Goes on from a stored verdict, which then changes by the usual thresholds.
    pub fn resume(health: Health) -> Self {
        Self { has_answered: health.has_answered() || health == Health::Moved, health, ..Self::default() }
    }

    /// Whether the target is expected to pass, because it has answered before and is not down.
    pub fn is_trusted(&self) -> bool {
        self.has_answered && !matches!(self.health, Health::Down { .. })
    }

    pub fn count(&mut self, result: Result<(), String>) {
        let is_down = matches!(self.health, Health::Down { .. });
        match result {
            Ok(()) => {
                (self.has_answered, self.failures, self.successes) =
                    (true, 0, self.successes.saturating_add(1));
                if self.successes >= SUCCESSES_TO_RISE {
                    self.health = Health::Up;
                } else if self.health.is_untried() {
                    self.health = Health::Rising;
                }
            }
            Err(cause) => {
                (self.successes, self.failures) = (0, self.failures.saturating_add(1));
                if self.failures >= FAILURES_TO_FALL && !is_down {
                    self.health = Health::Down { cause, has_answered: self.has_answered };
                }
            }
        }
        if let Health::Down { has_answered, .. } = &mut self.health {
            *has_answered = self.has_answered && (*has_answered || self.failures >= FAILURES_TO_FALL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(results: &str) -> Health {
        let mut tracker = HealthTracker::default();
        results
            .chars()
            .for_each(|result| tracker.count(if result == '+' { Ok(()) } else { Err("no".into()) }));
        tracker.health
    }

    #[test]
    fn a_reply_shows_that_a_process_reacts_and_its_end_does_not() {
        use Reaction::{Close, Reply, Silence};
        let is_reactive = |history: &[Option<Reaction>]| {
            let mut reactions = Reactions::default();
            history.iter().for_each(|reaction| reactions.count(reaction.as_ref()));
            reactions.is_reactive
        };
        assert!(is_reactive(&[Some(Reply), Some(Silence)]));
        assert!(is_reactive(&[Some(Close), Some(Close), Some(Close), None]));
        assert!(!is_reactive(&[Some(Silence), Some(Close), None, Some(Close), Some(Silence), Some(Close)]));
    }

    #[test]
    fn a_stored_verdict_needs_as_many_results_to_change_as_a_fresh_one() {
        let down = Health::Down { cause: "no".into(), has_answered: true };
        let resumed = |health: &Health, results: usize, result: Result<(), String>| {
            let mut tracker = HealthTracker::resume(health.clone());
            (0..results).for_each(|_| tracker.count(result.clone()));
            tracker.health
        };
        assert_eq!(resumed(&down, 3, Ok(())), down);
        assert_eq!(resumed(&down, 4, Ok(())), Health::Up);
        assert_eq!(resumed(&down, 9, Err("no".into())), down);
        assert_eq!(resumed(&Health::Up, 2, Err("no".into())), Health::Up);
        assert_eq!(resumed(&Health::Moved, 1, Ok(())), Health::Rising);
        assert_eq!(resumed(&Health::Moved, 3, Err("no".into())), down);
        assert_eq!(resumed(&Health::Up, 3, Err("no".into())), down);
    }

    #[test]
    fn a_target_falls_after_three_failures_and_returns_after_four_successes() {
        let down = |has_answered| Health::Down { cause: "no".into(), has_answered };
        assert_eq!(after("++++-+--+--"), Health::Up);
        assert_eq!(after("++++---"), down(true));
        assert_eq!(after("++++---+++-+++"), down(true));
        assert_eq!(after("++++---++++"), Health::Up);
        assert_eq!(after("--"), Health::Untried);
        assert_eq!(after("---"), down(false));
        assert_eq!(after("---++"), down(false), "its first answers must not withdraw an address");
        assert_eq!(after("---++---"), down(true));
    }
}
