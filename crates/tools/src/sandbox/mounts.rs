//! Which folders a confined command sees, and which it can write.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use depute_os::Mount;

use super::{ExternalAgent, toolchains::Toolchains};
use crate::{
    folder::Folder,
    git::Repository,
    paths::{both_spellings, real_path},
    setup::Setup,
};

/// The exceptions to a file system that is all read-only, by real path.
#[derive(Debug, Default)]
pub(super) struct Mounts {
    all: BTreeMap<PathBuf, Mount>,
    /// What is shown of Depute's own folder, such as where a worktree's git finds the user's objects.
    lent: Vec<PathBuf>,
}

impl Mounts {
    /// A later entry replaces an earlier one for the same path, so the order below is one of precedence.
    pub(super) fn new(setup: &Setup, toolchains: &Toolchains, folder: &Folder, temp: &Path) -> io::Result<Self> {
        let places = setup.places();
        if folder.path == places.home {
            return Err(io::Error::other("the workspace is Depute's own folder"));
        }
        let mut mounts = Self::default();
        // Some system accounts have the root as their home.
        let user_home = places.user_home.as_ref().filter(|home| home.parent().is_some());
        // Test runners and compilers keep state there, and fail if they cannot.
        mounts.add(user_home.cloned(), Mount::Throwaway);
        mounts.add(repository_folders(setup, folder, user_home), Mount::ReadOnly);

        let writable: Vec<_> = places.writable.iter().chain([&folder.path]).cloned().collect();
        let named = setup.settings.sandbox.readable.iter().chain(&setup.settings.sandbox.writable);
        let named = named.flat_map(|path| both_spellings(&setup.paths.resolve(path)));
        let readable = named.chain(toolchains.paths().iter().cloned());
        // The deepest mount wins, so a read-only one would close a part of a writable folder.
        mounts.add(readable.filter(|path| !writable.iter().any(|open| path.starts_with(open))), Mount::ReadOnly);
        mounts.add(writable, Mount::Writable);
        let hidden = setup.settings.sandbox.hidden.iter().filter_map(|path| real_path(&setup.paths.resolve(path)).ok());
        mounts.add(hidden.filter(|path| path.is_dir() && *path != folder.path), Mount::Hidden);

        // No setting brings a part of Depute's own folder into view.
        mounts.all.retain(|path, _| !places.is_deputes(path, &folder.top));
        let skills = setup.skill_folders.lock().clone();
        let hidden_skills: Vec<_> =
            skills.into_iter().filter(|path| !mounts.is_in_view(path) && path.is_dir()).collect();
        mounts.add([places.home.clone()], Mount::Hidden);
        mounts.add(hidden_skills, Mount::ReadOnly);
        mounts.add([temp.into()], Mount::Writable);
        #[cfg(feature = "worktree")]
        if let Some(worktree) = &folder.worktree {
            mounts.lent.push(worktree.lent_objects());
            mounts.add(mounts.lent.clone(), Mount::ReadOnly);
        }
        Ok(mounts)
    }

    /// Brings these into view, read-only, where they exist and are hidden. A folder must come before what it holds.
    pub(super) fn show(&mut self, setup: &Setup, folder: &Folder, paths: &[PathBuf]) {
        for path in paths {
            let is_hidden = self.is_shown(path) && !self.is_in_view(path);
            if is_hidden && path.exists() {
                self.add([path.clone()], Mount::ReadOnly);
                self.lent.extend(setup.places().is_deputes(path, &folder.top).then(|| path.clone()));
            }
        }
    }

    /// Gives an external agent its state folders.
    pub(super) fn open_state_of(&mut self, external: &ExternalAgent) {
        self.add(external.writable.iter().cloned(), Mount::Writable);
        self.add(external.scratch.iter().cloned(), Mount::Throwaway);
    }

    /// Makes every folder that outlasts the command read-only, apart from `temp`.
    pub(super) fn protect_all_but(&mut self, temp: &Path) {
        for (path, mount) in &mut self.all {
            if *mount == Mount::Writable && path != temp {
                *mount = Mount::ReadOnly;
            }
        }
    }

    pub(super) fn all(&self) -> &BTreeMap<PathBuf, Mount> {
        &self.all
    }

    pub(super) fn can_write(&self, path: &Path) -> bool {
        self.mount_of(path) == Some(Mount::Writable)
    }

    /// Whether a path is there on purpose, and not just as a part of the machine.
    pub(super) fn is_shown(&self, path: &Path) -> bool {
        self.mount_of(path).is_some()
    }

    /// The path from the top of the throwaway home folder, if it lies there and not in something that is shown there.
    pub(super) fn in_throwaway_home<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let (top, mount) = path.ancestors().find_map(|folder| self.all.get_key_value(folder))?;
        path.strip_prefix(top).ok().filter(|_| *mount == Mount::Throwaway)
    }

    pub(super) fn is_lent(&self, path: &Path) -> bool {
        self.lent.iter().any(|lent| path.starts_with(lent))
    }

    fn is_in_view(&self, path: &Path) -> bool {
        matches!(self.mount_of(path), Some(Mount::ReadOnly | Mount::Writable))
    }

    fn mount_of(&self, path: &Path) -> Option<Mount> {
        path.ancestors().find_map(|folder| self.all.get(folder).copied())
    }

    fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>, mount: Mount) {
        self.all.extend(paths.into_iter().map(|path| (path, mount)));
    }
}

/// What git and builds need beyond the agent's folder: the rest of its repository, and wherever that keeps its objects.
fn repository_folders(setup: &Setup, folder: &Folder, user_home: Option<&PathBuf>) -> Vec<PathBuf> {
    // People keep their whole home folder in a repository, and that must not bring it into view.
    let holds_home = user_home.is_some_and(|home| home.starts_with(&folder.top));
    let mut folders = if holds_home { Vec::new() } else { vec![folder.top.clone()] };
    if let Some(repository) = Repository::at(&folder.top) {
        let outside = repository.git_folders().into_iter().filter(|path| !path.starts_with(&folder.top));
        // What is shown below a hidden folder would show through it.
        let hidden = setup.hidden_folders();
        folders.extend(outside.filter(|path| !hidden.hold(path)));
    }
    folders
}
