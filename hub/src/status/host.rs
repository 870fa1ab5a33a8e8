//! Where a host resolves to and why, as the planner put it on the DNSRecord.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

use fleetgate_shared::{
    api::{CertificateStatus, DNSRecord, SamenessPolicy, WorkloadCluster},
    reason::{FOREIGN_RULE, KEY_NOT_COPIED, KEY_PENDING, NOT_ADOPTED, SPLIT_HOST, TLS_NOT_SERVED},
    sameness::Place,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::{
    HUB, answer::losses::STEERING_APPLIED, candidates::flaw, certificate::Leaf, reasons, record, sameness,
};
use serde::Serialize;

use super::{CertificateState, ClientSummary, ClusterSummary, HostState, Tone, relative, shares::Shares};

pub(crate) const NO_INGRESS: &str = "NoIngress";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostSummary {
    pub(crate) host: String,
    pub(crate) owner: String,
    pub(crate) state: HostState,
    pub(crate) message: String,
    /// The clusters in the DNS answer come first.
    pub(crate) clusters: Vec<Standing>,
    /// Absent when TLS ends elsewhere.
    pub(crate) certificate: Option<CertificateSummary>,
    pub(crate) health: Option<String>,
    /// Absent with the built-in DNS server.
    pub(crate) provider: Option<String>,
    pub(crate) custom_hosts: Option<String>,
    /// What some server of the zone loses of the weights or the nearest cluster.
    pub(crate) steering: Option<String>,
    /// Set if `clusters` describes the answer for one client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client: Option<ClientSummary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Standing {
    pub(crate) cluster: String,
    pub(crate) in_answer: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) addresses: Vec<String>,
    /// Its share of the traffic, from 0 to 1. It is that of IPv4, unless the host has only IPv6.
    /// Clients that some cluster is nearest to are not counted.
    pub(crate) share: f64,
    pub(crate) shares: Shares,
    /// Whom it is nearest to, in short, if that decides the host's answers.
    pub(crate) nearest_to: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CertificateSummary {
    pub(crate) state: CertificateState,
    pub(crate) not_after: Option<Timestamp>,
    /// Why it is not issued or renewed.
    pub(crate) failure: Option<String>,
}

impl HostSummary {
    pub(crate) fn of(record: &DNSRecord, certificate: Option<CertificateSummary>) -> Self {
        let message = |kind: &str| Some(record.condition(kind)?.message.clone());
        let withheld = record
            .withheld()
            .map(|entry| Standing::out(&entry.cluster, &entry.reason, entry.message.clone()));
        Self {
            host: record.name_any(),
            owner: record.spec.owner_namespace.clone(),
            state: HostState::of(record),
            message: message(record::READY).unwrap_or_default(),
            clusters: published(record).chain(withheld).collect(),
            certificate,
            health: message(record::HEALTHY),
            provider: message(record::PROVIDER_SYNCED),
            custom_hosts: message(record::CUSTOM_HOSTS_READY),
            steering: message(STEERING_APPLIED),
            client: None,
        }
    }

    /// Takes the clusters that this client does not get out of the answer.
    pub(crate) fn narrow_to(&mut self, client: ClientSummary) {
        for standing in self.clusters.iter_mut().filter(|standing| standing.in_answer) {
            standing.shares = client.shares_of(&standing.cluster);
            standing.share = standing.shares.main();
            standing.in_answer =
                [standing.shares.ipv4, standing.shares.ipv6].into_iter().flatten().any(|it| it > 0.0);
            if !standing.in_answer {
                standing.reason = "NotNearest".into();
                standing.message = format!("another cluster is nearer to {}", client.address);
            }
        }
        self.clusters.sort_by_key(|standing| !standing.in_answer);
        self.client = Some(client);
    }

    /// Adds the clusters that the DNSRecord does not mention, each with the reason.
    pub(crate) fn add_absent<'a>(
        &mut self,
        clusters: impl Iterator<Item = &'a WorkloadCluster>,
        policies: &[impl Borrow<SamenessPolicy>],
    ) {
        let known: BTreeSet<String> = self.clusters.iter().map(|standing| standing.cluster.clone()).collect();
        let (namespace, isolated_in) = self
            .owner
            .split_once('@')
            .map_or((&*self.owner, None), |(namespace, cluster)| (namespace, Some(cluster)));
        for cluster in clusters.filter(|cluster| self.owner != HUB && !known.contains(&cluster.name_any())) {
            let (name, sameness) =
                (cluster.name_any(), sameness::of_cluster(cluster, policies.iter().map(Borrow::borrow)));
            let closed = plan::closed_to_new_hosts(cluster);
            let (reason, message) = match (isolated_in, sameness.place(namespace)) {
                (Some(own), _) if own != name => {
                    ("Policy", format!("a SamenessPolicy gives this host to {own} alone"))
                }
                (None, Place::Outside { policy, .. }) => ("Policy", plan::barred(&self.host, policy)),
                _ if closed.is_some() => ("Restricted", closed.unwrap_or_default().into()),
                _ if !cluster.is_connected() => ("Disconnected", ClusterSummary::of(cluster, 0).message),
                _ => (
                    NO_INGRESS,
                    format!("no managed route or Service in the namespace {namespace} uses the host"),
                ),
            };
            self.clusters.push(Standing::out(&name, reason, message));
        }
    }
}

fn published(record: &DNSRecord) -> impl Iterator<Item = Standing> {
    let mut clusters: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for endpoint in &record.spec.endpoints {
        clusters.entry(&endpoint.set_identifier).or_default().extend(endpoint.targets.iter().cloned());
    }
    let shares = Shares::among(&record.spec.endpoints);
    let healthy = record.condition(record::HEALTHY);
    // A cluster is left out for its endpoints only while another has some.
    let (reason, message) = match healthy.map(|healthy| healthy.reason.as_str()) {
        Some(reasons::NO_ENDPOINTS) if record.withheld().all(|it| it.reason != reasons::NO_ENDPOINTS) => {
            (reasons::NO_ENDPOINTS, "it has no ready endpoint, and stays because no other cluster can serve")
        }
        Some(reasons::ALL_FAILING) => {
            (reasons::ALL_FAILING, "it fails its probes, and stays because no address passes")
        }
        _ => ("Published", ""),
    };
    let notes = record.status.iter().flat_map(|status| &status.nearest);
    let nearest: BTreeMap<&str, &String> =
        notes.filter_map(|note| Some((note.cluster.as_str(), note.clients.as_ref()?))).collect();
    clusters.into_iter().map(move |(cluster, addresses)| Standing {
        cluster: cluster.into(),
        in_answer: true,
        reason: reason.into(),
        message: message.into(),
        addresses,
        share: shares(cluster).main(),
        shares: shares(cluster),
        nearest_to: nearest.get(cluster).map(ToString::to_string),
    })
}

impl Standing {
    fn out(cluster: &str, reason: &str, message: String) -> Self {
        Self {
            cluster: cluster.into(),
            in_answer: false,
            reason: reason.into(),
            message,
            addresses: Vec::new(),
            share: 0.0,
            shares: Shares::default(),
            nearest_to: None,
        }
    }

    pub(crate) fn detail(&self) -> String {
        let nearest = self.nearest_to.as_ref().map(|clients| format!("nearest to {clients}"));
        let parts = [self.addresses.join(", "), nearest.unwrap_or_default(), self.message.clone()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join(": ")
    }

    pub(crate) fn percent(&self) -> String {
        self.shares.in_words()
    }

    pub(crate) fn tone(&self) -> Tone {
        match self.reason.as_str() {
            "Published" => Tone::Good,
            "Unhealthy" | KEY_NOT_COPIED | reasons::ALL_FAILING | reasons::NEVER_ANSWERED => Tone::Bad,
            FOREIGN_RULE | flaw::NOT_ATTACHED | TLS_NOT_SERVED | SPLIT_HOST | reasons::NO_ENDPOINTS => {
                Tone::Bad
            }
            KEY_PENDING | NOT_ADOPTED | "NoAddress" | "Disconnected" => Tone::Warning,
            _ => Tone::Quiet,
        }
    }
}

impl CertificateSummary {
    /// cert-manager's Certificates have the same status as ours.
    pub(crate) fn of(status: Option<&CertificateStatus>, now: Timestamp) -> Self {
        let not_after = status.and_then(|status| Some(status.not_after.as_ref()?.0));
        let not_before = status.and_then(|status| Some(status.not_before.as_ref()?.0));
        let ready = status.and_then(|status| status.conditions.get(record::READY));
        let failing = ready.filter(|ready| {
            // These are the hub's and cert-manager's reasons during a first issuance.
            let is_issuing = ["Pending", "DoesNotExist"].contains(&ready.reason.as_str());
            ready.reason == "RenewalFailing" || (ready.status != "True" && !is_issuing)
        });
        Self {
            state: CertificateState::of(not_before.zip(not_after), now),
            not_after,
            failure: failing.map(|ready| ready.message.clone()),
        }
    }

    pub(crate) fn of_leaf(leaf: Option<&Leaf>, now: Timestamp) -> Self {
        let not_after = leaf.map(|leaf| leaf.not_after);
        Self {
            state: CertificateState::of(leaf.map(|leaf| (leaf.not_before, leaf.not_after)), now),
            not_after,
            failure: None,
        }
    }

    pub(crate) fn expiry(&self, now: Timestamp) -> String {
        match self.not_after {
            None => "not issued yet".into(),
            Some(_) if self.state == CertificateState::Early => "not valid yet".into(),
            Some(time) if time <= now => format!("expired {}", relative(time, now)),
            Some(time) => format!("expires {}", relative(time, now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_first_issuance_is_no_failure() {
        for (reason, is_failure) in [("Pending", false), ("DoesNotExist", false), ("Expired", true)] {
            let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "why",
                "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let status = serde_json::from_value(json!({"conditions": [ready]})).unwrap();
            let summary = CertificateSummary::of(Some(&status), Timestamp::UNIX_EPOCH);
            assert_eq!(summary.failure.is_some(), is_failure, "{reason}");
        }
    }
}
