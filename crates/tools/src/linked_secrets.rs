//! Finds the secrets that have a second name, as when `.env` is a symlink to `config/dev`.
//!
//! To find every link would take a walk of the whole project for each call. So only the folders where such files are
//! kept are looked at: the workspace, and the top of its repository.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

/// For each folder, the entries that have a secret's name, as of the time at which it had last changed.
#[derive(Debug, Default)]
pub(crate) struct SecretNames(Mutex<HashMap<PathBuf, Listing>>);

type Listing = (SystemTime, Arc<[PathBuf]>);

impl SecretNames {
    /// The secrets in `folder` that are symlinks or have hard links. `is_secret` judges a file by its name.
    pub(crate) fn linked_in(&self, folder: &Path, is_secret: fn(&Path) -> bool) -> Vec<LinkedSecret> {
        let names = self.listed_in(folder, is_secret).unwrap_or_default();
        let linked = names.iter().filter(|path| has_another_name(path) && path.is_file());
        linked.filter_map(|path| Some(LinkedSecret { path: path.clone(), file: identity_of(path)? })).collect()
    }

    fn listed_in(&self, folder: &Path, is_secret: fn(&Path) -> bool) -> Option<Arc<[PathBuf]>> {
        let changed = folder.metadata().ok()?.modified().ok()?;
        if let Some((_, names)) = self.0.lock().get(folder).filter(|(listed, _)| *listed == changed) {
            return Some(names.clone());
        }
        let entries = fs::read_dir(folder).ok()?.flatten();
        let secret = entries.filter(|entry| is_secret(entry.file_name().as_ref()));
        let names: Arc<[_]> = secret.map(|entry| entry.path()).collect();
        self.0.lock().insert(folder.into(), (changed, names.clone()));
        Some(names)
    }
}

/// A secret that can be reached under another name.
#[derive(Debug)]
pub(crate) struct LinkedSecret {
    pub(crate) path: PathBuf,
    file: (u64, u64),
}

impl LinkedSecret {
    pub(crate) fn is_also_called(&self, path: &Path) -> bool {
        identity_of(path) == Some(self.file)
    }
}

fn has_another_name(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|entry| entry.is_symlink() || entry.nlink() > 1)
}

/// The device and the inode.
fn identity_of(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}
