//! The host that is in every cluster: its answers, and the size of its objects.

use std::{collections::BTreeSet, net::IpAddr, time::Instant};

use anyhow::{Context, Result};
use hickory_proto::rr::RecordType;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    layout::EVERYWHERE,
    population::{PAUSE, Population},
};
use crate::{
    Replica,
    bench::stage::derived_host,
    net::addresses_in,
    resource::{CERTIFICATES, DNS_RECORDS, SECRETS, items},
    wait::DEADLINE,
};

/// A UDP answer is a sample, so one alone would show little.
pub(super) const SAMPLES: usize = 100;
const KIB: f64 = 1024.0;

#[derive(Debug)]
pub(super) struct Answers {
    /// How many of the UDP answers are truncated, empty, or have another host's address.
    pub(super) bad_datagrams: f64,
    /// How many addresses the TCP answer lacks, or has too many.
    pub(super) wrong_over_tcp: f64,
}

/// Sizes are those of the JSON, in KiB. A Secret is stored as protobuf, which is smaller.
#[derive(Debug)]
pub(super) struct Objects {
    pub(super) record: f64,
    pub(super) certificate: f64,
    pub(super) secret: f64,
    /// Keys and values, as the API server counts them.
    pub(super) annotations: f64,
    /// How many clusters the DNSRecord lacks an endpoint or a probe of. One that outgrew etcd would stay small and stale.
    pub(super) unrecorded: f64,
}

impl Population {
    /// Waits a while for the TCP answer to be whole. One that never is gives a figure, so that the run goes on.
    pub(super) async fn answers_everywhere(&self, server: &Replica) -> Result<Answers> {
        let (host, started) = (derived_host(EVERYWHERE), Instant::now());
        let all: BTreeSet<IpAddr> = self.controllers.iter().map(|controller| controller.address).collect();
        let wrong = loop {
            let wrong = (&addresses_in(&server.dns().tcp(&host, RecordType::A).await?) ^ &all).len();
            if wrong == 0 || started.elapsed() > DEADLINE {
                break wrong;
            }
            sleep(PAUSE).await;
        };
        let mut bad_datagrams = 0.0;
        for _ in 0..SAMPLES {
            // The query has no EDNS, so a datagram holds 512 bytes.
            let response = server.dns().udp(&host, RecordType::A).await?;
            let found = addresses_in(&response);
            bad_datagrams +=
                f64::from(response.metadata.truncation || found.is_empty() || !found.is_subset(&all));
        }
        Ok(Answers { bad_datagrams, wrong_over_tcp: wrong as f64 })
    }

    pub(super) async fn objects_everywhere(&self) -> Result<Objects> {
        let (host, started) = (derived_host(EVERYWHERE), Instant::now());
        let (record, unrecorded) = loop {
            let record = self.stage.objects(DNS_RECORDS).get(&host).await?;
            let lists = [&record["spec"]["endpoints"], &record["status"]["probes"]];
            let unrecorded = lists.map(|list| items(list).len().abs_diff(self.layout.clusters));
            if unrecorded == [0, 0] || started.elapsed() > DEADLINE {
                break (record, unrecorded[0].max(unrecorded[1]));
            }
            sleep(PAUSE).await;
        };
        let certificate = self.stage.objects(CERTIFICATES).get(&host).await?;
        let name = certificate["spec"]["secretName"].as_str().context("the Certificate names no Secret")?;
        let secret = self.stage.objects(SECRETS).get(name).await?;
        let annotations = secret["metadata"]["annotations"].as_object().into_iter().flatten();
        let annotations = annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len));
        let size = |object: &Value| object.to_string().len() as f64 / KIB;
        Ok(Objects {
            record: size(&record),
            certificate: size(&certificate),
            secret: size(&secret),
            annotations: annotations.sum::<usize>() as f64 / KIB,
            unrecorded: unrecorded as f64,
        })
    }
}
