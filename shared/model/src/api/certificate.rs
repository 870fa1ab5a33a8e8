use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Conditions;

/// The certificate to issue. The fields are named as in a cert-manager Certificate.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(crates(kube_core = "::kube_core"))]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "fleetgate.dev",
    version = "v1alpha1",
    kind = "Certificate",
    doc = "The certificate of one managed host, issued by the hub.",
    namespaced,
    category = "fleetgate",
    status = "CertificateStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.notAfter"),
    printcolumn(name = "Renews", type_ = "string", json_path = ".status.renewalTime"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSpec {
    #[schemars(length(min = 1, max = 100), inner(length(max = 253)))]
    pub dns_names: Vec<String>,
    /// The Secret on the hub that holds the key.
    #[x_kube(validation = Rule::new("self == oldSelf").message("secretName follows the host and cannot change"))]
    pub secret_name: String,
    pub issuer_ref: IssuerRef,
    /// How long each certificate is valid, such as "720h". The default is 90 days. Only the built-in issuer heeds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('10s') && duration(self) <= duration('19800h')")
        .message("must be a duration between 10s and 19800h"))]
    pub duration: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IssuerRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    /// Ready is true when the Secret holds a valid certificate.
    #[serde(default)]
    pub conditions: Conditions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal_time: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acme: Option<AcmeOrder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal_info: Option<RenewalInfo>,
}

/// When the ACME server suggests that a certificate be renewed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RenewalInfo {
    /// The serial number of the certificate that this is about, in hex.
    pub serial: String,
    pub window_start: Time,
    pub window_end: Time,
    /// The time that the hub has chosen.
    pub renew_at: Time,
    /// A page on which the CA gives its reason for the window.
    pub explanation: Option<String>,
}

/// The ACME order in progress, or the backoff before the next one.
// Empty fields are serialized too, because a merge patch would keep the old value of an omitted field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AcmeOrder {
    /// The URL of the ACME directory that this state belongs to.
    pub directory: String,
    pub url: Option<String>,
    pub names: Vec<String>,
    /// The TXT values that the host's `_acme-challenge` name is answered with.
    pub challenges: Vec<String>,
    /// The challenges that the server has been asked to validate.
    pub posted: Vec<String>,
    /// Whether the server has rate-limited a new set of names. The current certificate is then renewed as it is.
    pub limited: bool,
    pub failures: i32,
    pub failure: Option<String>,
    /// The names of the last order that the server refused.
    pub refused: Vec<String>,
    /// The ACME server is not called before this time. Remove the field to retry at once.
    pub not_before: Option<Time>,
}

impl Certificate {
    pub fn order(&self) -> Option<&AcmeOrder> {
        self.status.as_ref()?.acme.as_ref()
    }
}
