//! Load balancers that have a name in place of an address.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use fleetgate_local_setup::{Replica, net::fresh_address};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, Record},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::UdpSocket;

use crate::fixture::*;

/// A name server that gives every name the same answer, with a TTL of one second.
struct Upstream {
    addr: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    answer: Result<Vec<IpAddr>, ResponseCode>,
    queries: usize,
}

impl Upstream {
    async fn start(answer: Result<Vec<IpAddr>, ResponseCode>) -> Self {
        let socket = UdpSocket::bind((fresh_address().unwrap(), 0)).await.unwrap();
        let upstream = Self {
            addr: socket.local_addr().unwrap(),
            state: Arc::new(Mutex::new(State { answer, queries: 0 })),
        };
        let state = upstream.state.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
                let response = state.lock().respond(Message::from_vec(&buffer[..length]).unwrap());
                socket.send_to(&response.to_vec().unwrap(), peer).await.unwrap();
            }
        });
        upstream
    }

    /// Returns once the hub has asked again.
    async fn answer(&self, answer: Result<Vec<IpAddr>, ResponseCode>) {
        *self.state.lock() = State { answer, queries: 0 };
        eventually_equals("\"the hub has asked again\"", true, async || Ok(self.state.lock().queries >= 2))
            .await;
    }

    /// A hub that resolves here, and the host of an Ingress whose load balancer has a name.
    async fn serve(&self) -> (Site, Replica, String) {
        let (site, hub) = Site::running_with(&["--manage=*", &format!("--resolver={}", self.addr)]).await;
        let host = host_of(&site.east.create(&ingress("echo")).await);
        site.east.set_load_balancer("echo", json!([{"hostname": "balancer.cloud.test"}])).await;
        (site, hub, host)
    }
}

impl State {
    fn respond(&mut self, query: Message) -> Message {
        self.queries += 1;
        let mut response = query.into_response();
        let question = response.queries[0].clone();
        match &self.answer {
            Ok(addresses) => {
                let data = addresses.iter().map(|&address| RData::from(address));
                let data = data.filter(|data| data.record_type() == question.query_type);
                response.add_answers(data.map(|data| Record::from_rdata(question.name.clone(), 1, data)));
            }
            Err(code) => response.metadata.response_code = *code,
        }
        response
    }
}

#[tokio::test]
async fn a_name_is_published_as_addresses_and_followed_as_its_ttl_expires() {
    let first = [fresh_address().unwrap(), Ipv6Addr::LOCALHOST.into()];
    let upstream = Upstream::start(Ok(first.into())).await;
    let (_site, hub, host) = upstream.serve().await;
    eventually_answers(&hub, &host, &first).await;
    let second = [fresh_address().unwrap(), fresh_address().unwrap()];

    upstream.answer(Ok(second.into())).await;

    eventually_answers(&hub, &host, &second).await;
}

#[tokio::test]
async fn the_last_answer_stays_while_look_ups_fail_even_across_a_restart() {
    let addresses = [fresh_address().unwrap()];
    let upstream = Upstream::start(Ok(addresses.into())).await;
    let (site, hub, host) = upstream.serve().await;
    eventually_answers(&hub, &host, &addresses).await;
    site.host_ready(&host, "True").await;

    upstream.answer(Err(ResponseCode::ServFail)).await;
    steadily_answers(Timer::Lookup, &hub, &host, &addresses).await;

    restart(&hub).await;
    steadily_answers(Timer::Lookup, &hub, &host, &addresses).await;
}

#[tokio::test]
async fn a_name_that_does_not_exist_yet_is_published_once_it_does_and_holds_up_no_other_cluster() {
    let upstream = Upstream::start(Err(ResponseCode::NXDomain)).await;
    let (site, hub, host) = upstream.serve().await;
    site.west.expose("echo").await;
    eventually_answers(&hub, &host, &[site.west.address()]).await;

    upstream.answer(Ok(vec![site.east.address()])).await;

    eventually_answers(&hub, &host, &site.addresses()).await;
}

#[tokio::test]
async fn a_name_that_is_gone_leaves_the_hubs_answers() {
    let addresses = [fresh_address().unwrap()];
    let upstream = Upstream::start(Ok(addresses.into())).await;
    let (_site, hub, host) = upstream.serve().await;
    eventually_answers(&hub, &host, &addresses).await;

    upstream.answer(Err(ResponseCode::NXDomain)).await;

    eventually_answers(&hub, &host, &[]).await;
}

#[tokio::test]
async fn a_name_that_is_gone_takes_its_addresses_with_it_but_not_at_a_name_server_that_never_saw_it() {
    let addresses = [fresh_address().unwrap()];
    let (upstream, outside) =
        (Upstream::start(Ok(addresses.into())).await, Upstream::start(Err(ResponseCode::NXDomain)).await);
    let (site, hub, host) = upstream.serve().await;
    let (seeing, blind) = (site.name_server(), site.name_server());
    for (server, name, resolver) in [(&seeing, "seeing", &upstream), (&blind, "blind", &outside)] {
        server.flag("resolver", resolver.addr);
        site.follow(server, name, hub.webhook_addr()).await;
        eventually_answers(server, &host, &addresses).await;
    }
    site.host_ready(&host, "True").await;
    steadily_answers(Timer::Watches, &blind, &host, &addresses).await;
    hub.process().kill();

    upstream.answer(Err(ResponseCode::NXDomain)).await;

    eventually_answers(&seeing, &host, &[]).await;
    assert_eq!(blind.dns().addresses(&host).await.unwrap(), addresses.into());
    hub.start().await.unwrap();
    for server in [&hub, &*blind] {
        eventually_answers(server, &host, &[]).await;
    }
    assert!(site.withheld(&host, "east", "NoAddress").await.contains("does not resolve"));
}

also_through_an_agent!(a_name_is_published_as_addresses_and_followed_as_its_ttl_expires,);
