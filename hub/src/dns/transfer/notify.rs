//! Tells a secondary that a zone has changed (RFC 1996).

use std::{
    collections::BTreeMap,
    future::pending,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, ensure};
use fleetgate_shared::{host_naming::Zone, scheduling::Doubling};
use futures::future::join_all;
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode},
    rr::{RecordType, TSigner},
};
use tokio::{
    net::UdpSocket,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::versions::{Current, Version};
use crate::dns::{counters::Counters, tsig::unix_time};

const DEADLINE: Duration = Duration::from_secs(1);
const RETRY: Doubling = Doubling { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

pub(in crate::dns) struct Notifier {
    pub(in crate::dns) key: TSigner,
    /// The address that the server listens on.
    pub(in crate::dns) own: IpAddr,
    pub(in crate::dns) counters: Counters,
}

/// The last NOTIFY for one zone.
struct Sent {
    serial: u32,
    /// How often announcing this serial has failed.
    failures: u32,
    /// `None` once it is acknowledged.
    retry: Option<Instant>,
}

impl Notifier {
    /// Announces each version of each zone until the secondary acknowledges it or the next is made. It never ends.
    pub(in crate::dns) async fn run(self, secondary: SocketAddr, mut versions: watch::Receiver<Current>) {
        let mut sent: BTreeMap<Zone, Sent> = BTreeMap::new();
        loop {
            let current = versions.borrow_and_update().clone();
            let mut announcing = Vec::new();
            for (domain, version) in &current {
                announcing.push(self.announce(secondary, version, sent.remove(domain)));
            }
            let outcomes = join_all(announcing).await;
            sent = current.keys().cloned().zip(outcomes).collect();
            let retry = sent.values().filter_map(|sent| sent.retry).min();
            tokio::select! {
                Ok(()) = versions.changed() => {}
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
                else => pending().await,
            }
        }
    }

    /// Sends a NOTIFY, if one is due.
    async fn announce(&self, secondary: SocketAddr, version: &Version, last: Option<Sent>) -> Sent {
        let (serial, was_failing) = (version.serial, last.as_ref().is_some_and(|last| last.retry.is_some()));
        let failures = match last.filter(|last| last.serial == serial) {
            Some(last) if last.retry.is_none_or(|retry| Instant::now() < retry) => return last,
            Some(last) => last.failures,
            None => 0,
        };
        let Err(error) = self.send(secondary, version).await else {
            self.counters.notifies_acknowledged.inc();
            return Sent { serial, failures: 0, retry: None };
        };
        if !was_failing {
            let zone = &version.apex.settings.domain;
            tracing::warn!(%secondary, %zone, cause = format!("{error:#}"), "cannot notify a secondary name server");
        }
        self.counters.notifies_failed.inc();
        Sent {
            serial,
            failures: failures.saturating_add(1),
            retry: Some(Instant::now() + RETRY.delay(failures)),
        }
    }

    async fn send(&self, secondary: SocketAddr, version: &Version) -> anyhow::Result<()> {
        let mut notify = Message::query();
        (notify.metadata.op_code, notify.metadata.authoritative) = (OpCode::Notify, true);
        notify.add_query(Query::query(version.apex.name.clone(), RecordType::SOA));
        notify.add_answer(version.apex.soa(version.serial));
        notify.finalize(&self.key, unix_time())?;

        // By default a secondary takes NOTIFY only from its primary's address, so that is the source where it can be.
        let source = match secondary {
            _ if secondary.is_ipv4() == self.own.is_ipv4() => self.own,
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((source, 0)).await?;
        socket.connect(secondary).await?;
        socket.send(&notify.to_vec()?).await?;
        let mut bytes = Vec::with_capacity(2048);
        timeout(DEADLINE, socket.recv_buf(&mut bytes)).await.ok().context("it does not answer")??;
        let response = Message::from_vec(&bytes).ok().filter(|it| it.metadata.id == notify.metadata.id);
        let code = response.context("it sends what is not an answer")?.metadata.response_code;
        ensure!(
            code == ResponseCode::NoError,
            "it answers {code}; check that it has the zone and the key, and allows NOTIFY with that key"
        );
        Ok(())
    }
}
