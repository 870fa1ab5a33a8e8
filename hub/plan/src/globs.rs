//! Compares two globs over namespaces, since zones, policies and `--manage` speak of namespaces that do not exist yet.

use std::collections::BTreeSet;

/// Whether some name matches both.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    align(one.as_bytes(), other.as_bytes(), true)
}

/// Whether every name that matches `inner` matches `outer`. It says no for a few odd pairs, such as `?*` and `*a`.
pub(super) fn includes(outer: &str, inner: &str) -> bool {
    align(outer.as_bytes(), inner.as_bytes(), false)
}

/// Whether both can be read to their ends in step. The wildcards of `right` stand for characters of `left` only if
/// `is_mutual`.
fn align(left: &[u8], right: &[u8], is_mutual: bool) -> bool {
    let (mut open, mut seen) = (vec![(0, 0)], BTreeSet::new());
    while let Some((i, j)) = open.pop() {
        if i > left.len() || j > right.len() || !seen.insert((i, j)) {
            continue;
        }
        match (left.get(i), right.get(j)) {
            (None, None) => return true,
            (Some(b'*'), _) => open.extend([(i + 1, j), (i, j + 1)]),
            (_, Some(b'*')) if is_mutual => open.extend([(i + 1, j), (i, j + 1)]),
            (Some(&a), Some(&b)) if b != b'*' && (a == b || a == b'?' || (is_mutual && b == b'?')) => {
                open.push((i + 1, j + 1));
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_overlap_if_a_name_could_match_both() {
        for (one, other, overlaps, is_included) in [
            ("*", "shop-*", true, true),
            ("shop-*", "shop-eu", true, true),
            ("shop-*", "*-eu", true, false),
            ("shop-?", "shop-*", true, false),
            ("shop-a", "shop-?", true, false),
            ("shop-*", "blog-*", false, false),
            ("*-eu", "*-us", false, false),
            ("shop", "shop?", false, false),
        ] {
            assert_eq!([overlap(one, other), overlap(other, one)], [overlaps; 2], "{one} {other}");
            assert_eq!(includes(one, other), is_included, "{one} {other}");
        }
    }
}
