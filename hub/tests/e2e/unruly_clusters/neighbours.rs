//! Tools that copy what the hub wrote, labels and all.

use anyhow::{Context, ensure};
use fleetgate_local_setup::resource::WORKLOAD_CLUSTERS;
use serde_json::Value;

use crate::fixture::*;

fn replica(original: &Value) -> Value {
    let mut copy = original.clone();
    for field in ["namespace", "uid", "resourceVersion", "ownerReferences"] {
        copy["metadata"][field].take();
    }
    copy
}

#[tokio::test]
async fn a_replicators_copies_outlast_the_host_and_a_detach() {
    let (site, _hub) = Site::running_with(&["--manage=*", "--dns-ttl=1s"]).await;
    let (east, other) = (&site.east, site.east.within(&format!("{}-other", site.east.namespace)).await);
    create_class(east, "contour", "projectcontour.io/ingress-controller").await;
    let mut manifest = annotated("shop", "cert-manager.io/issuer", "ca");
    manifest["spec"]["ingressClassName"] = "contour".into();
    let (host, kept) = (host_of(&east.create(&manifest).await), east.expose("kept").await);
    let key = other.secrets().create(&replica(&east.key(&host).await)).await.unwrap();
    steadily(Timer::Watches, "the copy stays", async || other.secrets().get(&host).await.map(drop)).await;
    let companion = eventually("there is a second Ingress", async || {
        east.ingresses().list("fleetgate.dev/component=companion").await?.pop().context("there is none")
    });
    let mut second = replica(&companion.await);
    second["spec"] = ingress("any")["spec"].take();
    east.key(&kept).await;
    let second = other.create(&second).await;

    let are_untouched = async || {
        ensure!(other.secrets().get(&host).await? == key, "the Secret has changed");
        ensure!(other.ingresses().get(&name(&second)).await? == second, "the Ingress has changed");
        Ok(())
    };
    east.ingresses().delete("shop").await.unwrap();
    east.loses_key(&host).await;
    steadily(Timer::Watches, "the copies stay", are_untouched).await;

    site.command(&["cluster", "detach", "east"]).await.unwrap();
    site.eventually_holds(WORKLOAD_CLUSTERS, &["west"]).await;
    east.loses_key(&kept).await;
    are_untouched().await.unwrap();
}
