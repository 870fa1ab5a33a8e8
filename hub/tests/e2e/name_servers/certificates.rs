//! A CA rotation and an ACME order, which both wait for name servers.

use anyhow::ensure;
use fleetgate_local_setup::resource::{CERTIFICATES, managed_host};
use http::StatusCode;

use crate::{
    fixture::*,
    traffic::outside::{AcmeServer, Resolver},
};

#[tokio::test]
async fn a_rotation_waits_for_a_name_server_which_then_needs_no_new_ca_file_and_never_trusts_the_old_ca_again()
 {
    let site = Site::new().await;
    let (hub, server) = (site.start_hub(&["--manage=*"]).await, site.name_server());
    site.register(&site.east).await;
    let token = site.follow(&server, "away", hub.webhook_addr()).await;
    let backup = site.control.fleet().path("hub.backup");
    site.command(&["backup", backup.to_str().unwrap()]).await.unwrap();
    let old = site.ca().await;
    server.process().kill();

    site.command(&["ca", "rotate", "--now"]).await.unwrap();

    steadily(Timer::CaSwitch, "the old CA signs", async || {
        ensure!(site.ca().await == old, "the switch did not wait");
        Ok(())
    })
    .await;
    let status = site.command(&["status"]).await.unwrap();
    assert!(status.contains("waits for the name server away"), "{status}");

    server.start().await.unwrap();
    eventually_equals("the CAs", 1, async || {
        let bundle = site.command(&["ca", "bundle"]).await?;
        ensure!(!bundle.contains(old.trim()), "the old CA is not retired");
        Ok(bundle.matches("BEGIN").count())
    })
    .await;
    // Its --hub-ca still holds the old CA alone.
    server.start().await.unwrap();
    let host = site.east.expose("echo").await;
    eventually_answers(&server, &host, &[site.east.address()]).await;

    // The steps of docs/recovery.md for a backup that is older than the rotation.
    hub.process().stop().await.unwrap();
    site.command(&["restore", backup.to_str().unwrap()]).await.unwrap();
    hub.start().await.unwrap();
    eventually_logs(server.process(), "UnknownIssuer").await;
    site.command(&["ca", "rotate", "--now", "--deadline=1s"]).await.unwrap();
    let bundle = site.command(&["ca", "bundle"]).await.unwrap();
    server.point_at(&hub.webhook_url(), &bundle, &token).unwrap();
    eventually("the cluster admits again", async || {
        site.east.ingresses().apply(&ingress("later")).await.and_then(|it| managed_host(&it))
    })
    .await;
    site.east.set_addresses("later", &[site.east.address()]).await;
    let later = host_of(&site.east.adopted("later").await);
    eventually_answers(&server, &later, &[site.east.address()]).await;
    assert_eq!(server.dns().addresses(&host).await.unwrap(), [site.east.address()].into());
}

#[tokio::test]
async fn a_challenge_is_posted_only_when_every_name_server_that_follows_serves_it() {
    let (site, resolver) = (Site::new().await, Resolver::start().await);
    let acme = AcmeServer::start(&site, resolver.dns).await;
    let hub = site.start_hub(&acme.with(&["--manage=*"])).await;
    site.register(&site.east).await;
    let servers = [site.name_server(), site.name_server()];
    site.follow(&servers[0], "quick", hub.webhook_addr()).await;
    site.follow(&servers[1], "slow", hub.webhook_addr()).await;
    site.command(&["nameserver", "token", "never-started"]).await.unwrap();
    resolver.delegate(&[servers[1].dns()]);
    servers[1].process().freeze().unwrap();

    let host = site.east.expose("echo").await;

    let challenge = format!("_acme-challenge.{host}");
    eventually_equals("the challenges", 1, async || Ok(servers[0].dns().texts(&challenge).await?.len()))
        .await;
    steadily(Timer::Challenge, "no challenge is posted", async || {
        let is_waited_for = site.command(&["nameserver", "list"]).await?.matches("current").count() == 2;
        // On a slow machine the frozen one may turn stale first, and rightly holds nothing up then.
        ensure!(acme.calls(AcmeServer::CHALLENGE, StatusCode::OK).is_empty() || !is_waited_for, "one is");
        Ok(())
    })
    .await;
    servers[1].process().thaw().unwrap();
    site.east.key(&host).await;
    assert_eq!(acme.orders(), 1, "{}", site.objects(CERTIFICATES).get(&host).await.unwrap());
    eventually_equals("the challenges", 0, async || Ok(servers[1].dns().texts(&challenge).await?.len()))
        .await;
}
