//! Asks a domain's own name servers for names that may not exist yet. A resolver would remember their absence for as
//! long as the domain's SOA says, which is often an hour. It is asked only where those servers are.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use hickory_proto::rr::{Name, RData, Record, RecordType};

use super::{
    Answer, LONGEST_NEGATIVE_TTL, LONGEST_TTL, Lookups, Reach, absolute,
    expiring::Expiring,
    look_up,
    query::{self, Reply},
};

/// A domain's owner chooses how many there are, so these bound the queries that one name can cause.
const MAX_SERVERS: usize = 13;
const MAX_ADDRESSES: usize = 4;
const MAX_REFERRALS: usize = 4;
const SERVERS_TRIED: usize = 3;
/// How long a zone's servers are remembered, and how long one that gave no answer is left alone.
const REMEMBERED: Duration = Duration::from_secs(60);
/// A challenge passes a server over after 30 s of silence, so that server is asked several times before then.
const LEFT_ALONE_BY_CHALLENGES: Duration = Duration::from_secs(5);

/// A zone's name server, with its addresses if they are known.
pub(crate) struct Server {
    pub(crate) name: Name,
    pub(crate) addresses: Vec<IpAddr>,
}

/// For each name server, the TXT values that all of its addresses gave. `None` if none of them answered.
type Texts = Vec<Option<BTreeSet<String>>>;

/// The addresses at which each of a zone's servers may be asked.
struct Delegation {
    zone: Name,
    servers: Vec<Vec<SocketAddr>>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By the name that is asked for.
    delegations: Expiring<Name, Arc<Delegation>>,
    /// By zone too, or a domain could name another's server to have it left alone.
    silent: Expiring<(Name, SocketAddr), Instant>,
    answers: Expiring<(Name, RecordType), Answer>,
}

impl Lookups {
    /// Looks up a name at or under a tenant's custom host. The resolver is asked if the domain's servers cannot be.
    pub(crate) async fn ask_owner(
        &self,
        custom_host: &str,
        name: &str,
        record_type: RecordType,
    ) -> anyhow::Result<Answer> {
        let (custom_host, name) = (absolute(custom_host)?, absolute(name)?);
        if let Some(answer) = self.memory.answers.get(&(name.clone(), record_type)) {
            return Ok(answer);
        }
        // The custom host may not exist yet, unless it is a registered domain.
        let start = if custom_host.num_labels() > 2 { custom_host.base_name() } else { custom_host };
        let found = self.first_answer(start, &name, record_type).await;
        // Only the resolver can follow a CNAME into another domain.
        let Some(found) = found.filter(|found| found.iter().all(|it| it.record_type() == record_type)) else {
            return look_up(&self.resolver, name, record_type).await;
        };
        let (answer, life) = match found.iter().map(|record| record.ttl).min() {
            Some(ttl) => {
                let records = found.into_iter().map(|record| record.data).collect();
                (Answer { records, valid_until: None }, Duration::from_secs(ttl.into()).min(LONGEST_TTL))
            }
            // A company's resolver can hold names that the public servers of the domain lack. Many refuse this query, so
            // its failure is no error, and only `ask_thoroughly` shows that a record is gone.
            None => {
                let held = look_up(&self.without_recursion, name.clone(), record_type).await;
                (held.unwrap_or_default(), LONGEST_NEGATIVE_TTL)
            }
        };
        self.memory.answers.insert((name, record_type), answer.clone(), life);
        Ok(answer)
    }

    /// As [`Self::ask_owner`], but the resolver must confirm an absence, which it then caches.
    pub(crate) async fn ask_thoroughly(
        &self,
        custom_host: &str,
        name: &str,
        record_type: RecordType,
    ) -> anyhow::Result<Answer> {
        let answer = self.ask_owner(custom_host, name, record_type).await?;
        if answer.records.is_empty() { self.ask(name, record_type).await } else { Ok(answer) }
    }

    /// Asks every name server of one of the hub's zones. Empty if the resolver knows of none.
    pub(crate) async fn texts_in_zone(&self, zone: &str, name: &str) -> Texts {
        let (Ok(zone), Ok(name)) = (absolute(zone), absolute(name)) else { return Texts::new() };
        let reach = Reach::private(self.server);
        let mut delegation = self.delegation(zone, &name, reach).await;
        for _ in 0..MAX_REFERRALS {
            match self.ask_each(&delegation, &name).await {
                Ok(texts) => return texts,
                Err(cut) => delegation = self.discover(cut, &name, reach).await,
            }
        }
        Texts::new()
    }

    /// Whether a name of one of the hub's zones has an address, a CNAME or a delegation. The resolver is asked only if
    /// no server of the zone answers. `None` if that fails too.
    pub(crate) async fn leads_somewhere(&self, zone: &str, name: &str) -> Option<bool> {
        let (zone, name) = (absolute(zone).ok()?, absolute(name).ok()?);
        let delegation = self.delegation(zone, &name, Reach::private(self.server)).await;
        for kind in [RecordType::A, RecordType::AAAA, RecordType::CNAME] {
            let reply = self.first_reply(&delegation, &name, kind).await;
            let is_found = match reply {
                Some(Reply::Records(records)) => !records.is_empty(),
                Some(Reply::Referral(_)) => true,
                None => !look_up(&self.resolver, name.clone(), kind).await.ok()?.records.is_empty(),
            };
            if is_found {
                return Some(true);
            }
        }
        Some(false)
    }

    /// Asks each of these servers of the zone.
    pub(crate) async fn texts_at(&self, zone: &Name, servers: &[Server], reach: Reach, name: &str) -> Texts {
        let Ok(name) = absolute(name) else { return Texts::new() };
        self.ask_each(&self.locate(zone.clone(), servers, reach).await, &name).await.unwrap_or_default()
    }

    /// Follows referrals down from the zone at or above `start`.
    async fn first_answer(&self, start: Name, name: &Name, record_type: RecordType) -> Option<Vec<Record>> {
        let reach = Reach::public(self.server);
        let mut delegation = self.delegation(start, name, reach).await;
        for _ in 0..MAX_REFERRALS {
            let reply = self.first_reply(&delegation, name, record_type).await;
            match reply? {
                Reply::Records(records) => return Some(records),
                Reply::Referral(cut) => delegation = self.discover(cut, name, reach).await,
            }
        }
        None
    }

    /// The servers are tried in a fixed order, so that a proof does not come and go while they differ.
    async fn first_reply(&self, delegation: &Delegation, name: &Name, kind: RecordType) -> Option<Reply> {
        let firsts = delegation.servers.iter().filter_map(|addresses| addresses.first().copied());
        for address in Vec::from_iter(firsts.take(SERVERS_TRIED)) {
            let reply = self.ask_at(address, &delegation.zone, name, kind, REMEMBERED).await;
            if reply.is_some() {
                return reply;
            }
        }
        None
    }

    /// Fails with the zone that a server refers to.
    async fn ask_each(&self, Delegation { zone, servers }: &Delegation, name: &Name) -> Result<Texts, Name> {
        let mut asking = Vec::new();
        for addresses in servers {
            let each = addresses
                .iter()
                .map(|address| self.ask_at(*address, zone, name, RecordType::TXT, LEFT_ALONE_BY_CHALLENGES));
            asking.push(join_all(each));
        }
        let mut texts = Texts::new();
        for replies in join_all(asking).await {
            let mut agreed: Option<BTreeSet<String>> = None;
            for reply in replies.into_iter().flatten() {
                let given = match reply {
                    Reply::Records(records) => records.iter().map(|it| it.data.to_string()).collect(),
                    Reply::Referral(cut) => return Err(cut),
                };
                agreed = Some(agreed.map(|agreed| &agreed & &given).unwrap_or(given));
            }
            texts.push(agreed);
        }
        Ok(texts)
    }

    /// A server that gave no answer less than `rest` ago is not asked.
    async fn ask_at(
        &self,
        address: SocketAddr,
        zone: &Name,
        name: &Name,
        kind: RecordType,
        rest: Duration,
    ) -> Option<Reply> {
        let key = (zone.clone(), address);
        if self.memory.silent.get(&key).is_some_and(|since| since.elapsed() < rest) {
            return None;
        }
        let reply = query::ask(address, zone, name, kind).await;
        if reply.is_none() {
            tracing::debug!(%zone, %address, "a name server gives no answer");
            self.memory.silent.insert(key, Instant::now(), REMEMBERED);
        }
        reply
    }

    async fn delegation(&self, start: Name, name: &Name, reach: Reach) -> Arc<Delegation> {
        match self.memory.delegations.get(name) {
            Some(known) => known,
            None => self.discover(start, name, reach).await,
        }
    }

    /// Finds the closest zone at or above `zone`, and remembers it for `name`.
    async fn discover(&self, mut zone: Name, name: &Name, reach: Reach) -> Arc<Delegation> {
        let mut names = BTreeSet::new();
        while !zone.is_root() {
            let Ok(answer) = look_up(&self.resolver, zone.clone(), RecordType::NS).await else { break };
            names.extend(answer.records.into_iter().filter_map(|record| match record {
                RData::NS(server) => Some(server.0),
                _ => None,
            }));
            if !names.is_empty() {
                break;
            }
            zone = zone.base_name();
        }
        let servers = Vec::from_iter(names.into_iter().map(|name| Server { name, addresses: Vec::new() }));
        let delegation = Arc::new(self.locate(zone, &servers, reach).await);
        let life =
            if delegation.servers.iter().all(Vec::is_empty) { LONGEST_NEGATIVE_TTL } else { REMEMBERED };
        self.memory.delegations.insert(name.clone(), Arc::clone(&delegation), life);
        delegation
    }

    async fn locate(&self, zone: Name, servers: &[Server], reach: Reach) -> Delegation {
        let each = Vec::from_iter(servers.iter().take(MAX_SERVERS).map(|server| self.sockets(server, reach)));
        Delegation { zone, servers: join_all(each).await }
    }

    /// IPv4 comes first.
    async fn sockets(&self, server: &Server, reach: Reach) -> Vec<SocketAddr> {
        let mut addresses = BTreeSet::from_iter(server.addresses.iter().copied());
        if addresses.is_empty() {
            let ask = |record_type| look_up(&self.resolver, server.name.clone(), record_type);
            let (v4, v6) = tokio::join!(ask(RecordType::A), ask(RecordType::AAAA));
            let records = [v4, v6].into_iter().flatten().flat_map(|answer| answer.records);
            addresses.extend(records.filter_map(|record| record.ip_addr()));
        }
        addresses.into_iter().filter_map(|address| reach.socket(address)).take(MAX_ADDRESSES).collect()
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::{
        op::{Message, ResponseCode},
        rr::rdata::{A, NS, TXT},
    };
    use tokio::net::UdpSocket;

    use super::*;

    /// Both a resolver and the server of `customer.test`. Only a recursive query gets a TXT record.
    async fn server() -> SocketAddr {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(async move {
            let mut buffer = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
                let query = Message::from_vec(&buffer[..length]).unwrap();
                let (name, kind) = (query.queries[0].name.clone(), query.queries[0].query_type);
                let recurses = query.metadata.recursion_desired;
                let mut response = query.into_response();
                response.metadata.authoritative = true;
                let data = match kind {
                    RecordType::NS => Some(RData::NS(NS(absolute("ns.customer.test").unwrap()))),
                    RecordType::A => Some(RData::A(A::new(127, 0, 0, 1))),
                    RecordType::TXT if recurses => {
                        Some(RData::TXT(TXT::try_from("proof".to_owned()).unwrap()))
                    }
                    RecordType::CNAME if recurses => {
                        response.metadata.response_code = ResponseCode::ServFail;
                        None
                    }
                    _ => None,
                };
                response.answers.extend(data.map(|data| Record::from_rdata(name, 60, data)));
                socket.send_to(&response.to_vec().unwrap(), peer).await.unwrap();
            }
        });
        address
    }

    #[tokio::test]
    async fn an_absence_is_confirmed_by_recursion_whose_failure_is_passed_on() {
        let lookups = Lookups::new(Some(server().await)).unwrap();
        let (host, name) = ("customer.test", "_fleetgate.customer.test");
        assert!(lookups.ask_owner(host, name, RecordType::TXT).await.unwrap().records.is_empty());
        assert_eq!(lookups.ask_thoroughly(host, name, RecordType::TXT).await.unwrap().records.len(), 1);
        assert!(lookups.ask_owner(host, name, RecordType::CNAME).await.is_ok());
        assert!(lookups.ask_thoroughly(host, name, RecordType::CNAME).await.is_err());
    }

    #[tokio::test]
    async fn a_server_that_missed_an_answer_is_soon_asked_for_a_challenge_again() {
        let address = server().await;
        let (lookups, zone) = (Lookups::new(Some(address)).unwrap(), absolute("customer.test").unwrap());
        for (ago, texts) in [(Duration::ZERO, None), (LEFT_ALONE_BY_CHALLENGES, Some(BTreeSet::new()))] {
            let missed = Instant::now().checked_sub(ago).unwrap();
            lookups.memory.silent.insert((zone.clone(), address), missed, REMEMBERED);
            assert_eq!(lookups.texts_in_zone("customer.test", "shop.customer.test").await, [texts]);
        }
    }
}
