//! The user's own kubeconfig. Unlike one in a Secret, it may name files and plugins.

use std::path::Path;

use anyhow::{Context, anyhow};
use fleetgate_shared::{kubernetes::client, text};
use kube::{
    Client, Config,
    client::{AuthError, RustlsTlsError},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::{Value, json};

use crate::clusters::registration::client_certificate;

const FILES: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// Also gives the file's own `proxy-url`. The proxy in a `Config` may be that of the user's environment.
pub(super) async fn load(
    file: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<(Config, Option<String>)> {
    let read = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let is_named = file.is_some()
        || context.is_some()
        || std::env::var_os("KUBECONFIG").is_some_and(|it| !it.is_empty());
    let kubeconfig = match read {
        Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath) if !is_named => {
            let remedy = "no usable cluster: set KUBECONFIG or --kubeconfig to the hub cluster's kubeconfig";
            return Ok((Config::incluster().ok().context(remedy)?, None));
        }
        read => tidied(read.map_err(|error| explain(error, &[]))?),
    };
    let contexts: Vec<String> = kubeconfig.contexts.iter().map(|context| context.name.clone()).collect();
    let current = kubeconfig.current_context.clone().filter(|current| !current.is_empty());
    let only = contexts.first().filter(|_| contexts.len() == 1).cloned();
    let chosen = context.map(str::to_owned).or(current).or(only);
    let chosen = chosen.ok_or_else(|| explain(KubeconfigError::CurrentContextNotSet, &contexts))?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == chosen).and_then(|it| it.context.as_ref());
    let cluster =
        kubeconfig.clusters.iter().find(|it| context.is_some_and(|context| context.cluster == it.name));
    let proxy = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions { context: Some(chosen), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
    Ok((config.map_err(|error| explain(error, &contexts))?, proxy))
}

/// Takes what the hub takes in a Secret, and kube does not: empty fields, white space, and a server without a scheme.
fn tidied(kubeconfig: Kubeconfig) -> Kubeconfig {
    let mut file = json!(kubeconfig);
    for (list, entry) in [("clusters", "cluster"), ("users", "user")] {
        let all = file[list].as_array_mut().into_iter().flatten();
        for fields in all.filter_map(|named| named.get_mut(entry)?.as_object_mut()) {
            fields.retain(|field, value| {
                let Value::String(text) = value else { return true };
                *text = match field.as_str() {
                    "password" => return !text.is_empty(),
                    "server" if !text.contains("://") => format!("https://{}", text.trim()),
                    _ if field.ends_with("-data") => text.split_ascii_whitespace().collect(),
                    // kube has turned an empty path into that of the kubeconfig's directory.
                    field if FILES.contains(&field) && Path::new(text).is_dir() => return false,
                    _ => text.trim().into(),
                };
                !text.is_empty()
            });
        }
    }
    serde_json::from_value(file).unwrap_or(kubeconfig)
}

/// The error has a remedy. kube's own can quote a plugin's output or a proxy's URL, and with it a credential.
pub(super) fn connect(config: &Config) -> anyhow::Result<Client> {
    client::connect(config.clone(), || true).map_err(|error| {
        if let Err(cause) = check_client_certificate(config) {
            return anyhow!(
                "{cause}. Or put a token in its place: `kubectl create token ACCOUNT` prints that of a ServiceAccount"
            );
        }
        let mut roots = config.root_cert.iter().flatten();
        if let Some(position) = roots.position(|root| !fleetgate_shared::https::is_usable_root(&root.as_slice().into())) {
            return anyhow!("its CA is damaged: certificate {} of that bundle cannot be read. Remove or replace that block", position + 1);
        }
        anyhow::Error::msg(match error {
            kube::Error::ProxyProtocolUnsupported { .. } => "its proxy is not an http, https or socks5 URL",
            kube::Error::RustlsTls(RustlsTlsError::InvalidServerName(_)) => "its tls-server-name is not a host's name",
            kube::Error::RustlsTls(RustlsTlsError::AddRootCertificate(_)) => {
                "it has no CA, and this system has none either"
            }
            kube::Error::Auth(AuthError::AuthExecStart(_)) => "its credential plugin cannot be started; install it",
            _ => "its credentials cannot be loaded; check that kubectl works with this kubeconfig",
        })
    })
}

fn check_client_certificate(config: &Config) -> Result<(), String> {
    // Serializing is the only way to read the key.
    let user = json!(config.auth_info);
    let read = |field: &str| match (user[format!("{field}-data")].as_str(), user[field].as_str()) {
        (Some(data), _) => Some(Ok(client_certificate::decode(data))),
        (None, file) => file.map(|file| {
            text::read(Path::new(file)).map_err(|error| format!("its {field} {file} cannot be read: {error}"))
        }),
    };
    match read("client-certificate").zip(read("client-key")) {
        Some((certificate, key)) => client_certificate::check(&certificate?, &key?),
        None => Ok(()),
    }
}

/// kube's own messages can quote the file, and with it a credential.
fn explain(error: KubeconfigError, contexts: &[String]) -> anyhow::Error {
    let choices = if contexts.is_empty() {
        "it has none".into()
    } else {
        format!("choose from {}", contexts.join(", "))
    };
    match error {
        KubeconfigError::ReadConfig(cause, file) => {
            anyhow!("cannot read the kubeconfig {}: {cause}", file.display())
        }
        KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context {name:?}; {choices}"),
        KubeconfigError::CurrentContextNotSet => anyhow!("the kubeconfig has no current context; {choices}"),
        KubeconfigError::LoadCertificateAuthority(_) => {
            anyhow!("the kubeconfig's certificate authority cannot be read; check its path")
        }
        KubeconfigError::ParseProxyUrl(_) => {
            anyhow!("the kubeconfig's proxy-url, or HTTPS_PROXY, is not a URL")
        }
        _ => anyhow!("the kubeconfig is not valid; check it with `kubectl config view --minify`"),
    }
}
