//! A hosted zone on moto, behind a front that adds what moto lacks: throttling, limits and delay.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use fleetgate_local_setup::{
    net::{fresh_address, https},
    services::Moto,
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

use super::*;

pub(super) const HEALTH_CHECKS: &str = "FLEETGATE_ROUTE53_HEALTH_CHECKS";

#[derive(Default)]
pub(super) struct Front {
    /// The error code that every write gets.
    pub(super) throttle: Option<&'static str>,
    /// A write with this text in it is invalid.
    pub(super) invalid: Option<&'static str>,
    /// The error code that every new health check gets.
    pub(super) refuses_checks: Option<&'static str>,
    /// As under an IAM policy that allows only records.
    pub(super) denies_checks: bool,
    pub(super) pending: bool,
    pub(super) denies_polls: bool,
    /// A listing of the whole zone never ends, as if the zone were endless.
    pub(super) stalls_listings: bool,
    pub(super) stalled: usize,
    /// Writes get HTTP 502, and are not made.
    pub(super) loses_writes: bool,
    /// The next write is made, and gets HTTP 502.
    pub(super) loses_an_answer: bool,
    /// The writes that reached moto.
    pub(super) writes: Vec<String>,
}

pub(super) struct Stage {
    pub(super) site: Site,
    pub(super) hub: Replica,
    pub(super) front: Arc<Mutex<Front>>,
    moto: Moto,
    pub(super) zone_path: String,
    _server: JoinSet<()>,
}

impl Stage {
    /// With no hosted zone yet.
    pub(super) async fn without_zone() -> Self {
        Self::with(Front { denies_checks: true, ..Front::default() }, "false").await
    }

    pub(super) async fn with_health_checks() -> Self {
        let mut stage = Self::with(Front::default(), "true").await;
        stage.create_zone().await;
        stage
    }

    async fn with(front: Front, health_checks: &str) -> Self {
        let site = Site::new().await;
        let moto = Moto::start(site.control.fleet()).await.unwrap();
        let listener = TcpListener::bind((fresh_address().unwrap(), 0)).await.unwrap();
        let hub = hub_for(&site, &["--dns-provider=route53", "--dns-repair-interval=2s"]);
        hub.process().configure(|command| command.env(HEALTH_CHECKS, health_checks));
        Moto::direct(&hub, listener.local_addr().unwrap());

        let (front, target) = (Arc::new(Mutex::new(front)), moto.addr());
        let (shared, client) = (Arc::clone(&front), https::trusting("").unwrap().build().unwrap());
        let relay = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let lists_zone = method == Method::GET
                && uri.path().contains("/rrset")
                && !uri.to_string().contains("maxitems");
            if lists_zone && shared.lock().stalls_listings {
                shared.lock().stalled += 1;
                std::future::pending::<()>().await;
            }
            if method == Method::POST && shared.lock().loses_writes {
                return (StatusCode::BAD_GATEWAY, String::new());
            }
            let refusal = shared.lock().judge(&method, uri.path(), &body);
            if let Some(code) = refusal {
                let error =
                    format!("<Error><Type>Sender</Type><Code>{code}</Code><Message>no</Message></Error>");
                return (StatusCode::BAD_REQUEST, format!("<ErrorResponse>{error}</ErrorResponse>"));
            }
            let loses_answer = method == Method::POST && std::mem::take(&mut shared.lock().loses_an_answer);
            let request = client.request(method, format!("http://{target}{uri}")).headers(headers).body(body);
            let response = request.send().await.unwrap();
            let (status, text) = (response.status(), response.text().await.unwrap());
            if loses_answer {
                return (StatusCode::BAD_GATEWAY, String::new());
            }
            (status, if shared.lock().pending { text.replace("INSYNC", "PENDING") } else { text })
        };
        let mut server = JoinSet::new();
        server.spawn(async move { axum::serve(listener, Router::new().fallback(relay)).await.unwrap() });
        start(&site, &hub).await;
        Self { site, hub, front, moto, zone_path: String::new(), _server: server }
    }

    pub(super) async fn running() -> Self {
        let mut stage = Self::without_zone().await;
        stage.create_zone().await;
        stage
    }

    /// Points another hub straight at moto.
    pub(super) fn direct(&self, hub: &Replica) {
        Moto::direct(hub, self.moto.addr());
    }

    pub(super) async fn create_zone(&mut self) {
        let body = format!(
            "<CreateHostedZoneRequest><Name>{0}.</Name><CallerReference>{0}</CallerReference></CreateHostedZoneRequest>",
            self.site.zone
        );
        let created = self.call(Method::POST, "/hostedzone", body).await.unwrap();
        let id = elements(elements(&created, "HostedZone")[0], "Id")[0];
        self.zone_path = format!("/hostedzone/{}", id.trim_start_matches("/hostedzone/"));
    }

    /// Upserts simple records of a name, a type and a value, behind the hub's back.
    pub(super) async fn upsert(&self, records: impl IntoIterator<Item = (String, &str, String)>) {
        let changes = records.into_iter().map(|(name, kind, value)| {
            format!(
                "<Change><Action>UPSERT</Action><ResourceRecordSet><Name>{name}.</Name><Type>{kind}</Type><TTL>60</TTL>\
                 <ResourceRecords><ResourceRecord><Value>{value}</Value></ResourceRecord></ResourceRecords>\
                 </ResourceRecordSet></Change>"
            )
        });
        for batch in changes.collect::<Vec<_>>().chunks(400) {
            let body = format!(
                "<ChangeResourceRecordSetsRequest><ChangeBatch><Changes>{}</Changes></ChangeBatch>\
                 </ChangeResourceRecordSetsRequest>",
                batch.concat()
            );
            self.call(Method::POST, &format!("{}/rrset", self.zone_path), body).await.unwrap();
        }
    }

    /// `<values> <weight>` for each set whose name ends so, sorted.
    pub(super) async fn sets(&self, ending: &str, kind: &str) -> anyhow::Result<Vec<String>> {
        let listed = self.listing().await?;
        let matching = elements(&listed, "ResourceRecordSet").into_iter().filter(|set| {
            elements(set, "Name")[0].ends_with(&format!("{ending}.")) && elements(set, "Type") == [kind]
        });
        let described =
            matching.map(|set| [elements(set, "Value"), elements(set, "Weight")].concat().join(" "));
        let mut sets: Vec<String> = described.map(|set| set.replace("&quot;", "\"")).collect();
        sets.sort();
        Ok(sets)
    }

    pub(super) async fn weighs(&self, host: &str, shares: &[(IpAddr, u8)]) {
        let mut expected: Vec<String> =
            shares.iter().map(|(address, weight)| format!("{address} {weight}")).collect();
        expected.sort();
        eventually_equals(host, expected, async || self.sets(host, "A").await).await;
    }

    pub(super) async fn listing(&self) -> anyhow::Result<String> {
        self.call(Method::GET, &format!("{}/rrset?maxitems=5000", self.zone_path), String::new()).await
    }

    pub(super) async fn call(&self, method: Method, path: &str, body: String) -> anyhow::Result<String> {
        self.moto.call("route53", Moto::ACCESS_KEY, method, &format!("/2013-04-01{path}"), body).await
    }
}

impl Front {
    /// The code of the error that Route 53 would give.
    fn judge(&mut self, method: &Method, path: &str, body: &str) -> Option<&'static str> {
        let is_check = path.contains("/healthcheck");
        if (self.denies_polls && path.contains("/change/")) || (self.denies_checks && is_check) {
            return Some("AccessDenied");
        }
        if is_check {
            return self.refuses_checks.filter(|_| method == Method::POST);
        }
        if method != Method::POST {
            return None;
        }
        let counted = elements(body, "Change").into_iter().flat_map(|change| {
            elements(change, "Value").repeat(if elements(change, "Action") == ["UPSERT"] { 2 } else { 1 })
        });
        let values: Vec<String> = counted.map(|value| value.replace("&quot;", "\"")).collect();
        let too_large = values.len() > 1000 || values.concat().len() > 32_000;
        let invalid = too_large || self.invalid.is_some_and(|text| body.contains(text));
        let error = self.throttle.or(invalid.then_some("InvalidChangeBatch"));
        self.writes.extend(error.is_none().then(|| body.to_owned()));
        error
    }
}

/// The contents of each element of that name.
pub(super) fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
}
