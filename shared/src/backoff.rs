//! Waits between retries.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
const STEADY: Duration = Duration::from_secs(30);

/// Doubles from 100 ms to 5 s, less up to a quarter so that a fleet does not retry in step.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        let delay = FIRST.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Between two connections. One that lasted long starts the delays afresh.
    pub async fn wait_after(&mut self, lasted: Duration) {
        if lasted > STEADY {
            self.reset();
        }
        self.wait().await;
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_start_short_and_stop_growing() {
        let mut backoff = Backoff::default();
        let delays: Vec<Duration> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST);
        assert!(delays[10..].iter().all(|delay| (LONGEST.mul_f64(0.75)..=LONGEST).contains(delay)));
    }
}
