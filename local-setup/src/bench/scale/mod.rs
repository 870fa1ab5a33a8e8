//! A large fleet beside one of a tenth of its size. One cluster in eight is pushed: a few of those are real API
//! servers, and the rest stand-ins. The other clusters are simulated agents.

mod changes;
mod costs;
mod everywhere;
mod layout;
mod name_server;
mod population;
mod pushed;
mod stand_ins;

use std::path::Path;

use anyhow::Result;

use self::{
    changes::ROUNDS_TO_NOTICE,
    costs::Costs,
    everywhere::{Answers, SAMPLES},
    layout::{Kind, Layout},
    population::Population,
};
use super::figure::{Figure, Target};

const TWELVEFOLD: Target = Target::TimesAtMost(12.0);
/// The target for a cost that should not grow with the fleet. It allows 25% for noise.
const SAME: Target = Target::TimesAtMost(1.25);
const NONE: Target = Target::AtMost(0.0);
/// etcd's default limit on a request, in KiB.
const ETCD_LIMIT: Target = Target::AtMost(1536.0);
/// The API server's limit on an object's annotations, in KiB.
const ANNOTATIONS_LIMIT: Target = Target::AtMost(256.0);

pub(super) async fn compare(binary: &Path, clusters: usize) -> Result<Vec<Figure>> {
    let (tenth, whole) = (Layout { clusters: clusters / 10 }, Layout { clusters });
    let small = Population::start(binary, tenth).await?.measure().await?;
    let mut population = Population::start(binary, whole).await?;
    let large = population.measure().await?;
    let follower = population.tell("a name server", population.with_a_name_server(binary).await?)?;
    let mut calm = Vec::new();
    for _ in 0..ROUNDS_TO_NOTICE {
        calm.push(population.changes().await?.milliseconds);
    }
    let calm = population.tell("each round's median change in ms", calm)?;
    let hanging = population.tell("the same while a tenth hang", population.with_a_tenth_hanging().await?)?;
    let worst = |rounds: &[f64]| rounds.iter().copied().fold(0.0, f64::max);
    let peak_memory = large.peak_memory.max(population.peak_memory()?);

    let count = |name, kind| {
        Figure::new(name, whole.all(kind).count() as f64, "").beside(tenth.all(kind).count() as f64)
    };
    let mut figures = vec![
        Figure::new("Clusters, with five hosts for each", clusters as f64, "").beside(tenth.clusters as f64),
        count("  pushed, with a real API server", Kind::Real),
        count("  pushed, with a stand-in", Kind::StandIn),
        count("  simulated agents", Kind::Agent),
        Figure::new("  peak memory in any phase", peak_memory, "MiB").target(Target::AtMost(1024.0)),
    ];
    figures.extend(side_by_side(&large, &small));
    let objects = &large.objects;
    let largest = objects.record.max(objects.certificate).max(objects.secret);
    figures.extend([
        Figure::new("  one change while a tenth hang, beside none hanging", worst(&hanging), "ms")
            .beside(worst(&calm))
            .target(SAME),
        Figure::new("The host in every cluster: its largest object", largest, "KiB").target(ETCD_LIMIT),
        Figure::new("  its Secret's annotations", objects.annotations, "KiB").target(ANNOTATIONS_LIMIT),
        Figure::new("  clusters that its DNSRecord lacks", objects.unrecorded, "").target(NONE),
    ]);
    figures.extend(answers("", &large.answers));
    figures.push(
        Figure::new("A name server: peak memory", follower.peak_memory, "MiB").target(Target::AtMost(150.0)),
    );
    figures.extend(answers("that host's ", &follower.everywhere));
    Ok(figures)
}

fn side_by_side(large: &Costs, small: &Costs) -> Vec<Figure> {
    let both = |name: &str, unit, cost: fn(&Costs) -> f64| {
        Figure::new(format!("  {name}"), cost(large), unit).beside(cost(small))
    };
    vec![
        both("peak memory", "MiB", |it| it.peak_memory).target(TWELVEFOLD),
        both("CPU to register every cluster", "s", |it| it.registration.cpu).target(TWELVEFOLD),
        both("CPU to publish every host", "s", |it| it.fill.cpu).target(TWELVEFOLD),
        // Idle work grows a hundredfold: ten times the probes and heartbeats, for ten times as long.
        both("the same less the idle CPU of that time", "s", |it| {
            it.fill.cpu - it.idle.load() * it.fill.seconds
        }),
        both("time to publish every host", "s", |it| it.fill.seconds),
        both("writes to publish every host", "", |it| it.fill.writes),
        both("lost Leases and clusters taken for lost meanwhile", "", |it| it.false_alarms).target(NONE),
        both("CPU while idle, of one core", "%", |it| it.idle.load() * 100.0).target(TWELVEFOLD),
        both("writes while idle", "", |it| it.idle.writes + it.idle.stand_in_writes).target(NONE),
        both("start-up until DNS answers", "s", |it| it.restart.seconds).target(TWELVEFOLD),
        both("writes on restart", "", |it| it.restart.writes).target(NONE),
        both("one change: until DNS answers, median", "ms", |it| it.change.milliseconds).target(SAME),
        both("one change: writes", "", |it| it.change.writes).target(SAME),
    ]
}

fn answers(whose: &str, answers: &Answers) -> [Figure; 2] {
    [
        Figure::new(
            format!("  {whose}UDP answers truncated or wrong, of {SAMPLES}"),
            answers.bad_datagrams,
            "",
        ),
        Figure::new(format!("  {whose}addresses missing or wrong over TCP"), answers.wrong_over_tcp, ""),
    ]
    .map(|figure| figure.target(NONE))
}
