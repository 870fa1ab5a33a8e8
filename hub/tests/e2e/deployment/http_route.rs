//! The hub behind a Gateway, with an HTTPRoute in place of its Ingress.

use fleetgate_local_setup::resource::items;
use serde_json::{Value, json};

use super::{
    chart::{only, render_with},
    stage::container,
};

fn values() -> Value {
    let parents = json!([{"name": "shared", "namespace": "infra"}]);
    json!({"zone": "a.test", "httpRoute": {"enabled": true, "host": "hub.data.test", "parentRefs": parents}})
}

#[tokio::test]
async fn values_that_the_route_cannot_serve_are_refused_with_the_remedy() {
    for (flag, expected) in [
        ("--set-json=httpRoute.parentRefs=[]", "set httpRoute.parentRefs"),
        ("--set=httpRoute.parentRefs[0].name=", "/httpRoute/parentRefs/0/name"),
        ("--set=httpRoute.host=", "set httpRoute.host to a DNS name"),
        ("--set=httpRoute.host=127.0.0.1", "set httpRoute.host to a DNS name"),
        ("--set=httpRoute.host=*.b.test", "/httpRoute/host"),
        ("--set=httpRoute.host=hub.a.test", "a name outside a.test"),
        ("--set=httpRoute.host=a.test", "a name outside a.test"),
        ("--set=webhook.url=https://other.test", "unset webhook.url"),
        ("--set=webhook.url=https://hub.data.test/hub", "unset webhook.url"),
        ("--set=agents.via=traefik", "set agents.via=service"),
    ] {
        let error = render_with(&values(), &[flag]).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{flag}: {error}");
    }
}

#[tokio::test]
async fn the_route_replaces_the_ingress_and_api_servers_trust_their_own_roots() {
    let annotated = "--set=httpRoute.annotations.team=platform,httpRoute.annotations.mctc-component=other";
    for (flag, url) in [
        ("--api-versions=traefik.io/v1alpha1", "https://hub.data.test"),
        ("--set=ingress.enabled=false,webhook.url=https://hub.data.test:8443", "https://hub.data.test:8443"),
    ] {
        let objects = render_with(&values(), &[annotated, flag]).await.unwrap();

        assert!(
            objects.iter().all(|it| it["kind"] != "Ingress" && it["kind"] != "ServersTransport"),
            "{flag}"
        );
        let annotations = &only(&objects, "HTTPRoute")["metadata"]["annotations"];
        assert_eq!(*annotations, json!({"mctc-component": "webhook", "team": "platform"}));
        let args = items(&container(only(&objects, "Deployment"))["args"]);
        for expected in [&format!("--webhook-url={url}"), "--webhook-ca=system"] {
            assert!(args.contains(&expected.into()), "no {expected} in {args:?}");
        }
    }
}
