//! Every case in one fleet, through the upgrade.

use serde_json::json;

use crate::{
    cases::{argo, controllers, hub, names, ordinary, probes, rules},
    fleet::Setup,
    interface::metrics,
    procedure::upgrade,
};

#[tokio::test]
async fn no_host_stops_resolving_and_no_key_or_ingress_changes() {
    let mut setup = Setup::new().await.with_a_provider().await.with_aws().await;
    setup.earlier_ingresses = rules::earlier_ingresses();
    let fleet = &setup.with_chart(json!({"retention": format!("{}s", names::RETENTION.as_secs())})).await;
    let north = &fleet.start_cluster("north").await;
    let _eks = argo::register(fleet, north).await;

    let cases = vec![
        ordinary::webhook_host(fleet).await,
        ordinary::host_in_both_clusters(fleet).await,
        ordinary::custom_host(fleet).await,
        ordinary::policy(fleet).await,
        metrics::exported(fleet).await,
        rules::in_one_of_two_clusters(fleet, &fleet.east).await,
        rules::in_one_of_two_clusters(fleet, &fleet.west).await,
        rules::that_the_owner_wants(fleet).await,
        rules::for_a_custom_host_in_the_last_cluster(fleet).await,
        rules::in_a_namespace_named_like_the_hubs(fleet).await,
        argo::project_and_role(fleet, north).await,
        probes::address_that_has_never_answered(fleet).await,
        probes::cluster_that_is_closed_to_the_hub(fleet, north).await,
        probes::controller_that_freezes(fleet).await,
        probes::tls_that_ends_elsewhere(fleet).await,
        controllers::under_traefik(fleet).await,
        controllers::under_contour(fleet).await,
        controllers::under_istio(fleet).await,
        controllers::under_an_alb_of_another_name(fleet).await,
        controllers::with_an_entry_that_cert_manager_takes_over(fleet).await,
        hub::agent_behind_the_ingress(fleet).await,
        hub::page_behind_a_proxy(fleet).await,
        hub::name_server_without_an_address(fleet).await,
        names::chosen_host_that_a_domain_points_at(fleet).await,
        names::protected_ingress(fleet).await,
    ];

    upgrade(fleet, cases).await;
}
