//! Names and other short values, and agents' reports.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use fleetgate::clusters::agents::bounds;
use fleetgate_shared::{
    agent::{TokenNames, Upload},
    cidr::Cidr,
    epoch::Epoch,
    host_naming::{Host, Zone, is_label},
};
use jiff::Timestamp;
use plan::{holders::Holders, issuer::Choice, removals::selector, slices};

use crate::scope;

/// What a parser accepts is well formed, and reads the same when it is written out again.
pub fn all(bytes: &[u8]) {
    let (text, scope) = (String::from_utf8_lossy(bytes), scope());
    reads_back::<Zone>(&text);
    reads_back::<Cidr>(&text);
    reads_back::<Epoch>(&text);
    reads_back::<Choice>(&text);
    if let Some(name) = scope.zone.custom_host(&text) {
        assert!(name.split('.').all(is_label) && !scope.zone.contains(&name));
    }
    let isolated = scope.host_in(Some("east"), Default::default(), "shop", "web", Some(&text)).ok();
    let chosen = scope.chosen_host(&text).ok();
    for host in [scope.zone.host(&text), chosen, isolated].into_iter().flatten() {
        assert!(is_in_zone(&host));
    }
    if let Some(names) = TokenNames::of(&text) {
        assert_eq!(TokenNames::of(&names.with_secret("0")).as_ref(), Some(&names));
    }
    let holders = Holders::parse(&text);
    assert_eq!(Holders::parse(&holders.to_string()), holders);
    let (first, second) = text.split_once('\n').unwrap_or((&text, ""));
    assert!(selector::includes(first, first) && selector::includes("", first));
    // A selector that asks for nothing is the widest.
    assert!(!selector::includes(first, second) || first.trim().is_empty() || !second.trim().is_empty());
}

fn is_in_zone(host: &Host) -> bool {
    host.as_str().split('.').all(is_label) && format!(".{host}").ends_with(".apps.test")
}

fn reads_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

/// Checks that no report yields a host outside the zone, that an accepted report has only printable ASCII in its names,
/// and that storing a report loses no route.
pub fn report(bytes: &[u8]) {
    let Ok(upload) = serde_json::from_slice::<Upload>(bytes) else { return };
    let Some(report) = &upload.report else { return };
    let scope = scope();
    for route in &report.routes {
        let host = scope.host_of("east", route);
        assert!(host.iter().all(is_in_zone));
    }
    if bounds::check(&scope.zone, &upload).is_ok() {
        let mut names = report.routes.clone();
        names.iter_mut().for_each(|route| route.tls_problem = None);
        assert!(serde_json::to_string(&names).unwrap().bytes().all(|byte| byte.is_ascii_graphic()));
    }
    let stored = report.routes.iter().rev();
    let routes = slices::merge(&report.routes, &Default::default(), stored, Timestamp::UNIX_EPOCH);
    let stored = slices::split("east", routes, [].into_iter(), &Default::default());
    assert_eq!(stored.values().map(Vec::len).sum::<usize>(), report.routes.len());
}
