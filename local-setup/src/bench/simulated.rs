//! An agent without a cluster. It makes the real agent's calls at the real agent's pace, over TLS, and
//! reports a key as copied as soon as it has received it.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use reqwest::{Client, RequestBuilder, header};
use ring::{
    digest::{SHA256, digest},
    rand::{SystemRandom, generate},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::stage::{NAMESPACE, derived_host};
use crate::{
    background::{self, Task},
    net::{https, port},
};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);
const REPEAT: Duration = Duration::from_secs(2);
/// What a busy hub asks for.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const GATHER: Duration = Duration::from_millis(20);

pub(super) struct SimulatedAgent {
    line: Line,
    /// Keyed by the Ingress's name.
    ingresses: watch::Sender<BTreeMap<String, Ingress>>,
    running: Option<Task>,
}

struct Ingress {
    uid: String,
    placement: String,
    address: IpAddr,
    has_key: bool,
}

#[derive(Clone)]
struct Line {
    client: Client,
    url: String,
    token: String,
    cluster_uid: String,
}

impl SimulatedAgent {
    /// Prepares an agent without starting it. It will connect to `hub`, and trust `ca` for that IP address.
    pub(super) fn new(
        cluster: &str,
        hub: SocketAddr,
        ca: &str,
        names: impl Iterator<Item = String>,
        address: IpAddr,
    ) -> Result<Self> {
        let line = Line {
            client: https::trusting(ca)?.build()?,
            url: format!("https://{hub}/agent/v1"),
            token: format!("fleetgate_{cluster}_{}", random_hex::<32>()?),
            cluster_uid: random_hex::<18>()?,
        };
        let ingresses = names.map(|name| {
            let placement = format!("{NAMESPACE}/{}", derived_host(&name));
            Ok((name, Ingress { uid: random_hex::<18>()?, placement, address, has_key: false }))
        });
        Ok(Self { line, ingresses: watch::Sender::new(ingresses.collect::<Result<_>>()?), running: None })
    }

    /// The spec of its WorkloadCluster, as `fleetgate cluster token` writes it.
    pub(super) fn registration(&self) -> Value {
        json!({"agent": {"tokenHash": HEXLOWER.encode(digest(&SHA256, self.line.token.as_bytes()).as_ref())}})
    }

    pub(super) fn start(&mut self) -> Result<()> {
        let (line, ingresses) = (self.line.clone(), self.ingresses.clone());
        self.running = Some(background::spawn(async move {
            // An agent has nothing to report before the hub has told it what to look for.
            let version = line.download("none", &ingresses).await.unwrap_or_default();
            tokio::join!(
                line.keep_downloading(version, &ingresses),
                line.keep_uploading(ingresses.subscribe())
            );
        })?);
        Ok(())
    }

    pub(super) fn set_address(&self, name: &str, address: IpAddr) {
        self.ingresses.send_modify(|all| all.get_mut(name).into_iter().for_each(|it| it.address = address));
    }
}

impl Line {
    async fn keep_downloading(
        &self,
        mut version: String,
        ingresses: &watch::Sender<BTreeMap<String, Ingress>>,
    ) {
        loop {
            sleep(GATHER).await;
            version = self.download(&version, ingresses).await.unwrap_or(version);
        }
    }

    /// Polls for the desired state, and returns its version if it changed.
    async fn download(
        &self,
        known: &str,
        ingresses: &watch::Sender<BTreeMap<String, Ingress>>,
    ) -> Option<String> {
        let poll = |again: bool| {
            let request = self.client.get(format!("{}/desired", self.url));
            request.header(header::IF_NONE_MATCH, if again { "none" } else { known })
        };
        let download: Value = serde_json::from_slice(&self.call(poll).await).ok()?;
        let grants = &download["desired"]["grants"];
        ingresses.send_if_modified(|all| {
            let mut changed = false;
            for ingress in all.values_mut().filter(|ingress| !ingress.has_key) {
                ingress.has_key = grants[&ingress.placement]["Granted"]["key"].is_string();
                changed |= ingress.has_key;
            }
            changed
        });
        download["version"].as_str().map(Into::into)
    }

    async fn keep_uploading(&self, mut ingresses: watch::Receiver<BTreeMap<String, Ingress>>) {
        let mut pause = REPEAT;
        loop {
            let routes: Vec<Value> = ingresses.borrow_and_update().iter().map(route).collect();
            let upload = json!({"report": {"routes": routes, "webhook": "Working", "deliveries": []}});
            self.call(|_| self.client.post(format!("{}/report", self.url)).json(&upload)).await;
            sleep(GATHER).await;
            pause = if timeout(pause, ingresses.changed()).await.is_ok() { REPEAT } else { HEARTBEAT };
        }
    }

    /// Retries until a call succeeds, and returns the body. `request` is told whether an earlier attempt failed.
    async fn call(&self, request: impl Fn(bool) -> RequestBuilder) -> Vec<u8> {
        let (mut pause, mut again) = (Duration::from_millis(100), false);
        loop {
            let attempt =
                request(again).bearer_auth(&self.token).header("fleetgate-cluster-uid", &self.cluster_uid);
            let response = attempt.send().await;
            if response.as_ref().is_ok_and(|it| it.headers().contains_key(header::RETRY_AFTER)) {
                sleep(RETRY_AFTER).await;
            }
            if let Ok(body) = async { response?.error_for_status()?.bytes().await }.await {
                return body.into();
            }
            let jitter = random::<1>().map_or(0.0, |[byte]| f64::from(byte) / 1024.0);
            sleep(pause.mul_f64(1.0 - jitter)).await;
            (pause, again) = ((pause * 2).min(Duration::from_secs(5)), true);
        }
    }
}

fn route((name, ingress): (&String, &Ingress)) -> Value {
    json!({
        "namespace": NAMESPACE,
        "name": name,
        "uid": ingress.uid,
        "live": true,
        "key": if ingress.has_key { "Copied" } else { "Pending" },
        "addresses": [ingress.address],
        "health": {"port": port::HTTPS, "plain": false},
    })
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    Ok(generate::<[u8; BYTES]>(&SystemRandom::new()).ok().context("no randomness")?.expose())
}

pub(super) fn random_hex<const BYTES: usize>() -> Result<String> {
    Ok(HEXLOWER.encode(&random::<BYTES>()?))
}
