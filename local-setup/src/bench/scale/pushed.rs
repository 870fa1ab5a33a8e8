//! A pushed cluster as its users see it, whether its API server is real or a stand-in.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Result, ensure};
use reqwest::{Client, Method, header};
use serde_json::{Value, json};

use crate::{
    Kubeconfig, background,
    bench::stage::{NAMESPACE, PATIENCE, backend, derived_host, ingress},
    cluster::Credential,
    net::https,
    resource::{INGRESSES, Resource, SECRETS, items, secret_text},
    wait,
};

pub(super) struct Pushed {
    pub(super) number: usize,
    pub(super) kubeconfig: Kubeconfig,
    client: Client,
}

impl Pushed {
    pub(super) fn new(number: usize, kubeconfig: Kubeconfig) -> Result<Self> {
        let client = https::trusting(&kubeconfig.ca)?;
        let client = match &kubeconfig.credential {
            Credential::Certificate(it) => client
                .identity(reqwest::Identity::from_pem(format!("{}{}", it.certificate, it.key).as_bytes())?),
            Credential::Token(token) => client.default_headers(
                [(header::AUTHORIZATION, format!("Bearer {token}").parse()?)].into_iter().collect(),
            ),
        };
        Ok(Self { number, client: client.build()?, kubeconfig })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        let request = self.client.get(format!("{}{path}", self.kubeconfig.server));
        background::complete(async move { Ok(request.send().await?.error_for_status()?.json().await?) }).await
    }

    /// Repeats a failed write, as a deployment tool would. A 409 to a create means that an earlier try arrived.
    async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let is_create = method == Method::POST;
        let format = if is_create { "application/json" } else { "application/merge-patch+json" };
        wait::within(PATIENCE, &format!("cluster {} takes {path}", self.number), async || {
            let request = self.client.request(method.clone(), format!("{}{path}", self.kubeconfig.server));
            let request = request.header(header::CONTENT_TYPE, format).body(body.to_string());
            background::complete(async move {
                let response = request.send().await?;
                let (status, text) = (response.status(), response.text().await?);
                ensure!(status.is_success() || (is_create && status == 409), "{status}: {text}");
                Ok(())
            })
            .await
        })
        .await
    }

    async fn create(&self, resource: Resource, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
        self.write(Method::POST, &collection(resource), &object).await
    }

    /// Creates the Service of every Ingress, with three ready Pods.
    pub(super) async fn serve(&self) -> Result<()> {
        for (resource, object) in backend("web") {
            self.create(resource, object).await?;
        }
        Ok(())
    }

    /// Creates plain Ingresses, and gives each its address. One that a busy hub's webhook misses is left for the hub to
    /// adopt.
    pub(super) async fn expose(&self, names: impl Iterator<Item = String>, address: IpAddr) -> Result<()> {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        for name in names {
            self.create(INGRESSES, ingress(&name)).await?;
            self.write(Method::PATCH, &format!("{}/{name}/status", collection(INGRESSES)), &status).await?;
        }
        Ok(())
    }

    pub(super) async fn expect_keys(&self, names: impl Iterator<Item = String>) -> Result<()> {
        let secrets = self.get(&collection(SECRETS)).await?;
        let keys = items(&secrets["items"]).iter();
        let keys = keys.filter(|it| secret_text(it, "tls.key").is_ok_and(|key| key.contains("PRIVATE KEY")));
        let keys: BTreeSet<&str> = keys.filter_map(|it| it["metadata"]["name"].as_str()).collect();
        let missing = Vec::from_iter(names.filter(|name| !keys.contains(derived_host(name).as_str())));
        ensure!(missing.is_empty(), "cluster {} lacks the keys of {missing:?}", self.number);
        Ok(())
    }
}

fn collection(resource: Resource) -> String {
    let root = if resource.api_version == "v1" { "api" } else { "apis" };
    format!("/{root}/{}/namespaces/{NAMESPACE}/{}", resource.api_version, resource.plural)
}
