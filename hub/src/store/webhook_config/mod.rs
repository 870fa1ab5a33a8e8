//! The ConfigMap `<instance>-webhook`, which the leader writes. Replicas read the hub's own webhook configurations from
//! it, and commands read the hub's settings (`Profile`).

mod conditions;
mod endpoint;
mod template;

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use plan::delivery::WebhookConfig;
use serde_json::json;

pub(crate) use self::{
    endpoint::Endpoint,
    template::{DELETION_PATH, FailurePolicy, INGRESS_PATH, OTHERS_PATH, Template},
};
use super::profile::Profile;

pub(crate) const CONFIG_MAP: &str = "webhook";
const KEY: &str = "blueprint.json";
const PROFILE_KEY: &str = "profile.json";

pub(crate) fn read(stored: &ConfigMap) -> Option<WebhookConfig> {
    serde_json::from_str(stored.data.as_ref()?.get(KEY)?).ok()
}

pub(crate) fn read_profile(stored: &ConfigMap) -> anyhow::Result<Profile> {
    let text = stored.data.as_ref().and_then(|data| data.get(PROFILE_KEY));
    let profile = text.context("it is missing").and_then(|text| Ok(serde_json::from_str(text)?));
    profile.map_err(|cause| {
        anyhow!(
            "{PROFILE_KEY} in the ConfigMap {} cannot be read: {cause}. Use a fleetgate of the hub's version, or check \
             that a replica leads, which writes it again",
            stored.name_any()
        )
    })
}

pub(crate) fn data(webhook_config: &WebhookConfig, profile: &Profile) -> BTreeMap<String, String> {
    [(KEY, json!(webhook_config)), (PROFILE_KEY, json!(profile))]
        .map(|(key, value)| (key.to_owned(), value.to_string()))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_that_cannot_be_read_is_an_error_with_its_cause() {
        for (data, cause) in
            [(json!({}), "it is missing"), (json!({PROFILE_KEY: "{}"}), "missing field `version`")]
        {
            let stored =
                serde_json::from_value(json!({"metadata": {"name": "f-webhook"}, "data": data})).unwrap();
            let error = read_profile(&stored).unwrap_err().to_string();
            assert!(
                error.contains(&format!("in the ConfigMap f-webhook cannot be read: {cause}")),
                "{error}"
            );
        }
    }
}
