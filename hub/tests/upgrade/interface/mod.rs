//! What the last release offered its users still works, or CHANGELOG.md names it. Every list is read
//! from that release's tree.

mod alerts;
mod annotations;
mod chart;
mod crds;
mod flags;
pub(crate) mod metrics;

use std::collections::BTreeSet;

use crate::release::NEW;

/// Something that no longer works as it did.
#[derive(Debug)]
struct Loss {
    /// What a user would search the changelog for.
    name: String,
    detail: String,
}

impl Loss {
    fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into() }
    }
}

/// What this release changes on purpose. The changelog mentions many more names, which must go on working.
const INTENDED: [(&str, &str); 2] = [("--eks-roles", "default"), ("issuer", "pattern")];

fn assert_in_changelog(losses: impl IntoIterator<Item = Loss>) {
    let has_step = |loss: &Loss| {
        println!("changed: {}: {}", loss.name, loss.detail);
        INTENDED.iter().any(|(name, what)| loss.name == *name && loss.detail.contains(what))
            && names(&NEW.read("CHANGELOG.md"), &loss.name)
    };
    let unnamed = losses.into_iter().filter(|loss| !has_step(loss));
    let unnamed: Vec<_> = unnamed.map(|loss| format!("{}: {}", loss.name, loss.detail)).collect();
    assert!(unnamed.is_empty(), "not in INTENDED, or with no step in CHANGELOG.md:\n{}", unnamed.join("\n"));
}

/// Whether a code span has the name as a word. In prose, `zone` would always be found.
fn names(changelog: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    changelog.split('`').skip(1).step_by(2).any(|code| {
        code.match_indices(name)
            .any(|(at, _)| !code[..at].ends_with(is_word) && !code[at + name.len()..].starts_with(is_word))
    })
}

/// The words of `text` that begin with `prefix`, and go on with letters, digits, hyphens and underscores.
fn words_with(prefix: &str, text: &str) -> BTreeSet<String> {
    let rests = text.split(prefix).skip(1);
    let tails =
        rests.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next());
    tails.filter(|tail| !tail.is_empty()).map(|tail| format!("{prefix}{tail}")).collect()
}

#[test]
fn the_changelog_names_something_only_as_a_whole_word_of_code() {
    let changelog = "Set `--eks-roles GLOBS` or `eks.roles`. The zone keeps `--dns-ttl-max`.";
    assert!(names(changelog, "--eks-roles") && names(changelog, "eks.roles"));
    assert!(!names(changelog, "zone") && !names(changelog, "--dns-ttl") && !names(changelog, "roles"));
}
