//! What goes wrong. Every fault mends itself.

use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use fleetgate_local_setup::{
    Cluster, Process, Replica,
    resource::{CRDS, DNS_RECORDS, INGRESSES, Resource},
};
use reqwest::Method;
use serde_json::json;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};

use super::{
    changes::insist,
    inputs::{AGENTS_CLUSTER, CLUSTERS},
    slips::Slip,
    world::{CABLES, World, note},
};
use crate::fixture::name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Harm {
    /// SIGKILL, or closing a cable's connections.
    Kill,
    /// SIGSTOP, or a cable that carries nothing.
    Freeze,
    ExpireWatches,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Victim {
    Replica {
        leader: bool,
    },
    ApiServer(&'static str),
    Agent,
    Cable(&'static str),
    Provider,
    NameServer(usize),
    /// Every address of one cluster.
    LoadBalancer(&'static str),
    /// Both replicas and their API server, and meanwhile this cluster's load balancer.
    WholeHub(&'static str),
    Operator(Slip),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    harm: Harm,
    victim: Victim,
    after: Duration,
    /// Some outlast the Lease.
    lasts: Duration,
}

/// One fault of every kind, shuffled.
pub(super) fn deck(rng: &mut Rng) -> Vec<Fault> {
    let mut kinds =
        vec![(Harm::ExpireWatches, Victim::Agent), (Harm::ExpireWatches, Victim::ApiServer("home"))];
    for harm in [Harm::Kill, Harm::Freeze] {
        let victims = [
            Victim::Replica { leader: rng.u8(..4) > 0 },
            Victim::ApiServer(rng.choice(CLUSTERS).unwrap()),
            Victim::Agent,
            Victim::Cable(rng.choice(CABLES).unwrap()),
            Victim::Provider,
            Victim::NameServer(rng.usize(..2)),
        ];
        kinds.extend(victims.map(|victim| (harm, victim)));
    }
    let [one, other] = [(); 2].map(|()| rng.choice(CLUSTERS).unwrap());
    let slips = [Slip::PruneRegistrations, Slip::DeleteSlicesCrd, Slip::MistypeManage].map(Victim::Operator);
    let others = [Victim::LoadBalancer(one), Victim::WholeHub(other), Victim::NameServer(rng.usize(..2))];
    kinds.extend(others.into_iter().chain(slips).map(|victim| (Harm::Kill, victim)));
    rng.shuffle(&mut kinds);
    let mut time = |range| Duration::from_millis(rng.u64(range));
    kinds
        .into_iter()
        .map(|(harm, victim)| {
            // This one comes before the operator's other changes, after which it might be no slip.
            let is_first = matches!(victim, Victim::Operator(Slip::PruneRegistrations));
            Fault { harm, victim, after: time(0..if is_first { 1 } else { 4000 }), lasts: time(500..13_000) }
        })
        .collect()
}

impl Fault {
    /// The nearest fault that ends no fleetgate process, if there is one.
    pub(super) fn without_restart(self) -> Option<Self> {
        match (self.harm, self.victim) {
            (_, Victim::Operator(Slip::MistypeManage)) => None,
            (
                Harm::Kill,
                Victim::Replica { .. } | Victim::NameServer(_) | Victim::Agent | Victim::WholeHub(_),
            ) => Some(Self { harm: Harm::Freeze, ..self }),
            _ => Some(self),
        }
    }
}

/// A victim has one fault at a time.
#[derive(Default)]
pub(super) struct Turns {
    /// The replicas, then the name servers.
    pub(super) servers: [Mutex<()>; 4],
    pub(super) operator: Mutex<()>,
    load_balancers: Mutex<()>,
    api_servers: [Mutex<()>; CLUSTERS.len()],
    agent: Mutex<()>,
    cables: [Mutex<()>; CABLES.len()],
    provider: Mutex<()>,
}

impl Turns {
    pub(super) async fn api_server(&self, cluster: &str) -> MutexGuard<'_, ()> {
        self.api_servers[position(&CLUSTERS, cluster)].lock().await
    }
}

fn position(names: &[&str], name: &str) -> usize {
    names.iter().position(|known| *known == name).unwrap()
}

impl World {
    pub(super) async fn suffer(&self, fault: Fault, turns: &Turns) {
        sleep(fault.after).await;
        let Fault { harm, victim, lasts, .. } = fault;
        // True if the process has to be started again.
        let strike = async |process: &Process| {
            note((harm, victim, lasts));
            if harm == Harm::Kill {
                process.kill();
                sleep(lasts).await;
            } else {
                process.freeze().unwrap();
                sleep(lasts).await;
                process.thaw().unwrap();
            }
            harm == Harm::Kill
        };
        let strike_server = async |number: usize, server: &Replica| {
            let _turn = turns.servers[number].lock().await;
            note(format_args!("the next victim is {}", self.dns_servers()[number].0));
            let outage = async {
                if strike(server.process()).await {
                    server.start().await.unwrap();
                }
            };
            self.while_down(&[number], outage).await;
        };
        match victim {
            Victim::Replica { leader } => {
                let leads =
                    timeout(Duration::from_secs(1), self.replicas[1].metric("fleetgate_leader")).await;
                let number = usize::from(matches!(leads, Ok(Ok(1.0))) == leader);
                strike_server(number, &self.replicas[number]).await;
            }
            Victim::NameServer(number) => strike_server(2 + number, &self.name_servers[number]).await,
            Victim::LoadBalancer(cluster) => {
                let _turn = turns.load_balancers.lock().await;
                note(victim);
                self.fail_over_from(cluster).await;
            }
            Victim::WholeHub(cluster) => {
                let _replicas = (turns.servers[0].lock().await, turns.servers[1].lock().await);
                let _turns = (turns.api_server("home").await, turns.load_balancers.lock().await);
                note((harm, victim, lasts));
                let outage = async {
                    let processes = self.replicas.each_ref().map(Replica::process);
                    for process in processes {
                        if harm == Harm::Kill { process.kill() } else { process.freeze().unwrap() }
                    }
                    self.site.control.process().kill();
                    tokio::join!(sleep(lasts), self.fail_over_from(cluster));
                    self.site.control.restart().await.unwrap();
                    if harm == Harm::Kill {
                        tokio::try_join!(self.replicas[0].start(), self.replicas[1].start()).unwrap();
                    } else {
                        processes.iter().for_each(|process| process.thaw().unwrap());
                    }
                };
                self.while_down(&[0, 1], outage).await;
            }
            Victim::Operator(slip) => {
                note((slip, lasts));
                self.slip(slip, lasts, turns).await;
            }
            Victim::ApiServer(name) => {
                let (_turn, cluster) = (turns.api_server(name).await, self.cluster(name));
                if harm == Harm::ExpireWatches {
                    note((harm, victim));
                    expire(cluster, DNS_RECORDS, reload_kinds(cluster)).await;
                } else if strike(cluster.process()).await {
                    cluster.restart().await.unwrap();
                }
            }
            // It wakes to watches that ended well, and resumes them where the new server has no history.
            Victim::Agent if harm == Harm::ExpireWatches => {
                let _turns = (turns.agent.lock().await, turns.api_server(AGENTS_CLUSTER).await);
                note((harm, victim));
                let cluster = self.cluster(AGENTS_CLUSTER);
                self.agent.process().freeze().unwrap();
                expire(cluster, INGRESSES, async {
                    let _ = timeout(Duration::from_secs(3), cluster.process().stop()).await;
                    cluster.restart().await.unwrap();
                })
                .await;
                self.agent.process().thaw().unwrap();
            }
            Victim::Agent => {
                let _turn = turns.agent.lock().await;
                if strike(self.agent.process()).await {
                    self.agent.process().start().unwrap();
                }
            }
            Victim::Cable(name) => {
                let number = position(&CABLES, name);
                let (_turn, cable) = (turns.cables[number].lock().await, &self.cables[number]);
                note((harm, victim, lasts));
                if harm == Harm::Kill {
                    cable.cut()
                } else {
                    cable.stall()
                }
                sleep(lasts).await;
                cable.mend();
            }
            Victim::Provider => {
                let _turn = turns.provider.lock().await;
                if strike(self.bind.process()).await {
                    self.bind.restart().await.unwrap();
                }
            }
        }
        note(("mended", victim));
    }

    /// Excuses these DNS servers from answering during `outage`.
    pub(super) async fn while_down<T>(&self, servers: &[usize], outage: impl Future<Output = T>) -> T {
        let count = || servers.iter().for_each(|number| self.outages[*number].update(|count| count + 1));
        count();
        let outcome = outage.await;
        count();
        outcome
    }
}

/// An edit of a CRD ends the watches of its kind, and empties their history.
async fn reload_kinds(cluster: &Cluster) {
    let crds = cluster.objects(CRDS, "");
    for crd in crds.list("").await.unwrap() {
        let categories = ["fleetgate".into(), format!("edit{}", crd["metadata"]["generation"])];
        crds.patch(&name(&crd), &json!({"spec": {"names": {"categories": categories}}})).await.unwrap();
    }
}

/// Panics unless `cause` makes a watch from before it fail with 410.
async fn expire(cluster: &Cluster, resource: Resource, cause: impl Future<Output = ()>) {
    let path = cluster.objects(resource, "").path("");
    let get = async |query: &str| cluster.request(Method::GET, &format!("{path}?{query}"), None).await;
    let list = insist(async || get("limit=1").await?.success()).await;
    let version = list["metadata"]["resourceVersion"].as_str().unwrap();
    // The new history must start after that version.
    cluster.create_namespace(&format!("after-{version}")).await.unwrap();
    cause.await;
    insist(async || {
        let reply = get(&format!("watch=1&timeoutSeconds=1&resourceVersion={version}")).await?;
        ensure!(reply.body["object"]["code"] == 410, "{reply:?}");
        Ok(())
    })
    .await;
}
