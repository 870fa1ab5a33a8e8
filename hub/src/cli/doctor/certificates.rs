//! The CA, the webhook's certificate, the issuer, and the hosts' certificates.

use fleetgate_shared::{api::DNSRecord, ownership::Component};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use plan::{issuer::Choice, quota::Ledger, reasons::NOT_ISSUED, record::READY};

use super::Check;
use crate::{
    certificates::{
        authority::{Authority, chain, stage::Stage},
        issuer::{cert_manager, usage},
    },
    cli::{Hub, ca::Summary, output::some_of},
    status::{CertificateState, CertificateSummary, HostState, relative},
    store::{
        former::{FAILURE_ANNOTATION, HOST_ANNOTATION},
        identity::CA_SECRET,
        profile::Profile,
    },
};

/// The check fails if the CA expires within this time. A rotation should have started long before.
const CA_MARGIN: SignedDuration = SignedDuration::from_hours(30 * 24);
const LEADER_FIX: &str = "The leader renews it by itself; read its log.";

pub(super) async fn check(hub: &Hub, profile: &Profile) -> anyhow::Result<Vec<Check>> {
    let (now, records) = (Timestamp::now(), hub.list::<DNSRecord>().await?);
    let zones = hub.zones(profile).await?;
    let mut certificates = hub.certificates(&zones).await?;
    let unused = records.iter().filter(|record| HostState::of(record) == HostState::Unused);
    unused.for_each(|record| drop(certificates.remove(&record.name_any())));

    let unissued = records.iter().filter_map(|record| {
        let ready = record.condition(READY)?;
        let is_stuck = now.duration_since(ready.last_transition_time.0) > SignedDuration::from_mins(10)
            || ready.message.contains("cannot be issued");
        (ready.reason == NOT_ISSUED && is_stuck).then(|| (record.name_any(), ready.message.clone()))
    });
    let failing = certificates.iter().filter_map(|(host, it)| Some((host.clone(), it.failure.clone()?)));
    let failures = Vec::from_iter(failing.chain(unissued));
    let mut issuers: Vec<&Choice> = Vec::new();
    for zone in zones.all() {
        if !issuers.contains(&&zone.issuer) {
            issuers.push(&zone.issuer);
        }
    }
    let mut checks = vec![ca(hub, now).await?, webhook(hub, now).await?];
    for &issuer in &issuers {
        let failure = failures.iter().find(|(host, _)| zones.of(host).issuer == *issuer);
        let failure = failure.map(|(host, cause)| format!("{host}: {cause}"));
        checks.push(match unready_issuer(hub, issuer).await?.or(failure) {
            Some(cause) => Check::failed(
                "Issuer",
                cause,
                format!("Put the issuer {issuer} right. Working certificates stay in place meanwhile."),
            ),
            None => Check::ok("Issuer", format!("{issuer} has refused no host")),
        });
    }

    let in_state = |state: CertificateState| -> Vec<String> {
        certificates.iter().filter(|(_, it)| it.state == state).map(|(host, _)| host.clone()).collect()
    };
    let [expired, early, overdue] =
        [CertificateState::Expired, CertificateState::Early, CertificateState::Overdue].map(in_state);
    let fix = "`fleetgate explain HOST` says why it is not renewed.";
    let hosts = match certificates.values().filter_map(|it| it.not_after).min() {
        _ if !expired.is_empty() => {
            Check::failed("Host certificates", format!("expired: {}", some_of(&expired)), fix)
        }
        _ if !early.is_empty() => Check::failed(
            "Host certificates",
            format!("not valid yet: {}", some_of(&early)),
            "Check the clocks of the hub and the issuer.",
        ),
        _ if !overdue.is_empty() => {
            Check::warning("Host certificates", format!("renewal is overdue: {}", some_of(&overdue)), fix)
        }
        Some(first) => Check::ok("Host certificates", format!("the first expires {}", relative(first, now))),
        None => Check::ok("Host certificates", "there are none yet"),
    };
    checks.push(hosts);
    let uses_acme = issuers.contains(&&Choice::Acme);
    checks.extend(revocation(hub, uses_acme).await?);
    let ledger = hub.get::<ConfigMap>(&hub.hub_cluster.name(usage::CONFIG_MAP)).await?;
    let ledger = ledger.as_ref().map(usage::read).unwrap_or_default();
    if uses_acme || !ledger.used(now).is_empty() {
        checks.push(weekly_limit(&ledger, now));
    }
    Ok(checks)
}

fn weekly_limit(ledger: &Ledger, now: Timestamp) -> Check {
    const NAME: &str = "ACME limit";
    let used = ledger.used(now);
    let Some((_, most)) = used.first() else {
        return Check::ok(NAME, "no new certificates in the last 7 days");
    };
    let limit = if ledger.limit > 0 { format!(" of {}", ledger.limit) } else { String::new() };
    let domains: Vec<String> =
        used.iter().map(|(domain, count)| format!("{count}{limit} for {domain}")).collect();
    let detail = format!("new certificates in the last 7 days: {}", some_of(&domains));
    if ledger.is_near_limit(*most) {
        let fix = "At the limit new hosts wait, while renewals go on. Reuse host names, or ask the CA for a higher \
                   limit and set --acme-weekly-limit to it.";
        Check::warning(NAME, detail, fix)
    } else {
        Check::ok(NAME, detail)
    }
}

/// `None` for a hub that has nothing to do with ACME.
async fn revocation(hub: &Hub, uses_acme: bool) -> anyhow::Result<Option<Check>> {
    const NAME: &str = "Revocation";
    let formers = hub.secrets(Component::Former).await?;
    let failing = formers.iter().map(ResourceExt::annotations).filter_map(|annotations| {
        Some((annotations.get(HOST_ANNOTATION)?.clone(), annotations.get(FAILURE_ANNOTATION)?))
    });
    let (hosts, causes): (Vec<_>, Vec<_>) = failing.unzip();
    Ok(match causes.first() {
        Some(cause) => Some(Check::failed(
            NAME,
            format!("a former certificate is still valid for {}: {cause}", some_of(&hosts)),
            format!(
                "Put that right; the hub keeps trying. Or revoke it at the CA, and delete its Secret {}.",
                hub.hub_cluster.name("former-<digest>")
            ),
        )),
        None => (uses_acme || !formers.is_empty()).then(|| Check::ok(NAME, "none has failed")),
    })
}

async fn ca(hub: &Hub, now: Timestamp) -> anyhow::Result<Check> {
    let authority = match Authority::read(&hub.hub_cluster, hub.get(&hub.hub_cluster.name(CA_SECRET)).await?)
    {
        Ok(authority) => authority,
        Err(cause) => {
            return Ok(Check::failed(
                "CA",
                cause,
                "Restore that Secret. The hub never makes a second CA by itself.",
            ));
        }
    };
    let Summary { expires, detail, to_do, .. } = Summary::read(hub, &authority).await?;
    let rotate = format!("{} ca rotate{}", hub.command(), authority.rotate_flags());
    if let Err(cause) = chain::check_usage(&authority.signer.certificate)
        && !authority.has_exposed_key()
    {
        return Ok(Check::failed(
            "CA",
            cause.to_string(),
            format!("Clients refuse its certificates. Run `{rotate}`."),
        ));
    }
    let is_urgent = authority.has_exposed_key() || expires.duration_since(now) < CA_MARGIN;
    Ok(match to_do {
        Some(fix) if is_urgent => Check::failed("CA", detail, fix),
        Some(fix) => Check::warning("CA", detail, fix),
        None if is_urgent && authority.stage(now) == Stage::Switching => {
            Check::failed("CA", detail, "Wait for the switch, and check again.")
        }
        None if is_urgent => {
            Check::failed("CA", detail, format!("Run `{rotate}`, for a CA that lasts longer."))
        }
        None => Check::ok("CA", detail),
    })
}

async fn webhook(hub: &Hub, now: Timestamp) -> anyhow::Result<Check> {
    const NAME: &str = "Webhook's certificate";
    let leaf = hub.serving_certificate().await?;
    let summary = CertificateSummary::of_leaf(leaf.as_ref(), now);
    Ok(match summary.state {
        CertificateState::Valid => Check::ok(NAME, summary.expiry(now)),
        CertificateState::Overdue => Check::warning(NAME, summary.expiry(now), LEADER_FIX),
        CertificateState::Missing => Check::failed(
            NAME,
            summary.expiry(now),
            "Give the hub a URL: an Ingress annotated mctc-component: webhook, or --webhook-url.",
        ),
        CertificateState::Early => {
            Check::failed(NAME, summary.expiry(now), "Check the hub's clock, and yours.")
        }
        CertificateState::Expired => Check::failed(NAME, summary.expiry(now), LEADER_FIX),
    })
}

/// cert-manager's own issuers can be checked before any host needs them.
async fn unready_issuer(hub: &Hub, choice: &Choice) -> anyhow::Result<Option<String>> {
    let named = match choice {
        Choice::CertManager(named) if !named.is_external() => named,
        _ => return Ok(None),
    };
    let issuer = match cert_manager::api(&hub.hub_cluster, &named.kind).get(&named.name).await {
        Err(error) if fleetgate_shared::kubernetes::client::is_missing(&error) => {
            return Ok(Some(format!("{choice} does not exist, or cert-manager is not installed")));
        }
        found => hub.explained(found)?,
    };
    let ready =
        issuer.data["status"]["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == READY);
    Ok(match ready {
        Some(ready) if ready["status"] == "True" => None,
        _ => Some(format!(
            "{choice} is not ready. {}",
            ready.and_then(|it| it["message"].as_str()).unwrap_or_default()
        )),
    })
}
