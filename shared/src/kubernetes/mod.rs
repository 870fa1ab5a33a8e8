//! Plumbing for any kind: clients with deadlines, watches, their caches, and Events.

pub mod client;
pub mod event;
mod multiplexed;
pub mod table;
pub(crate) mod throttle;
pub mod watch;
