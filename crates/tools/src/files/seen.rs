//! Which version of each file an agent has seen.

use std::{
    collections::HashMap,
    fs::Metadata,
    path::{Path, PathBuf},
    time::SystemTime,
};

use parking_lot::Mutex;

/// Tells one version of a file from another without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Version {
    length: u64,
    modified: Option<SystemTime>,
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { length: metadata.len(), modified: metadata.modified().ok() }
    }
}

/// The files that one agent has read or written, by real path.
#[derive(Debug, Default)]
pub(super) struct Seen(Mutex<HashMap<PathBuf, Version>>);

impl Seen {
    pub(super) fn record(&self, path: PathBuf, metadata: &Metadata) {
        self.0.lock().insert(path, metadata.into());
    }

    /// Notes that the agent has found the file missing.
    pub(super) fn forget(&self, path: &Path) {
        self.0.lock().remove(path);
    }

    /// Whether the agent knows the file in some other state than the present one, where `None` is missing.
    pub(super) fn is_stale(&self, path: &Path, present: Option<&Metadata>) -> bool {
        self.0.lock().get(path).is_some_and(|seen| Some(*seen) != present.map(Version::from))
    }
}
