//! The worst input of every kind at once, beside thousands of agents and a cluster that only does its work.

use std::{cell::Cell, fs, time::Duration};

use anyhow::ensure;
use fleetgate_local_setup::kind::source;
use futures::{
    StreamExt,
    future::{join_all, ready, try_join_all},
    stream::FuturesUnordered,
};
use hickory_proto::rr::RecordType;
use tokio::io::{AsyncBufReadExt, BufReader, WriteHalf};

use super::{
    bodies::{DENSEST, MIB, report_head, with_junk},
    connections::{DNS, TLS, flood, unfinished_head},
    counts::sized,
    *,
};

/// These fill most of the room that tokens share. A token for each would bring room of its own, as a large fleet does.
const AGENTS: usize = 4200;
const TOKENS: usize = 6;

fn charts_memory_limit() -> f64 {
    let values = fs::read_to_string(source("manifests/chart/values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&values).unwrap();
    values["resources"]["limits"]["memory"].as_str().unwrap().strip_suffix("Mi").unwrap().parse().unwrap()
}

/// A connection that is never opened again, so a call fails if the hub has closed it.
struct Kept<S>(BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Kept<S> {
    fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    async fn send(&mut self, request: &str) -> Result<()> {
        self.0.write_all(request.as_bytes()).await?;
        Ok(self.0.flush().await?)
    }

    /// The next response's head and body.
    async fn response(&mut self) -> Result<(String, Vec<u8>)> {
        let mut head = String::new();
        while self.0.read_line(&mut head).await? > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
        self.0.read_exact(&mut body).await?;
        Ok((head, body))
    }

    /// The body of the next response, which must be a success.
    async fn receive(&mut self) -> Result<Vec<u8>> {
        let (head, body) = self.response().await?;
        ensure!(head.starts_with("HTTP/1.1 20"), "the answer is {head:?}");
        Ok(body)
    }

    async fn call(&mut self, request: &str) -> Result<Vec<u8>> {
        self.send(request).await?;
        self.receive().await
    }
}

fn poll(token: &str, version: &str) -> String {
    let header = format!("If-None-Match: {version}");
    report_head(token, &header).replace("POST /agent/v1/report", "GET /agent/v1/desired")
}

fn review_of(webhook: &Webhook, ingress: &Value) -> String {
    let body = json!({"request": {"uid": "u", "namespace": "default", "object": ingress}}).to_string();
    webhook.head(&format!("Content-Length: {}", body.len())) + &body
}

fn report_of(token: &str, body: &str) -> String {
    report_head(token, &format!("Content-Length: {}", body.len())) + body
}

/// All call at once from one address, as after a restart behind an Ingress. Like agents, they try again.
async fn crowd(
    site: &Site,
    hub: &Replica,
    webhook: &Webhook,
    tokens: &[String],
) -> Vec<Kept<TlsStream<TcpStream>>> {
    // A resumed session of TLS 1.2 needs no key exchange, which is most of the time of a debug build.
    let door = Door::speaking(&rustls::version::TLS12, site, hub).await;
    let mut polls = Vec::new();
    for token in tokens {
        let download = Kept::new(door.connect().await.unwrap()).call(&poll(token, "none")).await.unwrap();
        let download: Value = serde_json::from_slice(&download).unwrap();
        polls.push(poll(token, download["version"].as_str().unwrap()));
    }
    // A long poll is silent for a while. The quickest call that needs a token shows that the connection is in.
    let proof = webhook.head("Content-Length: 0");
    let enter = async |poll: &String| {
        let mut agent = Kept::new(door.connect().await?);
        agent.send(&proof).await?;
        ensure!(agent.response().await?.0.starts_with("HTTP/1.1 400"), "the connection is closed");
        agent.send(poll).await?;
        Ok(agent)
    };
    // The last one waits for all the others.
    let retry = |poll| wait::within(5 * wait::DEADLINE, "an agent gets in", async move || enter(poll).await);
    try_join_all(polls.iter().cycle().take(AGENTS).map(retry)).await.unwrap()
}

/// One token's connections, each with a request answered and the next far from its end.
async fn proven_flood(webhook: &Webhook) -> Vec<TcpStream> {
    let (mut held, head) = (Vec::new(), unfinished_head());
    let proof = webhook.head("Content-Length: 0");
    for _ in 0..1500 {
        let mut stream = TcpStream::connect(webhook.addr).await.unwrap();
        assert_eq!(status_on(&mut stream, &[proof.as_bytes()]).await.unwrap(), 400);
        stream.write_all(&head).await.unwrap();
        held.push(stream);
    }
    held
}

/// Sends ten bodies that lack their last part, and returns once one has been refused for the others' sake.
async fn unfinished<S: AsyncRead + AsyncWrite>(
    connect: impl AsyncFn() -> Result<S>,
    head: &str,
) -> Vec<WriteHalf<S>> {
    let request = [head.as_bytes(), &vec![b' '; 7 * MIB]].concat();
    let send = async |_| {
        let (mut reader, mut writer) = tokio::io::split(connect().await.unwrap());
        let _ = writer.write_all(&request).await;
        let mut line = [0; "HTTP/1.1 503".len()];
        let refusal = async move { reader.read_exact(&mut line).await.is_ok() && line.ends_with(b"503") };
        (Box::pin(refusal), writer)
    };
    let (refusals, writers): (Vec<_>, Vec<_>) = join_all((0..10).map(send)).await.into_iter().unzip();
    let refusals = FuturesUnordered::from_iter(refusals);
    assert!(refusals.any(ready).await, "none of the bodies was refused");
    writers
}

#[tokio::test]
async fn all_worst_cases_at_once_fit_the_charts_memory_limit_and_keep_no_other_cluster_out() {
    fleetgate_local_setup::raise_file_limit().unwrap();
    let (site, hub) = running().await;
    site.register(&site.west).await;
    let (east, west) = (Webhook::of(&hub, &site.east).await, Webhook::of(&hub, &site.west).await);
    let (door, process) = (Door::of(&site, &hub).await, hub.process());
    let mut tokens =
        join_all((0..TOKENS + 2).map(async |number| site.token(&format!("edge{number}")).await)).await;
    let (rogue, honest) = (tokens.pop().unwrap(), tokens.pop().unwrap());
    let (review, report) = (review_of(&west, &ingress("echo")), report_of(&honest, "{}"));
    for token in tokens.iter().chain([&rogue, &honest]) {
        let report = async || Kept::new(door.connect().await?).call(&report_of(token, "{}")).await;
        eventually("the hub knows the token", report).await;
    }
    let note = |what: &str| println!("{what}: {:.0} MiB at the peak", process.peak_memory().unwrap());
    let large_report = report_of(&honest, &format!("{{{}}}", " ".repeat(10_000)));
    let ends_its_connection = async |report: &str| {
        let mut agent = Kept::new(door.connect().await.unwrap());
        agent.send(report).await.unwrap();
        agent.response().await.unwrap().0.contains("connection: close")
    };
    assert!(!ends_its_connection(&large_report).await);
    note("before");

    let mut agents = crowd(&site, &hub, &east, &tokens).await;
    note("with the agents");
    assert!(ends_its_connection(&large_report).await, "grown buffers are kept although memory is short");
    assert!(!ends_its_connection(&report).await, "each heartbeat costs a handshake");

    let rounds = Cell::new(0);
    let ordinary = async {
        let mut kept = Kept::new(TcpStream::connect(west.addr).await.unwrap());
        loop {
            kept.call(&review).await.expect("a review on an old connection");
            Kept::new(door.connect().await.unwrap()).call(&review).await.expect("a review on a new one");
            Kept::new(door.connect().await.unwrap()).call(&report).await.expect("a report");
            rounds.set(rounds.get() + 1);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let worst = async {
        let _proven = proven_flood(&east).await;
        note("and one token's connections");

        // Four records of a ClientHello that is nearly as long as TLS allows.
        let record = [&TLS[..5], &[0; 16 << 10]].concat();
        let hello = [TLS, &[0; (16 << 10) - 4], &record, &record, &record[..15 << 10]].concat();
        let reviews = async || drop(Kept::new(door.connect().await.unwrap()).call(&review).await.unwrap());
        let is_healthy =
            async || assert_eq!(https::get_plain(hub.http_addr(), "/healthz").await.unwrap().0, 200);
        let asks = async || drop(hub.dns().tcp(&site.zone, RecordType::SOA).await.unwrap());
        drop(flood(process, door.addr, 323, &hello, reviews).await);
        let _idle = flood(process, door.addr, 2048, &[], reviews).await;
        // Again, since the idle ones have closed the first, and these take the most memory.
        let _handshakes = flood(process, door.addr, 323, &hello, reviews).await;
        let _operators = flood(process, hub.http_addr(), 256, &unfinished_head(), is_healthy).await;
        let _dns = flood(process, hub.dns().0, 512, &[DNS, &[0; 4000]].concat(), asks).await;
        note("and strangers on every listener");

        let length = format!("Content-Length: {}", 8 * MIB);
        let _reviews =
            unfinished(async || Ok(TcpStream::connect(east.addr).await?), &east.head(&length)).await;
        let _reports = unfinished(async || door.connect().await, &report_head(&rogue, &length)).await;
        note("and unfinished bodies");

        let route = json!({"namespace": "a", "name": "b", "uid": "c", "live": false, "key": "Pending", "addresses": vec!["a"; 550_000]});
        let densest_report = json!({"report": {"routes": [route], "webhook": "Pending", "deliveries": []}});
        let densest_report = report_of(&rogue, &densest_report.to_string());
        let (densest, largest) =
            (review_of(&east, &with_junk(DENSEST)), review_of(&west, &sized(1000, 5000)));
        let reviewed = async |review: &str| status(east.addr, &[review.as_bytes()]).await.unwrap();
        let reported =
            async { status_on(door.connect().await.unwrap(), &[densest_report.as_bytes()]).await.unwrap() };
        // The report is parsed whole, and only then found to have too many addresses.
        let statuses = tokio::join!(reviewed(&densest), reviewed(&densest), reviewed(&largest), reported);
        assert_eq!(statuses, (200, 200, 200, 400));
        note("and the densest bodies");
    };
    tokio::select! {
        () = worst => {}
        never = ordinary => never,
    }

    assert!(rounds.get() > 1, "the ordinary calls did not overlap with the floods");
    for polled in join_all(agents.iter_mut().map(Kept::receive)).await {
        polled.expect("an agent's long poll");
    }
    let (peak, limit) = (process.peak_memory().unwrap(), charts_memory_limit());
    assert!(peak < limit, "the hub took {peak:.0} MiB, and the chart gives it {limit}");
}
