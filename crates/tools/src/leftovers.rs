//! Clears away what killed processes have left.

use depute_config::{Paths, Settings};

use crate::setup::Setup;

/// Removes the temp folders and half-made worktrees of processes that have died, and finishes or undoes a merge that
/// one had begun. A host calls it when it starts. With nothing to clear, it lists one folder.
///
/// It never waits for a live process. What it cannot clear now stays for the next call.
pub fn clear_leftovers(settings: &Settings, paths: &Paths) {
    if paths.home.join("tmp").read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        clear(&Setup::new(settings, paths, Vec::new()));
    }
}

#[cfg(feature = "worktree")]
fn clear(setup: &Setup) {
    crate::worktree::recover_all(setup);
}

/// Only the temp folders. Another claim may hold the one way to undo a merge, which this build cannot do.
#[cfg(not(feature = "worktree"))]
fn clear(setup: &Setup) {
    use crate::claim::Claim;
    let is_temp =
        |folder: &std::path::PathBuf| folder.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"agent-"));
    Claim::all(setup).filter(is_temp).for_each(|folder| drop(Claim::take_over(&folder)));
}
