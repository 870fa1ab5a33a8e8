//! One version of the product: its source tree and its binaries.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use fleetgate_local_setup::kind::source;

use crate::fixture::binary;

pub(crate) struct Release {
    source: PathBuf,
    binaries: PathBuf,
}

/// The last release, as the Makefile has unpacked and built it.
pub(crate) static OLD: LazyLock<Release> = LazyLock::new(|| {
    let directory = PathBuf::from(env::var_os("LAST_RELEASE_DIR").expect("run `make test-upgrade`"));
    Release { source: directory.join("source"), binaries: directory.join("target/debug") }
});

/// This checkout.
pub(crate) static NEW: LazyLock<Release> =
    LazyLock::new(|| Release { source: source("").into(), binaries: binary().parent().unwrap().into() });

impl Release {
    /// A path in the source tree.
    pub(crate) fn path(&self, path: &str) -> String {
        self.source.join(path).display().to_string()
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{}: {error}", self.path(path)))
    }

    /// The texts of all files under a directory of the source tree.
    pub(crate) fn read_all(&self, directory: &str) -> Vec<String> {
        texts_under(Path::new(&self.path(directory)))
    }

    pub(crate) fn binary(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    /// With none of the user's environment.
    pub(crate) fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.binary(name));
        command.env_clear();
        command
    }
}

fn texts_under(path: &Path) -> Vec<String> {
    if path.is_file() {
        return vec![String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| texts_under(&entry.unwrap().path())).collect()
}
