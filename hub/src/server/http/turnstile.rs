//! Lets a few TLS handshakes through in each round of the scheduler. Thousands in its queue would keep reviews and the
//! renewal of the Lease waiting behind them.

use tokio::{sync::Semaphore, task::yield_now};

pub(super) const AT_ONCE: usize = 8;

pub(super) struct Turnstile(Semaphore);

impl Default for Turnstile {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE))
    }
}

impl Turnstile {
    /// First come, first served.
    pub(super) async fn pass(&self) {
        let _place = self.0.acquire().await;
        yield_now().await;
    }
}
