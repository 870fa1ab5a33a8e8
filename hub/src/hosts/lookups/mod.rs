//! Asks DNS: through the resolver, or at a domain's own name servers.

mod authorities;
mod expiring;
mod query;
mod reach;

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Context;
use hickory_proto::rr::{Name, RData, RecordType};
use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
};

pub(crate) use self::{authorities::Server, reach::Reach};
use super::own_trouble::is_shortage;

const LONGEST_TTL: Duration = Duration::from_secs(300);
/// Short, because the hub often waits for a name to appear: a new load balancer's, or a custom host's proof.
const LONGEST_NEGATIVE_TTL: Duration = Duration::from_secs(5);

pub(crate) struct Lookups {
    resolver: TokioResolver,
    /// Asks the resolver only for what it already holds, so it caches nothing on the hub's account.
    without_recursion: TokioResolver,
    /// `--resolver`, if it was given.
    server: Option<SocketAddr>,
    memory: authorities::Memory,
}

/// Empty when the name or the type does not exist.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub(crate) records: Vec<RData>,
    pub(super) valid_until: Option<Instant>,
}

impl Lookups {
    pub(crate) fn new(server: Option<SocketAddr>) -> anyhow::Result<Self> {
        Ok(Self {
            resolver: resolver(server, true)?,
            without_recursion: resolver(server, false)?,
            server,
            memory: authorities::Memory::default(),
        })
    }

    /// The name's TXT records. Empty if the look-up fails.
    pub(crate) async fn texts(&self, name: &str) -> Vec<String> {
        self.ask(name, RecordType::TXT)
            .await
            .unwrap_or_default()
            .records
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    pub(crate) async fn ask(&self, name: &str, record_type: RecordType) -> anyhow::Result<Answer> {
        look_up(&self.resolver, absolute(name)?, record_type).await
    }
}

fn resolver(server: Option<SocketAddr>, recurses: bool) -> anyhow::Result<TokioResolver> {
    let mut builder = match server {
        Some(server) => {
            let mut config = NameServerConfig::udp_and_tcp(server.ip());
            config.connections.iter_mut().for_each(|connection| connection.port = server.port());
            let config = ResolverConfig::from_name_servers(vec![config]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        }
        None => {
            TokioResolver::builder_tokio().context("cannot read the system's name servers; set --resolver")?
        }
    };
    let options = builder.options_mut();
    options.timeout = Duration::from_secs(2);
    options.positive_max_ttl = Some(LONGEST_TTL);
    options.negative_max_ttl = Some(LONGEST_NEGATIVE_TTL);
    if !recurses {
        // Many resolvers refuse such a query, and would refuse it again.
        (options.recursion_desired, options.attempts) = (false, 0);
    }
    Ok(builder.build()?)
}

/// A tenant's name is never completed from the hub's search domains.
fn absolute(name: &str) -> anyhow::Result<Name> {
    let mut name = Name::from_ascii(name)?;
    name.set_fqdn(true);
    Ok(name)
}

async fn look_up(resolver: &TokioResolver, name: Name, record_type: RecordType) -> anyhow::Result<Answer> {
    match resolver.lookup(name, record_type).await {
        Ok(lookup) => {
            let of_type = lookup.answers().iter().filter(|record| record.record_type() == record_type);
            Ok(Answer {
                records: of_type.map(|record| record.data.clone()).collect(),
                valid_until: Some(lookup.valid_until()),
            })
        }
        Err(error) if error.is_no_records_found() => Ok(Answer::default()),
        Err(error) => Err(error.into()),
    }
}

/// Whether [`Lookups::ask`] failed for want of something in this process, and so learnt nothing of the name.
pub(super) fn is_own_trouble(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(NetError::Io(error)) => is_shortage(error),
        Some(NetError::Busy) => true,
        _ => false,
    }
}
