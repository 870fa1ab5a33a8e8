//! Each way of installing the hub, run with its own arguments and accounts.

use std::{fs, process::Command};

use fleetgate_local_setup::{
    Cluster, Echo, Kubeconfig, Process, Traefik,
    kind::{self, source},
    net::{https, port},
    resource::{self, INGRESSES, NAMESPACES, Resource, SECRETS, SERVICES, WORKLOAD_CLUSTERS, items},
    samples,
    tools::Tool,
    wait,
};
use serde_json::json;

use super::stage::{
    Overlay, Pods, assert_never_forbidden, calls_the_webhook, container, doctor, helm, release, secret,
};
use crate::fixture::*;

#[tokio::test]
async fn the_chart_runs_the_main_job_and_an_upgrade_leaves_the_webhooks_host_alone() {
    let site = Site::new().await;
    site.control_traefik().await;
    restrict(&site).await;
    let notes = release(&site, "fleetgate", &["--skip-crds"]).await;
    assert!(notes.contains(&format!("https://fleetgate-webhook.{}", site.zone)), "{notes}");
    let pods = Pods::start(&site, "fleetgate").await;

    main_job(&site, &pods, "fleetgate", &site.namespace).await;

    // The stand-in has rewritten the Service, which Helm would call a conflict.
    site.objects(SERVICES).delete("fleetgate-webhook").await.unwrap();
    release(&site, "fleetgate", &["--set", "replicas=3"]).await;
    let ingress = site.objects(INGRESSES).get("fleetgate-webhook").await.unwrap();
    assert_eq!(ingress["metadata"]["generation"], 1, "{ingress}");
    pods.back_the_service(&site, "fleetgate").await;
    site.register(&site.west).await;
}

#[tokio::test]
async fn split_roles_run_the_main_job_and_the_webhooks_account_reads_no_credential() {
    let mut site = Site::new().await;
    let _control = site.own_empty_control().await;
    let _traefik = Traefik::with_its_kinds(site.control).await.unwrap();
    site.control.create_namespace("registrations").await.unwrap();
    restrict(&site).await;
    let values = "splitRoles=true,ownCluster.enabled=true,clusterNamespaces={registrations}";
    release(&site, "edge", &["--set", values]).await;
    let chart = source("manifests/chart");
    let second = ["install", "edge", &chart, "-n=other", "--create-namespace", "--set=zone=other.test"];
    helm(site.control, &[&second[..], &["--set", values]].concat()).await.unwrap();
    let pods = Pods::start(&site, "edge").await;

    site.cluster_condition("hub", "WebhooksSynced", "True").await;
    main_job(&site, &pods, "edge", "registrations").await;
    let resolver = format!("--resolver={}", pods.name_server().dns().0);
    let examined = site.command(&["doctor", "--instance=edge", &resolver]).await.unwrap();
    assert!(examined.contains("the ServiceAccount edge-controller has every right"), "{examined}");

    let token = site.command(&["cluster", "token", "west", "--instance=edge"]).await.unwrap();
    let agent = site.agent(&site.west, &format!("https://edge-webhook.{}", site.zone), &token).await;
    let (proxy, direct) = (site.control.fleet().proxy().url(), site.west.address().to_string());
    agent.process().configure(|command| command.env("HTTPS_PROXY", proxy).env("NO_PROXY", direct));
    agent.start().await.unwrap();
    site.cluster_condition("west", "WebhooksSynced", "True").await;
    super::agents::is_sent_a_key(&site.west, "pulled").await;
    pods.users(&site).iter().for_each(|user| assert_never_forbidden(site.control, user));

    let [controller, webhook] = &pods.users(&site)[..] else { panic!("not two Deployments") };
    let own = format!("--namespace={}", site.namespace);
    for request in [
        ["get", "secret/edge-ca", &own],
        ["list", "secrets", &own],
        ["list", "secrets", "--namespace=registrations"],
        ["delete", "dnsrecords", &own],
        ["update", "leases", &own],
        ["create", "mutatingwebhookconfigurations", "--all-namespaces"],
    ] {
        assert!(may(site.control, controller, &request).await, "{request:?}");
        assert!(!may(site.control, webhook, &request).await, "{request:?}");
    }
}

#[tokio::test]
async fn kustomize_renders_the_webhooks_host_from_the_zone_so_a_second_apply_leaves_it_alone() {
    let site = Site::new().await;
    site.control_traefik().await;
    let overlay = Overlay::of_the_example(&site);
    overlay.apply().await;
    let host = format!("fleetgate-webhook.{}", site.zone);
    let applied = site.objects(INGRESSES).get("fleetgate-webhook").await.unwrap();
    assert_eq!(rule_hosts(&applied), [&host]);
    let pods = Pods::start(&site, "fleetgate").await;

    main_job(&site, &pods, "fleetgate", &site.namespace).await;

    site.objects(SERVICES).delete("fleetgate-webhook").await.unwrap();
    overlay.apply().await;
    let ingress = site.objects(INGRESSES).get("fleetgate-webhook").await.unwrap();
    assert_eq!(ingress["metadata"]["generation"], 1, "{ingress}");
    pods.back_the_service(&site, "fleetgate").await;
    site.register(&site.west).await;
    calls_the_webhook(&site.west).await;
}

#[tokio::test]
async fn an_overlay_without_the_zone_transformer_works_and_keeps_its_host_and_key_when_it_gets_one() {
    let site = Site::new().await;
    site.control_traefik().await;
    let mut overlay = Overlay::of_the_example(&site);
    let transformers = overlay.kustomization["transformers"].take();
    overlay.apply().await;
    let (pods, host) = (Pods::start(&site, "fleetgate").await, format!("fleetgate-webhook.{}", site.zone));
    site.register(&site.east).await;
    let key = site.objects(SECRETS).get(&host).await.unwrap();
    let examined = async || doctor(&site, pods.name_server(), "Hub's Ingress").await;
    assert!(examined().await.unwrap()["fix"].to_string().contains("transformers"));

    overlay.kustomization["transformers"] = transformers;
    site.objects(SERVICES).delete("fleetgate-webhook").await.unwrap();
    overlay.apply().await;

    let applied = site.objects(INGRESSES).get("fleetgate-webhook").await.unwrap();
    assert_eq!(rule_hosts(&applied), [&host]);
    pods.back_the_service(&site, "fleetgate").await;
    calls_the_webhook(&site.east).await;
    steadily_answers(Timer::Retry, pods.name_server(), &host, &[site.control.address()]).await;
    assert_eq!(site.objects(INGRESSES).get("fleetgate-webhook").await.unwrap()["spec"], applied["spec"]);
    assert_eq!(site.objects(SECRETS).get(&host).await.unwrap(), key);
    fails_saying(examined().await, "no check");
}

#[tokio::test]
async fn the_steps_of_the_kind_setup_serve_the_sample_and_can_be_run_twice() {
    let mut site = Site::new().await;
    let _control = site.own_empty_control().await;
    (site.namespace, site.zone) = (kind::NAMESPACE.into(), "fleet.test".into());
    let clusters: [&Cluster; 2] = [site.control, &site.east];
    let [hub, east] = clusters.map(|cluster| kind::Site::new(cluster.name(), cluster.kubeconfig_file()));
    let (mut pods, mut controllers, mut echo) = (None, Vec::new(), None);

    for tag in ["kind-1", "kind-2"] {
        hub.install_hub(tag).await.unwrap();
        match &pods {
            None => pods = Some(Pods::start(&site, "fleetgate").await),
            Some(pods) => pods.back_the_service(&site, "fleetgate").await,
        }
        site.control.fleet().proxy().add_host(&hub.webhook_host().await.unwrap(), site.control.address());
        for (cluster, steps) in clusters.into_iter().zip([&hub, &east]) {
            steps.install_ingress_controller().await.unwrap();
            if controllers.len() < clusters.len() {
                controllers.push(run_ingress_controller(cluster).await);
            }
            hub.register(steps, &format!("https://{}", cluster.api_addr())).await.unwrap();
            hub.await_webhook(steps, wait::DEADLINE).await.unwrap();
        }
        let host = east.apply_sample().await.unwrap();
        echo.replace(Echo::start(&site.east, "default").await.unwrap());
        eventually_answers(pods.as_ref().unwrap().name_server(), &host, &[site.east.address()]).await;
        serves(&site.east, &host, &hub.ca().await.unwrap()).await;

        site.objects(SERVICES).delete("fleetgate-webhook").await.unwrap();
        site.east.objects(SERVICES, "default").delete("echo").await.unwrap();
    }
    assert_never_forbidden(&site.east, "system:serviceaccount:traefik:traefik");
}

/// Registers east with the shipped account, and takes it through everything that needs a right.
async fn main_job(site: &Site, pods: &Pods, instance: &str, registrations: &str) {
    let (east, registrations) = (&site.east, site.control.objects(SECRETS, registrations));
    let _parts = (Traefik::start(east).await.unwrap(), Echo::start(east, &east.namespace).await.unwrap());
    let sample = ["-n", &east.namespace, "apply", "-f", "-"];
    let only_ingress = samples::ECHO.rsplit("---").next().unwrap();
    east.kubectl(&sample, only_ingress).await.unwrap();
    let opt_in = json!({"metadata": {"annotations": {"fleetgate.dev/managed": "true"}}});
    east.ingresses().patch("echo", &opt_in).await.unwrap();

    let account = workload_account(east, instance).await;
    registrations.create(&account.registration("east")).await.unwrap();
    site.cluster_condition("east", "WebhooksSynced", "True").await;
    let host = host_of(&east.adopted("echo").await);
    eventually_answers(pods.name_server(), &host, &[east.address()]).await;
    let ca = site.objects(SECRETS).get(&format!("{instance}-ca")).await.unwrap();
    serves(east, &host, &resource::secret_text(&ca, "tls.crt").unwrap()).await;

    let key = east.secrets().get(&host).await.unwrap()["data"].take();
    east.secrets().patch(&host, &secret(&host, &[("tls.crt", "spoiled")])).await.unwrap();
    eventually_equals("the key", key, async || Ok(east.secrets().get(&host).await?["data"].take())).await;
    east.secrets().create(&secret(&format!("shop.{}", site.zone), &[])).await.unwrap();
    east.create(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    east.warning_on("shop").await;

    registrations.delete("east").await.unwrap();
    let registered = async || Ok(site.objects(WORKLOAD_CLUSTERS).find("east").await?.is_some());
    eventually_equals("\"east is registered\"", false, registered).await;
    assert_eq!(east.webhooks().find(instance).await.unwrap(), None);
    assert!(!is_managed(&east.ingresses().get("echo").await.unwrap()));
    east.loses_key(&host).await;

    assert_never_forbidden(east, &format!("system:serviceaccount:kube-system:{instance}-workload"));
    pods.users(site).iter().for_each(|user| assert_never_forbidden(site.control, user));
}

async fn serves(cluster: &Cluster, host: &str, ca: &str) {
    let page =
        eventually("the host is served", async || https::fetch(host, "/", cluster.address(), ca).await);
    assert_eq!(page.await, format!("echo from {}: /\n", cluster.name()));
}

async fn restrict(site: &Site) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": site.namespace, "labels": labels}});
    site.control.objects(NAMESPACES, "").apply(&namespace).await.unwrap();
}

async fn workload_account(cluster: &Cluster, instance: &str) -> Kubeconfig {
    let shipped = fs::read_to_string(source("manifests/workload/rbac.yaml")).unwrap();
    cluster
        .kubectl(
            &["apply", "-f", "-"],
            &shipped.replace("fleetgate-workload", &format!("{instance}-workload")),
        )
        .await
        .unwrap();
    // The authorizer learns of bindings by a watch, and an early call would count as forbidden.
    let user = format!("system:serviceaccount:kube-system:{instance}-workload");
    for request in [["list", "secrets"], ["create", "ingresses"]] {
        eventually_equals("\"the account has its rights\"", true, async || {
            Ok(may(cluster, &user, &request).await)
        })
        .await;
    }
    cluster.service_account("kube-system", &format!("{instance}-workload")).await.unwrap()
}

/// Traefik with the arguments and the account of the kind setup's DaemonSet.
async fn run_ingress_controller(cluster: &Cluster) -> Process {
    let daemon_sets = cluster.objects(Resource::new("apps/v1", "DaemonSet", "daemonsets"), "traefik");
    let (daemon_set, address) = (daemon_sets.get("traefik").await.unwrap(), cluster.address());
    let mut command = Command::new(Tool::Traefik.path().await.unwrap());
    for arg in items(&container(&daemon_set)["args"]) {
        let arg = arg.as_str().unwrap().replace("$(NODE_IP)", &address.to_string());
        let arg = arg.replace("=:8000", &format!("={address}:{}", port::HTTP));
        command.arg(arg.replace("=:8443", &format!("={address}:{}", port::HTTPS)));
    }
    command.arg("--providers.kubernetesingress.allowexternalnameservices=true");
    let token = cluster.service_account("traefik", "traefik").await.unwrap();
    command
        .env_clear()
        .env("KUBECONFIG", cluster.fleet().write("traefik.kubeconfig", &token.yaml()).unwrap());
    let process = Process::new(command, cluster.fleet().path("traefik.log"));
    process.start().unwrap();
    process
}
