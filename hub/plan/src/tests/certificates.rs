//! When a Certificate says that it is renewed.

use super::*;
use crate::certificate::{BACKDATE, Leaf, life, readiness, updated};

const DAY: i64 = 86_400;

#[test]
fn renewal_is_due_around_two_thirds_of_ninety_days_and_not_for_all_hosts_at_once() {
    let stored = Certificate::new("shop.apps.test", Default::default());
    let not_after = at(0) + life(&stored);
    assert_eq!(not_after, at(90 * DAY));

    let days = [0, 128, 255].map(|jitter| {
        let leaf = Leaf {
            names: Vec::new(),
            not_before: at(0) - BACKDATE,
            not_after,
            jitter,
            serial: String::new(),
        };
        let status = updated(&stored, Some(&leaf), &readiness(Some(&leaf), None, at(0)), at(0)).status;
        status.unwrap().renewal_time.unwrap().0.as_second() / DAY
    });

    assert_eq!(days, [61, 59, 58]);
}
