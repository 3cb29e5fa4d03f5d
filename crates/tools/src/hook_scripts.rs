//! What the command hooks of a workspace run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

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
        static IN_USE: Mutex<BTreeMap<PathBuf, Weak<Mutex<HookScripts>>>> = Mutex::new(BTreeMap::new());
        let mut in_use = IN_USE.lock();
        if let Some(known) = in_use.get(workspace).and_then(Weak::upgrade) {
            return known;
        }
        in_use.retain(|_, scripts| scripts.strong_count() > 0);
        let new = Arc::default();
        in_use.insert(workspace.into(), Arc::downgrade(&new));
        new
    }

    #[cfg(feature = "shell")]
    pub(crate) fn add(&mut self, more: Self) {
        self.scripts.extend(more.scripts);
        self.folders.extend(more.folders);
        self.searched_by_python.extend(more.searched_by_python);
    }
}
