//! Turns load-balancer names into addresses, again as their TTLs expire.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    time::{Duration, Instant},
};

use fleetgate_shared::scheduling::Backoff;
use hickory_proto::rr::{RData, RecordType};
use plan::answer::Lookup;

use super::lookups::{Lookups, is_own_trouble};
use crate::store::index::Reporter;

const SHORTEST_TTL: Duration = Duration::from_secs(1);

pub(super) async fn follow(lookups: &Lookups, name: String, mut reporter: Reporter<'_, Lookup>) {
    lookups.follow_balancer(&name, Lookup::Untried, |lookup| reporter.report(lookup)).await;
}

impl Lookups {
    /// Resolves `name` for ever, going on from `known`, and passes each result to `note`. After a failure the last known addresses are kept.
    /// An answer that the name has none is no failure: its former addresses may be a stranger's by now.
    pub(crate) async fn follow_balancer(&self, name: &str, known: Lookup, mut note: impl FnMut(Lookup)) {
        let mut backoff = Backoff::default();
        let mut last: Option<BTreeSet<IpAddr>> =
            if let Lookup::Answered(known) = known { Some(known) } else { None };
        let mut failing = false;
        loop {
            let (v4, v6) = tokio::join!(self.ask(name, RecordType::A), self.ask(name, RecordType::AAAA));
            // Half an answer would take the other IP family out of DNS.
            if [&v4, &v6].into_iter().any(|answer| answer.as_ref().is_err_and(is_own_trouble)) {
                backoff.wait().await;
                continue;
            }
            let is_whole = v4.is_ok() && v6.is_ok();
            let mut addresses: BTreeSet<IpAddr> = BTreeSet::new();
            for (answer, is_v4) in [(&v4, true), (&v6, false)] {
                match answer {
                    Ok(answer) => addresses.extend(answer.records.iter().filter_map(RData::ip_addr)),
                    Err(_) => {
                        addresses.extend(last.iter().flatten().filter(|address| address.is_ipv4() == is_v4))
                    }
                }
            }
            if !addresses.is_empty() || last.is_some() || is_whole {
                last = Some(addresses);
            }
            note(last.clone().map_or(Lookup::Failed, Lookup::Answered));
            let expiry = v4.iter().chain(&v6).filter_map(|answer| answer.valid_until).min();
            if expiry.is_none() && !failing {
                let cause =
                    v4.err().or(v6.err()).map_or("it has no address".into(), |error| error.to_string());
                tracing::warn!(name, cause, "cannot resolve a load balancer");
            }
            failing = expiry.is_none();
            // A family that failed is asked for again soon. The other comes from the cache meanwhile.
            match expiry.filter(|_| is_whole) {
                Some(expiry) => {
                    backoff.reset();
                    tokio::time::sleep(expiry.saturating_duration_since(Instant::now()).max(SHORTEST_TTL))
                        .await;
                }
                None => backoff.wait().await,
            }
        }
    }
}
