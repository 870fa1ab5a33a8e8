//! The hub's zones, each with the settings that apply to its hosts.

use std::sync::Arc;

use anyhow::{Context, ensure};
use jiff::SignedDuration;
use model::{
    api::{DnsProviderSpec, ManagedZoneSpec},
    host_naming::{Host, Zone, ZoneTerms},
    scope::Scope,
};

use crate::{
    HUB,
    issuer::{BUILTIN, Choice},
};

/// Code that works on a host is passed this value, and must not read these settings from anywhere else.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedZone {
    pub domain: Zone,
    /// The TTL of DNS answers, in seconds.
    pub ttl: u32,
    pub issuer: Choice,
    /// Whether an outside DNS provider publishes the zone.
    pub has_provider: bool,
    /// The default zone's is made from the flags, and names no Secret.
    pub provider: DnsProviderSpec,
    pub terms: ZoneTerms,
    pub wildcard: bool,
    /// It was deleted, and stays only until its hosts are released.
    pub is_retired: bool,
}

/// All zones at one moment.
#[derive(Debug, PartialEq)]
pub struct Zones {
    /// The hub's scope, with the zones in force.
    pub scope: Scope,
    pub default: Arc<ServedZone>,
    /// The ManagedZones, retired ones too.
    pub others: Vec<Arc<ServedZone>>,
}

impl Zones {
    pub fn new(mut scope: Scope, default: Arc<ServedZone>, others: impl Iterator<Item = ServedZone>) -> Self {
        let others = Vec::from_iter(others.filter(|zone| zone.domain != default.domain).map(Arc::new));
        scope.zones = others.iter().filter(|zone| !zone.is_retired).map(|zone| zone.terms.clone()).collect();
        Self { scope, default, others }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ServedZone>> {
        std::iter::once(&self.default).chain(&self.others)
    }

    /// The innermost zone in force that has the name, or else a retired one.
    pub fn of(&self, name: &str) -> Option<&Arc<ServedZone>> {
        let containing = self.all().filter(|zone| zone.domain.contains(name));
        containing.max_by_key(|zone| (!zone.is_retired, zone.domain.as_str().len()))
    }

    pub fn host(&self, name: &str) -> Option<Host> {
        self.of(name)?.domain.host(name)
    }
}

/// Parses a TTL: seconds, or a duration such as `1m`.
pub fn ttl(text: &str) -> anyhow::Result<u32> {
    let text = text.trim().to_ascii_lowercase();
    let seconds = text.parse().or_else(|_| text.parse::<SignedDuration>().map(|length| length.as_secs()));
    let seconds = seconds.ok().and_then(|seconds| u32::try_from(seconds).ok());
    seconds.filter(|seconds| *seconds <= 86_400).context("use a duration of at most a day, such as 60s")
}

impl ServedZone {
    /// A zone that is open to all, as that of `--zone` is.
    pub fn new(domain: Zone, ttl: u32, issuer: Choice, has_provider: bool) -> Self {
        let (terms, provider) = (ZoneTerms::open(domain.clone()), DnsProviderSpec::default());
        Self { domain, ttl, issuer, has_provider, provider, terms, wildcard: false, is_retired: false }
    }

    /// The error names the field and the remedy.
    pub fn of(spec: &ManagedZoneSpec, default_ttl: u32) -> anyhow::Result<Self> {
        let domain: Zone = spec.domain.parse().context("spec.domain")?;
        ensure!(
            domain.as_str().contains('.'),
            "spec.domain: use a domain of two labels or more, such as example.org"
        );
        let tidy = |items: &[String]| {
            Vec::from_iter(items.iter().map(|it| it.trim().to_ascii_lowercase()).filter(|it| !it.is_empty()))
        };
        let (namespaces, classes) = (tidy(&spec.namespaces), tidy(&spec.classes));
        let is_glob =
            |glob: &String| glob.bytes().all(|it| it.is_ascii_alphanumeric() || b"-*?".contains(&it));
        ensure!(
            namespaces.iter().all(is_glob) && namespaces.len() == spec.namespaces.len(),
            "spec.namespaces: each entry is one namespace's name, or a glob with * and ?"
        );
        ensure!(
            !spec.shared || !namespaces.is_empty(),
            "spec.namespaces: a shared zone needs it, or any namespace could take any free name"
        );
        let provider = spec.dns_provider.clone();
        Ok(Self {
            ttl: spec.ttl.as_deref().map_or(Ok(default_ttl), ttl).context("spec.ttl")?,
            issuer: spec.issuer.as_deref().unwrap_or(BUILTIN).parse().context("spec.issuer")?,
            has_provider: DnsProviderSpec { secret_name: None, ..provider.clone() }
                != DnsProviderSpec::default(),
            provider,
            terms: ZoneTerms { domain: domain.clone(), namespaces, classes, shared: spec.shared },
            wildcard: spec.wildcard,
            is_retired: false,
            domain,
        })
    }

    /// Whether the issuer can certify a custom host only once its ACME challenge is delegated to this zone.
    pub fn needs_delegation(&self) -> bool {
        self.issuer == Choice::Acme
    }

    /// The `issuerRef` for the Certificate of a host that `owner` owns. `None` if cert-manager issues it:
    /// cert-manager's Certificate uses up quota as soon as it exists, so only the issuing code creates that.
    pub fn issuer_ref(&self, owner: &str) -> Option<&'static str> {
        match self.issuer {
            Choice::Acme if owner != HUB => Some("acme"),
            Choice::CertManager(_) if owner != HUB => None,
            _ => Some(BUILTIN),
        }
    }
}
