//! Kills an apply at random moments: the process alone, or with all its descendants.

use std::{
    fs,
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    change::{Trees, Waiting},
    tally::Tally,
};
use crate::{
    project::Run,
    scratch::{KillOnDrop, Scratch},
};

/// Returns whether it found no flaw.
pub(super) fn run(binary: &Path, trees: &Trees, kills: usize, seed: u64) -> Result<bool> {
    let prepare = || Waiting::prepare(Scratch::new(binary)?, trees);
    // The longest of a few, so that the kills reach the very end of an apply. One that comes too late is not counted.
    let mut whole = Duration::ZERO;
    for _ in 0..3 {
        let waiting = prepare()?;
        let start = Instant::now();
        waiting.apply().read().context("in an apply with no kill")?;
        whole = whole.max(start.elapsed());
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut tally = Tally::default();
    while tally.attempts() < kills {
        let lifetime = whole.mul_f64(rng.f64());
        let with_descendants = rng.bool();
        let waiting = prepare()?;
        if apply_and_kill(&waiting, lifetime, with_descendants)? {
            let (state, flaws) = waiting.recover()?;
            let victims = if with_descendants { "with its descendants" } else { "alone" };
            tally.add(&format!("killed {victims} after {lifetime:.1?}"), state, flaws);
        }
    }
    Ok(tally.report(&format!("{kills} kills within {whole:.0?}")))
}

/// Returns false if the apply ended first.
fn apply_and_kill(waiting: &Waiting<'_>, lifetime: Duration, with_descendants: bool) -> Result<bool> {
    let mut child = KillOnDrop(waiting.apply().stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    thread::sleep(lifetime);
    if with_descendants {
        // Children go first: while its parent is stopped, a dead process keeps its id.
        for process in stop_with_descendants(Pid::from_raw(child.0.id().try_into()?)).into_iter().rev() {
            let _ = kill(process, Signal::SIGKILL);
        }
    }
    child.0.kill()?;
    let status = child.0.wait()?;
    ensure!(status.code().is_none_or(|code| code == 0), "an apply failed by itself ({status})");
    Ok(status.code().is_none())
}

/// Stops a process and its descendants, each before its children are looked for, so that none starts another unseen.
/// A process group would miss those that have left it.
fn stop_with_descendants(top: Pid) -> Vec<Pid> {
    let mut found = vec![top];
    let mut next = 0;
    while let Some(&process) = found.get(next) {
        // It may have ended by itself.
        let _ = kill(process, Signal::SIGSTOP);
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw));
        }
        next += 1;
    }
    found
}
