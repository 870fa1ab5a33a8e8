//! The protocol's four calls, and what their failures mean.

use std::time::Duration;

use anyhow::{Context, ensure};
use fleetgate_shared::https;
use reqwest::{
    RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Serialize;

use super::{
    endpoint::{self, Changes, Endpoint},
    filter::Filter,
};
use crate::dns::provider::{Failure, Fault};

const MEDIA_TYPE: &str = "application/external.dns.webhook+json;version=1";
/// A provider may call its service once for each record before it replies.
const WRITE_DEADLINE: Duration = Duration::from_secs(120);
const READ_DEADLINE: Duration = Duration::from_secs(30);
/// The protocol has no paging, so this has to hold every record of every zone that the provider has.
const MAX_RECORDS_BYTES: usize = 16 << 20;
const MAX_FILTER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(in crate::dns::provider) struct Client {
    http: reqwest::Client,
    /// Without a final slash.
    url: String,
}

/// The URL goes into conditions, so it may hold no credential. No error quotes it.
pub(in crate::dns::provider) fn url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("use a URL that begins with http:// or https://")?;
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "use a URL without a user, a password, a query or a fragment"
    );
    Ok(url)
}

impl Client {
    pub(in crate::dns::provider) fn new(url: Url) -> anyhow::Result<Self> {
        // Plain HTTP needs no roots, and the system may have none.
        let roots = (url.scheme() == "http").then_some(&[][..]);
        let http = https::client(roots, WRITE_DEADLINE).context("HTTPS_PROXY cannot be used")?;
        Ok(Self { http: http.https_only(false).build()?, url: url.as_str().trim_end_matches('/').into() })
    }

    pub(super) async fn negotiate(&self) -> Result<Filter, Failure> {
        let response = self.read(self.http.get(format!("{}/", self.url)), "its domain filter").await?;
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if media_type.is_none_or(|given| given.replace(' ', "") != MEDIA_TYPE) {
            let what = format!("does not answer as {MEDIA_TYPE}; check that the URL is a provider's");
            return Err(self.says(Fault::Refused, what));
        }
        let filter = Filter::parse(&self.body(response, MAX_FILTER_BYTES).await?);
        filter.ok_or_else(|| self.says(Fault::Refused, "has a domain filter that cannot be read"))
    }

    /// Only the endpoints that `keep` wants are held in memory.
    pub(super) async fn records(&self, keep: impl Fn(&Endpoint) -> bool) -> Result<Vec<Endpoint>, Failure> {
        let response = self.read(self.http.get(format!("{}/records", self.url)), "its records").await?;
        self.endpoints(response, keep).await
    }

    pub(super) async fn adjust(&self, endpoints: &[Endpoint]) -> Result<Vec<Endpoint>, Failure> {
        let response = self.read(self.post("adjustendpoints", endpoints)?, "adjusted records").await?;
        self.endpoints(response, |endpoint| !endpoint.dns_name.is_empty()).await
    }

    /// Success does not mean that the changes were made, nor failure that none was.
    pub(super) async fn apply(&self, changes: &Changes) -> Result<(), Failure> {
        let status = self.send(self.post("records", changes)?, WRITE_DEADLINE).await?.status();
        let fault = match status.as_u16() {
            200..300 => return Ok(()),
            400 | 409 | 413 | 422 => Fault::Rejected,
            // external-dns's own server answers 500 whatever went wrong.
            500 => Fault::Unexplained,
            _ => fault(status),
        };
        let what = format!("answers a write with HTTP {}; see its log", status.as_u16());
        Err(self.says(fault, format!("{what}, and check that its service takes the zone's TTL")))
    }

    pub(super) fn says(&self, fault: Fault, what: impl std::fmt::Display) -> Failure {
        fault.because(format!("The DNS provider at {} {what}", self.url))
    }

    fn post(&self, path: &str, body: &(impl Serialize + ?Sized)) -> Result<RequestBuilder, Failure> {
        let body = serde_json::to_vec(body).map_err(|error| Fault::Rejected.because(error.to_string()))?;
        Ok(self.http.post(format!("{}/{path}", self.url)).header(CONTENT_TYPE, MEDIA_TYPE).body(body))
    }

    /// An error's body is never shown. It has no format, and may quote the service's credentials.
    async fn read(&self, request: RequestBuilder, what: &str) -> Result<Response, Failure> {
        let response = self.send(request, READ_DEADLINE).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => {
                let what = format!("answers HTTP {} when asked for {what}; see its log", status.as_u16());
                Err(self.says(fault(status), what))
            }
        }
    }

    async fn send(&self, request: RequestBuilder, deadline: Duration) -> Result<Response, Failure> {
        request.header(ACCEPT, MEDIA_TYPE).timeout(deadline).send().await.map_err(|error| self.silent(&error))
    }

    async fn endpoints(
        &self,
        response: Response,
        keep: impl Fn(&Endpoint) -> bool,
    ) -> Result<Vec<Endpoint>, Failure> {
        let endpoints = endpoint::parse(&self.body(response, MAX_RECORDS_BYTES).await?, keep);
        endpoints.ok_or_else(|| self.says(Fault::Unavailable, "sends what is not a list of endpoints"))
    }

    async fn body(&self, mut response: Response, limit: usize) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.silent(&error))? {
            if body.len() + chunk.len() > limit {
                let what = format!("replies with more than {} MiB; narrow its domain filter", limit >> 20);
                return Err(self.says(Fault::Refused, what));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn silent(&self, error: &reqwest::Error) -> Failure {
        self.says(
            Fault::Unavailable,
            format_args!("does not answer ({}); check that it runs at that URL", https::root_cause(error)),
        )
    }
}

fn fault(status: StatusCode) -> Fault {
    match status.as_u16() {
        429 => Fault::Throttled,
        500.. => Fault::Unavailable,
        _ => Fault::Refused,
    }
}
