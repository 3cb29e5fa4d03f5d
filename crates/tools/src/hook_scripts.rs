//! What the command hooks of a workspace run.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::shared::SharedByPath;

/// The paths that decide what some hooks do. None need exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HookScripts {
    /// The scripts, and the packages that are run as a whole.
    pub(crate) scripts: BTreeSet<PathBuf>,
    /// The folders that hold the scripts, and so whatever those import from beside them.
    pub(crate) folders: BTreeSet<PathBuf>,
    /// The folders that Python searches before its library, but which agents have to work in.
    pub(crate) searched_by_python: BTreeSet<PathBuf>,
}

impl HookScripts {
    /// A workspace's hook scripts. All the tools of this process share them, so that a merge knows what the file tools
    /// do, and one host's agents cannot change what another's hooks run.
    pub(crate) fn of_workspace(workspace: &Path) -> Arc<Mutex<Self>> {
        static IN_USE: SharedByPath<Mutex<HookScripts>> = SharedByPath::new();
        IN_USE.get(workspace)
    }

    #[cfg(feature = "shell")]
    pub(crate) fn add(&mut self, more: Self) {
        self.scripts.extend(more.scripts);
        self.folders.extend(more.folders);
        self.searched_by_python.extend(more.searched_by_python);
    }
}
