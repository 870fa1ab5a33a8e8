//! The phases that both fleets go through, and what each costs the hub. Writes are counted at the API servers.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;

use super::{
    changes::Change,
    everywhere::{Answers, Objects},
    population::Population,
};
use crate::bench::{
    simulated::HEARTBEAT,
    stage::{derived_host, name},
};

pub(super) struct Costs {
    pub(super) registration: Work,
    pub(super) fill: Work,
    pub(super) false_alarms: f64,
    pub(super) answers: Answers,
    pub(super) objects: Objects,
    pub(super) idle: Work,
    pub(super) change: Change,
    pub(super) restart: Restart,
    pub(super) peak_memory: f64,
}

/// What one phase took.
#[derive(Debug)]
pub(super) struct Work {
    pub(super) seconds: f64,
    pub(super) cpu: f64,
    pub(super) writes: f64,
    /// The benchmark's own Ingresses and their statuses are among them.
    pub(super) stand_in_writes: f64,
}

#[derive(Debug)]
pub(super) struct Restart {
    pub(super) seconds: f64,
    pub(super) writes: f64,
}

impl Work {
    /// The share of one core.
    pub(super) fn load(&self) -> f64 {
        self.cpu / self.seconds
    }
}

impl Population {
    pub(super) async fn measure(&mut self) -> Result<Costs> {
        let registration = self.work("registering", Self::register).await?;
        let fill = self.work("publishing", Self::fill).await?;
        let false_alarms = self.tell("false alarms", self.false_alarms().await?)?.iter().map(|it| it.1).sum();
        let answers =
            self.tell("the host in every cluster", self.answers_everywhere(&self.stage.hub).await?)?;
        let objects = self.tell("its objects", self.objects_everywhere().await?)?;

        sleep(Duration::from_secs(3)).await;
        let idle = self
            .work("idle", async |_| {
                sleep(HEARTBEAT).await;
                Ok(())
            })
            .await?;
        let change = self.tell("one change", self.changes().await?)?;

        let first_peak = self.peak_memory()?;
        let restart = self.tell("restart", self.restart().await?)?;
        let peak_memory = first_peak.max(self.peak_memory()?);
        Ok(Costs { registration, fill, false_alarms, answers, objects, idle, change, restart, peak_memory })
    }

    /// Prints a phase's figures at once, so that a run which is cut off still tells something.
    pub(super) fn tell<T: Debug>(&self, phase: &str, figures: T) -> Result<T> {
        let (clusters, memory) = (self.layout.clusters, self.peak_memory()?);
        let files = self.stage.hub.process().open_files()?;
        eprintln!(
            "{clusters} clusters, {phase}: {figures:.2?}; the hub's peak is {memory:.0} MiB, with {files} files open"
        );
        Ok(figures)
    }

    async fn work(&mut self, name: &str, phase: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<Work> {
        let (writes, stand_in_writes) = (self.stage.writes().await?, self.stand_in_writes().await?);
        let (started, cpu) = (Instant::now(), self.cpu()?);
        phase(self).await?;
        let work = Work {
            seconds: started.elapsed().as_secs_f64(),
            cpu: self.cpu()? - cpu,
            writes: self.stage.writes().await? - writes,
            stand_in_writes: self.stand_in_writes().await? - stand_in_writes,
        };
        self.tell(name, work)
    }

    /// How often the leader lost its Lease, or took a running cluster for silent or unreachable.
    async fn false_alarms(&self) -> Result<[(&'static str, f64); 3]> {
        let log = self.stage.hub.process().log();
        let logged = |words| (words, log.matches(words).count() as f64);
        let failures =
            self.stage.hub.metric(r#"fleetgate_sync_failures_total{reason="Unreachable"}"#).await?;
        Ok([logged("no longer leading"), logged("AgentSilent"), ("Unreachable", failures)])
    }

    async fn restart(&self) -> Result<Restart> {
        let writes = async || anyhow::Ok(self.stage.writes().await? + self.stand_in_writes().await?);
        let before = writes().await?;
        let seconds = self.stage.restart(&derived_host(&name(0))).await?;
        // Every agent calls the restarted hub within one heartbeat.
        tokio::join!(self.stand_ins_are_synced(), sleep(HEARTBEAT)).0?;
        self.all_resolve(&self.stage.hub).await?;
        self.all_connect().await?;
        Ok(Restart { seconds, writes: writes().await? - before })
    }
}
