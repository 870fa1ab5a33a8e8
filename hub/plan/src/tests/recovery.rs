//! What a name server answers from after a restore.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::named;
use crate::{
    answer::{Candidate, Candidates},
    recovery::{Inheritance, Progress},
};

/// Each cluster is written as `name=target`.
fn candidates(label: &str, clusters: &[&str]) -> Candidates {
    let entry = |text: &&str| {
        let (name, target) = text.split_once('=').unwrap();
        let targets = [target.into()].into();
        (name.into(), Candidate { targets, weight: 100, ..Candidate::default() })
    };
    let clusters = clusters.iter().map(entry).collect();
    Candidates { host: named(label), clusters, last_published: Default::default(), last_withdrawn: [].into() }
}

fn progress(clusters: &[(&str, Progress)]) -> BTreeMap<String, Progress> {
    clusters.iter().map(|(name, progress)| ((*name).into(), *progress)).collect()
}

fn review(
    inheritance: &mut Inheritance,
    clusters: &[(&str, Progress)],
    reachable: &[&str],
    second: i64,
) -> bool {
    let reachable: BTreeSet<&str> = reachable.iter().copied().collect();
    inheritance.review(&progress(clusters), &reachable, Timestamp::from_second(second).unwrap())
}

#[test]
fn each_cluster_stays_as_it_was_known_until_shortly_after_its_report() {
    let awaited = [("east", Progress::Awaited), ("west", Progress::Awaited), ("idle", Progress::Awaited)];
    let known = [candidates("moved", &["east=new", "west=new"]), candidates("newer", &["east=new"])];
    let mut inheritance = Inheritance::new(known.clone().into_iter(), &progress(&awaited));
    let backup = candidates("moved", &["east=old", "west=old", "idle=old"]);
    assert!(!review(&mut inheritance, &awaited, &[], 86_400));
    assert_eq!(inheritance.apply(&named("moved"), Some(&backup)).unwrap(), known[0]);
    assert_eq!(inheritance.apply(&named("newer"), None).unwrap(), known[1]);
    let deleted = inheritance.apply(&named("deleted"), Some(&candidates("deleted", &["east=old"])));
    assert_eq!(deleted.unwrap(), candidates("deleted", &[]));

    let reported = [("east", Progress::Reported), awaited[1], awaited[2]];
    assert!(!review(&mut inheritance, &reported, &[], 90_000));
    assert!(review(&mut inheritance, &awaited, &[], 90_005), "a later disconnection undoes no report");
    let hubs = candidates("moved", &["east=newest", "west=old", "idle=old"]);
    let expected = candidates("moved", &["east=newest", "west=new"]);
    assert_eq!(inheritance.apply(&named("moved"), Some(&hubs)).unwrap(), expected);
    assert_eq!(inheritance.apply(&named("newer"), None), None);
}

#[test]
fn a_cluster_that_the_operator_takes_out_or_removes_goes_at_once() {
    for next in [&[("east", Progress::TakenOut)][..], &[]] {
        let mut inheritance = Inheritance::new([candidates("shop", &["east=a"])].into_iter(), &[].into());
        assert!(!review(&mut inheritance, &[("east", Progress::Awaited)], &["east"], 0));
        assert!(review(&mut inheritance, next, &["east"], 1));
        assert_eq!(inheritance, Inheritance::default());
    }
}

#[test]
fn a_cluster_that_the_backup_lacks_stays_until_it_has_failed_for_ten_minutes_on_end() {
    let mut inheritance = Inheritance::new([candidates("shop", &["late=a"])].into_iter(), &[].into());
    for (reachable, second) in [(&["late"][..], 0), (&[], 1000), (&["late"], 1500), (&[], 1700), (&[], 2299)]
    {
        assert!(!review(&mut inheritance, &[], reachable, second), "{second}");
    }
    assert!(review(&mut inheritance, &[], &[], 2300));
    assert_eq!(inheritance.apply(&named("shop"), None), None);
}
