use fleetgate_shared::{host_naming::Zone, kubernetes::table::Change, route::Route, scope::Coverage};
use k8s_openapi::api::core::v1::Secret;
use plan::{Request, issuer::Choice};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{
    metrics::Metrics,
    store::{identity::Identity, ledger::LedgerMap},
};

const CLUSTERS: [&str; 2] = ["east", "west"];
const NAMESPACES: [&str; 3] = ["shop", "shop-eu", "blog"];

pub(super) fn empty_index() -> Index {
    let domain: Zone = "apps.test".parse().unwrap();
    let zone = ServedZone::new(domain.clone(), 10, Choice::Builtin, false);
    let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    let scope = Scope::new("fleetgate", domain, coverage);
    Index::new(scope, Arc::new(zone), Duration::ZERO, Metrics::new().unwrap().plan_duration)
}

fn synced_index() -> Index {
    let index = empty_index();
    index.state.write().identity = Some(Arc::new(Identity::new("hub", "key")));
    index.apply::<RouteSlice>(Change::Listed(Vec::new()));
    index.apply::<LedgerMap>(Change::Listed(Vec::new()));
    index.apply::<DNSRecord>(Change::Listed(Vec::new()));
    index.apply::<Certificate>(Change::Listed(Vec::new()));
    index.apply::<Secret>(Change::Listed(Vec::new()));
    index.apply::<WorkloadCluster>(Change::Listed(Vec::new()));
    index.apply::<SamenessPolicy>(Change::Listed(Vec::new()));
    index.apply::<FleetWebhook>(Change::Listed(Vec::new()));
    index.apply::<ConfigMap>(Change::Listed(Vec::new()));
    index.apply::<fleetgate_shared::api::NameServer>(Change::Listed(Vec::new()));
    assert!(index.is_synced());
    index
}

fn object<K: DeserializeOwned>(name: &str, version: usize, spec: Value) -> K {
    let metadata = json!({"name": name, "resourceVersion": version.to_string(), "labels": {"region": name}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// Each namespace has one host, in both clusters.
fn fleet() -> Index {
    let index = synced_index();
    for cluster in CLUSTERS {
        index.remember::<WorkloadCluster>(object(cluster, 1, json!({})));
        let routes = NAMESPACES.map(|namespace| Route {
            namespace: namespace.into(),
            name: "echo".into(),
            uid: namespace.into(),
            live: true,
            key: KeyState::Copied,
            addresses: vec!["127.0.0.1".into()],
            ..Route::default()
        });
        let name = plan::slices::names(cluster).next().unwrap();
        index.remember::<RouteSlice>(object(&name, 1, json!({"cluster": cluster, "routes": routes})));
    }
    index
}

fn policy(version: usize, namespaces: &str, region: &str, outside: &str) -> SamenessPolicy {
    let selector = json!({"matchLabels": {"region": region}});
    object(
        "policy",
        version,
        json!({"namespaces": [namespaces], "clusterSelector": selector, "outside": outside}),
    )
}

fn plans(index: &Index) -> [Arc<Plan>; 3] {
    NAMESPACES.map(|namespace| {
        index
            .plan(index.zones().default.domain.derived_host(Default::default(), namespace, "echo").as_str())
            .unwrap()
    })
}

#[tokio::test]
async fn an_edit_of_a_policy_plans_only_the_hosts_whose_rights_it_changes() {
    let index = fleet();
    let planned_after = |edit: SamenessPolicy| {
        let before = plans(&index);
        index.remember(edit);
        let after = plans(&index);
        [0, 1, 2].map(|host| !Arc::ptr_eq(&before[host], &after[host]))
    };

    assert_eq!(planned_after(policy(1, "shop", "east", "Deny")), [true, false, false]);
    assert_eq!(plans(&index)[0].requests[&("west".into(), "shop".into())], Request::Barred("policy".into()));
    assert_eq!(planned_after(policy(2, "shop*", "east", "Deny")), [false, true, false]);
    assert_eq!(planned_after(policy(3, "sho*", "east", "Deny")), [false; 3]);
    assert_eq!(planned_after(policy(4, "blog", "east", "Deny")), [true; 3]);
}

#[tokio::test]
async fn after_any_edit_of_a_policy_each_plan_is_what_planning_everything_gives() {
    let mut random = fastrand::Rng::with_seed(1);
    // With a ledger that lacks the policy, an edit is not in force yet, and only freezes keys.
    for has_ledger in [false, true] {
        let index = fleet();
        if has_ledger {
            let metadata =
                serde_json::from_value(json!({"name": "removals", "resourceVersion": "1"})).unwrap();
            index.remember(LedgerMap::new(metadata, &plan::removals::Ledger::default()));
        }
        for version in 1..200 {
            let namespaces = random.choice(["shop", "shop*", "blog", "*", "none"]).unwrap();
            let region = random.choice(["east", "west", "none"]).unwrap();
            index.remember(policy(
                version,
                namespaces,
                region,
                random.choice(["Deny", "Ignore", "Isolate"]).unwrap(),
            ));
            let all = || index.hosts().iter().map(|host| index.plan(host.as_str())).collect::<Vec<_>>();
            let (kept, hosts) = (all(), index.hosts());
            index.replan(&mut index.state.write(), hosts.into_iter().collect());
            assert_eq!(kept, all(), "edit {version}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_name_server_has_every_hosts_status_checked_and_none_planned_again() {
    let index = fleet();
    let (before, statuses) = (plans(&index), index.subscriptions.hosts(Duration::ZERO));
    let mut server: fleetgate_shared::api::NameServer = object("first", 1, json!({"tokenHash": ""}));
    server.status = serde_json::from_value(json!({"lacksGeoDatabase": true})).unwrap();

    index.remember(server);

    let checked = tokio::time::timeout(Duration::from_secs(5), statuses.batch(Duration::from_secs(1))).await;
    assert_eq!(checked.unwrap().len(), NAMESPACES.len());
    assert!(before.iter().zip(&plans(&index)).all(|(before, after)| Arc::ptr_eq(before, after)));
}

#[tokio::test]
async fn a_route_is_held_once_also_after_its_slice_was_written_for_another() {
    let index = fleet();
    let mut slice = RouteSlice::clone(&index.slices("east")[0]);
    slice.spec.routes.pop();
    index.remember::<RouteSlice>(object(slice.metadata.name.as_ref().unwrap(), 2, json!(slice.spec)));
    drop(slice);

    let holders = Vec::from_iter(index.slices("east")[0].spec.routes.iter().map(Arc::strong_count));
    assert_eq!(holders, [2, 2], "the slice and the host's list");
}

#[tokio::test(start_paused = true)]
async fn a_mailbox_goes_once_its_cluster_has_left_and_no_task_holds_it() {
    let index = synced_index();
    let sweep =
        async || tokio::time::timeout(Duration::from_secs(60), index.sweep_mailboxes()).await.unwrap_err();
    let has_mail = |cluster| index.subscriptions.mailbox(cluster).desired.borrow().assignment.is_some();
    let [east, _] = CLUSTERS.map(|name| object::<WorkloadCluster>(name, 1, json!({}))).map(|cluster| {
        index.remember(cluster.clone());
        cluster
    });
    let task = index.subscriptions.mailbox("east").desired.subscribe();

    index.forget::<WorkloadCluster>(&east.metadata);
    sweep().await;
    assert_eq!(CLUSTERS.map(has_mail), [true, true]);

    drop(task);
    sweep().await;
    assert_eq!(CLUSTERS.map(has_mail), [false, true]);
}

#[test]
fn a_cluster_is_still_awaited_while_the_routes_of_its_first_report_may_be_on_their_way() {
    let index = synced_index();
    for (name, spec, is_awaited) in [("east", json!({}), true), ("west", json!({"drained": true}), false)] {
        let mut cluster: WorkloadCluster = object(name, 1, json!({}));
        cluster.status = serde_json::from_value(json!({"restoredAt": jiff::Timestamp::now()})).unwrap();
        index.remember(cluster.clone());
        assert!(index.awaited_clusters().contains(name));
        let status = cluster.status.filter(|_| !is_awaited);
        index.remember(WorkloadCluster { status, ..object(name, 2, spec) });
        assert_eq!(index.awaited_clusters().contains(name), is_awaited);
    }
}
