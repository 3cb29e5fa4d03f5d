//! An agent's private temp folder.

use std::{fs, io, path::PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::Sandbox;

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
        Ok(made.insert(TempDir::with_prefix_in("agent-", parent)?).path().into())
    }
}
