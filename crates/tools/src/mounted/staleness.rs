//! Keeps a build that someone else has made from passing for the agent's.
//!
//! A borrowed folder such as `target` is the user's live one. If they build while an agent works, the result is newer
//! than the agent's sources, and cargo or make would call it fresh and run the user's code. Two things prevent that:
//!
//! 1. Before a command, a sample of what is borrowed is looked at. If any of it has been written, each source that
//!    differs from the user's gets the present time.
//! 2. A confined command is refused a borrowed file that is newer than that. The next command then begins with step 1.

use std::{
    collections::{HashSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::mask::parents_of_borrowed;
use crate::{
    dependencies::{holds_dependencies, is_dependency},
    paths::{Version, nanoseconds, open_below, open_folder},
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Origin, Stamp, Start},
    },
};

/// A build writes near the top of its output, as in `target/TRIPLE/debug/deps`.
const SAMPLE_DEPTH: usize = 3;
/// Each path in the sample costs every command a system call.
const SAMPLE_SIZE: usize = 400;

#[derive(Debug)]
pub(super) struct BuildWatch {
    /// What is borrowed, and is no installed dependency.
    outputs: HashSet<PathBuf>,
    /// `None` until the first command.
    sample: Option<Vec<PathBuf>>,
    /// A build before this time has been dealt with.
    checked_at: i128,
    has_met_a_newer_build: bool,
}

impl BuildWatch {
    pub(super) fn new(origin: &Origin) -> Self {
        let is_output = |name: &&Path| origin.is_overlaid && !holds_dependencies(name);
        let outputs = origin.borrowed().filter(is_output).map(PathBuf::from).collect();
        Self { outputs, sample: None, checked_at: origin.made_at, has_met_a_newer_build: false }
    }

    /// Runs before each command.
    pub(super) fn check(&mut self, layout: &Layout, origin: &Origin, view_top: &Path) -> io::Result<()> {
        if self.outputs.is_empty() {
            return Ok(());
        }
        let now = nanoseconds(SystemTime::now());
        let mut sample = self.sample.take().unwrap_or_else(|| self.take_sample(origin));
        if self.has_met_a_newer_build || sample.iter().any(|path| self.is_new(path)) {
            sample = self.take_sample(origin);
            touch_what_differs(layout, origin, view_top)?;
            self.checked_at = now;
            self.has_met_a_newer_build = false;
        }
        self.sample = Some(sample);
        Ok(())
    }

    /// Whether the file called `name` is a borrowed one that someone else has written since the last check.
    pub(super) fn is_foreign_build(&mut self, name: &Path, layout: &Layout, view_top: &Path) -> bool {
        let is_foreign = name.ancestors().any(|output| self.outputs.contains(output))
            && !is_dependency(name)
            && !is_log(name)
            && layout.top.join(name).symlink_metadata().is_err()
            && self.is_new(&view_top.join(name));
        self.has_met_a_newer_build |= is_foreign;
        is_foreign
    }

    /// A time in the future says nothing, and would count for ever.
    fn is_new(&self, path: &Path) -> bool {
        let time = Version::of(path).map(|version| version.modified);
        time.is_some_and(|time| time >= self.checked_at && time <= nanoseconds(SystemTime::now()))
    }

    /// The uppermost of the borrowed files and folders, and the folders that hold them.
    fn take_sample(&self, origin: &Origin) -> Vec<PathBuf> {
        let mut sample = Vec::new();
        let mut ahead = VecDeque::new();
        for source in built_sources(origin) {
            sample.extend(parents_of_borrowed(origin).into_iter().take(SAMPLE_SIZE / 2).map(|name| source.join(name)));
            ahead.extend(self.outputs.iter().map(|name| (source.join(name), 0)));
        }
        while sample.len() < SAMPLE_SIZE
            && let Some((path, depth)) = ahead.pop_front()
        {
            if depth < SAMPLE_DEPTH {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten().take(SAMPLE_SIZE / 10);
                ahead.extend(entries.map(|entry| (entry.path(), depth + 1)));
            }
            if !is_log(&path) {
                sample.push(path);
            }
        }
        sample
    }
}

/// A server that the user keeps running writes these all the time, and nothing runs them.
fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "log")
}

/// The sources whose files someone else builds. The masks of the worktrees above are layers too, but hold no files.
fn built_sources(origin: &Origin) -> impl Iterator<Item = PathBuf> {
    // A mask has a `.git` too, but that is a whiteout.
    let is_checkout = |source: &Path| source.join(".git").metadata().is_ok_and(|git| git.is_dir() || git.is_file());
    origin.sources().into_iter().filter(move |source| is_checkout(source))
}

/// Gives the present time to each of the worktree's files that differs from a source's, so that a build redoes it.
fn touch_what_differs(layout: &Layout, origin: &Origin, view_top: &Path) -> io::Result<()> {
    let mut start: Start = start::load(&layout.start_file())?;
    let mut sources = built_sources(origin).map(|source| Source::new(&source)).collect::<io::Result<Vec<_>>>()?;
    let mut own = Source::new(&layout.top)?;
    let view = open_folder(view_top)?;
    let mut has_new_stamps = false;
    for (name, file) in &mut start {
        let name = Path::new(name);
        let Some(stamp) = own.stamp(name)? else { continue };
        if sources.iter_mut().all(|source| source.version(name).ok().flatten() == Some(stamp.version)) {
            continue;
        }
        // A symlink is not opened, and a build goes by its target's time.
        let Ok(opened) = open_below(&view, name) else { continue };
        opened.set_modified(SystemTime::now())?;
        // A file that the agent has not changed must not look changed now.
        if stamp == file.stamp {
            file.stamp = Stamp::from(&opened.metadata()?);
            has_new_stamps = true;
        }
    }
    if has_new_stamps { start::save(&layout.start_file(), &start) } else { Ok(()) }
}
