//! A provider that speaks external-dns's webhook protocol, with the habits of the real ones.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    http::{
        HeaderMap, Method, StatusCode, Uri,
        header::{ACCEPT, CONTENT_TYPE},
    },
};
use fleetgate_local_setup::{net::fresh_address, resource::items};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

use super::*;

const MEDIA_TYPE: &str = "application/external.dns.webhook+json;version=1";
/// The service raises a TTL to this, and `/adjustendpoints` does not say so.
const LEAST_TTL: u64 = 60;

#[derive(Default)]
pub(super) struct State {
    /// By name and type.
    records: BTreeMap<(String, String), Value>,
    pub(super) filter: Value,
    /// Changes of names that begin so are dropped, and the reply is still 204.
    pub(super) drops: Option<&'static str>,
    /// A write stops at the first name that begins so, with a 500. What came before it stays.
    pub(super) fails_at: Option<&'static str>,
    /// The listing is padded beyond what the hub reads.
    pub(super) is_endless: bool,
    pub(super) writes: usize,
}

pub(super) struct WebhookServer {
    pub(super) url: String,
    pub(super) state: Arc<Mutex<State>>,
    _server: JoinSet<()>,
}

impl WebhookServer {
    pub(super) async fn start() -> Self {
        let listener = TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
        let (url, state) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
        let shared = Arc::clone(&state);
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            // Many providers check both headers.
            let header = if method == Method::POST { CONTENT_TYPE } else { ACCEPT };
            let (status, body) = match headers.get(header) {
                Some(given) if given == MEDIA_TYPE => shared.lock().respond(&method, uri.path(), &body),
                _ => (StatusCode::NOT_ACCEPTABLE, String::new()),
            };
            (status, [(CONTENT_TYPE, MEDIA_TYPE)], body)
        };
        let mut server = JoinSet::new();
        server.spawn(async move { axum::serve(listener, Router::new().fallback(handle)).await.unwrap() });
        Self { url, state, _server: server }
    }

    /// Stores a record behind the hub's back.
    pub(super) fn put(&self, name: &str, kind: &str, target: &str) {
        self.state.lock().store(&json!({"dnsName": name, "recordType": kind, "targets": [target]}));
    }

    pub(super) fn targets(&self, name: &str, kind: &str) -> Vec<String> {
        let state = self.state.lock();
        let targets = state.records.get(&(name.into(), kind.into())).map(|record| items(&record["targets"]));
        targets.into_iter().flatten().map(|target| target.as_str().unwrap().to_owned()).collect()
    }

    pub(super) async fn holds(&self, host: &str, addresses: &[IpAddr]) {
        let expected = BTreeSet::from_iter(addresses.iter().map(ToString::to_string));
        eventually_equals(host, expected, async || Ok(BTreeSet::from_iter(self.targets(host, "A")))).await;
    }
}

impl State {
    fn respond(&mut self, method: &Method, path: &str, body: &str) -> (StatusCode, String) {
        let reply = match (method.as_str(), path) {
            ("GET", "/") => self.filter.clone(),
            ("GET", "/records") if self.is_endless => return (StatusCode::OK, " ".repeat(17 << 20)),
            // Go writes an empty list as null.
            ("GET", "/records") if self.records.is_empty() => Value::Null,
            ("GET", "/records") => self.records.values().cloned().collect(),
            ("POST", "/adjustendpoints") => {
                items(&serde_json::from_str(body).unwrap()).iter().filter_map(adjust).collect()
            }
            ("POST", "/records") => {
                self.writes += 1;
                let is_made = self.apply(&serde_json::from_str(body).unwrap()).is_some();
                return (
                    if is_made { StatusCode::NO_CONTENT } else { StatusCode::INTERNAL_SERVER_ERROR },
                    String::new(),
                );
            }
            _ => return (StatusCode::BAD_REQUEST, String::new()),
        };
        (StatusCode::OK, format!("{reply}\n"))
    }

    /// One record at a time. An old record must be as it was listed, and a new one as it was adjusted.
    fn apply(&mut self, changes: &Value) -> Option<()> {
        let deletions = items(&changes["delete"]).iter().map(|old| (Some(old), None));
        let updates =
            items(&changes["updateOld"]).iter().map(Some).zip(items(&changes["updateNew"]).iter().map(Some));
        let creations = items(&changes["create"]).iter().map(|new| (None, Some(new)));
        for (old, new) in deletions.chain(updates).chain(creations) {
            let key = key(old.or(new)?);
            let begins = |prefix: Option<&str>| prefix.is_some_and(|prefix| key.0.starts_with(prefix));
            let is_adjusted = new.is_none_or(|new| adjust(new).as_ref() == Some(new));
            if begins(self.fails_at) || self.records.get(&key) != old || !is_adjusted {
                return None;
            }
            if !begins(self.drops) {
                self.records.remove(&key);
                new.into_iter().for_each(|new| self.store(new));
            }
        }
        Some(())
    }

    fn store(&mut self, endpoint: &Value) {
        let mut stored = endpoint.clone();
        stored["recordTTL"] = endpoint["recordTTL"].as_u64().unwrap_or(0).max(LEAST_TTL).into();
        stored["labels"] = json!({"id": self.writes.to_string()});
        // As Azure's provider does.
        if endpoint["recordType"] == "TXT" {
            stored["targets"] = json!([endpoint["targets"][0]]);
        }
        self.records.insert(key(endpoint), stored);
    }
}

/// Adds a property as Cloudflare's provider does, and leaves out a type that it lacks.
fn adjust(endpoint: &Value) -> Option<Value> {
    let mut adjusted = endpoint.clone();
    adjusted["providerSpecific"] = json!([{"name": "proxied", "value": "false"}]);
    (endpoint["recordType"] != "AAAA").then_some(adjusted)
}

fn key(endpoint: &Value) -> (String, String) {
    let text = |field: &str| endpoint[field].as_str().unwrap().to_owned();
    (text("dnsName"), text("recordType"))
}
