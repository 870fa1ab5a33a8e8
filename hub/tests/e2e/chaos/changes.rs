//! What users and operators do. Each change is noted as possible before it is sent.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use fleetgate_local_setup::{
    cluster::Objects,
    resource::{SECRETS, WORKLOAD_CLUSTERS},
    wait,
};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{
    PATIENCE,
    inputs::*,
    world::{World, note},
};
use crate::fixture::*;

const TEAMS: [&str; 2] = ["red", "blue"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    /// Any edit of an Ingress that does not exist creates it.
    Ingress(Slot, Edit),
    /// Any order for a cluster that is not registered registers it.
    Cluster(&'static str, Order),
    Policy(usize, Option<Policy>),
    /// In a cluster and a namespace.
    Pods(&'static str, &'static str, Pods),
    Webhook(Option<Webhook>),
    Zone(Option<Zone>),
    /// The ACME server gives this status to every call for a while.
    AcmeOutage(StatusCode, Duration),
    AdvanceRotation,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Edit {
    NewAddress,
    EmptyStatus,
    Annotate { opted_out: bool, external_tls: bool },
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    /// For a pushed cluster this also replaces the credentials.
    Label(&'static str),
    Steer {
        drained: bool,
        priority: u8,
    },
    /// An agent's token is revoked, and it gets another a moment later.
    Deregister,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Edit {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..8) {
            0 | 1 => Self::NewAddress,
            2 => Self::EmptyStatus,
            3 | 4 => Self::Annotate { opted_out: rng.u8(..3) == 0, external_tls: rng.bool() },
            _ => Self::Delete,
        }
    }
}

impl Change {
    pub(super) fn by_user(rng: &mut Rng, cluster: &str) -> Self {
        let slots = Inputs::new().ingresses.into_keys();
        let mut slots: Vec<Slot> =
            slots.filter(|slot| slot.cluster == cluster && ![MARKER, IN_ZONE].contains(&slot.name)).collect();
        if let Some(&contested) = slots.iter().find(|slot| slot.name == CONTESTED) {
            slots.extend([contested; 3]);
        }
        let edit = Edit::any(rng);
        Self::Ingress(pick(rng, &slots), edit)
    }

    /// The bystander's Pods stay ready, so that the marker shows every cluster.
    pub(super) fn of_application(rng: &mut Rng) -> Self {
        let cluster = pick(rng, &CLUSTERS);
        if rng.u8(..3) == 0 {
            return Self::Ingress(Slot { cluster, namespace: BYSTANDER, name: IN_ZONE }, Edit::any(rng));
        }
        let pods = pick(rng, &[Pods::Ready, Pods::Ready, Pods::NotReady, Pods::NoService]);
        Self::Pods(cluster, pick(rng, &RIVALS), pods)
    }

    pub(super) fn of_platform(rng: &mut Rng) -> Self {
        let webhook = Webhook { team: rng.bool().then(|| pick(rng, &TEAMS)), revision: rng.u32(..) };
        let zone = Zone { issuer: pick(rng, &["acme", "acme", "builtin"]), ttl: rng.u32(5..60) };
        let status = pick(rng, &[StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS]);
        match rng.u8(..5) {
            0 | 1 => Self::Webhook((rng.u8(..4) > 0).then_some(webhook)),
            2 | 3 => Self::Zone((rng.u8(..4) > 0).then_some(zone)),
            _ => Self::AcmeOutage(status, Duration::from_millis(rng.u64(500..5000))),
        }
    }

    pub(super) fn by_operator(rng: &mut Rng) -> Self {
        let cluster = pick(rng, &CLUSTERS);
        let policy = Policy {
            namespaces: pick(rng, &[&RIVALS[..1], &RIVALS[1..], &RIVALS]),
            team: pick(rng, &TEAMS),
            aspects: pick(
                rng,
                &[
                    &["Traffic", "Certificate"][..],
                    &["Traffic", "Certificate"],
                    &["Traffic"],
                    &["Certificate"],
                ],
            ),
            outside: pick(rng, &["Isolate", "Isolate", "Ignore", "Deny"]),
        };
        match rng.u8(..9) {
            0 | 1 => Self::Policy(rng.usize(..2), Some(policy)),
            2 | 3 => Self::Policy(rng.usize(..2), None),
            4 | 5 => Self::Cluster(cluster, Order::Label(policy.team)),
            6 => Self::Cluster(cluster, Order::Steer { drained: rng.u8(..3) == 0, priority: rng.u8(..2) }),
            _ => Self::Cluster(cluster, Order::Deregister),
        }
    }
}

/// Repeats a call until the faults let it through.
pub(super) async fn insist<T>(call: impl AsyncFnMut() -> Result<T>) -> T {
    wait::within(PATIENCE, "a call gets through", call).await.unwrap()
}

impl World {
    pub(super) async fn change(&self, change: Change) {
        note(change);
        match change {
            Change::Ingress(slot, edit) => self.edit(slot, edit).await,
            Change::Cluster(cluster, order) => self.order(cluster, order).await,
            Change::Pods(cluster, namespace, pods) => self.set_pods(cluster, namespace, pods).await,
            Change::Webhook(webhook) => self.set_webhook(webhook).await,
            Change::Zone(zone) => self.set_zone(zone).await,
            Change::AcmeOutage(status, lasts) => self.zone.turn_acme_away(status, lasts).await,
            Change::AdvanceRotation => self.advance_rotation().await,
            Change::Policy(number, policy) => {
                self.memory.borrow_mut().inputs.policies[number].set(policy);
                let (policies, name) = (self.site.objects(POLICIES), format!("policy-{number}"));
                let Some(Policy { namespaces, team, aspects, outside }) = policy else {
                    return self.if_present(Method::DELETE, &policies, &name, None).await;
                };
                let selector = json!({"matchLabels": {"team": team}});
                let spec = json!({"namespaces": namespaces, "clusterSelector": selector, "aspects": aspects, "outside": outside});
                insist(async || policies.apply(&json!({"metadata": {"name": name}, "spec": spec})).await)
                    .await;
            }
        }
    }

    async fn edit(&self, slot: Slot, edit: Edit) {
        let ingresses = self.routes(slot);
        let may_become = |wish| self.memory.borrow_mut().inputs.ingress(slot).may_become(wish);
        let set_address = async |wish: Wish, address| {
            may_become(Some(Wish { address, ..wish }));
            self.write_address(slot, address).await
        };
        let new_address = || Some(self.new_address(slot));
        let before = self.memory.borrow().inputs.ingresses[&slot].now;
        let attempt = async {
            match (before, edit) {
                (None, _) => {
                    may_become(Some(Wish::default()));
                    ingresses.create(&self.manifest(slot)).await?;
                    set_address(Wish::default(), new_address()).await
                }
                (Some(wish), Edit::NewAddress) => set_address(wish, new_address()).await,
                (Some(wish), Edit::EmptyStatus) if slot.is_http_route() => {
                    set_address(wish, new_address()).await
                }
                (Some(wish), Edit::EmptyStatus) => set_address(wish, None).await,
                (Some(wish), Edit::Annotate { opted_out, external_tls }) => {
                    may_become(Some(Wish { opted_out, external_tls, ..wish }));
                    let annotations = json!({
                        "fleetgate.dev/managed": opted_out.then_some("false"),
                        "fleetgate.dev/tls": external_tls.then_some("external"),
                    });
                    ingresses
                        .patch(slot.name, &json!({"metadata": {"annotations": annotations}}))
                        .await
                        .map(drop)
                }
                (Some(_), Edit::Delete) => {
                    may_become(None);
                    ingresses.delete(slot.name).await
                }
            }
        };
        if let Err(error) = attempt.await {
            note((slot, error.to_string().chars().take(160).collect::<String>()));
        }

        // A write can be refused, or be stored and lose its answer.
        let stored = insist(async || self.read_wish(slot).await).await;
        self.memory.borrow_mut().inputs.ingress(slot).set(stored);
    }

    async fn order(&self, cluster: &'static str, order: Order) {
        let (member, has_stayed) = {
            let input = &self.memory.borrow().inputs.members[cluster];
            (input.now, input.values().all(|member| member.registered))
        };
        let set = |member| self.memory.borrow_mut().inputs.member(cluster).set(member);
        let clusters = self.site.objects(WORKLOAD_CLUSTERS);
        let patch =
            async |patch: Value| self.if_present(Method::PATCH, &clusters, cluster, Some(&patch)).await;
        let register = async |team: Option<&'static str>| {
            set(Member { registered: true, team, ..member });
            let cable = &self.cables[if cluster == "west" { 2 } else { 3 }];
            let mut secret = self.site.access(self.cluster(cluster)).via(cable).registration(cluster);
            secret["metadata"]["labels"]["team"] = team.into();
            insist(async || self.site.objects(SECRETS).apply(&secret).await).await;
        };
        match order {
            Order::Label(team) if cluster == AGENTS_CLUSTER => {
                set(Member { team: Some(team), ..member });
                patch(json!({"metadata": {"labels": {"team": team}}})).await;
            }
            Order::Label(team) => register(Some(team)).await,
            _ if !member.registered => register(member.team).await,
            // The hub may be about to delete the WorkloadCluster of a cluster that left, and the spec with it.
            Order::Steer { .. } if !has_stayed => {}
            Order::Steer { drained, priority } => {
                set(Member { drained, priority, ..member });
                patch(json!({"spec": {"drained": drained, "priority": priority}})).await;
            }
            Order::Deregister if cluster == AGENTS_CLUSTER => {
                set(Member::default());
                self.if_present(Method::DELETE, &clusters, cluster, None).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
                set(Member { registered: true, ..Member::default() });
                let token = insist(async || self.site.command(&["cluster", "token", cluster]).await).await;
                self.give_agent_the_bundle().await;
                self.agent.replace_token(&token).unwrap();
            }
            Order::Deregister => {
                set(Member { drained: false, priority: 0, ..member });
                patch(json!({"spec": {"drained": false, "priority": 0}})).await;
                set(Member { team: member.team, ..Member::default() });
                self.if_present(Method::DELETE, &self.site.objects(SECRETS), cluster, None).await;
            }
        }
    }

    pub(super) async fn if_present(
        &self,
        method: Method,
        objects: &Objects<'_>,
        name: &str,
        body: Option<&Value>,
    ) {
        insist(async || {
            let reply = self.site.control.request(method.clone(), &objects.path(name), body).await?;
            // An API server that is starting gives a bare 404 for a kind that it does not serve yet.
            ensure!(
                reply.status < 300 || reply.body["details"]["name"] == name && reply.status == 404,
                "{reply:?}"
            );
            Ok(())
        })
        .await;
    }
}
