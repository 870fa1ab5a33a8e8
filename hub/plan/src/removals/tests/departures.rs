//! Clusters whose Secrets are gone.

use model::api::WorkloadClusterSpec;

use super::*;
use crate::holders::{Holders, KeyReview};

#[test]
fn a_cluster_goes_at_the_limit_and_waits_above_it_until_that_is_confirmed() {
    for (count, waiting) in [(3, &[][..]), (4, &["secret a"])] {
        let mut world = World::of(2);
        let hosts = world.expose(count, "shop", &["a"]);
        world.expose(20, "shop", &["a", "b"]);
        world.prune(&["a"]);
        world.pass(7200);
        assert_eq!(world.waiting(), waiting);
        assert_eq!(world.answer(&hosts[0]).len(), waiting.len());
        world.confirm();
        assert_eq!(world.answer(&hosts[0]), "");
        world.assert_nothing_waits();
    }
}

#[test]
fn several_clusters_wait_if_they_are_more_than_a_fifth_of_those_in_answers() {
    for (count, waits) in [(10, false), (9, true)] {
        let mut world = World::of(10);
        world.expose(1, "shop", &NAMES[..count]);
        world.prune(&["a", "b"]);
        assert_eq!(world.waiting().len(), if waits { 2 } else { 0 }, "of {count}");
    }
}

#[test]
fn a_standby_waits_with_its_primary_and_a_drained_cluster_does_not() {
    let mut world = World::of(3);
    let hosts = world.expose(1, "shop", &["a", "b", "c"]);
    world.edit("a").spec.priority = 1;
    world.edit("c").spec.drained = true;
    world.prune(&["a", "b", "c"]);
    assert_eq!(world.waiting(), ["secret a", "secret b"]);
    assert_eq!((world.answer(&hosts[0]).as_str(), world.clusters.len()), ("a", 2));
}

#[test]
fn a_cluster_without_endpoints_waits_with_the_one_that_serves_for_as_long_as_its_probes_pass() {
    let mut world = World::of(2);
    world.without_endpoints = Some("b");
    let hosts = world.expose(4, "shop", &["a", "b"]);
    assert_eq!(world.answer(&hosts[0]), "a");
    world.prune(&["a", "b"]);
    world.pass(7200);
    assert_eq!(world.waiting(), ["secret a", "secret b"]);
}

#[test]
fn a_cluster_that_is_withdrawn_at_that_moment_counts_beside_one_that_serves() {
    let withdrawals: [fn(&mut World); 2] =
        [|world| world.dead = [address("b")].into(), |world| world.without_endpoints = Some("b")];
    for withdraw in withdrawals {
        let mut world = World::of(3);
        let own = world.expose(1, "shop", &["a"]);
        let shared = world.expose(1, "shop", &["a", "b", "c"]);
        withdraw(&mut world);
        assert_eq!(world.answer(&shared[0]), "ac");
        world.prune(&["a", "b"]);
        assert_eq!(world.waiting(), ["secret a", "secret b"]);
        assert_eq!(world.answer(&own[0]), "a");
    }
}

#[test]
fn dead_clusters_go_at_once_and_do_not_count_against_a_later_removal() {
    let mut world = World::of(4);
    world.expose(1, "shop", &NAMES[..4]);
    world.dead = [address("a"), address("b")].into();
    for clusters in [&["a", "b"][..], &["c"]] {
        world.prune(clusters);
        world.assert_nothing_waits();
    }
    assert_eq!(Vec::from_iter(world.clusters.keys()), ["d"]);
}

#[test]
fn a_small_removal_waits_without_new_keys_while_a_watch_of_the_secrets_fails() {
    let answer_after = |end: fn(&mut World)| {
        let mut world = World::of(2);
        let hosts = world.expose(1, "shop", &["a", "b"]);
        world.watches_fail = true;
        world.prune(&["a"]);
        let message = &world.ledger.waiting[0].message;
        assert!(message.contains("answers of 1 host") && message.contains("a watch fails"), "{message}");
        world.has_listed = false;
        assert!(!world.pass(60), "a new leader that cannot list ends the wait");
        world.has_listed = true;
        assert_eq!(
            (world.answer(&hosts[0]), world.plan(&hosts[0]).frozen),
            ("ab".into(), ["a".into()].into())
        );
        end(&mut world);
        world.settle();
        world.assert_nothing_waits();
        world.answer(&hosts[0])
    };
    assert_eq!(answer_after(|world| world.without_secret.clear()), "ab");
    assert_eq!(answer_after(|world| world.watches_fail = false), "b");
    assert_eq!(answer_after(World::confirm), "b");
}

#[test]
fn a_standby_by_annotation_keeps_its_hosts_alive_and_waits_with_its_primary() {
    for steering in [json!({"standby": true}), json!({"weight": 0})] {
        let with_a_standby = || {
            let mut world = World::of(2);
            world.steering.insert("b", serde_json::from_value(steering.clone()).unwrap());
            world.expose(4, "shop", &["a", "b"]);
            world
        };
        let mut world = with_a_standby();
        world.prune(&["a"]);
        world.assert_nothing_waits();

        let mut world = with_a_standby();
        world.prune(&["a", "b"]);
        assert_eq!(world.waiting(), ["secret a", "secret b"]);
    }
}

#[test]
fn clusters_count_together_for_an_hour_by_their_uid() {
    let second_waits = |between: fn(&mut World)| {
        let mut world = World::of(3);
        world.expose(1, "shop", &["a", "b", "c"]);
        world.prune(&["a"]);
        world.assert_nothing_waits();
        between(&mut world);
        world.prune(&["b"]);
        !world.waiting().is_empty()
    };
    assert!(second_waits(|world| world.second += 3590));
    assert!(!second_waits(|world| world.second += 3600));
    assert!(!second_waits(|world| world.register("a", "a")), "it has returned");
    assert!(!second_waits(|world| world.register("d", "a")), "it has returned under another name");
    assert!(second_waits(|world| world.register("a", "rebuilt")), "another cluster has its name");
}

#[test]
fn a_wait_ends_only_for_the_cluster_whose_secret_is_back() {
    let mut world = World::of(2);
    let hosts = world.expose(1, "shop", &["a", "b"]);
    world.prune(&["a", "b"]);
    world.without_secret.remove("a");
    world.settle();
    assert_eq!((world.waiting(), world.answer(&hosts[0])), (vec!["secret b".into()], "ab".into()));
}

#[test]
fn a_confirmation_does_not_cover_a_later_deletion() {
    let mut world = World::of(1);
    world.expose(4, "shop", &["a"]);
    world.prune(&["a"]);
    let shown = world.ledger.waiting[0].id.clone();
    world.register("a", "a");
    world.prune(&["a"]);
    world.requests.confirm.insert(shown);
    world.settle();
    assert_eq!(world.waiting(), ["secret a"]);
}

#[test]
fn a_cluster_that_waits_keeps_its_key_and_is_listed_for_no_other() {
    let mut world = World::of(2);
    world.limit = 0;
    let hosts = [world.expose(1, "shop", &["a", "b"]), world.expose(1, "shop", &["a"])].concat();
    world.prune(&["a"]);
    let plan = world.plan(&hosts[0]);
    assert_eq!(KeyReview::of(hosts[0].as_str(), &plan, None, &world).entitled, Holders::parse("b=uid-b"));
    let holders = Holders::parse("a=uid-a,b=uid-b");
    assert_eq!(holders.without_right(hosts[0].as_str(), "shop", &world), None);
    let left = Holders::parse("a=uid-a,gone=uid-g").with_left("gone");
    assert_eq!(left.without_right(hosts[0].as_str(), "shop", &world), None);
    let revoked = holders.with_left("b").with_revoked("b").with_left("b");
    assert_eq!(revoked.without_right(hosts[0].as_str(), "shop", &world), Some("b"));
    assert_eq!(holders.with_revoked("b").without_right(hosts[0].as_str(), "shop", &world), Some("b"));
}

#[test]
fn a_revoked_holders_key_stays_exposed_when_its_name_is_registered_and_has_not_connected() {
    let mut world = World::of(1);
    let hosts = world.expose(1, "shop", &["a"]);
    world.edit("a").status = None;
    let holders = Holders::parse("a=uid-a");
    assert_eq!(holders.without_right(hosts[0].as_str(), "shop", &world), None);
    assert_eq!(holders.with_revoked("a").without_right(hosts[0].as_str(), "shop", &world), Some("a"));
}

#[test]
fn a_wait_ends_after_ten_minutes_without_a_passing_probe() {
    let mut world = World::of(2);
    world.expose(4, "shop", &["a"]);
    world.expose(1, "shop", &["a", "b"]);
    world.prune(&["a"]);
    for (is_dead, seconds) in [(true, 0), (true, 599), (false, 0), (true, 0), (true, 599)] {
        world.dead = is_dead.then(|| address("a")).into_iter().collect();
        world.pass(seconds);
        assert_eq!(world.waiting(), ["secret a"]);
    }
    world.pass(1);
    assert!(world.waiting().is_empty() && !world.clusters.contains_key("a"));
}

#[test]
fn a_detach_ends_the_wait_and_is_not_remembered() {
    let mut world = World::of(1);
    world.expose(4, "shop", &["a"]);
    world.prune(&["a"]);
    world.edit("a").annotations_mut().insert(WorkloadCluster::DETACHING.into(), "true".into());
    world.settle();
    assert_eq!(world.waiting(), ["secret a"], "it is not drained");
    world.edit("a").spec.drained = true;
    world.settle();
    assert!(world.clusters.is_empty() && !world.ledger.remembers("a"));
}

#[test]
fn a_spec_is_remembered_for_thirty_days_and_does_not_replace_a_new_one() {
    let mut world = World::of(2);
    world.edit("a").spec.drained = true;
    world.prune(&["a", "b"]);
    world.requests.forget.insert("b".into());
    world.pass(0);
    assert!(!world.pass(30 * 24 * 3600 - 1));
    assert!(world.ledger.remembered("uid-b", world.now()).is_none());
    let remembered = world.ledger.remembered("uid-a", world.now()).unwrap();

    let metadata = json!({"labels": {"name": "the Secret's", "env": "prod"}, "annotations": {"fleetgate.dev/secret-labels": "env,name"}});
    let mut new: WorkloadCluster = serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
    let restored = remembered.restore(&new);
    assert!(restored.spec.drained);
    assert_eq!(json!(restored.labels()), json!({"name": "a", "env": "prod"}));
    assert_eq!(json!(crate::sameness::operators_labels(&restored)), json!({"name": "a"}));
    new.spec = WorkloadClusterSpec { weight: 5, ..WorkloadClusterSpec::default() };
    assert_eq!(remembered.restore(&new).spec, WorkloadClusterSpec { drained: true, ..new.spec });

    assert!(!world.pass(1), "an expiry is no reason to write");
    assert!(world.ledger.remembered("uid-a", world.now()).is_none());
}

/// The cluster `a` has had one slice, and someone has deleted its WorkloadCluster.
fn with_deleted_cluster() -> World {
    let mut world = World::of(1);
    world.ledger.members.get_mut("a").unwrap().slices = 1;
    world.deleted = std::mem::take(&mut world.clusters);
    world.settle();
    world
}

#[test]
fn a_workload_cluster_that_is_made_again_keeps_its_slices_unless_it_is_another_cluster_or_a_duplicate() {
    let duplicate = json!({"type": "WebhooksSynced", "status": "False", "reason": "Duplicate", "message": "",
        "lastTransitionTime": "1970-01-01T00:00:00Z"});
    for (status, slices) in [
        (json!({}), 1),
        (json!({"clusterUid": "uid-a"}), 1),
        (json!({"clusterUid": "uid-b"}), 0),
        (json!({"conditions": [duplicate]}), 0),
    ] {
        let mut world = with_deleted_cluster();
        world.deleted.clear();
        world.clusters.insert("a".into(), Arc::new(WorkloadCluster::new("a", Default::default())));
        world.settle();
        world.edit("a").status = Some(serde_json::from_value(status.clone()).unwrap());
        world.settle();

        assert_eq!(world.ledger.slices("a", world.cluster("a")).count(), slices, "{status}");
    }
}

#[test]
fn a_deleted_workload_cluster_keeps_its_slices_only_while_the_leader_can_make_it_again() {
    let mut world = with_deleted_cluster();
    let slices = |world: &World| world.ledger.slices("a", Some(&world.deleted["a"])).count();
    assert_eq!(slices(&world), 1);

    world.prune(&["a"]);

    assert_eq!(slices(&world), 0);
}
