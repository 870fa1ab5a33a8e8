//! Route 53's record sets, to and from the hub's.

use aws_sdk_route53::{
    error::BuildError,
    types::{
        self, AliasTarget, ChangeAction, ChangeBatch, GeoLocation, ResourceRecord, ResourceRecordSet,
        builders::ResourceRecordSetBuilder,
    },
};
use fleetgate_shared::{
    geography,
    host_naming::{Host, Zone},
};
use plan::answer::locations::Location;

use crate::dns::provider::{
    diff::Change,
    epoch,
    geolocation::Alias,
    records::{Check, Contents, Key, Kind, Node, Set},
};

/// A request holds 1,000 values and 32,000 characters of them. An upsert counts twice.
const CHARACTERS_A_LOAD: usize = 32;
/// The country of the default record.
const ANYWHERE: &str = "*";

/// Adds a listed record set to the host that it bears on, if any.
pub fn file(zone: &Zone, listed: &ResourceRecordSet, contents: &mut Contents) {
    let Some((host, mut key)) = Key::locate(zone, listed.name(), listed.r#type().as_str()) else { return };
    key.identifier = listed.set_identifier().map(Into::into);
    let mut set = read(listed);
    if let Some(alias) = own_alias(zone, &host, listed).filter(|_| key.node == Node::Host) {
        set = Set { alias: Some(alias), check: set.check, ..Set::default() };
    } else if listed.alias_target().is_some() {
        key.kind = Kind::Obstacle("alias record".into());
    } else if key.identifier.is_some() != set.weight.is_some() {
        key.kind = Kind::Obstacle("record with another routing policy".into());
    }
    contents.entry(host).or_default().insert(key, set);
}

/// `None` unless it is a geolocation record that leads to one of the host's own groups.
fn own_alias(zone: &Zone, host: &Host, listed: &ResourceRecordSet) -> Option<Alias> {
    let (target, place) = (listed.alias_target()?, listed.geo_location()?);
    let (_, key) = Key::locate(zone, target.dns_name(), "A").filter(|(of, _)| of == host)?;
    let Node::Group(group) = key.node else { return None };
    let location = match (place.continent_code(), place.country_code(), place.subdivision_code()) {
        (None, Some(ANYWHERE), None) => Location::Default,
        (None, Some(code), None) => Location::Country(geography::country(code)?),
        (Some(code), None, None) => Location::Continent(geography::continent(code)?),
        _ => return None,
    };
    Some(Alias { location, group, follows_health: target.evaluate_target_health() })
}

pub(super) fn read(listed: &ResourceRecordSet) -> Set {
    // Values stay as Route 53 spells them, because a deletion has to repeat them.
    let values = listed.resource_records().iter().map(|record| unquoted(record.value()));
    Set {
        ttl: listed.ttl().and_then(|ttl| ttl.try_into().ok()).unwrap_or(0),
        weight: listed.weight().and_then(|weight| weight.try_into().ok()),
        values: values.map(Into::into).collect(),
        check: listed.health_check_id().map(|id| Check::Id(id.into())),
        alias: None,
    }
}

/// Deletions come first, since records of two routing policies cannot stand together. An alias is deleted before its
/// target, and written after it.
fn steps(change: &Change) -> impl Iterator<Item = (ChangeAction, (&Key, &Set))> {
    let deletions =
        Vec::from_iter(change.deleted()).into_iter().rev().map(|entry| (ChangeAction::Delete, entry));
    deletions.chain(change.added().map(|entry| (ChangeAction::Upsert, entry)))
}

pub(super) fn load(change: &Change) -> usize {
    let loads = steps(change).map(|(action, (_, set))| {
        let once: usize = set.values.iter().map(|value| (value.len() + 2).div_ceil(CHARACTERS_A_LOAD)).sum();
        once.max(1) * if action == ChangeAction::Upsert { 2 } else { 1 }
    });
    loads.sum()
}

pub(super) fn batch(changes: &[Change], zone_id: &str) -> Result<ChangeBatch, BuildError> {
    let mut batch = ChangeBatch::builder();
    for change in changes {
        for (action, (key, set)) in steps(change) {
            let content = match &set.alias {
                Some(alias) => aliasing(alias, &change.host, zone_id)?,
                None => holding(key, set)?,
            };
            batch = batch.changes(step(action, &key.node.name(&change.host), key, set, content)?);
        }
    }
    batch.build()
}

/// Unlike an upsert, this fails if the record has changed since it was read.
pub(super) fn exchange(record: &epoch::Record, new: &Set) -> Result<ChangeBatch, BuildError> {
    let steps =
        record.found.iter().map(|old| (ChangeAction::Delete, old)).chain([(ChangeAction::Create, new)]);
    let steps =
        steps.map(|(action, set)| step(action, &record.name, &Key::OWNER, set, holding(&Key::OWNER, set)?));
    ChangeBatch::builder().set_changes(Some(steps.collect::<Result<_, _>>()?)).build()
}

fn step(
    action: ChangeAction,
    name: &str,
    key: &Key,
    set: &Set,
    content: ResourceRecordSetBuilder,
) -> Result<types::Change, BuildError> {
    let set = content
        .name(format!("{name}."))
        .r#type(key.kind.to_string().as_str().into())
        .set_set_identifier(key.identifier.clone())
        .set_weight(set.weight.map(Into::into))
        .set_health_check_id(set.check_id().map(Into::into))
        .build()?;
    types::Change::builder().action(action).resource_record_set(set).build()
}

fn holding(key: &Key, set: &Set) -> Result<ResourceRecordSetBuilder, BuildError> {
    let values = set.values.iter().map(|value| {
        let value = if key.kind == Kind::Txt { format!("\"{value}\"") } else { value.clone() };
        ResourceRecord::builder().value(value).build()
    });
    Ok(ResourceRecordSet::builder()
        .ttl(set.ttl.into())
        .set_resource_records(Some(values.collect::<Result<_, _>>()?)))
}

fn aliasing(alias: &Alias, host: &Host, zone_id: &str) -> Result<ResourceRecordSetBuilder, BuildError> {
    let place = match alias.location {
        Location::Default => GeoLocation::builder().country_code(ANYWHERE),
        Location::Continent(code) => GeoLocation::builder().continent_code(code),
        Location::Country(code) => GeoLocation::builder().country_code(code),
    };
    let target = AliasTarget::builder()
        .hosted_zone_id(zone_id.rsplit('/').next().unwrap_or(zone_id))
        .dns_name(format!("{}.", Node::Group(alias.group).name(host)))
        .evaluate_target_health(alias.follows_health)
        .build()?;
    Ok(ResourceRecordSet::builder().geo_location(place.build()).alias_target(target))
}

impl Set {
    pub(super) fn check_id(&self) -> Option<&str> {
        if let Some(Check::Id(id)) = &self.check { Some(id) } else { None }
    }
}

fn unquoted(value: &str) -> &str {
    value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value)
}
