//! Finds the changes of a merge that must not or cannot be made. They become conflicts that leave the target's file alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use super::work::Work;
use crate::{
    access::{Change, Kind, Protected, Protection},
    folder::Folder,
    paths::Version,
    setup::Setup,
    store::copy::{Source, are_alike, files_below},
};

/// What is needed to tell which changes of one merge are held back.
pub(super) struct HoldBack<'a> {
    pub(super) setup: &'a Setup,
    pub(super) work: &'a Work,
    pub(super) target: &'a Folder,
    /// Files that are held whatever else is true of them.
    pub(super) withheld: &'a BTreeSet<PathBuf>,
    /// Copies of the target's files.
    pub(super) ours: &'a Path,
    /// The new content. A file that it lacks is to be deleted.
    pub(super) merged: &'a Path,
}

impl HoldBack<'_> {
    /// The changes that are held back. `changes` has the target's version of each file, if it has the file.
    pub(super) fn held_among(
        &self,
        changes: &BTreeMap<PathBuf, Option<Version>>,
        conflicts: &BTreeSet<PathBuf>,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let mut protection = Protection::new(&self.target.top);
        let mut held = BTreeSet::new();
        for (name, version) in changes {
            let would_get_markers = version.is_some() && conflicts.contains(name) && self.work.is_ignored(name);
            if would_get_markers || self.withheld.contains(name) || self.is_protected(name, &mut protection) {
                held.insert(name.clone());
            }
        }

        let mut merged = Source::new(self.merged)?;
        let mut deletions = BTreeSet::new();
        for name in changes.keys().filter(|name| !held.contains(*name)) {
            if merged.stamp(name)?.is_none() {
                deletions.insert(name.clone());
            }
        }
        let additions: Vec<_> = changes.iter().filter(|(_, version)| version.is_none()).map(|(name, _)| name).collect();
        held.extend(self.obstructed(&additions, &deletions)?);

        // A deletion can be one half of a move. If some new file cannot arrive, nothing leaves that has no other copy.
        if held.iter().chain(conflicts).any(|name| !self.work.start.contains_key(name.as_os_str())) {
            held.extend(deletions.extract_if(.., |name| !self.is_in_git(name)));
            held.extend(self.obstructed(&additions, &deletions)?);
        }
        Ok(held)
    }

    fn is_protected(&self, name: &Path, protection: &mut Protection) -> bool {
        let is_link = self.merged.join(name).is_symlink() || self.ours.join(name).is_symlink();
        let kind = if is_link { Kind::Link } else { Kind::File };
        let top = &self.target.top;
        let path = top.join(name);
        match protection.of(self.setup, &path, kind, Change::Write) {
            None => self.setup.places().is_deputes(&path, top),
            Some(Protected::Always) => true,
            // The agent can have written it on purpose only under a rule that names it.
            Some(Protected::UnlessNamed { .. }) => !self.work.written.contains(name),
        }
    }

    /// Whether git has the content that the target has of this file.
    fn is_in_git(&self, name: &Path) -> bool {
        let began_in_git = self.work.start.get(name.as_os_str()).is_some_and(|file| file.blob.is_some());
        began_in_git && are_alike(&self.work.before(), self.ours, name).unwrap_or(false)
    }

    /// The new files in whose way something stands that is not among the `deletions`.
    fn obstructed(&self, additions: &[&PathBuf], deletions: &BTreeSet<PathBuf>) -> io::Result<Vec<PathBuf>> {
        let mut obstructed = Vec::new();
        for &name in additions {
            if !self.in_the_way(name)?.iter().all(|file| deletions.contains(file)) {
                obstructed.push(name.clone());
            }
        }
        Ok(obstructed)
    }

    /// The target's files that would have to go for a new file of this name.
    fn in_the_way(&self, name: &Path) -> io::Result<Vec<PathBuf>> {
        let top = self.target.on_disk(&self.target.top);
        let above: Vec<_> = name.ancestors().skip(1).collect();
        let is_no_folder = |name: &&Path| top.join(name).symlink_metadata().is_ok_and(|it| !it.is_dir());
        match above.into_iter().rev().find(is_no_folder) {
            Some(file) => Ok(vec![file.into()]),
            None => files_below(&top, name, |_| true),
        }
    }
}
