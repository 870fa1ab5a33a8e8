//! The order in which Route 53 lists a zone: by name, with the labels reversed. A host's names are therefore adjacent.

use fleetgate_shared::host_naming::Host;

pub(super) fn rank(name: &str) -> String {
    name.trim_end_matches('.').rsplit('.').flat_map(|label| [label, "."]).collect()
}

/// Other hosts may be under this one, and under the apex the whole zone is. Nearly all sort after its own names.
pub(super) fn may_precede_records_of(host: &Host, name: &str) -> bool {
    let name = format!(".{name}");
    let Some(above) = name.strip_suffix(&format!(".{host}.")) else { return false };
    let label = above.rsplit('.').next().unwrap_or_default();
    label < "_fleetgate" || label.starts_with("_fleetgate")
}

/// A part of the list that starts at a host's name.
pub(super) struct Stretch {
    pub(super) first: Host,
    /// The name at which the list goes on. `None` at the end of the zone.
    pub(super) next: Option<String>,
}

impl Stretch {
    /// Whether it has all the records that the host has, if any.
    pub(super) fn covers(&self, host: &Host) -> bool {
        let place = rank(host.as_str());
        let is_past = |next: &str| place < rank(next) && !may_precede_records_of(host, next);
        rank(self.first.as_str()) <= place && self.next.as_deref().is_none_or(is_past)
    }
}

#[cfg(test)]
mod tests {
    use fleetgate_shared::host_naming::Zone;

    use super::*;

    fn host(prefix: &str) -> Host {
        "zone.test".parse::<Zone>().unwrap().host(&format!("{prefix}zone.test")).unwrap()
    }

    #[test]
    fn reading_the_apex_stops_before_the_other_hosts() {
        let goes_on = |prefix| may_precede_records_of(&host(""), &format!("{prefix}zone.test."));
        assert!(["", "1.", "_acme-challenge.", "_fleetgate-0a.", "de._fleetgate."].into_iter().all(goes_on));
        assert!(!["a.", "_fleetgate.shop.", "other"].into_iter().any(goes_on));
    }

    #[test]
    fn a_stretch_covers_no_host_whose_records_it_cuts() {
        let covered = |first, next: Option<&str>| {
            let stretch = Stretch { first: host(first), next: next.map(|it| format!("{it}zone.test.")) };
            let hosts = ["", "a.", "1.a.", "x.a.", "b-2.", "b.", "c."];
            Vec::from_iter(hosts.into_iter().filter(|prefix| stretch.covers(&host(prefix))))
        };
        assert_eq!(covered("1.a.", Some("_fleetgate.b.")), ["1.a.", "x.a.", "b-2."]);
        assert_eq!(covered("a.", Some("b.")), ["a.", "1.a.", "x.a.", "b-2."]);
        assert_eq!(covered("b.", None), ["b.", "c."]);
    }
}
