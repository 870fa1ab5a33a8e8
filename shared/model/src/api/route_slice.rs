use std::sync::Arc;

use kube_derive::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use crate::route::Route;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "fleetgate.dev",
    version = "v1alpha1",
    kind = "RouteSlice",
    doc = "A share of the managed routes of one cluster, as last reported.",
    namespaced,
    category = "fleetgate",
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct RouteSliceSpec {
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a slice cannot move to another cluster"))]
    pub cluster: String,
    pub routes: Vec<Arc<Route>>,
}
