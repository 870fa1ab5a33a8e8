//! The annotations by which a team steers its own host: weight, standby and TTL.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{Refusal, RouteKind, traffic::items};
use crate::{
    annotation::{STANDBY, TTL, WEIGHT},
    steering::{FULL_WEIGHT, Steering, TTL_SECONDS},
};

const MAX_CLUSTERS: usize = 1000;
const MAX_NAME: usize = 253;

/// An annotation's value, which is the same everywhere or is given for clusters by name.
enum PerCluster<T> {
    Everywhere(T),
    Named(BTreeMap<String, T>),
}

impl<T: Copy> PerCluster<T> {
    fn in_cluster(&self, cluster: &str) -> Option<T> {
        match self {
            Self::Everywhere(value) => Some(*value),
            Self::Named(values) => values.get(cluster).copied(),
        }
    }

    fn into_names(self) -> Vec<String> {
        if let Self::Named(values) = self { values.into_keys().collect() } else { Vec::new() }
    }
}

pub(crate) fn check(route: &impl RouteKind) -> Result<(), Refusal> {
    weight(route)?;
    standby(route)?;
    ttl(route).map(drop)
}

/// What the route asks for in this cluster. A bad value that got past the webhook does not undo the good ones.
pub(crate) fn of(route: &impl RouteKind, cluster: &str) -> Steering {
    Steering {
        weight: weight(route).ok().and_then(|it| it.in_cluster(cluster)).filter(|it| *it != FULL_WEIGHT),
        standby: standby(route).ok().and_then(|it| it.in_cluster(cluster)).unwrap_or(false),
        ttl: ttl(route).ok().flatten(),
    }
}

/// Each cluster that the route's annotations name, with the annotation.
pub fn named_clusters(route: &impl RouteKind) -> BTreeSet<(&'static str, String)> {
    let weights = weight(route).into_iter().flat_map(PerCluster::into_names).map(|name| (WEIGHT, name));
    let standbys = standby(route).into_iter().flat_map(PerCluster::into_names).map(|name| (STANDBY, name));
    weights.chain(standbys).collect()
}

fn weight(route: &impl RouteKind) -> Result<PerCluster<u32>, Refusal> {
    let percent = |text: &str| text.trim().parse().ok().filter(|percent| *percent <= FULL_WEIGHT);
    if let Some(everywhere) = route.annotation(WEIGHT).map_or(Some(FULL_WEIGHT), percent) {
        return Ok(PerCluster::Everywhere(everywhere));
    }
    let remedy = "use a whole number from 0 to 100, or one for each cluster, as in east=90,west=10";
    named(route, WEIGHT, remedy, |item| {
        let (cluster, value) = item.split_once('=')?;
        Some((cluster, percent(value)?))
    })
}

fn standby(route: &impl RouteKind) -> Result<PerCluster<bool>, Refusal> {
    let switch = |text: &str| text.trim().to_ascii_lowercase().parse().ok();
    if let Some(everywhere) = route.annotation(STANDBY).map_or(Some(false), switch) {
        return Ok(PerCluster::Everywhere(everywhere));
    }
    named(route, STANDBY, "use \"true\", \"false\", or names of clusters with commas", |name| {
        let is_switch =
            ["yes", "no", "on", "off", "1", "0"].iter().any(|word| name.eq_ignore_ascii_case(word));
        (!is_switch).then_some((name, true))
    })
}

fn named<T: PartialEq + Copy>(
    route: &impl RouteKind,
    key: &'static str,
    remedy: &str,
    entry: impl Fn(&str) -> Option<(&str, T)>,
) -> Result<PerCluster<T>, Refusal> {
    let refuse = |remedy: &str| Refusal::annotation(route, key, remedy);
    let mut values = BTreeMap::new();
    for item in items(route, key) {
        let (name, value) = entry(item).ok_or_else(|| refuse(remedy))?;
        let name = name.trim().to_ascii_lowercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if !is_plain || !(1..=MAX_NAME).contains(&name.len()) {
            return Err(refuse(remedy));
        }
        if values.insert(name, value).is_some_and(|former| former != value) {
            return Err(refuse("give each cluster one value"));
        }
        if values.len() > MAX_CLUSTERS {
            return Err(refuse(&format!("name at most {MAX_CLUSTERS} clusters")));
        }
    }
    if values.is_empty() { Err(refuse(remedy)) } else { Ok(PerCluster::Named(values)) }
}

fn ttl(route: &impl RouteKind) -> Result<Option<u32>, Refusal> {
    let Some(text) = route.typed(TTL) else {
        return Ok(None);
    };
    let seconds = text.parse().ok().or_else(|| {
        let length = text.parse::<SignedDuration>().ok().filter(|length| length.subsec_nanos() == 0)?;
        length.as_secs().try_into().ok()
    });
    let seconds = seconds.filter(|seconds| TTL_SECONDS.contains(seconds));
    seconds
        .map(Some)
        .ok_or_else(|| Refusal::annotation(route, TTL, "use whole seconds from 1s to 5m, such as 30s"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ingress::Ingress;

    fn in_east(key: &str, value: &str) -> Steering {
        let ingress: Ingress =
            serde_json::from_value(json!({"metadata": {"annotations": {key: value}}})).unwrap();
        assert_eq!(check(&ingress), Ok(()), "{value}");
        of(&ingress, "east")
    }

    #[test]
    fn a_copy_reads_only_its_own_clusters_entry_however_it_is_typed() {
        for value in ["10", " 10\r\n", "east=10", "west=90, East = 10,", "west=90\r\n\r\neast=10\r\n"] {
            assert_eq!(in_east(WEIGHT, value).percent(), 10, "{value}");
        }
        assert_eq!(in_east(WEIGHT, "west=0,east-2=0").percent(), 100);
        let standbys = ["True", "west, EAST", "false", "west"].map(|value| in_east(STANDBY, value).standby);
        assert_eq!(standbys, [true, true, false, false]);
        for value in ["90", "90s", " 1M30S ", "1m 30s"] {
            assert_eq!(in_east(TTL, value).ttl, Some(90), "{value}");
        }
    }
}
