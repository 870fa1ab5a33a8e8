//! The object in a slot: an Ingress, or an HTTPRoute. Each HTTPRoute has a Gateway to itself, so that an address
//! still tells whose it is.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    cluster::Objects,
    gateway_api::{GATEWAYS, HTTP_ROUTES, LISTENER_SETS, PlayedController},
    net::fresh_address,
    resource::{INGRESSES, items},
};
use serde_json::{Value, json};

use super::{endpoints::SERVICE, inputs::*, load_balancers::PORT, model::Claim, world::World};
use crate::{
    fixture::*,
    gateway::{
        apply_gateway,
        objects::{INFRA, changed, gateway, http_route, parent},
    },
};

fn gateway_of(slot: Slot) -> String {
    format!("{}-{}", slot.namespace, slot.name)
}

impl Slot {
    /// The hosts for which this slot's stored route has rules.
    pub(super) fn hosts_in(self, route: &Value) -> Vec<&str> {
        if self.is_http_route() {
            items(&route["spec"]["hostnames"]).iter().filter_map(Value::as_str).collect()
        } else {
            rule_hosts(route)
        }
    }
}

impl World {
    pub(super) async fn add_gateways(&self) {
        for slot in HTTP_ROUTE_SLOTS {
            let mut gateway = gateway(&gateway_of(slot), "ListenerSet");
            gateway["metadata"]["annotations"][PlayedController::ADDRESS] = json!(self.new_address(slot));
            apply_gateway(self.cluster(slot.cluster), &gateway).await;
        }
    }

    pub(super) fn new_address(&self, slot: Slot) -> IpAddr {
        let address = fresh_address().unwrap();
        self.memory.borrow_mut().addresses.insert(address, slot);
        self.load_balancers.open(address);
        address
    }

    pub(super) fn routes(&self, slot: Slot) -> Objects<'_> {
        let kind = if slot.is_http_route() { HTTP_ROUTES } else { INGRESSES };
        self.cluster(slot.cluster).objects(kind, slot.namespace)
    }

    pub(super) fn manifest(&self, slot: Slot) -> Value {
        let route = if slot.is_http_route() {
            let rules = json!([{"backendRefs": [{"name": SERVICE, "port": 9}]}]);
            changed(http_route(slot.name), json!({"parentRefs": [parent(&gateway_of(slot))], "rules": rules}))
        } else {
            let mut ingress = ingress(slot.name);
            ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] = SERVICE.into();
            ingress
        };
        let route = with(route, &[("health-port", &PORT.to_string())]);
        match slot.name {
            IN_ZONE => with(route, &[("host", IN_ZONE), ("zone", &self.zone.domain)]),
            name if CHOSEN.contains(&name) => with(route, &[("host", name)]),
            _ => route,
        }
    }

    /// The played controller gives every Gateway an address, so an HTTPRoute needs one.
    pub(super) async fn write_address(&self, slot: Slot, address: Option<IpAddr>) -> Result<()> {
        if slot.is_http_route() {
            let patch = json!({"metadata": {"annotations": {PlayedController::ADDRESS: address.unwrap()}}});
            let gateways = self.cluster(slot.cluster).objects(GATEWAYS, INFRA);
            return gateways.patch(&gateway_of(slot), &patch).await.map(drop);
        }
        let entries: Vec<Value> = address.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({"loadBalancer": {"ingress": entries}});
        self.routes(slot).patch_status(slot.name, &status).await.map(drop)
    }

    /// Only what the user wrote.
    pub(super) async fn read_wish(&self, slot: Slot) -> Result<Option<Wish>> {
        // An API server that is starting gives 404 for a kind that it does not serve yet, and only a list fails then.
        let routes = self.routes(slot).list("").await?;
        let Some(stored) = routes.iter().find(|it| name(it) == slot.name) else { return Ok(None) };
        let address = if slot.is_http_route() {
            let gateway = self.cluster(slot.cluster).objects(GATEWAYS, INFRA).get(&gateway_of(slot)).await?;
            gateway["metadata"]["annotations"][PlayedController::ADDRESS].clone()
        } else {
            stored["status"]["loadBalancer"]["ingress"][0]["ip"].clone()
        };
        Ok(Some(Wish {
            opted_out: stored["metadata"]["annotations"]["fleetgate.dev/managed"] == "false",
            external_tls: stored["metadata"]["annotations"]["fleetgate.dev/tls"] == "external",
            address: serde_json::from_value(address)?,
        }))
    }

    pub(super) async fn compare_routes(
        &self,
        cluster: &str,
        inputs: &Inputs,
        owned: &[(Slot, Claim)],
    ) -> Result<()> {
        for (slot, input) in inputs.ingresses.iter().filter(|(slot, _)| slot.cluster == cluster) {
            let Some(wish) = input.now else { continue };
            let found =
                self.routes(*slot).find(slot.name).await?.with_context(|| format!("{slot:?} is gone"))?;
            let (hosts, key) = match owned.iter().find(|(owner, claim)| owner == slot && claim.ready) {
                Some((_, claim)) => (vec![self.qualified(&claim.host)], claim.key),
                None if wish.opted_out || !inputs.members[cluster].now.registered => (Vec::new(), false),
                // The hub does not patch a route that it refuses, so that may keep an earlier rule.
                None => continue,
            };
            let spec = &found["spec"];
            let names = slot.hosts_in(&found);
            let has_its_tls = if slot.is_http_route() {
                items(&spec["parentRefs"]).len() == 1 + usize::from(key)
            } else {
                let secrets = items(&spec["tls"]).iter().map(|entry| &entry["secretName"]);
                secrets.eq(hosts.iter().filter(|_| key))
            };
            let is_right = names[..1] == [OWN_HOST] && names[1..] == hosts && has_its_tls;
            ensure!(is_right, "{slot:?} should serve {hosts:?}: {spec}");
        }
        self.compare_listeners(cluster, owned).await
    }

    async fn compare_listeners(&self, cluster: &str, owned: &[(Slot, Claim)]) -> Result<()> {
        if HTTP_ROUTE_SLOTS.iter().all(|slot| slot.cluster != cluster) {
            return Ok(());
        }
        let keyed =
            owned.iter().filter(|(slot, claim)| slot.cluster == cluster && slot.is_http_route() && claim.key);
        let due = keyed.map(|(slot, claim)| {
            let host = self.qualified(&claim.host);
            json!([slot.namespace, gateway_of(*slot), host, host]).to_string()
        });
        let sets = self.cluster(cluster).objects(LISTENER_SETS, "").list("").await?;
        let found = sets.iter().map(|set| {
            let (gateway, listener) = (&set["spec"]["parentRef"]["name"], &set["spec"]["listeners"][0]);
            let secret = &listener["tls"]["certificateRefs"][0]["name"];
            json!([set["metadata"]["namespace"], gateway, listener["hostname"], secret]).to_string()
        });
        let (due, found) = (BTreeSet::from_iter(due), BTreeSet::from_iter(found));
        ensure!(
            found == due && sets.len() == due.len(),
            "the listeners in {cluster} are {found:?}, not {due:?}"
        );
        Ok(())
    }
}
