//! The TSIG key's file, and what a DNS provider lists.

use fleetgate_shared::ownership::HubId;

use crate::scope;
use fleetgate::dns::{
    provider::{
        diff::{Verdict, diff},
        records::{Contents, Key, Records},
        webhook::{endpoint, filter::Filter},
    },
    tsig::key,
};

pub fn tsig(bytes: &[u8]) {
    if let Ok(key) = key::parse(&String::from_utf8_lossy(bytes)) {
        assert!(!key.key().is_empty());
    }
}

/// Each line is `name type value`. A host without the hub's ownership record is never written.
pub fn ownership(bytes: &[u8]) {
    let (text, zone, mut contents) = (String::from_utf8_lossy(bytes), scope().zone, Contents::new());
    for line in text.lines() {
        if let [name, record_type, value] = line.splitn(3, ' ').collect::<Vec<&str>>()[..]
            && let Some((host, key)) = Key::locate(&zone, name, record_type)
        {
            contents.entry(host).or_default().entry(key).or_default().values.insert(value.into());
        }
    }
    for (host, found) in &contents {
        if let Verdict::Write(_) = diff(host, &HubId("us".into()), found, &Records::new()) {
            let is_mark = |line: &str| {
                line.to_ascii_lowercase().starts_with(&format!("_fleetgate.{host}"))
                    && line.ends_with(" TXT fleetgate.dev/hub=us")
            };
            assert!(text.lines().any(is_mark));
        }
    }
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
