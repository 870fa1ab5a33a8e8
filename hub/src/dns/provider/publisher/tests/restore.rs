//! A restored hub, and the one that it replaces.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_restored_hub_records_its_epoch_once_and_before_any_other_write() {
    let stage = Stage::default();
    stage.world.lock().epoch = Some(epoch::set(9));
    stage.world.lock().denies_epoch = true;
    stage.plan("shop", 1, &[]);
    stage.start_in(10);
    sleep(REPAIR).await;
    assert_eq!((stage.stored_hosts(), stage.reason("shop")), (0, Some("ProviderRefused")));

    stage.world.lock().denies_epoch = false;
    sleep(3 * REPAIR).await;
    assert_eq!(stage.take_writes(), [vec![], vec![host("shop")]]);
    assert_eq!(stage.world.lock().epoch, Some(epoch::set(10)));
}

#[tokio::test(start_paused = true)]
async fn a_hub_that_reads_a_higher_epoch_writes_nothing_and_every_host_says_why() {
    for own in [0, 1] {
        let stage = Stage::default();
        ["idle", "moved", "gone"].iter().for_each(|label| stage.plan(label, 1, &[]));
        stage.start_in(own);
        sleep(MOMENT).await;
        assert_eq!(stage.world.lock().epoch, (own > 0).then(|| epoch::set(own)));
        stage.take_writes();

        stage.world.lock().epoch = Some(epoch::set(2));
        stage.world.lock().plans.remove(&host("gone"));
        stage.plan("moved", 2, &[]);
        sleep(3 * REPAIR).await;

        assert_eq!(stage.take_writes().len(), 0);
        assert_eq!(["idle", "moved"].map(|label| stage.reason(label)), [Some("HubSuperseded"); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_hub_neither_removes_a_newer_host_nor_brings_an_old_address_back() {
    let stage = Stage::default();
    ["newer", "moved", "failing"].iter().for_each(|label| stage.plan(label, 2, &[]));
    let former = stage.start();
    sleep(MOMENT).await;
    former.abort();
    stage.take_writes();

    stage.world.lock().awaited = texts(&["east"]);
    stage.world.lock().plans.clear();
    stage.plan("moved", 1, &[]);
    let standings = [
        ("east".into(), Standing::Unhealthy { addresses: [[127, 0, 0, 2].into()].into(), weight: 1 }),
        ("west".into(), Standing::Published { addresses: [[127, 0, 0, 3].into()].into(), weight: 1 }),
    ];
    let plan = Plan {
        answer: Answer { standings: standings.into_iter().collect(), ..Answer::default() },
        ..Plan::default()
    };
    stage.world.lock().plans.insert(host("failing"), Arc::new(plan));
    stage.start_in(1);
    sleep(3 * REPAIR).await;
    assert_eq!(stage.take_writes(), [vec![], vec![host("failing")]]);
    assert!(stage.world.lock().reads < 10);

    stage.world.lock().awaited.clear();
    sleep(REPAIR + MOMENT).await;
    assert_eq!(stage.take_writes(), [["moved", "newer"].map(host)]);
}
