//! A hub that has too little CPU, or too few files, for its probes.

use std::{net::IpAddr, path::Path, time::Duration};

use anyhow::ensure;
use fleetgate_local_setup::{Replica, cluster::Authority, net::fresh_address};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};

use super::load_balancers::frozen;
use crate::{
    fixture::*,
    traffic::outside::{Backend, PORT, tls},
};

const SKIPPED: &str = r#"fleetgate_probes_total{outcome="skipped"}"#;

/// An Ingress with an HTTPS probe.
async fn expose(cluster: &Workload, name: &str, addresses: &[IpAddr]) -> String {
    let mut manifest = annotated(name, "fleetgate.dev/health-port", &PORT.to_string());
    manifest["metadata"]["annotations"]["fleetgate.dev/health-path"] = "/".into();
    let host = host_of(&cluster.create(&manifest).await);
    cluster.set_addresses(name, addresses).await;
    host
}

/// A healthy server that is some way off: its part of the TLS handshake comes after 300 ms.
async fn serve_from_afar(address: IpAddr) {
    let listener = TcpListener::bind((address, PORT)).await.unwrap();
    let acceptor = tls::acceptor(&Authority::new("backend").unwrap().server("other.test").unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            tokio::spawn(async move {
                stream.readable().await?;
                sleep(Duration::from_millis(300)).await;
                let mut stream = acceptor.accept(stream).await?;
                let _ = stream.read(&mut [0; 1024]).await?;
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
                stream.shutdown().await
            });
        }
    });
}

#[tokio::test]
async fn a_hub_that_runs_for_a_twentieth_of_the_time_withdraws_no_healthy_address_and_says_that_it_is_behind()
{
    let (site, hub) = Site::running().await;
    let both @ [east, west] = [(); 2].map(|()| fresh_address().unwrap());
    // West stays whatever the probes say, so that the answer cannot fail open.
    site.steer("west", serde_json::json!({"probes": false})).await;
    serve_from_afar(east).await;
    let host = expose(&site.east, "echo", &[east]).await;
    expose(&site.west, "echo", &[west]).await;
    eventually_answers(&hub, &host, &both).await;
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 2.0).await;

    for _ in 0..8 {
        hub.process().freeze().unwrap();
        sleep(Duration::from_millis(2280)).await;
        hub.process().thaw().unwrap();
        sleep(Duration::from_millis(120)).await;
    }

    assert_eq!(hub.dns().addresses(&host).await.unwrap(), both.into());
    assert!(!hub.process().log().contains("a target is down"));
    eventually("the metric shows the delay", async || {
        let delay = hub.metric("fleetgate_probe_delay_seconds_sum").await?;
        ensure!(delay > 8.0, "{delay}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn probes_of_frozen_servers_leave_files_for_the_others_and_a_hub_without_files_gives_no_verdict() {
    const FILES: u64 = 200;
    let site = Site::new().await;
    let (limited, program) = (format!("ulimit -n {FILES} && exec \"$0\" \"$@\""), binary().to_str().unwrap());
    let args = [
        "-c",
        &limited,
        program,
        "serve",
        "--zone",
        &site.zone,
        "--namespace",
        &site.namespace,
        "--manage=*",
    ];
    let hub =
        Replica::new(site.control.fleet(), Path::new("/bin/sh"), &site.access(site.control), &args).unwrap();
    hub.flag("webhook-url", hub.webhook_url()).start().await.unwrap();
    site.register(&site.east).await;
    let three @ [healthy, dying, _] = [(); 3].map(|()| fresh_address().unwrap());
    let [_healthy, dies, freezes] = three.map(Backend::open);
    let host = expose(&site.east, "echo", &three).await;
    eventually_answers(&hub, &host, &three).await;
    eventually_reports(&hub, r#"fleetgate_probe_targets{state="up"}"#, 6.0).await;
    freezes.close().await;
    let mut listeners = vec![frozen(three[2]).await];
    eventually_answers(&hub, &host, &[healthy, dying]).await;

    // Each of these 256 probes would hold a file all the time.
    let many = [(); 16].map(|()| fresh_address().unwrap());
    for address in many {
        listeners.push(frozen(address).await);
    }
    for number in 0..16 {
        expose(&site.east, &format!("frozen-{number}"), &many).await;
    }
    eventually("all are probed", async || {
        let mut targets = 0.0;
        for state in ["up", "down", "untried"] {
            targets += hub.metric(&format!("fleetgate_probe_targets{{state=\"{state}\"}}")).await?;
        }
        ensure!(targets >= 256.0, "{targets}");
        Ok(())
    })
    .await;
    dies.close().await;
    eventually_answers(&hub, &host, &[healthy]).await;
    let open = hub.process().open_files().unwrap();
    assert!(open < 180, "{open} files are open");

    let pid = Pid::from_raw(hub.process().id().unwrap().cast_signed());
    let allow = |files| prlimit(pid, Resource::Nofile, Rlimit { current: Some(files), maximum: Some(FILES) });
    allow(3).unwrap();
    steadily_answers(Timer::Probes, &hub, &host, &[healthy]).await;
    allow(FILES).unwrap();
    assert!(hub.metric(SKIPPED).await.unwrap() > 0.0);
}
