//! Who may name a host in a route, a Gateway or a ListenerSet.

use fleetgate_local_setup::cluster::Reply;

use super::*;

const NAMING_KINDS: [Resource; 5] = [HTTP_ROUTES, GRPC_ROUTES, TLS_ROUTES, GATEWAYS, LISTENER_SETS];

async fn try_naming(cluster: &Workload, kind: Resource, host: &str) -> Reply {
    cluster.all(kind).post(&naming(kind, "trial", host), "dryRun=All").await.unwrap()
}

async fn refuses(cluster: &Workload, kind: Resource, host: &str, words: &str) {
    let reply = try_naming(cluster, kind, host).await;
    let message = reply.body["message"].as_str().unwrap_or_default();
    assert!(message.contains(words), "no {words:?} for {host} in a {}: {reply:?}", kind.kind);
}

/// Gives the warnings.
async fn admits(cluster: &Workload, kind: Resource, host: &str) -> String {
    let reply = try_naming(cluster, kind, host).await;
    assert_eq!(reply.status, 201, "{host} in a {}: {reply:?}", kind.kind);
    reply.warnings.concat()
}

#[tokio::test]
async fn no_kind_can_name_another_namespaces_host_whether_the_hub_is_up_or_down() {
    let (site, hub, _played) = played_site(&[]).await;
    let (owner, stranger, platform) =
        (&site.east, &site.east.stranger().await, &site.east.within(INFRA).await);
    // An Ingress's host is guarded as well as a route's.
    let of_an_ingress = owner.expose("blog").await;
    let host = serve(owner, &with(http_route("shop"), &[("host", "shop")])).await;
    let (free, wildcard) = (format!("free.{}", site.zone), format!("*.{}", site.zone));
    let older =
        [HTTP_ROUTES, GATEWAYS].map(|it| Resource { api_version: "gateway.networking.k8s.io/v1beta1", ..it });

    for kind in NAMING_KINDS.into_iter().chain(older) {
        for taken in [&host, &of_an_ingress] {
            refuses(stranger, kind, taken, &format!("belongs to the namespace {}", owner.namespace)).await;
        }
        refuses(platform, kind, &host, "belongs to the namespace").await;
        refuses(stranger, kind, &free, "does not own it").await;
        refuses(stranger, kind, &wildcard, "denied the request").await;
        refuses(owner, kind, &format!("*.{host}"), "denied the request").await;
        assert!(admits(stranger, kind, "*.test").await.contains("*.test"), "no warning for a {}", kind.kind);
        assert_eq!(admits(stranger, kind, "*.example.com").await, "");
        admits(owner, kind, &host).await;
    }
    for kind in [GATEWAYS, LISTENER_SETS] {
        admits(platform, kind, &wildcard).await;
        refuses(stranger, kind, &wildcard, "--gateway-namespaces").await;
    }
    refuses(platform, HTTP_ROUTES, &wildcard, "denied the request").await;
    stranger.refuses(&with_rules("rival", &[rule(&host, &["/"])]), "belongs to the namespace").await;
    let rival = with(http_route("rival"), &[("host", "shop")]);
    fails_saying(stranger.all(HTTP_ROUTES).create(&rival).await, "belongs to the namespace");
    for kind in NAMING_KINDS {
        create(stranger, &naming(kind, "edited", "harmless.example.com")).await;
        let edit = stranger.all(kind).patch("edited", &naming(kind, "edited", &host)).await;
        fails_saying(edit, "belongs to the namespace");
    }

    owner.annotate(HTTP_ROUTES, "shop", "shared-with", Some(&stranger.namespace)).await;
    eventually("the guest is let in", async || try_naming(stranger, GRPC_ROUTES, &host).await.success())
        .await;

    hub.process().kill();

    for kind in NAMING_KINDS.into_iter().chain(older) {
        for name in [&of_an_ingress, &free, &wildcard] {
            refuses(stranger, kind, name, "failed calling webhook").await;
        }
        admits(stranger, kind, "harmless.example.com").await;
        let label = json!({"metadata": {"labels": {"team": "blog"}}});
        stranger.all(kind).patch("edited", &label).await.unwrap();
    }
}

#[tokio::test]
async fn a_name_from_before_the_cluster_joined_keeps_the_key_and_the_traffic_out_until_it_is_gone() {
    let site = Site::with_gateway_api().await;
    let (east, stranger) = (&site.east, &site.east.stranger().await);
    let label = |kind: Resource| kind.kind.to_lowercase();
    let host = |kind| format!("{}.{}", label(kind), site.zone);
    for kind in NAMING_KINDS {
        create(stranger, &naming(kind, "squatter", &host(kind))).await;
    }
    let (hub, _played) = start_on(&site, &FLAGS).await;

    for kind in NAMING_KINDS {
        create(east, &with(http_route(&label(kind)), &[("host", &label(kind))])).await;
    }

    for kind in NAMING_KINDS {
        assert!(site.withheld(&host(kind), "east", "ForeignRule").await.contains(&stranger.namespace));
        assert!(
            east.event_on(&label(kind), "HostRefused").await["message"]
                .to_string()
                .contains(&stranger.namespace)
        );
        assert_eq!(hub.dns().addresses(&host(kind)).await.unwrap(), [].into());
    }
    assert_eq!(east.secrets().list("").await.unwrap(), [] as [Value; 0]);
    assert_eq!(listener_objects(east).await.unwrap(), [] as [Value; 0]);

    for kind in NAMING_KINDS {
        stranger.all(kind).delete("squatter").await.unwrap();
    }
    for kind in NAMING_KINDS {
        eventually_answers(&hub, &host(kind), &[east.address()]).await;
    }
}
