//! Helm 3 and 4, with a chart whose upgrades change only an image tag.

use anyhow::Result;
use fleetgate_local_setup::{Replica, resource::DEPLOYMENTS, tools::Tool};
use serde_json::{Value, json};

use crate::{checkout::Checkout, fixture::*, page, shop};

/// Writes a chart with this Ingress and a Deployment into `chart/`.
pub(crate) fn write_chart(checkout: &Checkout, ingress: &Value) {
    let labels = json!({"app": "shop"});
    let containers = json!([{"name": "shop", "image": "shop.invalid/shop:{{ .Values.tag }}"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "shop"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    checkout.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    checkout.write("chart/values.yaml", "tag: v1");
    checkout.write_yaml("chart/templates/deployment.yaml", &deployment);
    checkout.write_yaml("chart/templates/ingress.yaml", ingress);
}

struct Release<'a> {
    site: &'a Site,
    checkout: Checkout,
    /// The command that installs or upgrades it.
    upgrade: String,
}

impl<'a> Release<'a> {
    async fn new(site: &'a Site, helm: Tool, ingress: &Value) -> Self {
        let checkout = Checkout::new(site, &[("helm", helm)]).await;
        write_chart(&checkout, ingress);
        Self {
            site,
            checkout,
            upgrade: format!("helm upgrade --install shop ./chart -n {}", site.east.namespace),
        }
    }

    async fn deploy(&self, tag: &str) -> Result<String> {
        self.checkout.write("chart/values.yaml", &format!("tag: {tag}"));
        self.checkout.sh(&self.upgrade).await
    }

    async fn roll_back(&self) -> Result<String> {
        self.checkout.sh(&format!("helm rollback shop 1 -n {}", self.site.east.namespace)).await
    }

    /// Panics unless the Deployment has this tag, and the Ingress its managed host.
    async fn assert_runs(&self, tag: &str) {
        let deployment =
            self.site.east.objects(DEPLOYMENTS, &self.site.east.namespace).get("shop").await.unwrap();
        let image = &deployment["spec"]["template"]["spec"]["containers"][0]["image"];
        assert_eq!(*image, format!("shop.invalid/shop:{tag}"));
        shop::assert_serves(self.site, "/").await;
    }

    async fn assert_upgrades_and_rolls_back(&self) {
        self.deploy("v2").await.unwrap();
        self.assert_runs("v2").await;
        self.roll_back().await.unwrap();
        self.assert_runs("v1").await;
    }

    async fn assert_needs_the_hub_only_to_install(&self, hub: &Replica) {
        self.deploy("v1").await.unwrap();
        self.assert_upgrades_and_rolls_back().await;
        hub.process().kill();
        self.assert_upgrades_and_rolls_back().await;
    }
}

async fn a_plain_chart_needs_the_hub(helm: Tool) {
    let (site, hub) = shop::running().await;
    let release = Release::new(&site, helm, &shop::plain(&site, "/")).await;
    release.deploy("v1").await.unwrap();
    release.assert_upgrades_and_rolls_back().await;

    hub.process().kill();

    assert_held_by("keep", release.deploy("v2").await);
    // Helm reports a failure, but has changed the Deployment.
    release.assert_runs("v2").await;
    assert_held_by("keep", release.roll_back().await);
    release.assert_runs("v1").await;

    hub.start().await.unwrap();
    release.assert_upgrades_and_rolls_back().await;
}

#[tokio::test]
async fn helm_4_fails_to_upgrade_or_roll_back_a_plain_chart_while_the_hub_is_down() {
    a_plain_chart_needs_the_hub(Tool::Helm).await;
}

#[tokio::test]
async fn helm_3_fails_to_upgrade_or_roll_back_a_plain_chart_while_the_hub_is_down() {
    a_plain_chart_needs_the_hub(Tool::Helm3).await;
}

#[tokio::test]
async fn with_the_admission_policy_helm_3_upgrades_and_rolls_back_a_plain_chart_while_the_hub_is_down() {
    let site = shop::site_with_policies().await;
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(&site.east).await;
    site.cluster_condition("east", "DeploysWithoutHub", "True").await;
    let release = Release::new(&site, Tool::Helm3, &shop::plain(&site, "/")).await;

    release.assert_needs_the_hub_only_to_install(&hub).await;
}

#[tokio::test]
async fn a_chart_in_the_explicit_form_upgrades_and_rolls_back_while_the_hub_is_down() {
    for helm in [Tool::Helm, Tool::Helm3] {
        let (site, hub) = shop::running().await;
        let release = Release::new(&site, helm, &shop::explicit(&site, "/")).await;

        release.assert_needs_the_hub_only_to_install(&hub).await;
    }
}

#[tokio::test]
async fn with_helm_4s_post_renderer_a_plain_chart_upgrades_and_rolls_back_while_the_hub_is_down() {
    let (site, hub) = shop::running().await;
    let mut release = Release::new(&site, Tool::Helm, &shop::plain(&site, "/")).await;
    release.checkout.write("fleetgate-plugin/plugin.yaml", &page::block(&site, "postrenderer/v1"));
    let commands = page::block(&site, "helm plugin install");
    let (install_plugin, upgrade) = commands.split_once('\n').unwrap();
    release.upgrade = upgrade.into();
    fails_saying(release.deploy("v1").await, "not found");

    release.checkout.sh(install_plugin).await.unwrap();

    release.assert_needs_the_hub_only_to_install(&hub).await;
}

#[tokio::test]
async fn with_helm_3s_post_renderer_a_plain_chart_upgrades_and_rolls_back_while_the_hub_is_down() {
    let (site, hub) = shop::running().await;
    let mut release = Release::new(&site, Tool::Helm3, &shop::plain(&site, "/")).await;
    release.upgrade = page::block(&site, "--post-renderer-args=mutate");

    release.assert_needs_the_hub_only_to_install(&hub).await;
}

#[tokio::test]
async fn helm_does_not_tell_a_post_renderer_the_releases_namespace() {
    let site = Site::new().await;
    let namespace_flag = format!("--post-renderer-args=--namespace={}", site.east.namespace);

    for (helm, block) in [(Tool::Helm, "helm plugin install"), (Tool::Helm3, "--post-renderer-args=mutate")] {
        let checkout = Release::new(&site, helm, &shop::plain(&site, "/")).await.checkout;
        checkout.write("fleetgate-plugin/plugin.yaml", &page::block(&site, "postrenderer/v1"));
        let script =
            page::block(&site, block).replace("upgrade --install", "template").replace(&namespace_flag, "");

        let rendered = checkout.sh(&script).await.unwrap();

        assert!(rendered.contains("host: shop-default-"), "{rendered}");
    }
}
