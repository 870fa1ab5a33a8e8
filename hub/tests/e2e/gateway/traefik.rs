//! Requests through a real controller.

use std::net::SocketAddr;

use axum::response::IntoResponse;
use fleetgate_local_setup::{
    Echo, Traefik,
    cluster::Identity,
    net::{fresh_address, https, port},
    resource::{CERTIFICATES, secret_text},
};
use tokio::net::TcpListener;

use super::*;
use crate::traffic::outside::{PORT, tls};

const PAGE: &str = "echo from east: /\n";

struct Stage {
    site: Site,
    hub: Replica,
    traefik: Traefik,
    /// The `backendRef` that answers with [`PAGE`].
    echo: Value,
    _echo: Echo,
}

impl Stage {
    async fn start() -> Self {
        let site = Site::with_gateway_api().await;
        let (hub, traefik) = tokio::join!(site.start_hub(&FLAGS), Traefik::with_gateways(&site.east));
        let (traefik, echo) =
            (traefik.unwrap(), Echo::start(&site.east, &site.east.namespace).await.unwrap());
        site.register(&site.east).await;
        Self { echo: traefik.backend("echo", echo.addr()).unwrap(), site, hub, traefik, _echo: echo }
    }

    async fn serves(&self, host: &str, ca: &str, page: &str) {
        eventually_answers(&self.hub, host, &[self.site.east.address()]).await;
        eventually_equals(host, page, async || https::fetch(host, "/", self.site.east.address(), ca).await)
            .await;
    }

    /// Creates the TLSRoute `vault`, whose backend mounts the host's key, and fetches a page through it.
    async fn passes_tls_through(&self) -> String {
        let addr = SocketAddr::new(fresh_address().unwrap(), PORT);
        let route = traefik_route(TLS_ROUTES, "vault", &self.traefik.backend("vault", addr).unwrap());
        let host = serve(&self.site.east, &route).await;
        let secret = self.site.east.key(&host).await;
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| secret_text(&secret, name).unwrap());
        let acceptor = tls::acceptor(&Identity { certificate, key });
        let listener = TcpListener::bind(addr).await.unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(tls::serve(acceptor.clone(), stream, async |sni, _| sni.into_response()));
            }
        });
        // Only a backend that ends TLS itself sees the SNI.
        self.serves(&host, &self.site.ca().await, &host).await;
        host
    }
}

#[tokio::test]
async fn in_the_mode_gateway_each_kind_of_route_is_served_under_the_hubs_certificate() {
    let stage = Stage::start().await;
    let (site, east, ca) = (&stage.site, &stage.site.east, &stage.site.ca().await);
    opt_in(site, east, &traefik_gateway("Gateway")).await;
    let mut on_port_80 = parent("shared");
    on_port_80["sectionName"] = "http".into();
    let hostless = json!({"hostnames": null, "parentRefs": [on_port_80]});
    let hostless = changed(traefik_route(HTTP_ROUTES, "any", &stage.echo), hostless);
    let shop = traefik_route(HTTP_ROUTES, "shop", &stage.echo);
    // Traefik takes only a Service as a GRPCRoute's backend, so this one gets as far as TLS.
    let rpc = traefik_route(GRPC_ROUTES, "rpc", &json!({"name": "echo", "port": port::ECHO}));
    let rpc = with(rpc, &[("health-endpoints", "off")]);

    let (shop, any, rpc, vault) = tokio::join!(
        serve(east, &shop),
        serve(east, &hostless),
        serve(east, &rpc),
        stage.passes_tls_through()
    );

    assert_eq!(shop, site.derived_host("shop", None));
    assert_eq!(rpc, site.derived_host("rpc", Some("GRPCRoute")));
    assert_eq!(vault, site.derived_host("vault", Some("TLSRoute")));
    stage.serves(&shop, ca, PAGE).await;
    stage.serves(&any, ca, PAGE).await;
    eventually_answers(&stage.hub, &rpc, &[east.address()]).await;
    eventually("TLS is served for gRPC", async || https::certificate(&rpc, east.address(), ca).await).await;
    east.annotate(GRPC_ROUTES, "rpc", "health-endpoints", None).await;
    assert!(east.says("grpcroute-rpc", "Ready", "NoEndpoints").await.contains("BackendNotFound"));

    let stored = east.all(HTTP_ROUTES).get("shop").await.unwrap();
    assert_eq!(stored["spec"]["hostnames"], json!(["shop.example.com", shop]));
    let own = listener_of(east, &stored).await.unwrap();
    assert_eq!((&own["kind"], &own["spec"]["gatewayClassName"]), (&json!("Gateway"), &json!("traefik")));
    // One added name would have taken every other name from this route.
    assert!(items(&east.all(HTTP_ROUTES).get("any").await.unwrap()["spec"]["hostnames"]).is_empty());
    let plain = https::get_plain((east.address(), port::HTTP).into(), "/").await.unwrap();
    assert_eq!(plain, (200, PAGE.to_owned()));
    assert_platform_untouched(site, east);
}

#[tokio::test]
async fn in_the_mode_external_the_platforms_listener_serves_and_only_a_passthrough_gets_a_key() {
    let stage = Stage::start().await;
    let (site, east) = (&stage.site, &stage.site.east);
    let mut shared = traefik_gateway("External");
    shared["spec"]["listeners"] = json!([listener("https", "HTTPS", port::HTTPS)]);
    shared["spec"]["listeners"][0]["hostname"] = "shop.example.com".into();
    opt_in(site, east, &shared).await;

    let stored = create(east, &traefik_route(HTTP_ROUTES, "shop", &stage.echo)).await;

    let host = host_of(&stored);
    assert_eq!(
        (&stored["spec"]["hostnames"], parents(&stored).len()),
        (&json!(["shop.example.com", host]), 1)
    );
    east.says("httproute-shop", "Ready", "NoListener").await;
    site.withheld(&host, "east", "NotAttached").await;

    let (platform, wildcard) = (Authority::new("platform").unwrap(), format!("*.{}", site.zone));
    east.store_certificate(INFRA, "wildcard", &platform.server(&wildcard).unwrap()).await.unwrap();
    let mut for_the_zone = listener("zone", "HTTPS", port::HTTPS);
    for_the_zone["hostname"] = wildcard.into();
    for_the_zone["tls"]["certificateRefs"][0]["name"] = "wildcard".into();
    shared["spec"]["listeners"] = json!([for_the_zone, listener("tls", "TLS", port::HTTPS)]);
    east.objects(GATEWAYS, INFRA).apply(&shared).await.unwrap();

    stage.serves(&host, &platform.pem(), PAGE).await;
    east.says("httproute-shop", "Ready", "Ready").await;
    let vault = stage.passes_tls_through().await;
    site.eventually_holds(CERTIFICATES, &[&vault]).await;
    assert_eq!(east.secrets().find(&host).await.unwrap(), None);
    assert_eq!(listener_objects(east).await.unwrap(), [] as [Value; 0]);

    let hostless = |name| changed(traefik_route(HTTP_ROUTES, name, &stage.echo), json!({"hostnames": null}));
    let first = serve(east, &hostless("first")).await;
    create(east, &hostless("second")).await;
    assert!(east.says("httproute-second", "Ready", "SharedListener").await.contains("hostnames"));
    east.says("httproute-first", "Ready", "SharedListener").await;
    east.all(HTTP_ROUTES).delete("second").await.unwrap();
    east.says("httproute-first", "Ready", "Ready").await;
    stage.serves(&first, &platform.pem(), PAGE).await;
    assert_platform_untouched(site, east);
}

#[tokio::test]
async fn listener_sets_on_traefik_are_reported_as_not_supported_and_the_remedy_works() {
    let stage = Stage::start().await;
    let (site, east) = (&stage.site, &stage.site.east);
    opt_in(site, east, &traefik_gateway("ListenerSet")).await;

    let host = host_of(&create(east, &traefik_route(HTTP_ROUTES, "shop", &stage.echo)).await);

    eventually("Traefik has accepted the route", async || {
        let status = east.all(HTTP_ROUTES).get("shop").await?["status"].take();
        let conditions = items(&status["parents"][0]["conditions"]);
        ensure!(conditions.iter().any(|it| it["type"] == "Accepted" && it["status"] == "True"), "{status}");
        Ok(())
    })
    .await;
    east.key(&host).await;
    let remedy = east.says("httproute-shop", "Ready", "ModeNotSupported").await;
    assert!(remedy.contains("fleetgate.dev/listeners"), "{remedy}");
    site.withheld(&host, "east", "NotAttached").await;
    steadily_answers(Timer::Watches, &stage.hub, &host, &[]).await;

    opt_in(site, east, &traefik_gateway("Gateway")).await;

    stage.serves(&host, &site.ca().await, PAGE).await;
    let stored = east.all(HTTP_ROUTES).get("shop").await.unwrap();
    assert_eq!((parents(&stored).len(), &added_parent(&stored)["kind"]), (2, &json!("Gateway")));
    assert_eq!(eventually_has_listener_objects(east, 1).await[0]["kind"], "Gateway");
}
