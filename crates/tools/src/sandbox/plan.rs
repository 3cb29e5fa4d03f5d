//! What a confined command sees of the file system.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use super::Sandbox;

/// How a path, and whatever lies below it, appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    ReadOnly,
    Writable,
    /// An empty folder.
    Hidden,
}

/// The exceptions to a file system that is all read-only.
#[derive(Debug)]
pub(super) struct Plan {
    /// By real path. A folder sorts before its content, so mounting in this order lets the deepest view win.
    pub(super) views: BTreeMap<PathBuf, View>,
    pub(super) folder: PathBuf,
    pub(super) temp: PathBuf,
}

impl Plan {
    pub(super) fn new(sandbox: &Sandbox, root: &Path, temp: &Path) -> io::Result<Self> {
        let home = sandbox.protection.home.real();
        if root == home {
            return Err(io::Error::other("the workspace is Depute's own folder"));
        }
        let mut views = BTreeMap::new();
        // A workspace may be a subfolder of its repository, and git needs the rest of the worktree too.
        #[cfg(feature = "worktree")]
        views
            .extend(crate::worktree::Layout::around(&sandbox.protection.home, root).map(|it| (it.top, View::ReadOnly)));
        let more = sandbox.writable().into_iter().filter(|path| !path.starts_with(home));
        views.extend(more.chain([root.into(), temp.into()]).map(|path| (path, View::Writable)));

        let protected = sandbox.protection.survey(root).targets.into_iter().filter(|path| path.exists());
        let protected = protected.filter(|path| !sandbox.protection.home.hides(root, path));
        let closed: BTreeMap<_, _> =
            protected.map(|it| (it, View::ReadOnly)).chain([(home.into(), View::Hidden)]).collect();
        for (path, view) in closed {
            // A mount point cannot be renamed, so no folder above a closed path can be swapped for another.
            let above = path.ancestors().skip(1).filter(|folder| view_of(&views, folder) == View::Writable);
            let pins: Vec<_> = above.map(|folder| (folder.into(), View::Writable)).collect();
            views.extend(pins.into_iter().chain([(path, view)]));
        }
        Ok(Self { views, folder: root.into(), temp: temp.into() })
    }

    /// Whether the command can write a real path.
    pub(super) fn can_write(&self, path: &Path) -> bool {
        view_of(&self.views, path) == View::Writable
    }
}

fn view_of(views: &BTreeMap<PathBuf, View>, path: &Path) -> View {
    path.ancestors().find_map(|folder| views.get(folder).copied()).unwrap_or(View::ReadOnly)
}
