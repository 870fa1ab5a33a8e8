//! Child processes that cannot outlive this one.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::io::AsyncWriteExt;

use crate::wait;

/// A shell that runs a clean-up script when this value is dropped or this process dies. It waits for EOF on a
/// pipe, which the kernel closes even where `Drop` never runs: after SIGKILL, or for a static.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Kills every process that [`Self::adopt`] put in its group.
    pub(crate) fn for_processes() -> Result<Self> {
        Self::start("kill -s KILL 0", Path::new(""))
    }

    /// Removes the directory. It tries twice, since dying processes may create files during the first attempt.
    /// Argo CD makes its checkouts unreadable, and then only root could remove them.
    pub(crate) fn for_directory(directory: &Path) -> Result<Self> {
        Self::start(r#"rm -rf "$1" || { sleep 1; chmod -R u+rwX "$1"; rm -rf "$1"; }"#, directory)
    }

    fn start(script: &str, argument: &Path) -> Result<Self> {
        // The shell ignores SIGHUP, which an orphaned process group gets if a member is stopped. It has its
        // own group so that Ctrl-C does not kill it.
        let shell = Command::new("sh")
            .args(["-c", &format!("trap '' HUP; read -r _; {script}"), "watchdog"])
            .arg(argument)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Ok(Self(shell.context("starting sh")?))
    }

    pub(crate) fn adopt(&self, command: &mut Command) {
        command.process_group(self.0.id().cast_signed());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which triggers the script.
        let _ = self.0.wait();
    }
}

/// A server that can be stopped and started again, with its output in one log file.
pub struct Process {
    command: Mutex<Command>,
    log: PathBuf,
    running: Mutex<Option<Running>>,
}

struct Running {
    child: Child,
    _watchdog: Watchdog,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Process {
    /// Prepares the process without starting it.
    pub fn new(command: Command, log: PathBuf) -> Self {
        Self { command: Mutex::new(command), log, running: Mutex::new(None) }
    }

    /// Changes the command for the next start.
    pub fn configure(&self, change: impl FnOnce(&mut Command) -> &mut Command) {
        change(&mut self.command.lock());
    }

    pub fn start(&self) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log)?;
        let watchdog = Watchdog::for_processes()?;
        let mut command = self.command.lock();
        watchdog.adopt(&mut command);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("starting {}", command.get_program().display()))?;
        *self.running.lock() = Some(Running { child, _watchdog: watchdog });
        Ok(())
    }

    /// Waits for `check`, but gives up as soon as the process exits. The error ends with its log.
    pub async fn until(&self, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let outcome = wait::within(2 * wait::DEADLINE, what, async || match self.status()? {
            Some(status) => Ok(Some(status)),
            None => check().await.map(|()| None),
        });
        match outcome.await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => bail!("waited until {what}, but it ended ({status}):\n{}", self.log_tail()),
            Err(error) => bail!("{error:#}\n{}", self.log_tail()),
        }
    }

    /// SIGTERM, then waits for the exit.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.terminate()?;
        self.exited().await
    }

    /// SIGTERM, without waiting.
    pub fn terminate(&self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    pub async fn exited(&self) -> Result<ExitStatus> {
        wait::until("the process exits", async || self.status()?.context("it still runs")).await
    }

    /// SIGKILL. The process is gone when this returns.
    pub fn kill(&self) {
        self.running.lock().take();
    }

    /// SIGSTOP: connections stay open and nothing answers.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    pub fn id(&self) -> Option<u32> {
        self.running.lock().as_ref().map(|running| running.child.id())
    }

    pub fn log_file(&self) -> &Path {
        &self.log
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }

    /// For `Drop`: prints the end of the log if a test is failing.
    pub(crate) fn print_log_if_panicking(&self, title: &str) {
        if std::thread::panicking() {
            eprintln!("--- {title} ---\n{}", self.log_tail());
        }
    }

    fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.running.lock().as_mut().context("the process was not started")?.child.try_wait()?)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let mut running = self.running.lock();
        let child = &mut running.as_mut().context("the process was not started")?.child;
        // Once the child is reaped, its PID may belong to another process.
        if let Some(status) = child.try_wait()? {
            bail!("the process has already ended ({status}):\n{}", self.log_tail());
        }
        Ok(kill_process(Pid::from_child(child), signal)?)
    }
}

/// Runs a command to its end with `input` on stdin. Gives its stdout, or an error with its stderr.
pub async fn run(mut command: Command, input: &str) -> Result<String> {
    let watchdog = Watchdog::for_processes()?;
    watchdog.adopt(&mut command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let program = command.get_program().display().to_string();
    let mut child =
        tokio::process::Command::from(command).spawn().with_context(|| format!("starting {program}"))?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    // A command that does not read its input is judged by its exit status alone.
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, stderr.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Raises the limit of open files to the maximum, for this process and the children that it starts afterwards.
pub fn raise_file_limit() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?)
}

/// A command that inherits no `KUBECONFIG`, proxy or `FLEETGATE_*` setting of the user's.
pub(crate) fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}
