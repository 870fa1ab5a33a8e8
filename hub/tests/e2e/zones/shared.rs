//! A zone in which others have names too.

use fleetgate_local_setup::net::fresh_address;
use hickory_proto::rr::RecordType;

use super::*;

#[tokio::test]
async fn a_name_is_given_once_it_is_nobody_elses_and_the_rest_of_the_zone_stays() {
    let (site, hub) = Site::running_with(&["--dns-repair-interval=1s"]).await;
    let (east, domain, theirs) = (&site.east, format!("brand-{}", site.zone), fresh_address().unwrap());
    let records = format!("@ MX 10 mail\nmail A {theirs}\nwww A {theirs}\n");
    let bind = Bind::start(site.control.fleet(), &domain, &records).await.unwrap();
    let provider = on_bind(&site, &bind).await;
    let spec =
        json!({"domain": domain, "shared": true, "namespaces": [east.namespace], "dnsProvider": provider});
    add_zone(&site, "brand", spec).await;
    let stranger = site.west.within(&format!("{}-other", east.namespace)).await;
    let [www, mail, blog] = ["www", "mail", "blog"].map(|label| format!("{label}.{domain}"));
    let naming = |name: &str, host: &str| with_rules(name, &[rule(host, &["/"])]);
    let is_withheld_for = async |words: &str| {
        eventually(&format!("{www} is withheld for {words:?}"), async || {
            let message = site.withheld(&www, "east", "NameNotGiven").await;
            ensure!(message.contains(words), "{message}");
            Ok(())
        })
        .await;
    };

    assert!(!is_managed(&east.create(&with(ingress("shop"), &[("host", &www)])).await));
    east.set_addresses("shop", &[east.address()]).await;
    is_withheld_for("is in a shared zone.").await;
    east.event_on("shop", "HostRefused").await;

    stranger.create(&naming("rival", &www)).await;
    is_withheld_for("has a rule for it").await;
    bind.set(&www, Vec::new()).await.unwrap();
    let serial = bind.serial().await.unwrap();
    steadily(Timer::Watches, "nothing is issued or written", async || {
        ensure!(site.objects(SECRETS).find(&format!("{www}-source")).await?.is_none(), "there is a key");
        ensure!(bind.serial().await? == serial, "the zone has changed");
        Ok(())
    })
    .await;

    stranger.ingresses().delete("rival").await.unwrap();
    assert_eq!(host_of(&east.adopted("shop").await), www);
    resolves(bind.dns(), &www, &[east.address()]).await;
    resolves(bind.dns(), &mail, &[theirs]).await;
    assert_eq!(bind.dns().udp(&domain, RecordType::MX).await.unwrap().answers.len(), 1);
    stranger.refuses(&naming("rival", &www), "belongs to the namespace").await;
    stranger.create(&naming("webmail", &mail)).await;

    hub.process().stop().await.unwrap();
    stranger.create(&naming("blog", &blog)).await;
}
