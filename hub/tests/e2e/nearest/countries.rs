//! Clients by country and continent.

use std::fs;

use fleetgate_local_setup::services::geo_database;

use super::*;
use crate::deployment::chart::render_with;

fn database(first: &str, second: &str) -> Vec<u8> {
    let nested = json!({"country": {"iso_code": first}, "continent": {"code": "EU"}});
    geo_database(&[("127.78.1.0/24", nested), ("127.78.2.0/24", json!({"country_code": second}))]).unwrap()
}

#[tokio::test]
async fn the_database_locates_clients_on_every_server_and_a_damaged_one_never_replaces_it() {
    let site = Site::new().await;
    let ([east, west], server) = (site.addresses(), site.name_server());
    let (file, good) = (site.control.fleet().path("countries.mmdb"), database("DE", "FR"));
    let hub = site.replica(&site.access(site.control), &["--manage=*"]);
    hub.flag("webhook-url", hub.webhook_url()).flag("geo-database", file.display());
    fails_saying(hub.start().await, &format!("--geo-database {}: No such file", file.display()));
    fs::write(&file, &good[..good.len() / 2]).unwrap();
    fails_saying(hub.start().await, "it is damaged");
    fs::write(&file, &good).unwrap();
    hub.start().await.unwrap();
    tokio::join!(site.register(&site.east), site.register(&site.west));
    let host = site.expose_everywhere(&hub, "echo").await;
    site.steer("east", json!({"clients": {"countries": ["de"]}})).await;
    site.steer("west", json!({"clients": {"continents": ["EU"]}})).await;
    let located: [&[IpAddr]; 3] = [&[east], &[west], &[east, west]];
    eventually_serves(hub.dns(), &host, located).await;

    site.follow(&server, "first", hub.webhook_addr()).await;
    let complaint = "ignored by the name server first: set --geo-database";
    loses(&site, &host, Some(complaint)).await;
    assert!(site.command(&["status"]).await.unwrap().contains(complaint));
    server.flag("geo-database", file.display()).start().await.unwrap();
    eventually_serves(server.dns(), &host, located).await;
    loses(&site, &host, None).await;
    eventually("explain names the continent", async || {
        let printed = site.command(&["explain", &host, "--from", CLIENTS[1]]).await?;
        ensure!(printed.contains(&format!("{west}: it is on the continent EU")), "{printed}");
        ensure!(printed.contains("NotNearest") && printed.contains("nearest to country DE"), "{printed}");
        Ok(())
    })
    .await;

    fs::write(&file, &good[..good.len() / 2]).unwrap();
    eventually("the reload has failed", async || {
        ensure!(hub.metric(r#"fleetgate_dns_geo_reloads_total{outcome="failed"}"#).await? > 0.0, "not yet");
        Ok(())
    })
    .await;
    serves(hub.dns(), &host, located).await.unwrap();
    fs::remove_file(&file).unwrap();
    fails_saying(explained(&site, &host, &["--from", CLIENTS[0]]).await, "--geo-database FILE");

    let next = site.control.fleet().path("next.mmdb");
    fs::write(&next, database("FR", "DE")).unwrap();
    let by_flag =
        explained(&site, &host, &["--from", CLIENTS[1], "--geo-database", next.to_str().unwrap()]).await;
    assert_eq!(by_flag.unwrap()["client"]["answers"]["A"]["addresses"], json!([east]));
    fs::rename(&next, &file).unwrap();
    for dns in [hub.dns(), server.dns()] {
        eventually_serves(dns, &host, [&[west], &[east], &[east, west]]).await;
    }
}

#[tokio::test]
async fn the_chart_mounts_the_database_and_keeps_the_source_of_queries() {
    let volume = json!({"persistentVolumeClaim": {"claimName": "geoip"}});
    let values = |geo: Value| json!({"zone": "a.test", "dns": {"geoDatabase": geo}});
    let objects = render_with(&values(json!({"volume": volume, "file": "country.mmdb"})), &[]).await.unwrap();

    let pod = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
    let (mount, args) = (&pod["containers"][0]["volumeMounts"][0], items(&pod["containers"][0]["args"]));
    assert_eq!(
        pod["volumes"],
        json!([{"name": mount["name"], "persistentVolumeClaim": {"claimName": "geoip"}}])
    );
    assert!(
        args.contains(
            &format!("--geo-database={}/country.mmdb", mount["mountPath"].as_str().unwrap()).into()
        )
    );
    let service = objects.iter().find(|it| it["metadata"]["name"] == "fleetgate-dns").unwrap();
    assert_eq!(service["spec"]["externalTrafficPolicy"], "Local");
    fails_saying(render_with(&values(json!({"volume": volume})), &[]).await, "dns.geoDatabase.file");
}
