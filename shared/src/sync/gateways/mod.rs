//! What the sync loop knows of a cluster's Gateways and ListenerSets, and the listeners that it keeps for hosts.

mod case;
mod diff;
pub(super) mod objects;
mod shadows;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
};

use self::objects::{Found, Wanted};
pub(super) use self::shadows::shadows;
use super::{
    cluster::Cluster,
    observed_route::ObservedRoute,
    optional_kind::{self, Cached, Obstacle, Seen, Served},
};
use crate::{
    gateway::{
        self, Gateways, MAX_GATEWAYS,
        listeners::{Listeners, Tenant},
        own::Holder,
    },
    kubernetes::{
        client,
        table::{Change, Row},
        watch::{changes, everything, list},
    },
    ownership::HubId,
    route_type::RouteType,
    scope::Scope,
};

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Cache {
    holders: [Cached<Box<Found>>; 2],
    /// These two are watched only in a cluster that has Gateways.
    classes: Cached<Class>,
    namespaces: Cached<Labels>,
}

pub(super) struct Class {
    controller: String,
    /// It lists its features, and ListenerSets are not among them.
    lacks_listener_sets: bool,
}

pub(super) enum Update {
    Holder(Holder, Seen<Box<Found>>),
    Class(Seen<Class>),
    Namespace(Seen<Labels>),
}

/// What the routes of one diff need of our ListenerSets and Gateways, by kind and `namespace/name`.
#[derive(Default)]
pub(super) struct Needs {
    wanted: HashMap<(Holder, String), Wanted>,
    /// These stay as they are, unless they are wanted too.
    kept: HashSet<(Holder, String)>,
}

/// Computed once for each diff, so that no route has to search the whole cluster for it.
pub(super) struct Index<'a> {
    /// The routes of Gateway API that have no hostnames, or a wildcard.
    catch_alls: Vec<&'a ObservedRoute>,
    /// The classes whose controller has given one of our Gateways an address that no other Gateway has.
    unmerged: HashSet<&'a Option<String>>,
}

impl<'a> Index<'a> {
    pub(super) fn of(cluster: &'a Cluster) -> Self {
        let is_catch_all = |it: &&ObservedRoute| {
            it.attachment.is_some()
                && (it.matches_any_host || it.rule_hosts.iter().any(|name| name.starts_with('*')))
        };
        let gateways = || cluster.gateways.holder(Holder::Gateway).table.values();
        let others: HashSet<&String> =
            gateways().filter(|it| !it.is_ours).flat_map(|it| &it.addresses).collect();
        let is_apart =
            |addresses: &[String]| !addresses.is_empty() && !addresses.iter().any(|it| others.contains(it));
        let apart = gateways().filter(|it| it.is_ours && !others.is_empty() && is_apart(&it.addresses));
        Self {
            catch_alls: cluster.all_routes().filter(is_catch_all).collect(),
            unmerged: apart.map(|it| &it.spec.gateway_class_name).collect(),
        }
    }
}

impl Class {
    fn of(class: &DynamicObject) -> Self {
        let features = class.data["status"]["supportedFeatures"].as_array().map_or(&[][..], Vec::as_slice);
        Self {
            controller: class.data["spec"]["controllerName"].as_str().unwrap_or_default().into(),
            lacks_listener_sets: !features.is_empty()
                && !features.iter().any(|it| it.to_string().contains("ListenerSet")),
        }
    }
}

impl Update {
    /// For a loop that watches none of these.
    pub(super) fn none() -> [Self; 2] {
        Holder::BOTH.map(|holder| Self::Holder(holder, Seen::Absent))
    }
}

impl Cache {
    /// Lists once, for a command. What the cluster lacks or forbids is left empty.
    pub(super) async fn read(client: &Client) -> kube::Result<Self> {
        let (mut cache, hub) = (Self::default(), HubId(String::new()));
        for holder in Holder::BOTH {
            let listed = listed(objects::api(client, holder, None), |it| Found::of(&hub, it)).await?;
            cache.apply(Update::Holder(holder, listed));
        }
        if cache.holder(Holder::Gateway).table.values().next().is_some() {
            cache.classes.apply(listed(classes(client), |class| Class::of(&class)).await?);
            cache
                .namespaces
                .apply(listed(Api::<Namespace>::all(client.clone()), |it| it.labels().clone()).await?);
        }
        Ok(cache)
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::Holder(holder, seen) => self.holders[holder as usize].apply(seen),
            Update::Class(seen) => self.classes.apply(seen),
            Update::Namespace(seen) => self.namespaces.apply(seen),
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.holders.iter().all(Cached::is_settled)
    }

    pub(super) fn obstacles(&self) -> [(String, &Option<Obstacle>); 3] {
        let [gateways, sets] = Holder::BOTH.map(|it| (format!("{}s", it.kind()), &self.holder(it).obstacle));
        [gateways, sets, ("GatewayClasses".into(), &self.classes.obstacle)]
    }

    /// The namespace and hostname of each listener that is not the platform's. The platform's may cover the zone with
    /// a wildcard and name any custom host, but no single managed host.
    pub(super) fn tenants<'a>(&'a self, scope: &Scope) -> impl Iterator<Item = (&'a str, &'a str)> {
        let all = self.holders.iter().flat_map(|cached| cached.table.values());
        all.filter(|found| !found.is_ours).flat_map(move |found| {
            let namespace = found.seen.namespace.as_deref().unwrap_or_default();
            let is_platform = scope.is_platform(namespace);
            let hostnames = found.spec.hostnames().into_iter();
            hostnames
                .filter(move |name| {
                    !is_platform || scope.reserved_zone_of(name).is_some_and(|zone| zone.host(name).is_some())
                })
                .map(move |name| (namespace, name))
        })
    }

    /// The Gateways that have opted in. One that the hub knows stays if its annotation is mistyped, and after its deletion
    /// while `is_named` by a route, so that no slip takes the hosts from those routes.
    pub(super) fn opted_in(&self, scope: &Scope, is_named: impl Fn(&str) -> bool) -> Gateways {
        let table = &self.holder(Holder::Gateway).table;
        let mut found = Vec::from_iter(table.iter().filter_map(|(path, found)| {
            let opt_in = found.opt_in.clone()?.or_else(|| scope.gateways.get(path).cloned())?;
            let is_tenants = !scope.is_platform(found.seen.namespace.as_deref().unwrap_or_default());
            Some((
                (is_tenants, !scope.gateways.contains_key(path), &found.created),
                (path.to_owned(), opt_in),
            ))
        }));
        found.sort_by_key(|(rank, _)| *rank);
        let gone = scope.gateways.iter().filter(|(path, _)| table.get(path).is_none() && is_named(path));
        let gone = gone.map(|(path, opt_in)| (path.clone(), opt_in.clone()));
        found.into_iter().map(|(_, entry)| entry).chain(gone).take(MAX_GATEWAYS).collect()
    }

    pub(super) fn addresses(&self, gateway: &str) -> Vec<String> {
        self.get(Holder::Gateway, gateway).map(|found| found.addresses.clone()).unwrap_or_default()
    }

    fn holder(&self, holder: Holder) -> &Cached<Box<Found>> {
        &self.holders[holder as usize]
    }

    fn get(&self, holder: Holder, path: &str) -> Option<&Found> {
        self.holder(holder).table.get(path).map(Box::as_ref)
    }

    fn class_of(&self, gateway: &Found) -> Option<&Class> {
        self.classes.table.get(gateway.spec.gateway_class_name.as_ref()?)
    }

    fn tenant(&self, gateway: &Found, namespace: &str) -> Tenant<'_> {
        let is_gateways_own = gateway.seen.namespace.as_deref() == Some(namespace);
        Tenant { is_gateways_own, labels: self.namespaces.table.get(namespace) }
    }
}

/// The Gateways to report, and the kinds of routes that cannot be judged now.
pub(super) fn compare(cluster: &Cluster, scope: &Scope) -> (Option<Gateways>, BTreeSet<RouteType>) {
    let cache = &cluster.gateways;
    let mut unread =
        BTreeSet::from_iter(RouteType::ALL.into_iter().filter(|it| !cluster.routes(*it).is_readable()));
    let is_named = |path: &str| {
        let mut attachments = cluster.all_routes().flat_map(|observed| &observed.attachment);
        unread.iter().any(|kind| kind.is_of_gateway_api())
            || attachments.any(|it| it.gateways().any(|named| named == path))
    };
    let mut gateways = cache.holder(Holder::Gateway).is_readable().then(|| cache.opted_in(scope, is_named));
    let lacks =
        RouteType::ALL.into_iter().filter(|it| it.is_of_gateway_api() && cluster.routes(*it).is_absent);
    gateways.iter_mut().flat_map(Gateways::values_mut).for_each(|it| it.lacks = lacks.clone().collect());
    let has_surroundings = cache.holder(Holder::Gateway).table.values().next().is_none()
        || (cache.classes.is_settled() && cache.namespaces.table.is_listed());
    // Routes are read by the hub's list of Gateways. If that is not the cluster's, as after the cluster was registered
    // anew, they would seem to have lost their hosts.
    if !gateways
        .as_ref()
        .is_some_and(|found| *found == scope.gateways && (found.is_empty() || has_surroundings))
    {
        unread.extend(RouteType::ALL.into_iter().filter(|kind| kind.is_of_gateway_api()));
    }
    (gateways, unread)
}

pub(super) fn updates(client: &Client, hub: &HubId, served: &Served) -> impl Stream<Item = Update> + use<> {
    let holders = Holder::BOTH.map(|holder| {
        let (api, hub) = (objects::api(client, holder, None), hub.clone());
        let start = move || {
            let hub = hub.clone();
            changes(api.clone(), everything(), move |it: Listeners| Some(Found::of(&hub, it))).boxed()
        };
        let seen = optional_kind::follow(start, Some((holder.kind(), served.clone())));
        seen.map(move |seen| Update::Holder(holder, seen)).boxed()
    });
    let (client, served) = (client.clone(), served.clone());
    let surroundings = stream::once(async move {
        optional_kind::until_served(served.clone(), Holder::Gateway.kind()).await;
        let (classes, namespaces) = (classes(&client), Api::<Namespace>::all(client));
        let classes = move || changes(classes.clone(), everything(), |it| Some(Class::of(&it))).boxed();
        let namespaces = move || changes(namespaces.clone(), everything(), |it| it.metadata.labels).boxed();
        stream::select(
            optional_kind::follow(classes, Some(("GatewayClass", served))).map(Update::Class),
            optional_kind::follow(namespaces, None).map(Update::Namespace),
        )
    });
    let surroundings: BoxStream<'static, Update> = surroundings.flatten().boxed();
    stream::select_all(holders.into_iter().chain([surroundings]))
}

fn classes(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &gateway::resource("GatewayClass"))
}

async fn listed<K, V>(api: Api<K>, project: impl Fn(K) -> V) -> kube::Result<Seen<V>>
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let row = |object: K| Row::new(&client::identity(object.meta()), Some(project(object)));
    match list(&api, ListParams::default()).await {
        Err(error) if client::is_unavailable(&error) => Ok(Seen::Absent),
        listed => Ok(Seen::Change(Change::Listed(listed?.into_iter().map(row).collect()))),
    }
}
