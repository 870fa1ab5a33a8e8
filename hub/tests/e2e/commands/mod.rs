//! The operator's commands.

mod add;
mod detach;
mod doctor;
mod explain;
mod mutate;
mod plan;
mod plugins;
mod usage;

use std::{path::Path, process::Stdio};

use fleetgate_local_setup::Cluster;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::fixture::*;

#[derive(Debug)]
pub(crate) struct Ran {
    code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    /// Its output, after a success.
    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    #[track_caller]
    fn fails_saying(&self, words: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:#?}");
    }

    /// The words of the line that starts with this one.
    #[track_caller]
    fn row(&self, first: &str) -> Vec<&str> {
        let mut rows = self.text().lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.find(|words| words.first() == Some(&first)).unwrap_or_else(|| panic!("no {first} in {self:#?}"))
    }
}

async fn finish(command: &mut Command, input: &str) -> Ran {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.kill_on_drop(true).spawn().unwrap();
    // It may fail before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stdout.contains('\x1b') && !stderr.contains('\x1b'), "colour in a pipe: {stdout}{stderr}");
    Ran { code: output.status.code(), stdout, stderr }
}

/// With no kubeconfig but one that `args` names.
pub(crate) async fn offline(args: &[&str], input: &str) -> Ran {
    finish(Command::new(binary()).env_clear().env("HOME", env!("CARGO_TARGET_TMPDIR")).args(args), input)
        .await
}

/// Against the site's hub.
pub(crate) async fn fleetgate(site: &Site, args: &[&str]) -> Ran {
    offline(&[args, &["--kubeconfig", admin(site.control), "-n", &site.namespace]].concat(), "").await
}

pub(crate) fn admin(cluster: &Cluster) -> &str {
    text(cluster.kubeconfig_file())
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// As an instance of the site's own, since the accounts that it makes outlive the test's loan of the cluster.
async fn own_instance(flags: &[&str]) -> (Site, fleetgate_local_setup::Replica, String) {
    let site = Site::new().await;
    let instance = format!("--instance={}", site.namespace);
    let hub = site.start_hub(&[flags, &["--manage=*", &instance]].concat()).await;
    (site, hub, instance)
}
