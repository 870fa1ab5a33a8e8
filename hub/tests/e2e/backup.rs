//! `fleetgate backup` and `fleetgate restore`. The drill with name servers is in `name_servers`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Output, Stdio},
};

use fleetgate_local_setup::resource::*;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::fixture::*;

/// Runs a shell's command line in `directory`, as the operator of the site.
async fn shell(site: &Site, directory: &Path, line: &str, stdout: Stdio) -> Output {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", line]).current_dir(directory).env_clear().env("PATH", binary().parent().unwrap());
    shell.env("KUBECONFIG", site.control.kubeconfig_file()).env("FLEETGATE_NAMESPACE", &site.namespace);
    shell.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped());
    shell.spawn().unwrap().wait_with_output().await.unwrap()
}

async fn succeeds(site: &Site, directory: &Path, line: &str) {
    let output = shell(site, directory, line, Stdio::piped()).await;
    assert!(output.status.success(), "{line}: {output:?}");
}

/// The status of each object that has it apart from its spec, without what a restore adds.
async fn statuses(site: &Site) -> Vec<Value> {
    let mut statuses = Vec::new();
    for resource in [WORKLOAD_CLUSTERS, POLICIES, FLEET_WEBHOOKS] {
        statuses
            .extend(site.objects(resource).list("").await.unwrap().iter_mut().map(|it| it["status"].take()));
    }
    statuses.iter_mut().for_each(|status| _ = status.as_object_mut().unwrap().remove("restoredAt"));
    statuses
}

/// The owners, the addresses, the keys, the CA and the identity.
async fn essence(site: &Site) -> BTreeMap<String, Value> {
    let mut essence = BTreeMap::new();
    for (resource, field) in [(DNS_RECORDS, "spec"), (SECRETS, "data"), (WORKLOAD_CLUSTERS, "spec")] {
        let objects = site.objects(resource).list("").await.unwrap();
        essence
            .extend(objects.iter().map(|it| (format!("{} {}", resource.kind, name(it)), it[field].clone())));
    }
    essence.get_mut("Secret fleetgate-identity").unwrap().as_object_mut().unwrap().remove("epoch");
    essence
}

#[tokio::test]
async fn a_backup_restored_into_an_empty_cluster_is_the_same_hub_and_writes_only_its_epoch_to_clusters() {
    let (mut site, empty) = tokio::join!(Site::new(), OwnControl::start("empty"));
    let hub = site.start_hub(&["--manage=*"]).await;
    let (_agent, ()) = tokio::join!(site.start_agent(&site.east), site.register(&site.west));
    site.label("east", json!({"team": "shop"})).await;
    let spec = json!({"namespaces": ["private"], "clusterSelector": {"matchLabels": {"team": "shop"}}});
    site.objects(POLICIES).create(&json!({"metadata": {"name": "private"}, "spec": spec})).await.unwrap();
    eventually("the policy is in force", async || {
        expect_condition(&site.objects(POLICIES).get("private").await?, "Ready", "True")
    })
    .await;
    // It has no rule, so nothing calls it. The hub's own endpoint passes the check before a rollout.
    let entry = json!({"name": "audit.example.com", "failurePolicy": "Ignore"});
    let endpoint = json!({"url": hub.webhook_url(), "caSecret": "audit-ca"});
    let ca = json!({"metadata": {"name": "audit-ca"}, "stringData": {"ca.crt": site.ca().await}});
    site.objects(SECRETS).create(&ca).await.unwrap();
    let webhook =
        json!({"metadata": {"name": "audit"}, "spec": {"endpoint": endpoint, "validating": [entry]}});
    site.objects(FLEET_WEBHOOKS).create(&webhook).await.unwrap();
    let is_rolled_out = async |site: &Site| {
        let ready =
            async || expect_condition(&site.objects(FLEET_WEBHOOKS).get("audit").await?, "Ready", "True");
        eventually("the FleetWebhook is rolled out", ready).await;
    };
    is_rolled_out(&site).await;

    let mut hosts = vec![(site.expose_everywhere(&hub, "echo").await, site.addresses().to_vec())];
    for cluster in [&site.east, &site.west] {
        hosts.push((cluster.within("private").await.expose("echo").await, vec![cluster.address()]));
    }
    let chosen = site.west.expose_ingress(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    hosts.push((chosen, vec![site.west.address()]));
    for (host, addresses) in &hosts {
        eventually_answers(&hub, host, addresses).await;
        site.host_ready(host, "True").await;
    }
    // The hub gets time to finish, so that no write of this run is left for the next.
    steadily_answers(Timer::Watches, &hub, &hosts[0].0, &hosts[0].1).await;

    let directory = tempfile::tempdir().unwrap();
    hub.process().kill();
    succeeds(&site, directory.path(), "fleetgate backup | /bin/cat >hub.backup").await;
    let (before, statuses_before) = (essence(&site).await, statuses(&site).await);
    let (east, west) =
        (site.east.writes_by(AGENT_USER).unwrap(), site.west.writes_by(&site.namespace).unwrap());
    assert!(!east.is_empty() && !west.is_empty());

    site.control = empty.0;
    succeeds(&site, directory.path(), "/bin/cat hub.backup | fleetgate restore").await;
    assert_eq!(statuses(&site).await, statuses_before);
    let kubeconfig =
        site.control.fleet().write("restored.kubeconfig", &site.access(site.control).yaml()).unwrap();
    hub.process().configure(|command| command.env("KUBECONFIG", kubeconfig));
    hub.start().await.unwrap();

    for (host, addresses) in &hosts {
        assert_eq!(hub.dns().addresses(host).await.unwrap(), addresses.iter().copied().collect(), "{host}");
    }
    for cluster in ["east", "west"] {
        site.cluster_condition(cluster, "Connected", "True").await;
        site.cluster_condition(cluster, "WebhooksSynced", "True").await;
    }
    is_rolled_out(&site).await;
    let mut writes = Vec::new();
    for (cluster, user, before) in [(&site.east, AGENT_USER, east), (&site.west, &site.namespace, west)] {
        let has_epoch = async || {
            Ok(cluster.webhooks().get("fleetgate").await?.to_string().contains("fleetgate.dev/epoch"))
        };
        eventually_equals("\"the cluster has the epoch\"", true, has_epoch).await;
        let counted = async || Ok(cluster.writes_by(user)?.len());
        eventually_equals("the writes", before.len() + 1, counted).await;
        writes.push(cluster.writes_by(user).unwrap());
    }
    let [east, west] = writes.try_into().unwrap();
    tokio::join!(
        steadily_writes_nothing(Timer::Heartbeat, &site.east, AGENT_USER, &east),
        steadily_writes_nothing(Timer::Heartbeat, &site.west, &site.namespace, &west)
    );
    assert_eq!(essence(&site).await, before);
    let rival =
        site.east.within("rival").await.refusal(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    assert!(rival.contains(&site.west.namespace), "{rival}");
    site.expose_everywhere(&hub, "later").await;
}

#[tokio::test]
async fn a_backup_is_for_its_owner_alone_and_a_refused_restore_writes_nothing() {
    let (mut site, directory) = (Site::new().await, tempfile::tempdir().unwrap());
    let (hub, directory) = (site.start_hub(&["--manage=*"]).await, directory.path());
    site.register(&site.east).await;
    let host = site.east.expose("echo").await;
    site.host_ready(&host, "True").await;
    let lines = "umask 022; echo old >named; fleetgate backup named; fleetgate backup >redirected";
    succeeds(&site, directory, lines).await;
    for name in ["named", "redirected"] {
        assert_eq!(fs::metadata(directory.join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    for line in ["fleetgate backup", "fleetgate backup /dev/stdout"] {
        let terminal = File::options().write(true).open("/dev/ptmx").unwrap();
        let output = shell(&site, directory, line, terminal.into()).await;
        assert!(String::from_utf8_lossy(&output.stderr).contains("not written to a terminal"), "{output:?}");
    }

    let whole = fs::read_to_string(directory.join("named")).unwrap();
    let refuses = async |site: &Site, content: &str, flags: &str, words: &str| {
        fs::write(directory.join("given"), content).unwrap();
        let mark = site.control.audit_mark().unwrap();
        let kubeconfig = site.control.superuser("restorer").unwrap().yaml();
        fs::write(directory.join("kubeconfig"), kubeconfig).unwrap();
        let line = format!("fleetgate restore given --kubeconfig kubeconfig {flags}");
        let output = shell(site, directory, &line, Stdio::piped()).await;
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words),
            "{output:?}"
        );
        assert!(site.control.writes_since(mark, "restorer").unwrap().is_empty());
    };
    refuses(&site, &whole, "", "the hub is running").await;
    hub.process().kill();
    let home = site.namespace.clone();
    site.namespace = format!("{home}-other");
    refuses(&site, &whole[..whole.len() / 2], "", "cut short").await;
    refuses(&site, &whole.replace(&host, "x"), "", "damaged").await;
    refuses(&site, "age-encryption.org/v1\n", "", "encrypted").await;
    refuses(&site, &whole, "--instance=other", "add --instance fleetgate").await;
    site.control.create_namespace(&site.namespace).await.unwrap();
    let other = site.start_hub(&[]).await;
    other.process().kill();
    refuses(&site, &whole, "", "holds another hub").await;

    // Another namespace, from a file that was saved on Windows.
    site.namespace = format!("{home}-moved");
    fs::write(directory.join("given"), format!("\u{feff}{}", whole.replace('\n', "\r\n"))).unwrap();
    succeeds(&site, directory, "fleetgate restore given; fleetgate restore <given").await;
    let moved = site.start_hub(&["--manage=*"]).await;
    eventually("east calls the moved hub", async || {
        let configuration = site.east.webhooks().get("fleetgate").await?.to_string();
        anyhow::ensure!(configuration.contains(&moved.webhook_addr().to_string()), "{configuration}");
        Ok(())
    })
    .await;
    eventually_answers(&moved, &host, &[site.east.address()]).await;
    let status = site.command(&["status"]).await.unwrap();
    assert!(!status.contains("confirm"), "{status}");
}
