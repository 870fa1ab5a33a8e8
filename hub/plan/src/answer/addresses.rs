//! The addresses at which one cluster serves a host.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Answer, Observations};

/// The result of resolving a load balancer's host name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lookup {
    #[default]
    Untried,
    /// It has not resolved since this process started.
    Failed,
    /// The last answer, however old. It is empty if the name no longer exists.
    Answered(BTreeSet<IpAddr>),
}

pub(super) fn resolve(
    targets: &[String],
    last_published: Option<&BTreeSet<IpAddr>>,
    observed: &dyn Observations,
    answer: &mut Answer,
) -> BTreeSet<IpAddr> {
    let (mut addresses, mut untried, mut failed) = (BTreeSet::new(), false, false);
    for target in targets {
        if let Ok(address) = target.parse::<IpAddr>() {
            addresses.insert(address.to_canonical());
            continue;
        }
        answer.names.insert(target.clone());
        match observed.lookup(target) {
            Lookup::Untried => untried = true,
            Lookup::Failed => failed = true,
            Lookup::Answered(found) => addresses.extend(found.iter().map(IpAddr::to_canonical)),
        }
    }
    if untried || (failed && addresses.is_empty()) {
        addresses.extend(last_published.into_iter().flatten());
    }
    addresses.retain(is_publishable);
    addresses
}

fn is_publishable(address: &IpAddr) -> bool {
    let local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(local || address.is_unspecified() || address.is_multicast())
}
