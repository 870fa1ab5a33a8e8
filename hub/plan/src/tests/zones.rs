//! Zones that are closed to a namespace, or shared with others.

use model::{
    host_naming::ZoneTerms,
    scope::{Coverage, Scope},
};

use super::*;
use crate::{
    admission::{check_zone, is_derived_in},
    record::Progress,
    shared_zone::CONFLICT,
};

fn terms(domain: &str, namespace: &str, shared: bool) -> ZoneTerms {
    ZoneTerms { namespaces: vec![namespace.into()], shared, ..ZoneTerms::open(domain.parse().unwrap()) }
}

fn requests(plan: &Plan) -> Vec<Request> {
    plan.requests.values().cloned().collect()
}

fn shared_world() -> World {
    World { terms: Some(terms("apps.test", "shop", true)), ..World::owned_by("shop") }
}

/// Writes the record, after the provider has given this result.
fn hear(world: &mut World, routes: &[(&str, Route)], publication: Option<&Publication>) {
    let (plan, progress) =
        (world.plan(routes, 0), Progress { publication: Some(publication), ..Progress::default() });
    let stored = world.record.as_ref().unwrap();
    world.record = Some(record::updated(stored, &named("shop"), &plan, &progress, 10, at(0)));
}

fn done() -> Publication {
    Publication::Done { challenges: Default::default(), published_digest: String::new(), caveat: None }
}

#[test]
fn a_closed_zone_gives_no_new_host_and_takes_none_away() {
    let (terms, routes) = (Some(terms("apps.test", "blog-*", false)), [("east", route("shop", "127.0.0.1"))]);
    let new = World { terms: terms.clone(), ..World::default() }.plan(&routes, 0);
    assert!(new.owner.is_none() && matches!(requests(&new)[..], [Request::Restricted(_)]), "{new:?}");
    assert_eq!(World { terms, ..World::owned_by("shop") }.answer(&routes, 0), ["127.0.0.1"]);
}

#[test]
fn a_namespace_is_told_the_zones_that_it_may_use_and_derives_hosts_only_directly_under_one() {
    let coverage = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    let mut scope = Scope::new("fleetgate", "apps.test".parse().unwrap(), coverage);
    scope.zones = vec![terms("brand.test", "shop-*", false), terms("blog.test", "blog", false)];
    let apex = scope.host_named("brand.test").unwrap();
    assert_eq!(check_zone(&scope, "shop-eu", &apex), Ok(()));
    let refusal = check_zone(&scope, "blog", &apex).unwrap_err();
    assert!(refusal.contains("the zone brand.test. It may use apps.test, blog.test:"), "{refusal}");

    let derived = scope.host(Default::default(), "blog", "web", None).unwrap();
    for (parent, expected) in [("blog.test", true), ("shop.apps.test", false)] {
        let host = scope.host_named(&format!("{}.{parent}", derived.label())).unwrap();
        assert_eq!(is_derived_in(&scope, "blog", "web", &host), expected, "{host}");
    }
}

#[test]
fn a_shared_name_waits_until_the_provider_has_no_record_for_it() {
    let (mut world, routes) = (shared_world(), [("east", route("shop", "127.0.0.1"))]);
    hear(&mut world, &routes, None);
    assert_eq!(requests(&world.plan(&routes, 0)), [Request::NotGiven(None)]);

    hear(
        &mut world,
        &routes,
        Some(&Publication::Failed { reason: CONFLICT, message: "it has a CNAME".into() }),
    );
    let plan = world.plan(&routes, 0);
    assert!(
        matches!(&requests(&plan)[..], [Request::NotGiven(Some(cause))] if cause.contains("CNAME")),
        "{plan:?}"
    );
    assert!(!plan.needs_certificate && world.answer(&routes, 0).is_empty());

    hear(&mut world, &routes, Some(&done()));
    assert!(world.plan(&routes, 0).needs_certificate);
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
}

#[test]
fn another_namespaces_rule_blocks_a_shared_name_only_until_it_is_given() {
    let rival = Route { namespace: "blog".into(), mention: true, ..Route::default() };
    let (mut world, routes) = (shared_world(), [("east", route("shop", "127.0.0.1")), ("west", rival)]);
    hear(&mut world, &routes, Some(&done()));
    let plan = world.plan(&routes, 0);
    assert!(
        matches!(&requests(&plan)[..], [Request::NotGiven(Some(cause))] if cause.contains("blog")),
        "{plan:?}"
    );

    hear(&mut world, &routes[..1], Some(&done()));
    assert_eq!(world.answer(&routes, 0), ["127.0.0.1"]);
}

#[test]
fn a_name_under_another_namespaces_host_is_not_given_even_past_the_webhook() {
    let (zone, route) = (
        ServedZone::new("apps.test".parse().unwrap(), 10, Choice::Builtin, false),
        route("shop", "127.0.0.1"),
    );
    for (name, above, is_given) in [
        ("x.www.apps.test", "blog", false),
        ("x.www.apps.test", "shop", true),
        ("www.apps.test", "blog", true),
    ] {
        let plan = host(&Facts {
            routes: vec![("east", &route)],
            record: None,
            host: &zone.domain.host(name).unwrap(),
            certificate: None,
            issued_names: &[],
            zone: &zone,
            fleet: &World { owner_above: Some(above), ..World::default() },
            retention: Duration::ZERO,
            now: at(0),
        });
        assert_eq!(
            (plan.owner.is_some(), plan.needs_certificate),
            (is_given, is_given),
            "{name} under {above}"
        );
    }
}
