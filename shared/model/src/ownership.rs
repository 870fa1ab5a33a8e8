//! The labels by which a hub knows its own objects.

use std::{collections::BTreeMap, fmt};

use kube_core::{ObjectMeta, params::ListParams};
use serde::{Deserialize, Serialize};

/// The names of this instance's objects in a tenant's namespace do not mention it.
pub const DEFAULT_INSTANCE: &str = "fleetgate";
pub const HUB_LABEL: &str = "fleetgate.dev/hub";
const COMPONENT_LABEL: &str = "fleetgate.dev/component";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HubId(pub String);

/// The label that says what one of the hub's objects is for. The hub's cluster may also be a workload
/// cluster, and then holds both the source keys and their copies.
#[derive(Clone, Copy)]
pub enum Component {
    /// A host's key on the hub.
    Source,
    /// A certificate that the host had before, and that may have to be revoked.
    Former,
    /// The key's copy in a workload cluster.
    Key,
    /// The key's copy for the hub's own Ingress.
    HubKey,
    /// A second Ingress, whose `tls` lists a host that the user's Ingress cannot list.
    Companion,
    /// A ListenerSet or Gateway with the listener for a host.
    Listener,
    /// A Lease in which one replica lists the agents that have recently called it.
    Agent,
}

impl Component {
    fn as_str(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Former => "former",
            Self::Key => "key",
            Self::HubKey => "hub-key",
            Self::Companion => "companion",
            Self::Listener => "listener",
            Self::Agent => "agent",
        }
    }
}

impl HubId {
    /// Metadata for a new object of this hub.
    pub fn metadata(&self, name: &str) -> ObjectMeta {
        let labels = BTreeMap::from([(HUB_LABEL.to_owned(), self.0.clone())]);
        ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() }
    }

    pub fn component_metadata(&self, component: Component, name: &str) -> ObjectMeta {
        let mut metadata = self.metadata(name);
        metadata.labels.get_or_insert_default().insert(COMPONENT_LABEL.into(), component.as_str().into());
        metadata
    }

    /// Lists this hub's objects, whatever their component.
    pub fn listing(&self) -> ListParams {
        ListParams::default().labels(&format!("{HUB_LABEL}={self}"))
    }

    pub fn selector(&self, component: Component) -> String {
        format!("{HUB_LABEL}={self},{COMPONENT_LABEL}={}", component.as_str())
    }

    pub fn owns_component(&self, component: Component, metadata: &ObjectMeta) -> bool {
        let found = metadata.labels.as_ref().and_then(|labels| labels.get(COMPONENT_LABEL));
        self.owns(metadata) && found.is_some_and(|found| found == component.as_str())
    }

    pub fn owns(&self, metadata: &ObjectMeta) -> bool {
        owner(metadata) == Some(self.0.as_str())
    }
}

/// The id of the hub that labelled an object.
pub fn owner(metadata: &ObjectMeta) -> Option<&str> {
    metadata.labels.as_ref()?.get(HUB_LABEL).map(String::as_str)
}

impl fmt::Display for HubId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
