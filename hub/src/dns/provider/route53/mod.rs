//! Amazon Route 53.

mod api;
mod health_checks;
mod mirror;
mod order;
pub mod sets;

use std::{
    collections::{BTreeSet, HashMap},
    error::Error,
    time::Duration,
};

use aws_sdk_route53::{
    config::{Config, Credentials, http::HttpResponse, retry::RetryConfig},
    error::{BuildError, ProvideErrorMetadata, SdkError},
    types::{ChangeBatch, ChangeStatus, ResourceRecordSet, RrType},
};
use fleetgate_shared::{
    host_naming::{Host, Zone},
    ownership::HubId,
};
use plan::answer::health::Target;
use tokio::time::Instant;

use self::{
    api::Api,
    health_checks::HealthChecks,
    mirror::{Mirror, Position},
    order::{Stretch, may_precede_records_of},
};
use super::{
    Failure, Fault, Provider,
    checks::CheckState,
    diff::Change,
    epoch,
    records::{Contents, Key, Records, Weights, ancestors},
};
use crate::store::{ancestors::suffixes, writer::Gate};

/// Up to this many hosts are read one by one. For more, the mirror or a listing of the zone is quicker.
const FEW_HOSTS: usize = 3;
/// The page size for listing one host. It fits the host's 100 weighted records, and few of other hosts'.
const SHORT_PAGE: i32 = 110;
/// The most that Route 53 lists at once.
const FULL_PAGE: i32 = 300;
/// How long Route 53 generally takes to spread a change.
const SPREAD: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Options {
    pub(super) zone_id: Option<String>,
    pub(super) health_checks: bool,
    /// Without them, the hub's own AWS identity is used.
    pub(super) keys: Option<Credentials>,
}

pub(super) fn keys(id: &str, secret: &str) -> Credentials {
    Credentials::new(id, secret, None, None, "Secret")
}

pub(super) struct Route53 {
    api: Api,
    zone: Zone,
    hub: HubId,
    mirror: Mirror,
    options: Options,
    discovered_id: Option<String>,
    spreading: HashMap<Host, Spreading>,
    epoch: epoch::Record,
    checks: HealthChecks,
}

/// How to tell that a host's challenges have reached every name server.
enum Spreading {
    Change(String),
    /// Wait until this time. There is no change id to poll, because an earlier leader wrote the challenges or the
    /// response was lost.
    Until(Instant),
}

impl Route53 {
    pub(super) async fn new(zone: Zone, hub: &HubId, options: Options, gate: Gate) -> Self {
        Self {
            api: Api::new(gate, options.keys.clone()).await,
            hub: hub.clone(),
            mirror: Mirror::default(),
            epoch: epoch::Record::of(&zone, hub),
            checks: HealthChecks::new(&zone, hub, options.health_checks),
            zone,
            options,
            discovered_id: None,
            spreading: HashMap::new(),
        }
    }

    async fn call<T, E: ProvideErrorMetadata + Error + 'static>(
        &mut self,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Failure> {
        let outcome = self.api.call(request).await;
        // A throttled listing goes on, or a large zone might never be read. After an outage its pages would be too old,
        // and a write that got no answer may have been made behind them.
        self.mirror.listing.take_if(|_| outcome.as_ref().is_err_and(|it| it.fault == Fault::Unavailable));
        // The hosted zone may have been recreated under another id, so look it up again.
        if self.api.last_code.as_deref() == Some("NoSuchHostedZone") {
            (self.discovered_id, self.mirror) = (None, Mirror::default());
        }
        outcome
    }

    async fn zone_id(&mut self) -> Result<String, Failure> {
        if let Some(id) = self.options.zone_id.as_ref().or(self.discovered_id.as_ref()) {
            return Ok(id.clone());
        }
        let zone = self.zone.clone();
        for name in suffixes(zone.as_str()) {
            // `dns_name` is where the list starts, not a filter, so other zones may follow.
            let request = self.api.client.list_hosted_zones_by_name().dns_name(name).max_items(2);
            let listed = self.call(request.send()).await.map_err(Failure::of_every_host)?;
            let mut named =
                listed.hosted_zones().iter().filter(|zone| zone.name().trim_end_matches('.') == name);
            match (named.next(), named.next()) {
                (None, _) => {}
                (Some(only), None) => return Ok(self.discovered_id.insert(only.id().into()).clone()),
                _ => {
                    let message = format!(
                        "Route 53 has several hosted zones named {name}; set --route53-zone-id, or a ManagedZone's zoneId"
                    );
                    return Err(Fault::Refused.because(message));
                }
            }
        }
        Err(Fault::Refused
            .because(format!("Route 53 has no hosted zone for {zone} in this account; create one")))
    }

    /// The record sets from `start` on, and where the next page starts if there is one.
    async fn page(
        &mut self,
        start: Position,
        size: Option<i32>,
    ) -> Result<(Vec<ResourceRecordSet>, Option<Position>), Failure> {
        let id = self.zone_id().await?;
        let request = (self.api.client.list_resource_record_sets().hosted_zone_id(id).set_max_items(size))
            .set_start_record_name(start.name)
            .set_start_record_type(start.record_type)
            .set_start_record_identifier(start.identifier);
        let page = self.call(request.send()).await.map_err(Failure::of_every_host)?;
        let next = Position {
            name: page.next_record_name,
            record_type: page.next_record_type,
            identifier: page.next_record_identifier,
        };
        Ok((page.resource_record_sets, page.is_truncated.then_some(next)))
    }

    /// Lists from the host on, at least to the end of its records. The mirror learns of the neighbours too.
    async fn read_from(&mut self, host: &Host, size: i32) -> Result<(Records, Stretch), Failure> {
        let (mut contents, mut stretch) = (Contents::new(), Stretch { first: host.clone(), next: None });
        let mut start = Some(Position { name: Some(format!("{host}.")), ..Position::default() });
        while let Some(position) = start {
            let (listed, next) = self.page(position, Some(size)).await?;
            listed.iter().for_each(|set| sets::file(&self.zone, set, &mut contents));
            stretch.next = next.as_ref().map(|next| next.name.clone().unwrap_or_default());
            start = next.filter(|_| stretch.next.as_ref().is_some_and(|it| may_precede_records_of(host, it)));
        }
        let records = contents.remove(host).unwrap_or_default();
        self.mirror.note(host, records.clone());
        for (neighbour, records) in contents.into_iter().filter(|(it, _)| stretch.covers(it)) {
            self.mirror.note(&neighbour, records);
        }
        Ok((records, stretch))
    }

    async fn read_hosts(&mut self, hosts: &[Host]) -> Result<Contents, Failure> {
        let mut contents = Contents::new();
        for host in hosts {
            let records = match self.mirror.owned(host, &self.hub).filter(|_| hosts.len() > FEW_HOSTS) {
                Some(known) => known.clone(),
                None => self.read_from(host, SHORT_PAGE).await?.0,
            };
            contents.insert(host.clone(), records);
            if self.mirror.owned(host, &self.hub).is_none() {
                // One of them may be delegated.
                for name in ancestors(&self.zone, host) {
                    let (records, _) = self.read_from(&name, SHORT_PAGE).await?;
                    contents.insert(name, records);
                }
            }
        }
        Ok(contents)
    }

    async fn read_zone(&mut self) -> Result<Contents, Failure> {
        loop {
            if let Some(contents) = self.mirror.finish() {
                return Ok(contents);
            }
            self.list_page().await?;
        }
    }

    async fn read_epoch(&mut self) -> Result<(), Failure> {
        let name = Some(format!("{}.", self.epoch.name));
        let (listed, _) =
            self.page(Position { name, record_type: Some(RrType::Txt), identifier: None }, Some(1)).await?;
        let found = listed.iter().find(|set| *set.r#type() == RrType::Txt && self.epoch.is_at(set.name()));
        self.epoch.found = found.map(sets::read);
        Ok(())
    }

    /// Returns the change's id.
    async fn change(&mut self, batch: Result<ChangeBatch, BuildError>) -> Result<Option<String>, Failure> {
        let batch = batch.map_err(|error| Fault::Rejected.because(error.to_string()))?;
        let id = self.zone_id().await?;
        let request = self.api.client.change_resource_record_sets().hosted_zone_id(id).change_batch(batch);
        // If a write was made and only its answer was lost, repeating its deletions would get every host in it rejected.
        let request =
            request.customize().config_override(Config::builder().retry_config(RetryConfig::disabled()));
        Ok(self.call(request.send()).await?.change_info.map(|info| info.id))
    }
}

impl Provider for Route53 {
    fn weights(&self) -> Weights {
        if self.options.health_checks { Weights::AwsChecked } else { Weights::Aws }
    }

    fn has_geolocation(&self) -> bool {
        true
    }

    async fn read(&mut self, hosts: Option<&[Host]>) -> Result<Contents, Failure> {
        // A listing that is complete must not be left to grow old if this fails, so it is taken first.
        let mut contents = match hosts {
            None => self.read_zone().await?,
            Some(hosts) => self.read_hosts(hosts).await?,
        };
        self.read_epoch().await?;
        self.checks.review(&mut self.api, &mut contents, hosts.is_none()).await?;
        Ok(contents)
    }

    fn quick_to_read(&self, hosts: &[Host]) -> Vec<Host> {
        let known =
            Vec::from_iter(hosts.iter().filter(|host| self.mirror.owned(host, &self.hub).is_some()).cloned());
        if hosts.len() - known.len() <= FEW_HOSTS { hosts.to_vec() } else { known }
    }

    async fn seek(&mut self, hosts: &[Host]) -> Result<Vec<Host>, Failure> {
        let Some(first) = hosts.iter().min_by_key(|host| order::rank(host.as_str())) else {
            return Ok(Vec::new());
        };
        let (_, stretch) = self.read_from(first, FULL_PAGE).await?;
        Ok(hosts.iter().filter(|host| *host == first || stretch.covers(host)).cloned().collect())
    }

    async fn list_page(&mut self) -> Result<bool, Failure> {
        let start = self.mirror.listing.get_or_insert_default().next.clone();
        let (listed, next) = self.page(start, None).await?;
        let listing = self.mirror.listing.get_or_insert_default();
        listed.iter().for_each(|set| sets::file(&self.zone, set, &mut listing.contents));
        (listing.is_complete, listing.next) = (next.is_none(), next.unwrap_or_default());
        Ok(listing.is_complete)
    }

    fn load(&self, change: &Change) -> usize {
        sets::load(change)
    }

    async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
        let challenged =
            || batch.iter().filter(|it| it.before.get(&Key::CHALLENGE) != it.after.get(&Key::CHALLENGE));
        // Forget the older change ids first. Even a write that seems to fail may be applied, which makes them obsolete.
        challenged().for_each(|change| drop(self.spreading.remove(&change.host)));
        self.checks.note_use(batch.iter().flat_map(|change| change.after.values()));
        let zone_id = self.zone_id().await?;
        let outcome = self.change(sets::batch(batch, &zone_id)).await;
        let hosts = batch.iter().map(|change| &change.host);
        match outcome.as_ref().map_err(|failure| failure.fault) {
            Ok(_) => batch.iter().for_each(|change| self.mirror.written(change)),
            // It may have been made.
            Err(Fault::Unavailable) => self.mirror.forget(hosts),
            // A deletion must repeat the stored set, so the mirror may be what is wrong.
            Err(Fault::Rejected) if batch.len() == 1 => self.mirror.forget(hosts),
            Err(_) => {}
        }
        if let Some(id) = outcome? {
            for change in challenged().filter(|change| change.after.contains_key(&Key::CHALLENGE)) {
                self.spreading.insert(change.host.clone(), Spreading::Change(id.clone()));
            }
        }
        Ok(())
    }

    async fn serves(
        &mut self,
        host: &Host,
        challenges: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Failure> {
        let is_spread =
            match self.spreading.entry(host.clone()).or_insert(Spreading::Until(Instant::now() + SPREAD)) {
                Spreading::Until(end) => *end <= Instant::now(),
                Spreading::Change(id) => {
                    let request = self.api.client.get_change().id(id.as_str());
                    let change = self.call(request.send()).await.map_err(Failure::of_every_host)?;
                    change.change_info().is_some_and(|info| *info.status() == ChangeStatus::Insync)
                }
            };
        Ok(if is_spread { challenges.clone() } else { BTreeSet::new() })
    }

    fn epoch(&self) -> Option<&epoch::Record> {
        Some(&self.epoch)
    }

    async fn record_epoch(&mut self, epoch: u64) -> Result<(), Failure> {
        let set = epoch::set(epoch);
        self.change(sets::exchange(&self.epoch, &set)).await?;
        self.epoch.found = Some(set);
        Ok(())
    }

    fn check(&self, target: &Target) -> CheckState {
        self.checks.state(target)
    }

    async fn tend_checks(&mut self, wanted: &BTreeSet<Target>) -> Option<Result<(), Failure>> {
        self.checks.tend(&mut self.api, wanted).await
    }
}
