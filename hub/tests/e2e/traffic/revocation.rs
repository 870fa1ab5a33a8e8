//! Pebble revokes the certificates whose keys were in a cluster that has lost the right to them.

use anyhow::{Context, Result, ensure};
use fleetgate_local_setup::{
    Replica,
    net::Relay,
    resource::{DNS_RECORDS, SECRETS, secret_text},
};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    acme::stage,
    certificate,
    outside::{AcmeServer, Resolver},
};
use crate::{deployment::stage::doctor, fixture::*};

const REVOKE_BY: &str = "fleetgate.dev/revoke-by";

/// Both clusters have the right to the namespace's keys, and the hub reaches west through `cable`.
struct Scene {
    hub: Replica,
    cable: Relay,
    server: AcmeServer,
    resolver: Resolver,
    site: Site,
}

impl Scene {
    async fn new() -> Self {
        let (site, resolver, server) = stage().await;
        // Both exist before the hub starts, since the first alone would give each cluster hosts of its own.
        let keys = json!({"namespaces": ["apps-*"], "clusterSelector": {"matchLabels": {"keys": "true"}}, "aspects": ["Traffic", "Certificate"]});
        let traffic = json!({"namespaces": ["apps-*"], "aspects": ["Traffic"]});
        for (name, spec) in [("keys", keys), ("traffic", traffic)] {
            site.objects(POLICIES).create(&json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
        }
        let hub = site.start_hub(&server.with(&["--manage=*", "--retention=1s"])).await;
        resolver.delegate(&[hub.dns()]);
        let cable = Relay::to(site.west.api_addr()).await.unwrap();
        let west = site.access(&site.west).via(&cable);
        tokio::join!(site.register(&site.east), site.register_as("west", &west));
        let scene = Self { hub, cable, server, resolver, site };
        tokio::join!(scene.entitle("east", true), scene.entitle("west", true));
        scene
    }

    async fn entitle(&self, cluster: &str, has_right: bool) {
        self.site.label(cluster, json!({"keys": has_right.to_string()})).await;
    }

    /// Waits until the hub has another certificate for the host, and gives it.
    async fn replaces(&self, host: &str, old: &str) -> String {
        eventually("the certificate is replaced", async || {
            let new =
                secret_text(&self.site.objects(SECRETS).get(&format!("{host}-source")).await?, "tls.crt")?;
            ensure!(new != old, "it is the same");
            Ok(new)
        })
        .await
    }

    async fn status(&self, certificate: &str) -> Result<String> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())?;
        self.server.pebble.certificate_status(&format!("{:x}", pem.parse_x509()?.serial)).await
    }

    async fn revokes(&self, certificate: &str) {
        eventually_equals("the certificate", "Revoked", async || self.status(certificate).await).await;
    }

    async fn stays_valid(&self, certificate: &str) {
        steadily(Timer::Revocation, "the certificate is valid", async || {
            ensure!(self.status(certificate).await? == "Valid", "it is revoked");
            Ok(())
        })
        .await;
    }

    async fn formers(&self) -> Result<Vec<Value>> {
        let mut secrets = self.site.objects(SECRETS).list("").await?;
        secrets.retain(|secret| secret["metadata"]["labels"]["fleetgate.dev/component"] == "former");
        Ok(secrets)
    }

    /// Checks that the one former certificate has a day left, and ends that day. Gives its Secret.
    async fn a_day_passes(&self) -> Value {
        let former = eventually("a certificate has a deadline", async || {
            let former = self.formers().await?.pop().context("there is none")?;
            let deadline: jiff::Timestamp =
                former["metadata"]["annotations"][REVOKE_BY].as_str().context("no deadline")?.parse()?;
            assert!(
                (1430..=1440).contains(&deadline.duration_since(jiff::Timestamp::now()).as_mins()),
                "{deadline}"
            );
            Ok(former)
        });
        let past = json!({"metadata": {"annotations": {REVOKE_BY: "2020-01-01T00:00:00Z"}}});
        self.site.objects(SECRETS).patch(&name(&former.await), &past).await.unwrap()
    }
}

#[tokio::test]
async fn the_next_leader_revokes_every_exposed_certificate_once_each_published_cluster_has_the_new_one() {
    let scene = Scene::new().await;
    let Scene { site, hub, cable, server, resolver } = &scene;
    let host = site.expose_everywhere(hub, "echo").await;
    let first = certificate(&site.west, &host).await;
    cable.cut();

    scene.entitle("east", false).await;
    let second = scene.replaces(&host, &first).await;
    scene.entitle("east", true).await;
    eventually_equals("east's certificate", second.clone(), async || {
        secret_text(&site.east.secrets().get(&host).await?, "tls.crt")
    })
    .await;
    scene.entitle("east", false).await;
    let third = scene.replaces(&host, &second).await;

    hub.process().stop().await.unwrap();
    let next = site.start_hub(&server.with(&["--manage=*"])).await;
    resolver.delegate(&[next.dns()]);
    eventually_reports(&next, r#"fleetgate_revocations{state="waiting"}"#, 2.0).await;
    tokio::join!(scene.stays_valid(&first), scene.stays_valid(&second));
    cable.mend();

    scene.revokes(&first).await;
    assert_eq!(certificate(&site.west, &host).await, third);
    scene.revokes(&second).await;
    scene.stays_valid(&third).await;
    eventually_equals("the former certificates", 0, async || Ok(scene.formers().await?.len())).await;
}

#[tokio::test]
async fn a_revocation_waits_a_day_at_most_and_outlasts_a_failing_server_and_its_host() {
    let scene = Scene::new().await;
    let Scene { site, hub, cable, server, .. } = &scene;
    let host = site.expose_everywhere(hub, "echo").await;
    let old = certificate(&site.west, &host).await;
    cable.cut();
    scene.entitle("east", false).await;
    scene.replaces(&host, &old).await;
    server.turn_away(AcmeServer::REVOKE, StatusCode::SERVICE_UNAVAILABLE, 1);

    let mut former = scene.a_day_passes().await;

    assert!(former["data"]["tls.key"].is_null());
    assert!(site.warning_on(&name(&former)).await.contains("not now"));
    eventually_reports(hub, r#"fleetgate_revocations{state="failing"}"#, 1.0).await;
    cable.mend();
    for cluster in [&site.east, &site.west] {
        cluster.ingresses().delete("echo").await.unwrap();
    }
    site.eventually_holds(DNS_RECORDS, &[]).await;
    server.admit();
    scene.revokes(&old).await;

    // A restored backup brings back one that is revoked already.
    let none_is_left = async || {
        eventually_equals("the former certificates", 0, async || Ok(scene.formers().await?.len())).await
    };
    none_is_left().await;
    former["metadata"]["resourceVersion"].take();
    site.objects(SECRETS).create(&former).await.unwrap();
    none_is_left().await;
    assert_eq!(server.calls(AcmeServer::REVOKE, StatusCode::OK).len(), 1);
}

#[tokio::test]
async fn an_earlier_certificate_is_revoked_when_the_right_is_lost_also_under_another_issuer() {
    let scene = Scene::new().await;
    let Scene { site, hub, server, .. } = &scene;
    let host = site.expose_everywhere(hub, "echo").await;
    let earlier = certificate(&site.west, &host).await;
    hub.process().stop().await.unwrap();
    let [_, _, acme_ca] = &server.flags;
    let _builtin = site.start_hub(&["--manage=*", acme_ca]).await;
    scene.replaces(&host, &earlier).await;
    scene.stays_valid(&earlier).await;

    scene.entitle("west", false).await;

    scene.revokes(&earlier).await;
}

#[tokio::test]
async fn doctor_and_the_event_name_the_flag_that_a_failing_revocation_lacks() {
    let scene = Scene::new().await;
    let Scene { site, hub, .. } = &scene;
    let host = site.expose_everywhere(hub, "echo").await;
    let earlier = certificate(&site.west, &host).await;
    assert_eq!(doctor(site, hub, "Revocation").await.unwrap()["outcome"], "ok");
    hub.process().stop().await.unwrap();
    let builtin = site.start_hub(&["--manage=*"]).await;
    scene.replaces(&host, &earlier).await;

    scene.entitle("west", false).await;

    let warning = site.warning_on(&name(&scene.formers().await.unwrap()[0])).await;
    assert!(warning.contains("--acme-ca"), "{warning}");
    let check = doctor(site, &builtin, "Revocation").await.unwrap();
    let detail = check["detail"].as_str().unwrap();
    assert!(
        check["outcome"] == "failed" && detail.contains(&host) && detail.contains("--acme-ca"),
        "{check}"
    );
}

#[tokio::test]
async fn a_key_that_nothing_replaces_is_given_up_after_a_day_and_never_comes_back() {
    let scene = Scene::new().await;
    let Scene { site, .. } = &scene;
    let host = site.east.expose("echo").await;
    let only = certificate(&site.east, &host).await;
    site.east.ingresses().delete("echo").await.unwrap();
    site.eventually_holds(DNS_RECORDS, &[]).await;

    scene.entitle("east", false).await;

    scene.stays_valid(&only).await;
    scene.a_day_passes().await;
    scene.revokes(&only).await;
    scene.entitle("east", true).await;
    site.east.expose("echo").await;
    assert_ne!(certificate(&site.east, &host).await, only);
}

#[tokio::test]
async fn the_former_owners_certificate_is_revoked_when_a_host_goes_to_another_namespace() {
    let scene = Scene::new().await;
    let (east, shop) = (&scene.site.east, annotated("shop", "fleetgate.dev/host", "shop"));
    let host = host_of(&east.create(&shop).await);
    let old = certificate(east, &host).await;
    east.ingresses().delete("shop").await.unwrap();
    scene.site.eventually_holds(DNS_RECORDS, &[]).await;

    let stranger = east.stranger().await;
    eventually("the name is free", async || stranger.ingresses().create(&shop).await).await;

    scene.revokes(&old).await;
    scene.stays_valid(&certificate(&stranger, &host).await).await;
}
