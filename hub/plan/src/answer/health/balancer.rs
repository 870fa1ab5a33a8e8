//! Health belongs to a load balancer, and outlasts a change of the addresses that its name resolves to.
//!
//! A running process passes its own probe results on to the new addresses with [`inherited`]. A process that has just
//! started, or that gets other addresses for the name than the leader does, uses the DNSRecord's probe notes. It finds
//! them by the load balancer's [`key`] as well as by address.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use model::api::ProbeNote;

use super::{Health, Probed, Request, Target};
use crate::answer::{Candidates, Lookup, Observations};

/// Stands for all of a load balancer's addresses that have the IP family and the port of `address`.
pub(super) fn key(name: &str, address: SocketAddr) -> String {
    format!("{name}:{}/{}", address.port(), if address.is_ipv6() { "AAAA" } else { "A" })
}

/// What a note is remembered under: its address, and its load balancer if it has one.
pub fn keys_of(note: &ProbeNote) -> impl Iterator<Item = String> + use<> {
    let of_balancer =
        note.load_balancer.as_ref().and_then(|name| Some(key(name, note.address.parse().ok()?)));
    std::iter::once(note.address.clone()).chain(of_balancer)
}

/// Why each address was withdrawn, and each load balancer of which every address was.
pub(crate) fn withdrawals<'a>(notes: impl Iterator<Item = &'a ProbeNote>) -> BTreeMap<String, String> {
    let mut causes: BTreeMap<String, Option<&String>> = BTreeMap::new();
    for note in notes {
        for key in keys_of(note) {
            let cause = causes.entry(key).or_insert(note.failure.as_ref());
            *cause = cause.filter(|_| note.failure.is_some());
        }
    }
    causes.into_iter().filter_map(|(key, cause)| Some((key, cause?.clone()))).collect()
}

/// The name among `targets` that `ip` comes from. While a name is unresolved, its last published addresses stand in.
pub(super) fn name_of<'a>(ip: IpAddr, targets: &'a [String], observed: &dyn Observations) -> Option<&'a str> {
    let mut unresolved = None;
    for target in targets {
        match (target.parse::<IpAddr>(), observed.lookup(target)) {
            (Ok(literal), _) if literal.to_canonical() == ip => return None,
            (Ok(_), _) => {}
            (Err(_), Lookup::Answered(found)) if found.contains(&ip) => return Some(target),
            (Err(_), Lookup::Answered(_)) => {}
            (Err(_), _) => unresolved = unresolved.or(Some(target.as_str())),
        }
    }
    unresolved
}

/// Why the load balancer was withdrawn, if that was at other addresses than any that it has now.
pub(super) fn withdrawal<'a>(
    name: &str,
    address: SocketAddr,
    candidates: &'a Candidates,
    observed: &dyn Observations,
) -> Option<&'a String> {
    let cause = candidates.last_withdrawn.get(&key(name, address))?;
    let Lookup::Answered(found) = observed.lookup(name) else { return None };
    let mut present = found.iter().filter(|ip| ip.is_ipv6() == address.is_ipv6());
    let is_noted = |ip: &IpAddr| {
        candidates.last_withdrawn.contains_key(&SocketAddr::new(*ip, address.port()).to_string())
    };
    (!present.any(is_noted)).then_some(cause)
}

/// What the probes of a load balancer's `new` address start from, given the probes of its `former` addresses.
pub fn inherited<'a>(
    new: IpAddr,
    former: impl Iterator<Item = (&'a Target, &'a Probed)>,
) -> Vec<(Target, Probed)> {
    let mut alike: BTreeMap<(u16, &Option<Request>, bool), Vec<&Probed>> = BTreeMap::new();
    for (target, probed) in former.filter(|(target, _)| target.address.is_ipv6() == new.is_ipv6()) {
        alike.entry((target.address.port(), &target.request, target.silent)).or_default().push(probed);
    }
    let heir = |((port, request, silent), all): ((u16, &Option<Request>, bool), Vec<&Probed>)| {
        let has_answered = all.iter().any(|it| it.health.has_answered() || it.health == Health::Moved);
        let causes = all.iter().map(|it| match &it.health {
            Health::Down { cause, .. } => Some(cause),
            _ => None,
        });
        let health = match causes.min().flatten() {
            Some(cause) => Health::Down { cause: cause.clone(), has_answered },
            None if has_answered => Health::Moved,
            None => Health::Untried,
        };
        let target = Target { address: SocketAddr::new(new, port), request: request.clone(), silent };
        (target, Probed { health, has_reacted: all.iter().any(|it| it.has_reacted) })
    };
    alike.into_iter().map(heir).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn down(has_answered: bool) -> Health {
        Health::Down { cause: "refused".into(), has_answered }
    }

    fn heir(former: &[(&str, Health)]) -> Option<Health> {
        let former = former.iter().map(|(address, health)| {
            let target = Target::new(address.parse().unwrap(), None);
            (target, Probed { health: health.clone(), has_reacted: true })
        });
        let former: BTreeMap<Target, Probed> = former.collect();
        let (target, probed) = inherited([127, 0, 0, 9].into(), former.iter()).pop()?;
        assert!(target.address.to_string() == "127.0.0.9:443" && probed.has_reacted);
        Some(probed.health)
    }

    #[test]
    fn a_new_address_starts_down_only_if_all_of_its_family_were() {
        const A: &str = "127.0.0.1:443";
        const B: &str = "127.0.0.2:443";
        assert_eq!(heir(&[(A, down(true)), (B, down(false))]), Some(down(true)));
        assert_eq!(heir(&[(A, down(false))]), Some(down(false)));
        assert_eq!(heir(&[(A, down(true)), (B, Health::Up)]), Some(Health::Moved));
        assert_eq!(heir(&[(A, Health::Moved)]), Some(Health::Moved));
        assert_eq!(heir(&[(A, Health::Untried)]), Some(Health::Untried));
        assert_eq!(heir(&[("[::1]:443", down(true))]), None);
    }

    #[test]
    fn a_load_balancer_counts_as_withdrawn_only_with_every_address() {
        let note = |address: &str, name: &str, fails: bool| ProbeNote {
            address: address.into(),
            load_balancer: Some(name.into()),
            answered: true,
            reacted: false,
            failure: fails.then(|| "refused".into()),
        };
        let notes = [
            note("127.0.0.1:443", "half.test", true),
            note("127.0.0.2:443", "half.test", false),
            note("127.0.0.3:443", "whole.test", true),
        ];
        let keys: Vec<String> = withdrawals(notes.iter()).into_keys().collect();
        assert_eq!(keys, ["127.0.0.1:443", "127.0.0.3:443", "whole.test:443/A"]);
    }
}
