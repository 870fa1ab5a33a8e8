//! The HTTP client for the hub. It is rebuilt after a failure, and whenever the trusted CAs change.

use anyhow::Context;
use fleetgate_shared::{agent::UID_HEADER, hub_client::Access, trust::Delivered};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Client;
use tokio::sync::watch;

pub(crate) struct Hub {
    pub(crate) url: String,
    pub(crate) access: Access,
    /// The CAs that the hub has listed in its webhook configuration in this cluster. `None` until the first read.
    pub(crate) delivered: watch::Sender<Option<Delivered>>,
}

impl Hub {
    pub(crate) fn connect(&self, delivered: &Delivered, uid: &str) -> anyhow::Result<Client> {
        let uid = HeaderMap::from_iter([(HeaderName::from_static(UID_HEADER), HeaderValue::from_str(uid)?)]);
        let client = self.access.client(delivered)?.default_headers(uid);
        client.build().context("the CA cannot be used; check --hub-ca")
    }
}
