//! Steering, health, outside issuers and custom hosts.

mod acme;
mod acme_extensions;
mod cert_manager;
mod custom_hosts;
mod health;
pub(crate) mod outside;
mod revocation;
mod steering;

use anyhow::ensure;
use fleetgate_local_setup::resource::{DNS_RECORDS, Resource, items, secret_text};

use crate::fixture::*;

/// Waits until a condition of an object on the hub has this reason, and `text` in its message.
async fn says(site: &Site, resource: Resource, name: &str, [kind, reason, text]: [&str; 3]) {
    eventually(&format!("{kind} of {name} is {reason}, with {text:?}"), async || {
        let object = site.objects(resource).get(name).await?;
        let conditions = &object["status"]["conditions"];
        let found = items(conditions).iter().find(|it| it["type"] == kind && it["reason"] == reason);
        ensure!(
            found.and_then(|it| it["message"].as_str()).is_some_and(|it| it.contains(text)),
            "{conditions}"
        );
        Ok(())
    })
    .await;
}

async fn record_says(site: &Site, host: &str, condition: [&str; 3]) {
    says(site, DNS_RECORDS, host, condition).await;
}

/// Waits for the cluster's copy of a host's certificate, in PEM.
async fn certificate(cluster: &Workload, host: &str) -> String {
    secret_text(&cluster.key(host).await, "tls.crt").unwrap()
}

/// Waits until the cluster's copy of a host's certificate is for the host and exactly these other names.
pub(crate) async fn certifies(cluster: &Workload, host: &str, others: &[&str]) {
    let mut expected = [&[host], others].concat();
    expected.sort_unstable();
    eventually_equals("the certificate's names", expected, async || {
        let text = secret_text(&cluster.secrets().get(host).await?, "tls.crt")?;
        let (_, pem) = x509_parser::pem::parse_x509_pem(text.as_bytes())?;
        let leaf = pem.parse_x509()?;
        let alternatives = leaf.subject_alternative_name()?.unwrap().value.general_names.iter();
        let mut names: Vec<String> = alternatives
            .filter_map(|name| match name {
                x509_parser::extensions::GeneralName::DNSName(name) => Some((*name).to_owned()),
                _ => None,
            })
            .collect();
        names.sort_unstable();
        Ok(names)
    })
    .await;
}

/// Panics unless the cluster keeps this certificate for the host.
async fn keeps(timer: Timer, cluster: &Workload, host: &str, certificate: &str) {
    steadily(timer, "the cluster keeps its certificate", async || {
        ensure!(
            secret_text(&cluster.secrets().get(host).await?, "tls.crt")? == certificate,
            "it has another"
        );
        Ok(())
    })
    .await;
}
