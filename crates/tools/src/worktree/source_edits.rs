//! Tells whether the tracked files of a folder have been edited since a worktree was made from it.
//!
//! Untracked files do not count: they are mostly logs and output, such as the results of the very run that is asking.

use std::{io, path::Path};

use super::{scan, work::versions_before_setup};
use crate::{
    git::Tracked,
    setup::Setup,
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Origin, Start},
    },
};

/// Compares lengths and times, which the worktree's copies have kept. It reads no file.
pub(super) fn any_since_start(setup: &Setup, layout: &Layout) -> io::Result<bool> {
    let origin: Origin = start::load(&layout.origin_file())?;
    let Some(top) = origin.sources.first().map(Path::new).filter(|top| top.is_dir()) else { return Ok(true) };
    let start: Start = start::load(&layout.start_file())?;
    let before_setup = versions_before_setup(layout)?;
    let tracked = Tracked::of(setup, &scan::repository_at(top)?);
    let mut source = Source::new(top)?;

    for (name, file) in start.iter().filter(|(_, file)| !file.is_from_setup) {
        // Whether a file that is gone was tracked can no longer be told.
        let Some(now) = source.version(name.as_ref())? else { return Ok(true) };
        // A submodule's files are not in this index, but they have blobs.
        let is_tracked = file.blob.is_some() || tracked.contains(name.as_ref());
        let at_start = before_setup.get(name).unwrap_or(&file.stamp.version);
        if is_tracked && now != *at_start {
            return Ok(true);
        }
    }
    for name in tracked.names() {
        let is_new = !start.contains_key(name.as_os_str()) && !before_setup.contains_key(name.as_os_str());
        if is_new && source.version(name)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
