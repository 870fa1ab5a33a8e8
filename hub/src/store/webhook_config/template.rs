//! The webhook configurations that send a cluster's routes to the hub.

use clap::ValueEnum;
use fleetgate_shared::{
    gateway::GROUP,
    ownership::HubId,
    scope::Scope,
    trust::HubCas,
    webhook::{Configuration, Kind, MAIN_ENTRY},
};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use plan::delivery::CALLER;

use super::conditions::{
    deletes_a_protected_host, drops_a_live_host, drops_a_live_hostname, introduces_a_host,
    introduces_a_hostname, opts_in,
};

pub(crate) const INGRESS_PATH: &str = "ingresses";
pub(crate) const DELETION_PATH: &str = "ingress-deletions";
/// For writes and deletions of every other kind.
pub(crate) const OTHERS_PATH: &str = "objects";
const WRITES: &[&str] = &["CREATE", "UPDATE"];
const TIMEOUT_SECONDS: i32 = 5;

/// An API group, its version and resources.
type Resources = (&'static str, &'static str, &'static [&'static str]);
const INGRESSES: Resources = ("networking.k8s.io", "v1", &["ingresses"]);
const SERVICES: Resources = ("", "v1", &["services"]);
// Any version, since a cluster with older CRDs must not be a way around the guard.
const ROUTES: Resources = (GROUP, "*", &["httproutes", "grpcroutes", "tlsroutes"]);
const LISTENERS: Resources = (GROUP, "*", &["gateways", "listenersets"]);
const EXPERIMENTAL_LISTENERS: Resources = ("gateway.networking.x-k8s.io", "*", &["xlistenersets"]);

/// Which calls go to one entry.
#[derive(Clone, Copy)]
struct Calls {
    /// Follows the entry's own name.
    suffix: &'static str,
    path: &'static str,
    resources: &'static [Resources],
    operations: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum FailurePolicy {
    /// They pass, except those that would take or drop a host, or delete a protected route.
    Protect,
    /// They all pass.
    Ignore,
    /// They all fail, except in kube-system.
    Fail,
}

/// What the configurations of all clusters have in common.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    pub(crate) url: String,
    /// In PEM. With `None` the API server uses its system roots.
    pub(crate) ca_bundle: Option<String>,
    /// The hub's current and retired CAs, which agents read from the configuration's annotations.
    pub(crate) hub_cas: HubCas,
    pub(crate) failure_policy: FailurePolicy,
}

impl Template {
    pub(crate) fn configurations(&self, scope: &Scope, hub: &HubId) -> Vec<Configuration> {
        let ingresses = Calls { suffix: "", path: INGRESS_PATH, resources: &[INGRESSES], operations: WRITES };
        let resources = &[ROUTES, LISTENERS, EXPERIMENTAL_LISTENERS];
        let gateway_api = Calls { suffix: ".gateway", path: OTHERS_PATH, resources, operations: WRITES };
        let services = Calls { suffix: "", resources: &[SERVICES], ..gateway_api };

        let mut webhooks = self.for_writes(ingresses, introduces_a_host(scope), drops_a_live_host(scope));
        let drops = drops_a_live_hostname(scope);
        webhooks.extend(self.for_writes(gateway_api, introduces_a_hostname(scope), drops));
        // A Service names no host, so nothing is at stake if the call fails.
        webhooks.push(self.entry("services", services, "Ignore", Some(opts_in("object"))));
        // If a later webhook changes a rule, the hub must be called again to update its copy of that rule.
        webhooks.iter_mut().for_each(|entry| entry.reinvocation_policy = Some("IfNeeded".into()));

        let on_failure = if self.failure_policy == FailurePolicy::Ignore { "Ignore" } else { "Fail" };
        let deletions = [
            Calls { path: DELETION_PATH, operations: &["DELETE"], ..ingresses },
            Calls {
                suffix: ".others",
                path: OTHERS_PATH,
                resources: &[ROUTES, SERVICES],
                operations: &["DELETE"],
            },
        ];
        let protect =
            deletions.map(|it| self.entry("protect", it, on_failure, Some(deletes_a_protected_host(scope))));
        let mut for_agents = hub.metadata(&scope.instance);
        for_agents.annotations = Some(self.hub_cas.annotations());
        vec![
            Configuration::new(Kind::Mutating, for_agents, webhooks),
            Configuration::new(Kind::Validating, hub.metadata(&scope.instance), protect.into()),
        ]
    }

    /// `introduces` and `drops` are the conditions for a write that takes a host, and for one that loses one.
    fn for_writes(&self, calls: Calls, introduces: String, drops: String) -> Vec<MutatingWebhook> {
        match self.failure_policy {
            FailurePolicy::Ignore => vec![self.entry(MAIN_ENTRY, calls, "Ignore", None)],
            FailurePolicy::Fail => {
                let condition = format!("request.namespace != 'kube-system' || {introduces}");
                vec![self.entry(MAIN_ENTRY, calls, "Fail", Some(condition))]
            }
            // Each match condition sees the object as earlier webhooks left it, so `keep` is called only if neither
            // the admission policy nor `main` put the host back.
            FailurePolicy::Protect => vec![
                self.entry("claim", calls, "Fail", Some(introduces.clone())),
                self.entry(MAIN_ENTRY, calls, "Ignore", Some(format!("!({introduces})"))),
                // Updates only: a create cannot drop a host, and each match condition costs the API server time.
                self.entry("keep", Calls { operations: &["UPDATE"], ..calls }, "Fail", Some(drops)),
            ],
        }
    }

    fn entry(
        &self,
        name: &str,
        calls: Calls,
        failure_policy: &str,
        condition: Option<String>,
    ) -> MutatingWebhook {
        let Calls { suffix, path, resources, operations } = calls;
        let texts = |texts: &[&str]| Some(texts.iter().map(ToString::to_string).collect());
        let rule = |(group, version, resources): &Resources| RuleWithOperations {
            api_groups: texts(&[group]),
            api_versions: texts(&[version]),
            resources: texts(resources),
            operations: texts(operations),
            scope: Some("Namespaced".into()),
        };
        MutatingWebhook {
            name: format!("{name}{suffix}.fleetgate.dev"),
            client_config: WebhookClientConfig {
                url: Some(format!("{}/clusters/{CALLER}/{path}", self.url)),
                ca_bundle: self.ca_bundle.clone().map(|pem| ByteString(pem.into())),
                service: None,
            },
            rules: Some(resources.iter().map(rule).collect()),
            match_conditions: condition
                .map(|expression| vec![MatchCondition { name: name.into(), expression }]),
            failure_policy: Some(failure_policy.into()),
            // Set the empty selectors explicitly, so that server-side apply owns them and reverts any edit.
            namespace_selector: Some(LabelSelector::default()),
            object_selector: Some(LabelSelector::default()),
            match_policy: Some("Equivalent".into()),
            side_effects: "NoneOnDryRun".into(),
            timeout_seconds: Some(TIMEOUT_SECONDS),
            admission_review_versions: vec!["v1".into()],
            reinvocation_policy: None,
        }
    }
}
