//! What an application's team can see and do with no access to the hub.

use anyhow::{Context, Result, ensure};

use super::{Demo, step};
use crate::wait;

const QUERIES: usize = 1000;

impl Demo {
    pub(super) async fn wait_as_a_developer(&self) -> Result<()> {
        step("kubectl wait --for=condition=Ready managedhost/ingress-echo");
        for cluster in &self.workloads {
            let object = "managedhost/ingress-echo";
            wait::until("the ManagedHost exists", async || cluster.kubectl(&["get", object], "").await)
                .await?;
            cluster.kubectl(&["wait", "--for=condition=Ready", object, "--timeout=60s"], "").await?;
            let table = cluster.kubectl(&["get", object], "").await?;
            table.lines().for_each(|line| println!("    {:<5} {line}", cluster.name()));
        }
        Ok(())
    }

    /// Shows that one annotation moves one host's traffic.
    pub(super) async fn canary(&self) -> Result<()> {
        const WEIGHT: &str = "fleetgate.dev/weight=east=90,west=10";
        step(&format!("A canary: kubectl annotate ingress echo {WEIGHT}"));
        self.annotate(WEIGHT).await?;
        let (server, canary) = (self.servers().last().context("no server")?, &self.workloads[1]);
        let drawn = wait::until("west gets about a tenth of the answers", async || {
            let mut drawn = 0;
            for _ in 0..QUERIES {
                drawn += usize::from(server.dns().addresses(&self.host).await?.contains(&canary.address()));
            }
            ensure!((QUERIES / 20..QUERIES * 3 / 20).contains(&drawn), "it got {drawn} of {QUERIES}");
            Ok(drawn)
        });
        println!("    west got {} of {QUERIES} answers", drawn.await?);
        self.annotate("fleetgate.dev/weight-").await?;
        self.resolves_to(&self.workloads).await
    }

    async fn annotate(&self, change: &str) -> Result<()> {
        for cluster in &self.workloads {
            cluster.kubectl(&["annotate", "ingress", "echo", change], "").await?;
        }
        Ok(())
    }
}
