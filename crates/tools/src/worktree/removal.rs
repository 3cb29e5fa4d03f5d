//! Removes a worktree's files.

use std::{fs, io};

use super::legacy;
use crate::{claim::remove_tree, paths::unless_missing, setup::Setup, store::layout::Layout};

/// Removes whatever there is of a worktree.
pub(super) fn remove(setup: &Setup, layout: &Layout) -> io::Result<()> {
    // From here on a half-removed worktree is an error, and not a change that deletes files.
    unless_missing(fs::remove_file(layout.origin_file()))?;
    legacy::release(setup, layout)?;
    remove_tree(&layout.top)?;
    remove_tree(&layout.notes())
}
