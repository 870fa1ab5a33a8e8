//! When each of an order's challenges is published and validated. Some providers serve only one at a time.

use std::time::Duration;

use fleetgate_shared::api::AcmeOrder;
use jiff::Timestamp;
use plan::after;

use super::POLL;

/// Those of a host's challenges that are being served, and since when.
#[derive(Default)]
pub(super) struct Served {
    pub(super) values: Vec<String>,
    since: Timestamp,
}

impl Served {
    /// Notes what is served now, and returns from when the ACME server would see it.
    pub(super) fn visible_at(
        &mut self,
        values: Vec<String>,
        order: &AcmeOrder,
        propagation: Duration,
        now: Timestamp,
    ) -> Timestamp {
        if self.values != values {
            *self = Self { values, since: now };
        }
        if order.challenges.is_empty() {
            now
        } else if self.values.is_empty() {
            after(now, POLL)
        } else {
            after(self.since, propagation)
        }
    }
}

/// Adds a pending challenge to the order's status, so that DNS publishes it. Returns whether to ask for its validation
/// now.
pub(super) fn offer(order: &mut AcmeOrder, value: &String, served: &[String]) -> bool {
    if !order.challenges.contains(value) {
        order.challenges.push(value.clone());
        return false;
    }
    !order.posted.contains(value) && served.contains(value)
}

/// Drops the validated challenges while a pending one is not served, in case the provider holds only one at a time.
pub(super) fn make_room(order: &mut AcmeOrder, pending: &[String], served: &[String]) {
    if pending.iter().any(|value| !served.contains(value)) {
        order.challenges.retain(|value| pending.contains(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROPAGATION: usize = 60;
    const VALIDATION: usize = 5;

    /// Plays an order of three names at a provider that holds this many values. Returns the seconds that it took.
    fn play(capacity: usize) -> usize {
        let (mut order, mut served) = (AcmeOrder::default(), Served::default());
        let (mut pending, mut posts) =
            (["a", "b", "c"].map(String::from).to_vec(), Vec::<(String, usize)>::new());
        let mut history: Vec<Vec<String>> = Vec::new();
        for second in 0..1000_usize {
            let held = Vec::from_iter(order.challenges.iter().take(capacity).cloned());
            history.push(held.clone());
            for (value, _) in posts.iter().filter(|(_, at)| at + VALIDATION == second) {
                let lately = &history[second - VALIDATION - PROPAGATION..];
                assert!(lately.iter().all(|held| held.contains(value)), "the server may miss {value}");
                pending.retain(|it| it != value);
            }
            if pending.is_empty() {
                assert_eq!(posts.len(), 3);
                return second;
            }
            let now = Timestamp::from_second(second.try_into().unwrap()).unwrap();
            if served.visible_at(held, &order, Duration::from_secs(PROPAGATION as u64), now) > now {
                continue;
            }
            for value in &pending {
                if offer(&mut order, value, &served.values) {
                    order.posted.push(value.clone());
                    posts.push((value.clone(), second));
                }
            }
            make_room(&mut order, &pending, &served.values);
        }
        panic!("{pending:?} were never validated");
    }

    #[test]
    fn an_order_takes_one_turn_for_each_name_only_if_the_provider_holds_one_value() {
        let turn = 1 + PROPAGATION + VALIDATION;
        assert_eq!([3, 1].map(play), [turn, 3 * turn]);
    }
}
