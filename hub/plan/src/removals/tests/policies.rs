//! New, changed and deleted policies, and changed labels.

use super::*;

#[test]
fn only_the_hosts_that_would_go_dark_are_held_and_only_above_the_limit() {
    for (count, kept) in [(3, ""), (4, "a")] {
        let mut world = World::of(2);
        let (own, shared) = (world.expose(count, "shop", &["a"]), world.expose(9, "shop", &["a", "b"]));
        world.apply("p", "shop", &["b"], json!({}));
        assert_eq!([world.answer(&own[0]), world.answer(&shared[0])], [kept, "b"]);
        let new = world.expose(1, "shop", &["a"]);
        world.pass(7200);
        assert_eq!([world.answer(&own[0]), world.answer(&new[0])], [kept, ""]);
        assert_eq!(world.waiting().len(), kept.len());
        world.confirm();
        assert_eq!(world.answer(&own[0]), "");
        world.assert_nothing_waits();
    }
}

#[test]
fn a_held_cluster_keeps_its_right_to_the_key_of_the_held_hosts_alone() {
    let mut world = World::of(2);
    let (own, shared) = (world.expose(4, "shop", &["a"]), world.expose(1, "shop", &["a", "b"]));
    world.apply("p", "shop", &["b"], json!({}));
    let holders = crate::holders::Holders::parse("a=uid-a");
    let exposed_by = |host: &Host| holders.without_right(host.as_str(), "shop", &world);
    assert_eq!([exposed_by(&own[0]), exposed_by(&shared[0])], [None, Some("a")]);
}

#[test]
fn isolated_hosts_are_held_unless_a_policy_that_waits_has_made_them() {
    for (held, waiting) in [(0, &["policy"][..]), (4, &[])] {
        let mut world = World::of(2);
        world.expose(held, "shop", &["a"]);
        world.apply("p", "shop", &["b"], json!({"outside": "Isolate"}));
        world.expose(4, "shop@a", &["a"]);
        world.apply("p", "shop", &["a", "b"], json!({"outside": "Isolate"}));
        assert_eq!(world.waiting(), waiting);
    }
}

#[test]
fn losing_the_key_or_the_traffic_alone_counts() {
    for aspect in ["Traffic", "Certificate"] {
        let mut world = World::of(1);
        let hosts = world.expose(4, "shop", &["a"]);
        world.apply("p", "shop", &["a"], json!({"aspects": [aspect]}));
        assert_eq!((world.waiting(), world.answer(&hosts[0])), (vec!["policy".into()], "a".into()));
    }
}

#[test]
fn a_held_warm_standby_gets_no_traffic() {
    let mut world = World::of(2);
    world.apply("live", "shop", &["a"], json!({}));
    world.apply("standby", "shop", &["b"], json!({"aspects": ["Certificate"]}));
    let hosts = world.expose(4, "shop", &["a", "b"]);
    ["a", "b"].into_iter().for_each(|name| world.edit(name).labels_mut().clear());
    world.settle();
    assert_eq!(world.answer(&hosts[0]), "a");
    assert!(world.plan(&hosts[0]).requests.values().all(|it| *it == crate::Request::HostAndKey));
}

#[test]
fn labels_that_are_put_back_one_after_the_other_cost_no_cluster_its_hosts() {
    for (seconds, answer) in [(1, "ab"), (2, "a")] {
        let mut world = World::of(2);
        let hosts = world.expose(4, "shop", &["a", "b"]);
        world.apply("p", "shop", &["x"], json!({}));
        world.pass(60);
        world.edit("a").labels_mut().insert("name".into(), "x".into());
        world.pass(0);
        world.pass(seconds);
        assert_eq!(world.answer(&hosts[0]), answer);
        world.edit("b").labels_mut().insert("name".into(), "x".into());
        world.pass(0);
        world.assert_nothing_waits();
    }
}

#[test]
fn policies_and_secrets_count_together_until_their_hosts_return() {
    for (returns, waiting) in [(false, &["secret b"][..]), (true, &[])] {
        let mut world = World::of(2);
        world.expose(2, "shop", &["a"]);
        world.expose(2, "blog", &["b"]);
        world.apply("p", "shop", &["b"], json!({}));
        if returns {
            world.apply("p", "shop", &["a"], json!({}));
        }
        world.prune(&["b"]);
        assert_eq!(world.waiting(), waiting);
    }
}

#[test]
fn a_deletion_that_frees_nothing_waits_while_the_policies_cannot_be_watched() {
    let ends: [fn(&mut World); 2] = [|world| world.watches_fail = false, World::confirm];
    for end in ends {
        let mut world = World::of(2);
        world.apply("first", "shop", &["a"], json!({}));
        world.apply("second", "shop", &["b"], json!({}));
        let hosts = world.expose(1, "shop", &["a"]);
        world.policies.remove("first");
        world.watches_fail = true;
        world.settle();
        assert_eq!(
            (world.waiting(), world.answer(&hosts[0])),
            (vec!["deleted_policy first".into()], "a".into())
        );
        end(&mut world);
        world.settle();
        world.assert_nothing_waits();
        assert_eq!(world.answer(&hosts[0]), "");
    }
}

#[test]
fn a_deleted_policy_stays_in_force_only_if_it_withheld_something() {
    let waits = |namespace: &str, selected: &[&str], more: Value| {
        let mut world = World::of(2);
        world.apply("p", namespace, selected, more);
        world.expose(1, "shop", &["a"]);
        world.policies.clear();
        world.settle();
        assert_eq!(world.ledger.policies().count(), world.waiting().len());
        world.waiting() == ["deleted_policy p"]
    };
    assert!(waits("shop", &["a"], json!({})));
    assert!(waits("s*", &["a"], json!({"outside": "Isolate"})));
    assert!(waits("shop", &["a", "b"], json!({"aspects": ["Traffic"]})));
    assert!(!waits("shop", &["a", "b"], json!({})));
    assert!(!waits("blog", &["a"], json!({})), "the namespace has no host");
}

#[test]
fn policies_that_are_pruned_together_stay_together() {
    let mut world = World::of(3);
    world.apply("p", "shop", &["a"], json!({}));
    world.apply("q", "shop", &["b"], json!({}));
    let hosts = world.expose(1, "shop", &["a", "b", "c"]);
    world.policies.remove("p");
    world.pass(0);
    world.policies.remove("q");
    world.pass(1);
    world.pass(1);
    world.pass(1);
    assert_eq!(world.waiting(), ["deleted_policy p", "deleted_policy q"]);
    assert_eq!(world.answer(&hosts[0]), "ab");
    world.confirm();
    assert_eq!(world.answer(&hosts[0]), "abc");
}

#[test]
fn a_renamed_policy_does_not_wait() {
    let mut world = World::of(2);
    world.apply("p", "shop", &["a"], json!({}));
    let hosts = world.expose(1, "shop", &["a", "b"]);
    world.policies.clear();
    world.settle();
    world.apply("q", "shop", &["a"], json!({}));
    world.assert_nothing_waits();
    assert_eq!((world.ledger.policies().count(), world.answer(&hosts[0])), (1, "a".into()));
}

#[test]
fn a_hold_on_forty_thousand_hosts_fits_in_a_config_map() {
    let keepers: ledger::Keepers = NAMES.iter().map(|name| ((*name).into(), true)).collect();
    let hosts = (0..40_000).map(|number| (model::sameness::host_mark(&number.to_string()), keepers.clone()));
    let hold = ledger::Hold { changed_at: Timestamp::UNIX_EPOCH, hosts: hosts.collect() };
    assert!(serde_json::to_string(&hold).unwrap().len() < 800_000);
}

#[test]
fn a_deleted_policy_stays_for_a_denied_cluster_that_has_left_and_while_its_hosts_are_away() {
    for pause in [0, 7200] {
        let mut world = World::of(2);
        world.apply("p", "shop", &["a"], json!({}));
        let hosts = world.expose(1, "shop", &["a", "b"]);
        world.prune(&["b"]);
        world.pass(pause);
        world.policies.clear();
        world.settle();
        assert_eq!(world.waiting(), ["deleted_policy p"]);

        let away = std::mem::take(&mut world.hosts);
        world.settle();
        world.hosts = away;
        world.register("b", "b");
        world.settle();
        assert_eq!((world.waiting(), world.answer(&hosts[0])), (vec!["deleted_policy p".into()], "a".into()));
    }
}

#[test]
fn deleting_a_new_policy_cancels_its_wait_but_an_older_policy_still_stays() {
    for outside in ["Deny", "Isolate"] {
        let mut world = World::of(2);
        let hosts = world.expose(4, "shop", &["a"]);
        world.apply("p", "shop", &["b"], json!({"outside": outside}));
        world.settle();
        assert_eq!(world.waiting(), ["policy"]);
        world.policies.clear();
        world.settle();
        assert_eq!((world.waiting(), world.answer(&hosts[0])), (vec![], "a".into()));

        world.apply("p", "shop", &["a"], json!({"outside": outside}));
        world.edit("a").labels_mut().clear();
        world.settle();
        world.policies.clear();
        world.settle();
        assert!(world.waiting().contains(&"deleted_policy p".into()));
    }
}
