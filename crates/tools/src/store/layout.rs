//! Where a worktree's files lie in `$DEPUTE_HOME`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::{
    git::{path_of, records},
    paths::unless_missing,
    setup::Setup,
};

/// `worktrees/ID` holds the agent's files. What Depute relies on is beside it, out of the agent's reach.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) id: String,
    pub(crate) top: PathBuf,
    /// What became of the worktree, until the journal has that.
    pub(crate) receipt: PathBuf,
}

impl Layout {
    pub(crate) fn new(setup: &Setup, id: &str) -> Self {
        let places = setup.places();
        Self { id: id.into(), top: places.worktrees().join(id), receipt: places.home.join("receipts").join(id) }
    }

    /// The worktree that holds a real path, and the path from its top.
    pub(crate) fn around<'a>(setup: &Setup, path: &'a Path) -> Option<(Self, &'a Path)> {
        let mut parts = path.strip_prefix(setup.places().worktrees()).ok()?.iter();
        Some((Self::new(setup, parts.next()?.to_str()?), parts.as_path()))
    }

    /// The folder of all else that is kept about the worktree.
    pub(crate) fn notes(&self) -> PathBuf {
        self.top.with_extension("notes")
    }

    /// The [`Origin`](crate::store::start::Origin). It is written last and removed first, so a worktree is whole if it has one.
    pub(crate) fn origin_file(&self) -> PathBuf {
        self.notes().join("origin")
    }

    /// The [`Start`](crate::store::start::Start).
    pub(crate) fn start_file(&self) -> PathBuf {
        self.notes().join("start")
    }

    /// Files as they were at the start: those that git could not give back, and those that have changed.
    pub(crate) fn saved(&self) -> PathBuf {
        self.notes().join("saved")
    }

    /// Each file as it was just before the agent first wrote it on purpose.
    pub(crate) fn before_writing(&self) -> PathBuf {
        self.notes().join("originals")
    }

    /// The layer that hides all of the user's files but the borrowed ones.
    pub(crate) fn mask(&self) -> PathBuf {
        self.notes().join("mask")
    }

    /// Empty folders, on which the view shows the user's git objects.
    pub(crate) fn lent(&self) -> PathBuf {
        self.notes().join("lent")
    }

    /// What an apply that met a conflict has already carried over.
    pub(crate) fn delivered(&self) -> PathBuf {
        self.notes().join("carried")
    }

    /// Tells the last apply into this worktree from any other.
    pub(crate) fn last_apply(&self) -> PathBuf {
        self.notes().join("last-apply")
    }

    /// Tells which was the last apply into the source folder when this worktree was made from it.
    pub(crate) fn last_apply_to_source(&self) -> PathBuf {
        self.notes().join("last-apply-to-source")
    }

    /// The version that the source had of each file that `worktree.setup` has changed.
    pub(crate) fn before_setup(&self) -> PathBuf {
        self.notes().join("before-setup")
    }

    /// The files that the agent has written on purpose: with a file tool, or under a rule that names them.
    pub(crate) fn written(&self) -> io::Result<BTreeSet<PathBuf>> {
        let list = unless_missing(fs::read(self.written_file()))?.unwrap_or_default();
        Ok(records(&list).iter().map(path_of).collect())
    }

    pub(crate) fn add_written(&self, name: &Path) -> io::Result<()> {
        // The zero in front ends whatever a full disk has left of the name before.
        let record = [b"\0", name.as_os_str().as_bytes(), b"\0"].concat();
        File::options().append(true).create(true).open(self.written_file())?.write_all(&record)
    }

    /// Waits until the disk has the list of written files.
    pub(crate) fn sync_written(&self) -> io::Result<()> {
        if let Some(list) = unless_missing(File::open(self.written_file()))? {
            list.sync_data()?;
        }
        File::open(self.notes())?.sync_all()
    }

    fn written_file(&self) -> PathBuf {
        self.notes().join("written")
    }
}
