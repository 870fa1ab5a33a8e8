//! One name server that follows the whole fleet. It runs only for its own phase, since it probes every address too.

use std::path::Path;

use anyhow::Result;

use super::{everywhere::Answers, population::Population};

#[derive(Debug)]
pub(super) struct Follower {
    pub(super) peak_memory: f64,
    pub(super) everywhere: Answers,
}

impl Population {
    /// The name server fetches the zone, follows a round of changes, and starts again from its stored copy.
    pub(super) async fn with_a_name_server(&self, binary: &Path) -> Result<Follower> {
        let server = self.stage.name_server(binary, "bench").await?;
        self.changes().await?;
        self.all_resolve(&server).await?;
        let everywhere = self.answers_everywhere(&server).await?;
        let first_peak = server.process().peak_memory()?;

        server.process().stop().await?;
        server.start().await?;
        self.all_resolve(&server).await?;
        Ok(Follower { peak_memory: first_peak.max(server.process().peak_memory()?), everywhere })
    }
}
