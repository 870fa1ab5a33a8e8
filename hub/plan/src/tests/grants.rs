//! Who is given a host's key.

use std::sync::Arc;

use model::protocol::{Grant, KeyPair};

use super::*;
use crate::{
    certificate::{Leaf, SourceKey},
    grants::Grants,
    holders::Holders,
};

/// A key that expires at second 100.
fn key(owner: &str, holders: &str) -> SourceKey {
    SourceKey {
        seen: Default::default(),
        created: None,
        owner: owner.into(),
        issuer: "builtin".into(),
        holders: Holders::parse(holders),
        pair: Arc::new(KeyPair { certificate: "c".into(), key: "k".into(), ca: "".into() }),
        leaf: Some(Leaf {
            names: Vec::new(),
            not_before: at(0),
            not_after: at(100),
            jitter: 0,
            serial: String::new(),
        }),
    }
}

/// What `namespace` in east is given, when shop and blog both ask there.
fn grant(world: &World, key: &SourceKey, namespace: &str, second: i64) -> Option<Grant> {
    let routes = [("east", route("shop", "127.0.0.1")), ("east", route("blog", "127.0.0.1"))];
    let (host, plan) = (named("shop"), world.plan(&routes, second));
    let grants = Grants::new(&host, &plan, world.record.as_ref(), Some(key), at(second));
    grants.desired_host(&("east".into(), namespace.into()), world).grant
}

#[test]
fn a_key_goes_only_to_a_listed_holder_of_its_owner_while_it_is_valid() {
    let mut world = World::owned_by("shop");
    world.register("east");
    let listed = key("shop", "east=uid-of-e");
    assert_eq!(grant(&world, &listed, "shop", 99), Some(Grant::Granted(Some(Arc::clone(&listed.pair)))));
    for (key, second, why) in [
        (listed, 100, "it has expired"),
        (key("shop", "east=uid-of-e"), -61, "it is not valid yet"),
        (key("shop", "west=uid-of-w"), 0, "the cluster is not listed"),
        (key("shop", "east=another"), 0, "another cluster had the name"),
        (key("former", "east=uid-of-e"), 0, "it was made for the former owner"),
    ] {
        assert_eq!(grant(&world, &key, "shop", second), Some(Grant::Granted(None)), "{why}");
    }
}

#[test]
fn another_namespace_is_refused_and_nobody_is_answered_before_the_record_exists() {
    let key = key("shop", "east=");
    let refusal = Some(Grant::Refused(taken("shop.apps.test", "shop")));
    assert_eq!(grant(&World::owned_by("shop"), &key, "blog", 0), refusal);
    assert_eq!(grant(&World::owned_by("shop"), &key, "absent", 0), None);
    assert_eq!(["shop", "blog"].map(|namespace| grant(&World::default(), &key, namespace, 0)), [None, None]);
}

#[test]
fn an_unused_host_is_released_after_its_retention_and_its_acme_key_at_its_expiry() {
    let (mut world, retention) = (World::owned_by("shop"), Duration::from_secs(600));
    world.write_record(&[], 50);
    let due = |plan: &Plan| release::due(plan, world.record.as_ref(), None, None, retention);
    assert_eq!(due(&Plan::default()), Some(at(650)));
    assert_eq!(due(&Plan { mentioned: true, ..Plan::default() }), None);

    let acme = SourceKey { issuer: "acme-1".into(), ..key("shop", "") };
    assert_eq!([99, 100].map(|second| release::key_kept_until(&acme, at(second))), [Some(at(100)), None]);
    assert_eq!(release::key_kept_until(&key("shop", ""), at(0)), None);
}
