//! A hub whose clock is wrong for a while.

use std::path::PathBuf;

use fleetgate_local_setup::resource::{CERTIFICATES, expect_condition};
use serde_json::Value;
use x509_parser::pem::Pem;

use super::*;
use crate::traffic::outside::{AcmeServer, Resolver};

/// The clock of a running hub.
struct Clock(PathBuf);

impl Clock {
    /// `offset` is such as `+1h`.
    async fn start(site: &Site, flags: &[&str], offset: &str) -> (Replica, Self) {
        let hub = site.replica(&site.access(site.control), &[flags, &["--manage=*"]].concat());
        let clock = Self(site.control.fleet().path("clock"));
        clock.set(offset);
        hub.set_clock("").await.unwrap();
        hub.process().configure(|command| {
            command
                .env_remove("FAKETIME")
                .env("FAKETIME_TIMESTAMP_FILE", &clock.0)
                .env("FAKETIME_NO_CACHE", "1")
        });
        hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
        (hub, clock)
    }

    fn set(&self, offset: &str) {
        let draft = self.0.with_extension("next");
        fs::write(&draft, format!("{offset}\n")).unwrap();
        fs::rename(draft, &self.0).unwrap();
    }
}

fn is_valid(secret: &Value, entry: &str) -> Result<bool> {
    let text = secret_text(secret, entry)?;
    let first = Pem::iter_from_buffer(text.as_bytes()).next().context("no certificate")??;
    Ok(first.parse_x509()?.validity().is_valid())
}

#[tokio::test]
async fn what_was_signed_while_the_clock_was_ahead_is_replaced_but_nothing_because_it_is_behind() {
    let site = Site::new().await;
    let (hub, clock) = Clock::start(&site, &[], "+5d").await;
    let stored = async |name: &str| site.objects(SECRETS).get(name).await;
    let first_ca = stored("fleetgate-ca").await.unwrap();
    assert!(!is_valid(&first_ca, "tls.crt").unwrap());

    clock.set("+0");

    for name in ["fleetgate-ca", "fleetgate-webhook-tls"] {
        eventually_equals(name, true, async || is_valid(&stored(name).await?, "tls.crt")).await;
    }
    assert!(stored("fleetgate-ca").await.unwrap()["data"]["tls.key"] == first_ca["data"]["tls.key"]);
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    site.host_ready(&host, "True").await;
    let source = format!("{host}-source");
    let copy_is_valid = async || is_valid(&site.east.secrets().get(&host).await?, "tls.crt");

    clock.set("+1h");
    site.objects(SECRETS).delete(&source).await.unwrap();
    eventually_equals("\"the copy is valid\"", false, copy_is_valid).await;
    clock.set("+0");
    eventually_equals("\"the copy is valid\"", true, copy_is_valid).await;
    site.host_ready(&host, "True").await;

    let good = stored(&source).await.unwrap()["data"].take();
    clock.set("-1h");
    eventually("the Certificate blames the clock", async || {
        let ready = expect_condition(&site.objects(CERTIFICATES).get(&host).await?, "Ready", "False")?;
        let message = ready["message"].as_str().unwrap_or_default();
        ensure!(ready["reason"] == "NotYetValid" && message.contains("clock is behind"), "{ready}");
        Ok(())
    })
    .await;
    site.host_ready(&host, "False").await;
    assert!(stored(&source).await.unwrap()["data"] == good);
    assert!(copy_is_valid().await.unwrap());
    eventually_answers(&hub, &host, &[site.east.address()]).await;
    clock.set("+0");
    site.host_ready(&host, "True").await;
}

#[tokio::test]
async fn a_hub_whose_clock_is_behind_orders_once_from_acme() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let server = AcmeServer::start(&site, resolver.dns).await;
    let (hub, _clock) = Clock::start(&site, &server.with(&[]), "-1h").await;
    resolver.delegate(&[hub.dns()]);
    site.register(&site.east).await;

    let host = site.east.expose("echo").await;

    site.host_ready(&host, "True").await;
    steadily(Timer::Watches, "there is one order", async || {
        ensure!(server.orders() == 1, "{}", server.orders());
        Ok(())
    })
    .await;
}
