//! Works out what applying a worktree would change in a folder that may have changes of its own. It writes nothing there.
//!
//! Git merges three small trees of only the files concerned: as they started, as the folder has them, and as the agent
//! has them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use depute_subagent::Applied;

use super::{
    delivered::Delivered,
    held_back::HoldBack,
    legacy::open_folder,
    original::MAX_SAVED_BYTES,
    scan,
    trees::Trees,
    unresolved::{OUR_LABEL, THEIR_LABEL},
    work::{Work, versions_before_setup},
};
use crate::{
    folder::Folder,
    paths::Version,
    setup::Setup,
    store::{
        copy::{Source, are_alike},
        layout::Layout,
        start::{Origin, load},
    },
};

/// Among more new files than this, git would not look for a renamed one either.
const MAX_RENAME_CANDIDATES: usize = 1000;

/// What is to change. Names are from the top.
#[derive(Default)]
pub(super) struct Plan {
    /// Each file with the version that the folder had of it when the merge was made.
    pub(super) changes: BTreeMap<PathBuf, Option<Version>>,
    /// Holds the new content. A file that it lacks is to be deleted.
    pub(super) merged: PathBuf,
    pub(super) conflicts: BTreeSet<PathBuf>,
    /// The changes that count as made on purpose, if the folder is a worktree.
    pub(super) deliberate: BTreeSet<PathBuf>,
    /// Holds copies of the folder's files.
    pub(super) ours: PathBuf,
}

impl Plan {
    /// What carrying it out does, by the names that the files have in `folder`.
    pub(super) fn outcome(&self, folder: &Folder) -> Applied {
        Applied { files: sorted_names(folder, self.changes.keys()), conflicts: sorted_names(folder, &self.conflicts) }
    }

    /// Whether the folder has each of the changed files as the worktree found it.
    pub(super) fn starts_from_the_same_files(&self, work: &Work) -> io::Result<bool> {
        let before_setup = versions_before_setup(&work.layout)?;
        let mut ours = Source::new(&self.ours)?;
        for name in &work.changed {
            let is_same = match before_setup.get(name.as_os_str()) {
                Some(&version) if ours.version(name)? == Some(version) => true,
                _ => are_alike(&work.before(), &self.ours, name)?,
            };
            if !is_same {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn sorted_names<'a>(folder: &Folder, names: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    let sorted: BTreeSet<_> = names.into_iter().map(|name| folder.name(&folder.top.join(name))).collect();
    sorted.into_iter().collect()
}

/// Opens the folder that a worktree is to be merged into, which must be of the same repository.
pub(super) fn open_target(setup: &Setup, layout: &Layout, folder: &Path) -> io::Result<Folder> {
    let origin: Origin = load(&layout.origin_file())?;
    let target = open_folder(setup, &folder.into())?.with_top(origin.shown_at());
    if !target.path.starts_with(&target.top) {
        return Err(io::Error::other(format!("it was made from {}, not from this folder", target.top.display())));
    }
    Ok(target)
}

/// A three-way merge while it is worked out. "Ours" is the target folder, and "theirs" the agent's worktree.
pub(super) struct Merge<'a> {
    setup: &'a Setup,
    work: &'a Work,
    target: &'a Folder,
    /// Copies of the target's files, and the version of each.
    ours: PathBuf,
    versions: BTreeMap<PathBuf, Version>,
}

impl<'a> Merge<'a> {
    /// The `withheld` files are conflicts that leave the target's files alone.
    pub(super) fn plan(
        setup: &'a Setup,
        work: &'a Work,
        target: &'a Folder,
        delivered: &Delivered,
        withheld: &BTreeSet<PathBuf>,
    ) -> io::Result<Plan> {
        let mut merge = Self { setup, work, target, ours: work.scratch.path().join("ours"), versions: BTreeMap::new() };
        merge.copy_our_side(work.changed.union(&delivered.names))?;
        let label = format!("{THEIR_LABEL}{}", work.layout.id);
        let was_applied_before = !delivered.names.is_empty();
        let unresolved = if was_applied_before { merge.still_marked(&label)? } else { Vec::new() };
        if work.origin.has_line_ends_of_a_checkout {
            merge.match_line_ends()?;
        }
        merge.forget_what_the_target_never_had()?;
        delivered.advance(&work.before(), &merge.ours)?;

        let trees = Trees::new(setup, work.scratch.path())?;
        let base = trees.tree_of(&work.before())?;
        let ours = trees.tree_of(&merge.ours)?;
        let theirs = trees.tree_of(&work.after())?;
        let outcome = trees.merge(&merge.ours, &base, [(OUR_LABEL, &ours), (&label, &theirs)])?;
        let merged = work.scratch.path().join("merged");
        let mut plan = Plan { merged, conflicts: outcome.conflicts, ours: merge.ours.clone(), ..Plan::default() };
        fs::create_dir(&plan.merged)?;
        // While the markers of an earlier apply remain, nothing is merged at all.
        if !unresolved.is_empty() {
            plan.conflicts.extend(unresolved);
            return Ok(plan);
        }
        let names = trees.extract_changes(&ours, &outcome.tree, &plan.merged)?;
        plan.changes = names.into_iter().map(|name| (name.clone(), merge.versions.get(&name).copied())).collect();
        let hold_back = HoldBack { setup, work, target, withheld, ours: &merge.ours, merged: &plan.merged };
        let held = hold_back.held_among(&plan.changes, &plan.conflicts)?;
        plan.changes.retain(|name, _| !held.contains(name));
        plan.conflicts.extend(held);
        let is_deliberate = |name: &&PathBuf| work.written.contains(*name) || work.ignored.contains(*name);
        plan.deliberate = plan.changes.keys().filter(is_deliberate).cloned().collect();
        Ok(plan)
    }

    /// Copies the target's files of these names, the attributes that say how to merge them, and any new file that one
    /// of them may have been renamed to.
    fn copy_our_side<'n>(&mut self, names: impl Iterator<Item = &'n PathBuf>) -> io::Result<()> {
        fs::create_dir(&self.ours)?;
        let mut source = Source::new(&self.target.on_disk(&self.target.top))?;
        let mut names: BTreeSet<_> = names.cloned().collect();
        let may_be_renamed = |name: &PathBuf| {
            let is_gone = source.stamp(name).is_ok_and(|stamp| stamp.is_none());
            is_gone && self.work.start.contains_key(name.as_os_str())
        };
        if names.iter().any(may_be_renamed) {
            names.extend(self.rename_candidates()?);
        }
        let folders: BTreeSet<_> = names.iter().flat_map(|name| name.ancestors().skip(1)).collect();
        let attributes: Vec<_> = folders.into_iter().map(|folder| folder.join(".gitattributes")).collect();
        names.extend(attributes);

        for name in names {
            // Taken first, so that an edit during the copy is noticed when the files are swapped.
            if let Some(version) = source.version(&name)? {
                source.copy(&name, &self.ours.join(&name))?;
                self.versions.insert(name, version);
            }
        }
        Ok(())
    }

    /// The target's new files, one of which may be a file that the agent has changed under its old name.
    fn rename_candidates(&self) -> io::Result<Vec<PathBuf>> {
        let top = self.target.stored_at(&self.target.top);
        let mut names = scan::unignored(self.setup, &top)?;
        let is_small = |name: &PathBuf| Version::of(&top.join(name)).is_some_and(|it| it.length <= MAX_SAVED_BYTES);
        let is_deputes = |name: &PathBuf| self.setup.places().is_deputes(&self.target.top.join(name), &self.target.top);
        names.retain(|name| !self.work.start.contains_key(name.as_os_str()) && is_small(name) && !is_deputes(name));
        Ok(if names.len() <= MAX_RENAME_CANDIDATES { names } else { Vec::new() })
    }

    /// The files that still hold the markers of an earlier conflict with `label`.
    fn still_marked(&self, label: &str) -> io::Result<Vec<PathBuf>> {
        let marker = format!(">>>>>>> {label}");
        let mut marked = Vec::new();
        for (name, version) in &self.versions {
            let file = self.ours.join(name);
            if version.length <= MAX_SAVED_BYTES && !file.is_symlink() && fs::read(file)?.contains_str(&marker) {
                marked.push(name.clone());
            }
        }
        Ok(marked)
    }

    /// A file that `setup` or a command made before the agent changed it is new to the target, not deleted from it.
    fn forget_what_the_target_never_had(&self) -> io::Result<()> {
        for name in self.work.changed.iter().filter(|name| !self.versions.contains_key(*name)) {
            let was_the_targets = self.work.start.get(name.as_os_str()).is_some_and(|file| !file.is_from_setup);
            if !was_the_targets && Source::new(&self.work.before())?.stamp(name)?.is_some() {
                fs::remove_file(self.work.before().join(name))?;
            }
        }
        Ok(())
    }

    /// Gives the files of a checkout the line ends that the target has. Else every line would be in conflict.
    fn match_line_ends(&self) -> io::Result<()> {
        let text = |top: &Path, name: &Path| {
            let is_small =
                top.join(name).symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SAVED_BYTES);
            if !is_small {
                return None;
            }
            fs::read(top.join(name)).ok().filter(|bytes| !bytes.contains(&0))
        };
        for name in self.work.changed.iter().filter(|name| self.versions.contains_key(*name)) {
            let (Some(ours), Some(base)) = (text(&self.ours, name), text(&self.work.before(), name)) else { continue };
            let line_end = if ours.contains_str("\r\n") { "\r\n" } else { "\n" };
            if ours.contains_str("\r\n") == base.contains_str("\r\n") {
                continue;
            }
            for top in [self.work.before(), self.work.after()] {
                if let Some(bytes) = Source::new(&top)?.stamp(name)?.and_then(|_| text(&top, name)) {
                    fs::write(top.join(name), bytes.replace("\r\n", "\n").replace("\n", line_end))?;
                }
            }
        }
        Ok(())
    }
}
