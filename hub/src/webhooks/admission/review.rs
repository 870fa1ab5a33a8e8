//! The fields of an AdmissionReview that are used. kube's own type parses both objects whole.

use data_encoding::BASE64;
use fleetgate_shared::route_kind::PatchText;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::limits::body::{self, BadBody};

/// A long string of a rule is in the patch twice, and the patch is then encoded, and written into the response.
const COPIES_OF_TEXT: usize = 10;
/// Much of a route stays untyped, and there each key and each string is an allocation of 32 bytes or more.
const QUOTE: usize = 14;

/// The most memory that answering the review can take. Both objects are parsed, and a mutation copies each part of the
/// new one at most once.
pub(super) fn cost(json: &[u8]) -> Result<usize, BadBody> {
    let Review::<&RawValue> { request } = body::parse(json)?;
    let weight = |object: Option<&RawValue>| {
        let text = object.map_or("", RawValue::get).as_bytes();
        body::weight(text) + QUOTE * text.iter().filter(|byte| **byte == b'"').count()
    };
    Ok((weight(request.old_object) + 2 * weight(request.object)).max(COPIES_OF_TEXT * json.len()))
}

#[derive(Deserialize)]
pub struct Review<K> {
    pub request: Request<K>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<K> {
    pub(super) uid: String,
    #[serde(default)]
    pub kind: Kind,
    pub(super) namespace: Option<String>,
    pub object: Option<K>,
    pub(super) old_object: Option<K>,
    pub(super) dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct Kind {
    pub kind: String,
}

impl Request<Box<RawValue>> {
    pub(super) fn parse<K: DeserializeOwned>(self) -> serde_json::Result<Request<K>> {
        let Self { uid, kind, namespace, object, old_object, dry_run } = self;
        let parse = |raw: Option<Box<RawValue>>| raw.map(|raw| serde_json::from_str(raw.get())).transpose();
        Ok(Request { uid, kind, namespace, object: parse(object)?, old_object: parse(old_object)?, dry_run })
    }
}

#[derive(Debug)]
pub enum Verdict {
    Allow { patch: PatchText, warnings: Vec<String> },
    Refuse(String),
}

impl Verdict {
    pub(super) fn allow(warnings: Vec<String>) -> Self {
        Self::Allow { patch: PatchText::default(), warnings }
    }

    pub(super) fn outcome(&self) -> &'static str {
        match self {
            Self::Allow { patch, .. } if patch.is_empty() => "unchanged",
            Self::Allow { .. } => "mutated",
            Self::Refuse(_) => "refused",
        }
    }

    pub fn into_review(self, uid: &str) -> Value {
        let response = match self {
            Self::Refuse(message) => {
                json!({"uid": uid, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}})
            }
            Self::Allow { patch, warnings } => {
                let warnings: Vec<String> =
                    warnings.iter().map(|warning| format!("fleetgate: {warning}")).collect();
                let mut response = json!({"uid": uid, "allowed": true, "warnings": warnings});
                if !patch.is_empty() {
                    response["patchType"] = json!("JSONPatch");
                    response["patch"] = BASE64.encode(patch.into_json().as_bytes()).into();
                }
                response
            }
        };
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
