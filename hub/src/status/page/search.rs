//! What a search of the page finds.

use fleetgate_shared::api::DNSRecord;
use http::uri::Authority;

use crate::status::{HostState, State};

/// The words that must all match. A name may be pasted as a URL, with a port, or with its final dot.
pub(super) fn words(query: &str) -> Vec<String> {
    let query = query.to_lowercase();
    let parts = query.split_whitespace().map(|word| match word.split_once("://") {
        Some((_, rest)) => rest.split(['/', '?', '#']).next().unwrap_or_default(),
        None => word,
    });
    let words = parts.flat_map(|part| part.split(['/', ','])).map(|word| {
        let with_port = word.parse::<Authority>().ok().filter(|it| it.port().is_some());
        with_port
            .as_ref()
            .map_or(word, Authority::host)
            .trim_matches(['[', ']'])
            .trim_end_matches('.')
            .to_owned()
    });
    words.filter(|word| !word.is_empty()).collect()
}

pub(super) fn matches(record: &DNSRecord, word: &str) -> bool {
    let endpoints = record.spec.endpoints.iter();
    let published = endpoints.flat_map(|endpoint| endpoint.targets.iter().chain([&endpoint.set_identifier]));
    let others = record.status.iter().flat_map(|status| {
        let probed = status.probes.iter().flat_map(|note| note.load_balancer.iter().chain([&note.address]));
        probed.chain(status.custom_hosts.iter().map(|custom| &custom.name))
    });
    let own = record.metadata.name.iter().chain([&record.spec.owner_namespace]);
    let mut texts = own.chain(published).chain(record.withheld().map(|entry| &entry.cluster)).chain(others);
    record.withheld().any(|entry| entry.reason.eq_ignore_ascii_case(word))
        || HostState::of(record).name() == word
        || texts.any(|text| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_however_it_is_pasted() {
        for pasted in ["Shop.apps.test.", "https://shop.apps.test:8443/cart?id=1", " shop.apps.test:443 "] {
            assert_eq!(words(pasted), ["shop.apps.test"], "{pasted}");
        }
        assert_eq!(
            words("shop/echo fd00:: [fd00::1]:443 fd00::1"),
            ["shop", "echo", "fd00::", "fd00::1", "fd00::1"]
        );
    }
}
