//! Where the journal's files are, and the lock under which they are made and removed.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use depute_config::Paths;

use crate::fault::Fault;

#[derive(Debug)]
pub(crate) struct Files {
    paths: Paths,
    pub(crate) database: PathBuf,
    /// The folder of the live runs' lock files.
    pub(crate) owners: PathBuf,
    guard: PathBuf,
}

impl Files {
    pub(crate) fn new(paths: &Paths) -> Self {
        let [database, owners, guard] = ["journal.db", "owners", "journal.lock"].map(|name| paths.home.join(name));
        Self { paths: paths.clone(), database, owners, guard }
    }

    /// Takes the one lock that all processes share. It is held for a few system calls at a time.
    pub(crate) fn guard(&self, patience: Duration) -> Result<Lock, Fault> {
        self.paths.create_home()?;
        let start = Instant::now();
        loop {
            match Lock::try_take(&self.guard)? {
                Some(lock) => return Ok(lock),
                None if start.elapsed() >= patience => return Err(Fault::FileLocked(self.guard.clone())),
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}

/// A lock on a file, which ends with this value or with the process. No program that the process starts inherits it.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    /// Makes the file if need be. `None` if someone holds its lock.
    pub(crate) fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = open_private(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child, forked but not yet started, has a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

/// Opens a file to append to. A new one is for this user alone.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).append(true).create(true).open(path)
}

pub(crate) fn remove_if_present(path: impl AsRef<Path>) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
