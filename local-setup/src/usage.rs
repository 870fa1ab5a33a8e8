//! A process's use of memory, files and CPU, read from `/proc`.

use std::{fs, thread::available_parallelism};

use anyhow::{Context, Result, ensure};

use crate::Process;

impl Process {
    /// The most resident memory that this run has had, in MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        self.memory("VmHWM")
    }

    /// Its resident heap and stacks, in MiB. The pages of its code do not count.
    pub fn allocated_memory(&self) -> Result<f64> {
        self.memory("RssAnon")
    }

    /// A field of `/proc/<pid>/status`, such as `VmRSS`, in MiB.
    pub(crate) fn memory(&self, name: &str) -> Result<f64> {
        mebibytes(&self.in_proc("status")?, name)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(self.in_proc("fd")?)?.count())
    }

    /// The CPU time of all its threads. It is read from `schedstat`, since `stat` counts only hundredths of a second.
    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in fs::read_dir(self.in_proc("task")?)? {
            // A thread may end while the others are read.
            let Ok(times) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
            nanoseconds += times.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        ensure!(nanoseconds > 0.0, "this kernel does not account for threads' time in /proc");
        Ok(nanoseconds / 1e9)
    }

    fn in_proc(&self, entry: &str) -> Result<String> {
        Ok(format!("/proc/{}/{entry}", self.id().context("the process does not run")?))
    }
}

pub(crate) fn machine() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let (memory, load) = (mebibytes("/proc/meminfo", "MemTotal")?, fs::read_to_string("/proc/loadavg")?);
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!("{} cores of {model}, {:.0} GiB, load {load}", available_parallelism()?, memory / 1024.0))
}

fn mebibytes(file: &str, name: &str) -> Result<f64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    Ok(value.with_context(|| format!("{file} has no {name}"))?.trim().into())
}
