//! Opens each agent's folder once, and keeps it open until the agent stops.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock, Weak},
};

use depute_llm::ToolContext;
use parking_lot::Mutex;

use crate::{folder::Folder, setup::Setup};

/// All who work in the workspace share one folder.
#[derive(Debug, Default)]
pub(crate) struct Folders {
    workspace: Mutex<Weak<Folder>>,
}

/// An agent's folder, which stays open until the agent stops.
#[derive(Default)]
struct AgentFolder(OnceLock<Arc<Folder>>);

impl Folders {
    /// The folder of the calling agent, brought up to date if it is a worktree.
    pub(crate) fn of(&self, setup: &Setup, context: &ToolContext) -> io::Result<Arc<Folder>> {
        let own = context.state::<AgentFolder>();
        if let Some(folder) = own.0.get() {
            folder.refresh()?;
            return Ok(folder.clone());
        }
        let opened = || open(setup, context.folder()).map(Arc::new);
        let folder = if **context.folder() == *setup.paths.workspace {
            let mut shared = self.workspace.lock();
            let folder = match shared.upgrade() {
                Some(folder) => folder,
                None => opened()?,
            };
            *shared = Arc::downgrade(&folder);
            folder
        } else {
            opened()?
        };
        Ok(own.0.get_or_init(|| folder).clone())
    }
}

pub(crate) fn open(setup: &Setup, given: &Arc<Path>) -> io::Result<Folder> {
    cfg_select! {
        feature = "worktree" => { crate::worktree::open_folder(setup, given) }
        _ => { Folder::open(setup, given) }
    }
}
