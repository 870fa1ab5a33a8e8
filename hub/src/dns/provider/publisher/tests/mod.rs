//! The loop on paused time, against a provider in memory. Real providers are in the end-to-end tests.

mod restore;
mod writes;
mod zones;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use plan::answer::{Answer, Standing};
use tokio::time::sleep;

use super::*;
use crate::dns::provider::{
    FULL_LOAD,
    diff::Change,
    epoch,
    records::{Contents, Records, Set, Weights},
};

const REPAIR: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct World {
    plans: BTreeMap<Host, Arc<Plan>>,
    reports: BTreeMap<Host, Publication>,
    zone: Contents,
    writes: Vec<Vec<Host>>,
    reads: usize,
    down: bool,
    /// Every write fails without a cause, as one always does that has a host whose label ends in `-odd`.
    throttles: bool,
    /// How many values of a challenge the name servers have.
    serving: usize,
    /// How long each write and each poll takes.
    latency: Duration,
    epoch: Option<Set>,
    denies_epoch: bool,
    awaited: BTreeSet<String>,
    of_another_zone: BTreeSet<Host>,
    /// The reason of each report on the provider.
    health: Vec<Option<&'static str>>,
}

#[derive(Clone, Default)]
struct Stage {
    world: Arc<Mutex<World>>,
    changed: Arc<WorkQueue<Host>>,
    metrics: Option<Metrics>,
}

/// One hub's view of the world.
struct Client {
    world: Arc<Mutex<World>>,
    epoch: epoch::Record,
}

impl Client {
    async fn delay(&self) {
        let latency = self.world.lock().latency;
        sleep(latency).await;
    }
}

impl Provider for Client {
    fn weights(&self) -> Weights {
        Weights::None
    }

    async fn read(&mut self, _: Option<&[Host]>) -> Result<Contents, Failure> {
        let mut world = self.world.lock();
        world.reads += 1;
        self.epoch.found = world.epoch.clone();
        if world.down { Err(Fault::Unavailable.because("down")) } else { Ok(world.zone.clone()) }
    }

    fn load(&self, _: &Change) -> usize {
        FULL_LOAD / 10
    }

    async fn write(&mut self, batch: &[Change]) -> Result<(), Failure> {
        self.delay().await;
        let mut world = self.world.lock();
        world.writes.push(batch.iter().map(|change| change.host.clone()).collect());
        if world.throttles || batch.iter().any(|change| change.host.label().ends_with("-odd")) {
            return Err(Fault::Unexplained.because("HTTP 500"));
        }
        if batch.iter().any(|change| change.host.label() == "bad") {
            return Err(Fault::Rejected.because("bad"));
        }
        for change in batch {
            let records = world.zone.entry(change.host.clone()).or_default();
            records.retain(|key, _| !change.before.contains_key(key));
            records.extend(change.after.clone());
        }
        world.zone.retain(|_, records| !records.is_empty());
        Ok(())
    }

    async fn serves(&mut self, _: &Host, challenges: &BTreeSet<String>) -> Result<BTreeSet<String>, Failure> {
        self.delay().await;
        Ok(challenges.iter().take(self.world.lock().serving).cloned().collect())
    }

    fn epoch(&self) -> Option<&epoch::Record> {
        Some(&self.epoch)
    }

    async fn record_epoch(&mut self, epoch: u64) -> Result<(), Failure> {
        let mut world = self.world.lock();
        if world.denies_epoch {
            return Err(Fault::Rejected.because("denied"));
        }
        world.writes.push(Vec::new());
        world.epoch = Some(epoch::set(epoch));
        Ok(())
    }
}

fn host(label: &str) -> Host {
    "zone.test".parse::<Zone>().unwrap().host(&format!("{label}.zone.test")).unwrap()
}

fn texts(texts: &[&str]) -> BTreeSet<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn done(challenges: &[&str]) -> Option<Publication> {
    Some(Publication::Done { challenges: texts(challenges), published_digest: String::new(), caveat: None })
}

impl Stage {
    fn start(&self) -> tokio::task::JoinHandle<()> {
        self.start_in(0)
    }

    fn start_in(&self, epoch: u64) -> tokio::task::JoinHandle<()> {
        let (planned, reported) = (Arc::clone(&self.world), Arc::clone(&self.world));
        let world = Arc::clone(&self.world);
        let (placed, judged) = (Arc::clone(&self.world), Arc::clone(&self.world));
        let inputs = Inputs {
            zone: "zone.test".parse().unwrap(),
            hub: HubId("us".into()),
            epoch,
            awaited: Box::new(move || world.lock().awaited.clone()),
            ttl: 10,
            repair_every: REPAIR,
            metrics: self.metrics.clone().unwrap_or_else(|| Metrics::new().unwrap()),
            changed: Arc::clone(&self.changed),
            keeper: Box::new(move |host| {
                if placed.lock().of_another_zone.contains(host) {
                    Keeper::AnotherZone
                } else {
                    Keeper::ThisZone
                }
            }),
            report_health: Box::new(move |finding| judged.lock().health.push(finding.map(|it| it.reason))),
            plan: Box::new(move |host| planned.lock().plans.get(host).cloned()),
            report: Box::new(move |host, publication| {
                drop(reported.lock().reports.insert(host.clone(), publication))
            }),
        };
        let epoch = epoch::Record::of(&"zone.test".parse().unwrap(), &inputs.hub);
        tokio::spawn(Publisher::new(Client { world: Arc::clone(&self.world), epoch }, inputs).run())
    }

    fn plan(&self, label: &str, last_byte: u8, challenges: &[&str]) {
        let standing = Standing::Published { addresses: [[127, 0, 0, last_byte].into()].into(), weight: 1 };
        let plan = Plan {
            answer: Answer {
                standings: [("east".into(), standing)].into_iter().collect(),
                ..Answer::default()
            },
            challenges: texts(challenges),
            ..Plan::default()
        };
        self.world.lock().plans.insert(host(label), Arc::new(plan));
        self.changed.add(host(label));
    }

    fn report(&self, label: &str) -> Option<Publication> {
        let mut report = self.world.lock().reports.get(&host(label)).cloned();
        if let Some(Publication::Done { published_digest, .. }) = &mut report {
            published_digest.clear();
        }
        report
    }

    fn reason(&self, label: &str) -> Option<&'static str> {
        match self.report(label)? {
            Publication::Failed { reason, .. } => Some(reason),
            Publication::Done { .. } | Publication::OnlyChallenges { .. } => None,
        }
    }

    fn stored_hosts(&self) -> usize {
        self.world.lock().zone.len()
    }

    fn take_writes(&self) -> Vec<Vec<Host>> {
        std::mem::take(&mut self.world.lock().writes)
    }
}

#[tokio::test(start_paused = true)]
async fn hosts_share_writes_up_to_the_providers_limit_and_are_written_once() {
    let stage = Stage::default();
    (0..25).for_each(|number| stage.plan(&format!("h{number}"), 1, &[]));
    stage.start();
    sleep(3 * REPAIR).await;
    assert_eq!(stage.take_writes().iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_host_holds_back_no_other_and_is_retried_alone_ever_more_slowly() {
    let stage = Stage::default();
    let labels = ["a", "b", "bad", "c", "d"];
    labels.iter().for_each(|label| stage.plan(label, 1, &[]));
    stage.start();
    sleep(MOMENT).await;
    assert_eq!((stage.stored_hosts(), stage.reason("bad")), (4, Some("RecordRejected")));

    stage.take_writes();
    labels.iter().for_each(|label| stage.plan(label, 2, &[]));
    sleep(Duration::from_secs(120)).await;
    let writes = stage.take_writes();
    assert_eq!(writes[0], ["a", "b", "c", "d"].map(host));
    assert!(writes[1..].iter().all(|write| *write == [host("bad")]) && (4..12).contains(&writes.len()));
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_only_the_hosts_that_wait_and_loses_no_change() {
    let stage = Stage::default();
    stage.plan("still", 1, &[]);
    stage.start();
    sleep(MOMENT).await;
    stage.world.lock().down = true;
    stage.plan("new", 1, &[]);
    sleep(2 * REPAIR).await;
    assert_eq!((stage.report("still"), stage.reason("new")), (done(&[]), Some("ProviderUnavailable")));
    assert!(stage.world.lock().reads < 30);

    stage.world.lock().down = false;
    sleep(Duration::from_secs(6)).await;
    assert_eq!((stage.report("new"), stage.stored_hosts()), (done(&[]), 2));
}

#[tokio::test(start_paused = true)]
async fn a_challenge_is_reported_only_while_it_is_served() {
    let stage = Stage::default();
    stage.plan("shop", 1, &["proof"]);
    stage.start();
    sleep(2 * REPAIR).await;
    assert_eq!(stage.report("shop"), done(&[]));
    sleep(Duration::from_secs(600)).await;
    assert_eq!(stage.reason("shop"), Some("ChallengeNotServed"));
    assert!(
        matches!(stage.report("shop"), Some(Publication::Failed { message, .. }) if message.contains("0.22"))
    );

    stage.world.lock().serving = 1;
    sleep(Duration::from_secs(6)).await;
    assert_eq!(stage.report("shop"), done(&["proof"]));

    stage.world.lock().serving = 0;
    stage.world.lock().zone.clear();
    sleep(REPAIR + MOMENT).await;
    assert_eq!((stage.report("shop"), stage.stored_hosts()), (done(&[]), 1));
}

#[tokio::test(start_paused = true)]
async fn the_next_leader_removes_what_went_in_between_and_rewrites_nothing() {
    let stage = Stage::default();
    stage.plan("kept", 1, &[]);
    stage.plan("gone", 1, &[]);
    let first = stage.start();
    sleep(MOMENT).await;
    first.abort();
    stage.take_writes();
    stage.world.lock().plans.remove(&host("gone"));
    stage.world.lock().reports.clear();

    stage.plan("kept", 1, &[]);
    stage.start();
    sleep(MOMENT).await;
    assert_eq!(stage.take_writes(), [[host("gone")]]);
    assert_eq!((stage.report("kept"), stage.report("gone")), (done(&[]), None));
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_overtakes_the_batches_of_a_repair() {
    let stage = Stage::default();
    (0..50).for_each(|number| stage.plan(&format!("h{number}"), 1, &[]));
    stage.plan("shop", 1, &[]);
    stage.start();
    sleep(MOMENT).await;
    stage.take_writes();
    stage.world.lock().zone.retain(|host, _| host.label() == "shop");
    stage.world.lock().latency = Duration::from_secs(4);

    sleep(REPAIR + MOMENT).await;
    stage.plan("shop", 2, &[]);
    sleep(REPAIR).await;

    assert_eq!(stage.take_writes()[1][0], host("shop"));
    assert_eq!(stage.stored_hosts(), 51);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_does_not_wait_for_a_slow_poll() {
    let stage = Stage::default();
    stage.plan("shop", 1, &["proof"]);
    stage.start();
    sleep(MOMENT).await;
    stage.world.lock().latency = REPAIR;
    sleep(4 * MOMENT).await;
    stage.take_writes();

    stage.world.lock().latency = Duration::ZERO;
    stage.plan("shop", 2, &["proof"]);
    sleep(MOMENT).await;

    assert_eq!(stage.take_writes(), [[host("shop")]]);
}

#[tokio::test(start_paused = true)]
async fn a_publisher_leaves_other_zones_hosts_and_gauges_alone_and_stops_when_dropped() {
    let metrics = Metrics::new().unwrap();
    let published = |zone| metrics.provider_hosts.with_label_values(&["published", zone]);
    published("other.test").set(7);
    let stage = Stage { metrics: Some(metrics.clone()), ..Stage::default() };
    stage.plan("shop", 1, &[]);
    let foreign = "other.test".parse::<Zone>().unwrap().host("shop.other.test").unwrap();
    let plan = Arc::clone(&stage.world.lock().plans[&host("shop")]);
    stage.world.lock().plans.insert(foreign.clone(), plan);
    stage.changed.add(foreign);
    let publisher = stage.start();
    sleep(2 * REPAIR).await;
    assert_eq!(stage.take_writes(), [[host("shop")]]);
    assert_eq!((stage.world.lock().reports.len(), published("zone.test").get()), (1, 1));

    publisher.abort();
    stage.plan("shop", 2, &[]);
    sleep(2 * REPAIR).await;
    assert_eq!(
        (stage.take_writes().len(), published("zone.test").get(), published("other.test").get()),
        (0, 0, 7)
    );
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_keeps_one_value_of_a_challenge_has_that_one_reported_until_it_is_replaced() {
    let stage = Stage::default();
    stage.world.lock().serving = 1;
    stage.plan("shop", 1, &["one", "two"]);
    stage.start();
    sleep(REPAIR).await;
    assert_eq!(stage.report("shop"), done(&["one"]));

    sleep(Duration::from_secs(600)).await;
    assert_eq!(stage.report("shop"), done(&["one"]));

    stage.plan("shop", 1, &["two"]);
    sleep(MOMENT).await;
    assert_eq!(stage.report("shop"), done(&["two"]));
}
