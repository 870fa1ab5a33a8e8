//! What the hub knows of the hosted zone, and a listing that is under way. A failover changes many hosts at once, and
//! is written from this knowledge: reading each of them, or the whole zone, would take too long.

use aws_sdk_route53::types::RrType;
use fleetgate_shared::{host_naming::Host, ownership::HubId};

use crate::dns::provider::{
    diff::{Change, is_owned},
    records::{Contents, Records},
};

#[derive(Default)]
pub(super) struct Mirror {
    known: Contents,
    pub(super) listing: Option<Listing>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) contents: Contents,
    /// Where the next page starts.
    pub(super) next: Position,
    pub(super) is_complete: bool,
    /// The hosts that were read or written since it began. Its own pages may be older.
    newer: Contents,
}

#[derive(Clone, Default)]
pub(super) struct Position {
    pub(super) name: Option<String>,
    pub(super) record_type: Option<RrType>,
    pub(super) identifier: Option<String>,
}

impl Mirror {
    /// Only the hub's own hosts count. Any other name may have been taken since.
    pub(super) fn owned(&self, host: &Host, hub: &HubId) -> Option<&Records> {
        self.known.get(host).filter(|records| is_owned(records, hub))
    }

    pub(super) fn note(&mut self, host: &Host, records: Records) {
        if let Some(listing) = &mut self.listing {
            listing.newer.insert(host.clone(), records.clone());
        }
        self.known.insert(host.clone(), records);
    }

    pub(super) fn written(&mut self, change: &Change) {
        let mut records = self.known.remove(&change.host).unwrap_or_default();
        records.retain(|key, _| !change.before.contains_key(key));
        records.extend(change.after.clone());
        self.note(&change.host, records);
    }

    pub(super) fn forget<'a>(&mut self, hosts: impl Iterator<Item = &'a Host>) {
        for host in hosts {
            self.known.remove(host);
        }
    }

    /// The whole zone, once the listing is complete.
    pub(super) fn finish(&mut self) -> Option<Contents> {
        let Listing { mut contents, newer, .. } = self.listing.take_if(|listing| listing.is_complete)?;
        contents.extend(newer);
        contents.retain(|_, records| !records.is_empty());
        self.known.clone_from(&contents);
        Some(contents)
    }
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::host_naming::Zone;

    use super::*;
    use crate::dns::provider::records::{Key, Set, mark};

    #[test]
    fn a_write_during_a_listing_outlasts_the_page_that_was_read_before_it() {
        let [moved, gone] = ["moved", "gone"]
            .map(|label| "zone.test".parse::<Zone>().unwrap().host(&format!("{label}.zone.test")).unwrap());
        let records =
            |ttl| Records::from([(Key::OWNER, Set { ttl, values: [mark("us")].into(), ..Set::default() })]);
        let contents = Contents::from([(moved.clone(), records(1)), (gone.clone(), records(1))]);
        let mut mirror =
            Mirror { known: contents.clone(), listing: Some(Listing { contents, ..Listing::default() }) };

        mirror.written(&Change { host: moved.clone(), before: records(1), after: records(2) });
        mirror.written(&Change { host: gone, before: records(1), after: Records::new() });
        assert_eq!(mirror.finish(), None);
        mirror.listing.as_mut().unwrap().is_complete = true;

        assert_eq!(mirror.finish(), Some([(moved.clone(), records(2))].into()));
        assert!(mirror.owned(&moved, &HubId("us".into())).is_some());
        assert!(mirror.owned(&moved, &HubId("them".into())).is_none());
    }
}
