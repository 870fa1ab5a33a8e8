//! The hub asks a domain's own name servers, which a resolver's cache and a slow secondary would otherwise hide.

use std::{net::SocketAddr, sync::Arc};

use fleetgate_local_setup::{
    net::fresh_address,
    services::{Bind, Unbound},
};
use hickory_proto::rr::{
    Name, RData,
    rdata::{CNAME, TXT},
};
use parking_lot::Mutex;
use tokio::{net::UdpSocket, task::JoinSet};

use super::*;

/// Gives a BIND the address of its NS record, since BIND itself listens only on 127.0.0.1.
pub(super) struct Front {
    target: Arc<Mutex<Dns>>,
    _relay: JoinSet<()>,
}

impl Front {
    async fn start(address: SocketAddr, target: Dns) -> Self {
        let (socket, target) = (UdpSocket::bind(address).await.unwrap(), Arc::new(Mutex::new(target)));
        let (shared, mut relay) = (Arc::clone(&target), JoinSet::new());
        relay.spawn(async move {
            let (upstream, mut buffer) = (UdpSocket::bind((address.ip(), 0)).await.unwrap(), [0; 1500]);
            loop {
                let (length, peer) = socket.recv_from(&mut buffer).await.unwrap();
                let target = shared.lock().0;
                upstream.send_to(&buffer[..length], target).await.unwrap();
                let length = upstream.recv(&mut buffer).await.unwrap();
                socket.send_to(&buffer[..length], peer).await.unwrap();
            }
        });
        Self { target, _relay: relay }
    }
}

/// A domain on BIND, and an Unbound that remembers an absence in it for an hour.
pub(super) async fn public_domain(site: &Site, domain: &str) -> (Bind, Unbound, Front) {
    let (fleet, address) = (site.control.fleet(), fresh_address().unwrap());
    let bind = Bind::delegated_to(fleet, domain, &[address]).await.unwrap();
    let unbound = Unbound::start(fleet, domain, &[bind.dns()]).await.unwrap();
    let front = Front::start((address, unbound.dns().0.port()).into(), bind.dns()).await;
    (bind, unbound, front)
}

pub(super) fn text(text: &str) -> RData {
    RData::TXT(TXT::try_from(text.to_owned()).unwrap())
}

#[tokio::test]
async fn a_proof_that_is_added_late_is_seen_and_the_resolver_has_cached_no_absence() {
    let site = Site::new().await;
    let (bind, unbound, _front) = public_domain(&site, "customer.test").await;
    let hub = hub_for(&site, &[]);
    hub.flag("resolver", unbound.dns().0);
    start(&site, &hub).await;
    let shop = annotated("shop", "fleetgate.dev/custom-hosts", "customer.test, www.customer.test");
    let host = host_of(&site.east.create(&shop).await);
    let says = async |status, reason: &str| {
        condition_message(&site.objects(DNS_RECORDS), &host, ["CustomHostsReady", status, reason]).await
    };
    says("False", "Pending").await;

    let alias = RData::CNAME(CNAME(Name::from_ascii(format!("{host}.")).unwrap()));
    bind.set("www.customer.test", vec![alias]).await.unwrap();
    bind.set("_fleetgate.customer.test", vec![text(&host)]).await.unwrap();

    says("True", "Verified").await;
    assert_eq!(unbound.dns().texts("_fleetgate.customer.test").await.unwrap(), [host].into());
}

#[tokio::test]
async fn a_challenge_is_pending_until_the_secondary_has_it_too() {
    let site = Site::new().await;
    let (fleet, addresses) = (site.control.fleet(), [(); 2].map(|()| fresh_address().unwrap()));
    let primary = Bind::delegated_to(fleet, &site.zone, &addresses).await.unwrap();
    // It gets no NOTIFY, so it keeps the zone as it is now.
    let secondary = Bind::secondary(fleet, &site.zone, primary.dns().0).await.unwrap();
    secondary.restart().await.unwrap();
    let _first = Front::start((addresses[0], primary.dns().0.port()).into(), primary.dns()).await;
    let second = Front::start((addresses[1], primary.dns().0.port()).into(), secondary.dns()).await;
    let hub = rfc2136::hub_of(&site, &primary, primary.key_file());
    start(&site, &hub).await;
    let host = expose_as(&site, "shop").await;
    site.host_ready(&host, "True").await;

    challenge(&site, &host, &["proof"]).await;
    goes_on_to(&hub, "poll", "ok").await;
    has_hosts(&hub, "pending", 1.0).await;
    assert_eq!(primary.dns().texts(&format!("_acme-challenge.{host}")).await.unwrap().len(), 1);

    *second.target.lock() = primary.dns();
    has_hosts(&hub, "published", 1.0).await;
}
