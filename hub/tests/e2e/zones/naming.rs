//! Which zone a route's host is in, and who may use it.

use super::*;

#[tokio::test]
async fn a_class_takes_only_new_hosts_and_a_name_belongs_to_the_innermost_zone() {
    let site = Site::new().await;
    let (east, west, outer) = (&site.east, &site.west, format!("outer-{}", site.zone));
    let hub = site.start_hub(&["--manage=*"]).await;
    site.register(east).await;
    let old = east.expose_ingress(&of_class("old", "internal")).await;
    let key = east.key(&old).await["data"].take();
    west.create(&of_class("old", "internal")).await;

    add_zone(&site, "outer", json!({"domain": outer, "classes": ["internal"]})).await;

    let new = east.expose_ingress(&of_class("new", "internal")).await;
    assert_eq!(new, site.derived_host("new", None).replace(&site.zone, &outer));
    resolves(hub.dns(), &new, &[east.address()]).await;
    let plain = json!({"metadata": {"annotations": null}, "spec": {"rules": [rule(OWN_HOST, &["/v2"])], "tls": null}});
    assert_eq!(host_of(&east.ingresses().patch("old", &plain).await.unwrap()), old);
    site.register(west).await;
    assert_eq!(host_of(&west.adopted("old").await), old);
    for cluster in [east, west] {
        assert_eq!(cluster.key(&old).await["data"], key);
    }

    let (inner, other) = (format!("team.{outer}"), east.within(&format!("{}-other", east.namespace)).await);
    add_zone(&site, "inner", json!({"domain": inner, "namespaces": [other.namespace]})).await;
    let choosing = |host: &str| with(ingress("chosen"), &[("host", host)]);
    let (closed, deep) = (format!("www.{inner}"), format!("shop.eu.{outer}"));
    let usable = format!("may not use the zone {inner}. It may use {}, {outer}", site.zone);
    east.refuses(&choosing(&closed), &usable).await;
    assert_eq!(east.expose_ingress(&choosing(&deep)).await, deep);
    resolves(hub.dns(), &deep, &[east.address()]).await;
    other.refuses(&choosing(&format!("login.{deep}")), "under another's host").await;
    other.refuses(&choosing(&format!("eu.{outer}")), "would get the cookies").await;
    assert_eq!(other.expose_ingress(&choosing(&closed)).await, closed);
    resolves(hub.dns(), &closed, &[east.address()]).await;

    let message = refused_zone(&site, "eu", json!({"domain": format!("eu.{outer}")}), "NamesInUse").await;
    assert!(message.contains(&deep), "{message}");
}
