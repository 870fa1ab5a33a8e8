//! What can be read with no server.

use fleetgate_local_setup::resource::{
    CERTIFICATES, DNS_RECORDS, FLEET_WEBHOOKS, POLICIES, ROUTE_SLICES, Resource, SECRETS, WORKLOAD_CLUSTERS,
    items, secret_text,
};
use fleetgate_shared::{
    api::{Certificate, DNSRecord, FleetWebhook, RouteSlice, SamenessPolicy, WorkloadCluster},
    host_naming::Zone,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{assert_keeps, recording::Recording};
use crate::fixture::name;

fn round_trip<T: Serialize + DeserializeOwned>(resource: Resource) {
    for recording in [Recording::builtin(), Recording::acme()] {
        for object in recording.on_hub(resource) {
            let place = format!("{} {}", resource.kind, name(object));
            let typed: T =
                serde_json::from_value(object.clone()).unwrap_or_else(|it| panic!("{place}: {it}"));
            assert_keeps(&place, object, &json!(typed));
        }
    }
    assert!(!Recording::builtin().on_hub(resource).is_empty());
}

#[test]
fn every_kind_is_written_back_with_all_its_fields() {
    round_trip::<Certificate>(CERTIFICATES);
    round_trip::<DNSRecord>(DNS_RECORDS);
    round_trip::<FleetWebhook>(FLEET_WEBHOOKS);
    round_trip::<RouteSlice>(ROUTE_SLICES);
    round_trip::<SamenessPolicy>(POLICIES);
    round_trip::<WorkloadCluster>(WORKLOAD_CLUSTERS);
}

#[test]
fn host_names_are_derived_alike() {
    let recording = Recording::builtin();
    let (zone, hosts) = (recording.text("zone").parse::<Zone>().unwrap(), items(&recording["derivedHosts"]));
    assert!(!hosts.is_empty());

    for entry in hosts {
        let [namespace, name, host] = ["namespace", "name", "host"].map(|it| entry[it].as_str().unwrap());
        assert_eq!(zone.derived_host(Default::default(), namespace, name).as_str(), host);
    }
}

/// Its server is gone, so no hub can use it here. `make test-upgrade` orders with a living account.
#[test]
fn the_acme_account_is_understood() {
    let recording = Recording::acme();
    let secret = recording.named(SECRETS, "fleetgate-acme");
    let entry = secret["data"].as_object().unwrap().keys().next().unwrap();
    let text = secret_text(secret, entry).unwrap();

    let account: instant_acme::AccountCredentials = serde_json::from_str(&text).unwrap();

    assert_keeps(entry, &serde_json::from_str(&text).unwrap(), &json!(account));
}
