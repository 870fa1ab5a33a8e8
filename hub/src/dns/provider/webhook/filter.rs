//! The names that a provider says it manages.

use fleetgate_shared::host_naming::Zone;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// The default takes every name.
#[derive(Default)]
pub struct Filter {
    include: Vec<String>,
    exclude: Vec<String>,
    regex_include: Option<Regex>,
    regex_exclude: Option<Regex>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    include: Option<Vec<String>>,
    exclude: Option<Vec<String>>,
    regex_include: Option<String>,
    regex_exclude: Option<String>,
}

impl Filter {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let written = serde_json::from_slice::<Option<Written>>(bytes).ok()?.unwrap_or_default();
        let domains = |listed: Option<Vec<String>>| {
            let tidy =
                listed.into_iter().flatten().map(|it| it.trim().trim_end_matches('.').to_ascii_lowercase());
            tidy.filter(|domain| !domain.is_empty()).collect()
        };
        let compile = |pattern: Option<String>| {
            let pattern = pattern.filter(|pattern| !pattern.is_empty());
            pattern.map(|it| RegexBuilder::new(&it).size_limit(MAX_COMPILED_BYTES).build()).transpose().ok()
        };
        Some(Self {
            include: domains(written.include),
            exclude: domains(written.exclude),
            regex_include: compile(written.regex_include)?,
            regex_exclude: compile(written.regex_exclude)?,
        })
    }

    /// Whether its lists show that it takes no name of the zone. Expressions cannot be judged so.
    pub(super) fn leaves_out_all_of(&self, zone: &Zone) -> bool {
        let has_expression = self.regex_include.is_some() || self.regex_exclude.is_some();
        let has_part = self.include.iter().any(|domain| zone.contains(domain.trim_start_matches('.')));
        !has_expression && !has_part && !self.takes(&format!("*.{zone}")) && !self.takes(zone.as_str())
    }

    /// As in external-dns, expressions take the place of the lists, and a domain with a leading dot covers only the
    /// names under it.
    pub fn takes(&self, name: &str) -> bool {
        if self.regex_include.is_some() || self.regex_exclude.is_some() {
            return self.regex_include.as_ref().is_none_or(|regex| regex.is_match(name))
                && !self.regex_exclude.as_ref().is_some_and(|regex| regex.is_match(name));
        }
        let covers = |domain: &String| {
            name.strip_suffix(domain.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.') || domain.starts_with('.'))
        };
        (self.include.is_empty() || self.include.iter().any(covers)) && !self.exclude.iter().any(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_takes_the_names_that_external_dns_would() {
        for (filter, taken) in [
            ("null", [true, true, true]),
            (r#"{"include": null, "regexInclude": ""}"#, [true, true, true]),
            (r#"{"include": ["Zone.test."]}"#, [true, true, false]),
            (r#"{"include": [".zone.test"]}"#, [false, true, false]),
            (r#"{"include": ["test"], "exclude": ["shop.zone.test"]}"#, [true, false, true]),
            (r#"{"regexInclude": "zone\\.test$", "regexExclude": "^shop"}"#, [true, false, true]),
        ] {
            let parsed = Filter::parse(filter.as_bytes()).unwrap();
            assert_eq!(
                ["zone.test", "shop.zone.test", "ozone.test"].map(|it| parsed.takes(it)),
                taken,
                "{filter}"
            );
        }
        assert!(Filter::parse(br#"{"regexInclude": "("}"#).is_none());
    }

    #[test]
    fn a_filter_that_takes_some_name_of_a_zone_does_not_leave_it_out() {
        for (filter, is_left_out) in [
            (r#"{"include": ["other.test"]}"#, true),
            (r#"{"exclude": ["zone.test"]}"#, true),
            (r#"{"include": ["eu.zone.test"]}"#, false),
            (r#"{"include": [".test"]}"#, false),
            (r#"{"regexInclude": "^shop"}"#, false),
        ] {
            let parsed = Filter::parse(filter.as_bytes()).unwrap();
            assert_eq!(parsed.leaves_out_all_of(&"zone.test".parse().unwrap()), is_left_out, "{filter}");
        }
    }
}
