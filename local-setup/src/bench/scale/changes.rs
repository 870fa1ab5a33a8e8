//! The cost of one changed address, in a calm fleet and while a tenth of it hangs.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::time::sleep_until;

use super::{layout::hangs, population::Population};
use crate::bench::{
    figure::median,
    simulated::HEARTBEAT,
    speed::POLL,
    stage::{PATIENCE, derived_host, name, timed},
};

const CHANGES: usize = 300;
/// How many rounds of changes pass before the hub notices a silent agent. The baseline runs as many, so that
/// the worst rounds can be compared.
pub(super) const ROUNDS_TO_NOTICE: usize = 4;

#[derive(Debug)]
pub(super) struct Change {
    pub(super) milliseconds: f64,
    pub(super) writes: f64,
}

impl Population {
    /// Measures address changes, in a number of clusters that stops growing with the fleet's size. It runs for one
    /// heartbeat interval, so that it meets every agent's report.
    pub(super) async fn changes(&self) -> Result<Change> {
        let writes = self.stage.writes().await?;
        let started = tokio::time::Instant::now();
        let agents = self.agents.iter().filter(|(cluster, _)| !hangs(*cluster)).take(CHANGES / 4).cycle();
        let (mut moved, mut times) = (BTreeSet::new(), Vec::new());
        for (step, (cluster, agent)) in (0..).zip(agents.take(CHANGES)) {
            sleep_until(started + Duration::from_millis(40) * step).await;
            let (name, mut addresses) = (name(*cluster), self.addresses_of(*cluster));
            if !moved.remove(cluster) {
                moved.insert(*cluster);
                addresses[0] = self.elsewhere.address;
            }
            let host = derived_host(&name);
            agent.set_address(&name, addresses[0]);
            times.push(timed(self.stage.resolves(&host, &addresses, POLL * 5)).await?);
        }
        sleep_until(started + HEARTBEAT).await;
        let writes = self.stage.writes().await? - writes;
        for (cluster, agent) in self.agents.iter().filter(|(cluster, _)| moved.contains(cluster)) {
            agent.set_address(&name(*cluster), self.controllers[*cluster].address);
        }
        self.stage.settle().await?;
        let count = times.len() as f64;
        Ok(Change { milliseconds: median(&times), writes: writes / count })
    }

    /// Makes a tenth of the clusters hang. Returns the median time of a change in each round, until the hub
    /// has marked all of them as disconnected.
    pub(super) async fn with_a_tenth_hanging(&self) -> Result<Vec<f64>> {
        let hanging = self.hang()?;
        let (started, mut rounds) = (Instant::now(), Vec::new());
        loop {
            rounds.push(self.changes().await?.milliseconds);
            let lost = self.disconnected().await?;
            eprintln!(
                "  {} of {} noticed; each round's median change in ms: {rounds:.2?}",
                lost.len(),
                hanging.len()
            );
            ensure!(
                lost.is_subset(&hanging),
                "clusters that do not hang are disconnected: {:?}",
                &lost - &hanging
            );
            if lost == hanging && rounds.len() >= ROUNDS_TO_NOTICE {
                break;
            }
            ensure!(started.elapsed() < PATIENCE, "the hub does not notice {:?}", &hanging - &lost);
        }
        self.all_resolve(&self.stage.hub).await?;
        Ok(rounds)
    }
}
