//! Probes the addresses of hosts. Every replica and name server does, so failover needs no API server and no leader.

mod attempt;
mod slots;

use std::{sync::Arc, time::Duration};

use plan::answer::{
    health::{Health, Probed, Target},
    thresholds::{FAILURES_TO_FALL, HealthTracker, Reactions},
};
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, Registry, exponential_buckets};
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsConnector;

use self::{
    attempt::Fault,
    slots::{Queue, Slots},
};
use super::own_trouble::Patience;
use crate::{
    certificates::tls,
    metrics::register,
    store::index::{Index, Reporter},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than `INTERVAL`, because each host has its own HTTP probe, while all hosts at an address share one TCP probe.
const HTTP_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after a trusted address has refused a TCP probe. Only then is it asked more often.
const CONFIRM_AFTER: Duration = Duration::from_millis(150);

pub(crate) struct Prober {
    tls: TlsConnector,
    slots: Slots,
    probes: IntCounterVec,
    delay: Histogram,
}

impl Prober {
    pub(crate) fn new(registry: &Registry) -> anyhow::Result<Self> {
        let probes = IntCounterVec::new(Opts::new("probes_total", "Health probes."), &["outcome"])?;
        // Create each series at zero, so that `rate()` sees its first increase.
        ["passed", "failed", "skipped"]
            .iter()
            .for_each(|outcome| probes.with_label_values(&[outcome]).reset());
        let delay =
            HistogramOpts::new("probe_delay_seconds", "How long this process held a health probe up.");
        Ok(Self {
            // A probe carries nothing secret, and the certificate may be anyone's.
            tls: tls::connector(tls::Trust::Anything)?,
            // The listeners raise the soft limit to the hard one.
            slots: Slots::new(getrlimit(Resource::Nofile).maximum),
            probes: register(registry, probes)?,
            delay: register(
                registry,
                Histogram::with_opts(delay.buckets(exponential_buckets(0.125, 2.0, 10)?))?,
            )?,
        })
    }

    pub(crate) async fn run(self, index: Arc<Index>) {
        index.follow_each(|target, reporter| self.follow_for(&index, target, reporter)).await;
    }

    async fn follow_for(&self, index: &Index, target: Target, mut reporter: Reporter<'_, Probed>) {
        let known = reporter.last().clone();
        self.follow(target.clone(), known, || index.has_reacted(&target), |it| reporter.report(it)).await;
    }

    /// Probes `target` for ever, going on from `known`, and passes each verdict to `note`. `has_reacted` says whether
    /// the process there is known to react from other probes than these.
    pub(crate) async fn follow(
        &self,
        target: Target,
        known: Probed,
        has_reacted: impl Fn() -> bool,
        mut note: impl FnMut(Probed),
    ) {
        let interval = if target.request.is_some() { HTTP_INTERVAL } else { INTERVAL };
        let (mut tracker, mut reactions) =
            (HealthTracker::resume(known.health), Reactions::resume(known.has_reacted));
        // Spreads the probes of targets that appear together.
        let mut pause = interval.mul_f64(0.5 + fastrand::f64() / 2.0);
        let (queue, mut due, mut is_slow) = (self.slots.queue(&target), Instant::now(), false);
        loop {
            sleep_until(due).await;
            let slot = queue.enter(is_slow).await;
            let (started, mut patience) = (Instant::now(), Patience::new());
            // An HTTP probe is not hurried: an application's short hiccup is more common than a load balancer's.
            let confirming = (target.request.is_none() && tracker.is_trusted()).then_some(&queue);
            let result = self.probe(&target, confirming, &mut reactions, &has_reacted, &mut patience).await;
            drop(slot);
            self.delay.observe((started - due + patience.own_delay()).as_secs_f64());
            is_slow = patience.used >= INTERVAL;
            due = (started + std::mem::replace(&mut pause, interval)).max(Instant::now());
            let is_refused = matches!(result, Err(Fault::Refused));
            let (outcome, verdicts) = match result {
                Ok(()) => ("passed", Some((Ok(()), 1))),
                Err(Fault::Target(cause)) => ("failed", Some((Err(cause), 1))),
                Err(Fault::Refused) => ("failed", Some((Err("TCP: connection refused".into()), 1))),
                Err(Fault::Confirmed(cause)) => ("failed", Some((Err(cause), FAILURES_TO_FALL))),
                Err(Fault::Own(cause)) => {
                    tracing::debug!(?target, cause, "a probe gives no verdict");
                    ("skipped", None)
                }
            };
            self.probes.with_label_values(&[outcome]).inc();
            if let Some((verdict, times)) = verdicts {
                (0..times).for_each(|_| count(&mut tracker, &target, verdict.clone()));
                if is_refused && confirming.is_some() && tracker.is_trusted() {
                    due = due.min(Instant::now() + CONFIRM_AFTER);
                }
                note(Probed { health: tracker.health.clone(), has_reacted: reactions.is_reactive });
            }
        }
    }

    async fn probe(
        &self,
        target: &Target,
        confirming: Option<&Queue<'_>>,
        reactions: &mut Reactions,
        has_reacted: impl Fn() -> bool,
        patience: &mut Patience,
    ) -> Result<(), Fault> {
        if let Some(request) = &target.request {
            // Boxed, or every target would take the room of a TLS connection all the time.
            return Box::pin(attempt::http(&self.tls, target.address, request, patience)).await;
        }
        let connected = match confirming {
            Some(queue) => attempt::connect_or_confirm(target.address, queue, patience).await,
            None => attempt::connect(target.address, patience).await,
        };
        if target.silent {
            return connected.map(drop);
        }
        reactions.is_reactive = reactions.is_reactive || has_reacted();
        let reaction =
            async { attempt::tcp(connected?, target.address, reactions.is_reactive, patience).await };
        let reaction = reaction.await;
        if !matches!(reaction, Err(Fault::Own(_))) {
            reactions.count(reaction.as_ref().ok());
        }
        reaction.map(drop)
    }
}

fn count(tracker: &mut HealthTracker, target: &Target, verdict: Result<(), String>) {
    let before = tracker.health.clone();
    tracker.count(verdict);
    match (&before, &tracker.health) {
        (Health::Up | Health::Rising | Health::Moved, Health::Down { cause, .. }) => {
            tracing::warn!(?target, cause, "a target is down")
        }
        (Health::Down { .. }, Health::Up) => tracing::info!(?target, "a target is up"),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use tokio::{net::TcpSocket, sync::watch};

    use super::*;

    /// On paused time, from the first probe until the address is down.
    async fn time_to_fall(socket_address: std::net::SocketAddr, health: Health) -> Duration {
        let (prober, started) = (Prober::new(&Registry::new()).unwrap(), Instant::now());
        let (verdicts, mut seen) = watch::channel(health.clone());
        let (target, known) = (Target::new(socket_address, None), Probed { health, has_reacted: true });
        tokio::select! {
            () = prober.follow(target, known, || true, |it| drop(verdicts.send_replace(it.health))) => {}
            _ = seen.wait_for(|health| matches!(health, Health::Down { .. })) => {}
        }
        started.elapsed()
    }

    fn bound() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_confirmed_at_once_only_if_the_address_has_answered() {
        let closed = bound();
        let address = closed.local_addr().unwrap();
        assert!((2 * CONFIRM_AFTER..INTERVAL).contains(&time_to_fall(address, Health::Up).await));
        assert!(time_to_fall(address, Health::Untried).await > INTERVAL);
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_confirmed_within_one_probe_only_if_the_address_has_answered() {
        // With a full backlog, Linux drops each new SYN.
        let listener = bound().listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let _backlog = TcpStream::connect(address).unwrap();
        assert!((INTERVAL..2 * INTERVAL).contains(&time_to_fall(address, Health::Up).await));
        assert!(time_to_fall(address, Health::Untried).await >= 6 * INTERVAL);
    }
}
