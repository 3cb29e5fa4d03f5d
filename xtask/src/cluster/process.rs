//! A server that a trial starts, signals and measures.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::scratch::KillOnDrop;

/// How long anything is waited for that should take a few seconds.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Process {
    child: KillOnDrop,
    log: PathBuf,
}

impl Process {
    /// Its output is added to the file `log`.
    pub(super) fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("{} did not start", command.get_program().display()))?;
        Ok(Self { child: KillOnDrop(child), log: log.to_owned() })
    }

    /// Waits until `is_ready`, and fails with the log if the process ends first.
    pub(super) fn until_ready(mut self, mut is_ready: impl FnMut() -> bool) -> Result<Self> {
        wait_for("a server to start", || self.check_alive().map(|()| is_ready()))?;
        Ok(self)
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.0.try_wait()? else { return Ok(()) };
        bail!("a server has ended ({status}):\n{}", fs::read_to_string(&self.log)?)
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.child.0.id().cast_signed()), signal)?)
    }

    /// Sends `signal`, waits for the end, and gives the exit status unless a signal ended it.
    pub(super) fn stop(&mut self, signal: Signal) -> Result<Option<i32>> {
        if self.child.0.try_wait()?.is_none() {
            self.signal(signal)?;
        }
        wait_for("a server to stop", || Ok(self.child.0.try_wait()?.is_some()))?;
        Ok(self.child.0.wait()?.code())
    }

    /// The CPU that it and all its descendants have used, those that have ended included.
    pub(super) fn cpu(&self) -> Result<Duration> {
        cpu_of_tree(&self.child.0.id().to_string()).context("a server's CPU cannot be read")
    }
}

/// `None` if the process has ended meanwhile, and so counts for its parent.
fn cpu_of_tree(pid: &str) -> Option<Duration> {
    // Linux shows these times in hundredths of a second on every platform.
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // After the name come the state and ten more fields, and then user and system time: its own, and its dead children's.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    let ticks: u32 = times.filter_map(|time| time.parse::<u32>().ok()).sum();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    Some(TICK * ticks + children.split_whitespace().filter_map(cpu_of_tree).sum())
}

pub(super) fn wait_for(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_at_most(PATIENCE, what, is_done)
}

pub(super) fn wait_at_most(patience: Duration, what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        ensure!(began.elapsed() < patience, "waited {patience:?} for {what}");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
