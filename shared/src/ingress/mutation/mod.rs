//! Gives an Ingress its managed host. Pure: the webhook and the sync loop get the same answer.

mod carried;
mod eligibility;
mod entries;
pub(crate) mod policy;

use std::sync::Arc;

use serde_json::Value;

use self::carried::Carried;
use super::{Ingress, altered, key_entries, rule_host, rule_paths, secret_name, tls_hosts};
use crate::{
    annotation::ADDED,
    host_naming::Host,
    route_kind::{
        Claim, Mutation, Refusal, RouteKind,
        added::{Added, Origin},
        intent::{self, Intent, Wish},
        naming,
        patch::{annotate_added, exchange},
    },
    scope::Scope,
};

const MAX_RULES: usize = 1000;
const MAX_PATHS: usize = 5000;

pub(super) fn mutate(scope: &Scope, ingress: &Ingress) -> Result<Mutation<Ingress>, Refusal> {
    let mut warnings = Vec::new();
    let mut draft = Draft::of(scope, ingress);
    let claim = match intent::read(scope, ingress, eligibility::is_wanted, &mut warnings)? {
        Intent::Ignore => return Ok(Mutation::unchanged(ingress, warnings)),
        Intent::Release => None,
        Intent::Manage(wish) => draft.add_host(&wish, &mut warnings)?,
    };
    let route = draft.finish(claim.as_ref());
    warnings.extend(
        claim.iter().filter(|it| it.certificate).filter_map(|it| route.key_conflict(it.host.as_str())),
    );
    Ok(Mutation { route, claim, warnings })
}

/// Removes what this instance added to the Ingress, even if its annotations ask for a host.
pub(super) fn strip(scope: &Scope, ingress: &Ingress) -> Mutation<Ingress> {
    Mutation { route: Draft::of(scope, ingress).finish(None), claim: None, warnings: Vec::new() }
}

/// What this instance added before, and what it adds now.
struct Draft<'a> {
    scope: &'a Scope,
    original: &'a Ingress,
    /// The new `fleetgate.dev/added` annotation. It starts with only the other instances' entries.
    added: Added,
    users_rules: Vec<&'a Value>,
    old_rule: Option<usize>,
    old_tls: Option<usize>,
    /// Whether a rule or `tls` entry that this instance added has been removed or edited.
    lost_an_entry: bool,
    /// Whether this instance's admission policy has added the rule.
    was_carried: bool,
    new_rule: Option<Value>,
    new_tls: Option<Value>,
}

impl<'a> Draft<'a> {
    fn of(scope: &'a Scope, original: &'a Ingress) -> Self {
        let mut added = Added::parse(original.annotation(ADDED));
        let mine = added.take(&scope.instance);
        let (carried_by_me, carried_by_others): (Vec<Carried>, Vec<Carried>) =
            Carried::all(original).partition(|carried| carried.instance == scope.instance);
        let has_default_backend = original.spec.default_backend.is_some();
        let (mut users_rules, mut old_rule, mut after_source) = (Vec::new(), None, false);
        for (position, rule) in original.rules().enumerate() {
            // A rule that we added always comes after the rule that it copies. A matching rule without one
            // before it has been put into the user's own manifest, and stripping it would take the site down.
            let is_copy_in = |added: &Added, carried: &[Carried]| {
                (after_source && added.lists(Origin::SourceHost, rule))
                    || ((after_source || has_default_backend)
                        && (added.lists(Origin::DefaultBackend, rule)
                            || carried.iter().any(|it| it.is_rule(rule))))
            };
            if old_rule.is_none() && is_copy_in(&mine, &carried_by_me) {
                old_rule = Some(position);
            } else if !is_copy_in(&added, &carried_by_others) {
                after_source |= !rule_paths(rule).is_empty();
                users_rules.push(rule);
            }
        }
        let old_tls = original.spec.tls.iter().rposition(|entry| {
            mine.lists(Origin::Tls, entry) || carried_by_me.iter().any(|carried| carried.is_tls(entry))
        });
        let old_tls = old_tls.or_else(|| {
            let was_added = |host: &&str| mine.lists(Origin::Tls, &entries::tls_of(host, true));
            let host = original.managed_hosts().find(was_added)?;
            original.spec.tls.iter().rposition(|entry| altered::is_our_entry(original, host, entry))
        });
        let lost_an_entry = mine.len() > old_rule.iter().chain(&old_tls).count();
        Self {
            scope,
            original,
            added,
            users_rules,
            old_rule,
            old_tls,
            lost_an_entry,
            was_carried: !carried_by_me.is_empty(),
            new_rule: None,
            new_tls: None,
        }
    }

    fn add_host(&mut self, wish: &Wish, warnings: &mut Vec<String>) -> Result<Option<Claim>, Refusal> {
        let ingress = self.original;
        let name = ingress.metadata.name.as_deref().unwrap_or_default();
        if name.is_empty() && wish.chosen.is_none() {
            // With generateName there is no name yet to derive a host from. The sync loop adopts the Ingress later.
            return Ok(None);
        }
        let paths: usize = self.users_rules.iter().map(|rule| rule_paths(rule).len()).sum();
        if self.users_rules.len() > MAX_RULES || paths > MAX_PATHS {
            return Err(Refusal::TooLarge(format!(
                "a managed Ingress has at most {MAX_RULES} rules and {MAX_PATHS} paths"
            )));
        }
        let Claim { host, chosen, .. } = naming::claim(self.scope, ingress)?;

        if !self.users_rules.iter().any(|rule| rule_host(rule) == host.as_str()) {
            let Some((origin, rule)) = entries::rule(&host, wish, ingress, &self.users_rules, warnings)?
            else {
                warnings.push("no managed host was added: give a rule paths, or set a defaultBackend".into());
                return Ok(None);
            };
            self.added.record(&self.scope.instance, origin, &rule);
            self.new_rule = Some(rule);
        } else if self.lost_an_entry && self.old_rule.is_none() {
            warnings.push(format!("the rule for {host} is now yours and no longer follows the others; remove it to have it mirrored again"));
        }
        let certificate = !wish.external_tls && self.add_tls(&host);
        Ok(Some(Claim { host, chosen, certificate }))
    }

    /// Adds a `tls` entry unless the user has one for the host. Returns whether the host uses fleetgate's Secret.
    fn add_tls(&mut self, host: &Host) -> bool {
        let entries = self.original.spec.tls.iter().enumerate();
        let users = entries.filter(|(position, _)| Some(*position) != self.old_tls).map(|(_, entry)| entry);
        let with_our_key = || users.clone().filter(|entry| secret_name(entry) == Some(host.as_str()));
        if with_our_key().any(|entry| !key_entries::is_for_custom_hosts(self.original, host.as_str(), entry))
        {
            return true;
        }
        if users.clone().flat_map(tls_hosts).any(|named| named == host.as_str()) {
            return with_our_key().next().is_some();
        }
        let entry = entries::tls(host, self.original);
        self.added.record(&self.scope.instance, Origin::Tls, &entry);
        self.new_tls = Some(entry);
        true
    }

    fn finish(self, claim: Option<&Claim>) -> Ingress {
        let mut ingress = self.original.clone();
        exchange(&mut ingress.spec.rules, self.old_rule, self.new_rule.map(Arc::new), self.was_carried);
        exchange(&mut ingress.spec.tls, self.old_tls, self.new_tls, self.was_carried);
        // After a change of zone, this instance's former host is outside its zone too.
        let former = self.old_rule.and_then(|position| self.original.rules().nth(position)).map(rule_host);
        let is_anothers = |host: &&str| self.scope.zone_of(host).is_none() && Some(*host) != former;
        let other_zones = self.original.managed_hosts().filter(is_anothers);
        let hosts = other_zones.chain(claim.map(|claim| claim.host.as_str()));
        annotate_added(&mut ingress, &self.scope.instance, hosts, &self.added);
        ingress
    }
}
