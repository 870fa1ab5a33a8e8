//! Keeps the cached plans up to date: gathers the facts, calls the planner, and hands the result to the subscribers.

use std::{sync::Arc, time::Duration};

use fleetgate_shared::{
    api::FleetWebhook,
    host_naming::Host,
    kubernetes::watch::publish,
    protocol::{Assignment, OwnWebhooks},
    scheduling::Outcome,
};
use jiff::Timestamp;
use plan::{Facts, Plan, delivery, grants::Grants, wildcard};

use super::{Index, kinds::Touched, state::State};

/// A host with at most this many routes is planned without a debounce.
const FEW_ROUTES: usize = 32;
/// A change to any route replans its host, and planning reads all of the host's routes. So a host with many is
/// debounced: with 1,000, its plans are at least half a second apart.
const DEBOUNCE_PER_ROUTE: Duration = Duration::from_micros(500);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

impl Index {
    pub(super) fn replan(&self, state: &mut State, mut touched: Touched) {
        if !state.is_listed() {
            return;
        }
        if !self.is_synced() {
            state.recall_missing_slices(self);
            touched = Touched { hosts: self.known_hosts(state), ..Touched::every_cluster(state) };
        }
        let _timer = (!touched.hosts.is_empty() || !touched.clusters.is_empty())
            .then(|| self.plan_duration.start_timer());
        touched.clusters.iter().for_each(|cluster| self.replan_cluster(state, cluster));
        for host in touched.hosts {
            let routes = state.routes_of(&host).len();
            if routes > FEW_ROUTES && self.plans.contains_key(&host) {
                state.debounced.insert(host.clone());
                self.replans.add(host);
            } else {
                self.replan_host(state, &host);
            }
        }
        self.settle_wildcards(state);
        publish(&self.synced, true);
    }

    pub(super) async fn replan_when_due(&self) {
        let replan = async |host: Host| {
            let (mut state, _timer) = (self.state.write(), self.plan_duration.start_timer());
            self.replan_host(&mut state, &host);
            self.settle_wildcards(&mut state);
            let routes = state.routes_of(&host).len();
            if state.debounced.remove(&host) {
                Outcome::Pause(DEBOUNCE_PER_ROUTE.mul_f64(routes as f64))
            } else {
                Outcome::Done
            }
        };
        self.replans.work(replan).await;
    }

    /// A cluster's tasks outlive its WorkloadCluster, so its mailbox cannot go with that.
    pub(super) async fn sweep_mailboxes(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let state = self.state.read();
            self.subscriptions.drop_mailboxes(|cluster| state.assignments.contains_key(cluster));
        }
    }

    /// Recomputes a cluster's desired state. An unknown cluster keeps its last one, so that nothing is removed from it.
    pub(super) fn replan_cluster(&self, state: &mut State, name: &str) {
        state.wildcards_settled_for = None;
        let known = state.clusters.get(name).or_else(|| state.deleted_clusters.get(name));
        let (Some(cluster), Some(identity)) = (known, &state.identity) else {
            state.assignments.remove(name);
            state.removals.wanted.remove(name);
            return;
        };
        let mut scope =
            delivery::scope_in(cluster, &self.zones().scope, state.policies.values().map(Arc::as_ref));
        let flags = state.flags_in_force();
        state.removals.put_in_force(cluster, flags.as_ref(), &mut scope);
        let assignment =
            Arc::new(Assignment { hub: identity.id.clone(), scope, hub_marker: identity.hub_marker.clone() });
        let webhooks: Vec<&FleetWebhook> = state.fleet_webhooks.values().map(Arc::as_ref).collect();
        let mut desired = delivery::desired(
            Arc::clone(&assignment),
            cluster,
            state.webhook_config.as_ref(),
            &identity.token(name),
            &webhooks,
        );
        let held = cluster.status.as_ref().and_then(|status| status.epoch.as_ref());
        desired.forged_epoch = held.filter(|held| !identity.has_signed(held)).cloned();
        desired.epoch.clone_from(&identity.epoch);
        let is_partial = cluster.spec.agent.is_some();
        state.assignments.insert(name.into(), assignment);
        self.subscriptions.send_desired(name, desired, is_partial);
    }

    /// What an agent's desired state leaves out.
    pub(crate) fn own_webhooks(&self, name: &str) -> OwnWebhooks {
        let state = self.state.read();
        let known = state.clusters.get(name).zip(state.identity.as_ref());
        known.map_or(OwnWebhooks::Unknown, |(cluster, identity)| {
            delivery::own_webhooks(cluster, state.webhook_config.as_ref(), &identity.token(name))
        })
    }

    pub(super) fn replan_host(&self, state: &mut State, host: &Host) {
        if let Some(domain) = wildcard::domain_of(host.as_str()) {
            if let Some(zone) = state.wildcards.get_mut(domain) {
                (zone.is_stale, zone.is_touched) = (true, true);
            }
            self.subscriptions.host_changed(host);
            return;
        }
        let (now, routes) = (Timestamp::now(), state.routes_of(host).iter());
        let (record, key) = (state.records.get(host.as_str()).cloned(), state.own_key(host).cloned());
        let zone = self.zone_of(host);
        let facts = Facts {
            routes: routes.map(|(cluster, route)| (cluster.as_str(), route.as_ref())).collect(),
            record: record.as_deref(),
            host,
            certificate: state.certificates.get(host.as_str()).map(Arc::as_ref),
            issued_names: key.as_ref().and_then(|key| key.leaf.as_ref()).map_or(&[], |leaf| &leaf.names),
            zone: &zone,
            fleet: &*state,
            retention: self.retention,
            now,
        };
        let mut plan = plan::host(&facts);
        let member = self.as_member(state, &facts, &plan);
        if host.as_str() == zone.domain.as_str()
            && let Some(stored) =
                wildcard::host(&zone.domain).and_then(|it| state.certificates.get(it.as_str()))
        {
            wildcard::add_challenges(&mut plan, stored);
        }
        let (plan, changes_key) = (Arc::new(plan), member.as_ref().and_then(|member| member.until));
        state.note_member(host, member);
        let former = self.store_plan(state, host, &plan);
        let key = state.key_of(host).cloned();

        let grants = Grants::new(host, &plan, record.as_deref(), key.as_deref(), now)
            .through_provider(zone.has_provider);
        let gone = former.requests.keys().filter(|asker| !plan.requests.contains_key(asker));
        for asker in gone.chain(plan.requests.keys()) {
            self.subscriptions.send_desired_host(asker, host, grants.desired_host(asker, state));
        }
        if let Some(time) = plan.expires.into_iter().chain(grants.expiry()).chain(changes_key).min() {
            self.replans.add_at(host.clone(), time);
        }
        self.subscriptions.host_changed(host);
    }

    /// Returns the former plan.
    fn store_plan(&self, state: &mut State, host: &Host, plan: &Arc<Plan>) -> Arc<Plan> {
        let former = if plan.owner.is_some() || !plan.requests.is_empty() {
            self.plans.insert(host.clone(), Arc::clone(plan))
        } else {
            state.issue_failures.remove(host);
            state.publications.remove(host);
            self.plans.remove(host).map(|(_, former)| former)
        }
        .unwrap_or_default();
        self.ancestors.note(host, former.owner.is_some(), plan.owner.is_some());
        state.names.track(host, former.answer.names.iter().collect(), plan.answer.names.iter().collect());
        state.targets.track(
            host,
            former.answer.targets.iter().collect(),
            plan.answer.targets.iter().collect(),
        );
        state.proofs.track(host, former.custom_hosts.keys().collect(), plan.custom_hosts.keys().collect());
        state.pointers.track(
            host,
            former.proven_domains.iter().collect(),
            plan.proven_domains.iter().collect(),
        );
        former
    }
}
