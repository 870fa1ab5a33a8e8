//! The Kubernetes API as plain JSON. A typed client would drop the unknown fields and the warnings that tests
//! look for, and would hide any mistake that its types share with the hub's.

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, header};
use serde_json::{Value, json};

use super::{
    Identity,
    resource::{Resource, SERVICE_ACCOUNTS, items},
};
use crate::{background, net::https};

/// An API server, as its administrator.
#[derive(Clone)]
pub struct Api {
    client: Client,
    server: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// A string, if the body is not JSON.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    /// The body, or an error with the API server's message.
    pub fn success(self) -> Result<Value> {
        ensure!(
            self.status < 300,
            "{}: {}",
            self.status,
            self.body["message"].as_str().unwrap_or(&self.body.to_string())
        );
        Ok(self.body)
    }
}

impl Api {
    pub(super) fn new(server: &str, ca: &str, identity: &Identity) -> Result<Self> {
        let identity =
            reqwest::Identity::from_pem(format!("{}{}", identity.certificate, identity.key).as_bytes())?;
        Ok(Self { client: https::trusting(ca)?.identity(identity).build()?, server: server.into() })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let mut request = self.client.request(method, format!("{}{path}", self.server));
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, content_type).body(body.to_string());
        }
        background::complete(async move {
            let response = request.send().await?;
            let warnings = response.headers().get_all(header::WARNING).iter();
            let warnings = warnings.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned()).collect();
            let status = response.status().as_u16();
            let text = response.text().await?;
            Ok(Reply { status, warnings, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
        })
        .await
    }

    /// Any request. A `PATCH` is a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send(method, path, content_type, body).await
    }

    /// An empty `namespace` is for cluster-scoped kinds, and for lists across namespaces.
    pub fn objects(&self, resource: Resource, namespace: &str) -> Objects<'_> {
        let root = if resource.api_version == "v1" { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let collection = format!("/{root}/{}{scope}/{}", resource.api_version, resource.plural);
        Objects { api: self, resource, collection }
    }

    pub async fn expect_ready(&self) -> Result<()> {
        for path in ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"] {
            self.request(Method::GET, path, None).await?.success()?;
        }
        Ok(())
    }

    /// A token of a ServiceAccount. `spec` is that of a TokenRequest.
    pub async fn token(&self, namespace: &str, account: &str, spec: &Value) -> Result<String> {
        let path = format!("{}/token", self.objects(SERVICE_ACCOUNTS, namespace).path(account));
        let issued = self.request(Method::POST, &path, Some(&json!({"spec": spec}))).await?.success()?;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.into())
    }
}

/// One kind in one namespace. Objects that are written need no `apiVersion` or `kind`.
pub struct Objects<'a> {
    api: &'a Api,
    resource: Resource,
    collection: String,
}

impl Objects<'_> {
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection)
    }

    /// A missing object is an error.
    pub async fn get(&self, name: &str) -> Result<Value> {
        self.api.request(Method::GET, &self.path(name), None).await?.success()
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        let reply = self.api.request(Method::GET, &self.path(name), None).await?;
        if reply.status == 404 { Ok(None) } else { reply.success().map(Some) }
    }

    /// Lists the objects that match a label selector. An empty selector matches all.
    pub async fn list(&self, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={selector}", self.collection);
        Ok(items(&self.api.request(Method::GET, &path, None).await?.success()?["items"]).to_vec())
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.post(object, "").await?.success()
    }

    /// Creates an object with a query such as `dryRun=All`. Returns the whole reply, with any refusal or warnings.
    pub async fn post(&self, object: &Value, query: &str) -> Result<Reply> {
        self.api
            .request(Method::POST, &format!("{}?{query}", self.collection), Some(&self.typed(object)))
            .await
    }

    /// A server-side apply that fails on a conflict.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("{}?fieldManager=local-setup", self.path(name));
        let object = self.typed(object);
        self.api.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(&object)).await?.success()
    }

    /// A merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value> {
        self.api.request(Method::PATCH, &self.path(name), Some(patch)).await?.success()
    }

    pub async fn patch_status(&self, name: &str, status: &Value) -> Result<Value> {
        self.patch(&format!("{name}/status"), &json!({"status": status})).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.api.request(Method::DELETE, &self.path(name), None).await?.success().map(drop)
    }

    fn typed(&self, object: &Value) -> Value {
        let mut object = object.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.resource.api_version.into());
            fields.insert("kind".into(), self.resource.kind.into());
        }
        object
    }
}
