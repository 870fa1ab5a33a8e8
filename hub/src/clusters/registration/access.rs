//! The only fields of a registration that reach a client.
//!
//! kube would run a kubeconfig's commands and read its files, on the hub and with the hub's rights.
//! So a client is never built from a Secret's kubeconfig, only from these inline values.

use std::{borrow::Cow, net::IpAddr};

use fleetgate_shared::{https::is_usable_root, text};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Config,
    config::{
        AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext,
    },
};

use super::client_certificate;

#[derive(Default)]
pub(super) struct Access {
    pub(super) server: Option<String>,
    pub(super) ca_data: Option<String>,
    pub(super) insecure: bool,
    pub(super) server_name: Option<String>,
    pub(super) proxy_url: Option<String>,
    pub(super) credentials: Credentials,
}

#[derive(Default)]
pub(super) struct Credentials {
    pub(super) token: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) certificate_data: Option<String>,
    pub(super) key_data: Option<String>,
    pub(super) impersonate: Option<String>,
    pub(super) impersonate_groups: Option<Vec<String>>,
}

impl Credentials {
    /// Returns `None` if there are no credentials.
    pub(super) fn into_auth(self) -> Result<Option<AuthInfo>, String> {
        let (mut certificate, mut key) = (base64(self.certificate_data), base64(self.key_data));
        if let Some((certificate, key)) = certificate.as_mut().zip(key.as_mut()) {
            [*certificate, *key] = client_certificate::rewritten(certificate, key).map_err(|cause| {
                format!("{cause}. Or use the token of the account that manifests/workload/rbac.yaml makes")
            })?;
        }
        let auth = AuthInfo {
            token: given(self.token).map(Into::into),
            username: given(self.username),
            password: self.password.filter(|password| !password.is_empty()).map(Into::into),
            client_certificate_data: certificate,
            client_key_data: key.map(Into::into),
            impersonate: given(self.impersonate),
            impersonate_groups: self.impersonate_groups,
            ..AuthInfo::default()
        };
        if auth.client_certificate_data.is_some() != auth.client_key_data.is_some() {
            return Err(
                "it has a client certificate without its key, or a key without its certificate".into()
            );
        }
        Ok((auth.token.is_some() || auth.username.is_some() || auth.client_key_data.is_some())
            .then_some(auth))
    }
}

impl Access {
    pub(super) fn into_config(self) -> Result<Config, String> {
        let server = given(self.server).ok_or("it names no server")?;
        let server = if server.contains("://") { server } else { format!("https://{server}") };
        let auth = self.credentials.into_auth()?;
        check_server(&server, auth.is_some())?;
        let ca_data = base64(self.ca_data);
        if self.insecure && ca_data.is_some() {
            return Err("it has a CA and also turns off TLS verification; remove one of the two".into());
        }
        let proxy_url = given(self.proxy_url);
        let has_known_scheme = |url: &String| {
            ["http://", "https://", "socks5://", "socks5h://"]
                .iter()
                .any(|it| url.to_ascii_lowercase().starts_with(it))
        };
        if !proxy_url.iter().all(has_known_scheme) {
            return Err("its proxy is not an http, https or socks5 URL".into());
        }
        let cluster = Cluster {
            server: Some(server),
            certificate_authority_data: ca_data,
            insecure_skip_tls_verify: Some(self.insecure),
            tls_server_name: given(self.server_name),
            proxy_url,
            ..Cluster::default()
        };
        let config = config_for(cluster, auth).map_err(|error| match error {
            KubeconfigError::ParseProxyUrl(_) => "its proxy is not a URL",
            KubeconfigError::ParseNoProxy(_) => "the hub's NO_PROXY cannot be read",
            _ => UNREADABLE_CA,
        })?;
        let is_damaged = |root: &Vec<u8>| !is_usable_root(&root.as_slice().into());
        if config.root_cert.as_ref().is_some_and(|roots| roots.is_empty() || roots.iter().any(is_damaged)) {
            return Err(UNREADABLE_CA.into());
        }
        Ok(config)
    }
}

/// kube decodes these fields, and applies `HTTPS_PROXY` and `NO_PROXY`, only as parts of a kubeconfig.
fn config_for(cluster: Cluster, auth_info: Option<AuthInfo>) -> Result<Config, KubeconfigError> {
    let context = Context { user: Some(String::new()), ..Context::default() };
    Config::try_from(Kubeconfig {
        clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { auth_info, ..NamedAuthInfo::default() }],
        contexts: vec![NamedContext { context: Some(context), ..NamedContext::default() }],
        current_context: Some(String::new()),
        ..Kubeconfig::default()
    })
}

const MAX_URL: usize = 2048;
const UNREADABLE_CA: &str = "its CA is not base64 of certificates in PEM";

fn check_server(server: &str, has_credentials: bool) -> Result<(), &'static str> {
    // kube panics when a request's path makes the URL too long.
    if server.len() > MAX_URL {
        return Err("its server's URL is too long");
    }
    let url: http::Uri = server.parse().map_err(|_| "its server is not a URL")?;
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("its server's URL holds a user; give the credentials in their own fields");
    }
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    match url.scheme_str() {
        Some("https") => Ok(()),
        Some("http") if is_local(host) || !has_credentials => Ok(()),
        _ => Err("its server is not an https URL, so the credentials would travel in the clear"),
    }
}

pub(super) fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(super) fn entry<'a>(secret: &'a Secret, key: &str) -> Option<Result<Cow<'a, str>, String>> {
    let text = text::decode(&secret.data.as_ref()?.get(key)?.0);
    Some(text.ok_or_else(|| format!("its key {key} is not UTF-8; save the file as UTF-8")))
}

/// Treats an empty value as absent, as the Go tools that write these Secrets do.
pub(super) fn given(value: Option<String>) -> Option<String> {
    value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Removes whitespace from base64 text, because Go's decoder accepts line breaks.
fn base64(value: Option<String>) -> Option<String> {
    given(value).map(|value| value.split_ascii_whitespace().collect())
}
