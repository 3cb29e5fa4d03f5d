//! Finds an agent's work in its worktree.
//!
//! Work is whatever differs from the start among the files that git does not ignore, and the ignored files that the
//! agent has written on purpose. What its commands leave in ignored paths is not.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::{original, scan};
use crate::{
    claim::Claim,
    setup::Setup,
    store::{
        copy::{Source, are_alike, sync},
        layout::Layout,
        start::{self, Origin, Stamp, Start, StartFile},
    },
};

/// The changed files, each as it was and as it is, in a folder that nobody else writes.
pub(super) struct Work {
    pub(super) layout: Layout,
    pub(super) origin: Origin,
    pub(super) start: Start,
    /// From the worktree's top.
    pub(super) changed: BTreeSet<PathBuf>,
    /// Those that the agent wrote on purpose.
    pub(super) written: BTreeSet<PathBuf>,
    /// Those of them that git ignores.
    pub(super) ignored: BTreeSet<PathBuf>,
    pub(super) scratch: Claim,
}

impl Work {
    /// The files in `also` are put into both folders whether they have changed or not.
    pub(super) fn gather(setup: &Setup, layout: &Layout, also: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let origin = start::load(&layout.origin_file())?;
        let start: Start = start::load(&layout.start_file())?;
        let mut own = Source::new(&layout.top)?;

        let mut suspects = also.clone();
        for (name, file) in &start {
            if may_have_changed(file, own.stamp(name.as_ref())?) {
                suspects.insert(name.into());
            }
        }
        let is_new = |name: &PathBuf| !start.contains_key(name.as_os_str());
        let new: BTreeSet<_> = scan::unignored(setup, &layout.top)?.into_iter().filter(is_new).collect();
        let written = layout.written()?;
        let mut ignored = BTreeSet::new();
        for name in written.iter().filter(|name| is_new(name) && !new.contains(*name)) {
            // To delete an ignored file is no work.
            ignored.extend(own.stamp(name)?.map(|_| name.clone()));
        }
        suspects.extend(new.into_iter().chain(ignored.iter().cloned()));

        let scratch = Claim::new(setup, "work")?;
        let mut work =
            Self { layout: layout.clone(), origin, start, changed: BTreeSet::new(), written, ignored, scratch };
        work.compare(setup, suspects)?;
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

    /// Makes the worktree's present state its start.
    pub(super) fn make_the_start(mut self) -> io::Result<()> {
        let mut own = Source::new(&self.layout.top)?;
        for name in &self.changed {
            let known = self.start.remove(name.as_os_str());
            if let Some((copy, stamp)) = own.copy_over(name, &self.layout.saved())?.zip(own.stamp(name)?) {
                let file = StartFile { stamp, is_from_setup: known.is_none(), ..StartFile::new(&copy, None) };
                self.start.insert(name.into(), file);
            }
        }
        start::save(&self.layout.start_file(), &self.start)
    }

    fn compare(&mut self, setup: &Setup, suspects: BTreeSet<PathBuf>) -> io::Result<()> {
        let (before, after) = (self.before(), self.after());
        for folder in [&before, &after, &self.layout.before_writing()] {
            fs::create_dir_all(folder)?;
        }
        let known: Vec<_> =
            suspects.iter().filter_map(|name| Some((&**name, self.start.get(name.as_os_str())?))).collect();
        original::restore(setup, &self.layout, &self.origin, &known, &before)?;
        let mut unwritten = Source::new(&self.layout.before_writing())?;
        for name in &self.ignored {
            unwritten.copy_over(name, &before)?;
        }

        let mut own = Source::new(&self.layout.top)?;
        for name in &suspects {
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

fn may_have_changed(file: &StartFile, present: Option<Stamp>) -> bool {
    let Some(present) = present else { return true };
    // The copies are not synced when they are made. One that is empty and still has its old time was cut short by a
    // power cut, and to merge that would empty the user's file.
    let is_cut_short = present.version.length == 0 && present.version.modified == file.stamp.version.modified;
    present != file.stamp && !(is_cut_short && file.stamp.version.length > 0)
}
