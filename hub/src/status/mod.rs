//! The hub's objects as an operator reads them. Commands, the status page and metrics all show these.

pub(crate) mod census;
mod client;
mod cluster;
mod epoch;
mod host;
mod name_server;
pub(crate) mod page;
mod rollout;
mod shares;
mod state;
mod zone;

use jiff::Timestamp;

pub(crate) use self::{
    client::ClientSummary,
    cluster::{ClusterSummary, clusters},
    epoch::superseded,
    host::{CertificateSummary, HostSummary, NO_INGRESS, Standing},
    name_server::NameServerSummary,
    rollout::RolloutSummary,
    state::{CertificateState, ClusterState, HostState, NameServerState, RolloutState, State, Tone},
    zone::{ZoneInForce, ZoneSummary, ZonesInForce},
};
use crate::metrics::Tally;

/// Counts by state, and includes the states whose count is 0.
pub(crate) fn tally<S: State>(states: impl Iterator<Item = S>) -> Tally {
    let mut tally: Tally = S::ALL.iter().map(|state| (state.name(), 0)).collect();
    states.for_each(|state| *tally.entry(state.name()).or_default() += 1);
    tally
}

/// Such as "12 ready, 1 waiting".
pub(crate) fn in_words(tally: &Tally) -> String {
    let mut counts: Vec<(&usize, &&str)> = tally.iter().map(|(state, count)| (count, state)).collect();
    counts.retain(|(count, _)| **count > 0);
    counts.sort_by_key(|(count, _)| std::cmp::Reverse(**count));
    let parts: Vec<String> = counts.iter().map(|(count, state)| format!("{count} {state}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}

/// Such as "in 89 days" or "3 hours ago".
pub(crate) fn relative(time: Timestamp, now: Timestamp) -> String {
    let seconds = time.duration_since(now).as_secs();
    let (count, unit) = match seconds.unsigned_abs() {
        length @ 0..120 => (length, "seconds"),
        length @ 120..7200 => (length / 60, "minutes"),
        length @ 7200..172_800 => (length / 3600, "hours"),
        length => (length / 86_400, "days"),
    };
    if seconds < 0 { format!("{count} {unit} ago") } else { format!("in {count} {unit}") }
}
