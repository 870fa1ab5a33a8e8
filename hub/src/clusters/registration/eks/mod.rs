//! Tokens for an Argo CD Secret with `awsAuthConfig`, signed with the hub's AWS identity.
//!
//! The Secret chooses both the EKS cluster that a token is valid for and the server that receives it. A malicious
//! Secret could steal a token that way, so tokens go only to servers that the hub's operator allows.

#[cfg(feature = "aws")]
mod signing;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use clap::Args;
use fleetgate_shared::{api::Finding, kubernetes::client::status_code, sync::Failure};
use http::{HeaderValue, Request, StatusCode, header::AUTHORIZATION};
use kube::{Client, Config, client::Body};
use tokio::sync::Mutex;
use tower::BoxError;
use wildmatch::WildMatch;

use super::access::is_local;

/// The shortest time between two renewals, even if the credentials are short-lived or renewal keeps failing.
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(30);

/// What a Secret may ask of the hub's AWS identity.
#[derive(Args, Clone)]
pub(crate) struct Limits {
    /// Host names (globs) that may be sent EKS tokens, besides loopback.
    #[arg(
        long,
        env = "FLEETGATE_EKS_SERVERS",
        default_value = "*.eks.amazonaws.com,*.eks.amazonaws.com.cn",
        value_delimiter = ',',
        value_name = "GLOBS"
    )]
    eks_servers: Vec<String>,
    /// The IAM roles (globs of ARNs) that a registration may have the hub assume [default: none]
    #[arg(long, env = "FLEETGATE_EKS_ROLES", value_delimiter = ',', value_name = "GLOBS")]
    pub(crate) eks_roles: Vec<String>,
}

/// The EKS cluster and IAM role from a Secret's `awsAuthConfig`.
#[derive(Clone)]
pub struct Login {
    pub(super) cluster: String,
    pub(super) role: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoToken(String);

struct Token {
    header: HeaderValue,
    renew: SystemTime,
    expires: SystemTime,
}

impl Login {
    /// A client that adds a token to each request of `client`, which was built from `config`.
    pub(crate) fn authorize(
        &self,
        client: Client,
        config: &Config,
        limits: &Limits,
    ) -> Result<Client, String> {
        self.check(config, limits)?;
        let shared = Arc::new((self.clone(), client, Mutex::new(None)));
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let shared = Arc::clone(&shared);
            async move {
                let (login, client, token) = &*shared;
                let now = SystemTime::now();
                let header = current(&mut *token.lock().await, now, login.token(now)).await?;
                request.headers_mut().insert(AUTHORIZATION, header);
                let response = client.send(request).await?;
                if response.status() == StatusCode::UNAUTHORIZED
                    && let Some(token) = &mut *token.lock().await
                {
                    token.renew = token.renew.min(now + RENEW_AT_MOST_EVERY);
                }
                Ok::<_, BoxError>(response)
            }
        });
        Ok(Client::new(service, "default"))
    }

    pub(crate) fn unlisted_role(&self, listed: &[String]) -> Option<&str> {
        self.role.as_deref().filter(|role| !matches(listed, role))
    }

    fn check(&self, config: &Config, limits: &Limits) -> Result<(), &'static str> {
        let url = &config.cluster_url;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
        if !is_local(&host) && (url.scheme_str() != Some("https") || !matches(&limits.eks_servers, &host)) {
            return Err("it has awsAuthConfig, and its server is not an https URL that --eks-servers allows");
        }
        // A path could lead through an API server's proxy to someone's pod.
        if url.path() != "/" || url.query().is_some() {
            return Err("it has awsAuthConfig, and its server's URL has a path, which no EKS endpoint has");
        }
        if self.unlisted_role(&limits.eks_roles).is_some() {
            return Err("--eks-roles does not allow its roleARN; add the role to that flag of the hub");
        }
        Ok(())
    }

    #[cfg(not(feature = "aws"))]
    async fn token(&self, _: SystemTime) -> Result<Token, NoToken> {
        Err(NoToken(format!(
            "a token for {} needs a hub that was built with the cargo feature aws",
            self.cluster
        )))
    }
}

fn matches(globs: &[String], text: &str) -> bool {
    globs.iter().any(|glob| WildMatch::new(glob.trim()).matches(text))
}

/// A condition with a remedy that is specific to EKS, if the failure has one.
pub(crate) fn finding(failure: &Failure) -> Option<Finding> {
    let Failure::Call { source, .. } = failure else { return None };
    let remedy = match source {
        kube::Error::Service(cause) if cause.is::<NoToken>() => {
            "Give the hub's pods an AWS identity that may assume the Secret's roleARN, if it has one"
        }
        _ if status_code(source) == Some(401) => {
            "Check clusterName, and give the IAM role an access entry in that EKS cluster"
        }
        _ => return None,
    };
    Some(Finding::no("Unauthorized", format!("{failure}. {remedy}.")))
}

/// Returns the cached token, and awaits `fresh` only if that is missing or due for renewal.
async fn current(
    held: &mut Option<Token>,
    now: SystemTime,
    fresh: impl Future<Output = Result<Token, NoToken>>,
) -> Result<HeaderValue, NoToken> {
    let Some(token) = held.as_mut().filter(|token| now < token.expires) else {
        return Ok(held.insert(fresh.await?).header.clone());
    };
    if token.renew <= now {
        match fresh.await {
            Ok(fresh) => *token = fresh,
            Err(cause) => {
                tracing::warn!(%cause, "cannot renew an EKS token");
                token.renew = now + RENEW_AT_MOST_EVERY;
            }
        }
    }
    Ok(token.header.clone())
}

#[cfg(test)]
#[cfg(feature = "aws")]
mod tests;
