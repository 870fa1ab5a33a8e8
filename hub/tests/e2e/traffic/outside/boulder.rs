//! What Let's Encrypt's server does, and Debian's Pebble does not.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use axum::response::{IntoResponse, Response};
use data_encoding::BASE64URL_NOPAD;
use fleetgate_local_setup::resource::items;
use http::{StatusCode, header::RETRY_AFTER};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::AcmeServer;

/// Longer than the hub's pause between two polls.
const VALIDATION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Boulder {
    /// Set it before a hub reads the directory, to offer renewal information and profiles.
    pub(crate) window: Option<[Timestamp; 2]>,
    /// Whether the week's limit is used up.
    pub(crate) is_exhausted: bool,
    /// The payload of each order that was placed.
    pub(crate) orders: Vec<Value>,
    /// The certificates that a client has asked about.
    pub(crate) asked_about: BTreeSet<String>,
    /// The certificates whose window is in the past, as before a mass revocation.
    pub(crate) recalled: BTreeSet<String>,
    posted: BTreeSet<String>,
    validating_until: Option<Instant>,
}

pub(super) fn problem(status: StatusCode, kind: &str, retry_after: u64) -> Response {
    let problem = json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "detail": "not now", "status": status.as_u16()});
    (status, [(RETRY_AFTER, retry_after.to_string())], problem.to_string()).into_response()
}

/// What a signed request says. Null if it only reads.
pub(super) fn payload(body: &[u8]) -> Value {
    let signed: Value = serde_json::from_slice(body).unwrap_or_default();
    let decoded = BASE64URL_NOPAD.decode(signed["payload"].as_str().unwrap_or_default().as_bytes()).unwrap();
    serde_json::from_slice(&decoded).unwrap_or_default()
}

fn names(order: &Value) -> BTreeSet<&str> {
    items(&order["identifiers"]).iter().filter_map(|identifier| identifier["value"].as_str()).collect()
}

impl Boulder {
    /// `None` if Pebble is to answer.
    pub(super) fn answer(&mut self, path: &str, payload: &Value) -> Option<Response> {
        if let Some(id) = path.strip_prefix(AcmeServer::RENEWAL_INFO) {
            self.asked_about.insert(id.into());
            let past = self.window?.map(|time| time - SignedDuration::from_hours(1));
            let [start, end] = if self.recalled.contains(id) { past } else { self.window? };
            let info = json!({"suggestedWindow": {"start": start, "end": end}});
            return Some(([(RETRY_AFTER, "1")], info.to_string()).into_response());
        }
        if self.posted.contains(path) && !payload.is_null() {
            return Some(problem(StatusCode::CONFLICT, "conflict", 0));
        }
        let is_new_set = self.orders.iter().all(|order| names(order) != names(payload));
        (path == AcmeServer::NEW_ORDER && self.is_exhausted && is_new_set)
            .then(|| problem(StatusCode::TOO_MANY_REQUESTS, "rateLimited", 12_120))
    }

    /// Edits a successful `reply` of Pebble's.
    pub(super) fn amend(&mut self, path: &str, payload: Value, reply: &mut Value) {
        if path == "/dir" && self.window.is_some() {
            let nonce = reply["newNonce"].as_str().unwrap();
            reply["renewalInfo"] = format!(
                "{}{}",
                nonce.rsplit_once('/').unwrap().0,
                AcmeServer::RENEWAL_INFO.trim_end_matches('/')
            )
            .into();
            reply["meta"]["profiles"] = json!({"classic": "", "tlsserver": ""});
        } else if path == AcmeServer::NEW_ORDER {
            if let Some(replaces) = payload.get("replaces") {
                reply["replaces"] = replaces.clone();
            }
            self.orders.push(payload);
        } else if path.starts_with(AcmeServer::CHALLENGE) && !payload.is_null() {
            self.posted.insert(path.into());
            self.validating_until = Some(Instant::now() + VALIDATION);
        } else if self.validating_until.is_some_and(|until| until > Instant::now()) {
            // Nothing shows that a validation is under way.
            if let Some(challenges) = reply.get_mut("challenges").and_then(Value::as_array_mut) {
                challenges.iter_mut().for_each(|challenge| challenge["status"] = "pending".into());
                reply["status"] = "pending".into();
            } else if reply["status"] == "ready" {
                reply["status"] = "pending".into();
            }
        }
    }
}
