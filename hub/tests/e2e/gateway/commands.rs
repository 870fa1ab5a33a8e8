//! What the commands make of routes.

use fleetgate_local_setup::gateway_api::GATEWAY_CLASSES;

use super::*;
use crate::commands::{admin, fleetgate, offline};

#[tokio::test]
async fn mutate_and_plan_foresee_the_webhook_and_explain_and_doctor_name_what_is_wrong() {
    let (site, hub, _played) = played_site(&[]).await;
    let (east, zone) = (&site.east, &site.zone);
    let mut manifest = http_route("echo");
    manifest["metadata"]["namespace"] = east.namespace.as_str().into();
    let mutate = async |flags: &[&str], input: String| {
        offline(&[&["mutate", "--zone", zone, "-f-", "-o=json"], flags].concat(), &input).await
    };
    let unknown = mutate(&[], manifest.to_string()).await;
    assert!(unknown.stderr.contains("--listeners"), "{unknown:?}");
    assert_eq!(unknown.json(), manifest);
    let rendered = mutate(&["--listeners=listenerset"], manifest.to_string()).await.json();
    let mut shared = gateway("shared", "ListenerSet");
    (shared["apiVersion"], shared["metadata"]["namespace"]) = (GATEWAYS.api_version.into(), INFRA.into());
    assert_eq!(mutate(&[], format!("{manifest}\n---\n{shared}")).await.json()["items"][0], rendered);

    let host = serve(east, &rendered).await;
    let stored = east.all(HTTP_ROUTES).get("echo").await.unwrap();
    for field in ["/metadata/annotations", "/spec/hostnames", "/spec/parentRefs/1"] {
        assert_eq!(stored.pointer(field), rendered.pointer(field), "{field}");
    }
    let planned = fleetgate(&site, &["plan", "--from", admin(east), "--manage=", "-o=json"]).await.json();
    let change = &planned["routes"][0];
    assert_eq!((&change["kind"], &change["action"]), (&json!("HTTPRoute"), &json!("remove")), "{planned}");

    let lost =
        with(changed(http_route("lost"), json!({"parentRefs": [parent("gone")]})), &[("host", "lost")]);
    create(east, &lost).await;
    eventually("explain gives the cause", async || {
        let ran = fleetgate(&site, &["explain", &format!("{}/lost", east.namespace)]).await;
        ensure!(
            ran.stdout.contains("NotAttached") && ran.stdout.contains("infra/gone does not exist"),
            "{ran:?}"
        );
        Ok(())
    })
    .await;

    let class =
        json!({"metadata": {"name": "edge"}, "spec": {"controllerName": "traefik.io/gateway-controller"}});
    east.objects(GATEWAY_CLASSES, "").create(&class).await.unwrap();
    apply_gateway(east, &changed(not_opted_in(gateway("edge", "")), json!({"gatewayClassName": "edge"})))
        .await;
    let hostless = changed(http_route("api"), json!({"parentRefs": [parent("edge")], "hostnames": null}));
    create(&east.stranger().await, &hostless).await;
    let doctor = fleetgate(&site, &["doctor", &format!("--resolver={}", hub.dns().0)]).await;
    for words in [
        &*host,
        "-stranger/api has no hostnames",
        "ranks a path above a hostname",
        "infra/gone does not exist",
    ] {
        assert!(doctor.stdout.contains(words), "no {words:?} in {doctor:#?}");
    }

    // The listener now covers only a host that is not the first.
    serve(east, &with(http_route("nested"), &[("host", &format!("shop.team.{zone}"))])).await;
    let listener = json!({"name": "team", "protocol": "HTTP", "port": 80, "hostname": format!("*.team.{zone}"),
        "allowedRoutes": {"namespaces": {"from": "All"}}});
    let narrowed = json!({"spec": {"listeners": [listener]}});
    east.objects(GATEWAYS, INFRA).patch("edge", &narrowed).await.unwrap();
    let doctor = fleetgate(&site, &["doctor", &format!("--resolver={}", hub.dns().0)]).await;
    assert!(doctor.stdout.contains("on the listener team of"), "{doctor:#?}");
}
