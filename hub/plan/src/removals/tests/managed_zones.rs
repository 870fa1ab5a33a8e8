//! ManagedZones: which are put in force, their former providers, and their deletion.

use model::api::DnsProviderSpec;

use super::*;
use crate::removals::{
    hosts::{HostCopy, Role},
    zones::{ZoneEntry, ZoneUse},
};

const DOMAIN: &str = "brand.test";

#[derive(Default)]
struct Hub {
    listed: BTreeMap<String, Arc<ManagedZone>>,
    watch_fails: bool,
    ledger: Ledger,
    requests: Requests,
    /// How many hosts [`DOMAIN`] has.
    hosts: usize,
    vacated: Vec<DnsProviderSpec>,
    second: i64,
}

impl ZoneUse for Hub {
    fn default_zone(&self) -> Zone {
        "apps.test".parse().unwrap()
    }

    fn names_in_the_way(&self, domain: &Zone, _: bool) -> Vec<String> {
        Vec::from_iter(domain.contains("shop.apps.test").then(|| "shop.apps.test".to_owned()))
    }

    fn is_cleaned_up(&self, _: &Zone) -> bool {
        self.hosts == 0
    }

    fn has_vacated(&self, _: &Zone, provider: &DnsProviderSpec) -> bool {
        self.vacated.contains(provider)
    }
}

fn domain() -> Zone {
    DOMAIN.parse().unwrap()
}

fn server(port: u16) -> DnsProviderSpec {
    serde_json::from_value(json!({"rfc2136": {"server": format!("127.0.0.1:{port}")}, "secretName": "key"}))
        .unwrap()
}

fn host(number: usize) -> HostUse {
    let (host, copy) = (
        format!("h{number}.{DOMAIN}"),
        HostCopy { role: Role::Published, needs_key: false, is_failing: false },
    );
    let copies = [("a".to_owned(), copy)].into();
    HostUse { mark: host.clone(), host, namespace: "shop".into(), is_isolated: false, copies }
}

impl Hub {
    fn with(hosts: usize, spec: Value) -> Self {
        let mut hub = Self { hosts, ..Self::default() };
        assert_eq!(hub.apply("brand", spec), None);
        hub
    }

    /// Returns the reason if the spec is not put in force.
    fn apply(&mut self, name: &str, spec: Value) -> Option<&'static str> {
        let zone = Arc::new(ManagedZone::new(name, serde_json::from_value(spec).unwrap()));
        self.listed.insert(name.into(), Arc::clone(&zone));
        self.pass(0);
        let is_in_force = self.ledger.domain_in_force(&zone).is_some();
        (!is_in_force).then(|| self.ledger.admit_zone(&zone, &*self).unwrap_err().reason)
    }

    fn move_to(&mut self, provider: DnsProviderSpec) -> Option<&'static str> {
        self.apply("brand", json!({"domain": DOMAIN, "dnsProvider": provider}))
    }

    fn delete(&mut self) {
        self.listed.remove("brand");
        self.pass(0);
        self.pass(2);
    }

    /// One review, `seconds` later. Returns whether it wrote.
    fn pass(&mut self, seconds: i64) -> bool {
        self.second += seconds;
        let listed = Vec::from_iter(self.listed.values().cloned());
        let seen = Situation {
            zones: (!self.watch_fails).then_some(listed.as_slice()),
            zone_use: &*self,
            flags: &self.ledger.flags,
            limit: 3,
            clusters: &BTreeMap::new(),
            deleted_clusters: &BTreeMap::new(),
            policies: &[],
            policies_may_lag: false,
            slices: &BTreeSet::new(),
            secrets: &Secrets::default(),
            hosts: &|| (0..self.hosts).map(host).collect(),
            requests: &self.requests,
            has_probed: true,
            now: Timestamp::from_second(self.second).unwrap(),
        };
        let next = review(&self.ledger, &seen);
        self.requests = Requests::default();
        let Some(next) = next else { return false };
        self.ledger = serde_json::from_value(json!(next)).unwrap();
        assert_eq!(self.ledger, next);
        true
    }

    fn entry(&self) -> &ZoneEntry {
        &self.ledger.zones[&domain()]
    }
}

#[test]
fn a_zone_that_cannot_be_put_in_force_gets_its_reason_and_disturbs_no_other() {
    let mut hub = Hub::with(0, json!({"domain": DOMAIN, "classes": ["public"]}));
    let before = hub.ledger.clone();
    for (spec, reason) in [
        (json!({"domain": "not a domain"}), "Invalid"),
        (json!({"domain": "other.test", "shared": true}), "Invalid"),
        (json!({"domain": "apps.test"}), "Duplicate"),
        (json!({"domain": "Brand.test."}), "Duplicate"),
        (json!({"domain": "other.test", "classes": ["Public"]}), "ClassTaken"),
        (json!({"domain": "shop.apps.test"}), "NamesInUse"),
    ] {
        assert_eq!(hub.apply("second", spec), Some(reason));
        assert_eq!(hub.ledger, before);
    }
    for number in 1..=50 {
        let refusal = hub.apply(&format!("z{number}"), json!({"domain": format!("z{number}.test")}));
        assert_eq!(refusal, (number == 50).then_some("TooMany"));
    }
}

#[test]
fn a_bad_edit_leaves_the_former_spec_in_force() {
    let mut hub = Hub::with(1, json!({"domain": DOMAIN, "ttl": "60s"}));
    let before = hub.ledger.clone();
    for (spec, reason) in [
        (json!({"domain": DOMAIN, "ttl": "soon"}), "Invalid"),
        (json!({"domain": "brand..test"}), "Invalid"),
        (json!({"domain": "apps.test"}), "Duplicate"),
        (json!({"domain": "shop.apps.test"}), "NamesInUse"),
    ] {
        assert_eq!(hub.apply("brand", spec), Some(reason));
        assert!(!hub.pass(60) && hub.ledger == before);
    }
}

#[test]
fn a_deletion_over_the_limit_or_with_classes_waits_until_it_is_cancelled_or_confirmed() {
    for (hosts, spec) in
        [(4, json!({"domain": DOMAIN})), (1, json!({"domain": DOMAIN, "classes": ["internal"]}))]
    {
        let mut hub = Hub::with(hosts, spec.clone());
        hub.delete();
        assert!(!hub.pass(600) && !hub.entry().is_retired);
        assert_eq!((hub.ledger.waiting[0].cause, &*hub.ledger.waiting[0].subject), (Cause::Zone, DOMAIN));

        assert_eq!(hub.apply("brand", spec), None);
        assert_eq!(hub.ledger.waiting, []);

        hub.delete();
        hub.requests.confirm.insert(hub.ledger.waiting[0].id.clone());
        hub.pass(0);
        assert!(hub.entry().is_retired && hub.ledger.waiting.is_empty());
    }
}

#[test]
fn a_deletion_that_would_move_one_host_to_another_zone_waits() {
    let mut once_with_classes = Hub::with(1, json!({"domain": DOMAIN, "classes": ["internal"]}));
    assert_eq!(once_with_classes.apply("brand", json!({"domain": DOMAIN})), None);
    once_with_classes.delete();
    assert!(once_with_classes.ledger.waiting[0].message.contains("in the default zone"));

    let mut nested = Hub::with(1, json!({"domain": format!("h0.{DOMAIN}")}));
    assert_eq!(nested.apply("outer", json!({"domain": DOMAIN})), None);
    nested.delete();
    assert!(nested.ledger.waiting[0].message.contains(&format!("as hosts of {DOMAIN}")));
}

#[test]
fn a_small_deletion_waits_while_the_zones_cannot_be_listed() {
    let is_retired_after = |end: fn(&mut Hub)| {
        let mut hub = Hub::with(1, json!({"domain": DOMAIN}));
        hub.listed.clear();
        hub.pass(0);
        hub.watch_fails = true;
        hub.pass(2);
        assert!(!hub.pass(60) && hub.ledger.waiting[0].message.contains("a watch fails"));
        end(&mut hub);
        hub.pass(0);
        assert_eq!(hub.ledger.waiting, []);
        hub.entry().is_retired
    };
    assert!(is_retired_after(|hub| hub.watch_fails = false));
    assert!(is_retired_after(|hub| hub.requests.confirm = [hub.ledger.waiting[0].id.clone()].into()));
    assert!(!is_retired_after(|hub| {
        hub.watch_fails = false;
        hub.apply("brand", json!({"domain": DOMAIN}));
    }));
}

#[test]
fn a_retired_zone_stays_until_it_is_cleaned_up() {
    let mut hub = Hub::with(3, json!({"domain": DOMAIN}));
    hub.delete();
    assert!(!hub.pass(60) && hub.entry().is_retired && hub.ledger.waiting.is_empty());
    hub.hosts = 0;
    hub.pass(0);
    assert!(hub.ledger.zones.is_empty());
}

#[test]
fn only_another_destination_makes_a_former_provider_and_changing_back_cancels_its_cleaning() {
    let mut hub = Hub::with(1, json!({"domain": DOMAIN}));
    hub.move_to(DnsProviderSpec { secret_name: Some("earlier".into()), ..server(1) });
    hub.move_to(server(1));
    assert_eq!(hub.entry().former_providers, []);

    hub.move_to(server(2));
    hub.requests.clean_zones.insert(domain());
    hub.pass(0);
    assert!(hub.entry().is_cleaning && hub.entry().former_providers == [server(1)]);

    hub.move_to(server(1));
    assert!(!hub.entry().is_cleaning && hub.entry().former_providers == [server(2)]);

    hub.requests.clean_zones.insert(domain());
    hub.pass(0);
    hub.vacated.push(server(2));
    hub.pass(0);
    assert!(!hub.entry().is_cleaning && hub.entry().former_providers.is_empty());
}

#[test]
fn former_providers_are_bounded_and_none_is_dropped_unasked() {
    let mut hub = Hub::with(1, json!({"domain": DOMAIN}));
    (1..=5).for_each(|port| assert_eq!(hub.move_to(server(port)), None));
    assert_eq!(hub.move_to(server(6)), Some("TooManyProviders"));
    assert_eq!(hub.move_to(server(1)), None);

    hub.requests.forget_providers.insert(domain());
    hub.pass(0);
    assert_eq!(hub.entry().providers_to_vacate(), []);
    assert_eq!(hub.move_to(server(6)), None);

    hub.delete();
    assert_eq!(hub.entry().providers_to_vacate(), [server(1), server(6)]);
    hub.requests.forget_providers.insert(domain());
    hub.pass(0);
    assert_eq!(hub.entry().providers_to_vacate(), []);
}
