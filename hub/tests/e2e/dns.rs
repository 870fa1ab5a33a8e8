//! The built-in name server's protocol.

use fleetgate_local_setup::{
    Replica,
    net::{Relay, fresh_address, https},
};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, RecordType},
};

use crate::fixture::*;

/// The response over UDP, once it is known to equal the one over TCP.
async fn ask(hub: &Replica, name: &str, record_type: RecordType) -> Message {
    let udp = hub.dns().udp(name, record_type).await.unwrap();
    let tcp = hub.dns().tcp(name, record_type).await.unwrap();
    assert_eq!(udp.metadata.response_code, tcp.metadata.response_code);
    assert_eq!((answers(&udp), udp.authorities.len()), (answers(&tcp), tcp.authorities.len()));
    udp
}

fn answers(response: &Message) -> Vec<String> {
    let mut answers: Vec<_> = response.answers.iter().map(|record| record.data.to_string()).collect();
    answers.sort();
    answers
}

fn assert_negative(response: &Message, code: ResponseCode, zone: &str) {
    assert_eq!(response.metadata.response_code, code, "{response}");
    assert!(response.metadata.authoritative && response.answers.is_empty(), "{response}");
    let [soa] = &response.authorities[..] else { panic!("not one authority: {response}") };
    assert_eq!((soa.record_type(), soa.name.to_string()), (RecordType::SOA, format!("{zone}.")));
}

#[tokio::test]
async fn a_host_is_answered_with_authority_over_udp_and_tcp_in_any_letter_case() {
    let (site, hub) = Site::running_with(&["--manage=*", "--dns-ttl=42s"]).await;
    let host = site.east.expose("echo").await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;

    for name in [host.clone(), host.to_uppercase(), host.replace('e', "E")] {
        let response = ask(&hub, &name, RecordType::A).await;

        assert_eq!(answers(&response), [site.east.address().to_string()]);
        assert_eq!(response.answers[0].ttl, 42);
        assert!(response.metadata.authoritative && !response.metadata.recursion_available);
        // Resolvers that randomise the case drop a response that changes it.
        assert_eq!(response.queries[0].name.to_ascii(), format!("{name}."));
    }
}

#[tokio::test]
async fn a_missing_type_is_nodata_a_missing_name_nxdomain_and_another_zone_refused() {
    let (site, hub) = Site::running().await;
    let (host, zone) = (site.east.expose("echo").await, &site.zone);
    let pending = host_of(&site.east.create(&ingress("pending")).await);
    site.east.key(&pending).await;
    eventually_answers(&hub, &host, &[site.east.address()]).await;

    for (name, record_type) in [
        (&host, RecordType::AAAA),
        (&host, RecordType::TXT),
        (&host, RecordType::SOA),
        (zone, RecordType::A),
        (&pending, RecordType::A),
    ] {
        assert_negative(&ask(&hub, name, record_type).await, ResponseCode::NoError, zone);
    }
    for name in [format!("absent.{zone}"), format!("below.{host}")] {
        assert_negative(&ask(&hub, &name, RecordType::A).await, ResponseCode::NXDomain, zone);
    }
    for name in ["other.test".into(), "test".into(), format!("not{zone}")] {
        let response = ask(&hub, &name, RecordType::A).await;
        assert_eq!(
            (response.metadata.response_code, response.answers.len()),
            (ResponseCode::Refused, 0),
            "{name}"
        );
    }
}

#[tokio::test]
async fn the_apex_has_a_soa_and_the_name_servers_of_the_flag() {
    let site = Site::new().await;
    let (zone, glue) = (&site.zone, fresh_address().unwrap());
    let hub = site.start_hub(&[&format!("--dns-nameservers=a.{zone}={glue},b.other.test")]).await;

    assert_eq!(
        answers(&ask(&hub, zone, RecordType::NS).await),
        [format!("a.{zone}."), "b.other.test.".into()]
    );
    assert_eq!(answers(&ask(&hub, &format!("a.{zone}"), RecordType::A).await), [glue.to_string()]);
    let response = ask(&hub, zone, RecordType::SOA).await;
    let RData::SOA(soa) = &response.answers[0].data else { panic!("{response}") };
    assert_eq!(soa.mname.to_string(), format!("a.{zone}."));
}

#[tokio::test]
async fn an_answer_too_large_for_udp_is_a_sample_and_whole_over_tcp() {
    let (site, hub) = Site::running().await;
    let host = host_of(&site.east.create(&ingress("echo")).await);
    site.west.create(&ingress("echo")).await;

    for cluster in [&site.east, &site.west] {
        cluster.set_addresses("echo", &(0..20).map(|_| fresh_address().unwrap()).collect::<Vec<_>>()).await;
    }

    let over_tcp = async || Ok(hub.dns().tcp(&host, RecordType::A).await?.answers.len());
    eventually_equals("the number of answers", 40, over_tcp).await;
    let response = hub.dns().udp(&host, RecordType::A).await.unwrap();
    assert!(!response.metadata.truncation && (20..30).contains(&response.answers.len()), "{response}");
}

#[tokio::test]
async fn garbage_and_an_idle_connection_do_not_stop_the_server() {
    let site = Site::new().await;
    let hub = site.start_hub(&[]).await;
    let socket = tokio::net::UdpSocket::bind((hub.dns().0.ip(), 0)).await.unwrap();
    let _idle = tokio::net::TcpStream::connect(hub.dns().0).await.unwrap();
    let name_that_points_at_itself = b"\0\x01\0\0\0\x01\0\0\0\0\0\0\xc0\x0c\0\x01\0\x01";

    for packet in [&b""[..], b"\0", &[0; 12], &[0xff; 600], name_that_points_at_itself] {
        socket.send_to(packet, hub.dns().0).await.unwrap();
    }

    assert_eq!(answers(&ask(&hub, &site.zone, RecordType::NS).await), [format!("ns.{}.", site.zone)]);
}

#[tokio::test]
async fn before_the_first_sync_a_host_is_servfail_and_never_nxdomain() {
    let (site, first) = Site::running().await;
    let host = site.expose_everywhere(&first, "echo").await;
    let cable = Relay::to(site.control.api_addr()).await.unwrap();
    cable.stall();
    let hub = site.replica(&site.access(site.control).via(&cable), &["--manage=*"]);

    hub.flag("webhook-url", first.webhook_url()).process().start().unwrap();

    let response = eventually("the server answers", async || hub.dns().udp(&host, RecordType::A).await).await;
    assert_eq!(response.metadata.response_code, ResponseCode::ServFail);
    let readiness =
        eventually("HTTP is served", async || https::get_plain(hub.http_addr(), "/readyz").await).await;
    assert_eq!(readiness.0, 503);
    cable.mend();
    let first_answer = eventually("it has synced", async || hub.dns().addresses(&host).await).await;
    assert_eq!(first_answer, site.addresses().into());
}
