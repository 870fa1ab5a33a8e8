//! Measures a hub binary on real API servers, each figure beside a baseline from the same run.
//! `docs/performance.md` gives the methods.

mod failover;
mod figure;
mod footprint;
mod patcher;
mod queries;
mod routes;
mod scale;
mod simulated;
mod speed;
mod stage;
mod updates;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::figure::Figure;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Measure {
    /// Ingress creates and re-applies, 20 a second.
    Create,
    /// HTTPRoute creates, beside Ingress creates.
    Route,
    /// Ingress updates, with and without the admission policy.
    Update,
    /// 300 new Ingresses, until each resolves and has its key.
    Burst,
    /// A changed address, until DNS answers with it.
    Change,
    /// A dead load balancer, and the last ready endpoint gone, until no name server answers with the address.
    Failover,
    /// Withdrawals of healthy addresses in ten minutes of packet loss.
    Loss,
    /// Resident memory with 300 and 1,000 Ingresses.
    Memory,
    /// Memory with 200 MB of unrelated Secrets.
    Secrets,
    /// Memory with 5,000 Services that no Ingress uses.
    Services,
    /// Writes on restart and while idle.
    Writes,
    /// DNS queries a second, beside gdnsd.
    Dns,
    /// A large fleet, beside one of a tenth of its size.
    Scale,
}

/// Runs all measures if none is named, and fails if a target is missed. `clusters` is the size of the large fleet.
pub async fn run(hub: &Path, measures: &[Measure], clusters: usize) -> Result<()> {
    // Each simulated cluster takes three descriptors here and two in the hub, which inherits the limit.
    crate::raise_file_limit()?;
    println!("{}\n\n{}", crate::usage::machine()?, Figure::heading());
    let mut missed = 0;
    for measure in if measures.is_empty() { Measure::value_variants() } else { measures } {
        eprintln!("Measuring {measure:?}");
        let figures = match measure {
            Measure::Create => speed::create(hub).await?,
            Measure::Route => routes::create(hub).await?,
            Measure::Update => updates::with_the_policy(hub).await?,
            Measure::Burst => speed::burst(hub).await?,
            Measure::Change => speed::change(hub).await?,
            Measure::Failover => failover::times(hub).await?,
            Measure::Loss => failover::under_packet_loss(hub).await?,
            Measure::Memory => footprint::memory(hub).await?,
            Measure::Secrets => footprint::secrets(hub).await?,
            Measure::Services => footprint::services(hub).await?,
            Measure::Writes => footprint::writes(hub).await?,
            Measure::Dns => queries::per_second(hub).await?,
            Measure::Scale => scale::compare(hub, clusters).await?,
        };
        figures.iter().for_each(|figure| println!("{figure}"));
        missed += figures.iter().filter(|figure| figure.is_missed()).count();
    }
    ensure!(missed == 0, "targets missed: {missed}");
    Ok(())
}
