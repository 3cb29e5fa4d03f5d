//! Lets one merge at a time into a repository, and no copying of it meanwhile.

use std::{
    fs::{File, TryLockError},
    io::{self, ErrorKind},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{ArcRwLockReadGuard, ArcRwLockWriteGuard, RawRwLock, RwLock};

use crate::shared::SharedByPath;

/// How long another process may hold a lock before it is taken to have stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// Where the threads of this process queue for each folder.
static QUEUES: SharedByPath<RwLock<()>> = SharedByPath::new();

/// A lock on the repository's top folder itself, so it leaves no file and concerns no other repository.
///
/// Threads of this process first queue among themselves. That wait needs no limit, however long the queue.
pub(super) struct FolderLock {
    _folder: File,
    _turn: QueuePlace,
}

enum QueuePlace {
    Shared { _guard: ArcRwLockReadGuard<RawRwLock, ()> },
    Exclusive { _guard: ArcRwLockWriteGuard<RawRwLock, ()> },
}

impl FolderLock {
    pub(super) fn shared(top: &Path) -> io::Result<Self> {
        Self::take(top, QueuePlace::Shared { _guard: QUEUES.get(top).read_arc() }, File::try_lock_shared)
    }

    pub(super) fn exclusive(top: &Path) -> io::Result<Self> {
        Self::take(top, QueuePlace::Exclusive { _guard: QUEUES.get(top).write_arc() }, File::try_lock)
    }

    fn take(top: &Path, turn: QueuePlace, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Self> {
        let folder = File::open(top)?;
        retry_while_locked(top, || Ok(try_lock(&folder)?))?;
        Ok(Self { _folder: folder, _turn: turn })
    }
}

/// Repeats `attempt` while it finds `path` locked, but not for ever.
pub(super) fn retry_while_locked<T>(path: &Path, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => return other,
        }
        if began.elapsed() > LOCK_TIMEOUT {
            let path = path.display();
            let seconds = LOCK_TIMEOUT.as_secs();
            let why =
                format!("another process has kept {path} locked for {seconds}s; continue or end it, and try again");
            return Err(io::Error::new(ErrorKind::TimedOut, why));
        }
        thread::sleep(Duration::from_millis(5));
    }
}
