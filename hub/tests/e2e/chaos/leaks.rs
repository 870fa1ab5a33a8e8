//! Memory and open files stay flat. A restart would hide a leak, so only rounds that kill no fleetgate process count.

use anyhow::{Result, ensure};
use fleetgate_local_setup::Process;

use super::world::{World, note};

/// Fewer samples have no thirds to compare.
pub(super) const FEWEST_SAMPLES: usize = 3;
const SPARE_FILES: usize = 8;
/// How far idle connections in pools move a single sample. The more samples a third has, the less they can mislead.
const POOLED_FILES: usize = 40;
/// The allocator keeps what a burst has freed.
const SPARE_MEBIBYTES: f64 = 6.0;

#[derive(Clone, Debug)]
pub(super) struct Usage {
    of: &'static str,
    process_ids: Vec<Option<u32>>,
    files: usize,
    mebibytes: f64,
}

pub(super) type Sample = [Usage; 4];

impl World {
    /// The replicas count as one, since the leader's share moves between them.
    pub(super) fn usage(&self) -> Sample {
        let usage = |of, processes: &[&Process]| Usage {
            of,
            process_ids: processes.iter().map(|process| process.id()).collect(),
            files: processes.iter().map(|process| process.open_files().unwrap()).sum(),
            mebibytes: processes.iter().map(|process| process.allocated_memory().unwrap()).sum(),
        };
        let sample = [
            usage("the replicas", &self.replicas.each_ref().map(|replica| replica.process())),
            usage("name server 0", &[self.name_servers[0].process()]),
            usage("name server 1", &[self.name_servers[1].process()]),
            usage("the agent", &[self.agent.process()]),
        ];
        for Usage { of, files, mebibytes, .. } in &sample {
            note(format_args!("usage of {of}: {files} files, {mebibytes:.1} MiB"));
        }
        sample
    }
}

/// Compares the most of the first third with the least of the last. A leak raises that floor, and a burst does not.
pub(super) fn expect_flat(samples: &[Sample]) -> Result<()> {
    ensure!(samples.len() >= FEWEST_SAMPLES, "{} samples are too few", samples.len());
    let third = samples.len() / 3;
    for (number, Usage { of, process_ids, .. }) in samples[0].iter().enumerate() {
        let series = Vec::from_iter(samples.iter().map(|sample| &sample[number]));
        ensure!(series.iter().all(|it| it.process_ids == *process_ids), "a restart hides any leak of {of}");
        let (early, late) = (&series[..third], &series[series.len() - third..]);
        let grew = |is_more: &dyn Fn(&Usage, &Usage) -> bool| {
            late.iter().all(|after| early.iter().all(|before| is_more(after, before)))
        };
        ensure!(
            !grew(&|after, before| after.files > before.files + SPARE_FILES + POOLED_FILES / third),
            "the open files of {of} grow: {:?}",
            Vec::from_iter(series.iter().map(|it| it.files))
        );
        ensure!(
            !grew(&|after, before| after.mebibytes > before.mebibytes + SPARE_MEBIBYTES),
            "the memory of {of} grows: {:.1?} MiB",
            Vec::from_iter(series.iter().map(|it| it.mebibytes))
        );
    }
    Ok(())
}

#[test]
fn steady_growth_and_a_restart_fail_the_check_and_warming_up_and_a_burst_do_not() {
    let judge = |series: [(u32, f64); 6]| {
        let usage = |(id, mebibytes)| Usage { of: "it", process_ids: vec![Some(id)], files: 9, mebibytes };
        expect_flat(&series.map(|entry| [(); 4].map(|()| usage(entry))))
    };
    let of_one_process = |series: [f64; 6]| judge(series.map(|mebibytes| (1, mebibytes)));

    of_one_process([10.0, 30.0, 30.0, 31.0, 31.0, 60.0]).unwrap();
    crate::fixture::fails_saying(of_one_process([10.0, 13.0, 16.0, 19.0, 22.0, 25.0]), "memory of it grows");
    crate::fixture::fails_saying(judge([1, 1, 1, 2, 2, 2].map(|id| (id, 10.0))), "a restart hides");
}
