//! Which issuer the operator chose.

use std::{fmt, str::FromStr};

use anyhow::Context;
use serde::{Deserialize, Serialize};

pub const BUILTIN: &str = "builtin";
pub const CERT_MANAGER_GROUP: &str = "cert-manager.io";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Choice {
    Builtin,
    Acme,
    CertManager(CertManagerIssuer),
}

/// A cert-manager Certificate's `issuerRef`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CertManagerIssuer {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl CertManagerIssuer {
    /// Whether a controller other than cert-manager's own serves it.
    pub fn is_external(&self) -> bool {
        self.group != CERT_MANAGER_GROUP
    }
}

impl fmt::Display for CertManagerIssuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, kind, name } = self;
        if self.is_external() { write!(f, "{kind}.{group}/{name}") } else { write!(f, "{kind}/{name}") }
    }
}

impl Choice {
    pub fn is_cert_manager(&self) -> bool {
        matches!(self, Self::CertManager(_))
    }
}

impl From<Choice> for String {
    fn from(choice: Choice) -> Self {
        choice.to_string()
    }
}

impl TryFrom<String> for Choice {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin => f.write_str("builtin"),
            Self::Acme => f.write_str("acme"),
            Self::CertManager(issuer) => issuer.fmt(f),
        }
    }
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "builtin" => Self::Builtin,
            "acme" => Self::Acme,
            _ => Self::CertManager(cert_manager_issuer(text.trim()).context(
                "use builtin, acme, Issuer/NAME or ClusterIssuer/NAME, or KIND.GROUP/NAME for an external issuer",
            )?),
        })
    }
}

fn cert_manager_issuer(text: &str) -> Option<CertManagerIssuer> {
    let (kind, name) = text.split_once('/')?;
    let (kind, group) = kind.split_once('.').unwrap_or((kind, CERT_MANAGER_GROUP));
    let (group, name) = (group.to_ascii_lowercase(), name.to_ascii_lowercase());
    let kind = if group == CERT_MANAGER_GROUP {
        ["Issuer", "ClusterIssuer"].into_iter().find(|own| own.eq_ignore_ascii_case(kind))?
    } else {
        // An external issuer compares the kind exactly, and silently ignores a request for any other.
        let is_kind = kind.starts_with(|first: char| first.is_ascii_uppercase())
            && kind.chars().all(|letter| letter.is_ascii_alphanumeric());
        (is_kind && group.contains('.')).then_some(kind)?
    };
    let is_valid = group.split('.').chain(name.split('.')).all(model::host_naming::is_label);
    is_valid.then(|| CertManagerIssuer { group, kind: kind.into(), name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_external_issuer_has_a_group_and_keeps_the_case_of_its_kind() {
        let read = |text: &str| text.parse::<Choice>().map(|choice| choice.to_string());
        for (text, expected) in [
            (" clusterissuer/Corp", "ClusterIssuer/corp"),
            ("Issuer.cert-manager.io/corp", "Issuer/corp"),
            ("AWSPCAIssuer.awspca.cert-manager.io/corp", "AWSPCAIssuer.awspca.cert-manager.io/corp"),
        ] {
            assert_eq!(read(text).unwrap(), expected);
        }
        for text in
            ["StepIssuer/a", "stepissuer.step.test/a", "Step.step/a", "Step.a..b/a", "Issuer/", "vault"]
        {
            assert!(read(text).unwrap_err().to_string().contains("KIND.GROUP/NAME"), "{text}");
        }
    }
}
