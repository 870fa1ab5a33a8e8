use fleetgate_shared::host_naming::{NameError, is_label};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{admitted, everywhere, parse, patched, plain, rule, scope, strip};

const NAME: &str = "[a-z0-9]([-.a-z0-9]{0,100}[a-z0-9])?";
const NAMESPACE: &str = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?";

fn any_rule() -> impl Strategy<Value = Value> {
    let host = prop::sample::select(vec!["", "a.example", "b.example", "*.example", "shop.apps.test"]);
    (host, "[ab]", prop::bool::weighted(0.8))
        .prop_map(|(host, service, routed)| if routed { rule(host, &service) } else { json!({"host": host}) })
}

fn any_ingress() -> impl Strategy<Value = Value> {
    let annotations = prop::sample::subsequence(
        vec![
            ("fleetgate.dev/host", "shop"),
            ("fleetgate.dev/tls", "external"),
            ("cert-manager.io/issuer", "ca"),
            ("fleetgate.dev/custom-hosts", "a.example"),
            ("team", "shop"),
        ],
        0..4,
    );
    let entries = vec![
        json!({"secretName": "own"}),
        json!({"hosts": ["a.example"], "secretName": "shop.apps.test"}),
        json!({"hosts": ["shop.apps.test"], "secretName": "own"}),
        json!({"hosts": ["shop.apps.test"], "secretName": "shop.apps.test"}),
    ];
    let tls = prop::sample::subsequence(entries, 0..3);
    (NAME, annotations, vec(any_rule(), 0..5), tls, option::of("[ab]")).prop_map(
        |(name, annotations, rules, tls, backend)| {
            let mut manifest =
                json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"unknown": [1]}});
            for (key, value) in annotations {
                manifest["metadata"]["annotations"][key] = json!(value);
            }
            for (field, list) in
                [("rules", rules), ("tls", tls)].into_iter().filter(|(_, list)| !list.is_empty())
            {
                manifest["spec"][field] = json!(list);
            }
            if let Some(name) = backend {
                manifest["spec"]["defaultBackend"] =
                    json!({"service": {"name": name, "port": {"number": 80}}});
            }
            manifest
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn mutation_is_idempotent(written in any_ingress()) {
        let stored = admitted(&everywhere(), &written).unwrap();
        prop_assert_eq!(admitted(&everywhere(), &stored).unwrap(), stored);
    }

    #[test]
    fn mutation_is_reversible(written in any_ingress()) {
        let stored = admitted(&everywhere(), &written).unwrap();
        prop_assert_eq!(patched(&stored, &strip(&everywhere(), &parse(&stored))), written);
    }

    #[test]
    fn what_the_admission_policy_has_carried_is_the_hubs_own(written in any_ingress(), stale in any::<bool>()) {
        let stored = admitted(&everywhere(), &written).unwrap();
        let has_added = |field: &str| stored["spec"][field] != written["spec"][field];
        prop_assume!(has_added("rules"));
        let mut carried = stored.clone();
        let annotations = carried["metadata"]["annotations"].as_object_mut().unwrap();
        let host = annotations["kuadrant.io/managed-hosts"].as_str().unwrap();
        let marker = format!("{host}{}", if has_added("tls") { ",tls" } else { "" });
        annotations.insert("carried.fleetgate.dev/fleetgate".into(), marker.into());
        annotations.remove("fleetgate.dev/added");
        if stale {
            annotations.insert("fleetgate.dev/added".into(), "fleetgate=0123456789abcdef".into());
        }

        prop_assert_eq!(&admitted(&everywhere(), &carried).unwrap(), &stored);
        prop_assert_eq!(&patched(&carried, &strip(&everywhere(), &parse(&carried))), &written);
        // Another instance neither mirrors it nor takes it for its own.
        let second = scope("second", "other.test", &["*"]);
        let both = admitted(&second, &carried).unwrap();
        prop_assert_eq!(patched(&both, &strip(&everywhere(), &parse(&both))), admitted(&second, &written).unwrap());
    }

    #[test]
    fn an_export_under_a_new_name_is_mutated_like_the_manifest(mut written in any_ingress()) {
        let mut export = admitted(&everywhere(), &written).unwrap();
        (export["metadata"]["name"], written["metadata"]["name"]) = (json!("copy"), json!("copy"));
        prop_assert_eq!(admitted(&everywhere(), &export).unwrap(), admitted(&everywhere(), &written).unwrap());
    }

    #[test]
    fn a_number_in_a_rule_is_kept_to_the_last_digit(number in prop::num::f64::NORMAL) {
        let mut written = plain(json!({}));
        written["spec"]["rules"][0]["http"]["paths"][0]["unknown"] = json!(number);
        let received = serde_json::from_str(&written.to_string()).unwrap();
        let stored = admitted(&everywhere(), &received).unwrap();
        for rule in [0, 1] {
            prop_assert_eq!(&stored["spec"]["rules"][rule]["http"]["paths"][0]["unknown"], number);
        }
    }

    #[test]
    fn two_instances_settle_and_leave_each_other_alone(written in any_ingress()) {
        let (first, second) = (everywhere(), scope("second", "other.test", &["*"]));
        let both = admitted(&second, &admitted(&first, &written).unwrap()).unwrap();
        prop_assert_eq!(&admitted(&first, &both).unwrap(), &both);
        prop_assert_eq!(&admitted(&second, &both).unwrap(), &both);
        prop_assert_eq!(patched(&both, &strip(&first, &parse(&both))), admitted(&second, &written).unwrap());
    }

    #[test]
    fn a_derived_host_is_a_valid_label_that_nobody_can_choose(namespace in NAMESPACE, name in NAME) {
        let host = everywhere().host(Default::default(), &namespace, &name, None).unwrap();
        prop_assert!(is_label(host.label()));
        prop_assert_eq!(host.as_str(), format!("{}.apps.test", host.label()));
        prop_assert_eq!(everywhere().host(Default::default(), "other", "other", Some(host.label())), Err(NameError::LooksDerived));
    }

    #[test]
    fn moving_the_border_between_name_and_namespace_changes_the_host(a in "[a-z]{1,50}", b in "[a-z]{1,5}", c in "[a-z]{1,5}") {
        let host = |namespace: &str, name: &str| everywhere().host(Default::default(), namespace, name, None).unwrap();
        prop_assert_ne!(host(&c, &format!("{a}-{b}")), host(&format!("{b}-{c}"), &a));
        prop_assert_ne!(host(&format!("{a}{b}"), &c), host(&a, &format!("{b}{c}")));
    }
}
