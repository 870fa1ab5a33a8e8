use fleetgate_shared::route_kind::Refusal;
use serde_json::{Value, json};

use crate::{HOST, admitted, echo, everywhere, mutate, parse, plain, rule};

fn with_paths(host: &str, paths: &[&str]) -> Value {
    let mut rule = rule(host, "web");
    let backend = rule["http"]["paths"][0]["backend"].take();
    let paths = paths.iter().map(|path| json!({"path": path, "pathType": "Prefix", "backend": backend}));
    rule["http"]["paths"] = paths.collect();
    rule
}

/// Stored Ingresses hold these digests, and a release that computed others could not strip its own entries.
#[test]
fn the_output_is_frozen() {
    for golden in [
        include_str!("golden/split-host.json"),
        include_str!("golden/default-backend.json"),
        include_str!("golden/ingress-shim.json"),
        include_str!("golden/external-tls.json"),
    ] {
        let golden: Value = serde_json::from_str(golden).unwrap();
        assert_eq!(admitted(&everywhere(), &golden["written"]).unwrap(), golden["stored"]);
    }
}

#[test]
fn too_many_rules_are_refused() {
    let rules: Vec<Value> = (0..1001).map(|n| rule(&format!("h{n}.example"), "web")).collect();
    assert_eq!(
        admitted(&everywhere(), &echo(json!({}), json!(rules))),
        Err(Refusal::TooLarge("a managed Ingress has at most 1000 rules and 5000 paths".into()))
    );
}

#[test]
fn the_users_own_rule_and_entry_stay_as_written() {
    let mut explicit = echo(json!({}), json!([rule("a.example", "web"), rule(HOST, "other")]));
    explicit["spec"]["tls"] = json!([{"hosts": [HOST], "secretName": "my-own"}]);
    assert_eq!(admitted(&everywhere(), &explicit).unwrap()["spec"], explicit["spec"]);
    assert!(!mutate(&everywhere(), &parse(&explicit)).unwrap().claim.unwrap().certificate);
}

#[test]
fn an_edit_of_the_mirrored_rule_makes_it_the_users_and_says_so_once() {
    let stored = admitted(&everywhere(), &plain(json!({}))).unwrap();
    let edited: Value = serde_json::from_str(&stored.to_string().replace("\"web\"", "\"web-v2\"")).unwrap();
    let warnings = |manifest: &Value| mutate(&everywhere(), &parse(manifest)).unwrap().warnings;
    assert!(warnings(&edited)[0].contains("no longer follows"));
    let stored = admitted(&everywhere(), &edited).unwrap();
    assert_eq!((&stored["spec"], warnings(&stored).len()), (&edited["spec"], 0));
}

#[test]
fn a_manifest_rewritten_to_the_managed_host_keeps_its_site() {
    let written = echo(json!({}), json!([rule("a.example", "public"), rule("admin.example", "admin")]));
    let mut reapplied = admitted(&everywhere(), &written).unwrap();
    // kubectl apply replaces the rules and leaves our annotation, whose digest the new first rule matches.
    for rules in
        [json!([rule(HOST, "public"), rule("admin.example", "admin")]), json!([rule(HOST, "public")])]
    {
        reapplied["spec"]["rules"] = rules.clone();
        assert_eq!(admitted(&everywhere(), &reapplied).unwrap()["spec"]["rules"], rules);
    }
}

#[test]
fn the_list_of_managed_hosts_is_never_trusted() {
    let stored =
        admitted(&everywhere(), &plain(json!({"kuadrant.io/managed-hosts": "shop.apps.test"}))).unwrap();
    assert_eq!(stored["metadata"]["annotations"]["kuadrant.io/managed-hosts"], HOST);
}

#[test]
fn nothing_is_added_without_a_backend_or_a_name() {
    let no_backend = echo(json!({}), json!([{"host": "a.example"}]));
    let mut no_name = plain(json!({}));
    no_name["metadata"]["name"] = json!("");
    for manifest in [no_backend, no_name] {
        assert_eq!(admitted(&everywhere(), &manifest).unwrap(), manifest);
    }
}

#[test]
fn an_export_under_a_new_name_or_namespace_gets_only_its_own_host() {
    let original = admitted(&everywhere(), &plain(json!({}))).unwrap();
    for (namespace, name) in [("default", "copy"), ("elsewhere", "copy"), ("elsewhere", "echo")] {
        let mut export = original.clone();
        export["metadata"]["namespace"] = namespace.into();
        export["metadata"]["name"] = name.into();

        let copy = admitted(&everywhere(), &export).unwrap();

        let host = copy["metadata"]["annotations"]["kuadrant.io/managed-hosts"].as_str().unwrap();
        assert_ne!(host, HOST);
        assert_eq!(copy["spec"]["rules"], json!([rule("a.example", "web"), rule(host, "web")]));
        assert_eq!(copy["spec"]["tls"], json!([{"hosts": [host], "secretName": host}]));
    }
}

#[test]
fn one_host_is_mirrored_with_a_warning_and_source_host_chooses_it() {
    let own = [
        json!({"host": "bare.example"}),
        with_paths("www.example", &["/"]),
        with_paths("admin.example", &["/admin"]),
    ];
    for (annotations, path, left_out) in [
        (json!({}), "/", "not admin.example"),
        (json!({"fleetgate.dev/source-host": "admin.example"}), "/admin", "not www.example"),
    ] {
        let written = echo(annotations, json!(own));
        let rules = [&own[..], &[with_paths(HOST, &[path])]].concat();
        assert_eq!(admitted(&everywhere(), &written).unwrap()["spec"]["rules"], json!(rules));
        let warnings = mutate(&everywhere(), &parse(&written)).unwrap().warnings;
        assert!(warnings.concat().contains(left_out), "{warnings:?}");
    }
}

#[test]
fn a_default_backend_becomes_the_root_path() {
    let mut written = plain(json!({}));
    written["spec"] = json!({"defaultBackend": rule("", "web")["http"]["paths"][0]["backend"]});
    assert_eq!(admitted(&everywhere(), &written).unwrap()["spec"]["rules"], json!([rule(HOST, "web")]));
}

#[test]
fn the_tls_entry_has_no_hosts_where_cert_managers_shim_would_act_on_it_and_the_key_is_still_needed() {
    for (key, value) in [
        ("cert-manager.io/issuer", "ca"),
        ("cert-manager.io/cluster-issuer", "ca"),
        ("kubernetes.io/tls-acme", "true"),
    ] {
        let written = plain(json!({key: value}));
        let stored = admitted(&everywhere(), &written).unwrap();
        assert_eq!(stored["spec"]["tls"], json!([{"secretName": HOST}]), "{key}");
        assert!(mutate(&everywhere(), &parse(&written)).unwrap().claim.unwrap().certificate, "{key}");
    }
}

#[test]
fn the_tls_entry_lists_its_host_while_tls_acme_is_off_also_where_it_was_stored_without() {
    let before = admitted(&everywhere(), &plain(json!({"kubernetes.io/tls-acme": "True"}))).unwrap();
    assert_eq!(before["spec"]["tls"], json!([{"secretName": HOST}]));
    for value in ["false", "False", "0", ""] {
        let mut stored = before.clone();
        stored["metadata"]["annotations"]["kubernetes.io/tls-acme"] = value.into();
        let tls = admitted(&everywhere(), &stored).unwrap()["spec"]["tls"].take();
        assert_eq!(tls, json!([{"hosts": [HOST], "secretName": HOST}]), "{value:?}");
    }
}

#[test]
fn the_explicit_form_claims_its_host_and_stays_as_written_even_after_an_opt_out() {
    let mut explicit = echo(json!({}), json!([with_paths(HOST, &["/public"]), rule("a.example", "web")]));
    explicit["spec"]["tls"] = json!([{"hosts": [HOST], "secretName": HOST}]);
    let claim = mutate(&everywhere(), &parse(&explicit)).unwrap().claim.unwrap();
    assert_eq!((claim.host.as_str(), claim.certificate), (HOST, true));

    let mut stored = admitted(&everywhere(), &explicit).unwrap();
    assert_eq!(stored["spec"], explicit["spec"]);

    stored["metadata"]["annotations"]["fleetgate.dev/managed"] = "false".into();
    assert_eq!(admitted(&everywhere(), &stored).unwrap()["spec"], explicit["spec"]);
}

#[test]
fn fields_that_the_hub_does_not_know_survive_the_patch() {
    let mut written = plain(json!({}));
    written["spec"]["tls"] = json!([{"hosts": ["a.example"]}]);
    let places =
        ["", "/metadata", "/spec", "/spec/rules/0", "/spec/rules/0/http/paths/0/backend", "/spec/tls/0"];
    for place in places {
        written.pointer_mut(place).unwrap()["novel"] = json!({"kept": place});
    }

    let stored = admitted(&everywhere(), &written).unwrap();

    for place in places {
        assert_eq!(stored.pointer(place).unwrap()["novel"], json!({"kept": place}));
    }
    let own = &written["spec"]["rules"][0];
    assert_eq!(stored["spec"]["rules"], json!([own, {"host": HOST, "http": own["http"]}]));
}

#[test]
fn an_entry_that_gives_a_custom_host_our_secret_does_not_replace_the_managed_hosts() {
    let ours = json!({"hosts": [HOST], "secretName": HOST});
    let custom = json!({"hosts": ["a.example"], "secretName": HOST});
    let both = json!({"hosts": ["a.example", HOST], "secretName": HOST});
    let own = json!({"hosts": [HOST], "secretName": "own"});
    for (entries, expected) in [
        (json!([custom]), json!([custom, ours])),
        (json!([both]), json!([both])),
        (json!([custom, own]), json!([custom, own])),
    ] {
        let mut written = plain(json!({"fleetgate.dev/custom-hosts": "b.example,\n A.example"}));
        written["spec"]["tls"] = entries;

        let stored = admitted(&everywhere(), &written).unwrap();

        assert_eq!(stored["spec"]["tls"], expected);
        assert_eq!(admitted(&everywhere(), &stored).unwrap(), stored);
        assert!(mutate(&everywhere(), &parse(&stored)).unwrap().claim.unwrap().certificate);
    }
}

#[test]
fn an_entry_for_which_cert_managers_shim_would_overwrite_our_secret_keeps_its_host_with_a_warning() {
    let warnings = |key: &str, value: &str, secret: &str| {
        let mut stored = plain(json!({"fleetgate.dev/custom-hosts": "a.example", key: value}));
        stored["spec"]["tls"] = json!([{"hosts": ["a.example"], "secretName": secret}]);
        let mutation = mutate(&everywhere(), &parse(&stored)).unwrap();
        assert!(mutation.claim.unwrap().certificate);
        mutation.warnings.concat()
    };
    assert!(warnings("cert-manager.io/issuer", "ca", HOST).contains("cert-manager would overwrite"));
    assert_eq!(warnings("cert-manager.io/issuer", "ca", "own"), "");
    assert_eq!(warnings("kubernetes.io/tls-acme", "false", HOST), "");
}
