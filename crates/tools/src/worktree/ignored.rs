//! Tells which of a worktree's ignored files are the agent's work.
//!
//! Those that a worktree starts with may be secrets, so they stay out of its starting commit. A plain copy of each is
//! kept instead, to tell whether it has changed, and to merge from if it has.

use std::{collections::HashSet, fs, io, path::Path};

use bstr::{BString, ByteSlice};
use cap_std::{ambient_authority, fs::Dir};
use ignore::WalkBuilder;

use super::{
    git::Git,
    layout::{Layout, git_name},
    snapshot::{is_file, names_of},
};

/// The folders that hold caches and dependencies, besides those with a `CACHEDIR.TAG`.
const CACHES: [&str; 9] =
    ["__pycache__", ".cache", ".gradle", ".next", ".tox", ".venv", "node_modules", "target", "venv"];

/// The files that `git`'s index lacks and the agent made or changed. In a cache, only a file tool's writes count.
pub(super) fn work(git: &Git, layout: &Layout) -> io::Result<Vec<BString>> {
    let stamp = |path: &Path| path.symlink_metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
    let mut names = [outside_caches(git)?, layout.written()?].concat();
    names.retain(|name| stamp(&git.file(name)) != stamp(&layout.originals().join(name.to_path_lossy())));
    Ok(names)
}

/// Makes the files that `git`'s index lacks part of the worktree's start.
pub(super) fn keep_originals(git: &Git, layout: &Layout) -> io::Result<()> {
    outside_caches(git)?.iter().try_for_each(|name| copy(name, &layout.top, &layout.originals()))
}

/// A cache is too large to keep whole, so one of its files is kept when it is about to be written for the first time.
pub(super) fn keep_if_cached(layout: &Layout, path: &Path) -> io::Result<()> {
    let name = git_name(&layout.top, path);
    let is_cached = path.ancestors().skip(1).take_while(|folder| *folder != layout.top).any(is_cache);
    if is_cached && !layout.written()?.contains(&name) { copy(&name, &layout.top, &layout.originals()) } else { Ok(()) }
}

/// Copies a file, with its time, from one top folder to another that lacks it. A symlink stays one, and none on the
/// way can lead out of either folder.
pub(super) fn copy(name: &BString, from: &Path, to: &Path) -> io::Result<()> {
    let path = &name.to_path_lossy();
    if !is_file(&from.join(path)) || to.join(path).symlink_metadata().is_ok() {
        return Ok(());
    }
    let attempt = || {
        fs::create_dir_all(to)?;
        let open = |top| Dir::open_ambient_dir(top, ambient_authority());
        let (from, to) = (open(from)?, open(to)?);
        path.parent().map(|folder| to.create_dir_all(folder)).transpose()?;
        match from.symlink_metadata(path)? {
            #[cfg(unix)]
            it if it.is_symlink() => to.symlink_contents(from.read_link_contents(path)?, path),
            it if it.is_file() => {
                from.copy(path, &to, path)?;
                to.open(path)?.into_std().set_modified(it.modified()?.into_std())
            }
            _ => Ok(()),
        }
    };
    attempt().map_err(|error| io::Error::other(format!("cannot copy {name}: {error}")))
}

fn outside_caches(git: &Git) -> io::Result<Vec<BString>> {
    let indexed: HashSet<_> = git.records(&["ls-files", "-z"])?.into_iter().collect();
    let mut walk = WalkBuilder::new(&git.top);
    walk.standard_filters(false).filter_entry(|it| it.file_name() != ".git" && !is_cache(it.path()));
    Ok(names_of(git, &walk)?.into_iter().filter(|name| !indexed.contains(name)).collect())
}

fn is_cache(path: &Path) -> bool {
    path.is_dir() && (CACHES.iter().any(|name| path.ends_with(name)) || path.join("CACHEDIR.TAG").exists())
}
