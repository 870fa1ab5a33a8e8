//! A ManagedZone with one host, a BIND of its own, and Pebble as one of its issuers.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    resource::{MANAGED_ZONES, expect_condition},
    services::Bind,
};
use hickory_proto::rr::RecordType;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{changes::insist, inputs::*, world::World};
use crate::{fixture::*, traffic::outside::AcmeServer, zones::on_bind};

const NAME: &str = "brand";

pub(super) struct SecondZone {
    pub(super) domain: String,
    /// No fault strikes it: Pebble would fail the challenge, and the hub would wait two minutes.
    pub(super) bind: Bind,
    pub(super) acme: AcmeServer,
    provider: Value,
}

impl SecondZone {
    pub(super) async fn start(site: &Site) -> Self {
        let domain = format!("{NAME}-{}", site.zone);
        let bind = Bind::start(site.control.fleet(), &domain, "").await.unwrap();
        let (acme, provider) = tokio::join!(AcmeServer::start(site, bind.dns()), on_bind(site, &bind));
        Self { domain, bind, acme, provider }
    }

    pub(super) async fn turn_acme_away(&self, status: StatusCode, lasts: Duration) {
        self.acme.turn_away("/", status, 1);
        tokio::time::sleep(lasts).await;
        self.acme.admit();
    }
}

impl World {
    pub(super) async fn set_zone(&self, zone: Option<Zone>) {
        self.memory.borrow_mut().inputs.zone.set(zone);
        let zones = self.site.objects(MANAGED_ZONES);
        let Some(Zone { issuer, ttl }) = zone else {
            return self.if_present(Method::DELETE, &zones, NAME, None).await;
        };
        let SecondZone { domain, provider, .. } = &self.zone;
        let spec =
            json!({"domain": domain, "issuer": issuer, "ttl": format!("{ttl}s"), "dnsProvider": provider});
        insist(async || zones.apply(&json!({"metadata": {"name": NAME}, "spec": spec})).await).await;
    }

    pub(super) async fn compare_zone(&self, inputs: &Inputs) -> Result<()> {
        let host = self.qualified(IN_ZONE);
        let challenges = self.zone.bind.dns().texts(&format!("_acme-challenge.{host}")).await?;
        ensure!(challenges.is_empty(), "a challenge is left in BIND");
        let Some(Zone { ttl, .. }) = inputs.zone.now else { return Ok(()) };
        expect_condition(&self.site.objects(MANAGED_ZONES).get(NAME).await?, "Ready", "True")?;
        for (name, server) in self.dns_servers() {
            let answers = self.server_for(server, IN_ZONE).udp(&host, RecordType::A).await?.answers;
            ensure!(
                answers.iter().all(|it| it.ttl == ttl),
                "{name} does not give the TTL {ttl}: {answers:?}"
            );
        }
        Ok(())
    }
}
