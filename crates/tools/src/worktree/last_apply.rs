//! Tells whether work has been applied to a folder since a worktree was made from it.
//!
//! Each apply leaves a new random number for its folder, and each worktree keeps the one that it found. Both happen
//! under the folder's lock, so no clock is involved.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use depute_config::text::digest;

use crate::{
    paths::unless_missing,
    setup::Setup,
    store::{copy::with_folders, layout::Layout, start},
};

/// Says that the folder at `top` is about to change. It comes first, so that no kill can leave an apply unnoted.
pub(super) fn note(setup: &Setup, top: &Path) -> io::Result<()> {
    let file = file_of(setup, top);
    with_folders(&file, || start::save(&file, &fastrand::u64(..)))
}

/// Has a new worktree keep the number of its source.
pub(super) fn remember(setup: &Setup, top: &Path, layout: &Layout) -> io::Result<()> {
    match read(&file_of(setup, top))? {
        Some(number) => fs::write(layout.last_apply_to_source(), number),
        None => Ok(()),
    }
}

/// Whether nothing has been applied to the folder at `top` since the worktree was made. A worktree without a number was
/// made before the first apply that left one.
pub(super) fn is_current(setup: &Setup, top: &Path, layout: &Layout) -> io::Result<bool> {
    Ok(read(&file_of(setup, top))? == read(&layout.last_apply_to_source())?)
}

fn read(file: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_missing(fs::read(file))
}

fn file_of(setup: &Setup, top: &Path) -> PathBuf {
    match Layout::around(setup, top) {
        Some((worktree, _)) => worktree.last_apply(),
        None => {
            let name = digest(top.as_os_str().as_encoded_bytes());
            setup.places().home.join("applies").join(name)
        }
    }
}
