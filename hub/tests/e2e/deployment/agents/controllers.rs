//! Agents behind an Ingress controller that verifies the hub's pods.

use std::{
    cell::Cell,
    net::{SocketAddr, TcpListener},
    time::Duration,
};

use anyhow::Context;
use axum::{Router, http::StatusCode};
use axum_server::tls_rustls::RustlsConfig;
use fleetgate_local_setup::{
    Agent, Traefik,
    cluster::{Authority, Identity},
    net::port,
    resource::{Resource, secret_text},
};

use super::{
    super::stage::{Overlay, calls_the_webhook, client_config},
    *,
};

const TRANSPORTS: Resource = Resource::new("traefik.io/v1alpha1", "ServersTransport", "serverstransports");

fn host(site: &Site) -> String {
    format!("fleetgate-webhook.{}", site.zone)
}

async fn text(site: &Site, secret: &str, key: &str) -> Result<String> {
    secret_text(&site.objects(SECRETS).get(secret).await?, key)
}

fn identity(secret: &Value) -> Identity {
    let [certificate, key] = ["tls.crt", "tls.key"].map(|key| secret_text(secret, key).unwrap());
    Identity { certificate, key }
}

/// East's agent, at the webhook's URL.
async fn agent(site: &Site) -> Agent {
    let agent = site.agent(&site.east, &format!("https://{}", host(site)), &site.token("east").await).await;
    let (proxy, direct) = (site.control.fleet().proxy().url(), site.east.address().to_string());
    agent.process().configure(|command| command.env("HTTPS_PROXY", proxy).env("NO_PROXY", direct));
    agent
}

async fn start_agent(site: &Site) -> Agent {
    let agent = agent(site).await;
    agent.start().await.unwrap();
    site.cluster_condition("east", "WebhooksSynced", "True").await;
    agent
}

/// On a new connection to `server`, trusting what the Ingress controller is told to trust.
async fn report_to(site: &Site, server: SocketAddr, token: &str) -> Result<(u16, String)> {
    let client = https::trusting(&text(site, "fleetgate-agents-ca", "ca.crt").await?)?;
    let client = client.resolve(&host(site), server).build()?;
    report(&client, &format!("https://{}:{}", host(site), server.port()), token).await
}

async fn report_through_the_ingress(site: &Site, token: &str) -> Result<(u16, String)> {
    report_to(site, SocketAddr::new(site.control.address(), port::HTTPS), token).await
}

/// Puts a server with this certificate behind the agents' Service. It answers 418 to all that reaches it.
async fn replace_the_pods(site: &Site, identity: Identity) {
    let listener = TcpListener::bind((fresh_address().unwrap(), 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let tls = RustlsConfig::from_pem(identity.certificate.into(), identity.key.into()).await.unwrap();
    let router = Router::new().fallback(StatusCode::IM_A_TEAPOT);
    tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(router.into_make_service()));
    site.control.back_service(&site.namespace, "fleetgate-agents", "https", address).await.unwrap();
}

/// The hub's own certificate comes before each wrong one, which shows that the certificate alone is refused.
async fn refuses_other_certificates(site: &Site, tenants_key: &Value) {
    let own = identity(&site.objects(SECRETS).get("fleetgate-webhook-tls").await.unwrap());
    let status = async || Ok(report_through_the_ingress(site, "token").await?.0);
    for wrong in [Authority::new("other").unwrap().server(&host(site)).unwrap(), identity(tenants_key)] {
        replace_the_pods(site, own.clone()).await;
        eventually_equals("the status with the hub's certificate", 418, status).await;
        replace_the_pods(site, wrong).await;
        eventually_equals("the status with a wrong certificate", 500, status).await;
    }
}

#[tokio::test]
async fn traefik_takes_an_agent_to_the_tls_port_through_a_ca_rotation_and_refuses_any_other_backend() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    create_class(site.control, "public", "traefik.io/ingress-controller").await;
    let _traefik = Traefik::with_its_kinds(site.control).await.unwrap();
    release(&site, "fleetgate", &["--skip-crds", "--set=ingress.className=public"]).await;
    let pods = Pods::start(&site, "fleetgate").await;
    let _agent = start_agent(&site).await;
    is_sent_a_key(&site.east, "before").await;
    doctor_says(&site, pods.name_server(), "ok", &["TLS port"]).await;

    let (token, old, is_over) = (site.token("edge").await, site.ca().await, Cell::new(false));
    let status = async || Ok(report_through_the_ingress(&site, &token).await?.0);
    eventually_equals("a report's status", 204, status).await;
    let calls = async {
        while !is_over.get() {
            assert_eq!(status().await.unwrap(), 204);
            // Traefik keeps its connections, and so would not show a moment in which a new one fails.
            assert_eq!(report_to(&site, pods.name_server().webhook_addr(), &token).await.unwrap().0, 204);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let rotation = async {
        site.command(&["ca", "rotate", "--now"]).await.unwrap();
        for (secret, what) in
            [("fleetgate-webhook-tls", "signs no more"), ("fleetgate-agents-ca", "is retired")]
        {
            eventually(&format!("the old CA {what}"), async || {
                ensure!(!text(&site, secret, "ca.crt").await?.contains(old.trim()), "{secret} has it");
                Ok(())
            })
            .await;
        }
        is_over.set(true);
    };
    tokio::join!(calls, rotation);

    refuses_other_certificates(&site, &is_sent_a_key(&site.east, "pulled").await).await;

    site.objects(TRANSPORTS).delete("fleetgate-agents").await.unwrap();
    let refusal = eventually("Traefik drops the route", async || {
        let (status, body) = report_through_the_ingress(&site, &token).await?;
        (status == 404).then_some(body).with_context(|| format!("the status is {status}"))
    });
    assert_eq!(refusal.await, "404 page not found\n", "the call fell through to the plain port");
}

#[tokio::test]
async fn the_kustomize_component_takes_an_agent_through_traefik_to_the_controller() {
    let mut site = Site::new().await;
    let _control = site.own_empty_control().await;
    let _traefik = Traefik::with_its_kinds(site.control).await.unwrap();
    let mut overlay = Overlay::of_the_example(&site);
    overlay.kustomization["resources"][1] = "../split".into();
    overlay.kustomization["components"] = json!(["../traefik"]);
    overlay.apply().await;
    let _pods = Pods::start(&site, "fleetgate").await;

    let _agent = start_agent(&site).await;

    is_sent_a_key(&site.east, "pulled").await;
}

/// Traefik itself answers, with its own page, so the token goes no further. The agent says what to check.
async fn an_agent_is_stopped_at_traefik(site: &Site) -> Agent {
    site.register(&site.west).await;
    calls_the_webhook(&site.west).await;
    let (token, ca) = (site.token("edge").await, site.ca().await);
    let front = SocketAddr::new(site.control.address(), port::HTTPS);
    let client = https::trusting(&ca).unwrap().resolve(&host(site), front).build().unwrap();
    let answer = report(&client, &format!("https://{}:{}", host(site), front.port()), &token).await;
    assert_eq!(answer.unwrap(), (404, "404 page not found\n".into()));

    let agent = agent(site).await;
    agent.process().start().unwrap();
    eventually("the agent says what to check", async || {
        let log = agent.process().log();
        ensure!(["HTTP 404", "--hub-url", "fleetgate doctor"].iter().all(|it| log.contains(it)), "{log}");
        Ok(())
    })
    .await;
    agent
}

#[tokio::test]
async fn a_default_kustomize_install_passes_no_agents_call_to_the_plain_port_and_doctor_gives_the_component()
{
    let mut site = Site::new().await;
    let _control = site.own_empty_control().await;
    let _traefik = Traefik::with_its_kinds(site.control).await.unwrap();
    Overlay::of_the_example(&site).apply().await;
    let pods = Pods::start(&site, "fleetgate").await;

    let _agent = an_agent_is_stopped_at_traefik(&site).await;

    doctor_says(&site, pods.name_server(), "failed", &["east", "no way in", "kustomize/traefik"]).await;
}

#[tokio::test]
async fn doctor_names_traefiks_crd_provider_while_it_is_off_and_no_agent_is_connected() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    Traefik::install_kinds(site.control).await.unwrap();
    let _traefik = Traefik::start(site.control).await.unwrap();
    release(&site, "fleetgate", &["--skip-crds"]).await;
    let pods = Pods::start(&site, "fleetgate").await;

    let _agent = an_agent_is_stopped_at_traefik(&site).await;

    doctor_says(&site, pods.name_server(), "warning", &["east", "kubernetesCRD"]).await;
}

/// A review and a report, each padded beyond ingress-nginx's default limit.
async fn takes_bodies_of_several_mebibytes(site: &Site) {
    let front = SocketAddr::new(site.control.address(), port::HTTPS);
    let client = https::trusting(&site.ca().await).unwrap().resolve(&host(site), front).build().unwrap();
    let webhook = reqwest::Url::parse(&client_config(&site.east).await.unwrap().0).unwrap();
    let review = json!({"request": {"uid": "1", "namespace": "default", "object": ingress("large")}});
    let token = site.token("edge").await;
    for (path, body, status) in [(webhook.path(), review, 200), ("/agent/v1/report", json!({}), 204)] {
        let post = async || {
            let request = client.post(format!("https://{}:{}{path}", host(site), front.port()));
            let request = request.bearer_auth(token.trim()).header("fleetgate-cluster-uid", "edge");
            Ok(request.body(format!("{body}{}", " ".repeat(3 << 20))).send().await?.status().as_u16())
        };
        eventually_equals("a large body's status", status, post).await;
    }
}

/// This is not ingress-nginx. It shows that the annotations fit the hub's objects, and that the hub takes two Ingresses.
#[tokio::test]
async fn traefik_in_the_place_of_ingress_nginx_verifies_the_hub_by_that_controllers_annotations() {
    let mut site = Site::new().await;
    let _control = site.own_control().await;
    create_class(site.control, "public", "k8s.io/ingress-nginx").await;
    let status =
        format!("--providers.kubernetesingressnginx.publishstatusaddress={}", site.control.address());
    let _traefik = Traefik::start_with(site.control, &[&status]).await.unwrap();
    release(&site, "fleetgate", &["--skip-crds", "--set=ingress.className=public"]).await;
    let pods = Pods::start(&site, "fleetgate").await;

    let _agent = start_agent(&site).await;

    doctor_says(&site, pods.name_server(), "ok", &["fleetgate-agents", "TLS port"]).await;
    takes_bodies_of_several_mebibytes(&site).await;
    refuses_other_certificates(&site, &is_sent_a_key(&site.east, "pulled").await).await;
}
