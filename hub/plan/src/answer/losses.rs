//! Which of a host's weights and nearest clusters some server of the zone cannot follow.

use model::api::{DNSRecord, Finding};

use super::{
    Answer,
    locations::{MAX_LOCATIONS, MAX_RECORDS, UNKNOWN_COUNTRIES},
    nearest::serves,
};
use crate::{Plan, reasons::MAX_NAMED};

pub const STEERING_APPLIED: &str = "SteeringApplied";
pub const NO_GEO_DATABASE: &str = "NoGeoDatabase";

/// What an outside DNS provider's records can express.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    Plain,
    Weighted,
    /// Route 53's geolocation, with weights.
    Located,
}

/// What the hub's replicas, or a name server, run with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Abilities {
    pub lacks_geo_database: bool,
    pub allows_transfers: bool,
}

/// Every server that answers for the zone.
#[derive(Clone, Debug, Default)]
pub struct Servers {
    pub provider: Option<Routing>,
    pub hub: Abilities,
    pub name_servers: Vec<(String, Abilities)>,
}

/// The condition `SteeringApplied`. `None` unless something is lost.
pub fn finding(plan: &Plan, servers: &Servers) -> Option<Finding> {
    let answer = &plan.answer;
    let losses = [
        ("BadClients", bad_clients(plan)),
        (NO_GEO_DATABASE, without_database(answer, servers)),
        ("LostAtProvider", servers.provider.and_then(|routing| at_provider(answer, routing))),
        ("LostAtSecondaries", at_secondaries(answer, servers)),
    ];
    let (reason, _) = losses.iter().find(|(_, loss)| loss.is_some())?;
    let sentences = Vec::from_iter(losses.iter().filter_map(|(_, loss)| loss.as_deref()));
    Some(Finding::no(reason, sentences.join(" ")))
}

/// Whether the record's condition says that some server gives every client all published clusters, despite weights.
pub(crate) fn loses_weights(record: &DNSRecord) -> bool {
    let condition = record.condition(STEERING_APPLIED);
    condition.is_some_and(|it| it.message.contains("regardless of the weights"))
}

fn bad_clients(plan: &Plan) -> Option<String> {
    plan.candidates.as_ref()?.clusters.iter().find_map(|(cluster, candidate)| {
        Some(format!("{cluster}: {}.", candidate.clients.as_ref()?.mistake()?))
    })
}

fn without_database(answer: &Answer, servers: &Servers) -> Option<String> {
    answer.clients().find(|clients| clients.has_regions())?;
    // With a provider, clients do not ask the hub.
    let is_hub_lacking = servers.hub.lacks_geo_database && servers.provider.is_none();
    let lacking = named(is_hub_lacking, servers, |it| it.lacks_geo_database)?;
    Some(format!("Countries and continents are ignored by {lacking}: set --geo-database there."))
}

fn at_provider(answer: &Answer, routing: Routing) -> Option<String> {
    match routing {
        Routing::Plain => Some(format!(
            "The DNS provider gives every client all published clusters, regardless of {}.",
            steering(answer)?
        )),
        Routing::Weighted => (!answer.placements.is_empty())
            .then(|| "The DNS provider follows the weights, regardless of the nearest cluster.".into()),
        Routing::Located => at_route53(answer),
    }
}

fn at_route53(answer: &Answer) -> Option<String> {
    let Some(layout) = answer.layout() else {
        return Some(format!(
            "Route 53 follows the weights, regardless of the nearest cluster: the host needs more than \
             {MAX_LOCATIONS} locations or {MAX_RECORDS} records. List continents in place of countries."
        ));
    };
    let is_unknown = |code: &String| UNKNOWN_COUNTRIES.iter().any(|it| it.eq_ignore_ascii_case(code));
    let unknown = answer.clients().flat_map(|it| &it.countries).find(|code| is_unknown(code));
    let losses = [
        (answer.clients().any(|it| !it.networks.is_empty()))
            .then(|| "Route 53 finds the nearest cluster regardless of spec.clients.networks.".to_owned()),
        unknown.map(|code| format!("Route 53 does not know the country {}.", code.to_uppercase())),
        layout.has_gap.then(|| {
            "Where the nearest clusters lack IPv4 or IPv6, Route 53 answers for that family with farther ones.".into()
        }),
    ];
    losses.into_iter().flatten().reduce(|all, loss| format!("{all} {loss}"))
}

fn at_secondaries(answer: &Answer, servers: &Servers) -> Option<String> {
    let primaries = named(servers.hub.allows_transfers, servers, |it| it.allows_transfers)?;
    Some(format!(
        "The secondaries of {primaries} give every client all published clusters, regardless of {}.",
        steering(answer)?
    ))
}

/// What a plain list of addresses cannot express of this answer.
fn steering(answer: &Answer) -> Option<&'static str> {
    let has_weights = [false, true].into_iter().any(|is_ipv6| {
        let weights = || answer.published().filter(|it| serves(it, is_ipv6)).map(|(.., weight)| weight);
        weights().min() != weights().max()
    });
    match (has_weights, !answer.placements.is_empty()) {
        (true, true) => Some("the weights and the nearest cluster"),
        (true, false) => Some("the weights"),
        (false, true) => Some("the nearest cluster"),
        (false, false) => None,
    }
}

fn named(with_hub: bool, servers: &Servers, is_meant: fn(&Abilities) -> bool) -> Option<String> {
    let others = servers.name_servers.iter().filter(|(_, abilities)| is_meant(abilities));
    let others = others.take(MAX_NAMED).map(|(name, _)| format!("the name server {name}"));
    with_hub
        .then(|| "the hub".to_owned())
        .into_iter()
        .chain(others)
        .reduce(|all, it| format!("{all} and {it}"))
}
