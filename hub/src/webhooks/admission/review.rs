//! The fields of an AdmissionReview that are used. kube's own type parses both objects whole.

use data_encoding::BASE64;
use json_patch::Patch;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

#[derive(Deserialize)]
pub struct Review<K> {
    pub request: Request<K>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<K> {
    pub uid: String,
    #[serde(default)]
    pub kind: Kind,
    pub namespace: Option<String>,
    pub object: Option<K>,
    pub old_object: Option<K>,
    pub dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct Kind {
    pub kind: String,
}

impl Request<Box<RawValue>> {
    pub fn parse<K: DeserializeOwned>(self) -> serde_json::Result<Request<K>> {
        let Self { uid, kind, namespace, object, old_object, dry_run } = self;
        let parse = |raw: Option<Box<RawValue>>| raw.map(|raw| serde_json::from_str(raw.get())).transpose();
        Ok(Request { uid, kind, namespace, object: parse(object)?, old_object: parse(old_object)?, dry_run })
    }
}

#[derive(Debug)]
pub enum Verdict {
    Allow { patch: Patch, warnings: Vec<String> },
    Refuse(String),
}

impl Verdict {
    pub fn allow(warnings: Vec<String>) -> Self {
        Self::Allow { patch: Patch::default(), warnings }
    }

    pub fn outcome(&self) -> &'static str {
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
                    response["patch"] = json!(BASE64.encode(patch.to_string().as_bytes()));
                }
                response
            }
        };
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
