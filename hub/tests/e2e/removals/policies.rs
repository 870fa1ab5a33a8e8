//! SamenessPolicies that are wrong, or pruned.

use super::*;

#[tokio::test]
async fn a_policy_spares_only_the_hosts_that_it_would_darken_and_stays_in_force_when_it_is_pruned() {
    let site = Site::new().await;
    let hub = site.start_hub(&["--manage=*", "--removal-limit=1", "--shutdown-delay=0s"]).await;
    let (_agent, ()) = tokio::join!(site.start_agent(&site.east), site.register(&site.west));
    let shared = site.expose_everywhere(&hub, "echo").await;
    let (own, _) = tokio::join!(expose(&site, &site.east, "first"), expose(&site, &site.east, "second"));
    let east = [site.east.address()];
    let held = async || (site.east.ingresses().get("first").await.unwrap(), site.east.key(&own).await);
    let before = held().await;
    site.label("west", json!({"team": "shop"})).await;

    answering(&hub, &own, &east, async {
        apply_policy(&site, "shop", "Ignore").await;

        waits(&site, &["policy"]).await;
        eventually_answers(&hub, &shared, &[site.west.address()]).await;
        site.east.loses_key(&shared).await;
        let is_still_managed = async || Ok(is_managed(&site.east.ingresses().get("echo").await?));
        eventually_equals("\"echo is managed\"", false, is_still_managed).await;
        apply_policy(&site, "shop", "Isolate").await;
        let isolated = host_of(&site.east.adopted("echo").await);
        assert_ne!(isolated, shared);
        eventually_answers(&hub, &isolated, &east).await;
        apply_policy(&site, "shop", "Deny").await;
        site.east.refuses(&ingress("new"), "SamenessPolicy shop").await;
        let reapplied = json!({"spec": ingress("first")["spec"]});
        assert_eq!(site.east.ingresses().patch("first", &reapplied).await.unwrap()["spec"], before.0["spec"]);

        site.label("east", json!({"team": "shop"})).await;
        waits(&site, &[]).await;
        eventually_answers(&hub, &shared, &site.addresses()).await;
        site.label("east", json!({"team": "blog"})).await;
        waits(&site, &["policy"]).await;
    })
    .await;
    restart_as_leader(&hub).await;
    assert_eq!(hub.dns().addresses(&own).await.unwrap(), east.into());
    site.east.loses_key(&shared).await;
    let after = held().await;
    assert!(after.1 == before.1 && after.0["metadata"]["generation"] == before.0["metadata"]["generation"]);

    assert!(
        confirm(&site)
            .await
            .contains("SamenessPolicy shop would take the last address from 2 host(s) in east")
    );
    eventually_answers(&hub, &own, &[]).await;
    site.east.loses_key(&own).await;

    answering(&hub, &shared, &[site.west.address()], async {
        site.objects(POLICIES).delete("shop").await.unwrap();
        waits(&site, &["deleted_policy shop"]).await;
        site.east.refuses(&ingress("new"), "SamenessPolicy shop").await;
        assert!(site.command(&["explain", &shared]).await.unwrap().contains("SamenessPolicy shop"));
        assert_eq!(site.east.secrets().find(&shared).await.unwrap(), None);
    })
    .await;
    confirm(&site).await;
    eventually_answers(&hub, &shared, &site.addresses()).await;
}
