//! A change of `--zone`.

use fleetgate_local_setup::{
    Replica,
    net::Relay,
    resource::{CERTIFICATES, DNS_RECORDS, SECRETS},
    services::Bind,
};

use crate::fixture::*;

#[tokio::test]
async fn a_typo_is_refused_and_a_confirmed_change_leaves_nothing_of_the_former_zone() {
    let site = Site::new().await;
    let (old, new, east) = (&site.zone, format!("new{}", site.zone), site.east.address());
    let theirs = format!("theirs.{old}");
    let bind = Bind::start(site.control.fleet(), "test", &format!("{theirs}. A {east}\n")).await.unwrap();
    let replica = |zone: &str| {
        let args =
            ["serve", "--manage=*", "--dns-provider=rfc2136", "--zone", zone, "--namespace", &site.namespace];
        let hub = Replica::new(site.control.fleet(), binary(), &site.access(site.control), &args).unwrap();
        hub.flag("rfc2136-server", bind.dns().0).flag("rfc2136-key-file", bind.key_file().display());
        hub.flag("webhook-url", hub.webhook_url()).flag("shutdown-delay", "0s");
        hub
    };
    let provider_has = async |host: &str, addresses: &[_]| resolves(bind.dns(), host, addresses).await;
    let first = replica(old);
    first.start().await.unwrap();
    site.register(&site.east).await;
    let old_host = site.east.expose("echo").await;
    // West is out of reach during the change, so it has neither the new host's rule nor its key.
    let to_west = Relay::to(site.west.api_addr()).await.unwrap();
    site.register_as("west", &site.access(&site.west).via(&to_west)).await;
    site.west.expose("echo").await;
    provider_has(&old_host, &site.addresses()).await;
    first.process().stop().await.unwrap();
    to_west.cut();

    let before = (site.control.writes_by(&site.namespace).unwrap().len(), bind.serial().await.unwrap());
    let remedy = format!("add --replace-zone {old}");
    fails_saying(replica(&new).start().await, &remedy);
    fails_saying(replica(&new).flag("role", "webhook").start().await, &remedy);
    fails_saying(replica(&new).flag("replace-zone", "other.test").start().await, "which has none");
    fails_saying(replica(&new).flag("replace-zone", &new).start().await, "must name the former zone");
    assert_eq!(
        (site.control.writes_by(&site.namespace).unwrap().len(), bind.serial().await.unwrap()),
        before
    );

    let second = replica(&new);
    second.flag("replace-zone", old).start().await.unwrap();

    let new_host = old_host.replace(old, &new);
    provider_has(&new_host, &[east]).await;
    site.withheld(&new_host, "west", "KeyPending").await;
    to_west.mend();
    provider_has(&new_host, &site.addresses()).await;
    site.west.loses_key(&old_host).await;
    eventually_logs(second.process(), "the former zone is cleaned up").await;
    provider_has(&old_host, &[]).await;
    provider_has(&theirs, &[east]).await;
    assert_eq!(bind.dns().texts(&format!("_fleetgate.{old_host}")).await.unwrap().len(), 0);
    site.eventually_holds(DNS_RECORDS, &[&new_host]).await;
    site.eventually_holds(CERTIFICATES, &[&new_host]).await;
    let mut keys = site.names(SECRETS).await.unwrap();
    keys.retain(|name| name.ends_with("-source"));
    assert_eq!(keys, [format!("{new_host}-source")]);
    site.east.loses_key(&old_host).await;
    let mut ingress = site.east.ingresses().get("echo").await.unwrap();
    ingress["metadata"]["managedFields"].take();
    assert!(
        rule_hosts(&ingress).contains(&&*new_host) && !ingress.to_string().contains(&old_host),
        "{ingress}"
    );

    second.process().stop().await.unwrap();
    fails_saying(first.start().await, &format!("add --replace-zone {new}"));
    let third = replica(&new);
    third.start().await.unwrap();
    eventually_answers(&third, &new_host, &site.addresses()).await;
}
