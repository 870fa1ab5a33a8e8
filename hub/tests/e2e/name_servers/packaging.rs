//! The shipped manifests and the systemd unit, run with their own arguments.

use std::{fs, path::Path, process::Command};

use fleetgate_local_setup::{
    Process,
    kind::source,
    net::{Dns, fresh_address, https, port},
    resource::{Resource, items},
};
use serde_json::json;

use crate::fixture::*;

const NAMESPACE: &str = "fleetgate-nameserver";

/// Runs the arguments with each absolute path moved under `root`, and with loopback addresses. Gives its DNS server.
async fn run_under(root: &Path, args: &[&str], hub_url: &str) -> (Process, Dns) {
    let (address, mut command) = (fresh_address().unwrap(), Command::new(binary()));
    command.env_clear().env("FLEETGATE_HUB_URL", hub_url);
    command.args(args.iter().map(|arg| arg.replace("=/", &format!("={}/", root.display()))));
    for (variable, port) in [("DNS_ADDR", 25353), ("HTTP_ADDR", port::HUB_HTTP), ("RESOLVER", port::CLOSED)] {
        command.env(format!("FLEETGATE_{variable}"), format!("{address}:{port}"));
    }
    let process = Process::new(command, root.join("log"));
    process.start().unwrap();
    let is_ready = async || {
        let answer = https::get_plain((address, port::HUB_HTTP).into(), "/readyz").await?;
        anyhow::ensure!(answer.0 == 200, "{answer:?}");
        Ok(())
    };
    process.until("it is ready", is_ready).await.unwrap();
    (process, Dns((address, 25353).into()))
}

#[tokio::test]
async fn the_manifests_and_the_unit_each_run_a_name_server() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    let url = hub.webhook_url();
    let files = [
        ("token", site.command(&["nameserver", "token", "both"]).await.unwrap()),
        ("ca.crt", site.ca().await),
    ];
    let root_with = |directory: &str| {
        let root = site.control.fleet().path("root");
        fs::create_dir_all(root.join(&directory[1..])).unwrap();
        files.iter().for_each(|(name, text)| fs::write(root.join(&directory[1..]).join(name), text).unwrap());
        root
    };

    site.east
        .kubectl(&["apply", "--warnings-as-errors", "-k", &source("manifests/nameserver")], "")
        .await
        .unwrap();
    let sets = site.east.objects(Resource::new("apps/v1", "StatefulSet", "statefulsets"), NAMESPACE);
    let set = sets.get(NAMESPACE).await.unwrap();
    let pod = &set["spec"]["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], json!(false));
    let container = &pod["containers"][0];
    let mount = |volume: &serde_json::Value| {
        let mounts = items(&container["volumeMounts"]);
        mounts.iter().find(|it| it["name"] == *volume).unwrap()["mountPath"].as_str().unwrap()
    };
    let (root, args) = (root_with(mount(&pod["volumes"][0]["name"])), items(&container["args"]));
    let (process, dns) =
        run_under(&root, &Vec::from_iter(args.iter().map(|it| it.as_str().unwrap())), &url).await;
    assert_eq!(dns.addresses(&format!("ns.{}", site.zone)).await.unwrap(), [hub.dns().0.ip()].into());
    process.stop().await.unwrap();
    let claim = mount(&set["spec"]["volumeClaimTemplates"][0]["metadata"]["name"]);
    assert!(root.join(&claim[1..]).join("zone").exists());

    let unit = fs::read_to_string(source("manifests/nameserver/fleetgate-nameserver.service")).unwrap();
    let line =
        unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/fleetgate ")).unwrap();
    assert!(unit.contains("LoadCredential=token:") && unit.contains("LoadCredential=ca.crt:"), "{unit}");
    let line = line.replace("%d", "/credentials").replace("%S", "/var/lib");
    let (_process, dns) = run_under(&root_with("/credentials"), &Vec::from_iter(line.split(' ')), &url).await;
    assert_eq!(dns.addresses(&format!("ns.{}", site.zone)).await.unwrap(), [hub.dns().0.ip()].into());
}
