//! A DNSEndpoint for each host, which external-dns carries to a provider of its own.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use fleetgate_shared::{
    api::ProviderProperty,
    host_naming::{Host, Zone},
    kubernetes::client,
    ownership::HubId,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    FULL_LOAD, Failure, Fault, Provider,
    diff::Change,
    epoch,
    records::{Contents, Key, Kind, Node, Records, Set, Weights, challenge_mark, mark},
    spread::Spread,
};
use crate::{hosts::lookups::Lookups, store::hub_cluster::HubCluster};

const WEIGHT: &str = "aws/weight";
/// A label that nobody uses, so only a wildcard answers for it.
const UNUSED_LABEL: &str = "fleetgate-wildcard-test";
const PAGE_SIZE: u32 = 250;
/// For more hosts than this, one list is cheaper than a request for each.
const FEW_HOSTS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    dns_name: String,
    record_type: String,
    #[serde(rename = "recordTTL")]
    record_ttl: i64,
    targets: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    set_identifier: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    provider_specific: Vec<ProviderProperty>,
}

pub(super) struct ExternalDns {
    /// Untyped, so that someone else's malformed DNSEndpoint cannot make the whole list fail to parse.
    api: Api<DynamicObject>,
    hub: HubId,
    zone: Zone,
    ttl: u32,
    weights: Weights,
    lookups: Arc<Lookups>,
    spread: Spread,
    /// The metadata from the last read. Writes are conditional on these resource versions.
    seen: HashMap<Host, ObjectMeta>,
}

fn resource() -> ApiResource {
    let kind = GroupVersionKind::gvk("externaldns.k8s.io", "v1alpha1", "DNSEndpoint");
    ApiResource::from_gvk_with_plural(&kind, "dnsendpoints")
}

impl ExternalDns {
    pub(super) fn new(
        hub_cluster: &HubCluster,
        hub: HubId,
        zone: Zone,
        ttl: u32,
        weights: Weights,
        lookups: Arc<Lookups>,
    ) -> Self {
        let api = Api::namespaced_with(hub_cluster.client.clone(), &hub_cluster.namespace, &resource());
        Self { api, hub, zone, ttl, weights, lookups, spread: Spread::default(), seen: HashMap::new() }
    }

    async fn list(&mut self, mut params: ListParams, contents: &mut Contents) -> Result<(), Failure> {
        loop {
            let page = self.api.list(&params).await.map_err(|error| classify(&error, Fault::Refused))?;
            for object in page.items {
                if let Some(host) = self.zone.host(&object.name_any()) {
                    contents.insert(host.clone(), self.records(&host, &object));
                    self.seen.insert(host, object.metadata);
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Converts a DNSEndpoint to records. Its owner label takes the place of the ownership TXT record, since
    /// external-dns keeps its own in DNS.
    fn records(&self, host: &Host, object: &DynamicObject) -> Records {
        if !self.hub.owns(&object.metadata) {
            return [(Key::plain(Node::Host, Kind::Obstacle("DNSEndpoint".into())), Set::default())].into();
        }
        let endpoints = Vec::<Endpoint>::deserialize(&object.data["spec"]["endpoints"]).unwrap_or_default();
        let count = endpoints.len();
        let mut records: Records = endpoints.into_iter().filter_map(|it| self.record(host, it)).collect();
        // An endpoint that the hub would never write is drift too. An impossible TTL makes the diff rewrite the object.
        let ttl = if records.len() == count { self.ttl } else { u32::MAX };
        let is_challenge_of_apex =
            host.as_str() == self.zone.as_str() && records.keys().eq([&Key::CHALLENGE]);
        let mark = if is_challenge_of_apex { challenge_mark(&self.hub.0) } else { mark(&self.hub.0) };
        records.insert(Key::OWNER, Set { ttl, values: [mark].into(), ..Set::default() });
        records
    }

    fn record(&self, host: &Host, endpoint: Endpoint) -> Option<(Key, Set)> {
        let (_, key) =
            Key::locate(&self.zone, &endpoint.dns_name, &endpoint.record_type).filter(|(at, key)| {
                at == host && key.node != Node::Owner && !matches!(key.kind, Kind::Obstacle(_))
            })?;
        let weight = endpoint.provider_specific.iter().find(|property| property.name == WEIGHT);
        let set = Set {
            ttl: endpoint.record_ttl.try_into().ok()?,
            weight: weight.map(|weight| weight.value.parse()).transpose().ok()?,
            values: endpoint.targets.iter().map(|target| target.trim_matches('"').into()).collect(),
            ..Set::default()
        };
        Some((Key { identifier: endpoint.set_identifier, ..key }, set))
    }

    async fn resolves(&self, name: &str) -> Result<bool, Failure> {
        self.lookups.leads_somewhere(self.zone.as_str(), name).await.ok_or_else(|| {
            Fault::Unavailable.because(format!(
                "Neither the name servers of {} nor the resolver say whether the name is free; check --resolver",
                self.zone
            ))
        })
    }

    async fn store(&self, Change { host, after, .. }: &Change) -> kube::Result<()> {
        let seen = self.seen.get(host);
        if after.is_empty() {
            let Some(seen) = seen else { return Ok(()) };
            return client::delete_unchanged(&self.api, seen).await;
        }
        let endpoints = after.iter().filter(|(key, _)| key.node != Node::Owner).map(|(key, set)| {
            let weight =
                set.weight.map(|weight| ProviderProperty { name: WEIGHT.into(), value: weight.to_string() });
            // external-dns hands targets to Route 53 as they are, and Route 53 wants a text in quotes.
            let quote = if key.kind == Kind::Txt && self.weights == Weights::Aws { "\"" } else { "" };
            Endpoint {
                dns_name: key.node.name(host),
                record_type: key.kind.to_string(),
                record_ttl: set.ttl.into(),
                targets: set.values.iter().map(|value| format!("{quote}{value}{quote}")).collect(),
                set_identifier: key.identifier.clone(),
                provider_specific: weight.into_iter().collect(),
            }
        });
        let mut object = DynamicObject::new(host.as_str(), &resource())
            .data(json!({"spec": {"endpoints": endpoints.collect::<Vec<_>>()}}));
        object.metadata = seen.cloned().unwrap_or_else(|| self.hub.metadata(host.as_str()));
        match seen {
            Some(_) => self.api.replace(host.as_str(), &client::post(), &object).await.map(drop),
            None => self.api.create(&client::post(), &object).await.map(drop),
        }
    }
}

impl Provider for ExternalDns {
    fn weights(&self) -> Weights {
        self.weights
    }

    fn has_least_ttl(&self) -> bool {
        true
    }

    async fn read(&mut self, hosts: Option<&[Host]>) -> Result<Contents, Failure> {
        self.seen.clear();
        let mut contents = Contents::new();
        match hosts.filter(|hosts| hosts.len() <= FEW_HOSTS) {
            None => self.list(ListParams::default().limit(PAGE_SIZE), &mut contents).await?,
            // List by name instead of using get, whose 404 could mean either a missing object or a missing CRD.
            Some(hosts) => {
                for host in hosts {
                    self.list(ListParams::default().fields(&format!("metadata.name={host}")), &mut contents)
                        .await?;
                }
            }
        }
        Ok(contents)
    }

    /// A wildcard answers for a name that is free, and then also for the names beside and under it.
    async fn unlisted_obstacle(&mut self, host: &Host) -> Result<Option<String>, Failure> {
        if !self.resolves(host.as_str()).await? {
            return Ok(None);
        }
        if let Some((_, parent)) = host.as_str().split_once('.')
            && self.zone.contains(parent)
            && self.resolves(&format!("{UNUSED_LABEL}.{parent}")).await?
            && self.resolves(&format!("{UNUSED_LABEL}.{host}")).await?
        {
            return Ok(None);
        }
        Ok(Some(format!(
            "DNS has an A, AAAA, CNAME or delegation for {host} that is not this hub's. Delete it, or choose another host."
        )))
    }

    /// Each change fills a batch, because only a single object can be written atomically.
    fn load(&self, _: &Change) -> usize {
        FULL_LOAD
    }

    async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
        for change in batch {
            self.store(change).await.map_err(|error| classify(&error, Fault::Rejected))?;
        }
        Ok(())
    }

    /// A DNSEndpoint's status says that external-dns has read it, not that it was published. So DNS is asked.
    async fn serves(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Failure> {
        Ok(self.spread.poll(&self.lookups, &self.zone, host, challenges).await)
    }

    /// Each hub writes to its own cluster, so two never see each other's DNSEndpoints.
    fn epoch(&self) -> Option<&epoch::Record> {
        None
    }

    async fn record_epoch(&mut self, _: u64) -> Result<(), Failure> {
        Ok(())
    }
}

fn classify(error: &kube::Error, refusal: Fault) -> Failure {
    let cause = client::explain(error);
    match client::status_code(error) {
        Some(404) => Fault::Refused
            .because("The hub's cluster has no CRD dnsendpoints.externaldns.k8s.io; install external-dns's"),
        Some(429) => Fault::Throttled.because("The hub's API server throttles requests for DNSEndpoints"),
        Some(400..500) => refusal.because(format!("The hub's API server refuses a DNSEndpoint: {cause}")),
        _ => Fault::Unavailable.because(format!("DNSEndpoints cannot be reached: {cause}")),
    }
}
