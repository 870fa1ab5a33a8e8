//! Route 53's health checks.
//!
//! The hub knows its own by their caller reference, which is set in the call that makes them. So there is no moment at
//! which a crash could leave one unmarked, and nothing has to be stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use aws_sdk_route53::{
    error::BuildError,
    types::{HealthCheckConfig, HealthCheckType},
};
use fleetgate_shared::{digest, host_naming::Zone, ownership::HubId};
use plan::answer::health::{Request, Target};

use super::api::Api;
use crate::dns::provider::{
    Failure, Fault,
    checks::CheckState,
    records::{Contents, Key, Kind, Set},
};

/// In seconds. The only other interval, 10, costs extra.
const INTERVAL: i32 = 30;
const FAILURES_TO_FALL: i32 = 2;

pub(super) struct HealthChecks {
    zone: Zone,
    /// How the caller references of this hub's checks for this zone begin.
    mark: String,
    is_enabled: bool,
    listing: Listing,
    /// The ids of all of the hub's checks, and of those that it would use for each probe.
    own: BTreeSet<String>,
    usable: BTreeMap<Target, String>,
    foreign: BTreeSet<String>,
    /// The checks that a record may name. `None` until the whole zone has been read.
    in_use: Option<BTreeSet<String>>,
    /// The probes that Route 53 will never run, such as of a private address, with the cause.
    invalid: BTreeMap<Target, String>,
    /// Why no check can be made at present.
    obstacle: Option<String>,
    /// After a failure, the same call is not made again until the next repair.
    may_create: bool,
    may_delete: bool,
}

#[derive(PartialEq)]
enum Listing {
    Untried,
    /// A hub that has never had health checks needs no right to list them.
    Denied,
    Read,
}

impl HealthChecks {
    pub(super) fn new(zone: &Zone, hub: &HubId, is_enabled: bool) -> Self {
        Self {
            zone: zone.clone(),
            mark: format!("fleetgate-{}-", digest::of(&[hub.0.as_bytes(), zone.as_str().as_bytes()])),
            is_enabled,
            listing: Listing::Untried,
            own: BTreeSet::new(),
            usable: BTreeMap::new(),
            foreign: BTreeSet::new(),
            in_use: None,
            invalid: BTreeMap::new(),
            obstacle: None,
            may_create: true,
            may_delete: true,
        }
    }

    /// Follows each read of records, and turns those with someone else's check into obstacles. A record whose check has
    /// been deleted is the hub's to mend. `is_repair` says that `contents` is the whole zone.
    pub(super) async fn review(
        &mut self,
        api: &mut Api,
        contents: &mut Contents,
        is_repair: bool,
    ) -> Result<(), Failure> {
        let named = contents.values().flat_map(|records| records.values()).filter_map(Set::check_id);
        let named: BTreeSet<String> = named.map(Into::into).collect();
        let names_unknown = named.iter().any(|id| !self.own.contains(id) && !self.foreign.contains(id));
        if self.listing == Listing::Untried || names_unknown || (is_repair && self.is_enabled) {
            self.list(api).await?;
        }
        if is_repair {
            (self.in_use, self.may_create, self.may_delete) = (Some(named), true, true);
        }
        let is_foreign =
            |id: &str| !self.own.contains(id) && (self.listing != Listing::Read || self.foreign.contains(id));
        for records in contents.values_mut() {
            let blocked: Vec<_> =
                records.extract_if(.., |_, set| set.check_id().is_some_and(is_foreign)).collect();
            let kind = || Kind::Obstacle("record with a health check".into());
            records.extend(blocked.into_iter().map(|(key, set)| (Key { kind: kind(), ..key }, set)));
        }
        Ok(())
    }

    /// Precedes a write, since one that seems to fail may have been made.
    pub(super) fn note_use<'a>(&mut self, sets: impl Iterator<Item = &'a Set>) {
        if let Some(in_use) = &mut self.in_use {
            in_use.extend(sets.filter_map(Set::check_id).map(Into::into));
        }
    }

    pub(super) fn state(&self, target: &Target) -> CheckState {
        match (self.usable.get(target), self.invalid.get(target).or(self.obstacle.as_ref())) {
            (Some(id), _) => CheckState::Made(id.clone()),
            (None, Some(cause)) => CheckState::Refused(cause.clone()),
            (None, None) => CheckState::Pending,
        }
    }

    pub(super) async fn tend(
        &mut self,
        api: &mut Api,
        wanted: &BTreeSet<Target>,
    ) -> Option<Result<(), Failure>> {
        self.invalid.retain(|target, _| wanted.contains(target));
        if self.listing != Listing::Read {
            return None;
        }
        let is_missing =
            |target: &&Target| !self.usable.contains_key(target) && !self.invalid.contains_key(target);
        // A TCP check comes first, because it serves every host at its address and the quota may run out.
        let missing = wanted.iter().filter(is_missing).min_by_key(|target| target.request.is_some());
        if let Some(target) = missing.filter(|_| self.may_create) {
            return Some(self.create(api, target).await);
        }
        let in_use = self.in_use.as_ref().filter(|_| self.may_delete)?;
        let needed: BTreeSet<&String> = wanted.iter().filter_map(|target| self.usable.get(target)).collect();
        let spare = self.own.iter().find(|id| !in_use.contains(*id) && !needed.contains(id))?.clone();
        Some(self.delete(api, spare).await)
    }

    async fn list(&mut self, api: &mut Api) -> Result<(), Failure> {
        let (mut checks, mut marker) = (Vec::new(), None);
        loop {
            let request = api.client.list_health_checks().max_items(1000).set_marker(marker);
            let page = match api.call(request.send()).await {
                Err(failure) if matches!(failure.fault, Fault::Refused | Fault::Rejected) => {
                    (self.listing, self.obstacle) = (Listing::Denied, Some(failure.message));
                    return Ok(());
                }
                page => page?,
            };
            checks.extend(page.health_checks);
            marker = page.next_marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                break;
            }
        }
        // Of two checks for one probe, every leader picks the same.
        checks.sort_by(|one, other| one.id.cmp(&other.id));
        let (own, foreign): (Vec<_>, Vec<_>) =
            checks.into_iter().partition(|check| check.caller_reference.starts_with(&self.mark));
        let usable = own
            .iter()
            .filter_map(|check| Some((target(&self.zone, check.health_check_config()?)?, check.id.clone())));
        self.usable = usable.collect();
        [self.own, self.foreign] =
            [own, foreign].map(|checks| checks.into_iter().map(|check| check.id).collect());
        self.obstacle.take_if(|_| self.listing == Listing::Denied);
        self.listing = Listing::Read;
        Ok(())
    }

    async fn create(&mut self, api: &mut Api, target: &Target) -> Result<(), Failure> {
        // Route 53 refuses the reference of a deleted check for days, so it cannot be derived from the probe.
        let reference = format!("{}{:016x}", self.mark, fastrand::u64(..));
        let request = api.client.create_health_check().caller_reference(reference);
        let created = api.call(request.set_health_check_config(config(target).ok()).send()).await;
        let id = created.and_then(|created| {
            created
                .health_check
                .map(|check| check.id)
                .ok_or(Fault::Unavailable.because("Route 53 names no health check"))
        });
        match &id {
            Ok(id) => {
                self.own.insert(id.clone());
                self.usable.insert(target.clone(), id.clone());
                self.obstacle = None;
            }
            Err(failure) if api.last_code.as_deref() == Some("InvalidInput") => {
                self.invalid.insert(target.clone(), failure.message.clone());
            }
            Err(failure) => (self.obstacle, self.may_create) = (Some(failure.message.clone()), false),
        }
        id.map(drop)
    }

    async fn delete(&mut self, api: &mut Api, id: String) -> Result<(), Failure> {
        // A call that seems to fail may have been made, so no record gets this check before it is listed again.
        self.usable.retain(|_, usable| *usable != id);
        let request = api.client.delete_health_check().health_check_id(&id);
        match api.call(request.send()).await {
            Err(failure) if api.last_code.as_deref() != Some("NoSuchHealthCheck") => {
                self.may_delete = false;
                Err(failure)
            }
            _ => {
                self.own.remove(&id);
                Ok(())
            }
        }
    }
}

fn config(Target { address, request, .. }: &Target) -> Result<HealthCheckConfig, BuildError> {
    let config =
        HealthCheckConfig::builder().ip_address(address.ip().to_string()).port(address.port().into());
    let config = config.request_interval(INTERVAL).failure_threshold(FAILURES_TO_FALL);
    let Some(Request { host, path, plain }) = request else {
        return config.r#type(HealthCheckType::Tcp).build();
    };
    let config = config.fully_qualified_domain_name(host.as_str()).resource_path(path);
    if *plain {
        config.r#type(HealthCheckType::Http)
    } else {
        config.r#type(HealthCheckType::Https).enable_sni(true)
    }
    .build()
}

/// The probe that a check stands for. `None` if someone has edited it so that it stands for none.
fn target(zone: &Zone, config: &HealthCheckConfig) -> Option<Target> {
    let address = SocketAddr::new(config.ip_address()?.parse().ok()?, config.port()?.try_into().ok()?);
    let request = match config.r#type() {
        HealthCheckType::Tcp => None,
        kind @ (HealthCheckType::Http | HealthCheckType::Https) => Some(Request {
            host: zone.host(config.fully_qualified_domain_name()?)?,
            path: config.resource_path().unwrap_or("/").into(),
            plain: *kind == HealthCheckType::Http,
        }),
        _ => return None,
    };
    (config.inverted() != Some(true) && config.disabled() != Some(true))
        .then_some(Target::new(address, request))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_reads_back_as_its_probe_unless_it_is_disabled_or_inverted() {
        let zone: Zone = "zone.test".parse().unwrap();
        let request =
            |plain| Request { host: zone.host("shop.zone.test").unwrap(), path: "/up?a=b".into(), plain };
        for (address, request) in [
            ("127.0.0.1:443", None),
            ("[::1]:80", Some(request(true))),
            ("127.0.0.1:8443", Some(request(false))),
        ] {
            let probe = Target::new(address.parse().unwrap(), request);
            let [made, mut disabled, mut inverted] = [(); 3].map(|()| config(&probe).unwrap());
            (disabled.disabled, inverted.inverted) = (Some(true), Some(true));
            assert_eq!([made, disabled, inverted].map(|it| target(&zone, &it)), [Some(probe), None, None]);
        }
    }
}
