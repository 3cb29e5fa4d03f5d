//! Gives a new worktree the files of another, so that a check can run on them and leave nothing behind.
//!
//! The new one keeps the ignored files that it was lent or that `worktree.setup` made. Those hold the test runner and the
//! dependencies, so nothing that the agent did to those may reach its check. Any other ignored file that it has written on
//! purpose is work like the rest.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{borrow::folders_of, scan, work::Work};
use crate::{
    dependencies::is_installed,
    git::Tracked,
    paths::{open_below, open_folder},
    setup::Setup,
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Origin, Start},
    },
};

/// Makes the files of `work` the start of `copy`, and returns the changed files that it has left out.
pub(super) fn mirror(setup: &Setup, work: &Work, copy: &Layout) -> io::Result<BTreeSet<PathBuf>> {
    let start: Start = start::load(&copy.start_file())?;
    let left_out = changes_to_lent_files(work, copy, &start)?;
    let mut wanted: BTreeSet<&Path> = work.start.keys().map(Path::new).collect();
    wanted.extend(work.changed.difference(&left_out).map(PathBuf::as_path));

    let mut own = Source::new(&work.layout.top)?;
    let mut has_changed = false;
    // Removals come first, while no symlink of the agent's can lie on the way to a file.
    for name in start.keys().map(Path::new) {
        if !wanted.contains(name) || own.stamp(name)?.is_none() {
            remove(name, &copy.top, &work.layout.top)?;
            has_changed = true;
        }
    }
    let top = open_folder(&copy.top)?;
    for name in wanted {
        let Some(version) = own.version(name)? else { continue };
        let is_same = start.get(name.as_os_str()).is_some_and(|file| file.stamp.version == version);
        if is_same && !work.changed.contains(name) {
            continue;
        }
        has_changed = true;
        if own.copy_over(name, &copy.top)?.is_some_and(|copied| copied.is_file()) {
            // The user may have built since the agent wrote it, and that build must not pass for this file's.
            open_below(&top, name)?.set_modified(SystemTime::now())?;
        }
    }
    if has_changed {
        Work::gather(setup, copy, &BTreeSet::new())?.adopt_as_start()?;
    }
    Ok(left_out)
}

/// The work that lies among the installed files which `copy` has of its own. `start` is the copy's.
fn changes_to_lent_files(work: &Work, copy: &Layout, start: &Start) -> io::Result<BTreeSet<PathBuf>> {
    let origin: Origin = start::load(&copy.origin_file())?;
    let borrowed: BTreeSet<_> = origin.borrowed().collect();
    let with_sources = folders_of(start);
    let is_from_setup = |path: &Path| {
        let is_source = with_sources.contains(path) || start.contains_key(path.as_os_str());
        !is_source && copy.top.join(path).symlink_metadata().is_ok()
    };
    let is_lent = |name: &&PathBuf| {
        let is_ignored = work.ignored.contains(*name);
        name.ancestors().any(|path| borrowed.contains(path) || (is_ignored && is_from_setup(path)))
    };
    let new = work.changed.iter().filter(|name| !work.start.contains_key(name.as_os_str()));
    let mut tops = origin.sources();
    tops.push(copy.top.clone());
    Ok(new.filter(is_lent).filter(|name| tops.iter().any(|top| is_installed(top, name))).cloned().collect())
}

/// The files of its start that a check has changed or removed in `copy`, each with whether git tracks it.
pub(super) fn rewritten(setup: &Setup, copy: &Work) -> io::Result<Vec<(PathBuf, bool)>> {
    let names: Vec<_> = copy.changed.iter().filter(|name| copy.start.contains_key(name.as_os_str())).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let tracked = Tracked::of(setup, &scan::repository_at(&copy.layout.top)?);
    Ok(names.into_iter().map(|name| (name.clone(), tracked.contains(name))).collect())
}

/// Removes a file below `top`, and the folders that it leaves empty unless `model` has them.
fn remove(name: &Path, top: &Path, model: &Path) -> io::Result<()> {
    fs::remove_file(top.join(name))?;
    for folder in name.ancestors().skip(1) {
        if model.join(folder).is_dir() || fs::remove_dir(top.join(folder)).is_err() {
            break;
        }
    }
    Ok(())
}
