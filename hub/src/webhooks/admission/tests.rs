//! Which bodies are read as a review.

use fleetgate_shared::ingress::Ingress;
use http::StatusCode;
use serde_json::{Value, json};

use super::review::{Review, cost};
use crate::limits::body::{self, BadBody};

fn read(body: Vec<u8>) -> Result<Review<Ingress>, BadBody> {
    cost(&body)?;
    body::parse(&body)
}

fn review(spec: &Value) -> String {
    json!({"request": {"uid": "the-uid", "object": {"metadata": {"name": "echo"}, "spec": spec}}}).to_string()
}

#[test]
fn a_malformed_review_is_a_bad_request() {
    let whole = review(&json!({"rules": []}));
    assert_eq!(read(whole.clone().into()).unwrap().request.uid, "the-uid");

    let bodies: [(Vec<u8>, &str); 6] = [
        (Vec::new(), "EOF"),
        (b"\xff\xfe".into(), "expected value"),
        (b"[]".into(), "invalid length 0"),
        (
            br#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#.into(),
            "missing field `request`",
        ),
        (whole[..whole.len() / 2].into(), "EOF"),
        (review(&json!({"rules": "none"})).into(), "expected a sequence"),
    ];
    for (body, cause) in bodies {
        let refusal = read(body).err().unwrap();
        assert_eq!(refusal.status(), StatusCode::BAD_REQUEST, "{refusal}");
        assert!(refusal.to_string().contains(cause), "no {cause:?} in: {refusal}");
    }
}
