//! What the manual says that the inputs lead to. It uses none of the product's code.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};

use super::inputs::*;

/// What one Ingress is due, if its namespace owns the host.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    /// The host's label.
    pub(super) host: String,
    /// As a DNSRecord names it.
    pub(super) tenant: String,
    pub(super) key: bool,
    /// It can answer for the host: it has the key, or needs none.
    pub(super) ready: bool,
    /// Where DNS may send the host's traffic.
    pub(super) address: Option<IpAddr>,
    pub(super) priority: u8,
}

/// Each host's tenant when the fleet last settled.
pub(super) type Owners = BTreeMap<String, String>;

fn claim(slot: Slot, wish: Option<Wish>, member: Member, policies: [Option<Policy>; 2]) -> Option<Claim> {
    let wish = wish.filter(|wish| member.registered && !wish.opted_out)?;
    let matching = policies.iter().flatten().filter(|policy| policy.namespaces.contains(&slot.namespace));
    let selecting = matching.clone().filter(|policy| member.team == Some(policy.team));
    let aspects: Vec<&str> = selecting.flat_map(|policy| policy.aspects).copied().collect();
    let outside: Vec<&str> = matching.map(|policy| policy.outside).filter(|_| aspects.is_empty()).collect();
    if outside.iter().any(|outside| *outside != "Isolate") {
        return None;
    }
    let (shared, isolated) = hosts(slot);
    let (host, tenant) = if outside.is_empty() {
        (shared, slot.namespace.into())
    } else {
        (isolated, format!("{}@{}", slot.namespace, slot.cluster))
    };
    let has = |aspect: &str| aspects.is_empty() || aspects.contains(&aspect);
    let key = !wish.external_tls && has("Certificate");
    let ready = key || wish.external_tls;
    let address = wish.address.filter(|_| ready && has("Traffic") && !member.drained);
    Some(Claim { host, tenant, key, ready, address, priority: member.priority })
}

/// The labels of the fleet's host and of the cluster's own.
pub(super) fn hosts(Slot { cluster, namespace, name }: Slot) -> (String, String) {
    let hashed = |text: String| {
        format!("{name}-{namespace}-{}", HEXLOWER.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8]))
    };
    let (shared, kind) = if CHOSEN.contains(&name) || name == IN_ZONE {
        (name.into(), "chosen")
    } else {
        (hashed(format!("{namespace}\0{name}\0")), "derived")
    };
    (shared, hashed(format!("{namespace}\0{name}\0{cluster}\0{kind}\0")))
}

impl Inputs {
    /// The slot's claim under every mixture of the inputs' values. Settled inputs have one.
    pub(super) fn claims(&self, slot: Slot) -> Vec<Option<Claim>> {
        let (members, mut claims) = (self.members[slot.cluster].values(), Vec::new());
        let [first, second] = &self.policies;
        for wish in self.ingresses[&slot].values() {
            for member in members.clone() {
                for one in first.values() {
                    claims.extend(second.values().map(|other| claim(slot, *wish, *member, [*one, *other])));
                }
            }
        }
        if slot.name == IN_ZONE {
            let under = |zone: &Option<Zone>| if zone.is_some() { claims.clone() } else { vec![None] };
            return self.zone.values().flat_map(under).collect();
        }
        claims
    }

    /// Every claim that some mixture gives.
    pub(super) fn possible(&self) -> Vec<(Slot, Claim)> {
        let of = |slot: &Slot| {
            self.claims(*slot).into_iter().flatten().map(|claim| (*slot, claim)).collect::<Vec<_>>()
        };
        self.ingresses.keys().flat_map(of).collect()
    }

    /// The hosts for which one Ingress of the owner has a claim that is `good` in every mixture.
    pub(super) fn certain(&self, owners: &Owners, good: impl Fn(&Claim) -> bool) -> BTreeSet<String> {
        let unbroken = |slot: &Slot| {
            let claims: Vec<Claim> = self.claims(*slot).into_iter().collect::<Option<_>>()?;
            let Claim { host, tenant, .. } = &claims[0];
            let holds = claims.iter().all(|claim| claim.host == *host && good(claim));
            (holds && owners.get(host) == Some(tenant)).then(|| host.clone())
        };
        self.ingresses.keys().filter_map(unbroken).collect()
    }

    /// The possible claims, less those on a host that its owner never let go of. Which of two
    /// namespaces gets a free host depends on who was first, so either may.
    pub(super) fn allowed(&self, owners: &Owners) -> Vec<(Slot, Claim)> {
        let kept = self.certain(owners, |_| true);
        let mut claims = self.possible();
        claims.retain(|(_, claim)| !kept.contains(&claim.host) || owners[&claim.host] == claim.tenant);
        claims
    }

    /// A host's addresses, given the owners' claims. A ready Pod counts before a priority.
    pub(super) fn answer(&self, host: &str, owned: &[(Slot, Claim)]) -> BTreeSet<IpAddr> {
        let serving = owned.iter().filter(|(_, claim)| claim.host == host && claim.address.is_some());
        let rank = |(slot, claim): &(Slot, Claim)| {
            (self.pods[&(slot.cluster, slot.namespace)] == Pods::Ready, claim.priority)
        };
        let best = serving.clone().map(rank).max();
        serving.filter(|it| Some(rank(it)) == best).filter_map(|(_, claim)| claim.address).collect()
    }

    /// The routes that a policy shuts out, beside a rival's route for the same chosen host. One that is refused keeps its
    /// rule, which bars the cluster for the rival until someone removes it.
    pub(super) fn in_a_rivals_way(&self) -> Vec<Slot> {
        let is_wanted = |slot: &Slot| self.ingresses[slot].now.is_some_and(|wish| !wish.opted_out);
        let claims = self.possible();
        let has_claim = |slot: &Slot| claims.iter().any(|(claimant, _)| claimant == slot);
        let has_rival = |slot: &Slot| {
            claims.iter().any(|(rival, claim)| rival.cluster == slot.cluster && claim.host == slot.name)
        };
        self.ingresses
            .keys()
            .copied()
            .filter(|slot| is_wanted(slot) && !has_claim(slot) && has_rival(slot))
            .collect()
    }

    /// The revision of the FleetWebhook that a cluster is due.
    pub(super) fn webhook_in(&self, cluster: &str) -> Option<u32> {
        let (member, Webhook { team, revision }) = (self.members[cluster].now, self.webhook?);
        (member.registered && (team.is_none() || team == member.team)).then_some(revision)
    }
}
