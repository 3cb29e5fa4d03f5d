//! Finds an agent's work in its worktree.
//!
//! Work is whatever differs from the start among the files that git does not ignore. An ignored file is work if the agent
//! has written it on purpose, or has moved one of the other files there. What its commands leave in ignored paths is not.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use super::{lock::FolderLock, original, scan};
use crate::{
    claim::{Claim, Purpose},
    files::write::is_draft,
    paths::{Version, open_below, open_folder, unless_missing},
    setup::Setup,
    store::{
        copy::{Source, are_alike, files_below, have_same_bytes, sync},
        layout::Layout,
        start::{self, Origin, Stamp, Start, StartFile},
    },
};

/// The changed files, each as it was and as it is, in a folder that nobody else writes.
pub(super) struct Work {
    pub(super) layout: Layout,
    pub(super) origin: Origin,
    pub(super) start: Start,
    /// The files that differ from the start, by their paths from the worktree's top.
    pub(super) changed: BTreeSet<PathBuf>,
    /// The files that the agent wrote on purpose.
    pub(super) written: BTreeSet<PathBuf>,
    /// The files that are work although git ignores them.
    pub(super) ignored: BTreeSet<PathBuf>,
    pub(super) scratch: Claim,
}

impl Work {
    /// The files in `also` are put into both folders whether they have changed or not.
    pub(super) fn gather(setup: &Setup, layout: &Layout, also: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let mut work = Self {
            layout: layout.clone(),
            origin: start::load(&layout.origin_file())?,
            start: start::load(&layout.start_file())?,
            changed: BTreeSet::new(),
            written: layout.written()?,
            ignored: BTreeSet::new(),
            scratch: Claim::new(setup, Purpose::Scratch)?,
        };
        for folder in [work.before(), work.after(), layout.before_writing()] {
            fs::create_dir_all(folder)?;
        }
        // The suspects are the files that may differ. Only those are copied and compared.
        let mut suspects = work.touched()?;
        suspects.extend(also.iter().cloned());
        work.restore_originals(setup, &suspects)?;

        let mut new = scan::unignored(setup, &layout.top)?;
        new.retain(|name| !work.start.contains_key(name.as_os_str()));
        suspects.extend(new.iter().cloned());
        work.ignored = work.ignored_work(&new.into_iter().collect(), &suspects)?;
        suspects.extend(work.ignored.iter().cloned());
        // A write that was killed leaves its draft, which is no part of what the agent meant.
        suspects.retain(|name| !is_draft(name) || work.start.contains_key(name.as_os_str()));
        work.compare(suspects)?;
        Ok(work)
    }

    /// The changed files as they were.
    pub(super) fn before(&self) -> PathBuf {
        self.scratch.path().join("before")
    }

    /// The changed files as they are.
    pub(super) fn after(&self) -> PathBuf {
        self.scratch.path().join("after")
    }

    /// Waits until the disk has the work. Nothing that was written through the view has been synced.
    pub(super) fn sync(&self) -> io::Result<()> {
        sync(&self.layout.top, &self.changed.iter().map(PathBuf::as_path).collect::<Vec<_>>())
    }

    /// Makes the `changed` files part of the worktree's start, so that they no longer count as work.
    pub(super) fn adopt_as_start(mut self) -> io::Result<()> {
        let mut own = Source::new(&self.layout.top)?;
        let mut before_setup = BTreeMap::new();
        for name in &self.changed {
            let replaced = self.start.remove(name.as_os_str());
            let is_from_setup = replaced.is_none();
            if let Some(file) = replaced {
                before_setup.insert(name.as_os_str(), file.stamp.version);
            }
            let Some(copy) = own.copy_over(name, &self.layout.saved())? else { continue };
            let Some(stamp) = own.stamp(name)? else { continue };
            self.start.insert(name.into(), StartFile { stamp, is_from_setup, ..StartFile::new(&copy, None) });
        }
        if !before_setup.is_empty() {
            start::save(&self.layout.before_setup(), &before_setup)?;
        }
        start::save(&self.layout.start_file(), &self.start)
    }

    /// The files of the start that may have changed.
    fn touched(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut own = Source::new(&self.layout.top)?;
        let mut touched = BTreeSet::new();
        for (name, file) in &self.start {
            if may_have_changed(file, own.stamp(name.as_ref())?) {
                touched.insert(name.into());
            }
        }
        Ok(touched)
    }

    fn restore_originals(&self, setup: &Setup, names: &BTreeSet<PathBuf>) -> io::Result<()> {
        // Several tasks can start from this work at once, and each would save the same files.
        let _alone = FolderLock::exclusive(&self.layout.notes())?;
        let known = names.iter().filter_map(|name| Some((name.as_path(), self.start.get(name.as_os_str())?)));
        original::restore(setup, &self.layout, &self.origin, &known.collect::<Vec<_>>(), &self.before())
    }

    /// The ignored files that are work. `new` are the files that are not ignored, and `suspects` has the deleted ones.
    fn ignored_work(&self, new: &BTreeSet<PathBuf>, suspects: &BTreeSet<PathBuf>) -> io::Result<BTreeSet<PathBuf>> {
        let is_ignored = |name: &PathBuf| !self.start.contains_key(name.as_os_str()) && !new.contains(name);
        let mut own = Source::new(&self.layout.top)?;
        let mut work = BTreeSet::new();
        for name in self.written.iter().filter(|name| is_ignored(name)) {
            // To delete an ignored file is no work.
            if own.stamp(name)?.is_some() {
                work.insert(name.clone());
            }
        }

        // Were only the deletion merged, a file that has been moved would be lost.
        let deleted = self.deleted_by_length(suspects)?;
        if !deleted.is_empty() {
            let all = files_below(&self.layout.top, Path::new(""), |folder| !folder.ends_with(".git"))?;
            for name in all.into_iter().filter(is_ignored) {
                let Some(version) = own.version(&name)? else { continue };
                let mut alike = deleted.get(&version.length).into_iter().flatten();
                if alike.any(|(old_name, old_version)| *old_version == version || self.is_copy_of(&name, old_name)) {
                    work.insert(name);
                }
            }
        }
        Ok(work)
    }

    fn deleted_by_length<'a>(
        &self,
        names: &'a BTreeSet<PathBuf>,
    ) -> io::Result<HashMap<u64, Vec<(&'a Path, Version)>>> {
        let mut own = Source::new(&self.layout.top)?;
        let mut deleted: HashMap<_, Vec<_>> = HashMap::new();
        for name in names {
            if let Some(file) = self.start.get(name.as_os_str())
                && own.stamp(name)?.is_none()
            {
                deleted.entry(file.stamp.version.length).or_default().push((name.as_path(), file.stamp.version));
            }
        }
        Ok(deleted)
    }

    /// Whether the present file `name` has the content that `old_name` had. All empty files do, so they do not count.
    fn is_copy_of(&self, name: &Path, old_name: &Path) -> bool {
        let open = |top: &Path, name| open_below(&open_folder(top)?, name);
        let compare = || {
            let original = open(&self.before(), old_name)?;
            io::Result::Ok(original.metadata()?.len() > 0 && have_same_bytes(open(&self.layout.top, name)?, original)?)
        };
        compare().unwrap_or(false)
    }

    /// Puts the suspects' present state beside their first, and keeps those that differ.
    fn compare(&mut self, suspects: BTreeSet<PathBuf>) -> io::Result<()> {
        let before = self.before();
        let after = self.after();
        let mut unwritten = Source::new(&self.layout.before_writing())?;
        for name in &self.ignored {
            unwritten.copy_over(name, &before)?;
        }
        let mut own = Source::new(&self.layout.top)?;
        for name in &suspects {
            own.make_readable(name)?;
            own.copy(name, &after.join(name))?;
        }
        for name in suspects {
            if !are_alike(&before, &after, &name)? {
                self.changed.insert(name);
            }
        }
        Ok(())
    }

    /// Whether the file is one that git ignores, here or for the user.
    pub(super) fn is_ignored(&self, name: &Path) -> bool {
        let is_borrowed = || self.origin.borrowed().any(|borrowed| name.starts_with(borrowed));
        self.ignored.contains(name) || (!self.start.contains_key(name.as_os_str()) && is_borrowed())
    }
}

/// The version that the source had of each file that `worktree.setup` has changed.
pub(super) fn versions_before_setup(layout: &Layout) -> io::Result<BTreeMap<OsString, Version>> {
    Ok(unless_missing(start::load(&layout.before_setup()))?.unwrap_or_default())
}

fn may_have_changed(file: &StartFile, present: Option<Stamp>) -> bool {
    let Some(present) = present else { return true };
    // The copies are not synced when they are made. One that is empty and still has its old time was cut short by a
    // power cut, and to merge that would empty the user's file.
    let is_cut_short = present.version.length == 0 && present.version.modified == file.stamp.version.modified;
    let was_empty = file.stamp.version.length == 0;
    present != file.stamp && (was_empty || !is_cut_short)
}
