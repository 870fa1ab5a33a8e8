//! Random changes under random faults. `make chaos` runs this alone; see docs/faults.md.
//!
//! ```text
//! seed ─► changes ─► inputs ─► model ─┬─► invariants, at every moment
//!    └──► faults ──► world ───────────┴─► settled, after every round
//! ```

mod authority;
mod changes;
mod endpoints;
mod faults;
mod fleet_webhook;
mod inputs;
mod invariants;
mod leaks;
mod load_balancers;
mod model;
mod planted;
mod routes;
mod settled;
mod slips;
mod world;
mod zone;

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;

use self::{
    changes::{Change, Edit, Order},
    faults::{Fault, Turns},
    inputs::*,
    world::{World, note},
};

/// Only decides how long a failure takes.
const PATIENCE: Duration = Duration::from_secs(150);
const QUIET: Duration = Duration::from_secs(3);
/// Longer than an agent's heartbeat, the provider's repair interval and the longest wait between two retries.
const LAST_QUIET: Duration = Duration::from_secs(20);
/// Half of a deck, so that two rounds have every kind.
const FAULTS_A_ROUND: usize = 10;
const CHANGES_A_LANE: usize = 6;
/// Chosen so that seed 1 settles with an ACME certificate, an unready Pod and a selector, and then without the zone.
const SECOND_STREAM: u64 = 309;

fn setting(variable: &str, default: u64) -> u64 {
    let given = std::env::var(variable).ok().filter(|text| !text.is_empty());
    given.map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// A fleet in which every cluster is registered and these Ingresses are served.
async fn populated(mut has_ingress: impl FnMut(Slot) -> bool) -> World {
    let world = World::start().await;
    for (cluster, team) in CLUSTERS.into_iter().zip(["red", "red", "blue"]) {
        world.change(Change::Cluster(cluster, Order::Label(team))).await;
    }
    world.change(Change::Zone(Some(Zone { issuer: "builtin", ttl: 30 }))).await;
    world.change(Change::Webhook(Some(Webhook { team: None, revision: 0 }))).await;
    for slot in Inputs::new().ingresses.into_keys().filter(|slot| has_ingress(*slot)) {
        world.change(Change::Ingress(slot, Edit::NewAddress)).await;
    }
    world.settle(QUIET).await;
    world
}

/// Changes that follow each other, each after a pause.
type Lane = Vec<(Duration, Change)>;

fn lane(rng: &mut Rng, length: usize, change: impl Fn(&mut Rng) -> Change) -> Lane {
    (0..length).map(|_| (Duration::from_millis(rng.u64(..3500)), change(rng))).collect()
}

impl World {
    async fn follow(&self, lane: Lane, turns: &Turns) {
        for (pause, change) in lane {
            tokio::time::sleep(pause).await;
            let is_operators = matches!(change, Change::Cluster(..) | Change::Policy(..));
            let _turn = if is_operators { Some(turns.operator.lock().await) } else { None };
            self.change(change).await;
        }
    }

    /// Each cluster costs the leader connections, so samples of its usage need the same clusters.
    async fn register_again(&self) {
        for cluster in CLUSTERS {
            let member = self.memory.borrow().inputs.members[cluster].now;
            if !member.registered {
                self.change(Change::Cluster(cluster, Order::Label(member.team.unwrap_or("red")))).await;
            }
        }
    }
}

#[tokio::test]
async fn the_fleet_keeps_its_invariants_under_faults_and_settles_as_the_model_says() {
    let (seed, rounds) = (setting("CHAOS_SEED", 1), setting("CHAOS_ROUNDS", 2));
    println!("make chaos SEED={seed} ROUNDS={rounds}");
    // Two streams, so that a new kind of change in the second leaves a seed's faults as they are.
    let (mut rng, mut second) = (Rng::with_seed(seed), Rng::with_seed(seed.wrapping_add(SECOND_STREAM)));
    let world = populated(|slot| slot.name == IN_ZONE || rng.u8(..3) > 0).await;
    let last_with_restarts =
        if rounds / 2 >= leaks::FEWEST_SAMPLES as u64 { rounds.div_ceil(2) } else { rounds };

    let script = async {
        let (mut deck, turns, mut samples) = (Vec::new(), Turns::default(), Vec::new());
        for round in 1..=rounds {
            note(("round", round));
            if deck.is_empty() {
                deck = faults::deck(&mut rng);
            }
            let mut faults = deck.split_off(deck.len() - FAULTS_A_ROUND);
            let is_sampled = round > last_with_restarts;
            if is_sampled {
                faults = faults.into_iter().filter_map(Fault::without_restart).collect();
            }
            // The users of each cluster and the operators do not wait for each other.
            let mut lanes =
                Vec::from(CLUSTERS.map(|it| lane(&mut rng, CHANGES_A_LANE, |rng| Change::by_user(rng, it))));
            let rotation_steps = if round == 1 { 2 } else { second.usize(..3) };
            lanes.extend([
                lane(&mut rng, CHANGES_A_LANE, Change::by_operator),
                lane(&mut second, CHANGES_A_LANE, Change::of_application),
                lane(&mut second, CHANGES_A_LANE, Change::of_platform),
                lane(&mut second, rotation_steps, |_| Change::AdvanceRotation),
            ]);
            tokio::join!(
                join_all(lanes.into_iter().map(|lane| world.follow(lane, &turns))),
                join_all(faults.into_iter().map(|fault| world.suffer(fault, &turns)))
            );
            if is_sampled {
                world.register_again().await;
            }
            world.settle(if round == rounds { LAST_QUIET } else { QUIET }).await;
            samples.extend(is_sampled.then(|| world.usage()));
        }
        if last_with_restarts < rounds {
            leaks::expect_flat(&samples).unwrap();
        }
    };
    tokio::select! {
        violation = world.violation() => panic!("{:.3} {violation:#}\n{:?}", jiff::Timestamp::now(), world.memory.borrow().inputs),
        () = script => {}
    }

    let memory = world.memory.borrow();
    println!(
        "{} answers had to have an address, {} had to fail over, {} keys were followed, {} were ordered by ACME, \
         and the CA switched {} time(s)",
        memory.obligations,
        memory.failovers,
        memory.keys.len(),
        world.zone.acme.orders(),
        memory.authorities.switches
    );
    assert!(memory.obligations > 0 && !memory.keys.is_empty(), "the invariants were never put to the test");
    if (seed, rounds) == (1, 2) {
        assert!(
            memory.failovers > 0 && memory.prunes > 0 && world.zone.acme.orders() > 0,
            "the default script must have a failover, a prune and an order"
        );
    }
}
