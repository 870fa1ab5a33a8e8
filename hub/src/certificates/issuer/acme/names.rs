//! Which names to order.

use fleetgate_shared::api::AcmeOrder;
use jiff::Timestamp;
use plan::certificate::{Leaf, SourceKey};

/// What is to become of the host's present certificate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    No,
    /// It is this server's, and its time has come or the server has recalled it.
    Renewal,
    /// The host has no key, or one that may no longer be used.
    Replacement,
}

/// The certificate of a key that is not usable. Its names can still be ordered as a renewal, but only for its owner.
pub(super) fn replaced<'a>(key: &'a SourceKey, owner: &str, issuer: &str) -> Option<&'a Leaf> {
    key.leaf.as_ref().filter(|_| key.owner == owner && key.issuer == issuer)
}

/// The `wanted` names, unless they have failed in a way that would cost the host its certificate.
pub(super) fn to_order(
    wanted: &[String],
    leaf: Option<&Leaf>,
    due: Due,
    state: &AcmeOrder,
    now: Timestamp,
) -> Vec<String> {
    let mut names = fall_back(wanted, leaf, due, &state.refused, now);
    // The limit on new certificates spares a renewal, but only one for exactly the same names.
    if let Some(leaf) = leaf.filter(|leaf| leaf.names.iter().all(|name| names.contains(name)))
        && state.limited
        && due != Due::No
    {
        names.retain(|name| leaf.names.contains(name));
    }
    names
}

/// Drops names after a refusal, so that one bad custom host cannot leave the others without a certificate. Once the
/// certificate is due, this orders only the names that it covers. If those are refused too and it is missing, unusable
/// or about to expire, this orders the managed host alone.
fn fall_back(
    wanted: &[String],
    leaf: Option<&Leaf>,
    due: Due,
    refused: &[String],
    now: Timestamp,
) -> Vec<String> {
    let is_urgent = due == Due::Replacement
        || leaf.is_none_or(|leaf| leaf.not_after.duration_since(now) < leaf.life() / 6);
    if refused.is_empty() || (!is_urgent && due == Due::No) {
        return wanted.to_vec();
    }
    let certified = |name: &String| leaf.is_some_and(|leaf| leaf.names.contains(name));
    let keeps_certified = !is_urgent || !refused.iter().all(certified);
    let (host, custom) = wanted.split_at(wanted.len().min(1));
    host.iter().chain(custom.iter().filter(|name| keeps_certified && certified(name))).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 86_400).unwrap()
    }

    fn leaf() -> Leaf {
        Leaf {
            names: names("host www"),
            not_before: day(0),
            not_after: day(90),
            jitter: 0,
            serial: String::new(),
        }
    }

    #[test]
    fn a_certificate_that_is_due_is_renewed_as_it_is_while_new_names_are_rate_limited() {
        let ordered = |wanted, due, limited| {
            to_order(
                &names(wanted),
                Some(&leaf()),
                due,
                &AcmeOrder { limited, ..AcmeOrder::default() },
                day(61),
            )
        };
        assert_eq!(ordered("host new www", Due::Renewal, true), names("host www"));
        assert_eq!(ordered("host new www", Due::Replacement, true), names("host www"));
        assert_eq!(ordered("host new www", Due::No, true), names("host new www"));
        assert_eq!(ordered("host new www", Due::Renewal, false), names("host new www"));
        assert_eq!(
            ordered("host new", Due::Renewal, true),
            names("host new"),
            "a name without proof is never ordered"
        );
    }

    #[test]
    fn a_refused_name_costs_as_few_others_as_it_can() {
        let leaf = leaf();
        let ordered = |leaf, refused, today| {
            fall_back(&names("host bad www"), leaf, Due::No, &names(refused), day(today))
        };
        assert_eq!(ordered(Some(&leaf), "", 89), names("host bad www"));
        assert_eq!(ordered(Some(&leaf), "host bad www", 61), names("host bad www"));
        assert_eq!(ordered(Some(&leaf), "host bad www", 80), names("host www"));
        assert_eq!(ordered(Some(&leaf), "host www", 80), names("host"));
        assert_eq!(ordered(None, "host bad www", 0), names("host"));
    }

    #[test]
    fn a_certificate_that_is_due_early_does_not_wait_for_a_refused_name() {
        let ordered =
            |due, refused| fall_back(&names("host bad www"), Some(&leaf()), due, &names(refused), day(5));
        for due in [Due::Renewal, Due::Replacement] {
            assert_eq!(ordered(due, "host bad www"), names("host www"));
        }
        assert_eq!(ordered(Due::Renewal, "host www"), names("host www"), "www still has a valid certificate");
        assert_eq!(ordered(Due::Replacement, "host www"), names("host"));
    }
}
