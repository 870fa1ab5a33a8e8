//! A ManagedZone's own provider: its Secret, and a change to another one.

use anyhow::{bail, ensure};
use fleetgate_local_setup::{
    net::{Relay, fresh_address},
    resource::{MANAGED_ZONES, SECRETS, expect_condition},
    services::Bind,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{add_zone, apply_zone, on_bind, refused_zone};
use crate::fixture::*;

const NAME: &str = "brand";

async fn condition(site: &Site, kind: &str, status: &str) -> Value {
    eventually(&format!("{kind} is {status}"), async || {
        expect_condition(&site.objects(MANAGED_ZONES).get(NAME).await?, kind, status)
    })
    .await
}

async fn has_no_former_provider(site: &Site) {
    eventually("the condition goes", async || {
        let zone = site.objects(MANAGED_ZONES).get(NAME).await?;
        ensure!(expect_condition(&zone, "FormerProvider", "True").is_err(), "{zone}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_zone_waits_for_its_secret_outlasts_it_and_is_cleaned_from_its_former_provider() {
    let (site, _hub) = Site::running().await;
    let domain = format!("brand-{}", site.zone);
    let (fleet, host) = (site.control.fleet(), format!("shop.{domain}"));
    let old = Bind::start(fleet, &domain, "mail A 127.0.0.1\n").await.unwrap();
    let new = Bind::start(fleet, &domain, "").await.unwrap();
    let on = |bind: &Bind| {
        let provider = json!({"rfc2136": {"server": bind.dns().0.to_string()}, "secretName": "tsig"});
        json!({"domain": domain, "dnsProvider": provider})
    };

    refused_zone(&site, NAME, on(&old), "SecretMissing").await;
    on_bind(&site, &old).await;
    condition(&site, "Ready", "True").await;

    site.objects(SECRETS).delete("tsig").await.unwrap();
    assert_eq!(condition(&site, "Ready", "False").await["reason"], "SecretMissing");
    // The cluster's webhook may hear of the zone a moment after the hub.
    let ingress = annotated("shop", "fleetgate.dev/host", &host);
    eventually("the host is admitted", async || site.east.ingresses().apply(&ingress).await).await;
    site.east.set_addresses("shop", &[site.east.address()]).await;
    resolves(old.dns(), &host, &[site.east.address()]).await;

    on_bind(&site, &old).await;
    apply_zone(&site, NAME, on(&new)).await;
    resolves(new.dns(), &host, &[site.east.address()]).await;
    let former = condition(&site, "FormerProvider", "True").await;
    assert!(former["message"].as_str().unwrap().contains("zone clean brand"), "{former}");
    resolves(old.dns(), &host, &[site.east.address()]).await;

    site.command(&["zone", "clean", NAME]).await.unwrap();
    assert!(old.dns().addresses(&host).await.unwrap().is_empty());
    assert_eq!(old.dns().addresses(&format!("mail.{domain}")).await.unwrap().len(), 1);
    assert_eq!(new.dns().addresses(&host).await.unwrap().len(), 1);
    has_no_former_provider(&site).await;

    let change_to = async |provider: Value| {
        apply_zone(&site, NAME, json!({"domain": domain, "dnsProvider": provider})).await;
        condition(&site, "FormerProvider", "True").await;
    };
    let alias = Relay::to(new.dns().0).await.unwrap();
    change_to(json!({"rfc2136": {"server": alias.addr().to_string()}, "secretName": "tsig"})).await;
    site.command(&["zone", "clean", NAME]).await.unwrap();
    assert_eq!(new.dns().addresses(&host).await.unwrap().len(), 1, "both addresses are one server's");
    has_no_former_provider(&site).await;

    change_to(json!({"externalDns": {}})).await;
    let unfinished = site.command(&["zone", "clean", "--timeout=1s", NAME]).await.unwrap_err().to_string();
    assert!(unfinished.contains("the hub goes on trying"), "{unfinished}");
    eventually("the hub refuses to guess where external-dns writes", async || {
        let former =
            expect_condition(&site.objects(MANAGED_ZONES).get(NAME).await?, "FormerProvider", "True")?;
        let message = former["message"].to_string();
        ensure!(message.contains("same place") && message.contains("--forget"), "{message}");
        Ok(())
    })
    .await;
    site.command(&["zone", "clean", "--forget", NAME]).await.unwrap();
    has_no_former_provider(&site).await;
    assert_eq!(new.dns().addresses(&host).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_provider_that_hangs_delays_no_other_zone() {
    let (site, _hub) = Site::running().await;
    let listener = TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
    let domain = format!("brand-{}", site.zone);
    let bind = Bind::start(site.control.fleet(), &domain, "").await.unwrap();
    let provider = on_bind(&site, &bind).await;
    let mut hanging = provider.clone();
    hanging["rfc2136"]["server"] = listener.local_addr().unwrap().to_string().into();
    apply_zone(&site, "hanging", json!({"domain": format!("hanging-{}", site.zone), "dnsProvider": hanging}))
        .await;
    add_zone(&site, NAME, json!({"domain": domain, "dnsProvider": provider})).await;
    let host = format!("shop.{domain}");
    let ingress = annotated("shop", "fleetgate.dev/host", &host);
    eventually("the host is admitted", async || site.east.ingresses().apply(&ingress).await).await;

    eventually("a change is published from start to end while one call hangs", async || {
        let (mut call, _) = listener.accept().await?;
        let address = fresh_address()?;
        let change = async {
            site.east.set_addresses("shop", &[address]).await;
            resolves(bind.dns(), &host, &[address]).await;
        };
        let mut ignored = tokio::io::sink();
        tokio::select! {
            biased;
            _ = tokio::io::copy(&mut call, &mut ignored) => bail!("the hub gave the call up first"),
            () = change => Ok(()),
        }
    })
    .await;
}
