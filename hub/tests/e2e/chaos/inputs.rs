//! What users and operators have asked for.
//!
//! Each part of the fleet learns of each input in its own time. So an input keeps every value that it
//! may have had since the fleet last settled, and the invariants allow any mixture of those.

use std::{collections::BTreeMap, net::IpAddr};

pub(super) const AGENTS_CLUSTER: &str = "east";
pub(super) const CLUSTERS: [&str; 3] = [AGENTS_CLUSTER, "west", "home"];
/// Policies and chosen hosts are for these.
pub(super) const RIVALS: [&str; 2] = ["shop", "blog"];
pub(super) const BYSTANDER: &str = "wiki";
/// An Ingress of such a name chooses it as its host.
pub(super) const CHOSEN: [&str; 2] = ["www", CONTESTED];
/// Each rival has this Ingress in one cluster only, so the host often falls free and changes hands.
pub(super) const CONTESTED: &str = "api";
/// Only its address changes, as the last input of a round.
pub(super) const MARKER: &str = "marker";
/// The bystander's Ingress of this name chooses it as its host in the ManagedZone.
pub(super) const IN_ZONE: &str = "news";
/// These slots hold an HTTPRoute in place of an Ingress. So the kinds share hosts, and compete for them.
pub(super) const HTTP_ROUTE_SLOTS: [Slot; 4] = [
    Slot { cluster: "east", namespace: "shop", name: "echo" },
    Slot { cluster: "east", namespace: "blog", name: "www" },
    Slot { cluster: "west", namespace: "shop", name: "echo" },
    Slot { cluster: "west", namespace: "blog", name: CONTESTED },
];

#[derive(Clone, Debug, Default)]
pub(super) struct Input<T> {
    pub(super) now: T,
    others: Vec<T>,
}

impl<T: Clone> Input<T> {
    /// Before a write, whose outcome may never be known.
    pub(super) fn may_become(&mut self, value: T) {
        self.others.push(value);
    }

    pub(super) fn set(&mut self, value: T) {
        self.others.push(std::mem::replace(&mut self.now, value));
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.others.iter().chain([&self.now])
    }
}

/// Where an Ingress or an HTTPRoute can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) cluster: &'static str,
    pub(super) namespace: &'static str,
    pub(super) name: &'static str,
}

impl Slot {
    pub(super) fn is_http_route(self) -> bool {
        HTTP_ROUTE_SLOTS.contains(&self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Wish {
    pub(super) opted_out: bool,
    pub(super) external_tls: bool,
    pub(super) address: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Member {
    pub(super) registered: bool,
    pub(super) team: Option<&'static str>,
    pub(super) drained: bool,
    pub(super) priority: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) namespaces: &'static [&'static str],
    pub(super) team: &'static str,
    pub(super) aspects: &'static [&'static str],
    pub(super) outside: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pods {
    Ready,
    NotReady,
    NoService,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Webhook {
    /// Without one it selects every cluster.
    pub(super) team: Option<&'static str>,
    /// It rejects the ConfigMaps that have this as a label.
    pub(super) revision: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Zone {
    pub(super) issuer: &'static str,
    pub(super) ttl: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Inputs {
    pub(super) ingresses: BTreeMap<Slot, Input<Option<Wish>>>,
    pub(super) members: BTreeMap<&'static str, Input<Member>>,
    pub(super) policies: [Input<Option<Policy>>; 2],
    pub(super) zone: Input<Option<Zone>>,
    /// By cluster and namespace. No invariant depends on these or on the webhook, so they keep no earlier values.
    pub(super) pods: BTreeMap<(&'static str, &'static str), Pods>,
    pub(super) webhook: Option<Webhook>,
}

impl Inputs {
    pub(super) fn new() -> Self {
        let rivals = RIVALS.into_iter().flat_map(|namespace| [(namespace, "echo"), (namespace, CHOSEN[0])]);
        let everywhere = rivals.chain([(BYSTANDER, "echo"), (BYSTANDER, MARKER), (BYSTANDER, IN_ZONE)]);
        let contested = CLUSTERS.into_iter().zip(RIVALS);
        let slots = everywhere
            .flat_map(|(namespace, name)| CLUSTERS.map(|cluster| Slot { cluster, namespace, name }))
            .chain(contested.map(|(cluster, namespace)| Slot { cluster, namespace, name: CONTESTED }));
        Self {
            ingresses: slots.map(|slot| (slot, Input::default())).collect(),
            members: CLUSTERS.map(|cluster| (cluster, Input::default())).into(),
            policies: Default::default(),
            zone: Input::default(),
            pods: BTreeMap::new(),
            webhook: None,
        }
    }

    /// With the present values alone.
    pub(super) fn settled(&self) -> Self {
        let mut settled = self.clone();
        settled.ingresses.values_mut().for_each(|input| input.others.clear());
        settled.members.values_mut().for_each(|input| input.others.clear());
        settled.policies.iter_mut().for_each(|input| input.others.clear());
        settled.zone.others.clear();
        settled
    }

    pub(super) fn ingress(&mut self, slot: Slot) -> &mut Input<Option<Wish>> {
        self.ingresses.get_mut(&slot).unwrap()
    }

    pub(super) fn member(&mut self, cluster: &str) -> &mut Input<Member> {
        self.members.get_mut(cluster).unwrap()
    }
}
