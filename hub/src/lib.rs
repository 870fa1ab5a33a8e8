//! The hub.
//!
//! ```text
//! Ingress write ──► webhooks ──► hosts ──► DNSRecord, Certificate
//!                                  ▲
//! clusters ── RouteSlice ─► store ─► plan ─► dns, certificates
//!    ▲                                │
//!    └─────────── Desired ────────────┘
//! ```
//!
//! Imports go one way. docs/architecture.md has the layers, and tests/layers.rs keeps them. The modules that are
//! public are so for the fuzz targets.

#[cfg(feature = "aws")]
mod aws;
pub mod certificates;
pub mod cli;
pub mod clusters;
pub mod dns;
mod flag;
mod hosts;
mod limits;
mod metrics;
pub mod name_servers;
mod sealed;
mod server;
mod status;
mod store;
pub mod webhooks;

use std::{io, process::ExitCode};

#[tokio::main]
pub async fn main() -> ExitCode {
    // A broken pipe is not an error: a reader such as `head` has read all that it wants.
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    let outcome = cli::run().await;
    fleetgate_shared::process::exit_code(
        outcome.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) }),
    )
}
