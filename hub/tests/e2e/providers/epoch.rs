//! A restored hub records its epoch at the provider.

use data_encoding::BASE64;
use fleetgate_local_setup::{resource::SECRETS, services::Bind};

use super::{route53_stage::Stage, *};

/// Raises the epoch as `fleetgate restore` does.
pub(super) async fn restart_in(site: &Site, hub: &Replica, epoch: &str) {
    hub.process().stop().await.unwrap();
    let entry = json!({"data": {"epoch": BASE64.encode(epoch.as_bytes())}});
    site.objects(SECRETS).patch("fleetgate-identity", &entry).await.unwrap();
    hub.start().await.unwrap();
}

#[tokio::test]
async fn a_restored_hub_records_its_epoch_in_bind_and_goes_on_writing() {
    let site = Site::new().await;
    let bind = Bind::start(site.control.fleet(), &site.zone, "").await.unwrap();
    let hub = hub_for(&site, &["--dns-provider=rfc2136", "--shutdown-delay=0s"]);
    hub.flag("rfc2136-server", bind.dns().0).flag("rfc2136-key-file", bind.key_file().display());
    start(&site, &hub).await;
    let host = expose_as(&site, "shop").await;
    resolves(bind.dns(), &host, &[site.east.address()]).await;
    let name =
        epoch_name(&site, bind.dns().texts(&format!("_fleetgate.{host}")).await.unwrap().first().unwrap());

    for epoch in ["9", "10"] {
        restart_in(&site, &hub, epoch).await;
        resolves(bind.dns(), &expose_as(&site, &format!("in{epoch}")).await, &[site.east.address()]).await;
        assert_eq!(bind.dns().texts(&name).await.unwrap(), [format!("fleetgate.dev/epoch={epoch}")].into());
    }
}

#[tokio::test]
async fn a_restored_hub_records_its_epoch_in_route53_and_goes_on_writing() {
    let stage = Stage::running().await;
    let (site, east) = (&stage.site, [(stage.site.east.address(), 100)]);
    let host = expose_as(site, "shop").await;
    stage.weighs(&host, &east).await;
    let name = epoch_name(site, &stage.sets(&host, "TXT").await.unwrap().remove(0));

    for epoch in ["9", "10"] {
        restart_in(site, &stage.hub, epoch).await;
        stage.weighs(&expose_as(site, &format!("in{epoch}")).await, &east).await;
        assert_eq!(stage.sets(&name, "TXT").await.unwrap(), [format!("\"fleetgate.dev/epoch={epoch}\"")]);
    }
    assert_eq!(stage.front.lock().writes.concat().matches("<Action>CREATE").count(), 2);
}
