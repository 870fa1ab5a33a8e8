//! The registration Secret that `cluster add` writes.

use std::{collections::BTreeMap, convert::Infallible, str::FromStr};

use anyhow::anyhow;
use data_encoding::BASE64;
use fleetgate_shared::{pem, text::secret_text};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use super::Add;
use crate::{
    cli::workload::Workload,
    clusters::registration::{self, ADDED_AT, OWN_LABEL},
};

/// An annotation that remembers `--server` for the next run.
const SERVER: &str = "fleetgate.dev/server";

/// The value of `--proxy-url`. It is checked later, because clap would quote it, with any password.
#[derive(Clone)]
pub(super) struct Proxy(Option<String>);

impl FromStr for Proxy {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let text = text.trim();
        Ok(Self((!text.is_empty() && !text.eq_ignore_ascii_case("none")).then(|| text.into())))
    }
}

/// The Secret without its token. It takes the way to the API server from the administrator's kubeconfig, and nothing
/// of its user.
pub(super) struct Draft {
    metadata: ObjectMeta,
    cluster: Value,
    pub(super) cautions: Vec<&'static str>,
}

impl Draft {
    /// Fails if the hub would refuse the Secret. `is_connected` is whether `former` works.
    pub(super) fn new(
        add: &Add,
        workload: &Workload,
        former: Option<&Secret>,
        replaces: bool,
        is_connected: bool,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        // Keep the existing labels, so that renewing a token does not drop one that a policy selects by.
        let mut labels: BTreeMap<String, String> = former.map(|it| it.labels().clone()).unwrap_or_default();
        labels.extend(add.labels.iter().cloned().chain([(OWN_LABEL.into(), "true".into())]));
        // With --replace, the former Secret's server and proxy are those of another cluster.
        let (former, admin) = (former.filter(|_| !replaces), &workload.config);
        let server = add.server.as_ref().or(former.and_then(|former| former.annotations().get(SERVER)));
        let proxy = match (&add.proxy_url, former) {
            (Some(Proxy(given)), _) => given.clone(),
            // The kubeconfig's proxy may be a tunnel of the user's, and must not break a registration that works.
            (None, Some(former)) if is_connected => proxy_in(former),
            (None, _) => workload.proxy.clone().filter(|_| server.is_none()).or(former.and_then(proxy_in)),
        };
        let cautions = [
            (
                admin.accept_invalid_certs,
                "the kubeconfig does not verify the API server's certificate, so the hub will not either",
            ),
            (
                add.proxy_url.is_none() && workload.proxy.is_some() && workload.proxy != proxy,
                "the hub will not use the kubeconfig's proxy-url; give it as --proxy-url if it should",
            ),
            (
                proxy.as_ref().is_some_and(|proxy| proxy.contains('@')),
                "the proxy's user and password are stored in the cluster's Secret on the hub",
            ),
        ];
        let roots: String =
            admin.root_cert.iter().flatten().map(|der| pem::encode_certificate(der)).collect();
        let mut cluster = json!({
            "server": server.cloned().unwrap_or_else(|| admin.cluster_url.to_string().trim_end_matches('/').into()),
            "certificate-authority-data": (!roots.is_empty()).then(|| BASE64.encode(roots.as_bytes())),
            "tls-server-name": admin.tls_server_name,
            "insecure-skip-tls-verify": admin.accept_invalid_certs.then_some(true),
            "proxy-url": proxy,
        });
        cluster.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
        let remembered = server.map(|server| (SERVER.into(), server.clone()));
        let metadata = ObjectMeta {
            name: Some(add.name.clone()),
            labels: Some(labels),
            annotations: Some(remembered.into_iter().chain([(ADDED_AT.into(), now.to_string())]).collect()),
            ..ObjectMeta::default()
        };
        let cautions =
            cautions.into_iter().filter_map(|(applies, caution)| applies.then_some(caution)).collect();
        let draft = Self { metadata, cluster, cautions };
        registration::kubeconfig::read(&draft.kubeconfig("token")).map_err(|cause| {
            anyhow!("the hub would refuse this way to the cluster: {cause}. Correct the kubeconfig, --server or --proxy-url")
        })?;
        Ok(draft)
    }

    pub(super) fn secret(&self, token: &str) -> Secret {
        let data = Some([("kubeconfig".into(), ByteString(self.kubeconfig(token).into()))].into());
        Secret { metadata: self.metadata.clone(), data, ..Secret::default() }
    }

    /// What to try if the hub does not get through.
    pub(super) fn remedy(&self) -> &'static str {
        if self.cluster["proxy-url"].is_string() {
            "The hub calls it through a proxy. If it reaches it in another way, run this again with --proxy-url URL, \
             --proxy-url none or --server"
        } else {
            "If the hub reaches it at another address or through a proxy, run this again with --server or --proxy-url"
        }
    }

    fn kubeconfig(&self, token: &str) -> String {
        let name = &self.metadata.name;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": self.cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        format!("{kubeconfig:#}\n")
    }
}

fn proxy_in(secret: &Secret) -> Option<String> {
    registration::kubeconfig::proxy(&secret_text(secret, "kubeconfig")?)
}
