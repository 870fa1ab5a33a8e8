//! Why a cluster cannot be served.

use crate::{api::Finding, kubernetes::client};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot {step}: {}", client::explain(source))]
    Call { step: String, source: kube::Error },
    #[error("another cluster now answers at this address")]
    Replaced,
    #[error("cannot restore the {0}: something in the cluster keeps adding the hosts back")]
    PutBack(String),
}

impl Failure {
    pub(super) fn to(step: impl Into<String>) -> impl Fn(kube::Error) -> Self {
        let step = step.into();
        move |source| Self::Call { step: step.clone(), source }
    }

    /// The HTTP code, if the server answered.
    pub fn status_code(&self) -> Option<u16> {
        match self {
            Self::Call { source, .. } => client::status_code(source),
            Self::Replaced | Self::PutBack(_) => None,
        }
    }

    /// Whether the server was reached, and does not accept the account.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status_code(), Some(401 | 403))
    }

    /// The `Connected` condition for this failure, with its cause and remedy.
    pub fn finding(&self) -> Finding {
        if crate::trust::handshake::advice(self).is_some() {
            return Finding::no("Unreachable", format!("{self}."));
        }
        let (reason, remedy) = match self.status_code() {
            Some(401) => {
                ("Unauthorized", "The cluster rejects the credentials; put valid ones in the Secret")
            }
            Some(403) => {
                ("Forbidden", "Give the account the ClusterRole that fleetgate ships for workload clusters")
            }
            Some(429) => {
                ("Unreachable", "The API server is too busy, or limits this account; check its FlowSchemas")
            }
            _ => (
                "Unreachable",
                "Check the server's address and CA in the Secret, and the network from the hub",
            ),
        };
        Finding::no(reason, format!("{self}. {remedy}."))
    }
}
