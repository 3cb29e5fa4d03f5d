//! Finds a repository's folders from its `.git`, without running git.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};

use super::command::Git;
use crate::setup::Setup;

/// A checkout, and where git keeps its own files for it.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    pub(crate) top: PathBuf,
    /// Holds `HEAD` and the index.
    pub(crate) git_folder: PathBuf,
    /// Holds the objects and the configuration. Only a linked worktree has one apart from its git folder.
    pub(crate) common_folder: PathBuf,
}

impl Repository {
    /// The repository whose top is this very folder.
    pub(crate) fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        // In a submodule or a linked worktree, `.git` is a file that names the folder.
        let git_folder = if dot_git.metadata().ok()?.is_file() {
            let line = first_line(&dot_git)?;
            top.join(line.strip_prefix(b"gitdir: ")?.to_path().ok()?)
        } else {
            dot_git
        };
        Self::with_git_folder(top, &git_folder)
    }

    pub(crate) fn with_git_folder(top: &Path, git_folder: &Path) -> Option<Self> {
        let git_folder = fs::canonicalize(git_folder).ok().filter(|folder| folder.join("HEAD").exists())?;
        let common_folder = match first_line(&git_folder.join("commondir")) {
            Some(line) => fs::canonicalize(git_folder.join(line.to_path().ok()?)).ok()?,
            None => git_folder.clone(),
        };
        Some(Self { top: top.into(), git_folder, common_folder })
    }

    pub(crate) fn git<'a>(&self, setup: &'a Setup) -> Git<'a> {
        Git::new(setup, &self.git_folder, &self.top)
    }

    /// All the folders that git reads for it, apart from its files.
    #[cfg(feature = "shell")]
    pub(crate) fn git_folders(&self) -> Vec<PathBuf> {
        [self.git_folder.clone(), self.common_folder.clone()].into_iter().chain(self.object_stores()).collect()
    }

    /// The folders that hold its objects: its own, and those that it borrows from. Empty ones are left out.
    #[cfg(feature = "shell")]
    pub(crate) fn object_stores(&self) -> Vec<PathBuf> {
        let mut stores = Vec::new();
        let mut ahead = vec![self.common_folder.join("objects")];
        while let Some(folder) = ahead.pop() {
            let Some(store) = fs::canonicalize(folder).ok().filter(|store| !stores.contains(store)) else { continue };
            let alternates = fs::read(store.join("info/alternates")).unwrap_or_default();
            ahead.extend(alternates.lines().map(|line| store.join(line.to_path_lossy())));
            stores.push(store);
        }
        let has_objects =
            |store: &PathBuf| fs::read_dir(store).into_iter().flatten().flatten().any(|it| it.file_name() != "info");
        stores.into_iter().filter(has_objects).collect()
    }
}

fn first_line(file: &Path) -> Option<BString> {
    fs::read(file).ok()?.lines().next().map(BString::from)
}
