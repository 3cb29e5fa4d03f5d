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

/// What a claim is for. It begins the folder's name, and a dash and an id follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// An agent's `$TMPDIR`.
    AgentTemp,
    /// Files that mean nothing once their owner has gone.
    Scratch,
    /// A worktree that the journal may not know of yet.
    Making,
    /// A worktree of the first release that is being converted.
    Upgrading,
    /// A merge that is under way, with the notes to finish or undo it.
    Applying,
    /// A worktree that is being removed.
    Discarding,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::AgentTemp, Self::Scratch, Self::Making, Self::Upgrading, Self::Applying, Self::Discarding];

    fn word(self) -> &'static str {
        match self {
            Self::AgentTemp => "agent",
            Self::Scratch => "scratch",
            Self::Making => "making",
            Self::Upgrading => "upgrading",
            Self::Applying => "applying",
            Self::Discarding => "discarding",
        }
    }
}

/// The folder of a claim, whose owner may live or not.
#[derive(Debug)]
pub(crate) struct ListedClaim {
    pub(crate) path: PathBuf,
    pub(crate) purpose: Purpose,
    /// The claim's id, which for a claim on a worktree is that worktree's.
    #[cfg_attr(not(feature = "worktree"), expect(dead_code))]
    pub(crate) id: String,
}

impl ListedClaim {
    /// `None` for any other name. `$DEPUTE_HOME` can be a folder whose `tmp` has the user's own files too.
    fn new(path: PathBuf) -> Option<Self> {
        let (word, id) = path.file_name()?.to_str()?.split_once('-')?;
        let purpose = Purpose::ALL.into_iter().find(|purpose| purpose.word() == word)?;
        let id = id.to_owned();
        is_id(&id).then_some(Self { path, purpose, id })
    }
}

/// In hexadecimal digits, as in an agent's id.
const ID_LENGTH: usize = 16;

/// Whether `text` has the form of a claim's or a worktree's id.
pub(crate) fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A locked folder. Dropping it removes the folder.
#[derive(Debug)]
pub(crate) struct Claim {
    path: PathBuf,
    is_kept: bool,
    _lock: File,
}

impl Claim {
    /// A new folder with an id of its own.
    pub(crate) fn new(setup: &Setup, purpose: Purpose) -> io::Result<Self> {
        Self::on_worktree(setup, purpose, &format!("{:0ID_LENGTH$x}", fastrand::u64(..)))
    }

    /// A new folder for a step on the worktree with this id. It fails if that step is under way.
    pub(crate) fn on_worktree(setup: &Setup, purpose: Purpose, id: &str) -> io::Result<Self> {
        setup.paths.create_home().map_err(io::Error::other)?;
        let path = Self::folder(setup).join(format!("{}-{id}", purpose.word()));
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

    /// The claims of all processes, live or dead.
    pub(crate) fn all(setup: &Setup) -> impl Iterator<Item = ListedClaim> + use<> {
        let entries = fs::read_dir(Self::folder(setup)).into_iter().flatten().flatten();
        entries.filter_map(|entry| ListedClaim::new(entry.path()))
    }

    fn folder(setup: &Setup) -> PathBuf {
        setup.places().home.join("tmp")
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Ends the claim. If the work that it stands for has failed, its folder stays, for a later process to try again.
    #[cfg(feature = "worktree")]
    pub(crate) fn keep_if_failed<T, E>(mut self, outcome: Result<T, E>) -> Result<T, E> {
        self.is_kept = outcome.is_err();
        outcome
    }

    /// The claim, if the folder that was locked is still the one at `path`. Its last owner may have removed it
    /// meanwhile.
    fn if_still_there(path: &Path, lock: File) -> io::Result<Option<Self>> {
        let inode_at_path = unless_missing(path.metadata())?.map(|found| found.ino());
        let is_there = inode_at_path == Some(lock.metadata()?.ino());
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
