//! What all commands have in common.

use fleetgate_local_setup::{
    net::{fresh_address, port},
    tools::Tool,
};

use super::*;

#[tokio::test]
async fn it_runs_as_a_kubectl_plugin() {
    let mut kubectl = Command::new(Tool::Kubectl.path().await.unwrap());
    let directory = Path::new(env!("CARGO_BIN_EXE_kubectl-fleetgate")).parent().unwrap();
    kubectl.env_clear().env("PATH", directory).args(["fleetgate", "cluster", "drain", "--help"]);
    assert!(finish(&mut kubectl, "").await.text().contains("Usage: kubectl fleetgate cluster drain"));
}

#[tokio::test]
async fn bash_completes_commands() {
    let script = offline(&["completions", "bash"], "").await;
    let ask =
        "COMP_WORDS=(fleetgate cluster un); COMP_CWORD=2; _fleetgate fleetgate un cluster; echo $COMPREPLY";
    assert_eq!(
        finish(&mut Command::new("bash"), &format!("{}\n{ask}\n", script.text())).await.text(),
        "undrain\n"
    );
    offline(&["completions", "cmd"], "").await.fails_saying(&["zsh"]);
}

#[tokio::test]
async fn crds_come_as_yaml_or_as_one_list() {
    let yaml: Vec<Value> = serde_saphyr::from_multiple(offline(&["crds"], "").await.text()).unwrap();
    assert_eq!(yaml.len(), 9);
    assert_eq!(offline(&["crds", "-o", "json"], "").await.json()["items"], Value::from(yaml));
    offline(&["crds", "--out", text(binary())], "").await.fails_saying(&["cannot write"]);
}

#[tokio::test]
async fn a_hub_that_cannot_be_found_is_explained_without_quoting_a_credential() {
    let site = Site::new().await;
    let write = |contents: &str| site.control.fleet().write("user.kubeconfig", contents).unwrap();
    offline(&["status"], "").await.fails_saying(&["KUBECONFIG"]);
    offline(&["status", "--kubeconfig=/nonexistent"], "")
        .await
        .fails_saying(&["cannot read", "/nonexistent"]);
    fleetgate(&site, &["status", "--context=other"])
        .await
        .fails_saying(&["no context \"other\"", "choose from"]);
    for command in [
        &["status"][..],
        &["cluster", "list"],
        &["ca", "bundle"],
        &["ca", "rotate"],
        &["ca", "switch"],
        &["webhooks", "render", "east"],
        &["cluster", "token", "east"],
    ] {
        fleetgate(&site, command).await.fails_saying(&["no hub named fleetgate", "--namespace"]);
    }

    let broken = offline(&["status", "--kubeconfig", text(&write("users: [{token: 5ec2e7"))], "").await;
    broken.fails_saying(&["not valid"]);
    assert!(!broken.stderr.contains("5ec2e7"));
    let mut closed = site.access(site.control);
    closed.server = format!("https://{}:{}", fresh_address().unwrap(), port::CLOSED);
    let saved_on_windows = format!("\u{feff}{}", closed.yaml().replace('\n', "\r\n"));
    offline(&["status", "--kubeconfig", text(&write(&saved_on_windows))], "")
        .await
        .fails_saying(&["refused", "--kubeconfig"]);
}
