//! The TSIG key's file, and what a DNS provider lists.

use fleetgate::dns::{
    provider::{
        diff::{Verdict, diff},
        records::{Contents, Records},
        rfc2136,
        webhook::{endpoint, filter::Filter},
    },
    tsig::key,
};
use fleetgate_shared::{host_naming::Host, ownership::HubId};
use hickory_proto::{op::Message, rr::RData};

use crate::scope;

const MARKS: [&str; 2] = ["fleetgate.dev/hub=us", "fleetgate.dev/hub=us,challenge"];

pub fn tsig(bytes: &[u8]) {
    if let Ok(key) = key::parse(&String::from_utf8_lossy(bytes)) {
        assert!(!key.key().is_empty());
    }
}

/// The input is read as a message of a zone transfer, and as Route 53's listing. In neither is a host without the hub's
/// ownership record ever written.
pub fn ownership(bytes: &[u8]) {
    if let Ok(message) = Message::from_vec(bytes) {
        transfer(&message);
    }
    #[cfg(feature = "aws")]
    route53(&String::from_utf8_lossy(bytes));
}

fn transfer(message: &Message) {
    let (zone, mut contents) = (scope().zone, Contents::new());
    message.answers.iter().for_each(|record| rfc2136::file(&zone, record, &mut contents));
    for host in written(&contents) {
        let owner = format!("_fleetgate.{host}");
        assert!(message.answers.iter().any(|record| {
            // By label, since a label may hold a dot.
            record.name.to_lowercase().iter().eq(owner.split('.').map(str::as_bytes))
                && matches!(&record.data, RData::TXT(text)
                    if MARKS.map(str::as_bytes).contains(&&*text.txt_data.concat()))
        }));
    }
}

/// The SDK reads the XML. Here each line is a record set: its name, its type, and then fields such as `weight:10`.
#[cfg(feature = "aws")]
fn route53(text: &str) {
    use aws_sdk_route53::types::{AliasTarget, GeoLocation, ResourceRecord, ResourceRecordSet};

    let record_set = |line: &str| {
        let mut words = line.split(' ');
        let mut set = ResourceRecordSet::builder().name(words.next()?).r#type(words.next()?.into());
        for (field, value) in words.filter_map(|word| word.split_once(':')) {
            set = match field {
                "ttl" => set.set_ttl(value.parse().ok()),
                "weight" => set.set_weight(value.parse().ok()),
                "id" => set.set_identifier(value),
                "check" => set.health_check_id(value),
                "country" => set.geo_location(GeoLocation::builder().country_code(value).build()),
                "continent" => set.geo_location(GeoLocation::builder().continent_code(value).build()),
                "alias" => {
                    set.alias_target(AliasTarget::builder().hosted_zone_id("Z").dns_name(value).build().ok()?)
                }
                _ => set.resource_records(ResourceRecord::builder().value(value).build().ok()?),
            };
        }
        set.build().ok()
    };
    let listed: Vec<ResourceRecordSet> = text.lines().filter_map(record_set).collect();
    let (zone, mut contents) = (scope().zone, Contents::new());
    listed.iter().for_each(|set| fleetgate::dns::provider::route53::sets::file(&zone, set, &mut contents));
    for host in written(&contents) {
        assert!(listed.iter().any(|set| {
            set.name().trim_end_matches('.').eq_ignore_ascii_case(&format!("_fleetgate.{host}"))
                && set.r#type().as_str() == "TXT"
                && set.resource_records().iter().any(|it| MARKS.contains(&it.value().trim_matches('"')))
        }));
    }
}

/// The hosts whose records the hub would delete if it no longer had them.
fn written(contents: &Contents) -> impl Iterator<Item = &Host> {
    let us = HubId("us".into());
    contents.iter().filter_map(move |(host, found)| {
        matches!(diff(host, &us, found, &Records::new()), Verdict::Write(_)).then_some(host)
    })
}

/// A webhook provider's reply, as its domain filter and as its records. An endpoint is sent back as it was read.
pub fn webhook(bytes: &[u8]) {
    if let Some(filter) = Filter::parse(bytes) {
        filter.takes("shop.apps.test");
    }
    let (zone, endpoints) = (scope().zone, endpoint::parse(bytes, |_| true).unwrap_or_default());
    for endpoint in &endpoints {
        endpoint.set();
        assert!(endpoint.locate(&zone).is_none_or(|(host, _)| zone.contains(host.as_str())));
    }
    let sent = serde_json::to_vec(&endpoints).unwrap_or_default();
    assert_eq!(endpoint::parse(&sent, |_| true), Some(endpoints));
}
