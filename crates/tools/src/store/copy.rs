//! Copies and compares files by their path from a top folder. No symlink on the way is ever followed, so a folder that
//! an agent has written cannot lead anywhere else.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use cap_std::fs::Dir;
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, Timespec, Timestamps, statat, utimensat},
    io::Errno,
};

use super::start::Stamp;
use crate::{
    claim::remove_tree,
    paths::{Version, open_below, open_folder, open_parent, unless_missing},
};

/// From this many files on, syncing the whole file system is quicker than syncing each.
const MANY_FILES: usize = 64;

/// Up to this size, a read and a write are quicker than asking the kernel to copy.
const SMALL_FILE_BYTES: u64 = 32 << 10;

const OWNER_READS: u32 = 0o400;
const OWNER_RUNS: u32 = 0o100;

/// Reads the files below one folder. It is quickest if they are asked for folder by folder.
pub(crate) struct Source {
    top: Dir,
    /// The folder of the last file, and a handle on it unless it is missing.
    last: Option<(PathBuf, Option<Dir>)>,
    destination: Destination,
}

impl Source {
    pub(crate) fn new(top: &Path) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", top.display()));
        Ok(Self { top: open_folder(top).map_err(named)?, last: None, destination: Destination::default() })
    }

    /// Tells one state of the file or symlink called `name` from another. `None` if there is none.
    pub(crate) fn stamp(&mut self, name: &Path) -> io::Result<Option<Stamp>> {
        let Some((folder, last_part)) = self.parent(name)? else { return Ok(None) };
        let stat = unless_missing(statat(folder, last_part, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from))?;
        let is_file =
            |stat: &Stat| matches!(FileType::from_raw_mode(stat.st_mode), FileType::RegularFile | FileType::Symlink);
        Ok(stat.filter(is_file).map(|stat| {
            let time = |seconds: i64, nanoseconds| i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
            let version = Version { length: stat.st_size as u64, modified: time(stat.st_mtime, stat.st_mtime_nsec) };
            Stamp { version, changed: time(stat.st_ctime, stat.st_ctime_nsec) }
        }))
    }

    pub(crate) fn version(&mut self, name: &Path) -> io::Result<Option<Version>> {
        Ok(self.stamp(name)?.map(|stamp| stamp.version))
    }

    /// Lets the owner read a file that an agent has closed to everyone, which would otherwise hold up all its work.
    pub(crate) fn make_readable(&mut self, name: &Path) -> io::Result<()> {
        use cap_std::fs::{Permissions, PermissionsExt};
        let Some((folder, last_part)) = self.parent(name)? else { return Ok(()) };
        let Some(found) = unless_missing(folder.symlink_metadata(last_part))? else { return Ok(()) };
        let mode = found.permissions().mode();
        if found.is_file() && mode & OWNER_READS == 0 {
            folder.set_permissions(last_part, Permissions::from_mode(mode | OWNER_READS))?;
        }
        Ok(())
    }

    /// Copies a file or a symlink, with its mode and time, to the free path `to`, and makes the folders above that.
    /// Returns the copy's metadata, or `None` if `name` is neither.
    pub(crate) fn copy(&mut self, name: &Path, to: &Path) -> io::Result<Option<Metadata>> {
        let mut attempt = || {
            let Some((folder, last_part)) = self.parent(name)? else { return Ok(None) };
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            match rustix::fs::openat(folder, last_part, flags, Mode::empty()) {
                Ok(file) => self.destination.copy_file(file.into(), to),
                Err(Errno::LOOP) => copy_link(folder, last_part, to).map(Some),
                // A socket, or the mark that an overlay leaves of a deleted file.
                Err(Errno::NOENT | Errno::NXIO | Errno::NODEV) => Ok(None),
                Err(errno) => Err(errno.into()),
            }
        };
        attempt().map_err(|error| io::Error::new(error.kind(), format!("cannot copy {}: {error}", name.display())))
    }

    /// Makes `name` below `top`, a folder of Depute's own, what it is here: a copy, or missing.
    pub(crate) fn copy_over(&mut self, name: &Path, top: &Path) -> io::Result<Option<Metadata>> {
        let to = top.join(name);
        let is_wanted = self.stamp(name)?.is_some();
        let way: Vec<_> = to.ancestors().take_while(|path| *path != top).collect();
        // The outermost thing that is no folder: the old file itself, or one that stands where a folder must go.
        let outermost_file = way.into_iter().rev().find(|path| path.symlink_metadata().is_ok_and(|it| !it.is_dir()));
        match outermost_file {
            Some(file) if is_wanted || file == to => fs::remove_file(file)?,
            None if is_wanted => remove_tree(&to)?,
            _ => {}
        }
        // The folder that it has open may be among what was removed.
        self.destination = Destination::default();
        self.copy(name, &to)
    }

    /// The open folder that holds `name`, and the last part of `name`. `None` if there is no such folder.
    fn parent<'a>(&mut self, name: &'a Path) -> io::Result<Option<(&Dir, &'a Path)>> {
        let (Some(parent), Some(last_part)) = (name.parent(), name.file_name()) else { return Ok(None) };
        if self.last.as_ref().is_none_or(|(last, _)| last.as_os_str() != parent.as_os_str()) {
            let handle = match open_parent(&self.top, name, false) {
                Ok((handle, _)) => Some(handle),
                Err(error) if is_no_folder(&error) => None,
                Err(error) => return Err(error),
            };
            self.last = Some((parent.into(), handle));
        }
        Ok(self.last.as_ref().and_then(|(_, handle)| handle.as_ref()).map(|handle| (handle, last_part.as_ref())))
    }
}

/// Copies the symlink `name` of `folder` with its time, by which a later change to the original is told.
fn copy_link(folder: &Dir, name: &Path, to: &Path) -> io::Result<Metadata> {
    let modified = folder.symlink_metadata(name)?.modified()?.into_std();
    let target = folder.read_link_contents(name)?;
    with_folders(to, || symlink(&target, to))?;
    let since_epoch = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    let time = Timespec::try_from(since_epoch).map_err(io::Error::other)?;
    utimensat(CWD, to, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)?;
    to.symlink_metadata()
}

fn is_no_folder(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Copies an open file with its mode and time. `None` if it is no regular file.
pub(crate) fn copy_file(file: File, to: &Path) -> io::Result<Option<Metadata>> {
    Destination::default().copy_file(file, to)
}

/// Makes copies. Like a [`Source`], it keeps the last folder open, since walking a path costs as much as a small file.
#[derive(Default)]
struct Destination {
    last: Option<(PathBuf, File)>,
    buffer: Vec<u8>,
}

impl Destination {
    fn copy_file(&mut self, file: File, to: &Path) -> io::Result<Option<Metadata>> {
        let original = file.metadata()?;
        if !original.is_file() {
            return Ok(None);
        }
        let mode = original.mode() & 0o777;
        let mut copy = self.create(to, mode)?;
        let mut content = file.take(original.len());
        if original.len() <= SMALL_FILE_BYTES {
            self.buffer.clear();
            self.buffer.reserve(original.len() as usize);
            content.read_to_end(&mut self.buffer)?;
            copy.write_all(&self.buffer)?;
        } else {
            // On a file system that can, this shares the blocks.
            io::copy(&mut content, &mut copy)?;
        }
        // Build tools and git's index both go by this time.
        copy.set_modified(original.modified()?)?;
        let metadata = copy.metadata()?;
        if metadata.mode() & 0o777 == mode {
            return Ok(Some(metadata));
        }
        copy.set_permissions(Permissions::from_mode(mode))?;
        copy.metadata().map(Some)
    }

    fn create(&mut self, path: &Path, mode: u32) -> io::Result<File> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        let (_, folder) = match self.last.take().filter(|(last, _)| last.as_os_str() == parent.as_os_str()) {
            Some(last) => self.last.insert(last),
            None => self.last.insert((parent.into(), with_folders(path, || File::open(parent))?)),
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode as _))?.into())
    }
}

/// Makes something at `path`, and first the folders above it if they are missing.
pub(crate) fn with_folders<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (make(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| make())
        }
        (result, _) => result,
    }
}

/// Whether `name` is alike below two folders of Depute's own, as git sees it: in kind, in content and in whether it can be
/// run. It may be missing from both.
pub(crate) fn are_alike(one: &Path, other: &Path, name: &Path) -> io::Result<bool> {
    let first = Source::new(one)?.version(name)?;
    let second = Source::new(other)?.version(name)?;
    if first.is_none() || first.map(|it| it.length) != second.map(|it| it.length) {
        return Ok(first.is_none() && second.is_none());
    }
    let one = one.join(name);
    let other = other.join(name);
    let first = one.symlink_metadata()?;
    let second = other.symlink_metadata()?;
    match (first.is_symlink(), second.is_symlink()) {
        (true, true) => Ok(fs::read_link(one)? == fs::read_link(other)?),
        (false, false) if first.mode() & OWNER_RUNS == second.mode() & OWNER_RUNS => {
            have_same_bytes(File::open(one)?, File::open(other)?)
        }
        _ => Ok(false),
    }
}

pub(crate) fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    let mut one = BufReader::new(one);
    let mut other = BufReader::new(other);
    loop {
        let first = one.fill_buf()?;
        let second = other.fill_buf()?;
        let length = first.len().min(second.len());
        if length == 0 || first[..length] != second[..length] {
            return Ok(first.is_empty() && second.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

/// Waits until the disk has these files, which lie below `top`.
pub(crate) fn sync(top: &Path, names: &[&Path]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if names.len() >= MANY_FILES {
        return Ok(rustix::fs::syncfs(File::open(top)?)?);
    }
    let top = open_folder(top)?;
    // Whatever cannot be opened is a symlink or is gone, and has no content.
    names.iter().filter_map(|name| open_below(&top, name).ok()).try_for_each(|file| file.sync_all())
}

/// The files and symlinks at or below `name`, by their path from `top`. `enter` is asked about each folder.
pub(crate) fn files_below(top: &Path, name: &Path, enter: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut ahead = vec![name.to_owned()];
    while let Some(name) = ahead.pop() {
        match top.join(&name).symlink_metadata() {
            Ok(it) if it.is_dir() && enter(&name) => {
                for entry in fs::read_dir(top.join(&name))? {
                    ahead.push(name.join(entry?.file_name()));
                }
            }
            Ok(it) if !it.is_dir() => files.push(name),
            _ => {}
        }
    }
    Ok(files)
}
