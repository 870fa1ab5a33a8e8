//! Finds the hosts that a cluster does not or would not serve. It reads the cluster's own objects where possible, so it
//! can also predict what a newer hub will do.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use fleetgate_shared::{
    api::{DNSRecord, RouteSlice, SamenessPolicy, WorkloadCluster},
    host_naming::Host,
    kubernetes::client,
    route::{ForeignRule, Route, Split},
    scope::Scope,
    sync,
};
use kube::{Client, ResourceExt};
use plan::{custom::verified_by_host, delivery, reasons::NEVER_ANSWERED, tenant_namespace};

use super::Check;
use crate::{cli::Hub, store::profile::Profile};

pub(super) struct Hosts<'a> {
    scope: &'a Scope,
    policies: Vec<SamenessPolicy>,
    slices: Vec<RouteSlice>,
    owners: BTreeMap<String, String>,
    verified: BTreeMap<String, Vec<String>>,
    /// By cluster: the hosts for which its address has never answered a probe, while another address passes.
    never_answered: BTreeMap<String, BTreeSet<String>>,
}

impl<'a> Hosts<'a> {
    pub(super) async fn read(hub: &Hub, profile: &'a Profile) -> anyhow::Result<Self> {
        let (policies, slices, records) =
            tokio::try_join!(hub.policies(), hub.list::<RouteSlice>(), hub.list::<DNSRecord>())?;
        let mut never_answered: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for record in &records {
            for cluster in silent_clusters(record) {
                never_answered.entry(cluster.into()).or_default().insert(record.name_any());
            }
        }
        let owners =
            records.iter().map(|record| (record.name_any(), record.spec.owner_namespace.clone())).collect();
        Ok(Self {
            scope: &profile.scope,
            policies,
            slices,
            owners,
            verified: verified_by_host(&records),
            never_answered,
        })
    }

    pub(super) fn probes(&self, hub: &Hub, cluster: &WorkloadCluster) -> Option<Check> {
        let name = cluster.name_any();
        let hosts = self.never_answered.get(&name).filter(|_| cluster.spec.probes)?;
        let detail = format!(
            "it has never answered a probe, and such an address is left out while another passes. Hosts: {}",
            hosts.iter().map(String::as_str).collect::<Vec<&str>>().join(", ")
        );
        let fix = format!(
            "Check its load balancer and firewall. Port 80 alone will do for an Ingress with fleetgate.dev/tls: \
             external. If it is closed to the hub alone, set spec.probes: false: {}",
            hub.stop_probing(&name)
        );
        Some(Check::warning(format!("Probes of {name}"), detail, fix))
    }

    pub(super) async fn inspect(
        &self,
        cluster: &WorkloadCluster,
        client: &Client,
    ) -> anyhow::Result<Vec<Check>> {
        let mut scope = delivery::scope_in(cluster, self.scope, self.policies.iter());
        let inspecting = async {
            sync::complete_scope(client, &mut scope).await?;
            sync::inspect(client, &scope, &self.verified).await
        };
        let mut obstacles = inspecting.await.map_err(|error| anyhow::Error::msg(client::explain(&error)))?;
        obstacles.retain(|it| self.is_owner(&it.host, it.route.split('/').next().unwrap_or_default()));
        let found = obstacles.into_iter().map(|it| check(cluster, &it.host, it.message, it.is_blocking));
        Ok(found.chain(self.unattached(cluster)).collect())
    }

    /// Checks the cluster's last reported routes, for when the command cannot reach the cluster.
    pub(super) fn as_reported(&self, cluster: &WorkloadCluster) -> Vec<Check> {
        let name = cluster.name_any();
        let mut routes: BTreeMap<Host, Vec<&Route>> = BTreeMap::new();
        for route in self.routes_of(&name) {
            if let Some(host) = self.scope.host_of(&name, route) {
                routes.entry(host).or_default().push(route);
            }
        }
        let mut checks = Vec::new();
        for (host, routes) in routes {
            let (owners, others): (Vec<&Route>, Vec<&Route>) =
                routes.into_iter().partition(|route| self.is_owner(&host, &route.namespace));
            let owners = || owners.iter().filter(|route| !route.mention);
            let is_unwelcome = |other: &&&Route| {
                (other.mention || other.live)
                    && owners().next().is_some()
                    && !owners().any(|owner| owner.shared_with.contains(&other.namespace))
            };
            let rules: BTreeSet<ForeignRule> = (others.iter().filter(is_unwelcome))
                .map(|other| ForeignRule { namespace: other.namespace.clone(), host: host.to_string() })
                .chain(owners().flat_map(|owner| owner.foreign_rules.clone()))
                .collect();
            let verified = self.verified.get(host.as_str()).map_or(&[][..], Vec::as_slice);
            let blocks = |rule: &ForeignRule| rule.contests(&host, |name| verified.contains(name));
            checks.extend(rules.iter().map(|rule| check(cluster, &host, rule.to_string(), blocks(rule))));
            let problems = owners().filter_map(|owner| owner.tls_problem.clone());
            checks.extend(problems.map(|problem| check(cluster, &host, problem, true)));
            for (route, split) in owners().filter_map(|route| Some((route, route.split.as_ref()?))) {
                let mut chosen =
                    owners().filter(|other| (other.kind, &other.name) == (split.kind, &split.yields_to));
                if chosen.any(|chosen| Split::are_apart(&route.addresses, &chosen.addresses)) {
                    checks.push(check(cluster, &host, split.explain(route), split.has_own_paths));
                }
            }
        }
        checks.extend(self.unattached(cluster));
        checks
    }

    fn routes_of(&self, cluster: &str) -> impl Iterator<Item = &Route> {
        let slices = self.slices.iter().filter(move |slice| slice.spec.cluster == cluster);
        slices.flat_map(|slice| &slice.spec.routes).map(AsRef::as_ref)
    }

    /// The routes that no listener serves, as the cluster has last reported.
    fn unattached(&self, cluster: &WorkloadCluster) -> Vec<Check> {
        let name = cluster.name_any();
        let routes = self.routes_of(&name);
        let check = |route: &Route| {
            let (host, message) = (self.scope.host_of(&name, route)?, &route.unattached.as_ref()?.message);
            let (cause, remedy) = message.rsplit_once(". ").unwrap_or((message, "See its ManagedHost."));
            let cause =
                format!("the {} {}/{} is not served. {cause}", route.kind, route.namespace, route.name);
            Some(Check::warning(format!("Host {host} in {name}"), cause, remedy))
        };
        routes.filter_map(check).collect()
    }

    fn is_owner(&self, host: &Host, namespace: &str) -> bool {
        self.owners.get(host.as_str()).is_some_and(|owner| tenant_namespace(owner) == namespace)
    }
}

fn check(cluster: &WorkloadCluster, host: &Host, message: String, is_blocking: bool) -> Check {
    let name = format!("Host {host} in {}", cluster.name_any());
    let (cause, remedy) = message.split_once("; ").unwrap_or((&message, "see the Events of its route there"));
    if is_blocking {
        Check::failed(
            name,
            cause,
            format!("{remedy}. Until then the cluster keeps the host only as a last resort."),
        )
    } else {
        Check::warning(name, cause, format!("{remedy}."))
    }
}

/// The clusters whose address has never answered a probe while another passes, whether they are withheld or still
/// published.
fn silent_clusters(record: &DNSRecord) -> impl Iterator<Item = &str> {
    let notes = record.status.iter().flat_map(|status| &status.probes).filter(|note| note.answered);
    let answered: Vec<(IpAddr, bool)> = notes
        .filter_map(|note| Some((note.address.parse::<SocketAddr>().ok()?.ip(), note.failure.is_none())))
        .collect();
    let is_outdone = move |ip: IpAddr| {
        answered.iter().all(|(other, _)| *other != ip)
            && answered.iter().any(|(other, passes)| *passes && other.is_ipv6() == ip.is_ipv6())
    };
    let published = (record.spec.endpoints.iter())
        .filter(move |endpoint| endpoint.targets.iter().filter_map(|ip| ip.parse().ok()).any(&is_outdone));
    let withheld =
        record.withheld().filter(|entry| entry.reason == NEVER_ANSWERED).map(|entry| entry.cluster.as_str());
    published.map(|endpoint| endpoint.set_identifier.as_str()).chain(withheld)
}
