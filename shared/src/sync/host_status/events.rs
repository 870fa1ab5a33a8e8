//! Writes Events on a route to say that its host is ready, or what the host is waiting for.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use kube::Client;
use tokio::time::Instant;

use super::status::{Status, WARNED};
use crate::{
    host_naming::Host,
    kubernetes::event,
    protocol::CopyState,
    reason::{KEY_PENDING, NOT_ADOPTED},
    route_type::RouteType,
};

/// How long a route must wait before it gets a `Waiting` Event. Every new route waits for a moment.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// What an Event has to tell apart.
#[derive(Clone, Debug, PartialEq)]
enum Stage {
    Waiting(String),
    /// With the reason why the copy is not in DNS.
    Ready(Option<String>),
}

impl Stage {
    fn of(state: &CopyState) -> Self {
        match &state.unready {
            Some(cause) => Self::Waiting(cause.reason.clone()),
            None => Self::Ready(state.unpublished.as_ref().map(|cause| cause.reason.clone())),
        }
    }

    fn waits_for(&self, reasons: &[&str]) -> bool {
        matches!(self, Self::Waiting(reason) if reasons.contains(&reason.as_str()))
    }
}

struct Item {
    /// `None` until the route's state is known.
    stage: Option<Stage>,
    since: Instant,
    told: Option<Stage>,
    /// The route was in this stage when its kind was first read, so an earlier run may have written the Event already.
    is_old: bool,
}

#[derive(Default)]
pub(super) struct Announced {
    /// The stage of each route. The key is the route's UID and host, so that a change of host gets an Event too.
    items: HashMap<(Option<String>, Host), Item>,
    /// The kinds that the last report had read. Some are listed later than others, and their routes are not new then.
    read: BTreeSet<RouteType>,
}

impl Announced {
    pub(super) fn has_begun(&self) -> bool {
        !self.read.is_empty()
    }

    /// Returns the Events to write now, each with its [`Item::is_old`], and whether any route is still within
    /// [`PATIENCE`] and so needs another review. A ready copy that enters or leaves DNS gets an Event only if
    /// `lacks_objects`, since a drain would otherwise write twice for each route.
    pub(super) fn review<'a>(
        &mut self,
        statuses: &'a [Status],
        unread: &BTreeSet<RouteType>,
        lacks_objects: bool,
        now: Instant,
    ) -> (Vec<(&'a Status, bool)>, bool) {
        let mut former = std::mem::take(&mut self.items);
        let (mut items, mut due, mut is_waiting) = (HashMap::new(), Vec::new(), false);
        for status in statuses {
            let key = (status.route.uid.clone(), status.host.clone());
            let new = Item { stage: None, since: now, told: None, is_old: !self.read.contains(&status.kind) };
            let item = items.entry(key.clone()).or_insert(former.remove(&key).unwrap_or(new));
            let Some(stage) = status.state.as_ref().map(Stage::of) else { continue };
            if item.stage.as_ref() != Some(&stage) {
                item.is_old &= item.stage.is_none();
                (item.stage, item.since) = (Some(stage.clone()), now);
            }
            let is_ready = matches!(stage, Stage::Ready(_));
            // After a restart, only a route that waits for the hub gets an Event.
            let is_silent = stage.waits_for(&WARNED)
                || (item.is_old && !stage.waits_for(&[KEY_PENDING, NOT_ADOPTED]))
                || (is_ready && !lacks_objects && matches!(item.told, Some(Stage::Ready(_))));
            if is_silent || item.told.as_ref() == Some(&stage) {
                item.told = Some(stage);
            } else if now >= item.since + if is_ready { Duration::ZERO } else { PATIENCE } {
                item.told = Some(stage);
                due.push((status, item.is_old));
            } else {
                is_waiting = true;
            }
        }
        self.items = items;
        self.read = RouteType::ALL.into_iter().filter(|kind| !unread.contains(kind)).collect();
        (due, is_waiting)
    }

    /// Notes that the route's Event could not be written, and is not due again before `retry`.
    pub(super) fn take_back(&mut self, status: &Status, retry: Instant) {
        let key = (status.route.uid.clone(), status.host.clone());
        if let Some(item) = self.items.get_mut(&key) {
            (item.told, item.since) = (None, retry);
        }
    }
}

pub(super) async fn tell(client: &Client, status: &Status, is_old: bool) -> kube::Result<()> {
    let Status { kind, route, host, state: Some(state), .. } = status else { return Ok(()) };
    let (reason, words) = match (&state.unready, &state.unpublished) {
        (Some(cause), _) => ("Waiting", format!("is not ready in this cluster. {}", cause.message)),
        (None, Some(cause)) => {
            ("Ready", format!("is ready in this cluster, which is not in DNS. {}", cause.message))
        }
        (None, None) => ("Ready", "is ready in this cluster, which is in DNS.".into()),
    };
    let (object, message) = (
        event::about_one_of(kind.resource(), route),
        format!("{host} {words} `fleetgate explain {host}` shows the whole fleet."),
    );
    if is_old {
        event::inform(client, object, reason, &message).await
    } else {
        event::announce(client, object, reason, &message).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{host_naming::Zone, route::Cause};

    static ALL_READ: BTreeSet<RouteType> = BTreeSet::new();

    /// `state` is a reason, "Ready", "unknown", or "gone" for no route.
    fn statuses(label: &str, state: &str) -> Vec<Status> {
        let (cause, host) = (
            Some(Cause::new(state, "")),
            "apps.test".parse::<Zone>().unwrap().host(&format!("{label}.apps.test")),
        );
        let state = match state {
            "gone" => return Vec::new(),
            "unknown" => None,
            "Ready" => Some(CopyState::default()),
            "Standby" => Some(CopyState { unpublished: cause.map(Box::new), ..CopyState::default() }),
            _ => Some(CopyState { unready: cause.map(Box::new), ..CopyState::default() }),
        };
        vec![Status {
            kind: Default::default(),
            route: Default::default(),
            host: host.unwrap(),
            is_terminating: false,
            follows_endpoints: true,
            state,
        }]
    }

    /// The states that get an Event, if one route is in these at these seconds.
    fn told<'a>(lacks_objects: bool, history: &[(u64, &'a str)]) -> Vec<&'a str> {
        let (mut announced, start) = (Announced::default(), Instant::now());
        let is_told = |(second, state): &&(u64, &str)| {
            let now = start + Duration::from_secs(*second);
            !announced.review(&statuses("shop", state), &ALL_READ, lacks_objects, now).0.is_empty()
        };
        history.iter().filter(is_told).map(|(_, state)| *state).collect()
    }

    #[test]
    fn an_ingress_that_changes_its_host_is_told_that_the_new_one_is_ready() {
        let mut announced = Announced::default();
        let events = ["old", "new"]
            .map(|it| announced.review(&statuses(it, "Ready"), &ALL_READ, false, Instant::now()).0.len());
        assert_eq!(events, [0, 1]);
    }

    #[test]
    fn a_ready_route_is_not_new_because_its_kind_is_listed_late() {
        let events = |unread: &BTreeSet<RouteType>| {
            let (mut announced, mut ready) = (Announced::default(), statuses("shop", "Ready"));
            ready[0].kind = RouteType::Service;
            announced.review(&[], unread, false, Instant::now());
            announced.review(&ready, &ALL_READ, false, Instant::now()).0.len()
        };
        assert_eq!([events(&[RouteType::Service].into()), events(&ALL_READ)], [0, 1]);
    }

    #[test]
    fn an_event_that_could_not_be_written_is_due_again_later() {
        let (mut announced, start, ready) = (Announced::default(), Instant::now(), statuses("shop", "Ready"));
        announced.review(&[], &ALL_READ, false, start);
        announced.review(&ready, &ALL_READ, false, start);
        announced.take_back(&ready[0], start + PATIENCE);
        let events = [0, 1, 2]
            .map(|waits| announced.review(&ready, &ALL_READ, false, start + waits * PATIENCE).0.len());
        assert_eq!(events, [0, 1, 0]);
    }

    #[test]
    fn only_a_lasting_change_gets_an_event() {
        let told = |history: &[(u64, &'static str)]| told(false, history).join(" ");
        assert_eq!(told(&[(0, "unknown"), (1, "Ready"), (9, "Ready")]), "");
        assert_eq!(told(&[(0, "gone"), (1, KEY_PENDING), (1, "Ready"), (9, "Ready")]), "Ready");
        assert_eq!(told(&[(0, "Ready"), (1, KEY_PENDING), (1, "unknown"), (1, "Ready")]), "");
        assert_eq!(
            told(&[(0, "Ready"), (1, "NoAddress"), (2, "NoAddress"), (3, "Ready")]),
            "NoAddress Ready"
        );
        assert_eq!(told(&[(0, KEY_PENDING), (1, KEY_PENDING), (2, KEY_PENDING)]), KEY_PENDING);
        assert_eq!(told(&[(0, "Ready"), (1, WARNED[0]), (9, WARNED[0]), (9, "Ready")]), "Ready");
    }

    #[test]
    fn entering_and_leaving_dns_gets_an_event_only_where_no_managed_host_says_it() {
        let history = [(0, "Ready"), (1, "Standby"), (2, "Ready")];
        assert_eq!(told(true, &history), ["Standby", "Ready"]);
        assert!(told(false, &history).is_empty());
    }
}
