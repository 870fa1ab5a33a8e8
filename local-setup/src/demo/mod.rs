//! The main job, narrated, on a fleet of processes. Every step checks its result.

mod migration;
mod outage;
mod steering;

use std::{collections::BTreeSet, path::Path, time::Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Cluster, Echo, Fleet, NameServer, Replica, Traefik,
    net::{Balancer, Dns, https, port},
    resource::{self, DNS_RECORDS, INGRESSES, MUTATING_WEBHOOKS, SECRETS, WORKLOAD_CLUSTERS, items},
    samples,
    tools::Tool,
    wait,
};

const ZONE: &str = "fleet.test";
const NAMESPACE: &str = "fleetgate-system";

/// Fields are dropped in the order of declaration, which is the order in which they should stop.
pub struct Demo {
    name_servers: Vec<NameServer>,
    replicas: Vec<Replica>,
    service: Balancer,
    echoes: Vec<Echo>,
    /// The Ingress controller of `control`, then that of each of `workloads`.
    controllers: [Traefik; 3],
    workloads: [Cluster; 2],
    control: Cluster,
    host: String,
}

impl Demo {
    /// Starts the fleet, and returns once both workload clusters serve the echo sample.
    pub async fn start(hub: &Path) -> Result<Self> {
        let mut demo = Self::start_clusters().await?;
        let served = async {
            demo.start_hub(hub).await?;
            demo.register().await?;
            demo.start_name_servers(hub).await?;
            demo.apply_sample().await?;
            demo.wait_as_a_developer().await?;
            demo.visit(&demo.workloads).await
        };
        let served = served.await;
        demo.with_logs(served)?;
        Ok(demo)
    }

    /// Changes and breaks the fleet in five ways. The hub is dead afterwards.
    pub async fn tour(&self) -> Result<()> {
        let steps = async {
            self.canary().await?;
            self.move_to_a_route().await?;
            self.fail_over().await?;
            self.withdraw_one_copy().await?;
            self.outlive_the_hub().await
        };
        self.with_logs(steps.await)
    }

    async fn start_clusters() -> Result<Self> {
        for tool in [Tool::Etcd, Tool::KubeApiserver, Tool::Kubectl, Tool::Traefik] {
            tool.path().await?;
        }
        step("Starting three clusters, each a kube-apiserver with Traefik as its Ingress controller");
        let fleet = Fleet::start().await?;
        let start = |name| fleet.start_cluster(name);
        let (control, east, west) = tokio::try_join!(start("control"), start("east"), start("west"))?;
        let controllers =
            tokio::try_join!(Traefik::start(&control), Traefik::start(&east), Traefik::with_gateways(&west))?;
        for cluster in [&control, &east, &west] {
            println!("    {:<8} {}", cluster.name(), cluster.address());
        }
        Ok(Self {
            name_servers: Vec::new(),
            replicas: Vec::new(),
            service: Balancer::start().await?,
            echoes: Vec::new(),
            controllers: controllers.into(),
            workloads: [east, west],
            control,
            host: String::new(),
        })
    }

    async fn start_hub(&mut self, binary: &Path) -> Result<()> {
        step(&format!("Starting two replicas of the hub on control, behind an Ingress, for the zone {ZONE}"));
        let control = &self.control;
        control.install_crds(binary).await?;
        control.create_namespace(NAMESPACE).await?;
        control.back_service(NAMESPACE, "webhook", "http", self.service.addr()).await?;
        let backend = json!({"service": {"name": "webhook", "port": {"name": "http"}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let ingress = json!({
            "metadata": {"name": "webhook", "annotations": {"mctc-component": "webhook"}},
            "spec": {"rules": [{"host": "webhook.fleetgate.invalid", "http": {"paths": paths}}]},
        });
        control.objects(INGRESSES, NAMESPACE).create(&ingress).await?;

        self.name_servers =
            vec![NameServer::new(control.fleet(), binary)?, NameServer::new(control.fleet(), binary)?];
        let delegation = NameServer::delegation(ZONE, &self.name_servers);
        for _ in 0..2 {
            let args = ["serve", "--zone", ZONE, "--namespace", NAMESPACE, "--manage", "*", &delegation];
            let replica = Replica::new(control.fleet(), binary, &control.superuser("fleetgate")?, &args)?;
            replica.flag("webhook-plain-addr", replica.webhook_plain_addr()).start().await?;
            self.service.add(replica.webhook_plain_addr());
            control.fleet().proxy().delegate(ZONE, replica.dns());
            println!("    replica with DNS at {}", replica.dns().0);
            self.replicas.push(replica);
        }
        Ok(())
    }

    async fn register(&self) -> Result<()> {
        step("Registering east and west, each by a Secret with a kubeconfig");
        for cluster in &self.workloads {
            cluster.install_managed_hosts().await?;
            let secret = cluster.superuser("fleetgate")?.registration(cluster.name());
            self.control.objects(SECRETS, NAMESPACE).create(&secret).await?;
        }
        let own_host = wait::until("the hub's Ingress has a host", async || {
            resource::managed_host(&self.control.objects(INGRESSES, NAMESPACE).get("webhook").await?)
        });
        let base = format!("https://{}/", own_host.await?);
        for cluster in &self.workloads {
            wait::until(&format!("{} calls the webhook", cluster.name()), async || {
                let registered =
                    self.control.objects(WORKLOAD_CLUSTERS, NAMESPACE).get(cluster.name()).await?;
                resource::expect_condition(&registered, "WebhooksSynced", "True")
            })
            .await?;
            let pushed = cluster.objects(MUTATING_WEBHOOKS, "").get("fleetgate").await?;
            let url = pushed["webhooks"][0]["clientConfig"]["url"].as_str().unwrap_or_default();
            ensure!(url.starts_with(&base), "the webhook is at {url}, not behind {base}");
            println!("    {} calls the webhook at {base}", cluster.name());
        }
        Ok(())
    }

    async fn apply_sample(&mut self) -> Result<()> {
        step("Applying samples/echo-service/echo.yaml to both");
        let mut hosts = BTreeSet::new();
        for cluster in &self.workloads {
            let ingress = apply(cluster, samples::ECHO).await?;
            self.echoes.push(Echo::start(cluster, "default").await?);
            self.host = resource::managed_host(&ingress)?;
            let has_rule = items(&ingress["spec"]["rules"]).iter().any(|rule| rule["host"] == self.host);
            ensure!(has_rule, "no rule for {} in {ingress}", self.host);
            println!("    the Ingress in {} came back with the host {}", cluster.name(), self.host);
            hosts.insert(self.host.clone());
        }
        ensure!(hosts.len() == 1, "one Ingress got different hosts: {hosts:?}");
        wait::until("the host is ready", async || {
            let record = self.control.objects(DNS_RECORDS, NAMESPACE).get(&self.host).await?;
            resource::expect_condition(&record, "Ready", "True").map(drop)
        })
        .await
    }

    async fn visit(&self, serving: &[Cluster]) -> Result<()> {
        step("Resolving the host at each replica and name server, and fetching it from each address");
        self.resolves_to(serving).await?;
        self.fetch_from(serving, &self.ca().await?).await
    }

    async fn fetch_from(&self, serving: &[Cluster], ca: &str) -> Result<()> {
        let host = &self.host;
        for cluster in serving {
            let address = cluster.address();
            let fetch = async || https::fetch(host, "/", address, ca).await;
            let body = wait::until(&format!("{address} serves {host}"), fetch).await?;
            ensure!(body.starts_with(&format!("echo from {}:", cluster.name())), "{address} said {body:?}");
            println!("    A {address}: certificate verified, {:?}", body.trim());
        }
        Ok(())
    }

    async fn resolves_to(&self, serving: &[Cluster]) -> Result<()> {
        for server in self.servers() {
            self.resolves_at(server.dns(), serving).await?;
        }
        Ok(())
    }

    async fn resolves_at(&self, server: Dns, serving: &[Cluster]) -> Result<()> {
        let (host, expected) = (&self.host, BTreeSet::from_iter(serving.iter().map(Cluster::address)));
        wait::until(&format!("{host} resolves to {expected:?}"), async || {
            let found = server.addresses(host).await?;
            ensure!(found == expected, "{found:?}");
            Ok(())
        })
        .await
    }

    fn servers(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().chain(self.name_servers.iter().map(|server| &**server))
    }

    /// Shows that DNS follows health.
    async fn fail_over(&self) -> Result<()> {
        let ([failing, staying @ ..], [_, controller, _]) = (&self.workloads, &self.controllers);
        let record = async || self.control.objects(DNS_RECORDS, NAMESPACE).get(&self.host).await;
        // Only an address that has answered a probe is ever withdrawn.
        wait::until("every address has answered a probe", async || {
            let probes = &record().await?["status"]["probes"];
            let answered = items(probes).iter().filter(|probe| probe["answered"] == true);
            ensure!(answered.count() == self.workloads.len(), "{probes}");
            Ok(())
        })
        .await?;

        step(&format!("Killing the Ingress controller of {}", failing.name()));
        let killed = Instant::now();
        controller.process().kill();
        self.resolves_to(staying).await?;
        println!("    {} left every answer after {:.1?}", failing.name(), killed.elapsed());
        let withdrawn = async || resource::expect_condition(&record().await?, "Healthy", "False");
        let condition = wait::until("the DNSRecord gives the reason", withdrawn).await?;
        println!("    the DNSRecord says {}", condition["message"]);
        self.visit(staying).await?;

        step("Starting it again");
        let started = Instant::now();
        controller.process().start()?;
        self.resolves_to(&self.workloads).await?;
        println!(
            "    {} was back after {:.1?}, once its probes passed steadily",
            failing.name(),
            started.elapsed()
        );
        Ok(())
    }

    /// Shows that DNS follows the clusters.
    async fn withdraw_one_copy(&self) -> Result<()> {
        let [leaving, staying @ ..] = &self.workloads;
        step(&format!("Deleting the Ingress in {}", leaving.name()));
        leaving.objects(INGRESSES, "default").delete("echo").await?;
        self.visit(staying).await?;
        step("Applying it again");
        apply(leaving, samples::ECHO.rsplit("---").next().unwrap_or_default()).await?;
        self.visit(&self.workloads).await
    }

    /// Prints the files and some commands to try.
    pub async fn invite(&self, hub: &Path) -> Result<()> {
        let ca = self.control.fleet().write("ca.crt", &self.ca().await?)?;
        step("The fleet is up. In another terminal:\n");
        println!("alias kubectl='{}'", Tool::Kubectl.path().await?.display());
        let control = self.control.kubeconfig_file().display();
        println!("alias fleetgate='{} --kubeconfig {control}'", std::path::absolute(hub)?.display());
        for cluster in [&self.control].into_iter().chain(&self.workloads) {
            println!("{}='{}'", cluster.name().to_uppercase(), cluster.kubeconfig_file().display());
        }
        println!("CA='{}' MANAGED={}\n", ca.display(), self.host);
        println!(
            "kubectl --kubeconfig \"$CONTROL\" -n {NAMESPACE} get workloadclusters,dnsrecords,certificates"
        );
        println!("kubectl --kubeconfig \"$EAST\" get ingress,managedhost");
        println!("kubectl --kubeconfig \"$EAST\" create ingress shop --rule '/*=echo:http' \\");
        println!(
            "  --annotation fleetgate.dev/host=shop --annotation fleetgate.dev/health-port={}",
            port::HTTPS
        );
        println!("fleetgate status\nfleetgate explain \"$MANAGED\"\nfleetgate cluster drain west");
        let port = port::HTTPS;
        for cluster in &self.workloads {
            let address = cluster.address();
            println!(
                "curl --cacert \"$CA\" --resolve \"$MANAGED:{port}:{address}\" \"https://$MANAGED:{port}/\""
            );
        }
        if let Some(replica) = self.replicas.first() {
            println!("dig @{} -p {} \"$MANAGED\"", replica.dns().0.ip(), replica.dns().0.port());
            println!("xdg-open http://{}/    # the status page", replica.http_addr());
        }
        println!("tail -f '{}'/*-hub.log", self.control.fleet().directory().display());
        println!("\nCtrl-C stops everything and removes these files.");
        Ok(())
    }

    async fn ca(&self) -> Result<String> {
        resource::secret_text(&self.control.objects(SECRETS, NAMESPACE).get("fleetgate-ca").await?, "tls.crt")
    }

    /// Prints the servers' logs on failure, since they are deleted with the fleet's directory.
    fn with_logs(&self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|_| {
            for server in self.servers() {
                eprintln!(
                    "--- {} ---\n{}",
                    server.process().log_file().display(),
                    server.process().log_tail()
                );
            }
        })
    }
}

/// Applies the sample or a part of it, and gives its Ingress.
async fn apply(cluster: &Cluster, manifests: &str) -> Result<Value> {
    cluster.kubectl(&["apply", "-f", "-"], manifests).await?;
    // Probes go to port 443 unless told otherwise, and Traefik is not root here.
    let patch = json!({"metadata": {"annotations": {"fleetgate.dev/health-port": port::HTTPS.to_string()}}});
    cluster.objects(INGRESSES, "default").patch("echo", &patch).await
}

pub(crate) fn step(what: &str) {
    println!("==> {what}");
}
