//! The steps of `docs/gateway-api.md`, on the samples, while a client makes requests.

use std::{cell::Cell, net::IpAddr, time::Duration};

use fleetgate_local_setup::{
    Echo, Traefik,
    net::{fresh_address, https, port},
    resource::{INGRESSES, MANAGED_HOSTS},
    samples,
};

use super::*;

/// Resolves the host and fetches it from every address, again and again. It panics at the first failure.
struct Client<'a> {
    hub: &'a Replica,
    host: String,
    ca: String,
    rounds: Cell<usize>,
}

impl<'a> Client<'a> {
    /// Returns once each of these addresses serves the Ingress `echo`.
    async fn new(site: &Site, hub: &'a Replica, addresses: &[IpAddr]) -> Self {
        let (host, ca) = (site.derived_host("echo", None), site.ca().await);
        eventually_answers(hub, &host, addresses).await;
        for address in addresses {
            eventually("the Ingress is served", async || https::fetch(&host, "/", *address, &ca).await).await;
        }
        Self { hub, host, ca, rounds: Cell::new(0) }
    }

    async fn during(&self, steps: impl Future<Output = ()>) {
        let requests = async {
            let mut pace = tokio::time::interval(Duration::from_millis(40));
            loop {
                pace.tick().await;
                let addresses = self.hub.dns().addresses(&self.host).await.unwrap();
                assert!(!addresses.is_empty(), "the host has no address");
                for address in addresses {
                    let page = https::fetch(&self.host, "/", address, &self.ca).await.unwrap();
                    assert!(page.starts_with("echo from"), "{page}");
                }
                self.rounds.set(self.rounds.get() + 1);
            }
        };
        tokio::select! {
            () = steps => {}
            () = requests => {}
        }
    }

    /// Waits until every request that began before now has ended, and some more have been made.
    async fn goes_on(&self) {
        let enough = self.rounds.get() + 15;
        eventually_equals("\"the client has gone on\"", true, async || Ok(self.rounds.get() >= enough)).await;
    }
}

async fn start_echo(site: &Site, cluster: &Workload) -> Echo {
    let echo = Echo::start(cluster, &cluster.namespace).await.unwrap();
    site.register(cluster).await;
    samples::apply_gateway(cluster).await.unwrap();
    hub_knows(site, cluster, "shared", Some("Gateway")).await;
    cluster.create(&echo_ingress()).await;
    echo
}

fn echo_ingress() -> Value {
    with(ingress("echo"), &[("health-port", &port::HTTPS.to_string())])
}

async fn apply_route(cluster: &Workload, traefik: &Traefik, echo: &Echo) {
    let backend = traefik.backend("echo", echo.addr()).unwrap();
    samples::apply_http_route(cluster, &cluster.namespace, &backend).await.unwrap();
    cluster.says("httproute-echo", "Ready", "Ready").await;
}

async fn delete(cluster: &Workload, kind: Resource) {
    cluster.all(kind).delete("echo").await.unwrap();
    let managed_host = format!("{}-echo", kind.kind.to_lowercase());
    eventually_equals(&managed_host, None, async || cluster.all(MANAGED_HOSTS).find(&managed_host).await)
        .await;
}

#[tokio::test]
async fn with_one_controller_each_cluster_moves_to_a_route_and_one_back_and_no_request_fails() {
    let site = Site::with_gateway_api().await;
    let (east, west) = (&site.east, &site.west);
    let (hub, in_east, in_west) =
        tokio::join!(site.start_hub(&FLAGS), Traefik::with_gateways(east), Traefik::with_gateways(west));
    let controllers = [in_east.unwrap(), in_west.unwrap()];
    let echoes: [Echo; 2] = tokio::join!(start_echo(&site, east), start_echo(&site, west)).into();
    let client = Client::new(&site, &hub, &site.addresses()).await;
    let certificate = https::certificate(&client.host, east.address(), &client.ca).await.unwrap();

    let steps = async {
        for ((cluster, traefik), echo) in [east, west].into_iter().zip(&controllers).zip(&echoes) {
            let key = cluster.key(&client.host).await;
            apply_route(cluster, traefik, echo).await;
            delete(cluster, INGRESSES).await;
            client.goes_on().await;
            assert_eq!(hub.dns().addresses(&client.host).await.unwrap(), site.addresses().into());
            assert_eq!(cluster.key(&client.host).await, key);
            assert_eq!(
                https::certificate(&client.host, cluster.address(), &client.ca).await.unwrap(),
                certificate
            );
        }

        east.create(&echo_ingress()).await;
        east.managed_host_says("echo", "Ready", "Ready").await;
        delete(east, HTTP_ROUTES).await;
        eventually_has_listener_objects(east, 0).await;
        client.goes_on().await;
    };
    client.during(steps).await;
}

#[tokio::test]
async fn with_two_controllers_dns_moves_to_the_gateways_address_when_told_and_no_request_fails() {
    let site = Site::with_gateway_api().await;
    let (east, old, new) = (&site.east, site.east.address(), fresh_address().unwrap());
    let (hub, for_ingresses, for_gateways) =
        tokio::join!(site.start_hub(&FLAGS), Traefik::start(east), Traefik::for_gateways_at(east, new));
    let (_for_ingresses, for_gateways) = (for_ingresses.unwrap(), for_gateways.unwrap());
    let echo = start_echo(&site, east).await;
    let client = Client::new(&site, &hub, &[old]).await;
    let (host, key) = (&client.host, east.key(&client.host).await);

    let steps = async {
        apply_route(east, &for_gateways, &echo).await;
        eventually_equals(
            "the kinds that are told of the split",
            json!(["HTTPRoute", "Ingress"]),
            async || {
                let events = east.all(fleetgate_local_setup::resource::EVENTS).list("").await?;
                let told = events.iter().filter(|it| it["reason"] == "SplitHost");
                let kinds = told.filter_map(|it| it["involvedObject"]["kind"].as_str());
                Ok(json!(std::collections::BTreeSet::from_iter(kinds)))
            },
        )
        .await;
        assert_eq!(hub.dns().addresses(host).await.unwrap(), [old].into());
        eventually("the new address serves", async || https::fetch(host, "/", new, &client.ca).await).await;

        for (standby, address) in [(Some("true"), new), (None, old), (Some("true"), new)] {
            east.annotate(INGRESSES, "echo", "standby", standby).await;
            eventually_answers(&hub, host, &[address]).await;
            client.goes_on().await;
        }

        delete(east, INGRESSES).await;
        client.goes_on().await;
    };
    client.during(steps).await;

    assert_eq!(hub.dns().addresses(host).await.unwrap(), [new].into());
    assert_eq!(east.key(host).await, key);
    east.says("httproute-echo", "Published", "Published").await;
}
