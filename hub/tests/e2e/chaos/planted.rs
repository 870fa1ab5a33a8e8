//! The checks can fail. Each fault is planted from outside, behind the model's back.

use std::time::Duration;

use anyhow::ensure;
use fleetgate_local_setup::{
    net::fresh_address,
    resource::{INGRESSES, SECRETS, WORKLOAD_CLUSTERS},
    wait,
};
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use super::{QUIET, inputs::*, leaks, populated, world::World};
use crate::fixture::*;

async fn is_caught(world: &World, expected: &str) {
    let violation = timeout(wait::DEADLINE, world.violation()).await.expect("the checker saw nothing");
    assert!(format!("{violation:#}").contains(expected), "{violation:#}");
}

#[tokio::test]
async fn the_checker_catches_every_kind_of_planted_fault() {
    let shop = Slot { cluster: "west", namespace: "shop", name: "www" };
    let blog = Slot { cluster: "west", namespace: "blog", name: "echo" };
    let world = populated(|slot| [shop, blog].contains(&slot)).await;
    let (host, west) = (world.qualified("www"), world.cluster("west"));
    let address = |slot| world.memory.borrow().inputs.ingresses[&slot].now.unwrap().address.unwrap();
    let is_sound = async || {
        eventually("the fleet is sound", async || world.compare().await).await;
        if let Ok(violation) = timeout(Duration::from_secs(1), world.violation()).await {
            panic!("{violation:#}");
        }
    };
    is_sound().await;

    let before = world.usage();
    let mut held = Vec::new();
    for _ in 0..100 {
        held.push(TcpStream::connect(world.replicas[0].webhook_addr()).await.unwrap());
    }
    eventually("the open files are noticed", async || {
        let outcome = format!("{:?}", leaks::expect_flat(&[before.clone(), before.clone(), world.usage()]));
        ensure!(outcome.contains("the open files of the replicas grow"), "{outcome}");
        Ok(())
    })
    .await;
    drop(held);

    // Without the hub's label, so that the hub leaves it there.
    let key = west.objects(SECRETS, "shop").get(&host).await.unwrap();
    let stolen = json!({"metadata": {"name": host}, "data": key["data"]});
    for (cluster, namespace, expected) in
        [("home", "shop", "no right"), ("west", "blog", "key has a second owner")]
    {
        let secrets = world.cluster(cluster).objects(SECRETS, namespace);
        secrets.create(&stolen).await.unwrap();
        is_caught(&world, expected).await;
        secrets.delete(&host).await.unwrap();
    }

    // Again and again, since the hub repairs its provider now and then.
    let hijack = async {
        loop {
            world.bind.set(&host, vec![address(shop).into(), address(blog).into()]).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        () = is_caught(&world, "www has a second owner") => {}
        never = hijack => never,
    }
    world.bind.set(&host, Vec::new()).await.unwrap();

    let drain = async |drained: bool| {
        let patch = json!({"spec": {"drained": drained}});
        world.site.objects(WORKLOAD_CLUSTERS).patch("west", &patch).await.unwrap();
    };
    drain(true).await;
    eventually_answers(&world.replicas[0], &host, &[]).await;
    is_caught(&world, "stopped resolving").await;
    drain(false).await;
    is_sound().await;

    let meddle = async {
        loop {
            let _ = west.objects(SECRETS, "shop").delete(&host).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let noticed = eventually("the writes are noticed", async || {
        let outcome = format!("{:?}", world.stays_quiet(QUIET).await);
        ensure!(outcome.contains("the writes go on"), "{outcome}");
        Ok(())
    });
    tokio::select! {
        () = noticed => {}
        never = meddle => never,
    }

    let elsewhere = fresh_address().unwrap();
    let status = json!({"loadBalancer": {"ingress": [{"ip": elsewhere}]}});
    west.objects(INGRESSES, "shop").patch_status("www", &status).await.unwrap();
    eventually_answers(&world.replicas[0], &host, &[elsewhere]).await;
    let difference = world.compare().await.unwrap_err().to_string();
    assert!(difference.contains("answers www with"), "{difference}");
}
