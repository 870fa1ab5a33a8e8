//! Each cluster's connection, the account's rights there, and the webhook as its API server sees it.

use fleetgate_shared::{api::WorkloadCluster, protocol::Assignment, sync};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};

use super::{Check, hosts::Hosts, membership, or_unchecked, rights};
use crate::{
    cli::{Hub, output::some_of},
    clusters::{admission_policy, registration::ADDED_AT},
    status::{ClusterState, ClusterSummary},
    store::profile::Profile,
};

const AT_ONCE: usize = 16;
const WEBHOOK_FIX: &str = "Let the API server resolve and reach the URL that `fleetgate webhooks render` shows, and check that a replica is ready.";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let clusters = hub.list::<WorkloadCluster>().await?;
    if clusters.is_empty() {
        return Ok(vec![Check::warning(
            "Clusters",
            "none is registered",
            format!("{} cluster add NAME --from KUBECONFIG", hub.command()),
        )]);
    }
    let assignment =
        &Assignment { hub: hub.identity.id.clone(), scope: profile.scope.clone(), hub_marker: None };
    let hosts = &Hosts::read(hub, profile).await?;
    let each = stream::iter(&clusters).map(async |cluster| {
        or_unchecked(
            &format!("Cluster {}", cluster.name_any()),
            check_one(hub, profile, assignment, hosts, cluster).await,
        )
    });
    Ok(each.buffered(AT_ONCE).concat().await)
}

async fn check_one(
    hub: &Hub,
    profile: &Profile,
    assignment: &Assignment,
    hosts: &Hosts<'_>,
    cluster: &WorkloadCluster,
) -> anyhow::Result<Vec<Check>> {
    let ClusterSummary { name, state, link, message, .. } = ClusterSummary::of(cluster, 0);
    let (subject, webhook) = (format!("Cluster {name}"), format!("Webhook in {name}"));
    let fleetgate = hub.command();
    let secret = hub.registration(cluster).await?;
    let is_added = secret.as_ref().is_some_and(|secret| secret.annotations().contains_key(ADDED_AT));
    let add_again = format!("{fleetgate} cluster add {name} --from KUBECONFIG");
    let mut checks = vec![match (state, link) {
        (ClusterState::Orphaned, _) => {
            return Ok(vec![Check::failed(
                subject,
                "it left without being cleaned up",
                format!("{fleetgate} cluster detach {name} --from KUBECONFIG"),
            )]);
        }
        // The check of the removals that wait reports it.
        (ClusterState::Deregistered, _) => return Ok(Vec::new()),
        (ClusterState::Disconnected, "agent") => {
            Check::failed(subject, &message, "Read the agent's log in that cluster.")
        }
        (ClusterState::Disconnected, _) if is_added => {
            Check::failed(subject, &message, format!("Do that. To renew its Secret: {add_again}"))
        }
        (ClusterState::Disconnected, _) => Check::failed(subject, &message, "Do that."),
        _ => Check::ok(subject, "connected"),
    }];
    checks.extend(membership::check(hub, profile, cluster, secret.as_ref()));
    checks.extend(hosts.probes(hub, cluster));
    let features = cluster.condition(WorkloadCluster::FEATURES_AVAILABLE);
    let Some(client) = reach(hub, secret.as_ref()).await else {
        checks.extend(deploys_without_hub(cluster, &[], "Do that."));
        checks.extend(hosts.as_reported(cluster));
        checks.extend(features.map(|off| Check::failed(format!("RBAC in {name}"), &off.message, "Do that.")));
        let said = |text: &str| format!("{text} (as last reported; the cluster cannot be asked from here)");
        match state {
            ClusterState::Disconnected => {}
            ClusterState::Unsynced => checks.push(Check::failed(webhook, said(&message), WEBHOOK_FIX)),
            _ => checks.push(Check::ok(webhook, said("a dry-run Ingress came back mutated"))),
        }
        return Ok(checks);
    };
    let rights::Lacking { required: lacking, for_admission_policy } =
        rights::lacking_in_workload(&client, &hub.hub_cluster.instance).await?;
    // A manifest would move the rights away from an account that `cluster add` has put in another namespace.
    let grant = if is_added {
        &add_again
    } else {
        "Apply manifests/workload/rbac.yaml there, or its copy in own-namespace/ if you installed that."
    };
    let rbac = format!("RBAC in {name}");
    checks.push(if let Some(off) = features.filter(|_| lacking.is_empty()) {
        Check::warning(rbac, &off.message, "Do that.")
    } else if lacking.is_empty() {
        Check::ok(rbac, "the account has every right that it needs")
    } else {
        Check::failed(rbac, format!("the account may not {}", some_of(&lacking)), grant)
    });
    checks.extend(deploys_without_hub(cluster, &for_admission_policy, grant));
    checks.push(match sync::dry_run(&client, assignment).await {
        Ok(()) => Check::ok(webhook, "a dry-run Ingress came back mutated"),
        Err(cause) if lacking.iter().any(|right| right == "create ingresses") => {
            Check::failed(webhook, cause, "Give the account its rights.")
        }
        Err(cause) => Check::failed(webhook, cause, WEBHOOK_FIX),
    });
    checks.extend(or_unchecked(&format!("Hosts in {name}"), hosts.inspect(cluster, &client).await));
    Ok(checks)
}

/// It warns only where the policy could work. A cluster without the API, or a choice of the operator's, is no fault.
fn deploys_without_hub(cluster: &WorkloadCluster, lacking: &[String], grant: &str) -> Option<Check> {
    use admission_policy::{CONDITION, FORBIDDEN, IN_FORCE, NOT_WORKING};

    let condition = cluster.condition(CONDITION)?;
    let name = format!("Admission policy in {}", cluster.name_any());
    Some(match condition.reason.as_str() {
        // A policy that is in force shows no lack of the rights to repair and remove it.
        IN_FORCE | FORBIDDEN | NOT_WORKING if !lacking.is_empty() => {
            Check::warning(name, format!("the account may not {}", lacking.join(", ")), grant)
        }
        FORBIDDEN | NOT_WORKING => Check::warning(name, &condition.message, "Do that."),
        _ => Check::ok(name, &condition.message),
    })
}

/// A client with the hub's credentials for the cluster, if they work from where the command runs.
async fn reach(hub: &Hub, registration: Option<&Secret>) -> Option<Client> {
    let client = hub.client_of(registration?)?;
    let is_heard = match sync::identify(&client).await {
        Ok(_) => true,
        Err(failure) => failure.finding().reason == "Forbidden",
    };
    is_heard.then_some(client)
}
