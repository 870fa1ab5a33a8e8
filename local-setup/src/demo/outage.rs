//! The demo's name servers, and the outage of the hub that they are there for.

use std::{path::Path, time::Instant};

use anyhow::Result;

use super::{Demo, NAMESPACE, ZONE, step};
use crate::{
    net::Dns,
    process::isolated,
    resource::{self, INGRESSES},
    run,
    services::Unbound,
};

impl Demo {
    pub(super) async fn start_name_servers(&self, binary: &Path) -> Result<()> {
        step("Starting two name servers, which follow the hub and need no Kubernetes");
        let host = resource::managed_host(&self.control.objects(INGRESSES, NAMESPACE).get("webhook").await?)?;
        for ((server, replica), region) in self.name_servers.iter().zip(&self.replicas).zip(["east", "west"])
        {
            let mut command = isolated(binary);
            command.env("KUBECONFIG", self.control.kubeconfig_file());
            command.args(["nameserver", "token", region, "--region", region]);
            server.point_at(&format!("https://{host}"), &self.ca().await?, &run(command, "").await?)?;
            server.flag("hub-address", replica.webhook_addr()).start().await?;
            println!("    {region:<8} {}", server.dns().0);
        }
        Ok(())
    }

    /// Shows that hosts resolve and fail over without the hub. The hub stays dead.
    pub(super) async fn outlive_the_hub(&self) -> Result<()> {
        let ([failing, staying @ ..], [_, controller, _]) = (&self.workloads, &self.controllers);
        let ca = self.ca().await?;
        step("Killing both replicas of the hub, and its API server");
        self.replicas.iter().for_each(|replica| replica.process().kill());
        self.control.process().kill();

        step("Resolving the host through Unbound, a real resolver, and fetching it from each address");
        let servers: Vec<Dns> = self.name_servers.iter().map(|server| server.dns()).collect();
        let resolver = Unbound::start(self.control.fleet(), ZONE, &servers).await?;
        self.resolves_at(resolver.dns(), &self.workloads).await?;
        self.fetch_from(&self.workloads, &ca).await?;

        step(&format!("Killing the Ingress controller of {}, with no hub", failing.name()));
        let killed = Instant::now();
        controller.process().kill();
        for server in servers {
            self.resolves_at(server, staying).await?;
        }
        println!("    {} left both name servers' answers after {:.1?}", failing.name(), killed.elapsed());
        self.resolves_at(resolver.dns(), staying).await?;
        println!("    and Unbound's after {:.1?}, when its cached answer expired", killed.elapsed());
        self.fetch_from(staying, &ca).await
    }
}
