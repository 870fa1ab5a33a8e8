//! Which cluster is given a host's key, and what the others are told.

use std::sync::Arc;

use jiff::Timestamp;
use model::{
    api::DNSRecord,
    host_naming::Host,
    protocol::{CopyState, Grant, Terms},
};

use crate::{Fleet, Plan, Request, barred, certificate::SourceKey, copy_state, taken};

/// What one cluster's sync loop is told about one host in one namespace.
#[derive(Debug, Default, PartialEq)]
pub struct DesiredHost {
    /// `None` leaves the cluster's copy of the key as it is.
    pub grant: Option<Grant>,
    pub terms: Option<Terms>,
    pub notices: Option<Vec<String>>,
    pub copy: Option<CopyState>,
}

pub struct Grants<'a> {
    host: &'a Host,
    plan: &'a Plan,
    record: Option<&'a DNSRecord>,
    has_provider: bool,
    /// The owner in the DNSRecord. Ownership is certain only once the record exists.
    owner: Option<&'a str>,
    /// The key, if it was made for that owner and has not expired.
    key: Option<&'a SourceKey>,
    /// When that key becomes valid, if it is not yet. Until then it would replace copies that work.
    start: Option<Timestamp>,
}

impl<'a> Grants<'a> {
    pub fn new(
        host: &'a Host,
        plan: &'a Plan,
        record: Option<&'a DNSRecord>,
        key: Option<&'a SourceKey>,
        now: Timestamp,
    ) -> Self {
        let owner = record.map(|record| record.spec.owner_namespace.as_str());
        let is_valid = |key: &&SourceKey| {
            owner.and_then(|owner| key.leaf_for(owner)).is_some_and(|leaf| leaf.not_after > now)
        };
        let start = key.and_then(|key| key.awaited_start(now));
        Self {
            host,
            plan,
            record,
            has_provider: false,
            owner,
            key: key.filter(is_valid).filter(|_| start.is_none()),
            start,
        }
    }

    /// With an outside DNS provider, a copy is published only once the provider has it.
    pub fn through_provider(self, has_provider: bool) -> Self {
        Self { has_provider, ..self }
    }

    /// When the key starts or stops being handed out.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.start.or_else(|| Some(self.key?.leaf.as_ref()?.not_after))
    }

    /// What to tell `asker`, a (cluster, namespace). The result is empty if it does not ask for the host.
    pub fn desired_host(&self, asker: &(String, String), fleet: &dyn Fleet) -> DesiredHost {
        let (Some(request), (cluster, _)) = (self.plan.requests.get(asker), asker) else {
            return DesiredHost::default();
        };
        let grant = self.grant(request, cluster, fleet);
        let verified = self.plan.custom_hosts.values().filter(|custom| custom.verified);
        let terms = Terms {
            custom_hosts: verified.map(|custom| custom.name.clone()).collect(),
            is_last_resort: self.plan.last_resorts.contains_key(cluster),
        };
        let has_notices = matches!(grant, Some(Grant::Granted(_))) && !self.plan.notices.is_empty();
        DesiredHost {
            grant,
            terms: Some(terms).filter(|terms| request.is_owners() && *terms != Terms::default()),
            notices: has_notices.then(|| self.plan.notices.clone()),
            copy: copy_state::of(self.plan, self.record, self.has_provider, cluster)
                .filter(|_| request.is_owners()),
        }
    }

    fn grant(&self, request: &Request, cluster: &str, fleet: &dyn Fleet) -> Option<Grant> {
        let host = self.host.as_str();
        Some(match request {
            Request::Barred(policy) => Grant::Refused(barred(host, policy)),
            Request::KeyBarred(policy) => Grant::Refused(format!(
                "the SamenessPolicy {policy} does not give this cluster the key of {host}; bring a certificate of your own"
            )),
            Request::Restricted(refusal) => Grant::Refused((*refusal).into()),
            Request::Contested(rule) => {
                Grant::Refused(format!("this cluster gets neither the key nor the traffic of {host}: {rule}"))
            }
            Request::NotGiven(cause) => Grant::Refused(cause.clone()?),
            Request::NotOwner => Grant::Refused(taken(host, self.owner?)),
            Request::HostOnly | Request::HostAndKey => {
                self.owner?;
                // A cluster gets the key only after it has been recorded as one of its holders.
                let key = self
                    .key
                    .filter(|_| !self.plan.frozen.contains(cluster))
                    .filter(|key| *request == Request::HostAndKey && key.holders.lists(cluster, fleet));
                Grant::Granted(key.map(|key| Arc::clone(&key.pair)))
            }
        })
    }
}
