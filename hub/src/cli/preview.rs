//! `fleetgate plan`: what the hub would do to a cluster. It only reads.

mod cautions;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use clap::Args;
use fleetgate_shared::{
    annotation::HOST,
    api::{DNSRecord, FleetWebhook, WorkloadCluster, WorkloadClusterSpec},
    host_naming::Zone,
    ownership,
    route_kind::{self, RouteKind, naming},
    route_type::RouteType,
    scope::{Coverage, Scope},
    sync, with_kind,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use plan::{custom::verified_by_host, delivery};
use serde::Serialize;
use serde_json::json;

use super::{
    Hub, Output,
    cluster::label_pair,
    location::Location,
    output::Text,
    progress::spinner,
    workload::{Source, Workload, failed},
};
use crate::{
    flag::{glob, label},
    server::settings::{self, tidy},
    status::Tone,
};

#[derive(Args)]
pub(crate) struct Preview {
    /// The name that the cluster has or would get. It matters for SamenessPolicies.
    #[arg(value_parser = label)]
    name: Option<String>,
    #[command(flatten)]
    source: Source,
    /// Plan for a hub with this zone that is not installed yet. Without --from, the cluster is then your current one.
    #[arg(long)]
    zone: Option<Zone>,
    /// Plan with this --manage in place of the hub's.
    #[arg(long, value_delimiter = ',', value_parser = glob, value_name = "GLOBS")]
    manage: Option<Vec<String>>,
    /// Plan with this --ingress-classes in place of the hub's.
    #[arg(long, value_delimiter = ',', value_name = "CLASSES")]
    ingress_classes: Option<Vec<String>>,
    /// A label that `cluster add` would give the cluster. It can be given more than once.
    #[arg(long = "label", short, value_parser = label_pair, value_name = "KEY=VALUE")]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    output: Output,
}

/// The settings and fleet state that the hub would decide by.
struct Rules {
    scope: Scope,
    /// The owner of each host.
    owners: BTreeMap<String, String>,
    /// The hosts that have addresses in DNS.
    served: BTreeSet<String>,
    /// The verified custom hosts of each host.
    verified: BTreeMap<String, Vec<String>>,
    webhooks: Vec<String>,
}

#[derive(Serialize)]
struct Change {
    kind: RouteType,
    /// `namespace/name`.
    #[serde(skip)]
    path: String,
    /// `add`, `update`, `remove`, `blocked` or `none`.
    action: &'static str,
    host: Option<String>,
    /// The TLS Secret that would be created in the route's namespace.
    secret: Option<String>,
    notes: Vec<String>,
    patch: json_patch::Patch,
}

impl Preview {
    pub(crate) async fn run(self, location: &Location) -> anyhow::Result<()> {
        let reading = spinner("Reading the cluster");
        let (client, mut rules) = match (&self.zone, self.source.connect().await?) {
            (Some(zone), given) => {
                let mut cluster = WorkloadCluster::new("new", WorkloadClusterSpec::default());
                cluster.labels_mut().extend(self.labels.iter().cloned());
                let scope = delivery::scope_in(
                    &cluster,
                    &settings::scope(&location.instance, zone, &[], &[]),
                    std::iter::empty(),
                );
                let client = match given {
                    Some(workload) => workload.client,
                    None => location.connect().await?.client,
                };
                (
                    client,
                    Rules {
                        scope,
                        owners: BTreeMap::new(),
                        served: BTreeSet::new(),
                        verified: BTreeMap::new(),
                        webhooks: vec![location.instance.clone()],
                    },
                )
            }
            (None, given) => {
                let workload = given
                    .context("give the cluster's kubeconfig with --from, or --zone to plan without a hub")?;
                let rules = self.rules_of(&Hub::connect(location).await?, &workload).await?;
                (workload.client, rules)
            }
        };
        if let Coverage::Workloads { namespaces, classes } = &mut rules.scope.coverage {
            self.manage.iter().for_each(|given| *namespaces = tidy(given));
            self.ingress_classes.iter().for_each(|given| *classes = tidy(given));
        }
        sync::complete_scope(&client, &mut rules.scope)
            .await
            .map_err(failed("list IngressClasses and Gateways"))?;
        let mut changes = Vec::new();
        for kind in RouteType::ALL {
            changes.extend(with_kind!(kind, K => rules.foresee_all::<K>(&client, kind).await?));
        }
        let obstacles = sync::inspect(&client, &rules.scope, &rules.verified).await;
        for obstacle in obstacles.map_err(failed("list the cluster's routes"))? {
            if let Some(change) =
                changes.iter_mut().find(|it| (it.kind, &it.path) == (obstacle.kind, &obstacle.route))
            {
                change.notes.push(obstacle.message);
                if obstacle.is_blocking {
                    (change.action, change.secret) = ("blocked", None);
                }
            }
        }
        let (routes, classes) =
            cautions::read(&client).await.map_err(failed("list Ingresses and their classes"))?;
        let served = changes.iter().filter(|change| change.kind.is_ingress() && change.action != "blocked");
        let hosts = served.filter_map(|change| Some((change.path.clone(), change.host.clone()?))).collect();
        let mut cautions = cautions::of(&routes, &classes, &hosts, &rules.scope);
        for change in changes.iter_mut().filter(|change| change.kind.is_ingress()) {
            change.notes.extend(cautions.remove(&change.path).into_iter().flatten());
        }
        drop(reading);
        let mut result = json!({"zone": rules.scope.zone, "webhookConfigurations": rules.webhooks});
        for (list, field, is_ingress) in [("ingresses", "ingress", true), ("routes", "route", false)] {
            let entries =
                changes.iter().filter(|change| change.kind.is_ingress() == is_ingress).map(|change| {
                    let mut entry = json!(change);
                    entry[field] = json!(change.path);
                    entry
                });
            result[list] = entries.collect();
        }
        self.output.print(&result, || describe(&rules, &changes))
    }

    async fn rules_of(&self, hub: &Hub, workload: &Workload) -> anyhow::Result<Rules> {
        let (profile, clusters, policies, records, webhooks) = tokio::try_join!(
            hub.profile(),
            hub.list::<WorkloadCluster>(),
            hub.policies(),
            hub.list::<DNSRecord>(),
            hub.list::<FleetWebhook>(),
        )?;
        let registered = clusters.into_iter().find(|cluster| cluster.uid_of_cluster() == Some(&workload.uid));
        let mut cluster = registered.unwrap_or_else(|| {
            WorkloadCluster::new(self.name.as_deref().unwrap_or("new"), WorkloadClusterSpec::default())
        });
        cluster.labels_mut().extend(self.labels.iter().cloned());
        let delivered =
            webhooks.iter().filter(|webhook| plan::rollout::revision_for(webhook, &cluster).is_some());
        let delivered = delivered.map(|webhook| delivery::delivered_as(&hub.hub_cluster.instance, webhook));
        Ok(Rules {
            scope: delivery::scope_in(&cluster, &profile.scope, policies.iter()),
            verified: verified_by_host(&records),
            served: records
                .iter()
                .filter(|it| !it.spec.endpoints.is_empty())
                .map(|it| it.name_any())
                .collect(),
            owners: records
                .into_iter()
                .map(|record| (record.name_any(), record.spec.owner_namespace))
                .collect(),
            webhooks: std::iter::once(hub.hub_cluster.instance.to_string()).chain(delivered).collect(),
        })
    }
}

impl Rules {
    async fn foresee_all<K: RouteKind>(
        &mut self,
        client: &Client,
        kind: RouteType,
    ) -> anyhow::Result<Vec<Change>> {
        let routes =
            route_kind::list::<K>(client, kind).await.map_err(failed(&format!("list {}", kind.plural())))?;
        let mut changes = Vec::new();
        for route in routes.iter().filter(|route| !route.is_terminating()) {
            changes.push(self.foresee(client, route).await?);
        }
        // Most Services have nothing to do with fleetgate.
        changes
            .retain(|change| kind != RouteType::Service || change.host.is_some() || !change.notes.is_empty());
        Ok(changes)
    }

    /// The zone in which the route's derived host exists already, if a new one would go elsewhere.
    fn recorded_zone(&self, route: &impl RouteKind) -> Option<Zone> {
        if !naming::is_zone_open(&self.scope, route) {
            return None;
        }
        let host = naming::claim(&self.scope, route).ok()?.host;
        if self.owners.contains_key(host.as_str()) {
            return None;
        }
        self.scope.domains().find(|zone| self.owners.contains_key(zone.adopt(&host).as_str())).cloned()
    }

    async fn foresee(&mut self, client: &Client, route: &impl RouteKind) -> anyhow::Result<Change> {
        let namespace = route.namespace().unwrap_or_default();
        let mut change = Change {
            kind: route.route_type(),
            path: format!("{namespace}/{}", route.name_any()),
            action: "blocked",
            host: None,
            secret: None,
            notes: Vec::new(),
            patch: json_patch::Patch::default(),
        };
        let recorded_zone = self.recorded_zone(route);
        change
            .notes
            .extend(recorded_zone.iter().map(|zone| format!("its host exists in {zone}, and stays there")));
        let mutation = match route.mutate(&Scope { recorded_zone, ..self.scope.clone() }) {
            Ok(mutation) => mutation,
            Err(refusal) => return Ok(Change { notes: vec![refusal.to_string()], ..change }),
        };
        let tenant = plan::admission::tenant(&self.scope, &namespace);
        let claimed = mutation.claim.as_ref().map(|claim| claim.host.as_str());
        let in_zone = mutation
            .route
            .names()
            .into_iter()
            .filter(|name| self.scope.reserved_zone_of(name).is_some() && !route.fronts_a_hub());
        for name in in_zone.filter(|name| Some(*name) != claimed && self.owners.get(*name) != Some(&tenant)) {
            change.notes.push(format!(
                "{name} is in the zone and not this namespace's, so it would not resolve here and could not be created again; \
                 claim a free name with the annotation {HOST}"
            ));
        }
        if let Some(claim) = &mutation.claim {
            let host = claim.host.to_string();
            change.host = Some(host.clone());
            let is_served = !self.served.insert(host.clone());
            if is_served
                && self.owners.get(&host) == Some(&tenant)
                && route.current_host(&self.scope).is_none()
            {
                change
                    .notes
                    .push("it shares the host, and so its traffic, with routes that have it already".into());
            }
            if !self.owners.contains_key(&host) {
                if let Err(refusal) = plan::admission::check_zone(&self.scope, &namespace, &claim.host) {
                    return Ok(Change { notes: vec![refusal], ..change });
                }
                if self.scope.reserved_zone_of(&host).is_none() {
                    change.notes.push(
                        "the zone is shared, so it waits until no other record or rule has the name".into(),
                    );
                }
            }
            let owner = self.owners.entry(host.clone()).or_insert_with(|| tenant.clone());
            if *owner != tenant {
                return Ok(Change { notes: vec![plan::taken(&host, owner)], ..change });
            }
            if claim.certificate {
                let found =
                    Api::<Secret>::namespaced(client.clone(), &namespace).get_metadata_opt(&host).await;
                match found.map_err(failed("look for TLS Secrets"))? {
                    None => change.secret = Some(format!("{namespace}/{host}")),
                    Some(secret) if ownership::owner(&secret.metadata).is_some() => {}
                    Some(_) => {
                        return Ok(Change {
                            notes: vec![format!("the Secret {host} is not fleetgate's; delete or rename it")],
                            ..change
                        });
                    }
                }
            }
        }
        change.patch = mutation.patch(route);
        change.action = match (&mutation.claim, route.current_host(&self.scope)) {
            _ if change.kind == RouteType::Service && change.secret.is_some() => "add",
            _ if change.patch.is_empty() => "none",
            (None, _) => "remove",
            (Some(_), None) => "add",
            (Some(_), Some(_)) => "update",
        };
        change.notes.extend(mutation.warnings);
        Ok(change)
    }
}

fn describe(rules: &Rules, changes: &[Change]) -> Text {
    let mut text = Text::default();
    let listed = changes.iter().filter(|change| change.action != "none" || !change.notes.is_empty());
    let rows = listed.map(|change| {
        let tone = if change.action == "blocked" { Tone::Warning } else { Tone::Good };
        (
            tone,
            [
                if change.kind.is_ingress() {
                    change.path.clone()
                } else {
                    format!("{} {}", change.kind, change.path)
                },
                change.action.into(),
                change.host.clone().unwrap_or("-".into()),
                change.notes.join("; "),
            ],
        )
    });
    let are_ingresses = changes.iter().all(|change| change.kind.is_ingress());
    let (column, plural) = if are_ingresses { ("INGRESS", "Ingresses") } else { ("ROUTE", "Routes") };
    text.table([column, "ACTION", "HOST", "NOTES"], rows);
    let count = |actions: &[&str]| changes.iter().filter(|change| actions.contains(&change.action)).count();
    text.heading(format!(
        "{plural}: {} to change, {} blocked, {} left as they are",
        count(&["add", "update", "remove"]),
        count(&["blocked"]),
        count(&["none"])
    ));
    text.line(format!(
        "TLS Secrets to create: {}",
        changes.iter().filter(|change| change.secret.is_some()).count()
    ));
    text.line(format!("Webhook configurations to keep in place: {}", rules.webhooks.join(", ")));
    text.line("Nothing was changed. -o json has each patch.");
    text
}
