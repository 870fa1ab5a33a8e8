//! Compares label selectors as `kubectl -l` takes them. The API server evaluates them; this only orders them.

use std::collections::BTreeSet;

#[derive(PartialEq)]
enum Test<'a> {
    In(BTreeSet<&'a str>),
    NotIn(BTreeSet<&'a str>),
    Exists,
    Absent,
}

/// Whether `wider` selects everything that `narrower` selects. In doubt, it does not.
pub fn includes(wider: &str, narrower: &str) -> bool {
    let known = requirements(narrower);
    requirements(wider)
        .iter()
        .all(|(key, test)| known.iter().any(|(known_key, known)| known_key == key && implies(known, test)))
}

fn implies(known: &Test<'_>, test: &Test<'_>) -> bool {
    match (known, test) {
        (Test::In(known), Test::In(allowed)) => known.is_subset(allowed),
        (Test::In(known), Test::NotIn(refused)) => known.is_disjoint(refused),
        (Test::NotIn(known), Test::NotIn(refused)) => known.is_superset(refused),
        (Test::In(_), Test::Exists) | (Test::Absent, Test::NotIn(_)) => true,
        _ => known == test,
    }
}

fn requirements(selector: &str) -> Vec<(&str, Test<'_>)> {
    let mut is_in_list = false;
    let parts = selector.split(move |letter: char| {
        is_in_list = letter == '(' || (is_in_list && letter != ')');
        letter == ',' && !is_in_list
    });
    // An empty part is a syntax error. It stays, as a requirement that nothing else implies.
    parts.filter(|_| !selector.trim().is_empty()).map(|part| requirement(part.trim())).collect()
}

/// Text that is no requirement becomes the key of one, so it is only included by the same text.
fn requirement(text: &str) -> (&str, Test<'_>) {
    if let Some((start, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values = list.split(',').map(str::trim).collect();
        return match start.trim().split_once(char::is_whitespace).map(|(key, word)| (key, word.trim())) {
            Some((key, "in")) => (key, Test::In(values)),
            Some((key, "notin")) => (key, Test::NotIn(values)),
            _ => (text, Test::Exists),
        };
    }
    if let Some((key, value)) = text.split_once("!=") {
        (key.trim(), Test::NotIn([value.trim()].into()))
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key.trim(), Test::In([value.trim()].into()))
    } else {
        text.strip_prefix('!').map_or((text, Test::Exists), |key| (key.trim(), Test::Absent))
    }
}
