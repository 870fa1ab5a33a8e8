//! One cluster moves to Gateway API, and the host stays as it is.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::{Demo, NAMESPACE, step};
use crate::{
    gateway_api::HTTP_ROUTES,
    net::https,
    resource::{self, INGRESSES, MANAGED_HOSTS, WORKLOAD_CLUSTERS},
    samples, wait,
};

impl Demo {
    /// Shows one host that is served from an Ingress in one cluster and from an HTTPRoute in the other.
    pub(super) async fn move_to_a_route(&self) -> Result<()> {
        let ([east, west], [.., traefik]) = (&self.workloads, &self.controllers);
        let Some(echo) = self.echoes.last() else { bail!("west has no echo server") };
        step(&format!(
            "Applying samples/gateway-api to {}: a Gateway, and echo as an HTTPRoute",
            west.name()
        ));
        samples::apply_gateway(west).await?;
        wait::until("the hub knows the Gateway", async || {
            let status =
                &self.control.objects(WORKLOAD_CLUSTERS, NAMESPACE).get(west.name()).await?["status"];
            ensure!(status["gateways"]["infra/shared"].is_object(), "{status}");
            Ok(())
        })
        .await?;
        samples::apply_http_route(west, "default", &traefik.backend("echo", echo.addr())?).await?;
        wait::until("the HTTPRoute is ready", async || {
            let host = west.objects(MANAGED_HOSTS, "default").get("httproute-echo").await?;
            resource::expect_condition(&host, "Ready", "True")
        })
        .await?;
        let host = resource::managed_host(&west.objects(HTTP_ROUTES, "default").get("echo").await?)?;
        ensure!(host == self.host, "the HTTPRoute got {host}, not {}", self.host);
        println!("    the HTTPRoute is ready, with the same host {host}");

        step(&format!("Deleting the Ingress in {}", west.name()));
        west.objects(INGRESSES, "default").delete("echo").await?;
        wait::until("the hub has seen the Ingress go", async || {
            let left = west.objects(MANAGED_HOSTS, "default").find("ingress-echo").await?;
            ensure!(left.is_none(), "its ManagedHost is still there");
            Ok(())
        })
        .await?;
        self.visit(&self.workloads).await?;
        let (ca, mut certificates) = (self.ca().await?, BTreeSet::new());
        for cluster in [east, west] {
            certificates.insert(https::certificate(&host, cluster.address(), &ca).await?);
        }
        ensure!(certificates.len() == 1, "the clusters serve different certificates");
        println!(
            "    one certificate, for an Ingress in {} and an HTTPRoute in {}",
            east.name(),
            west.name()
        );
        Ok(())
    }
}
