//! Clears away what killed processes have left.

use depute_config::{Paths, Settings};

use crate::{
    claim::{Claim, ListedClaim},
    setup::Setup,
};

/// Removes the temp folders and half-made worktrees of processes that have died, and finishes or undoes a merge that
/// one had begun. A host calls it when it starts. With nothing to clear, it lists one folder.
///
/// It never waits for a live process. What it cannot clear now stays for the next call.
pub fn clear_leftovers(settings: &Settings, paths: &Paths) {
    if paths.home.join("tmp").read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let setup = Setup::new(settings, paths, Vec::new());
        for listed in Claim::all(&setup) {
            clear(&setup, &listed);
        }
    }
}

#[cfg(feature = "worktree")]
fn clear(setup: &Setup, listed: &ListedClaim) {
    if let Err(error) = crate::worktree::recover(setup, listed) {
        tracing::warn!(%error, "{} cannot be cleared away yet", listed.path.display());
    }
}

/// Clears only a temp folder. Another claim may hold the one way to undo a merge, which this build cannot do.
#[cfg(not(feature = "worktree"))]
fn clear(_: &Setup, listed: &ListedClaim) {
    if listed.purpose == crate::claim::Purpose::AgentTemp {
        // Dropping a claim removes its folder.
        drop(Claim::take_over(&listed.path));
    }
}
