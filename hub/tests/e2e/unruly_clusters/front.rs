//! A proxy before a real API server, which lets a test fail a call or act just before it.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use axum_server::{Handle, tls_rustls::RustlsConfig};
use fleetgate_local_setup::{
    Agent, Cluster, Kubeconfig,
    cluster::{Authority, Credential},
    net::{fresh_address, https, port},
};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::fixture::Site;

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) body: String,
    pub(super) at: Instant,
}

impl Call {
    pub(super) fn writes(&self, plural: &str) -> bool {
        self.method != Method::GET
            && self.uri.path().contains(plural)
            && !self.uri.to_string().contains("dryRun")
    }

    pub(super) fn name(&self) -> &str {
        self.uri.path().rsplit('/').next().unwrap()
    }
}

/// Gives the status with which the call fails, or `None` to pass it on.
type Rule = Box<dyn FnMut(Call) -> BoxFuture<'static, Option<u16>> + Send>;

pub(super) struct Front {
    pub(super) kubeconfig: Kubeconfig,
    rule: Arc<Mutex<Option<Rule>>>,
    calls: Arc<Mutex<Vec<Call>>>,
    _server: Server,
}

impl Front {
    pub(super) async fn before(site: &Site, cluster: &Cluster) -> Self {
        let Kubeconfig { server, ca, credential: Credential::Certificate(user) } = site.access(cluster)
        else {
            panic!("the site's user has a certificate")
        };
        let user = reqwest::Identity::from_pem((user.certificate + &user.key).as_bytes()).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).unwrap();
        let client = https::builder().no_proxy().tls_certs_only(roots).identity(user).build().unwrap();
        let (rule, calls) = (Arc::new(Mutex::new(None::<Rule>)), Arc::new(Mutex::new(Vec::new())));
        let shared = (Arc::clone(&rule), Arc::clone(&calls));
        let relay = async move |method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes| {
            // In HTTP/2 it includes the server.
            let uri = Uri::from(uri.path_and_query().unwrap().clone());
            let text = String::from_utf8_lossy(&body).into();
            let call = Call { method: method.clone(), uri: uri.clone(), body: text, at: Instant::now() };
            shared.1.lock().push(call.clone());
            let verdict = shared.0.lock().as_mut().map(|rule| rule(call));
            if let Some(verdict) = verdict
                && let Some(code) = verdict.await
            {
                return failure(code);
            }
            headers.remove(header::AUTHORIZATION);
            let response =
                client.request(method, format!("{server}{uri}")).headers(headers).body(body).send().await;
            let Ok(response) = response else { return failure(502) };
            let (status, headers) = (response.status(), response.headers().clone());
            let chunks = futures::stream::try_unfold(response, async |mut response| {
                response.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, response)))
            });
            (status, headers, Body::from_stream(chunks)).into_response()
        };
        let server = Server::start(Router::new().fallback(relay)).await;
        let credential = Credential::Token("unused".into());
        let kubeconfig = Kubeconfig { server: server.url.clone(), ca: server.ca.clone(), credential };
        Self { kubeconfig, rule, calls, _server: server }
    }

    /// Registers the cluster with the way through a new front.
    pub(super) async fn register(site: &Site, cluster: &Cluster) -> Self {
        let front = Self::before(site, cluster).await;
        site.register_as(cluster.name(), &front.kubeconfig).await;
        front
    }

    /// Starts the agent again, with its calls going through here.
    pub(super) async fn divert(&self, agent: &Agent, cluster: &Cluster) {
        let file = cluster.fleet().write("front.kubeconfig", &self.kubeconfig.yaml()).unwrap();
        agent.process().stop().await.unwrap();
        agent.process().configure(|command| command.env("KUBECONFIG", file));
        agent.start().await.unwrap();
    }

    pub(super) fn intercept<F>(&self, mut rule: impl FnMut(Call) -> F + Send + 'static)
    where
        F: Future<Output = Option<u16>> + Send + 'static,
    {
        *self.rule.lock() = Some(Box::new(move |call| rule(call).boxed()));
    }

    pub(super) fn fail(&self, code: u16, mut which: impl FnMut(&Call) -> bool + Send + 'static) {
        self.intercept(move |call| std::future::ready(which(&call).then_some(code)));
    }

    pub(super) fn mend(&self) {
        *self.rule.lock() = None;
    }

    pub(super) fn calls(&self, which: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.calls.lock().iter().filter(|call| which(call)).cloned().collect()
    }
}

/// A 429 asks for a pause of one second.
fn failure(code: u16) -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("the front says {code}")});
    let headers = HeaderMap::from_iter((code == 429).then(|| (header::RETRY_AFTER, 1.into())));
    (StatusCode::from_u16(code).unwrap(), headers, Json(status)).into_response()
}

/// An HTTPS server with a CA of its own.
pub(super) struct Server {
    pub(super) url: String,
    pub(super) ca: String,
    handle: Handle<SocketAddr>,
}

impl Server {
    pub(super) async fn start(router: Router) -> Self {
        // It chooses rustls's provider.
        drop(https::builder());
        let (addr, authority) =
            (SocketAddr::new(fresh_address().unwrap(), port::HTTPS), Authority::new("front").unwrap());
        let identity = authority.server(&addr.ip().to_string()).unwrap();
        let tls = RustlsConfig::from_pem(identity.certificate.into(), identity.key.into()).await.unwrap();
        let handle = Handle::new();
        tokio::spawn(
            axum_server::bind_rustls(addr, tls).handle(handle.clone()).serve(router.into_make_service()),
        );
        handle.listening().await.unwrap();
        Self { url: format!("https://{addr}"), ca: authority.pem(), handle }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.handle.shutdown();
    }
}
