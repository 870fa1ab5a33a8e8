//! The drill of docs/recovery.md: the hub's cluster is lost, and an old backup is restored into another.

use std::{collections::BTreeSet, convert::Infallible, net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    Replica,
    net::{Balancer, Dns, Relay, fresh_address},
    resource::{SECRETS, secret_text},
};

use crate::fixture::*;

type Answers = Vec<(String, BTreeSet<IpAddr>)>;

/// Ends at the first answer that fails or differs. `hub` may fail, since a resolver then asks another server.
async fn ask_all_the_time(servers: &[Dns], hub: Dns, expected: &Answers) -> Result<Infallible> {
    loop {
        for (host, addresses) in expected {
            for server in servers {
                let answer = server.addresses(host).await.with_context(|| format!("{host} at {server:?}"))?;
                ensure!(answer == *addresses, "{server:?} answers {host} with {answer:?}, not {addresses:?}");
            }
            if let Ok(answer) = hub.addresses(host).await {
                ensure!(
                    answer == *addresses,
                    "the restored hub answers {host} with {answer:?}, not {addresses:?}"
                );
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn an_old_backup_takes_over_with_no_wrong_answer_and_the_old_hub_then_changes_nothing() {
    let (mut site, old, new) = tokio::join!(Site::new(), OwnControl::start("old"), OwnControl::start("new"));
    site.move_to(&old).await;
    let endpoint = Balancer::start().await.unwrap();
    let flags = ["--manage=*", &format!("--webhook-url=https://{}", endpoint.addr())];
    let [old_hub, new_hub]: [Replica; 2] =
        [old.0, new.0].map(|cluster| site.replica(&site.access(cluster), &flags));
    endpoint.add(old_hub.webhook_addr());
    old_hub.start().await.unwrap();
    let to_west = Relay::to(site.west.api_addr()).await.unwrap();
    let west = site.access(&site.west).via(&to_west);
    let (_agent, ()) = tokio::join!(site.start_agent(&site.east), site.register_as("west", &west));
    let servers = [site.name_server(), site.name_server()];
    site.follow(&servers[0], "first", endpoint.addr()).await;
    site.follow(&servers[1], "second", endpoint.addr()).await;
    let (moved, deleted) =
        (site.expose_everywhere(&old_hub, "moved").await, site.west.expose("deleted").await);
    site.host_ready(&deleted, "True").await;

    let backup = site.control.fleet().path("hub.backup");
    site.command(&["backup", backup.to_str().unwrap()]).await.unwrap();

    let elsewhere = [fresh_address().unwrap(), fresh_address().unwrap()];
    site.east.set_addresses("moved", &elsewhere[..1]).await;
    site.west.set_addresses("moved", &elsewhere[1..]).await;
    site.west.ingresses().delete("deleted").await.unwrap();
    let newer = site.expose_everywhere(&old_hub, "newer").await;
    let chosen = site.west.expose_ingress(&annotated("shop", "fleetgate.dev/host", "shop")).await;
    let expected: Answers = vec![
        (moved, elsewhere.into()),
        (deleted, [].into()),
        (newer.clone(), site.addresses().into()),
        (chosen, [site.west.address()].into()),
    ];
    for server in &servers {
        for (host, addresses) in &expected {
            eventually_equals(host, addresses.clone(), async || server.dns().addresses(host).await).await;
        }
    }
    let (dns, new_dns) = (servers.each_ref().map(|server| server.dns()), new_hub.dns());

    let drill = async {
        old_hub.process().kill();
        old.0.process().kill();
        to_west.cut();
        site.control = new.0;
        site.command(&["restore", backup.to_str().unwrap()]).await.unwrap();
        new_hub.start().await.unwrap();
        endpoint.add(new_hub.webhook_addr());

        // West stays out of reach for a while, so the new hub has only the backup's routes of it.
        eventually("east alone has reported", async || {
            let status = site.command(&["status"]).await?;
            ensure!(status.contains("has yet to hear from west."), "{status}");
            Ok(())
        })
        .await;
        let first = site.east.expose("first-new").await;
        for server in &servers {
            eventually_answers(server, &first, &[site.east.address()]).await;
        }
        to_west.mend();
        site.cluster_condition("west", "WebhooksSynced", "True").await;
        let last = site.expose_everywhere(&new_hub, "last-new").await;
        for server in &servers {
            eventually_answers(server, &last, &site.addresses()).await;
        }
        for cluster in [&site.east, &site.west] {
            eventually("the newer host has the new hub's key", async || {
                let source = site.objects(SECRETS).get(&format!("{newer}-source")).await?;
                let copy = cluster.secrets().get(&newer).await?;
                ensure!(secret_text(&source, "tls.key")? == secret_text(&copy, "tls.key")?, "it has not");
                Ok(())
            })
            .await;
            cluster.settled("last-new").await;
        }
        eventually_answers(&new_hub, &last, &site.addresses()).await;
        steadily_answers(Timer::Watches, &new_hub, &last, &site.addresses()).await;

        // It is still behind the endpoint, so it may get calls too. Its key for the newer host is outdated.
        let both = site.addresses();
        let before =
            (site.east.writes_by(AGENT_USER).unwrap(), site.west.writes_by(&site.namespace).unwrap());
        old.0.restart().await.unwrap();
        old_hub.process().start().unwrap();
        eventually_logs(old_hub.process(), "has taken over").await;
        eventually_reports(&old_hub, "fleetgate_superseded", 1.0).await;
        tokio::join!(
            steadily_writes_nothing(Timer::Retry, &site.east, AGENT_USER, &before.0),
            steadily_writes_nothing(Timer::Retry, &site.west, &site.namespace, &before.1),
            steadily_answers(Timer::Retry, &servers[0], &last, &both),
        );
        fails_saying(old_hub.dns().addresses(&last).await, "Server Failure");
        site.control = old.0;
        assert!(site.command(&["status"]).await.unwrap().contains("Superseded"));
        for command in [&["backup"][..], &["cluster", "detach", "west"], &["nameserver", "token", "third"]] {
            fails_saying(site.command(command).await, "the hub that has taken over");
        }
    };
    tokio::select! {
        Err(wrong) = ask_all_the_time(&dns, new_dns, &expected) => panic!("{wrong:#}"),
        () = drill => {}
    }
}
