//! When to renew a certificate for which its ACME server suggests a window (RFC 9773), and when to ask again.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use model::api::RenewalInfo;

use crate::{after, certificate::Leaf};

/// The share of its lifetime that a certificate has left at the latest renewal. At a quarter it counts as overdue.
const LEAST_LEFT: f64 = 0.27;
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// `info` may be about an earlier certificate.
pub fn due(leaf: &Leaf, info: Option<&RenewalInfo>) -> Timestamp {
    info.filter(|info| info.serial == leaf.serial).map_or_else(|| leaf.renewal(), |info| info.renew_at.0)
}

/// What to store for the server's answer. It equals `stored` while the answer stays the same. `None` if the window is
/// empty, which the RFC counts as no answer.
pub fn follow(
    leaf: &Leaf,
    stored: Option<&RenewalInfo>,
    window: Range<Timestamp>,
    explanation: Option<String>,
    now: Timestamp,
) -> Option<RenewalInfo> {
    if window.is_empty() {
        return None;
    }
    let (window_start, window_end) = (whole(window.start), whole(window.end));
    let stored = stored.filter(|stored| stored.serial == leaf.serial);
    if let Some(same) = stored.filter(|it| it.window_start == window_start && it.window_end == window_end) {
        return Some(RenewalInfo { explanation, ..same.clone() });
    }
    let (life, chosen) = (leaf.life().unsigned_abs(), choose(leaf, &window_start, &window_end));
    // A server that finds every new certificate due at once must not be sent orders in a loop, even if its window moves
    // with the clock. A hold that has begun stays, since a certificate may be backdated by more than its length.
    let hold = LONGEST_HOLD.min(life / 30);
    let earliest = match stored {
        None => after(now, hold),
        Some(held) if held.renew_at.0 > choose(leaf, &held.window_start, &held.window_end) => held.renew_at.0,
        Some(_) => after(leaf.not_after.checked_sub(life).ok()?, hold),
    };
    let latest = leaf.not_after.checked_sub(life.mul_f64(LEAST_LEFT)).ok()?;
    let renew_at = whole(chosen.max(earliest).min(latest));
    Some(RenewalInfo { serial: leaf.serial.clone(), window_start, window_end, renew_at, explanation })
}

fn choose(leaf: &Leaf, start: &Time, end: &Time) -> Timestamp {
    let width = end.0.duration_since(start.0).unsigned_abs();
    after(start.0, width.mul_f64(f64::from(leaf.jitter) / 256.0))
}

/// How long to wait before the next question, if the server has `asked` for that long.
pub fn pause(leaf: &Leaf, asked: Duration) -> Duration {
    asked.clamp(SHORTEST_PAUSE.min(leaf.life().unsigned_abs() / 60), LONGEST_PAUSE)
}

/// Stored times have whole seconds.
fn whole(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certificate::BACKDATE;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    fn leaf(serial: &str, jitter: u8) -> Leaf {
        let (not_before, not_after) = (hour(0) - BACKDATE, hour(1000));
        Leaf { names: Vec::new(), not_before, not_after, jitter, serial: serial.into() }
    }

    fn first(leaf: &Leaf, start: i64, end: i64) -> Option<RenewalInfo> {
        follow(leaf, None, hour(start)..hour(end), None, hour(10))
    }

    #[test]
    fn hosts_spread_over_the_window_which_may_be_later_than_two_thirds_but_never_overdue() {
        let chosen = |jitter, start, end| first(&leaf("01", jitter), start, end).unwrap().renew_at.0;
        assert_eq!([0, 128].map(|jitter| chosen(jitter, 100, 200)), [hour(100), hour(150)]);
        assert_eq!([chosen(0, 700, 710), chosen(0, 2000, 2010)], [hour(700), hour(730)]);
        assert_eq!([first(&leaf("01", 0), 200, 100), first(&leaf("01", 0), 200, 200)], [None, None]);
    }

    #[test]
    fn a_window_in_the_past_means_now_unless_it_is_the_certificates_first() {
        let (leaf, past) = (leaf("01", 0), hour(1)..hour(2));
        let held = first(&leaf, 1, 2).unwrap();
        assert_eq!(due(&leaf, Some(&held)), hour(11));
        assert_eq!(follow(&leaf, Some(&held), past.clone(), None, hour(12)), Some(held));

        let moved = follow(&leaf, first(&leaf, 600, 700).as_ref(), past, None, hour(12));
        assert_eq!(due(&leaf, moved.as_ref()), hour(1));
    }

    #[test]
    fn the_window_of_a_replaced_certificate_does_not_count() {
        let next = leaf("02", 0);
        assert_eq!(due(&next, first(&leaf("01", 0), 1, 2).as_ref()), next.renewal());
    }

    #[test]
    fn the_server_sets_the_pause_between_a_minute_and_a_day() {
        let pause = |seconds| pause(&leaf("01", 0), Duration::from_secs(seconds)).as_secs();
        assert_eq!([0, 21_600, u64::MAX].map(pause), [60, 21_600, 86_400]);
    }

    #[test]
    fn a_window_that_moves_with_the_clock_does_not_shorten_the_hold() {
        let leaf = leaf("01", 0);
        let mut info = first(&leaf, 8, 9);
        for seconds in [60, 120] {
            let later = |time| after(hour(time), Duration::from_secs(seconds));
            info = follow(&leaf, info.as_ref(), later(8)..later(9), None, later(10));
            assert_eq!(due(&leaf, info.as_ref()), hour(11));
        }
        let recalled = follow(&leaf, first(&leaf, 600, 700).as_ref(), hour(-2)..hour(-1), None, hour(0));
        assert_eq!(due(&leaf, recalled.as_ref()), hour(1));
    }
}
