//! Name servers follow the zones.

use fleetgate_local_setup::NameServer;
use hickory_proto::{op::ResponseCode, rr::RecordType};
use serde_json::json;

use super::add_zone;
use crate::fixture::*;

#[tokio::test]
async fn a_name_server_follows_an_added_zone_and_answers_for_its_apex_with_no_hub() {
    let site = Site::new().await;
    let servers = [site.name_server()];
    let (server, domain, east) = (&servers[0], format!("brand-{}", site.zone), site.east.address());
    // With the name server as the hub's resolver, the zone is delegated once that serves it.
    let resolver = format!("--resolver={}", server.dns().0);
    let hub = site.start_hub(&["--manage=*", &NameServer::delegation(&site.zone, &servers), &resolver]).await;
    site.register(&site.east).await;
    site.follow(server, "first", hub.webhook_addr()).await;
    let before = server.dns().udp(&domain, RecordType::SOA).await.unwrap();
    assert_eq!(before.metadata.response_code, ResponseCode::Refused);

    add_zone(&site, "brand", json!({"domain": domain, "ttl": "42s"})).await;
    let manifest = annotated("shop", "fleetgate.dev/host", &domain);
    eventually("the apex is given out", async || site.east.ingresses().create(&manifest).await).await;
    site.east.set_addresses("shop", &[east]).await;

    eventually_answers(&hub, &domain, &[east]).await;
    eventually_answers(server, &domain, &[east]).await;
    let status = r#"-o=jsonpath={.status.conditions[?(@.type=="Delegated")].status}"#;
    eventually_equals("Delegated", "True", async || {
        site.control.kubectl(&["-n", &site.namespace, "get", "managedzone", "brand", status], "").await
    })
    .await;

    hub.process().kill();
    server.process().stop().await.unwrap();
    server.start().await.unwrap();

    assert_eq!(server.dns().addresses(&domain).await.unwrap(), [east].into());
    let name_servers = server.dns().udp(&domain, RecordType::NS).await.unwrap().answers;
    let shown = Vec::from_iter(name_servers.iter().map(|record| (record.ttl, record.data.to_string())));
    assert_eq!(shown, [(42, format!("ns1.{}.", site.zone))]);
}
