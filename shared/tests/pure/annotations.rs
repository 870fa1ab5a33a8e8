//! Which annotation values are refused, and what the user is told.

use serde_json::json;

use crate::{admitted, everywhere, plain};

#[track_caller]
fn is_refused(name: &str, value: &str, remedy: &str) {
    let key = format!("fleetgate.dev/{name}");
    let refusal = admitted(&everywhere(), &plain(json!({&key: value}))).unwrap_err().to_string();
    let quoted = format!("{value:?}");
    assert!([&*key, &quoted, remedy].iter().all(|words| refusal.contains(words)), "{refusal}");
}

#[test]
fn a_bad_switch_is_refused_with_the_values_that_it_takes() {
    is_refused("managed", "yes", "\"true\"");
    is_refused("tls", "off", "external");
}

#[test]
fn a_source_host_must_be_the_host_of_a_rule() {
    is_refused("source-host", "b.example", "a rule that has paths");
}

#[test]
fn a_chosen_host_is_a_name_in_the_zone_that_is_neither_derived_nor_the_name_servers() {
    for value in ["two.labels", "under_score", ""] {
        is_refused("host", value, "one DNS label");
    }
    is_refused("host", &"x".repeat(64), "1 to 63");
    is_refused("host", "echo-default-0123456789abcdef", "derived");
    is_refused("host", "ns", "name server");
}

#[test]
fn a_bad_health_check_is_refused_with_a_good_one() {
    is_refused("health-port", "0", "1 to 65535");
    is_refused("health-protocol", "gRPC", "HTTPS or HTTP");
    is_refused("health-path", "no slash", "/healthz");
    is_refused("health-path", "/healthz#any\u{1b} text", "without spaces or #");
}

#[test]
fn a_custom_host_is_a_domain_name_outside_the_zone() {
    for value in ["*.customer.test", "not a name", "inside.apps.test"] {
        is_refused("custom-hosts", value, "list domain names outside apps.test");
    }
}

#[test]
fn a_bad_steering_value_is_refused_with_a_good_one() {
    for value in
        ["101", "-1", "10%", "0.5", "", "east", "east=", "=10", "east=90;west=10", "east:90", "10,20"]
    {
        is_refused("weight", value, "east=90,west=10");
    }
    is_refused("weight", "east=90,EAST=10", "one value");
    for value in ["", "east west", "east=true", "Yes", "on", "0"] {
        is_refused("standby", value, "names of clusters");
    }
    for value in ["0s", "301", "5m1s", "1500ms", "-5s", "soon", ""] {
        is_refused("ttl", value, "from 1s to 5m");
    }
    is_refused("health-endpoints", "false", "\"off\"");
}
