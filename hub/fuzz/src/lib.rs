//! Properties that each parser must have for any input. `make fuzz` runs them; see docs/faults.md.
//!
//! `make lint` compiles this library as an example of the hub crate, so it fails when a parser moves or changes.

#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

pub mod backup;
pub mod certificates;
pub mod dns;
pub mod json;
pub mod manifests;
pub mod name_server;
pub mod names;
pub mod provider;
pub mod registration;
pub mod routes;
mod sealed;

use fleetgate_shared::scope::{Coverage, Scope};

fn scope() -> Scope {
    let coverage = Coverage::Workloads { namespaces: vec!["*".into()], classes: Vec::new() };
    Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage)
}
