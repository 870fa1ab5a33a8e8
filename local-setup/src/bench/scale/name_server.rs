//! One name server that follows the whole fleet. It runs only for its own phase, since it probes every address too.

use std::path::Path;

use anyhow::Result;

use super::{everywhere::Answers, population::Population};
use crate::{
    NameServer,
    bench::stage::HUB_NAMESPACE,
    process::isolated,
    resource::{SECRETS, secret_text},
    run,
};

#[derive(Debug)]
pub(super) struct Follower {
    pub(super) peak_memory: f64,
    pub(super) everywhere: Answers,
}

impl Population {
    /// The name server fetches the zone, follows a round of changes, and starts again from its stored copy.
    pub(super) async fn with_a_name_server(&self, binary: &Path) -> Result<Follower> {
        let (hub, control) = (&self.stage.hub, &self.stage.control);
        let mut token = isolated(binary);
        token.env("KUBECONFIG", control.kubeconfig_file());
        token.args(["nameserver", "token", "bench", "--namespace", HUB_NAMESPACE]);
        let ca = secret_text(&self.stage.objects(SECRETS).get("fleetgate-ca").await?, "tls.crt")?;
        let server = NameServer::new(control.fleet(), binary)?;
        server.point_at(&format!("https://{}", hub.webhook_addr()), &ca, &run(token, "").await?)?;
        server.start().await?;
        self.changes(0.0).await?;
        self.all_resolve(&server).await?;
        let everywhere = self.answers_everywhere(&server).await?;
        let first_peak = server.process().peak_memory()?;

        server.process().stop().await?;
        server.start().await?;
        self.all_resolve(&server).await?;
        Ok(Follower { peak_memory: first_peak.max(server.process().peak_memory()?), everywhere })
    }
}
