//! The fleet under test, and what the run remembers of it.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    fs,
    net::IpAddr,
    path::Path,
    time::Duration,
};

use anyhow::{Result, ensure};
use fleetgate_local_setup::{
    Agent, Cluster, NameServer, Replica,
    gateway_api::PlayedController,
    net::{Balancer, Dns, Relay, addresses_in},
    resource::{SECRETS, secret_text},
    services::Bind,
};
use hickory_proto::{op::ResponseCode, rr::RecordType};

use super::{
    authority::Authorities, inputs::*, load_balancers::LoadBalancers, model::Owners, zone::SecondZone,
};
use crate::{fixture::*, fleet::policy_server::PolicyServer, gateway::objects::INFRA};

/// Each is one client's way to one server.
pub(super) const CABLES: [&str; 5] =
    ["replica 0 to its cluster", "replica 1 to its cluster", "hub to west", "hub to home", "agent to hub"];

/// Two replicas behind a balancer, with BIND as their provider and two name servers. An agent serves east. The hub
/// pushes to west and to home, which is also its own cluster.
pub(super) struct World {
    pub(super) replicas: [Replica; 2],
    pub(super) name_servers: [NameServer; 2],
    /// For each replica and then each name server: odd while a fault has it down.
    pub(super) outages: [Cell<u32>; 4],
    pub(super) load_balancers: LoadBalancers,
    pub(super) agent: Agent,
    pub(super) bind: Bind,
    pub(super) zone: SecondZone,
    pub(super) policy_server: PolicyServer,
    pub(super) cables: Vec<Relay>,
    pub(super) memory: RefCell<Memory>,
    /// Before the site, so that they stop before another test borrows its clusters.
    _gateway_controllers: [PlayedController; 2],
    pub(super) site: Site,
    _balancer: Balancer,
    _control: OwnControl,
}

pub(super) struct Memory {
    /// How often the fleet has settled.
    pub(super) round: u32,
    pub(super) inputs: Inputs,
    pub(super) owners: Owners,
    /// Each slot with the hosts that may have been its own at some time.
    pub(super) entitled: BTreeSet<(Slot, String)>,
    pub(super) authorities: Authorities,
    /// Replaced keys that the hub could not remove from a cluster that left.
    pub(super) abandoned: BTreeSet<KeyCopy>,
    /// No address is used twice, so each tells whose it is.
    pub(super) addresses: BTreeMap<IpAddr, Slot>,
    /// The first copy that was seen of each private key.
    pub(super) keys: BTreeMap<String, KeyCopy>,
    /// How many answers had to have an address.
    pub(super) obligations: u64,
    /// How many answers had to lose a dead load balancer.
    pub(super) failovers: u64,
    /// How often the registration Secrets were pruned.
    pub(super) prunes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyCopy {
    pub(super) cluster: &'static str,
    pub(super) namespace: String,
    pub(super) host: String,
    /// A digest.
    pub(super) key: String,
}

/// With the time, to set beside the processes' logs.
pub(super) fn note(event: impl Debug) {
    println!("{:.3} {event:?}", jiff::Timestamp::now());
}

impl World {
    /// No cluster is pushed to yet.
    pub(super) async fn start() -> Self {
        let (mut site, control) = tokio::join!(Site::with_gateway_api(), OwnControl::start("home"));
        site.move_to(&control).await;
        let bind = Bind::start(site.control.fleet(), &site.zone, "").await.unwrap();
        let (zone, policy_server) = tokio::join!(SecondZone::start(&site), PolicyServer::start(&site));
        let play = |cluster| PlayedController::resting(Duration::from_millis(700), cluster);
        let controllers = tokio::try_join!(play(&site.east), play(&site.west));
        let (balancer, mut cables) = (Balancer::start().await.unwrap(), Vec::new());
        let home = site.control.api_addr();
        for server in [home, home, site.west.api_addr(), home, balancer.addr()] {
            cables.push(Relay::to(server).await.unwrap());
        }
        let replicas = [0, 1].map(|number| {
            let mut flags =
                zone.acme.with(&["--retention=2s", "--dns-provider=rfc2136", "--dns-repair-interval=15s"]);
            flags.retain(|flag| *flag != "--issuer=acme");
            let replica = site.replica(&site.access(site.control).via(&cables[number]), &flags);
            replica.flag("webhook-url", format!("https://{}", balancer.addr()));
            replica.flag("rfc2136-server", bind.dns().0).flag("rfc2136-key-file", bind.key_file().display());
            replica.process().configure(|command| command.env("FLEETGATE_MANAGE", "*"));
            balancer.add(replica.webhook_addr());
            replica
        });
        tokio::try_join!(replicas[0].start(), replicas[1].start()).unwrap();
        let (url, token) = (format!("https://{}", cables[4].addr()), site.token(AGENTS_CLUSTER).await);
        let agent = site.agent(&site.east, &url, &token).await;
        agent.start().await.unwrap();
        let name_servers = [site.name_server(), site.name_server()];
        for (server, name) in name_servers.iter().zip(["first", "second"]) {
            site.follow(server, name, balancer.addr()).await;
        }

        let mut inputs = Inputs::new();
        inputs.member(AGENTS_CLUSTER).now.registered = true;
        let (owners, entitled, abandoned, addresses, keys) = Default::default();
        let authorities = Authorities::signed_by(site.ca().await);
        let memory = Memory {
            round: 0,
            inputs,
            owners,
            authorities,
            entitled,
            abandoned,
            addresses,
            keys,
            obligations: 0,
            failovers: 0,
            prunes: 0,
        }
        .into();
        let outages = Default::default();
        let world = Self {
            replicas,
            name_servers,
            outages,
            load_balancers: LoadBalancers::default(),
            agent,
            bind,
            zone,
            policy_server,
            cables,
            memory,
            _gateway_controllers: controllers.unwrap().into(),
            site,
            _balancer: balancer,
            _control: control,
        };
        for cluster in CLUSTERS {
            for namespace in RIVALS.into_iter().chain([BYSTANDER]) {
                world.cluster(cluster).create_namespace(namespace).await.unwrap();
                world.set_pods(cluster, namespace, Pods::Ready).await;
            }
        }
        world.add_gateways().await;
        world
    }

    pub(super) fn cluster(&self, name: &str) -> &Cluster {
        [self.site.control, &self.site.east, &self.site.west]
            .into_iter()
            .find(|it| it.name() == name)
            .unwrap()
    }

    pub(super) fn dns_servers(&self) -> [(&'static str, Dns); 5] {
        [
            ("replica 0", self.replicas[0].dns()),
            ("replica 1", self.replicas[1].dns()),
            ("name server 0", self.name_servers[0].dns()),
            ("name server 1", self.name_servers[1].dns()),
            ("BIND", self.bind.dns()),
        ]
    }

    /// From a host's label.
    pub(super) fn qualified(&self, host: &str) -> String {
        format!("{host}.{}", if host == IN_ZONE { &self.zone.domain } else { &self.site.zone })
    }

    pub(super) fn label(&self, name: &str) -> String {
        let label = name.split('.').next().filter(|label| self.qualified(label) == name);
        label.unwrap_or(name).into()
    }

    /// Each zone has its own BIND.
    pub(super) fn server_for(&self, server: Dns, host: &str) -> Dns {
        if host == IN_ZONE && server.0 == self.bind.dns().0 { self.zone.bind.dns() } else { server }
    }

    pub(super) async fn resolve(&self, server: Dns, host: &str) -> Result<BTreeSet<IpAddr>> {
        let response = self.server_for(server, host).udp(&self.qualified(host), RecordType::A).await?;
        let code = response.metadata.response_code;
        // While the zone is not in force. Where the host must resolve, the empty answer is a violation.
        let is_in_no_zone = host == IN_ZONE && code == ResponseCode::Refused;
        ensure!(is_in_no_zone || matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "{code}");
        Ok(addresses_in(&response))
    }

    /// Every private key outside the hub's namespace and the Gateways', whatever its Secret's labels say.
    pub(super) async fn keys_in(&self, cluster: &'static str) -> Result<BTreeSet<KeyCopy>> {
        let secrets = self.cluster(cluster).objects(SECRETS, "").list("").await?;
        let copies = secrets.iter().filter_map(|secret| {
            let namespace = secret["metadata"]["namespace"]
                .as_str()
                .filter(|it| ![&*self.site.namespace, INFRA].contains(it))?;
            let (host, key) = (self.label(&name(secret)), fingerprint(secret)?);
            Some(KeyCopy { cluster, namespace: namespace.into(), host, key })
        });
        Ok(copies.collect())
    }
}

pub(super) fn fingerprint(secret: &serde_json::Value) -> Option<String> {
    Some(fleetgate_shared::digest::of(&[secret_text(secret, "tls.key").ok()?.as_bytes()]))
}

impl Drop for World {
    /// The cause of a failure is often further back than the end of a log.
    fn drop(&mut self) {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("chaos");
        if std::thread::panicking() && fs::create_dir_all(&directory).is_ok() {
            let [first, second] = self.replicas.each_ref().map(Replica::process);
            let [third, fourth] = self.name_servers.each_ref().map(|server| server.process());
            let names = ["replica-0", "replica-1", "name-server-0", "name-server-1", "agent"];
            for (name, process) in names.into_iter().zip([first, second, third, fourth, self.agent.process()])
            {
                let _ = fs::copy(process.log_file(), directory.join(format!("{name}.log")));
            }
            eprintln!("The whole logs are in {}.", directory.display());
        }
    }
}
