//! Merges one worktree's work into another, where it counts as that one's own.
//!
//! The other worktree is new, so a kill needs no undoing: it is cleared away whole.

use std::{collections::BTreeSet, fs::File, io, path::Path};

use depute_subagent::Applied;

use super::{
    delivered::Delivered,
    lock::FolderLock,
    merge::{Merge, Plan, open_target},
    swap::{Swap, Target},
    unresolved,
    work::Work,
};
use crate::{
    folder::Folder,
    setup::Setup,
    store::{
        copy::{Source, are_alike},
        layout::Layout,
    },
};

/// `folder` is the agent's folder in the worktree `into`.
pub(super) fn copy_work(setup: &Setup, from: &Layout, into: &Layout, folder: &Path) -> io::Result<Applied> {
    let target = open_target(setup, from, folder)?;
    let _alone = FolderLock::exclusive(&into.top)?;
    let work = Work::gather(setup, from, &BTreeSet::new())?;
    if work.changed.is_empty() {
        return Ok(Applied::default());
    }
    let mut plan = Merge::plan(setup, &work, &target, &Delivered::default(), &BTreeSet::new())?;
    set_aside_what_is_left_out(&work, &target, &mut plan)?;
    plan.conflicts.extend(unresolved::among(&work)?);
    // All of it stays work, whatever the other worktree ignores. A protected file is here only if it was deliberate.
    plan.deliberate = plan.changes.keys().cloned().collect();

    let swapped = swap_files(&work, &plan, &target);
    let tidied = Target::seen(&target, &from.id).remove_staging();
    swapped.and(tidied)?;
    into.sync_written()?;
    File::open(&into.top)?.sync_all()?;
    Ok(plan.outcome(&target))
}

/// Keeps the agent's side of each conflict that cannot have markers, since its own worktree may be discarded next.
fn set_aside_what_is_left_out(work: &Work, target: &Folder, plan: &mut Plan) -> io::Result<()> {
    let folder = target.path.strip_prefix(&target.top).map_err(io::Error::other)?;
    let aside = folder.join(unresolved::folder_name(&work.layout.id));
    let mut theirs = Source::new(&work.after())?;
    let mut present = Source::new(&target.on_disk(&target.top))?;
    // A conflict in a file that the target has renamed goes by the new name.
    let is_hidden_by_rename =
        plan.conflicts.iter().any(|name| !work.changed.contains(name) && !plan.changes.contains_key(name));
    for name in &work.changed {
        let is_in_conflict = plan.conflicts.contains(name) || (is_hidden_by_rename && present.stamp(name)?.is_none());
        if !is_in_conflict || plan.changes.contains_key(name) || are_alike(&plan.ours, &work.after(), name)? {
            continue;
        }
        let copy = aside.join(name);
        if theirs.copy(name, &plan.merged.join(&copy))?.is_some() {
            plan.changes.insert(copy.clone(), present.version(&copy)?);
            plan.conflicts.insert(copy);
        }
    }
    Ok(())
}

fn swap_files(work: &Work, plan: &Plan, folder: &Folder) -> io::Result<()> {
    Swap::carry_out(work, plan, folder, |swap, target| {
        let mut steps = swap.steps(target);
        steps.extend(swap.folder_syncs(&Target::stored(folder, &work.layout.id)));
        if let Err(error) = depute_os::run_to_end(&steps) {
            swap.undo(target)?;
            return Err(error);
        }
        swap.remove_emptied_folders(target, folder);
        Ok(())
    })
}
