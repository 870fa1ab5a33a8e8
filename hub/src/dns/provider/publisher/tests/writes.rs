//! Writes that fail without a cause.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_passing_failure_of_every_write_blames_no_host() {
    let stage = Stage::default();
    stage.world.lock().throttles = true;
    (0..10).for_each(|number| stage.plan(&format!("h{number}"), 1, &[]));
    stage.start();
    sleep(REPAIR).await;
    assert!(stage.take_writes().iter().all(|write| write.len() >= 5));
    assert_eq!(stage.reason("h0"), Some("ProviderUnavailable"));

    stage.world.lock().throttles = false;
    sleep(REPAIR).await;
    assert_eq!((stage.take_writes().len(), stage.stored_hosts()), (1, 10));
}

#[tokio::test(start_paused = true)]
async fn one_bad_host_is_isolated_at_once_and_one_in_each_half_in_the_end() {
    for (last, wait, stored) in [("z", MOMENT, 3), ("z-odd", 3 * REPAIR, 2)] {
        let stage = Stage::default();
        ["a-odd", "b", "c", last].iter().for_each(|label| stage.plan(label, 1, &[]));
        stage.start();
        sleep(wait).await;
        assert_eq!((stage.stored_hosts(), stage.reason("a-odd")), (stored, Some("RecordRejected")));
    }
}
