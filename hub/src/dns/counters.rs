//! The built-in server's metrics. Each counter is looked up once, since finding one by its label would cost more than
//! answering the query.

use hickory_proto::op::ResponseCode;
use plan::answer::nearest::Closeness;
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};

use crate::metrics::register;

#[derive(Clone)]
pub(super) struct Counters {
    queries: [IntCounter; 5],
    nearest: [IntCounter; 4],
    pub(super) geo_reloads_loaded: IntCounter,
    pub(super) geo_reloads_failed: IntCounter,
    pub(super) rate_limited: IntCounter,
    pub(super) transfers_sent: IntCounter,
    pub(super) transfers_refused: IntCounter,
    pub(super) notifies_acknowledged: IntCounter,
    pub(super) notifies_failed: IntCounter,
}

impl Counters {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let labelled =
            |name, help, label| register(registry, IntCounterVec::new(Opts::new(name, help), &[label])?);
        let queries = labelled("dns_queries_total", "Queries to the built-in server.", "rcode")?;
        let transfers = labelled("dns_transfers_total", "Requests for a zone transfer.", "outcome")?;
        let notifies =
            labelled("dns_notifies_total", "NOTIFY messages sent to secondary name servers.", "outcome")?;
        let nearest = labelled("dns_nearest_total", "Answers that depend on where the client is.", "match")?;
        let reloads = labelled("dns_geo_reloads_total", "Changes of --geo-database.", "outcome")?;
        let rate_limited = IntCounter::new(
            "dns_rate_limited_total",
            "UDP queries above --dns-rate-limit, which were told to use TCP.",
        )?;
        Ok(Self {
            queries: ["NOERROR", "NXDOMAIN", "SERVFAIL", "REFUSED", "other"]
                .map(|code| queries.with_label_values(&[code])),
            nearest: ["network", "country", "continent", "none"].map(|it| nearest.with_label_values(&[it])),
            geo_reloads_loaded: reloads.with_label_values(&["loaded"]),
            geo_reloads_failed: reloads.with_label_values(&["failed"]),
            rate_limited: register(registry, rate_limited)?,
            transfers_sent: transfers.with_label_values(&["sent"]),
            transfers_refused: transfers.with_label_values(&["refused"]),
            notifies_acknowledged: notifies.with_label_values(&["acknowledged"]),
            notifies_failed: notifies.with_label_values(&["failed"]),
        })
    }

    pub(super) fn nearest(&self, closeness: Closeness) {
        let [network, country, continent, none] = &self.nearest;
        let counter = match closeness {
            Closeness::Network(_) => network,
            Closeness::Country => country,
            Closeness::Continent => continent,
            Closeness::Unmatched => none,
        };
        counter.inc();
    }

    pub(super) fn query(&self, code: ResponseCode) {
        let [answered, missing, failed, refused, other] = &self.queries;
        let counter = match code {
            ResponseCode::NoError => answered,
            ResponseCode::NXDomain => missing,
            ResponseCode::ServFail => failed,
            ResponseCode::Refused => refused,
            _ => other,
        };
        counter.inc();
    }
}
