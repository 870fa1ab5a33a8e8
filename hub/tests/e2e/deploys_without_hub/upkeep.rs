//! How the policy gets into a cluster, stays there and leaves, and what is said where it cannot work.

use fleetgate_local_setup::resource::{CLUSTER_ROLES, MUTATING_WEBHOOKS, SECRETS, items};
use serde_json::json;

use super::*;

const ROLE: &str = "fleetgate-workload";

/// Leaves the account only these verbs for policies and their bindings.
async fn grant(east: &Workload, verbs: &[&str]) {
    let roles = east.objects(CLUSTER_ROLES, "");
    let mut rules = roles.get(ROLE).await.unwrap()["rules"].take();
    let mut all = rules.as_array_mut().unwrap().iter_mut();
    all.find(|rule| rule["resources"][0] == ADMISSION_POLICIES.plural).unwrap()["verbs"] = json!(verbs);
    roles.patch(ROLE, &json!({"rules": rules})).await.unwrap();
}

/// Applies `manifests/workload`, and gives the verbs that it grants for policies.
async fn install_account(east: &Workload) -> Vec<String> {
    let manifest = fleetgate_local_setup::kind::source("manifests/workload/rbac.yaml");
    east.kubectl(&["apply", "-f", &manifest], "").await.unwrap();
    let role = east.objects(CLUSTER_ROLES, "").get(ROLE).await.unwrap();
    let rule = items(&role["rules"]).iter().find(|rule| rule["resources"][0] == ADMISSION_POLICIES.plural);
    serde_json::from_value(rule.unwrap()["verbs"].clone()).unwrap()
}

async fn assert_is_ready(site: &Site, cluster: &str) {
    let status: Value = serde_json::from_str(&site.command(&["status", "-o=json"]).await.unwrap()).unwrap();
    let summary = items(&status["clusters"]).iter().find(|it| it["name"] == cluster).unwrap();
    assert_eq!((&summary["state"], &summary["message"]), (&json!("ready"), &json!("")));
}

async fn eventually_has_no_policy(cluster: &Cluster) {
    eventually_equals("the policies", Vec::<Value>::new(), async || policies(cluster).await).await;
}

#[tokio::test]
async fn a_missing_right_is_named_and_the_policy_is_then_written_repaired_and_removed_first() {
    let site = site_with(AdmissionPolicies::InForce).await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    let shipped = install_account(east).await;
    grant(east, &["get"]).await;
    site.register_as("east", &east.service_account("kube-system", ROLE).await.unwrap()).await;

    assert!(condition(&site, "east", "Forbidden").await.contains("mutatingadmissionpolicies"));
    assert_is_ready(&site, "east").await;
    let host = east.expose("echo").await;
    eventually_answers(&hub, &host, &[east.address()]).await;
    let complaints = site.complaints(&hub).await;
    assert!(complaints.contains("create mutatingadmissionpolicybindings"), "{complaints}");
    assert!(!complaints.contains("RBAC in east"), "{complaints}");

    grant(east, &["list", "watch"]).await;
    assert!(condition(&site, "east", "NotWorking").await.contains("cannot create"));

    grant(east, &Vec::from_iter(shipped.iter().map(String::as_str))).await;
    condition(&site, "east", "PolicyInForce").await;
    let complaints = site.complaints(&hub).await;
    assert!(!complaints.contains("Admission policy in"), "{complaints}");

    let specs = async || Ok(Vec::from_iter(policies(east).await?.iter().map(|it| it["spec"].clone())));
    let written = specs().await.unwrap();
    let edit = json!({"metadata": {"labels": null}, "spec": {"matchConditions": [{"name": "never", "expression": "false"}]}});
    east.objects(ADMISSION_POLICIES, "").patch("fleetgate", &edit).await.unwrap();
    east.objects(ADMISSION_POLICY_BINDINGS, "").delete("fleetgate").await.unwrap();
    eventually_equals("the policy and its binding", written, specs).await;

    let user = format!("system:serviceaccount:kube-system:{ROLE}");
    let mark = east.audit_mark().unwrap();
    site.objects(SECRETS).delete("east").await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &[]).await;

    assert_eq!(policies(east).await.unwrap(), Vec::<Value>::new());
    assert_eq!(east.ingresses().get("echo").await.unwrap()["spec"], ingress("echo")["spec"]);
    let writes = east.writes_since(mark, &user).unwrap();
    let first = |resource: &str| writes.iter().position(|it| it.resource == resource).unwrap();
    let deletion =
        writes.iter().position(|it| it.verb == "delete" && it.resource == ADMISSION_POLICIES.plural);
    assert!(deletion.unwrap() < first(MUTATING_WEBHOOKS.plural).min(first("ingresses")), "{writes:#?}");
}

#[tokio::test]
async fn a_restart_writes_no_policy_and_failing_closed_or_a_detach_with_no_hub_removes_it() {
    let site = site_with(AdmissionPolicies::InForce).await;
    let (east, hub) = (&site.east, site.start_hub(&["--manage=*"]).await);
    // Someone else's policy is neither replaced nor put in force.
    let patch = json!({"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'remove', path: '/spec'}]"}});
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let spec = json!({"matchConstraints": {"resourceRules": [pods]}, "mutations": [patch], "reinvocationPolicy": "Never"});
    let foreign = json!({"metadata": {"name": "fleetgate"}, "spec": spec});
    east.objects(ADMISSION_POLICIES, "").create(&foreign).await.unwrap();
    let before = policies(east).await.unwrap();
    site.register(east).await;
    assert!(condition(&site, "east", "NotWorking").await.contains("is not this hub's"));
    assert_eq!(policies(east).await.unwrap(), before);
    east.objects(ADMISSION_POLICIES, "").delete("fleetgate").await.unwrap();
    condition(&site, "east", "PolicyInForce").await;
    let host = host_of(&east.create(&ingress("echo")).await);
    east.key(&host).await;

    hub.process().stop().await.unwrap();
    let mark = east.audit_mark().unwrap();
    let plain = json!({"spec": {"rules": [rule(OWN_HOST, &["/two"])]}});
    assert!(is_carried(&east.ingresses().patch("echo", &plain).await.unwrap()));
    hub.start().await.unwrap();
    taken_back(east, "echo").await;
    steadily(Timer::Watches, "the policy is not written", async || {
        let writes = east.writes_since(mark, &site.namespace)?;
        ensure!(writes.iter().all(|it| !it.resource.contains("admissionpolic")), "{writes:#?}");
        Ok(())
    })
    .await;

    hub.process().stop().await.unwrap();
    let failing_closed = site.start_hub(&["--manage=*", "--failure-policy=fail"]).await;
    condition(&site, "east", "FailurePolicy").await;
    eventually_has_no_policy(east).await;
    failing_closed.process().stop().await.unwrap();
    let failing_open = site.start_hub(&["--manage=*", "--failure-policy=ignore"]).await;
    condition(&site, "east", "PolicyInForce").await;
    failing_open.process().kill();
    let carried = east.ingresses().patch("echo", &json!({"spec": ingress("echo")["spec"]})).await.unwrap();
    assert_eq!(rule_hosts(&carried), [OWN_HOST, &host]);

    let mut detach = fleetgate_on(east.kubeconfig_file());
    detach.args(["cluster", "detach", "east"]);
    fleetgate_local_setup::run(detach, "").await.unwrap();

    assert_eq!(policies(east).await.unwrap(), Vec::<Value>::new());
    let left = east.ingresses().get("echo").await.unwrap();
    assert_eq!((&left["spec"], &left["metadata"]["annotations"]), (&ingress("echo")["spec"], &Value::Null));
}

#[tokio::test]
async fn a_cluster_that_lacks_the_api_or_does_not_run_the_policy_says_so_and_works_as_before() {
    let site = site_with(AdmissionPolicies::OnlyStored).await;
    let hub = site.start_hub(&["--manage=*"]).await;
    tokio::join!(site.register(&site.east), site.register(&site.west));
    site.expose_everywhere(&hub, "echo").await;

    assert!(condition(&site, "west", "NotServed").await.contains("MutatingAdmissionPolicy"));
    assert!(condition(&site, "east", "NotWorking").await.contains("does not run it"));

    let complaints = site.complaints(&hub).await;
    assert!(complaints.contains("Admission policy in east"), "{complaints}");
    assert!(!complaints.contains("Admission policy in west"), "{complaints}");
    for cluster in ["east", "west"] {
        assert_is_ready(&site, cluster).await;
    }
    let own_webhooks = json!({"metadata": {"labels": {"fleetgate.dev/push-webhooks": "false"}}});
    site.objects(SECRETS).patch("east", &own_webhooks).await.unwrap();
    condition(&site, "east", "NotPushed").await;
    hub.process().kill();
    for cluster in [&site.east, &site.west] {
        assert_held_by("keep", cluster.ingresses().patch("echo", &ingress("echo")).await);
    }
}
