//! The built-in DNS server beside gdnsd, under dnsperf, with weights and geography in both.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::{
    figure::{Figure, Target, median},
    stage::{Controller, Stage, UNAUDITED, ZONE, expose, name},
};
use crate::{
    Fleet, Process,
    net::{Dns, fresh_address, port},
    process::isolated,
    resource::WORKLOAD_CLUSTERS,
    run,
    services::geo_database,
    tools::Tool,
    wait,
};

const ROUNDS: usize = 5;
const HOSTS: usize = 1000;
/// Each cluster's name, continent and weight. The database puts the client in Europe.
const CLUSTERS: [(&str, &str, u32); 3] = [("east", "EU", 75), ("west", "EU", 25), ("far", "NA", 100)];

pub(super) async fn per_second(binary: &Path) -> Result<Vec<Figure>> {
    let stage = Stage::start(binary, UNAUDITED).await?;
    let fleet = stage.control.fleet();
    let (database, europe) =
        (fleet.path("geo.mmdb"), json!({"continent": {"code": "EU"}, "country": {"iso_code": "DE"}}));
    fs::write(&database, geo_database(&[("127.0.0.0/8", europe)])?)?;
    stage.hub.process().stop().await?;
    stage.hub.flag("geo-database", database.display()).start().await?;
    let controllers = try_join_all(CLUSTERS.map(|_| Controller::start())).await?;
    let (mut clusters, mut hosts) = (Vec::new(), Vec::new());
    for ((cluster, continent, weight), controller) in CLUSTERS.into_iter().zip(&controllers) {
        let cluster = stage.workload_cluster(cluster).await?;
        let spec = json!({"spec": {"weight": weight, "clients": {"continents": [continent]}}});
        stage.objects(WORKLOAD_CLUSTERS).patch(cluster.name(), &spec).await?;
        hosts = expose(&cluster, (0..HOSTS).map(name), controller.address).await?;
        stage.settle().await?;
        clusters.push(cluster);
    }
    let addresses = Vec::from_iter(controllers.iter().map(|controller| controller.address));
    let questions =
        fleet.write("questions", &hosts.iter().map(|host| format!("{host} A\n")).collect::<String>())?;
    // dnsperf takes its share of the cores, so on a small machine gdnsd may do better with one thread.
    let (single, _single) = gdnsd(fleet, &hosts, &addresses, 1).await?;
    let (threaded, _threaded) =
        gdnsd(fleet, &hosts, &addresses, std::thread::available_parallelism()?.get()).await?;

    let servers = [stage.hub.dns(), single, threaded];
    for server in servers {
        wait::until("each answer is one of the nearest clusters", async || {
            let mut answers = BTreeSet::new();
            for host in &hosts {
                answers.insert(Vec::from_iter(server.addresses(host).await?));
            }
            ensure!(
                answers == [vec![addresses[0]], vec![addresses[1]]].into(),
                "{server:?} gives {answers:?}"
            );
            Ok(())
        })
        .await?;
    }
    let mut rates: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUNDS {
        for (server, rates) in servers.into_iter().zip(&mut rates) {
            rates.push(dnsperf(server, &questions).await?);
        }
    }
    let [hub, single, threaded] = rates.map(|rates| median(&rates));
    let figure = Figure::new("DNS queries a second, beside gdnsd", hub, "");
    Ok(vec![figure.beside(single.max(threaded)).target(Target::TimesAtLeast(1.0))])
}

/// gdnsd turns a database into a table of networks as it starts, so it is given that table.
async fn gdnsd(
    fleet: &Fleet,
    hosts: &[String],
    addresses: &[IpAddr],
    threads: usize,
) -> Result<(Dns, Process)> {
    let (directory, address) = (fleet.path("gdnsd"), SocketAddr::new(fresh_address()?, port::RESOLVER));
    fs::create_dir_all(directory.join("zones"))?;
    let members = |wanted: &str| -> String {
        let members = CLUSTERS.iter().zip(addresses).filter(|((_, continent, _), _)| *continent == wanted);
        members.map(|((name, _, weight), address)| format!("{name} => [{address}, {weight}]\n")).collect()
    };
    let resources = (0..hosts.len()).map(|number| {
        let (europe, america) = (members("EU"), members("NA"));
        format!("r{number} => {{ dcmap => {{ eu => {{ plugin => weighted, {europe} }}, na => {{ plugin => weighted, {america} }} }} }}\n")
    });
    let configuration = format!(
        r#"options => {{
            listen => "{address}", udp_threads => {threads}, run_dir => "{0}/run", state_dir => "{0}/state"
        }}
        plugins => {{ geoip => {{
            maps => {{ world => {{ datacenters => [na, eu], nets => {{ 127.0.0.0/8 => [eu, na] }} }} }}
            map => world
            resources => {{ {1} }}
        }} }}"#,
        directory.display(),
        String::from_iter(resources),
    );
    fs::write(directory.join("config"), configuration)?;
    let records = hosts.iter().enumerate().map(|(number, host)| format!("{host}. 10 DYNA geoip!r{number}\n"));
    let apex = "@ SOA ns hostmaster 1 3600 600 86400 10\n@ NS ns\nns A 127.0.0.1\n";
    fs::write(directory.join("zones").join(ZONE), format!("{apex}{}", String::from_iter(records)))?;
    let mut command = isolated(&Tool::Gdnsd.path().await?);
    command.arg("-c").arg(&directory).arg("start");
    let process = Process::new(command, fleet.path("gdnsd.log"));
    process.start()?;
    process.until("gdnsd serves its zone", async || Dns(address).soa(ZONE).await.map(drop)).await?;
    Ok((Dns(address), process))
}

async fn dnsperf(Dns(server): Dns, questions: &Path) -> Result<f64> {
    let mut command = isolated(&Tool::Dnsperf.path().await?);
    command.args(["-s", &server.ip().to_string(), "-p", &server.port().to_string(), "-l", "4", "-c", "8"]);
    // `-e` turns on EDNS, which real resolvers use.
    command.args(["-e", "-d"]).arg(questions);
    let output = run(command, "").await?;
    let value = |label: &str| {
        let found = output.lines().find_map(|line| line.trim().strip_prefix(label));
        found.map(str::trim).with_context(|| format!("dnsperf printed no {label}\n{output}"))
    };
    let codes = value("Response codes:")?;
    ensure!(codes.starts_with("NOERROR") && !codes.contains(','), "{server} answered {codes}");
    Ok(value("Queries per second:")?.parse()?)
}
