//! The condition that says whether a cluster's managed Ingresses can be deployed while the hub is down.

use fleetgate_shared::{api::Finding, protocol::PolicyState};

/// This condition is only advice. A cluster for which it is false is served like any other.
pub(crate) const CONDITION: &str = "DeploysWithoutHub";
pub(crate) const IN_FORCE: &str = "PolicyInForce";
pub(crate) const FORBIDDEN: &str = "Forbidden";
pub(crate) const NOT_WORKING: &str = "NotWorking";

pub(super) fn finding(state: &PolicyState) -> Finding {
    let (reason, cause) = match state {
        PolicyState::Working => {
            return Finding::yes(
                IN_FORCE,
                "A MutatingAdmissionPolicy keeps each Ingress's host through an update.",
            );
        }
        PolicyState::NotServed => (
            "NotServed",
            "the cluster does not serve the API MutatingAdmissionPolicy. Kubernetes has it from 1.36, and 1.34 and \
             1.35 with the feature gate of that name and the runtime config admissionregistration.k8s.io/v1beta1",
        ),
        PolicyState::Forbidden => (
            FORBIDDEN,
            "the account may not list and watch mutatingadmissionpolicies and mutatingadmissionpolicybindings. Apply \
             the cluster's RBAC manifest again",
        ),
        PolicyState::NotWanted => ("FailurePolicy", "the hub runs with --failure-policy fail"),
        PolicyState::NotPushed => (
            "NotPushed",
            "the hub writes no MutatingAdmissionPolicy to a cluster with the label fleetgate.dev/push-webhooks=false",
        ),
        PolicyState::Failing(cause) => (NOT_WORKING, cause.as_str()),
    };
    Finding::no(reason, format!("Applying a plain managed Ingress again needs the hub, because {cause}."))
}
