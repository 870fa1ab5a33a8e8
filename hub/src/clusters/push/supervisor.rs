//! Starts a task for each registered cluster, and tells it when its Secret changes or goes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use fleetgate_shared::{
    kubernetes::{event, table::Table, watch::publish},
    scheduling::{Backoff, Debouncer},
};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use plan::{
    HUB,
    removals::{Absence, Flags, Secrets},
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{Pusher, connection::PushedCluster};
use crate::{
    clusters::{
        registration::{self, Registration, Servers, WatchEvent},
        status::{PROJECT_NOT_LISTED, restriction},
    },
    store::hub_cluster::advise,
};

const DEBOUNCE: Duration = Duration::from_millis(200);
/// A pass reads every cluster, so in a fleet of thousands the pause after it is this many times its length.
const PAUSE_PER_PASS: u32 = 40;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const REVIEW_EVERY: Duration = Duration::from_secs(10);

type Registered = Option<Arc<Registration>>;

/// The watches of the registration Secrets under one set of flags.
struct Watches {
    flags: Flags,
    changes: BoxStream<'static, Vec<WatchEvent>>,
    tables: Vec<Table<Arc<Registration>>>,
    /// The watches that have failed, and have not listed again.
    broken: BTreeSet<usize>,
}

impl Watches {
    fn start(pusher: &Pusher, flags: Flags) -> Self {
        let (count, changes) = registration::watch(
            &pusher.writer.hub_cluster,
            &flags.cluster_namespaces,
            &flags.cluster_selector,
        );
        let tables = std::iter::repeat_with(Table::default).take(count).collect();
        Self { flags, changes: changes.ready_chunks(256).boxed(), tables, broken: BTreeSet::new() }
    }

    fn apply(&mut self, (number, change): WatchEvent) {
        if let Some(change) = change {
            self.broken.remove(&number);
            self.tables[number].apply(change);
        } else {
            self.broken.insert(number);
        }
    }
}

pub(crate) async fn supervise(pusher: Arc<Pusher>) {
    let in_force = |pusher: &Pusher| pusher.index.flags_in_force().unwrap_or_else(|| pusher.profile.flags());
    let mut watches = Watches::start(&pusher, in_force(&pusher));
    let mut supervisor =
        Supervisor { pusher, registrations: HashMap::new(), tasks: JoinSet::new(), warnings: HashMap::new() };
    let mut fleet_changed = supervisor.pusher.index.subscriptions.fleet();
    let mut debouncer = Debouncer::default();
    loop {
        tokio::select! {
            // Clusters with agents have no Secret, so watch the fleet too. The periodic resync finds RouteSlices that
            // were written after their cluster was deleted.
            () = async {
                debouncer.wait().await;
                let _ = timeout(REVIEW_EVERY, fleet_changed.changed()).await;
            } => {}
            Some(batch) = watches.changes.next() => batch.into_iter().for_each(|event| watches.apply(event)),
            Some(ended) = supervisor.tasks.join_next() => {
                // If a cluster's task panics, returning ends the leader's term and the process.
                let Ok(name) = ended else { return };
                supervisor.registrations.remove(&name);
            }
        }
        let flags = in_force(&supervisor.pusher);
        if !flags.finds_the_same_secrets(&watches.flags) {
            watches = Watches::start(&supervisor.pusher, flags);
        }
        let started = Instant::now();
        supervisor.assign(&watches);
        debouncer.pause((PAUSE_PER_PASS * started.elapsed()).clamp(DEBOUNCE, LONGEST_PAUSE));
    }
}

struct Supervisor {
    pusher: Arc<Pusher>,
    registrations: HashMap<String, watch::Sender<Registered>>,
    tasks: JoinSet<String>,
    /// The tasks that write Warning Events on Secrets, by the Secret's UID and the message.
    warnings: HashMap<(Option<String>, String), JoinSet<()>>,
}

impl Supervisor {
    fn assign(&mut self, Watches { flags, tables, broken, .. }: &Watches) {
        let complete = tables.iter().all(Table::is_listed);
        let clusters = self.pusher.index.clusters();
        let agents = clusters.iter().filter(|cluster| cluster.spec.agent.is_some());
        let agents: BTreeMap<String, Option<&str>> =
            agents.map(|cluster| (cluster.name_any(), cluster.uid_of_cluster())).collect();
        let mut winners = self.choose(tables, complete, &agents);
        self.drop_replaced(&mut winners, complete);
        let mut absent: BTreeSet<String> = BTreeSet::new();
        // Treat a Secret as deleted only once every watch has listed. Secrets in the readable namespaces are served
        // meanwhile.
        if complete {
            let known = clusters.iter().filter(|cluster| {
                !cluster.is_orphaned()
                    && cluster.status.as_ref().is_some_and(|status| status.secret.is_some())
            });
            absent.extend(known.map(|cluster| cluster.name_any()));
            absent.extend(self.pusher.index.clusters_with_slices());
            absent.extend(self.registrations.keys().cloned());
            absent.retain(|name| name != HUB && !winners.contains_key(name) && !agents.contains_key(name));
        }
        let mut secrets = Secrets {
            listed_under: complete.then(|| flags.clone()),
            may_lag: !broken.is_empty(),
            present: winners.keys().cloned().collect(),
            absent: BTreeMap::new(),
        };
        self.hold_back(&mut absent, &mut secrets);
        publish(&self.pusher.secrets, secrets);
        for revoked in clusters.iter().filter(|cluster| cluster.is_revoked()) {
            winners.remove(&revoked.name_any());
            absent.insert(revoked.name_any());
        }
        // An agent now serves the cluster of this name, so end its push task.
        absent.extend(self.registrations.keys().filter(|name| agents.contains_key(*name)).cloned());

        // Fill the roster from the stored UIDs before any task starts. Otherwise, after a restart, a duplicate could
        // connect first and take the cluster over.
        self.pusher.roster.send_modify(|roster| {
            absent.iter().for_each(|name| roster.leave(name));
            roster.set_agents(agents.iter().filter_map(|(name, uid)| Some((name.as_str(), (*uid)?))));
            for (name, registration) in
                winners.iter().filter(|(name, _)| !self.registrations.contains_key(*name))
            {
                if let Some(uid) =
                    self.pusher.index.cluster(name).and_then(|it| it.uid_of_cluster().map(str::to_owned))
                {
                    roster.join(name, registration.secret.creation_timestamp.clone(), &uid);
                }
            }
        });
        let registrations = winners.into_iter().map(|(name, registration)| (name, Some(registration)));
        for (name, registered) in registrations.chain(absent.into_iter().map(|name| (name, None))) {
            if let Some(sender) = self.registrations.get(&name) {
                publish(sender, registered);
                continue;
            }
            let (sender, receiver) = watch::channel(registered);
            let span = tracing::info_span!("push", cluster = name);
            self.tasks.spawn(
                PushedCluster::new(Arc::clone(&self.pusher), name.clone()).run(receiver).instrument(span),
            );
            self.registrations.insert(name, sender);
        }
    }

    /// Notes the `absent` clusters that are still in the fleet in `secrets`, and takes them out of `absent` until the
    /// ledger lets them go. Their tasks go on meanwhile, with the credentials that they have.
    fn hold_back(&self, absent: &mut BTreeSet<String>, secrets: &mut Secrets) {
        let (ledger, roster) = (self.pusher.index.ledger(), self.pusher.roster.borrow());
        absent.retain(|name| {
            let has_credentials = self.registrations.get(name).is_some_and(|task| task.borrow().is_some());
            let cluster = self.pusher.index.cluster(name);
            // A task that runs makes its WorkloadCluster again.
            if !cluster.as_ref().map_or(has_credentials, |cluster| cluster.is_served()) {
                return true;
            }
            let uid = cluster.as_ref().and_then(|cluster| cluster.uid_of_cluster());
            let has_successor =
                uid.is_some_and(|uid| roster.members_of(uid).any(|other| secrets.present.contains(other)));
            secrets.absent.insert(name.clone(), Absence { has_credentials, has_successor });
            ledger.as_ref().is_some_and(|ledger| ledger.lets_go(name))
        });
    }

    /// The best Secret for each name, of those that may join.
    fn choose(
        &mut self,
        tables: &[Table<Arc<Registration>>],
        complete: bool,
        agents: &BTreeMap<String, Option<&str>>,
    ) -> BTreeMap<String, Arc<Registration>> {
        let running = |registration: &Registration| {
            let cluster = self.pusher.index.cluster(&registration.cluster);
            Some(*cluster?.status.as_ref()?.secret.as_ref()? == registration.secret_path())
        };
        let mut all: Vec<&Arc<Registration>> = tables.iter().flat_map(Table::values).collect();
        // The Secret that serves a cluster may be in a list that has not arrived yet, so let no other Secret replace
        // it.
        all.retain(|registration| complete || running(registration) != Some(false));
        all.sort_by_cached_key(|registration| {
            let created = registration.secret.creation_timestamp.clone();
            (created, running(registration) != Some(true), registration.secret_path())
        });

        self.pusher.refusals.rank(
            &mut all,
            |it| it.unlisted_project(&self.pusher.profile.argo_projects).is_none() || self.has_joined(it),
            |it| running(it) == Some(true),
        );

        let mut winners: BTreeMap<String, Arc<Registration>> = BTreeMap::new();
        let mut told = std::mem::take(&mut self.warnings);
        for registration in all {
            let name = &registration.cluster;
            let unlisted = registration.unlisted_project(&self.pusher.profile.argo_projects);
            let warning = if let Some(project) = unlisted.filter(|_| !self.has_joined(registration)) {
                let message = format!(
                    "This cluster does not join the fleet: it belongs to the Argo CD project {project:?}, whose \
                     members may have added it themselves. If it can be trusted with any namespace's keys, add the \
                     project to the hub's --argo-projects."
                );
                Some((PROJECT_NOT_LISTED, message))
            } else if agents.contains_key(name) {
                Some(("Duplicate", taken(name, "a cluster that an agent serves")))
            } else if let Some(winner) =
                winners.get(name).filter(|it| it.secret.uid != registration.secret.uid)
            {
                Some(("Duplicate", taken(name, &format!("the Secret {}", winner.secret_path()))))
            } else {
                winners.entry(name.clone()).or_insert_with(|| Arc::clone(registration));
                unlisted.map(|project| (PROJECT_NOT_LISTED, restriction(name, project).message))
            };
            if let Some((reason, message)) = warning
                && let Entry::Vacant(slot) =
                    self.warnings.entry((registration.secret.uid.clone(), message.clone()))
            {
                let task = told.remove(slot.key());
                slot.insert(task.unwrap_or_else(|| warn(&self.pusher, registration, reason, message)));
            }
        }
        winners
    }

    /// Drops each Secret that needs a plugin if another registration leads to the same server, or may still be listed.
    /// One whose cluster has joined stays, because dropping it would take that cluster's hosts out of DNS.
    fn drop_replaced(&self, winners: &mut BTreeMap<String, Arc<Registration>>, complete: bool) {
        let usable: Servers = winners.values().flat_map(|registration| &registration.config).collect();
        winners.retain(|_, registration| {
            let Some(replacement) = &registration.replacement else { return true };
            self.has_joined(registration) || (complete && !replacement.is_met_by(&usable))
        });
    }

    /// Whether the cluster is in the fleet already. RouteSlices count as evidence, because a restored backup has no
    /// statuses.
    fn has_joined(&self, registration: &Registration) -> bool {
        let Some(cluster) = self.pusher.index.cluster(&registration.cluster) else { return false };
        let secret = cluster.status.as_ref().and_then(|status| status.secret.as_ref());
        cluster.is_served()
            && secret.is_none_or(|path| *path == registration.secret_path())
            && (cluster.uid_of_cluster().is_some() || self.pusher.index.has_slices(&registration.cluster))
    }
}

fn taken(name: &str, holder: &str) -> String {
    format!("The cluster name {name} is taken by {holder}. Rename or delete one of the two.")
}

fn warn(pusher: &Pusher, registration: &Registration, reason: &'static str, message: String) -> JoinSet<()> {
    tracing::warn!(secret = registration.secret_path(), reason, detail = message, "registration held back");
    let (client, secret) =
        (pusher.writer.hub_cluster.client.clone(), event::about::<Secret>(&registration.secret));
    let mut task = JoinSet::new();
    task.spawn(async move {
        let mut backoff = Backoff::default();
        while let Err(error) = event::warn(&client, secret.clone(), reason, &message).await {
            tracing::warn!(cause = advise(&error), "cannot write an Event");
            backoff.wait().await;
        }
    });
    task
}
