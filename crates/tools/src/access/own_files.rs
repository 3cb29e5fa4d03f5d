//! The files that an agent has made itself. Whatever they are called, they hold no secret of the user's, until someone
//! else writes them: agents often make a `.env` for the user to fill in.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_llm::ToolContext;
use parking_lot::Mutex;

use crate::{folder::Folder, paths::Version};

/// Each file as the agent's last call left it.
#[derive(Debug, Default)]
struct AsLeft(Mutex<HashMap<PathBuf, State>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    /// Changes when another file is put in its place.
    identity: u64,
    version: Version,
}

/// An agent's own files, for the length of one call. Dropping it notes how that call has left the files.
#[derive(Debug)]
pub(super) struct OwnFiles {
    folder: Arc<Folder>,
    as_left: Arc<AsLeft>,
    /// The files that this call is writing, with their identities.
    in_use: Mutex<HashMap<PathBuf, u64>>,
}

impl OwnFiles {
    pub(super) fn new(context: &ToolContext, folder: Arc<Folder>) -> Self {
        Self { folder, as_left: context.state(), in_use: Mutex::default() }
    }

    /// Whether the file is the one that this call is writing, or is exactly as an earlier call left it.
    pub(super) fn contains(&self, path: &Path) -> bool {
        let in_use = self.in_use.lock().get(path).copied();
        let as_left = self.as_left.0.lock().get(path).copied();
        if in_use.is_none() && as_left.is_none() {
            return false;
        }
        self.state(path).is_some_and(|now| in_use == Some(now.identity) || as_left == Some(now))
    }

    pub(super) fn note_made(&self, path: &Path) {
        if let Some(state) = self.state(path) {
            self.in_use.lock().insert(path.into(), state.identity);
        }
    }

    /// The call is about to change the file, which stays the agent's own if it is now.
    pub(super) fn note_change(&self, path: &Path) {
        if self.contains(path) {
            self.note_made(path);
        }
    }

    pub(super) fn note_replaced(&self, path: &Path) {
        let was_own = self.in_use.lock().contains_key(path);
        if was_own {
            self.note_made(path);
        }
    }

    fn state(&self, path: &Path) -> Option<State> {
        let metadata = self.folder.on_disk(path).symlink_metadata().ok()?;
        let identity = cfg_select! {
            unix => { std::os::unix::fs::MetadataExt::ino(&metadata) }
            _ => { crate::paths::nanoseconds(metadata.created().ok()?) as u64 }
        };
        Some(State { identity, version: Version::from(&metadata) })
    }
}

impl Drop for OwnFiles {
    fn drop(&mut self) {
        for (path, identity) in std::mem::take(self.in_use.get_mut()) {
            if let Some(state) = self.state(&path).filter(|state| state.identity == identity) {
                self.as_left.0.lock().insert(path, state);
            }
        }
    }
}
