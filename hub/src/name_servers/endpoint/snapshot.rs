//! The index as name servers get it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use fleetgate_shared::{api::Clients, host_naming::Host, trust::Delivered, webhook::Kind};
use kube::ResourceExt;
use plan::{HUB, Plan, answer::Observations, delivery::WebhookConfig, recovery::Progress};

use crate::{
    dns::{apex::ZoneSettings, apexes::OtherZone},
    name_servers::protocol::{
        Call, Digested, Entry, Head, Offer, PARTS, PackedEntry, Part, Update, digest_of, part_of,
    },
    store::{identity::Identity, index::Index, webhook_config},
};

/// Remembers the last snapshot, so that only the hosts that have been planned since are hashed again.
#[derive(Default)]
pub(super) struct Snapshots {
    hosts: HashMap<Host, Hashed>,
    parts: BTreeMap<u8, Arc<Digested<Part>>>,
}

struct Hashed {
    plan: Weak<Plan>,
    part: u8,
    entry: HashedEntry,
}

/// An entry with its [`Entry::digests`].
type HashedEntry = (Arc<PackedEntry>, [String; 2]);

pub(super) struct Snapshot {
    offer: Offer,
    head: Digested<Head>,
    parts: BTreeMap<u8, Arc<Digested<Part>>>,
}

impl Snapshots {
    pub(super) fn take(&mut self, index: &Index, identity: &Identity, zone: ZoneSettings) -> Snapshot {
        // Read before the plans, so that no cluster counts as reported while the plans lack its report.
        let head = Head {
            zone,
            zones: OtherZone::all_of(&index.zones()),
            cas: cas(index),
            clusters: progress(index, identity),
            clients: clients(index),
        };
        let mut is_stale = [self.parts.is_empty(); PARTS as usize];
        let recency = index.with_plans(|plans, observed, recency| {
            let mut former = std::mem::take(&mut self.hosts);
            for (host, plan) in plans {
                let known = former.remove(&host);
                let (part, current) = match known {
                    Some(known) if known.plan.as_ptr() == Arc::as_ptr(&plan) => {
                        (known.part, Some(known.entry))
                    }
                    known => {
                        let part = known.map_or_else(|| part_of(&host), |known| known.part);
                        is_stale[usize::from(part)] = true;
                        (part, entry(&plan, observed))
                    }
                };
                self.hosts
                    .extend(current.map(|entry| (host, Hashed { plan: Arc::downgrade(&plan), part, entry })));
            }
            former.values().for_each(|gone| is_stale[usize::from(gone.part)] = true);
            recency.clone()
        });
        self.rebuild(&is_stale);
        Snapshot {
            offer: Offer { hub: identity.id.clone(), epoch: identity.epoch.clone(), recency },
            head: Digested { digest: digest_of(&head), content: head },
            parts: self.parts.clone(),
        }
    }

    fn rebuild(&mut self, is_stale: &[bool]) {
        let stale = (0..PARTS).filter(|part| is_stale[usize::from(*part)]);
        let mut members: BTreeMap<u8, BTreeMap<&Host, &HashedEntry>> =
            stale.map(|part| (part, BTreeMap::new())).collect();
        for (host, hashed) in &self.hosts {
            members.entry(hashed.part).and_modify(|part| _ = part.insert(host, &hashed.entry));
        }
        for (part, entries) in members {
            let half =
                |half: usize| digest_of(&Vec::from_iter(entries.values().map(|(_, digests)| &digests[half])));
            let digest = format!("{}.{}", half(0), half(1));
            let content = entries.into_iter().map(|(host, (entry, _))| (host.clone(), Arc::clone(entry)));
            self.parts.insert(part, Arc::new(Digested { digest, content: content.collect() }));
        }
    }
}

impl Snapshot {
    /// `None` if the caller has all of it. Unless `is_exact`, it is also `None` if only this replica's own look-ups differ.
    pub(super) fn update_for(self, call: &Call, is_exact: bool) -> Option<Update> {
        let Self { offer, head, mut parts } = self;
        let is_new_epoch = call.origin.as_ref().is_none_or(|origin| origin.precedes(&offer));
        parts.retain(|number, part| call.parts.get(number) != Some(&part.digest));
        let head = (is_new_epoch || call.head.as_ref() != Some(&head.digest)).then_some(head);
        // The half of a digest before the dot covers what all replicas agree on.
        let agreed = |digest: &str| digest.split('.').next().map(str::to_owned);
        let mut differences = parts.iter().map(|(number, part)| (call.parts.get(number), &part.digest));
        let counts =
            differences.any(|(known, digest)| is_exact || known.and_then(|it| agreed(it)) != agreed(digest));
        (head.is_some() || counts).then_some(Update { offer, head, parts })
    }
}

fn entry(plan: &Plan, observed: &dyn Observations) -> Option<HashedEntry> {
    let addresses = plan.answer.targets.iter().map(|target| target.address);
    let mut candidates = Arc::clone(plan.candidates.as_ref()?);
    if candidates.clusters.values().any(|candidate| candidate.clients.is_some()) {
        Arc::make_mut(&mut candidates)
            .clusters
            .iter_mut()
            .for_each(|(_, candidate)| candidate.clients = None);
    }
    let entry = Entry {
        candidates,
        challenges: plan.challenges.clone(),
        lookups: plan.answer.names.iter().map(|name| (name.clone(), observed.lookup(name).clone())).collect(),
        reacted: addresses.filter(|address| observed.memory(&address.to_string()).reacted).collect(),
    };
    let digests = entry.digests();
    Some((Arc::new(PackedEntry::of(entry)?), digests))
}

fn cas(index: &Index) -> Option<Delivered> {
    let WebhookConfig::Configurations(all) = webhook_config::read(&*index.webhook_config_map()?)? else {
        return None;
    };
    let mutating = all.iter().find(|configuration| configuration.kind == Kind::Mutating)?;
    Some(Delivered::read(&serde_json::from_value(mutating.manifest()).ok()?))
}

fn clients(index: &Index) -> BTreeMap<String, Arc<Clients>> {
    let listed =
        index.clusters().into_iter().filter_map(|it| Some((it.name_any(), it.spec.clients.clone()?)));
    listed.filter(|(_, clients)| !clients.is_empty()).collect()
}

fn progress(index: &Index, identity: &Identity) -> BTreeMap<String, Progress> {
    if identity.epoch.is_none() {
        return BTreeMap::new();
    }
    let clusters = index.clusters().into_iter().map(|cluster| (cluster.name_any(), Progress::of(&cluster)));
    clusters.chain([(HUB.to_owned(), Progress::Reported)]).collect()
}
