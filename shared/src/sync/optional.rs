//! The watches of endpoints and of ManagedHosts, and the discovery of Gateway API.
//! The sync loop goes on without them, so each has its own retries.

use std::{collections::BTreeSet, convert::Infallible};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio::sync::watch;

use super::{
    CountFailure,
    endpoints::{self, Endpoints},
    host_status,
    optional_kind::{self, Served},
};
use crate::{
    protocol::{Assignment, Desired, Report},
    scope::Coverage,
};

pub(super) struct OptionalWatches<'a> {
    /// The Services to follow. `None` until the routes are listed.
    pub(super) backends: watch::Sender<Option<BTreeSet<String>>>,
    pub(super) endpoints: watch::Receiver<Endpoints>,
    pub(super) trouble: watch::Receiver<host_status::Trouble>,
    pub(super) served: Served,
    /// Nothing is watched unless this is polled.
    pub(super) running: BoxFuture<'a, Infallible>,
}

impl<'a> OptionalWatches<'a> {
    pub(super) fn start(
        client: &'a Client,
        assignment: &'a Assignment,
        desired: watch::Receiver<Desired>,
        report: watch::Receiver<Option<Report>>,
        count_failure: CountFailure<'a>,
    ) -> Self {
        let (backends, wanted) = watch::channel(None);
        let (found, endpoints) = watch::channel(Endpoints::at_start(&assignment.scope.coverage));
        let (noted, trouble) = watch::channel(host_status::Trouble::default());
        let following = endpoints::run(client, wanted, found);
        let telling = host_status::run(client, assignment, desired, report, noted, count_failure);
        let (discovered, served) = watch::channel(None);
        let discovering = async {
            match assignment.scope.coverage {
                Coverage::Workloads { .. } => optional_kind::discover(client, discovered).await,
                Coverage::HubIngress { .. } => std::future::pending().await,
            }
        };
        let running = async { tokio::join!(following, telling, discovering).0 }.boxed();
        Self { backends, endpoints, trouble, served, running }
    }
}
