//! Shared zones, the apex, and zones that lie in one zone of the provider.

use plan::{
    Request,
    shared_zone::{CONFLICT, NameState},
};

use super::*;
use crate::dns::provider::records::{Key, Kind, Node, mark};

fn apex() -> Host {
    "zone.test".parse::<Zone>().unwrap().host("zone.test").unwrap()
}

fn foreign(kind: Kind) -> Records {
    [(Key::plain(Node::Host, kind), Set { values: texts(&["127.0.0.9"]), ..Set::default() })].into()
}

impl Stage {
    fn edit(&self, host: &Host, change: impl FnOnce(&mut Plan)) {
        change(Arc::get_mut(self.world.lock().plans.entry(host.clone()).or_default()).unwrap());
        self.changed.add(host.clone());
    }

    fn ask_for(&self, label: &str) {
        self.plan(label, 1, &[]);
        self.edit(&host(label), |plan| {
            plan.name = NameState::Unchecked;
            plan.requests.insert(("east".into(), "shop".into()), Request::NotGiven(None));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_of_a_shared_zone_is_reported_free_soon_after_its_record_goes_and_written_only_once_given() {
    let stage = Stage::default();
    stage.world.lock().zone.insert(host("www"), foreign(Kind::A));
    stage.ask_for("www");
    stage.start();
    sleep(MOMENT).await;
    assert_eq!(stage.reason("www"), Some(CONFLICT));

    stage.world.lock().zone.clear();
    sleep(Duration::from_secs(5)).await;
    assert_eq!((stage.report("www"), stage.take_writes().len()), (done(&[]), 0));

    stage.edit(&host("www"), |plan| plan.name = NameState::Given);
    sleep(MOMENT).await;
    assert_eq!(stage.take_writes(), [[host("www")]]);
}

#[tokio::test(start_paused = true)]
async fn records_that_were_handed_over_stay_until_the_name_is_given() {
    let (stage, mut records) = (Stage::default(), foreign(Kind::A));
    records.insert(Key::OWNER, Set { values: [mark("us")].into(), ..Set::default() });
    stage.world.lock().zone.insert(host("www"), records);
    stage.ask_for("www");
    stage.start();
    sleep(2 * REPAIR).await;
    assert_eq!((stage.report("www"), stage.take_writes().len()), (done(&[]), 0));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_rejected_before_its_conflict_is_tried_again_once_the_record_goes() {
    let stage = Stage::default();
    stage.plan("bad", 1, &[]);
    stage.start();
    sleep(MOMENT).await;
    stage.world.lock().zone.insert(host("bad"), foreign(Kind::A));
    sleep(REPAIR).await;
    assert_eq!(stage.reason("bad"), Some(CONFLICT));

    stage.world.lock().zone.clear();
    stage.take_writes();
    sleep(2 * REPAIR).await;
    assert_eq!(stage.take_writes().first(), Some(&vec![host("bad")]));
}

#[tokio::test(start_paused = true)]
async fn a_name_under_a_delegation_is_a_conflict() {
    let stage = Stage::default();
    stage.world.lock().zone.insert(host("team"), foreign(Kind::Obstacle("NS".into())));
    stage.plan("shop.team", 1, &[]);
    stage.start();
    sleep(MOMENT).await;
    assert_eq!((stage.reason("shop.team"), stage.take_writes().len()), (Some(CONFLICT), 0));
}

#[tokio::test(start_paused = true)]
async fn the_challenge_of_the_apex_comes_and_goes_beside_a_foreign_address() {
    for name in [NameState::Reserved, NameState::Unchecked] {
        let (stage, is_ours) = (Stage::default(), name.is_ours());
        stage.world.lock().zone.insert(apex(), foreign(Kind::A));
        stage.world.lock().serving = 1;
        stage.edit(&apex(), |plan| {
            (plan.name, plan.challenges, plan.wildcard_challenges) =
                (name, texts(&["proof"]), texts(&["proof"]));
        });
        stage.start();
        sleep(2 * REPAIR).await;
        let report = stage.world.lock().reports[&apex()].clone();
        let served = match report {
            Publication::Done { challenges, .. } if is_ours => challenges,
            Publication::OnlyChallenges { challenges, .. } if !is_ours => challenges,
            other => panic!("{other:?}"),
        };
        assert_eq!((served, stage.take_writes().len()), (texts(&["proof"]), 1));

        stage.edit(&apex(), |plan| (plan.challenges, plan.wildcard_challenges) = Default::default());
        sleep(2 * REPAIR).await;
        assert_eq!(stage.world.lock().zone[&apex()], foreign(Kind::A));
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_gets_no_challenge_for_an_apex_whose_address_is_someone_elses() {
    let stage = Stage::default();
    stage.world.lock().zone.insert(apex(), foreign(Kind::A));
    stage.edit(&apex(), |plan| plan.challenges = texts(&["own"]));
    stage.start();
    sleep(2 * REPAIR).await;
    let report = stage.world.lock().reports[&apex()].clone();
    assert!(matches!(report, Publication::Failed { reason: CONFLICT, .. }), "{report:?}");
    assert_eq!(stage.take_writes().len(), 0);

    let challenges = || crate::dns::provider::records::challenges(&stage.world.lock().zone[&apex()]);
    stage.edit(&apex(), |plan| {
        (plan.challenges, plan.wildcard_challenges) = (texts(&["own", "wild"]), texts(&["wild"]));
    });
    sleep(2 * REPAIR).await;
    assert_eq!(challenges(), texts(&["wild"]));

    stage.edit(&apex(), |plan| (plan.challenges, plan.wildcard_challenges) = (texts(&["own"]), texts(&[])));
    sleep(2 * REPAIR).await;
    assert_eq!(stage.world.lock().zone[&apex()], foreign(Kind::A));

    stage.world.lock().zone.clear();
    sleep(2 * REPAIR).await;
    assert_eq!(challenges(), texts(&["own"]));
}

#[tokio::test(start_paused = true)]
async fn records_that_a_nested_zone_publishes_are_left_to_it() {
    let stage = Stage::default();
    ["shop.inner", "gone.inner"].iter().for_each(|label| stage.plan(label, 1, &[]));
    stage.start();
    sleep(MOMENT).await;
    stage.world.lock().plans.clear();
    stage.world.lock().of_another_zone.insert(host("shop.inner"));
    sleep(2 * REPAIR).await;
    assert_eq!(Vec::from_iter(stage.world.lock().zone.keys().cloned()), [host("shop.inner")]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_provider_is_reported_for_a_zone_without_hosts_until_a_read_succeeds() {
    let stage = Stage::default();
    stage.world.lock().down = true;
    stage.start();
    sleep(REPAIR).await;
    assert!(stage.world.lock().health.iter().all(|reason| *reason == Some("ProviderUnavailable")));
    stage.world.lock().down = false;
    sleep(REPAIR).await;
    let health = stage.world.lock().health.clone();
    assert_eq!((health.first(), health.last()), (Some(&Some("ProviderUnavailable")), Some(&None)));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_no_longer_given_loses_its_records_and_then_rests() {
    for has_records in [true, false] {
        let stage = Stage::default();
        stage.plan("www", 1, &[]);
        stage.start();
        sleep(MOMENT).await;
        if !has_records {
            stage.world.lock().zone.clear();
        }
        stage.edit(&host("www"), |plan| plan.name = NameState::Unchecked);
        sleep(2 * REPAIR).await;
        let reads = stage.world.lock().reads;
        assert!(reads < 10, "{reads}");
        assert_eq!(stage.stored_hosts(), 0);
    }
}
