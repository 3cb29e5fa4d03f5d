//! Folders in `$DEPUTE_HOME/tmp` that belong to a live process.
//!
//! Whatever a kill could leave half done keeps its notes in one. The owner holds a lock on the folder, which ends with
//! its process, so any later process can tell what has been abandoned, and finish or undo it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::{paths::unless_missing, setup::Setup};

/// A locked folder. Dropping it removes the folder.
#[derive(Debug)]
pub(crate) struct Claim {
    path: PathBuf,
    is_kept: bool,
    _lock: File,
}

impl Claim {
    /// A new folder, whose name is `purpose`, a dash and something unique.
    pub(crate) fn new(setup: &Setup, purpose: &str) -> io::Result<Self> {
        Self::named(setup, &format!("{purpose}-{:012x}", fastrand::u64(..1 << 48)))
    }

    /// A new folder of this name, which must be free.
    pub(crate) fn named(setup: &Setup, name: &str) -> io::Result<Self> {
        setup.paths.create_home().map_err(io::Error::other)?;
        let path = Self::folder(setup).join(name);
        fs::create_dir_all(Self::folder(setup))?;
        // Until it is locked, another process can take it for abandoned.
        for _ in 0..100 {
            fs::create_dir(&path)?;
            let Some(lock) = unless_missing(File::open(&path))? else { continue };
            lock.lock()?;
            if let Some(claim) = Self::if_still_there(&path, lock)? {
                return Ok(claim);
            }
        }
        Err(io::Error::other(format!("something keeps removing {}", path.display())))
    }

    /// Takes over the folder at `path`. `None` if there is none, and an error of the kind `WouldBlock` if its owner lives.
    pub(crate) fn take_over(path: &Path) -> io::Result<Option<Self>> {
        let Some(lock) = unless_missing(File::open(path))? else { return Ok(None) };
        match lock.try_lock() {
            Ok(()) => Self::if_still_there(path, lock),
            Err(TryLockError::WouldBlock) => Err(ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The folders of all claims, whether their owners live or not.
    pub(crate) fn all(setup: &Setup) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(Self::folder(setup)).into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    }

    fn folder(setup: &Setup) -> PathBuf {
        setup.places().home.join("tmp")
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Unlocks the folder and leaves it in place, for a later process to try again.
    #[cfg(feature = "worktree")]
    pub(crate) fn keep(mut self) {
        self.is_kept = true;
    }

    fn if_still_there(path: &Path, lock: File) -> io::Result<Option<Self>> {
        let is_there = unless_missing(path.metadata())?.map(|it| it.ino()) == Some(lock.metadata()?.ino());
        Ok(is_there.then(|| Self { path: path.into(), is_kept: false, _lock: lock }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_kept {
            // What cannot be removed now is tried again by the next process.
            let _ = remove_tree(&self.path);
        }
    }
}

/// Removes a folder if it exists, even one with read-only folders in it, as Go and the kernel's overlays leave.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match unless_missing(fs::remove_dir_all(path)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        other => return other.map(drop),
    }
    let mut ahead = vec![path.to_owned()];
    while let Some(folder) = ahead.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(folder)?.flatten();
        ahead.extend(entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path()));
    }
    fs::remove_dir_all(path)
}
