//! One-off calls to a provider, outside the publishing loop. They clean up after a change of `--zone`, or after a zone
//! has moved to another provider.

use std::collections::BTreeSet;

use fleetgate_shared::{host_naming::Host, ownership::HubId};

use super::{
    Failure, Provider, Wanted,
    diff::{Change, Verdict, diff},
    pack,
    records::{Key, Records, Set, mark},
};

/// High enough for the minimum TTL of every DNS service.
const MARK_TTL: u32 = 600;

#[derive(Clone, Copy)]
pub(super) enum Call<'a> {
    List,
    /// Writes the ownership record of a name that has no records.
    Mark(&'a Host),
    Remove(&'a BTreeSet<Host>),
    /// Deletes the zone's health checks that no record at this provider uses.
    RemoveChecks,
}

/// What the hub had at the provider before a call.
pub(super) struct Found {
    pub(super) hosts: BTreeSet<Host>,
    pub(super) has_unused_checks: bool,
}

/// The epoch record is never removed, since an earlier hub would otherwise publish the zone again.
pub(super) async fn perform(
    mut provider: impl Provider,
    hub: &HubId,
    epoch: u64,
    call: Call<'_>,
) -> Result<Found, Failure> {
    let contents = provider.read(None).await?;
    provider.epoch().map(|record| record.admits(epoch)).transpose()?;
    let mut changes = Vec::new();
    for (host, records) in &contents {
        if let Verdict::Write(removal) = diff(host, hub, records, &Records::new()) {
            changes.push(removal);
        }
    }
    let mut found =
        Found { hosts: changes.iter().map(|it| it.host.clone()).collect(), has_unused_checks: false };
    changes.retain(|change| matches!(call, Call::Remove(hosts) if hosts.contains(&change.host)));
    if let Call::Mark(host) = call {
        let owner = Set { ttl: MARK_TTL, values: [mark(&hub.0)].into(), ..Set::default() };
        let mut wanted = Wanted::from([(host.clone(), Ok([(Key::OWNER, owner)].into()))]);
        provider.adjust(&mut wanted).await?;
        for (host, after) in wanted {
            changes.push(Change { host, before: Records::new(), after: after? });
        }
    }
    let batches = pack(&changes, |change| provider.load(change));
    for batch in batches {
        provider.write(batch).await?;
    }
    if matches!(call, Call::RemoveChecks) {
        while provider.tend_checks(&BTreeSet::new()).await.transpose()?.is_some() {
            found.has_unused_checks = true;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::host_naming::Zone;

    use super::*;
    use crate::dns::provider::{
        epoch,
        records::{Contents, Weights},
    };

    /// Notes the TTLs that are written.
    struct Adjusting<'a>(&'a mut Vec<u32>);

    impl Provider for Adjusting<'_> {
        fn weights(&self) -> Weights {
            Weights::None
        }

        async fn read(&mut self, _: Option<&[Host]>) -> Result<Contents, Failure> {
            Ok(Contents::new())
        }

        async fn adjust(&mut self, wanted: &mut Wanted) -> Result<(), Failure> {
            wanted.values_mut().flatten().flat_map(Records::values_mut).for_each(|set| set.ttl = 7);
            Ok(())
        }

        fn load(&self, _: &Change) -> usize {
            1
        }

        async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
            self.0.extend(batch.iter().flat_map(Change::added).map(|(_, set)| set.ttl));
            Ok(())
        }

        async fn serves(&mut self, _: &Host, _: &BTreeSet<String>) -> Result<BTreeSet<String>, Failure> {
            Ok(BTreeSet::new())
        }

        fn epoch(&self) -> Option<&epoch::Record> {
            None
        }

        async fn record_epoch(&mut self, _: u64) -> Result<(), Failure> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_test_record_is_written_as_the_provider_adjusts_it() {
        let host = "zone.test".parse::<Zone>().unwrap().host("test.zone.test").unwrap();
        let mut written = Vec::new();
        perform(Adjusting(&mut written), &HubId("us".into()), 0, Call::Mark(&host)).await.unwrap();
        assert_eq!(written, [7]);
    }
}
