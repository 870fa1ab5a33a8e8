//! The sync loop's cache of its cluster, and the watches that fill it.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::{
    core::v1::{Namespace, Secret},
    networking::v1::IngressClass,
};
use kube::{Api, Client};

use super::{
    Assignment, Failure,
    admission_policy::{self, Policies},
    gateways,
    key_copies::KeyCopy,
    observed_route::ObservedRoute,
    optional_kind::{Cached, Seen, Served},
    webhooks::{self, Found},
};
use crate::{
    kubernetes::{
        table::{Change, Row, Table},
        watch::{changes, everything, optional_changes},
    },
    protocol::HubMarker,
    route_type::RouteType,
    scope::Coverage,
    webhook::Kind,
};

pub(super) struct Cluster {
    routes: [Cached<Box<ObservedRoute>>; RouteType::ALL.len()],
    pub(super) gateways: gateways::Cache,
    pub(super) keys: Table<Box<KeyCopy>>,
    pub(super) webhooks: HashMap<Kind, Table<Box<Found>>>,
    /// No diff waits for these to be listed.
    pub(super) policies: Policies,
    /// The namespaces that are being deleted.
    pub(super) terminating: Table<()>,
    /// `None` while the account may not watch them.
    pub(super) classes: Option<Table<Arc<IngressClass>>>,
    pub(super) holds_hub: Option<bool>,
}

pub(super) enum Update {
    Route(RouteType, Seen<Box<ObservedRoute>>),
    Gateways(gateways::Update),
    Key(Change<Box<KeyCopy>>),
    Webhook(Kind, Change<Box<Found>>),
    Policy(admission_policy::Update),
    Terminating(Change<()>),
    Class(Option<Change<Arc<IngressClass>>>),
}

impl Update {
    pub(super) fn answered(kind: RouteType, row: Row<Box<ObservedRoute>>) -> Self {
        Self::Route(kind, Seen::Change(Change::Answered(row)))
    }
}

impl Cluster {
    /// Creates the cache with empty tables, which [`updates`] fills.
    pub(super) async fn start(client: &Client, assignment: &Assignment) -> Result<Self, Failure> {
        let mut holds_hub = None;
        if let Some(HubMarker { namespace, name, uid }) = &assignment.hub_marker {
            let found = Api::<Secret>::namespaced(client.clone(), namespace).get_metadata_opt(name).await;
            let found = found.map_err(Failure::to("read Secrets"))?;
            holds_hub = Some(found.is_some_and(|found| found.metadata.uid.as_ref() == Some(uid)));
        }
        Ok(Self {
            routes: Default::default(),
            gateways: gateways::Cache::default(),
            keys: Table::default(),
            webhooks: HashMap::new(),
            policies: Policies::default(),
            terminating: Table::default(),
            classes: Some(Table::default()),
            holds_hub,
        })
    }

    pub(super) fn routes(&self, kind: RouteType) -> &Cached<Box<ObservedRoute>> {
        &self.routes[kind as usize]
    }

    pub(super) fn all_routes(&self) -> impl Iterator<Item = &ObservedRoute> {
        self.routes.iter().flat_map(|cached| cached.table.values()).map(Box::as_ref)
    }

    pub(super) fn forget_routes(&mut self, kind: RouteType) {
        self.routes[kind as usize] = Cached::default();
    }

    pub(super) fn is_listed(&self) -> bool {
        self.routes.iter().all(Cached::is_settled)
            && self.gateways.is_settled()
            && self.keys.is_listed()
            && self.terminating.is_listed()
            && self.classes.as_ref().is_none_or(Table::is_listed)
            && Kind::BOTH.iter().all(|kind| self.webhooks.get(kind).is_some_and(Table::is_listed))
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::Route(kind, seen) => self.routes[kind as usize].apply(seen),
            Update::Gateways(update) => self.gateways.apply(update),
            Update::Key(change) => drop(self.keys.apply(change)),
            Update::Webhook(kind, change) => drop(self.webhooks.entry(kind).or_default().apply(change)),
            Update::Policy(update) => self.policies.apply(update),
            Update::Terminating(change) => drop(self.terminating.apply(change)),
            Update::Class(Some(change)) => drop(self.classes.get_or_insert_default().apply(change)),
            Update::Class(None) => self.classes = None,
        }
    }
}

/// Every watch but those of the routes. They may read only what [`super::route_watch::only_routes_differ`] compares.
pub(super) fn updates<'a>(
    client: &Client,
    assignment: &'a Assignment,
    served: &Served,
) -> BoxStream<'a, Result<Update, Failure>> {
    let scope = &assignment.scope;
    let mut watches = Vec::new();
    let secrets: Api<Secret> = match &scope.coverage {
        Coverage::Workloads { .. } => {
            for kind in Kind::BOTH {
                let found = changes(webhooks::api(client, kind), everything(), move |object| {
                    Found::of(assignment, kind, object)
                });
                let found = found.map_ok(move |change| Update::Webhook(kind, change));
                watches.push(found.map_err(Failure::to("watch webhook configurations")).boxed());
            }
            let policies = admission_policy::updates(client, assignment).map_ok(Update::Policy);
            watches.push(policies.map_err(Failure::to("watch admission policies")).boxed());
            let terminating = everything().fields("status.phase=Terminating");
            let namespaces = changes(Api::<Namespace>::all(client.clone()), terminating, |_| Some(()));
            watches.push(
                namespaces.map_ok(Update::Terminating).map_err(Failure::to("watch namespaces")).boxed(),
            );
            let classes =
                optional_changes(Api::<IngressClass>::all(client.clone()), |class| Some(Arc::new(class)));
            watches.push(classes.map_ok(Update::Class).map_err(Failure::to("watch IngressClasses")).boxed());
            watches.push(
                gateways::updates(client, &assignment.hub, served).map(Update::Gateways).map(Ok).boxed(),
            );
            Api::all(client.clone())
        }
        // The loop for the hub's own Ingress has no rights outside its namespace, so it watches no cluster-wide kind.
        Coverage::HubIngress { namespace } => {
            let webhooks = Kind::BOTH.map(|kind| Update::Webhook(kind, Change::Listed(Vec::new())));
            let none = webhooks
                .into_iter()
                .chain([Update::Terminating(Change::Listed(Vec::new())), Update::Class(None)])
                .chain(gateways::Update::none().map(Update::Gateways));
            watches.push(stream::iter(none).map(Ok).boxed());
            Api::namespaced(client.clone(), namespace)
        }
    };
    let ours = everything().labels(&assignment.hub.selector(assignment.key_component()));
    let keys = changes(secrets, ours, |secret| Some(KeyCopy::of(&secret)));
    watches.push(keys.map_ok(Update::Key).map_err(Failure::to("watch Secrets")).boxed());
    stream::select_all(watches).boxed()
}
