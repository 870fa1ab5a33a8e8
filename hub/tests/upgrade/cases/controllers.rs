//! Ingresses with cert-manager's annotations, whose `tls` entry has no hosts. The test plays the part of
//! every controller but Traefik, by writing the status.

use anyhow::ensure;
use fleetgate_local_setup::resource::{INGRESS_CLASSES, items};
use serde_json::{Value, json};

use super::{Case, Host, ordinary::serves};
use crate::{
    fixture::{eventually, host_of},
    fleet::{Fleet, probed},
};

fn annotated_for_cert_manager(name: &str) -> Value {
    probed(name, &[("cert-manager.io/cluster-issuer", "public")])
}

/// Creates the Ingress `name` in east, under a class of that name, and gives its host.
async fn under_controller(fleet: &Fleet, name: &str, controller: &str) -> String {
    let class = json!({"metadata": {"name": name}, "spec": {"controller": controller}});
    fleet.east.objects(INGRESS_CLASSES, "").create(&class).await.unwrap();
    let mut manifest = annotated_for_cert_manager(name);
    manifest["spec"]["ingressClassName"] = name.into();
    let host = host_of(&fleet.east.create(&manifest).await);
    fleet.east.set_addresses(name, &[fleet.east.address()]).await;
    fleet.answers(&host, &[fleet.east.address()]).await;
    host
}

async fn second_ingresses(fleet: &Fleet, host: &str) -> anyhow::Result<usize> {
    let ingresses = fleet.east.ingresses().list("fleetgate.dev/hub").await?;
    let entries = ingresses.iter().flat_map(|ingress| items(&ingress["spec"]["tls"]));
    Ok(entries.filter(|entry| **entry == json!({"hosts": [host], "secretName": host})).count())
}

pub(crate) async fn under_traefik(fleet: &Fleet) -> Case<'_> {
    let host = fleet.expose(&annotated_for_cert_manager("shim"), &[&fleet.east]).await;

    Case::of([Host::unchanged(&host, &[fleet.east.address()])]).afterwards(async move {
        serves(fleet, &fleet.east, &host).await;
        assert_eq!(second_ingresses(fleet, &host).await.unwrap(), 0);
    })
}

/// Its step is the accounts' new rights, which every upgrade takes.
pub(crate) async fn under_contour(fleet: &Fleet) -> Case<'_> {
    let host = under_controller(fleet, "edge", "projectcontour.io/ingress-controller").await;

    let case = Case::of([Host::unchanged(&host, &[fleet.east.address()])]);
    case.named_by_doctor(&["east", "ingressclasses"]).afterwards(eventually_has_a_second(fleet, host))
}

async fn eventually_has_a_second(fleet: &Fleet, host: String) {
    eventually("a second Ingress names the host", async || {
        ensure!(second_ingresses(fleet, &host).await? == 1);
        Ok(())
    })
    .await;
}

/// No second Ingress helps there, so the host is left to west.
pub(crate) async fn under_istio(fleet: &Fleet) -> Case<'_> {
    let host = under_controller(fleet, "mesh", "istio.io/ingress-controller").await;
    fleet.west.create(&annotated_for_cert_manager("mesh")).await;
    fleet.answers(&host, &fleet.addresses()).await;

    let after = vec![fleet.west.address()];
    Case::of([Host { after, ..Host::unchanged(&host, &fleet.addresses()) }])
        .named_by_doctor(&[&host, "east", "Istio"])
}

/// The last release took it for an ordinary class. The host works, so it stays, and only new Ingresses must opt in.
pub(crate) async fn under_an_alb_of_another_name(fleet: &Fleet) -> Case<'_> {
    let host = under_controller(fleet, "public", "ingress.k8s.aws/alb").await;

    Case::of([Host::unchanged(&host, &[fleet.east.address()])]).afterwards(async move {
        let mut manifest = probed("balanced", &[]);
        manifest["spec"]["ingressClassName"] = "public".into();
        assert_eq!(fleet.east.create(&manifest).await["spec"], manifest["spec"]);
    })
}

/// The last release let cert-manager fight for the Secret. Even if the user does nothing, the host stays.
pub(crate) async fn with_an_entry_that_cert_manager_takes_over(fleet: &Fleet) -> Case<'_> {
    let mut manifest = annotated_for_cert_manager("contested");
    let trial = fleet.east.ingresses().post(&manifest, "dryRun=All").await.unwrap();
    let host = host_of(&trial.success().unwrap());
    manifest["spec"]["tls"] = json!([{"hosts": [host], "secretName": host}]);
    fleet.expose(&manifest, &[&fleet.east]).await;

    let case = Case::of([Host::unchanged(&host, &[fleet.east.address()])]);
    case.named_by_doctor(&[&host, "cert-manager would overwrite"]).afterwards(async move {
        serves(fleet, &fleet.east, &host).await;
        let edit = json!({"metadata": {"labels": {"edited": "yes"}}});
        fleet.east.ingresses().patch("contested", &edit).await.unwrap();
    })
}
