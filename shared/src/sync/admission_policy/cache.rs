//! The watches of the policy and its binding. They are optional: a 403 or 404 only turns the feature off.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::Client;
use tokio::time::sleep;

use super::{Found, Part, Version, served_version};
use crate::{
    kubernetes::{
        client,
        table::{Change, Row, Table},
        watch::{RETRY_OPTIONAL, changes, named},
    },
    protocol::{Assignment, PolicyState},
};

/// An API appears only when an API server restarts, and many clusters never get this one.
const RETRY_NOT_SERVED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::sync) struct Policies {
    /// Why they cannot be watched. It stays while the watches are tried again.
    pub(super) off: Option<PolicyState>,
    version: Version,
    tables: [Table<Box<Found>>; 2],
}

pub(in crate::sync) enum Update {
    Off(PolicyState),
    Changed(Part, Version, Change<Box<Found>>),
}

impl Update {
    pub(super) fn answered(part: Part, version: Version, row: Row<Box<Found>>) -> Self {
        Self::Changed(part, version, Change::Answered(row))
    }
}

impl Policies {
    pub(in crate::sync) fn apply(&mut self, update: Update) {
        match update {
            Update::Off(cause) => *self = Self { off: Some(cause), ..Self::default() },
            Update::Changed(part, version, change) => {
                self.version = version;
                self.tables[part as usize].apply(change);
                if self.listed_at().is_some() {
                    self.off = None;
                }
            }
        }
    }

    /// The API's version, once both kinds are listed.
    pub(super) fn listed_at(&self) -> Option<Version> {
        self.tables.iter().all(Table::is_listed).then_some(self.version)
    }

    pub(super) fn get(&self, part: Part) -> Option<&Found> {
        self.tables[part as usize].values().next().map(Box::as_ref)
    }
}

type Updates<'a> = BoxStream<'a, kube::Result<Update>>;

/// After a 403 or 404 it starts over with discovery, since an upgrade of the cluster may have changed the version.
pub(in crate::sync) fn updates<'a>(client: &Client, assignment: &'a Assignment) -> Updates<'a> {
    let client = client.clone();
    let start_after = move |pause| attempt(client.clone(), assignment, pause);
    let attempts =
        stream::unfold((start_after(Duration::ZERO), start_after), async |(mut running, start_after)| {
            let (cause, pause) = match running.next().await? {
                Ok(Update::Off(cause)) => (cause, RETRY_NOT_SERVED),
                Err(error) if client::is_missing(&error) => (PolicyState::NotServed, RETRY_OPTIONAL),
                Err(error) if client::is_unavailable(&error) => (PolicyState::Forbidden, RETRY_OPTIONAL),
                other => return Some((other, (running, start_after))),
            };
            Some((Ok(Update::Off(cause)), (start_after(pause), start_after)))
        });
    attempts.boxed()
}

fn attempt(client: Client, assignment: &Assignment, pause: Duration) -> Updates<'_> {
    let discovery = async move {
        sleep(pause).await;
        let Some(version) = served_version(&client).await? else {
            return Ok(stream::iter([Ok(Update::Off(PolicyState::NotServed))]).boxed());
        };
        let watches = Part::BOTH.map(|part| {
            let wanted = part.wanted(assignment, version);
            let project = move |stored| Some(Found::of(assignment, &wanted, &stored));
            let found = changes(part.api(&client, version), named(&assignment.scope.instance), project);
            found.map_ok(move |change| Update::Changed(part, version, change)).boxed()
        });
        Ok::<Updates<'_>, kube::Error>(stream::select_all(watches).boxed())
    };
    stream::once(discovery).try_flatten().boxed()
}
