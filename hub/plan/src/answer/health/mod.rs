//! What the probes of a host's addresses mean for its answer.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use model::{api::ProbeNote, host_naming::Host, route::HealthCheck};
use serde::{Deserialize, Serialize};

use super::{Answer, Candidates, Observations, Standing};

pub mod balancer;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub address: SocketAddr,
    /// `None` for a TCP probe, which all hosts at the address share.
    pub request: Option<Request>,
    /// As in [`HealthCheck::silent`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silent: bool,
}

impl Target {
    pub fn new(address: SocketAddr, request: Option<Request>) -> Self {
        Self { address, request, silent: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Request {
    pub host: Host,
    pub path: String,
    pub plain: bool,
}

/// The verdict of this process's probes of one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Health {
    /// Too few results to say.
    #[default]
    Untried,
    /// Too few results to say, but the load balancer answered at the addresses that it had before.
    Moved,
    /// The target has answered, but not yet often enough to end a withdrawal from before this process started.
    Rising,
    Up,
    Down {
        cause: String,
        has_answered: bool,
    },
}

impl Health {
    pub fn is_untried(&self) -> bool {
        matches!(self, Self::Untried | Self::Moved)
    }

    pub(super) fn has_answered(&self) -> bool {
        matches!(self, Self::Rising | Self::Up | Self::Down { has_answered: true, .. })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probed {
    pub health: Health,
    /// The server is known to respond to probes, beyond accepting the connection.
    pub has_reacted: bool,
}

pub static UNPROBED: Probed = Probed { health: Health::Untried, has_reacted: false };

/// What earlier probes learnt of an address and port, as stored in a [`ProbeNote`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    pub answered: bool,
    pub reacted: bool,
}

/// Notes the targets and their results in `answer`. Returns the addresses that do not fail, and those of
/// them that have never answered. `addresses` are those of the cluster's `targets`.
pub(super) fn not_failing(
    candidates: &Candidates,
    observed: &dyn Observations,
    targets: &[String],
    addresses: &BTreeSet<IpAddr>,
    check: &HealthCheck,
    answer: &mut Answer,
) -> (BTreeSet<IpAddr>, Vec<SocketAddr>) {
    let (mut remaining, mut never_answered) = (BTreeSet::new(), Vec::new());
    for ip in addresses {
        let (mut address, mut plain) = (SocketAddr::new(*ip, check.port), check.plain);
        let first = Target::new(address, None);
        if check.or_port_80 && !has_answered(observed, &first) {
            answer.targets.push(first);
            (address, plain) = (SocketAddr::new(*ip, 80), true);
        }
        let tcp = Target { address, request: None, silent: check.silent };
        let request = check.path.clone().map(|path| Request { host: candidates.host.clone(), path, plain });
        let http = request.map(|request| Target::new(address, Some(request)));
        let name = balancer::name_of(*ip, targets, observed);
        let note = judge(candidates, observed, name, &tcp, http.as_ref());
        let unproven = http.as_ref().is_some_and(|http| observed.probed(http).health.is_untried())
            && !candidates.last_published.values().any(|published| published.contains(ip));
        if note.failure.is_none() && !unproven {
            remaining.insert(*ip);
            never_answered.extend((!note.answered).then(|| SocketAddr::new(*ip, check.port)));
        }
        answer.targets.extend([tcp].into_iter().chain(http));
        if note.answered || note.failure.is_some() {
            answer.probes.insert(address, Box::new(note));
        }
    }
    (remaining, never_answered)
}

fn has_answered(observed: &dyn Observations, tcp: &Target) -> bool {
    observed.memory(&tcp.address.to_string()).answered || observed.probed(tcp).health.has_answered()
}

fn judge(
    candidates: &Candidates,
    observed: &dyn Observations,
    name: Option<&str>,
    tcp: &Target,
    http: Option<&Target>,
) -> ProbeNote {
    let address = tcp.address.to_string();
    let inherited = name.and_then(|name| balancer::withdrawal(name, tcp.address, candidates, observed));
    let failure = |target: &Target| match &observed.probed(target).health {
        Health::Up => None,
        Health::Down { cause, .. } => Some(cause.clone()),
        Health::Untried | Health::Moved | Health::Rising => {
            candidates.last_withdrawn.get(&address).or(inherited).cloned()
        }
    };
    let memory = name.map(|name| observed.memory(&balancer::key(name, tcp.address))).unwrap_or_default();
    let answered = has_answered(observed, tcp) || (inherited.is_some() && memory.answered);
    let reacted =
        answered && (observed.probed(tcp).has_reacted || observed.memory(&address).reacted || memory.reacted);
    // A TCP probe withdraws an address only if it has answered before. One that never has may just be
    // firewalled from the hub.
    let failure = failure(tcp).filter(|_| answered).or_else(|| failure(http?));
    ProbeNote { address, load_balancer: name.map(Into::into), answered, reacted, failure }
}

/// Whether the HTTP probe has no result yet at any of these addresses.
pub(super) fn awaits_http(
    targets: &[Target],
    addresses: &BTreeSet<IpAddr>,
    observed: &dyn Observations,
) -> bool {
    let own = targets.iter().filter(|it| it.request.is_some() && addresses.contains(&it.address.ip()));
    own.map(|target| observed.probed(target).health.is_untried()).min().unwrap_or(false)
}

/// If no cluster is left, publishes the unhealthy ones. A doubtful answer is better than none, and it may be
/// the hub's own network that is down.
pub(super) fn fail_open(answer: &mut Answer) {
    if answer.published().next().is_some() {
        return;
    }
    for (_, standing) in &mut answer.standings {
        if let Standing::Unhealthy { addresses, weight } = standing {
            *standing = Standing::Published { addresses: std::mem::take(addresses), weight: *weight };
            answer.failing_open = true;
        }
    }
}
