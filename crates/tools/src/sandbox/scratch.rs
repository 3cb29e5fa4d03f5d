//! An agent's private temp folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::Sandbox;

const PREFIX: &str = "agent-";
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Made for the first command and removed when the agent stops. It lies in `$DEPUTE_HOME`, which other agents
/// cannot see.
#[derive(Debug, Default)]
pub(crate) struct Scratch(Mutex<Option<TempDir>>);

impl Scratch {
    pub(super) fn path(&self, sandbox: &Sandbox) -> io::Result<PathBuf> {
        let mut made = self.0.lock();
        if let Some(folder) = &*made {
            return Ok(folder.path().into());
        }
        sandbox.paths.create_home().map_err(io::Error::other)?;
        let parent = sandbox.protection.home.real().join("tmp");
        fs::create_dir_all(&parent)?;
        sandbox.swept.call_once(|| remove_abandoned(&parent));
        Ok(made.insert(TempDir::with_prefix_in(PREFIX, parent)?).path().into())
    }
}

/// A host that is killed leaves its temp folders behind.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER) && entry.file_name().to_string_lossy().starts_with(PREFIX) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
