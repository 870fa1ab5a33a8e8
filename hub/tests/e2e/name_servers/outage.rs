//! What a name server does with no hub.

use std::{fs, time::Duration};

use anyhow::ensure;
use fleetgate_local_setup::{NameServer, net::fresh_address};
use hickory_proto::{op::ResponseCode, rr::RecordType};
use serde_json::json;

use crate::{
    fixture::*,
    traffic::outside::{Backend, PORT, Resolver},
};

#[tokio::test]
async fn with_no_hub_it_fails_over_and_restarts_knowing_which_address_is_dead() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let servers = [site.name_server(), site.name_server()];
    let hub = site
        .start_hub(&["--manage=*", &NameServer::delegation(&site.zone, &servers), &resolver.flag()])
        .await;
    tokio::join!(site.register(&site.east), site.register(&site.west));
    let [east, west] = site.addresses();
    let (east_backend, west_backend) = (Backend::open(east), Backend::open(west));
    let manifest = annotated("shop", "fleetgate.dev/health-port", &PORT.to_string());
    let host = host_of(&site.east.create(&manifest).await);
    site.west.create(&manifest).await;
    site.east.set_addresses("shop", &[east]).await;
    site.steer("west", json!({"priority": -1})).await;
    site.follow(&servers[0], "first", hub.webhook_addr()).await;
    assert!(site.complaints(&hub).await.contains("one region, first"));
    site.follow(&servers[1], "second", hub.webhook_addr()).await;
    // Only the hub's resolver knows the standby's name, and only after the name servers have got it.
    site.west.set_load_balancer("shop", json!([{"hostname": "west.balancer.test"}])).await;
    eventually_logs(servers[1].process(), "west.balancer.test").await;
    resolver.address("west.balancer.test", west);
    for server in &servers {
        eventually_answers(server, &host, &[east]).await;
        eventually_answers(server, &format!("ns2.{}", site.zone), &[servers[1].dns().0.ip()]).await;
        eventually("both addresses are known to be up", async || {
            let stored = fs::read_to_string(server.state_dir().join("zone"))?;
            ensure!(stored.matches(r#""health":"Up""#).count() == 2, "{stored}");
            Ok(())
        })
        .await;
    }
    let complaints = site.complaints(&hub).await;
    assert!(!complaints.contains("region") && !complaints.contains("NameServer"), "{complaints}");
    eventually_reports(&hub, r#"fleetgate_name_servers{state="current"}"#, 2.0).await;

    hub.process().kill();
    servers[1].process().kill();
    east_backend.close().await;

    eventually_answers(&servers[0], &host, &[west]).await;
    eventually("the failure is stored", async || {
        ensure!(fs::read_to_string(servers[0].state_dir().join("zone"))?.contains(r#""Down""#), "it is not");
        Ok(())
    })
    .await;
    servers[0].start().await.unwrap();
    assert_eq!(servers[0].dns().addresses(&host).await.unwrap(), [west].into());
    // This one was down when the address died.
    servers[1].start().await.unwrap();
    eventually_answers(&servers[1], &host, &[west]).await;
    steadily_answers(Timer::Watches, &servers[0], &host, &[west]).await;
    let unknown = servers[0].dns().udp(&format!("none.{}", site.zone), RecordType::A).await.unwrap();
    assert_eq!(unknown.metadata.response_code, ResponseCode::NXDomain);

    let _east_backend = Backend::open(east);
    west_backend.close().await;
    for server in &servers {
        eventually_answers(server, &host, &[east]).await;
    }
    site.name_server_is("first", "stale").await;
    assert!(site.command(&["status"]).await.unwrap().contains("it last followed the hub"));
}

#[tokio::test]
async fn its_copy_survives_any_kill_and_a_damaged_one_is_an_error() {
    let site = Site::new().await;
    let (hub, server) = (site.start_hub(&["--manage=*"]).await, site.name_server());
    site.register(&site.east).await;
    let (steady, moving) = (site.east.expose("steady").await, site.east.expose("moving").await);
    site.follow(&server, "only", hub.webhook_addr()).await;
    assert!(site.complaints(&hub).await.contains("the delegation has one address"));
    let file = server.state_dir().join("zone");
    eventually_answers(&server, &steady, &[site.east.address()]).await;
    eventually_answers(&server, &moving, &[site.east.address()]).await;
    server.process().stop().await.unwrap();
    server.start().await.unwrap();

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        site.east.set_addresses("moving", &[fresh_address().unwrap()]).await;
        tokio::time::sleep(Duration::from_millis(rng.u64(..150))).await;
        hub.process().freeze().unwrap();
        server.start().await.unwrap();
        assert_eq!(server.dns().addresses(&steady).await.unwrap(), [site.east.address()].into());
        assert_eq!(server.dns().addresses(&moving).await.unwrap().len(), 1);
        hub.process().thaw().unwrap();
    }

    hub.process().kill();
    server.process().kill();
    let whole = fs::read(&file).unwrap();
    // What a kill in the middle of a write leaves.
    let partial = server.state_dir().join(".tmp.fleetgate-partial");
    fs::write(&partial, &whole[..whole.len() / 2]).unwrap();
    server.start().await.unwrap();
    assert_eq!(server.dns().addresses(&steady).await.unwrap(), [site.east.address()].into());
    assert!(!partial.exists());

    server.process().kill();
    let edited = String::from_utf8_lossy(&whole).replace("steady", "stead1");
    for damaged in [&whole[..whole.len() / 2], edited.as_bytes(), b""] {
        fs::write(&file, damaged).unwrap();
        fails_saying(server.start().await, "zone cannot be read: it is damaged");
        assert_eq!(fs::read(&file).unwrap(), damaged);
    }

    fs::remove_file(&file).unwrap();
    server.process().start().unwrap();
    eventually_logs(server.process(), "has_zone=false").await;
    fails_saying(server.dns().addresses(&steady).await, "Server Failure");
}
