//! Which names to order.

use fleetgate_shared::api::AcmeOrder;
use jiff::Timestamp;
use plan::certificate::Leaf;

/// The `wanted` names, unless they have failed in a way that would cost the host its certificate. `is_due` is whether
/// `leaf` is this server's, and is to be renewed.
pub(super) fn to_order(
    wanted: &[String],
    leaf: Option<&Leaf>,
    is_due: bool,
    state: &AcmeOrder,
    now: Timestamp,
) -> Vec<String> {
    let mut names = fall_back(wanted, leaf, &state.refused, now);
    // The limit on new certificates spares a renewal, but only one for exactly the same names.
    if let Some(leaf) = leaf.filter(|leaf| leaf.names.iter().all(|name| names.contains(name)))
        && state.limited
        && is_due
    {
        names.retain(|name| leaf.names.contains(name));
    }
    names
}

/// Drops names after a refusal, so that one bad custom host cannot leave the others without a certificate. If there is
/// no certificate or it is about to expire, this orders only the names that it covers. If those are refused too, it
/// orders the managed host alone.
fn fall_back(wanted: &[String], leaf: Option<&Leaf>, refused: &[String], now: Timestamp) -> Vec<String> {
    let is_urgent = leaf.is_none_or(|leaf| leaf.not_after.duration_since(now) < leaf.life() / 6);
    if refused.is_empty() || !is_urgent {
        return wanted.to_vec();
    }
    let certified = |name: &String| leaf.is_some_and(|leaf| leaf.names.contains(name));
    let is_blameless = !refused.iter().all(certified);
    let (host, custom) = wanted.split_at(wanted.len().min(1));
    host.iter().chain(custom.iter().filter(|name| is_blameless && certified(name))).cloned().collect()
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
        let ordered = |wanted, is_due, limited| {
            to_order(
                &names(wanted),
                Some(&leaf()),
                is_due,
                &AcmeOrder { limited, ..AcmeOrder::default() },
                day(61),
            )
        };
        assert_eq!(ordered("host new www", true, true), names("host www"));
        assert_eq!(ordered("host new www", false, true), names("host new www"));
        assert_eq!(ordered("host new www", true, false), names("host new www"));
        assert_eq!(
            ordered("host new", true, true),
            names("host new"),
            "a name without proof is never ordered"
        );
    }

    #[test]
    fn a_refused_name_costs_as_few_others_as_it_can() {
        let leaf = leaf();
        let ordered =
            |leaf, refused, today| fall_back(&names("host bad www"), leaf, &names(refused), day(today));
        assert_eq!(ordered(Some(&leaf), "", 89), names("host bad www"));
        assert_eq!(ordered(Some(&leaf), "host bad www", 61), names("host bad www"));
        assert_eq!(ordered(Some(&leaf), "host bad www", 80), names("host www"));
        assert_eq!(ordered(Some(&leaf), "host www", 80), names("host"));
        assert_eq!(ordered(None, "host bad www", 0), names("host"));
    }
}
