//! The chart's read-only Role.

use fleetgate_local_setup::run;

use super::*;
use crate::deployment::chart::template;

#[tokio::test]
async fn the_viewer_role_is_enough_for_explain_and_status_and_reads_no_secret() {
    let (site, hub) = Site::running().await;
    let (host, namespace) = (site.expose_everywhere(&hub, "echo").await, site.namespace.as_str());
    site.steer("east", json!({"clients": {"networks": ["127.78.1.0/24"], "countries": ["DE"]}})).await;
    loses(&site, &host, Some("ignored by the hub")).await;
    let role =
        template(&json!({"zone": site.zone}), &["-n", namespace, "--show-only=templates/viewer.yaml"]).await;
    site.control.kubectl(&["apply", "-f", "-"], &role.unwrap()).await.unwrap();
    let kubeconfig = site.control.service_account(namespace, "viewer").await.unwrap();
    let kubeconfig = site.control.fleet().write("viewer.kubeconfig", &kubeconfig.yaml()).unwrap();
    let as_viewer = async |args: &[&str]| {
        let mut command = fleetgate_on(&kubeconfig);
        command.args(args).args(["-n", namespace]);
        run(command, "").await
    };
    fails_saying(as_viewer(&["status"]).await, "forbidden");

    let account = format!("--serviceaccount={namespace}:viewer");
    let binding = ["create", "rolebinding", "viewer", "--role=fleetgate-viewer", &account, "-n", namespace];
    site.control.kubectl(&binding, "").await.unwrap();

    let status = eventually("the binding is in force", async || as_viewer(&["status"]).await).await;
    for words in [&host, "east (nearest)", "ignored by the hub", "may not read the hub's Secrets"] {
        assert!(status.contains(words), "no {words} in {status}");
    }
    for subject in [host.clone(), format!("{}/echo", site.east.namespace)] {
        let explained = as_viewer(&["explain", &subject, "--from", CLIENTS[0]]).await.unwrap();
        assert!(explained.contains(&format!("{}: it is in the network", site.east.address())), "{explained}");
    }
    assert!(as_viewer(&["cluster", "list"]).await.unwrap().contains("west"));
    as_viewer(&["nameserver", "list"]).await.unwrap();
    fails_saying(as_viewer(&["ca", "bundle"]).await, "forbidden");
    let user = format!("system:serviceaccount:{namespace}:viewer");
    for request in [["get", "secrets"], ["list", "secrets"], ["patch", "workloadclusters"]] {
        assert!(!may(site.control, &user, &[&request[..], &["-n", namespace]].concat()).await, "{request:?}");
    }
}
