//! Keeps paths inside an agent's folder.
//!
//! A path is first resolved to a *real* one, with no symlink and no `..`, and judged as text. It is then opened in a
//! way that follows no symlink, so a link swapped in after the check makes the call fail instead of leading elsewhere.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};

const MAX_PATH_BYTES: usize = 4096;

/// `$DEPUTE_HOME`, which agents cannot reach beyond their own worktree.
#[derive(Debug)]
pub(crate) struct Home {
    given: PathBuf,
    real: OnceLock<PathBuf>,
}

impl Home {
    pub(crate) fn new(path: &Path) -> Self {
        Self { given: path.into(), real: OnceLock::new() }
    }

    pub(crate) fn real(&self) -> &Path {
        self.real.get_or_init(|| real_path(&self.given).unwrap_or_else(|_| self.given.clone()))
    }

    /// Whether the real `path` is closed to an agent whose real folder is `root`.
    pub(crate) fn hides(&self, root: &Path, path: &Path) -> bool {
        let home = self.real();
        path.starts_with(home) && (root == home || !root.starts_with(home))
    }
}

/// A real path inside an agent's real folder. It need not exist.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) root: PathBuf,
    pub(crate) path: PathBuf,
}

impl Place {
    /// Resolves a path that a model gave, which is absolute or relative to `folder`.
    pub(crate) fn find(home: &Home, folder: &Path, given: &str) -> io::Result<Self> {
        if given.len() > MAX_PATH_BYTES {
            return Err(io::Error::other("the path is too long"));
        }
        let root = fs::canonicalize(folder)?;
        let path = real_path(&root.join(given))?;
        if !path.starts_with(&root) {
            return Err(io::Error::other("it is outside your folder"));
        }
        if home.hides(&root, &path) {
            return Err(io::Error::other("it is in Depute's own folder"));
        }
        Ok(Self { root, path })
    }

    /// The path from the folder, as models and records show it.
    pub(crate) fn name(&self) -> String {
        relative_name(&self.root, &self.path)
    }
}

/// `path` as seen from `root`, with forward slashes.
pub(crate) fn relative_name(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Like [`fs::canonicalize`], but the path, or the target of a link in it, need not exist.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let parent = real_path(parent)?;
            let path = parent.join(name);
            fs::read_link(&path).map_or(Ok(path), |target| real_path(&parent.join(target)))
        }
        (result, ..) => result,
    }
}

/// Opens a path that a model gave for reading, and returns its real path too.
pub(crate) fn open(home: &Home, folder: &Path, given: &str) -> io::Result<(File, PathBuf)> {
    // Most paths are real as they stand, which opening them proves at no further cost.
    let path = folder.join(given);
    let looks_real = path.starts_with(folder) && !path.components().any(|part| part == Component::ParentDir);
    if cfg!(target_os = "linux")
        && looks_real
        && !home.hides(folder, &path)
        && let Ok(file) = open_real(&path)
    {
        return Ok((file, path));
    }
    let Place { path, .. } = Place::find(home, folder, given)?;
    Ok((open_real(&path)?, path))
}

/// Opens a real path for reading, without waiting if it is a FIFO.
pub(crate) fn open_real(path: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::{
            fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
            io::Errno,
        };
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            // Old kernels and some containers lack the call.
            Err(Errno::NOSYS | Errno::PERM) => {}
            result => return Ok(result?.into()),
        }
    }
    let (folder, name) = open_parent(path, false)?;
    let mut options = OpenOptions::new();
    Ok(folder.open_with(name, options.read(true).follow(FollowSymlinks::No).nonblock(true))?.into_std())
}

/// Opens the folder that holds a real path, making it if `create` is set, and returns the path's last part too.
pub(crate) fn open_parent(path: &Path, create: bool) -> io::Result<(Dir, &Path)> {
    let (Some(parent), Some(name), Some(top)) = (path.parent(), path.file_name(), path.ancestors().last()) else {
        return Err(ErrorKind::IsADirectory.into());
    };
    let mut folder = Dir::open_ambient_dir(top, cap_std::ambient_authority())?;
    for part in parent.components().filter(|part| matches!(part, Component::Normal(_))) {
        folder = match folder.open_dir_nofollow(part) {
            Err(error) if create && error.kind() == ErrorKind::NotFound => {
                folder.create_dir_all(part)?;
                folder.open_dir_nofollow(part)?
            }
            result => result?,
        };
    }
    Ok((folder, name.as_ref()))
}
