//! The HTTP client with which an agent or a name server calls the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use kube::core::Status;
use reqwest::{ClientBuilder, RequestBuilder};

use crate::{
    agent::PATIENCE,
    https,
    kubernetes::{client::shortened, throttle},
    pem, text,
    trust::Delivered,
};

/// The files of `--hub-ca` and `--token-file`. They are read again for each new client.
pub struct Access {
    pub ca_file: Option<PathBuf>,
    pub token_file: PathBuf,
}

impl Access {
    /// Reads the token and, if `--hub-ca` is given, the CA.
    pub fn read_files(&self) -> anyhow::Result<(String, Option<String>)> {
        let token = read("--token-file", &self.token_file)?;
        ensure!(!token.is_empty(), "--token-file: {} is empty", self.token_file.display());
        ensure!(token.lines().count() == 1, "--token-file: it must hold the token alone, on one line");
        let ca = self.ca_file.as_ref().map(|file| read("--hub-ca", file)).transpose()?;
        ensure!(
            ca.as_ref().is_none_or(|ca| !pem::certificates(ca).is_empty()),
            "--hub-ca: the file holds no certificate in PEM"
        );
        Ok((token, ca))
    }

    /// A client that sends the token, and trusts the CAs that follow from `--hub-ca` and `delivered`.
    pub fn client(&self, delivered: &Delivered) -> anyhow::Result<ClientBuilder> {
        let (token, ca) = self.read_files()?;
        let mut roots = ca.map(|ca| delivered.roots(&ca));
        // Skip damaged certificates, so that the caller can still reach the hub and get a repaired bundle.
        if let Some(roots) = &mut roots {
            roots.retain(https::is_usable_root);
        }
        ensure!(
            roots.as_ref().is_none_or(|roots| !roots.is_empty()),
            "--hub-ca: its CA is retired or damaged; replace it with the output of `fleetgate ca bundle`"
        );
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("--token-file: the token holds characters that cannot be sent")?;
        bearer.set_sensitive(true);
        let client = https::client(roots.as_deref(), PATIENCE).context("HTTPS_PROXY cannot be used")?;
        Ok(client.default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)])))
    }
}

fn read(flag: &str, file: &Path) -> anyhow::Result<String> {
    let text = text::read(file).with_context(|| format!("{flag}: cannot read {}", file.display()))?;
    Ok(text.trim().to_owned())
}

/// An HTTP response whose status is not 2xx.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub status: u16,
    /// The server has asked for the call again after a pause, which is over.
    pub is_postponed: bool,
    cause: String,
}

/// Sends the request, and gives the body of a successful answer.
pub async fn send(request: RequestBuilder) -> anyhow::Result<String> {
    let failed = |error: reqwest::Error| anyhow::Error::msg(https::root_cause(&error));
    let response = request.send().await.map_err(failed)?;
    let delay = throttle::delay(response.status(), response.headers());
    let (status, body) = (response.status(), response.text().await.map_err(failed)?);
    if status.is_success() {
        return Ok(body);
    }
    tokio::time::sleep(delay.unwrap_or_default()).await;
    // Only the hub's own message is passed on. A proxy may echo our headers, and so the token, in its page.
    let message = serde_json::from_str::<Status>(&body).map(|status| status.message).unwrap_or_default();
    let cause = if message.is_empty() {
        format!("the server answered HTTP {}", status.as_u16())
    } else {
        shortened(&message)
    };
    Err(Refusal { status: status.as_u16(), is_postponed: delay.is_some(), cause }.into())
}
