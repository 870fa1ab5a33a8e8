//! Our `tls` entry, after a later webhook has changed it.

use fleetgate_shared::route_kind::RouteKind;
use serde_json::{Value, json};

use crate::{HOST, admitted, everywhere, parse, plain};

/// A stored Ingress whose user has written these fields of the spec.
fn stored(fields: Value) -> Value {
    let mut stored = admitted(&everywhere(), &plain(json!({}))).unwrap();
    stored["metadata"]["managedFields"] = json!([{"manager": "helm", "fieldsV1": {"f:spec": fields}}]);
    stored
}

fn with_entry(mut ingress: Value, host: &str, secret: &str) -> Value {
    ingress["spec"]["tls"] = json!([{"hosts": [host], "secretName": secret}]);
    ingress
}

#[test]
fn an_entry_that_no_user_has_written_is_put_right() {
    let (stored, suffixed) = (stored(json!({"f:rules": {}})), format!("{HOST}.corp"));
    for (host, secret) in
        [(&*suffixed, HOST), ("other.example", HOST), (HOST, "other"), (&suffixed, &suffixed)]
    {
        let altered = with_entry(stored.clone(), host, secret);
        assert_eq!(parse(&altered).tls_problem(HOST).is_some(), secret == HOST);
        assert_eq!(admitted(&everywhere(), &altered).unwrap(), stored, "{host} {secret}");
    }
    assert_eq!(parse(&stored).tls_problem(HOST), None);
}

#[test]
fn among_a_users_entries_only_the_host_with_something_added_is_taken_for_ours() {
    let stored = stored(json!({"f:tls": {}}));
    let suffixed = with_entry(stored.clone(), &format!("{HOST}.corp"), HOST);
    assert_eq!(admitted(&everywhere(), &suffixed).unwrap(), stored);

    let mut custom = suffixed;
    custom["metadata"]["annotations"]["fleetgate.dev/custom-hosts"] = format!("{HOST}.corp").into();
    let beside_ours = json!([custom["spec"]["tls"][0], stored["spec"]["tls"][0]]);
    assert_eq!(admitted(&everywhere(), &custom).unwrap()["spec"]["tls"], beside_ours);
    assert_eq!(parse(&custom).tls_problem(HOST), None);
    for users in [with_entry(stored.clone(), "a.example", HOST), with_entry(stored, HOST, "own")] {
        assert_eq!(admitted(&everywhere(), &users).unwrap()["spec"], users["spec"]);
        assert_eq!(parse(&users).tls_problem(HOST), None);
    }
}
