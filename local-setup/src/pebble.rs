//! A real ACME server: Let's Encrypt's own, for tests.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    Fleet, Process,
    cluster::Authority,
    net::{Dns, fresh_address, https},
    process::isolated,
    tools::Tool,
};

const ACME_PORT: u16 = 24000;
const MANAGEMENT_PORT: u16 = 25000;

/// Validates every challenge, and rejects one nonce in twenty as it does by default.
pub struct Pebble {
    addr: SocketAddr,
    ca: String,
    process: Process,
}

impl Pebble {
    /// A name that it refuses to certify.
    pub const BLOCKED: &str = "blocked.test";

    /// The ID and the key, in base64url, of its one external account.
    pub const EXTERNAL_ACCOUNT: (&str, &str) = ("hub", "YS10aHJvd2F3YXkta2V5LWZvci1wZWJibGUtb25seS0wMQ");

    /// Starts Pebble. It looks challenges up at `resolver`, and follows no CNAME itself.
    pub async fn start(fleet: &Fleet, resolver: Dns, validity: Duration) -> Result<Self> {
        Self::launch(fleet, resolver, validity, false).await
    }

    /// A Pebble that opens an account only with a binding to [`Self::EXTERNAL_ACCOUNT`].
    pub async fn start_closed(fleet: &Fleet, resolver: Dns, validity: Duration) -> Result<Self> {
        Self::launch(fleet, resolver, validity, true).await
    }

    async fn launch(fleet: &Fleet, resolver: Dns, validity: Duration, is_closed: bool) -> Result<Self> {
        let addr = SocketAddr::new(fresh_address()?, ACME_PORT);
        let authority = Authority::new("pebble")?;
        let identity = authority.server(&addr.ip().to_string())?;
        let config = json!({"pebble": {
            "listenAddress": addr,
            "managementListenAddress": SocketAddr::new(addr.ip(), MANAGEMENT_PORT),
            "certificateValidityPeriod": validity.as_secs(),
            "domainBlocklist": [Self::BLOCKED],
            "externalAccountBindingRequired": is_closed,
            "externalAccountMACKeys": {Self::EXTERNAL_ACCOUNT.0: Self::EXTERNAL_ACCOUNT.1},
            "certificate": fleet.write("pebble.crt", &identity.certificate)?,
            "privateKey": fleet.write("pebble.key", &identity.key)?,
        }});
        let mut command = isolated(&Tool::Pebble.path().await?);
        command.arg("-config").arg(fleet.write("pebble.json", &config.to_string())?);
        command.args(["-strict", "-dnsserver", &resolver.0.to_string()]);
        // By default Pebble sleeps at random before a validation, and at random reuses an earlier authorization.
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]);
        let pebble =
            Self { addr, ca: authority.pem(), process: Process::new(command, fleet.path("pebble.log")) };
        pebble.process.start()?;
        let answers = async || pebble.get(&pebble.directory()).await.and(pebble.root().await).map(drop);
        pebble.process.until("Pebble answers", answers).await?;
        Ok(pebble)
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn directory(&self) -> String {
        format!("https://{}/dir", self.addr)
    }

    /// The CA of its own HTTPS, in PEM.
    pub fn ca(&self) -> &str {
        &self.ca
    }

    /// The root of the certificates that it issues, in PEM.
    pub async fn root(&self) -> Result<String> {
        self.get(&format!("https://{}:{MANAGEMENT_PORT}/roots/0", self.addr.ip())).await
    }

    /// `Valid` or `Revoked`, for the certificate with this serial number in hex.
    pub async fn certificate_status(&self, serial: &str) -> Result<String> {
        let url = format!("https://{}:{MANAGEMENT_PORT}/cert-status-by-serial/{serial}", self.addr.ip());
        let answer: serde_json::Value = serde_json::from_str(&self.get(&url).await?)?;
        Ok(answer["Status"].as_str().context("no status")?.into())
    }

    async fn get(&self, url: &str) -> Result<String> {
        let client = https::trusting(&self.ca)?.user_agent("local-setup").build()?;
        Ok(client.get(url).send().await?.error_for_status()?.text().await?)
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        self.process.print_log_if_panicking("log of Pebble");
    }
}
