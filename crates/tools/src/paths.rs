//! Resolves paths to *real* ones, with no symlink and no `..`, and opens those.
//!
//! A path is judged as text once it is real. It is then opened in a way that follows no symlink, so a link that is
//! swapped in after the check makes the call fail instead of leading elsewhere.

use std::{
    borrow::Cow,
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// File systems take their times from a clock that lags by up to this many nanoseconds.
#[cfg(unix)]
pub(crate) const CLOCK_TICK: i128 = 20_000_000;

/// Where a path leads.
#[derive(Debug)]
pub(crate) struct Resolved {
    /// It need not exist.
    pub(crate) real: PathBuf,
    /// The path as it stood before each symlink on the way was followed.
    pub(crate) aliases: Vec<PathBuf>,
    /// Those symlinks themselves.
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix searches for a secret's links"))]
    pub(crate) links: Vec<PathBuf>,
}

/// Like [`fs::canonicalize`], but the path, or the target of a link in it, need not exist.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    Ok(resolve(&std::path::absolute(path)?, &|path| path.into())?.real)
}

/// The real path, or the path as it is given if its links cannot be followed.
pub(crate) fn real_or_given(path: &Path) -> PathBuf {
    real_path(path).unwrap_or_else(|_| path.into())
}

/// Follows the symlinks in an absolute path. `on_disk` says where to look for each.
pub(crate) fn resolve(path: &Path, on_disk: &dyn Fn(&Path) -> Cow<'_, Path>) -> io::Result<Resolved> {
    let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut real = PathBuf::new();
    let mut aliases = Vec::new();
    let mut links = Vec::new();
    // The parts that are still to be followed, with the next one last.
    let mut ahead = backwards(path);
    while let Some(part) = ahead.pop() {
        if part == ".." {
            real.pop();
        } else if part != "." {
            real.push(part);
            // Whatever else keeps a link from being read also keeps the path from being opened.
            let Ok(target) = fs::read_link(on_disk(&real)) else { continue };
            if aliases.len() == MAX_LINKS {
                return Err(io::Error::other("too many levels of symbolic links"));
            }
            let mut alias = real.clone();
            alias.extend(ahead.iter().rev());
            aliases.push(alias);
            links.push(real.clone());
            real.pop();
            ahead.extend(backwards(&target));
        }
    }
    aliases.retain(|alias| is_plain(alias));
    Ok(Resolved { real, aliases, links })
}

/// Whether a path has no `..`.
pub(crate) fn is_plain(path: &Path) -> bool {
    !path.components().any(|part| part == Component::ParentDir)
}

/// The nearest folder above `path` whose path ends in one of `names`.
///
/// Every open of a build comes here, so it compares bytes and not components.
pub(crate) fn folder_around<'a>(path: &'a Path, names: &[&str]) -> Option<&'a Path> {
    let has_name = |folder: &&Path| {
        let bytes = folder.as_os_str().as_encoded_bytes();
        names.iter().any(|name| matches!(bytes.strip_suffix(name.as_bytes()), Some([] | [.., b'/' | b'\\'])))
    };
    path.ancestors().skip(1).find(has_name)
}

/// `path` as seen from `folder`, which need not hold it, with forward slashes.
pub(crate) fn name_from(folder: &Path, path: &Path) -> String {
    let from_ancestor = |(steps_up, ancestor)| Some((steps_up, path.strip_prefix::<&Path>(ancestor).ok()?));
    let (steps_up, rest) = folder.ancestors().enumerate().find_map(from_ancestor).unwrap_or((0, path));
    "../".repeat(steps_up) + &rest.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Opens a folder, following any symlink in its path.
pub(crate) fn open_folder(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority())
}

/// Opens a file below `top` for reading. It follows no symlink, and does not wait if the file is a FIFO.
pub(crate) fn open_below(top: &Dir, relative: &Path) -> io::Result<File> {
    let relative = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
    if let Some(opened) = open_at_once(top, relative) {
        return opened;
    }
    let (folder, name) = open_parent(top, relative, false)?;
    let mut options = OpenOptions::new();
    Ok(folder.open_with(name, options.read(true).follow(FollowSymlinks::No).nonblock(true))?.into_std())
}

/// `None` where the system cannot do it in one call.
#[cfg(target_os = "linux")]
fn open_at_once(top: &Dir, relative: &Path) -> Option<io::Result<File>> {
    use rustix::{
        fs::{Mode, OFlags, ResolveFlags, openat2},
        io::Errno,
    };
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    match openat2(top, relative, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Old kernels and some containers lack the call.
        Err(Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map(File::from).map_err(io::Error::from)),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_at_once(_: &Dir, _: &Path) -> Option<io::Result<File>> {
    None
}

/// Opens the folder that holds a path below `top`, making it if `create` is set, and returns the last part too.
pub(crate) fn open_parent<'a>(top: &Dir, relative: &'a Path, create: bool) -> io::Result<(Dir, &'a Path)> {
    let (Some(parent), Some(name)) = (relative.parent(), relative.file_name()) else {
        return Err(ErrorKind::IsADirectory.into());
    };
    let mut folder = top.try_clone()?;
    for part in parent {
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

/// `None` in place of the error that says that there is no such file.
pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Tells one version of a file from another without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Version {
    pub(crate) length: u64,
    /// In nanoseconds from the Unix epoch.
    pub(crate) modified: i128,
}

#[cfg(unix)]
impl Version {
    /// `None` if nothing is there. A symlink is not followed.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::from)
    }
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { length: metadata.len(), modified: metadata.modified().map_or(0, nanoseconds) }
    }
}

pub(crate) fn nanoseconds(time: SystemTime) -> i128 {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos().cast_signed(),
        Err(before) => -before.duration().as_nanos().cast_signed(),
    }
}

/// A path under its own name and under that of what it leads to. A symlink in a hidden folder has to appear as both.
#[cfg(feature = "shell")]
pub(crate) fn both_spellings(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    with_real_parent(path).into_iter().chain(real_path(path))
}

/// `path` with the symlinks above it followed, but not one at its end.
#[cfg(feature = "shell")]
pub(crate) fn with_real_parent(path: &Path) -> Option<PathBuf> {
    Some(real_path(path.parent()?).ok()?.join(path.file_name()?))
}
