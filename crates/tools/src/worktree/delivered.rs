//! What an apply that met a conflict has already put into a folder, cleanly or between markers.
//!
//! What the folder's owner has made of those files since is the last word, so they are where the next merge starts.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    paths::unless_missing,
    store::{
        copy::{Source, are_alike},
        layout::Layout,
        start,
    },
};

#[derive(Default)]
pub(super) struct Delivered {
    /// Tells the folder that they went to from any other.
    target: String,
    pub(super) names: BTreeSet<PathBuf>,
    /// The agent's version of each at that time. One that it had deleted is missing.
    files: PathBuf,
}

impl Delivered {
    /// What has gone into the folder at `top`.
    pub(super) fn load(layout: &Layout, top: &Path) -> io::Result<Self> {
        // A worktree that was made anew at the same path is another folder.
        let target = format!("{} {:?}", top.display(), top.metadata()?.created().ok());
        let stored: Option<(String, Vec<OsString>)> = unless_missing(start::load(&layout.delivered().join("names")))?;
        let names = stored.filter(|(known, _)| *known == target).map(|(_, names)| names).unwrap_or_default();
        Ok(Self {
            target,
            names: names.into_iter().map(PathBuf::from).collect(),
            files: layout.delivered().join("files"),
        })
    }

    /// Puts the files into `base`, except those that `ours` has as they started, which want the change again.
    pub(super) fn advance(&self, base: &Path, ours: &Path) -> io::Result<()> {
        for name in &self.names {
            if !are_alike(base, ours, name)? {
                Source::new(&self.files)?.copy_over(name, base)?;
            }
        }
        Ok(())
    }

    /// Writes the next state into the new folder `to`: these files, and the `carried` ones as they are in `theirs`.
    pub(super) fn write_next(&self, carried: &BTreeSet<PathBuf>, theirs: &Path, to: &Path) -> io::Result<()> {
        let files = to.join("files");
        fs::create_dir_all(&files)?;
        for name in self.names.union(carried) {
            let holder = if carried.contains(name) { theirs } else { &self.files };
            Source::new(holder)?.copy_over(name, &files)?;
        }
        Self::write_names(to, &self.target, self.names.union(carried))
    }

    pub(super) fn write_names<'a>(to: &Path, target: &str, names: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
        start::save(&to.join("names"), &(target, names.map(OsString::from).collect::<Vec<_>>()))
    }
}
