//! `--state-dir`, from which a name server starts without the hub.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use fleetgate_shared::{scheduling::Debouncer, trust::Delivered};
use parking_lot::Mutex;
use plan::answer::{
    Lookup,
    health::{Probed, Target},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Node, copy::ZoneCopy};
use crate::sealed;

const FILE: &str = "zone";
const KIND: &str = "fleetgate-zone";
/// Each write stores the whole zone, so writing takes at most a tenth of the time.
const PAUSE_FACTOR: u32 = 9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) copy: ZoneCopy,
    pub(super) targets: Vec<(Target, Probed)>,
    pub(super) names: Vec<(String, Lookup)>,
    pub(super) serial: u32,
}

pub(super) struct StateDir {
    file: PathBuf,
    /// Keeps a second name server out for as long as this one runs.
    _lock: File,
    /// Held during a write, so that an older state cannot overtake a newer one.
    writing: tokio::sync::Mutex<()>,
    pub(super) last_write: Mutex<LastWrite>,
}

#[derive(Clone, Default)]
pub(super) struct LastWrite {
    /// The digest of the CAs that a restart would find.
    pub(super) ca_digest: Option<String>,
    pub(super) failure: Option<String>,
}

impl StateDir {
    pub(super) fn open(directory: &Path) -> anyhow::Result<(Self, Option<Stored>)> {
        let flag = || format!("--state-dir {} cannot be used", directory.display());
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory)).with_context(flag)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("{}: another name server is using it", flag()),
            locked => locked.with_context(flag)?,
        }
        for entry in fs::read_dir(directory).with_context(flag)?.flatten() {
            if entry.file_name().to_string_lossy().ends_with(sealed::PARTIAL) {
                fs::remove_file(entry.path()).with_context(flag)?;
            }
        }
        let file = directory.join(FILE);
        let stored: Option<Stored> = match File::open(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.map_err(Into::into).and_then(|opened| sealed::open(KIND, opened)).map_err(|cause| {
                anyhow::anyhow!(
                    "{} cannot be read: {cause}. Replace it with another name server's copy, or delete it to get the \
                     zone from the hub again",
                    file.display()
                )
            })?),
        };
        // Refuse a directory that is not writable, unless it has a copy to answer from. Then the hub is told instead.
        if stored.is_none() {
            tempfile::tempfile_in(directory).with_context(flag)?;
        }
        let last_write =
            Mutex::new(LastWrite { ca_digest: stored.as_ref().and_then(ca_digest), failure: None });
        Ok((Self { file, _lock: lock, writing: tokio::sync::Mutex::default(), last_write }, stored))
    }
}

fn ca_digest(stored: &Stored) -> Option<String> {
    stored.copy.head.content.cas.as_ref().map(Delivered::digest)
}

impl Node {
    pub(super) async fn keep_stored(&self) {
        let (mut changes, mut serial, mut debouncer) =
            (self.changes.subscribe(), self.serial.subscribe(), Debouncer::default());
        changes.mark_changed();
        loop {
            debouncer.wait().await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = serial.changed() => {}
            }
            let started = Instant::now();
            if self.store().await {
                debouncer.pause((started.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, RETRY));
            } else {
                debouncer.pause(RETRY);
                changes.mark_changed();
            }
        }
    }

    /// Writes the present state, and says whether that worked.
    pub async fn store(&self) -> bool {
        let _writing = self.directory.writing.lock().await;
        let stored = {
            let state = self.state.lock();
            let Some(copy) = state.copy.clone() else { return true };
            Stored {
                copy,
                targets: state.targets.to_vec(),
                names: state.names.to_vec(),
                serial: *self.serial.borrow(),
            }
        };
        let (file, ca_digest) = (self.directory.file.clone(), ca_digest(&stored));
        let written = tokio::task::spawn_blocking(move || {
            sealed::replace(&file, |out| sealed::seal(KIND, &stored, out))
        });
        let written = written.await.unwrap_or_else(|error| Err(error.into()));
        let mut last = self.directory.last_write.lock();
        match &written {
            Ok(()) => *last = LastWrite { ca_digest, failure: None },
            Err(error) => {
                if last.failure.replace(format!("it cannot write to --state-dir: {}", error.kind())).is_none()
                {
                    tracing::error!(%error, "cannot write to --state-dir; a restart would go back to an older zone");
                }
            }
        }
        written.is_ok()
    }
}
