//! `spec.clients`, `--geo-database`, and looking at a hub without its Secrets.

mod countries;
mod networks;
mod viewer;

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Result, ensure};
use fleetgate_local_setup::{net::Dns, resource::items};
use serde_json::{Value, json};

use crate::fixture::*;

/// Three clients, each in a /24 of its own.
const CLIENTS: [&str; 3] = ["127.78.1.9", "127.78.2.9", "127.78.3.9"];

/// Fails unless each client gets its addresses, over UDP and TCP.
async fn serves(dns: Dns, host: &str, expected: [&[IpAddr]; 3]) -> Result<()> {
    for (client, expected) in CLIENTS.into_iter().zip(expected) {
        let got = dns.addresses_from(client.parse()?, host).await?;
        let expected = BTreeSet::from_iter(expected.iter().copied());
        ensure!(got.iter().all(|it| *it == expected), "{client} gets {got:?}, and not {expected:?}");
    }
    Ok(())
}

async fn eventually_serves(dns: Dns, host: &str, expected: [&[IpAddr]; 3]) {
    eventually("each client gets its nearest cluster", async || serves(dns, host, expected).await).await;
}

async fn explained(site: &Site, host: &str, flags: &[&str]) -> Result<Value> {
    let printed = site.command(&[&["explain", host, "-o=json"], flags].concat()).await?;
    Ok(serde_json::from_str::<Value>(&printed)?["hosts"][0].take())
}

/// Waits until the host's condition `SteeringApplied` has these words, or with `None` until it is gone.
pub(crate) async fn loses(site: &Site, host: &str, words: Option<&str>) {
    eventually(&format!("{host} loses {words:?}"), async || {
        let record = site.objects(fleetgate_local_setup::resource::DNS_RECORDS).get(host).await?;
        let found = items(&record["status"]["conditions"]).iter().find(|it| it["type"] == "SteeringApplied");
        let says = |words| {
            found.is_some_and(|it| it["status"] == "False" && it["message"].to_string().contains(words))
        };
        ensure!(words.map_or(found.is_none(), says), "{found:?}");
        Ok(())
    })
    .await;
}
