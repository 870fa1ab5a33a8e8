//! Rules that another namespace has for a host.

use fleetgate_local_setup::resource::DNS_RECORDS;
use fleetgate_shared::host_naming::Zone;
use serde_json::{Value, json};

use super::{Case, Host, ordinary::serves};
use crate::{
    fixture::{Workload, eventually_equals, rule, with_rules},
    fleet::{Fleet, NAMESPACE, ZONE, probed},
    release::NEW,
};

const GUEST: &str = "guest";
const DOMAIN: &str = "www.contested.test";

/// By cluster, what it has before it joins. The webhook would refuse these later.
pub(crate) fn earlier_ingresses() -> Vec<(&'static str, Value)> {
    let derived =
        |name| ZONE.parse::<Zone>().unwrap().derived_host(Default::default(), "apps", name).to_string();
    let foreign = |name: &str, host: &str| {
        let mut manifest = with_rules(name, &[rule(host, &["/guest"])]);
        manifest["metadata"]["namespace"] = GUEST.into();
        manifest["metadata"]["annotations"] = json!({"fleetgate.dev/managed": "false"});
        manifest
    };
    vec![
        ("east", foreign("in-east", &derived("in-east"))),
        ("west", foreign("in-west", &derived("in-west"))),
        ("east", foreign("shared", &format!("shared.{ZONE}"))),
        ("east", foreign("custom", DOMAIN)),
    ]
}

/// Nobody takes a step, so the cluster loses the traffic and the key until the rule is gone.
pub(crate) async fn in_one_of_two_clusters<'a>(fleet: &'a Fleet, contested: &'a Workload) -> Case<'a> {
    let name = format!("in-{}", contested.name());
    let host = fleet.expose(&probed(&name, &[]), &[&fleet.east, &fleet.west]).await;
    let other = fleet.addresses().into_iter().filter(|address| *address != contested.address()).collect();
    let case =
        Case::of([Host { after: other, gets_a_new_key: true, ..Host::unchanged(&host, &fleet.addresses()) }]);
    let case = if contested.name() == "east" {
        case.named_by_doctor(&[&host, "east", GUEST])
    } else {
        // Doctor cannot look into an agent's cluster, so there it names the command that can.
        let from = format!("--from={}", contested.kubeconfig_file().display());
        let plan = fleet.hub.fleetgate(&NEW, &["plan", &from]).await.unwrap();
        assert!(plan.contains(&format!("{GUEST} has a rule for {host}")), "{plan}");
        case.named_by_doctor(&["west", "plan --from"])
    };
    case.afterwards(async move {
        contested.loses_key(&host).await;
        contested.within(GUEST).await.ingresses().delete(&name).await.unwrap();
        fleet.answers(&host, &fleet.addresses()).await;
    })
}

pub(crate) async fn that_the_owner_wants(fleet: &Fleet) -> Case<'_> {
    let manifest = probed("shared", &[("fleetgate.dev/host", "shared")]);
    let host = fleet.expose(&manifest, &[&fleet.east, &fleet.west]).await;
    let share = json!({"metadata": {"annotations": {"fleetgate.dev/shared-with": GUEST}}});

    Case::of([Host::unchanged(&host, &fleet.addresses())])
        .named_by_doctor(&[&host, "east", "fleetgate.dev/shared-with"])
        .step(async move { drop(fleet.east.ingresses().patch("shared", &share).await.unwrap()) })
        .afterwards(async move {
            let mut second = with_rules("second", &[rule(&host, &["/second"])]);
            second["metadata"]["annotations"] = json!({"fleetgate.dev/managed": "false"});
            fleet.east.within(GUEST).await.create(&second).await;
            fleet.west.within(GUEST).await.refuses(&second, "belongs to the namespace").await;
        })
}

pub(crate) async fn for_a_custom_host_in_the_last_cluster(fleet: &Fleet) -> Case<'_> {
    fleet.resolver.cname(DOMAIN, &format!("last.{ZONE}"));
    let mut manifest =
        probed("last", &[("fleetgate.dev/host", "last"), ("fleetgate.dev/custom-hosts", DOMAIN)]);
    manifest["spec"]["rules"] = json!([rule(DOMAIN, &["/"])]);
    let host = fleet.expose(&manifest, &[&fleet.east]).await;
    serves(fleet, &fleet.east, DOMAIN).await;

    Case::of([Host::unchanged(&host, &[fleet.east.address()])])
        .named_by_doctor(&[DOMAIN, "east", GUEST])
        .afterwards(async move {
            let ready = fleet.hub.condition(DNS_RECORDS, &host, "Ready", "False").await;
            assert!(ready["message"].as_str().unwrap().contains(GUEST), "{ready}");
            let unsafe_hosts =
                async || fleet.hub.leader().await.metric(r#"fleetgate_hosts{state="unsafe"}"#).await;
            eventually_equals("the number of unsafe hosts", 1.0, unsafe_hosts).await;
            serves(fleet, &fleet.east, DOMAIN).await;
        })
}

/// The last release let this annotation past its guard in every cluster.
pub(crate) async fn in_a_namespace_named_like_the_hubs(fleet: &Fleet) -> Case<'_> {
    let host = fleet.expose(&probed("exempt", &[]), &[&fleet.east, &fleet.west]).await;
    let mut manifest = with_rules("exempt", &[rule(&host, &["/guest"])]);
    manifest["metadata"]["annotations"] = json!({"mctc-component": "webhook"});
    let namesake = fleet.east.within(NAMESPACE).await;
    namesake.create(&manifest).await;

    Case::of([Host::unchanged(&host, &fleet.addresses())])
        .named_by_doctor(&[&host, "east", NAMESPACE])
        .step(async move { namesake.ingresses().delete("exempt").await.unwrap() })
        .afterwards(async move {
            for cluster in [&fleet.east, &fleet.west] {
                cluster.within(NAMESPACE).await.refuses(&manifest, &host).await;
            }
        })
}
