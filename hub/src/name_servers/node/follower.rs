//! Calls the hub for changes, for ever. A failure changes nothing in the zone.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use fleetgate_shared::{
    hub_client::{self, Access},
    scheduling::{Backoff, Debouncer},
    trust::Delivered,
};
use jiff::Timestamp;
use prometheus::{IntGauge, Registry};
use reqwest::{Client, Url};

use super::{Node, copy::ZoneCopy};
use crate::{
    metrics::register,
    name_servers::protocol::{Call, PATH},
};

const BETWEEN_CALLS: Duration = Duration::from_millis(100);

pub(crate) struct Follower {
    url: Url,
    /// Where to connect, in place of the addresses of the URL's host.
    address: Option<SocketAddr>,
    access: Access,
    synced_at: IntGauge,
}

impl Follower {
    pub(crate) fn new(
        hub_url: &str,
        address: Option<SocketAddr>,
        access: Access,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let mut url = Url::parse(&format!("{}{PATH}", hub_url.trim_end_matches('/'))).context("--hub-url")?;
        if address.is_some() {
            url.domain()
                .context("--hub-address needs a --hub-url with a name; change the URL's address instead")?;
            // A port in the URL would win over that of the address.
            url.set_port(None).map_err(|()| anyhow!("--hub-url cannot have a port"))?;
        }
        let help = "When this name server last heard from the hub. 0 if it has not since it started.";
        let synced_at = register(registry, IntGauge::new("nameserver_synced_timestamp_seconds", help)?)?;
        Ok(Self { url, address, access, synced_at })
    }

    pub(crate) async fn run(self, node: Arc<Node>) {
        let (mut backoff, mut debouncer) = (Backoff::default(), Debouncer::default());
        // It starts as a failure, so that the first success is logged.
        let (mut client, mut last_failure) = (None, Some(String::new()));
        loop {
            debouncer.pass(BETWEEN_CALLS).await;
            match self.call(&node, &mut client).await {
                Ok(()) => {
                    backoff.reset();
                    self.synced_at.set(Timestamp::now().as_second());
                    if last_failure.take().is_some() {
                        tracing::info!(hosts = node.host_count(), "following the hub");
                    }
                }
                Err(error) => {
                    let cause = format!("{error:#}");
                    if last_failure.as_ref() != Some(&cause) {
                        tracing::warn!(cause, has_zone = node.has_zone(), "cannot follow the hub");
                    }
                    last_failure = Some(cause);
                    backoff.wait().await;
                }
            }
        }
    }

    /// `client` is put back only after a success with the same CAs, so the next call reads the token and the CA again.
    async fn call(&self, node: &Node, client: &mut Option<Client>) -> anyhow::Result<()> {
        let cas =
            |node: &Node| node.state.lock().copy.as_ref().and_then(|copy| copy.head.content.cas.clone());
        let trusted = cas(node);
        let connected =
            client.take().map_or_else(|| self.connect(&trusted.clone().unwrap_or_default()), Ok)?;
        let last_write = node.directory.last_write.lock().clone();
        let call = Call {
            ca_digest: last_write.ca_digest,
            problem: last_write.failure,
            lacks_geo_database: node.abilities.lacks_geo_database,
            allows_transfers: node.abilities.allows_transfers,
            version: Some(env!("CARGO_PKG_VERSION").into()),
            hub_host: self.url.domain().filter(|_| self.address.is_none()).map(Into::into),
            ..node.state.lock().copy.as_ref().map(ZoneCopy::call).unwrap_or_default()
        };
        let body = hub_client::send(connected.post(self.url.clone()).json(&call)).await?;
        if !body.is_empty() {
            node.take(body)?;
        }
        if cas(node) == trusted {
            *client = Some(connected);
        } else {
            // A CA rotation goes on once the next call confirms that a restart would find the new CAs.
            node.store().await;
        }
        Ok(())
    }

    fn connect(&self, cas: &Delivered) -> anyhow::Result<Client> {
        // Every call makes a new connection, so that a name server does not stay with a replica that is cut off.
        let mut client = self.access.client(cas)?.pool_max_idle_per_host(0);
        if let Some((name, address)) = self.url.domain().zip(self.address) {
            client = client.no_proxy().resolve(name, address);
        }
        client.build().context("the CA cannot be used; check --hub-ca")
    }
}
