//! Resolves a path as the kernel would for the caller, in the caller's file system.

use std::{
    ffi::{OsStr, OsString},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{
        FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, Stat, StatVfsMountFlags, fstat, fstatfs, fstatvfs,
        openat, openat2, readlink, readlinkat,
    },
    io::Errno,
};

use super::{call::GivenPath, caller::Caller};
use crate::sandbox::{Entry, EntryKind};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const PROC_TOP_INODE: u64 = 1;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Something that exists. The handle stays with it, whatever becomes of its name.
pub(super) struct Found {
    pub(super) handle: OwnedFd,
    pub(super) stat: Stat,
    /// The path as it stood before each symlink on the way was followed. A file that is closed under one of these
    /// names is not to be had through it.
    pub(super) aliases: Vec<PathBuf>,
}

/// A name in a folder, under which there need be nothing.
pub(super) struct Name {
    pub(super) folder: OwnedFd,
    /// It has no slash, unless at its end.
    pub(super) name: OsString,
}

pub(super) enum Target {
    Found(Found),
    /// All but the last part exists.
    Missing(Name),
}

pub(super) struct Lookup<'a> {
    root: &'a OwnedFd,
    pub(super) caller: &'a Caller,
}

impl<'a> Lookup<'a> {
    pub(super) fn new(root: &'a OwnedFd, caller: &'a Caller) -> Self {
        Self { root, caller }
    }

    /// What a path leads to. `follow` says whether a symlink at its end is followed.
    pub(super) fn existing(&self, path: &GivenPath, follow: bool) -> Result<Found, Errno> {
        if let Some(found) = self.without_links(path, follow)? {
            return Ok(found);
        }
        match self.target(path, follow)? {
            Target::Found(found) => Ok(found),
            Target::Missing(_) => Err(Errno::NOENT),
        }
    }

    /// The last part of a path, and the folder that holds it.
    pub(super) fn name(&self, path: &GivenPath) -> Result<Name, Errno> {
        // A path of nothing but slashes is the root, which exists.
        let end_of_name = path.bytes.iter().rposition(|&byte| byte != b'/').ok_or(Errno::EXIST)?;
        let start_of_name = path.bytes[..end_of_name].iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let (folder, name) = path.bytes.split_at(start_of_name);
        let folder = self.existing(&GivenPath { start: path.start, bytes: folder.into() }, true)?.handle;
        Ok(Name { folder, name: OsStr::from_bytes(name).into() })
    }

    /// Walks a path part by part. The kernel cannot do it for the host, since it would take an absolute symlink from
    /// the host's root, and `/proc/self` for the host.
    pub(super) fn target(&self, path: &GivenPath, follow: bool) -> Result<Target, Errno> {
        let start = if path.bytes.starts_with(b"/") { self.top()? } else { self.caller.handle_of(path.start)? };
        let mut here = Found::new(start)?;
        let mut ahead = parts_backwards(&path.bytes);
        let mut links = 0;
        let mut aliases = Vec::new();
        while let Some(name) = ahead.pop() {
            let next = match openat(&here.handle, &name, HANDLE | OFlags::NOFOLLOW, Mode::empty()) {
                Err(Errno::NOENT) if ahead.is_empty() => {
                    return Ok(Target::Missing(Name { folder: here.handle, name }));
                }
                opened => Found::new(opened?)?,
            };
            if next.file_type() != FileType::Symlink || (ahead.is_empty() && !follow) {
                here = next;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            let is_in_proc = fstatfs(&here.handle)?.f_type == PROC_SUPER_MAGIC;
            let leads_to = match name.as_bytes() {
                // A link such as `fd/1` stands for an open file, which may have no path.
                _ if is_in_proc && here.stat.st_ino != PROC_TOP_INODE => {
                    here = Found::new(openat(&here.handle, &name, HANDLE, Mode::empty())?)?;
                    continue;
                }
                b"self" if is_in_proc => self.caller.own_proc_folder(false)?.into_bytes(),
                b"thread-self" if is_in_proc => self.caller.own_proc_folder(true)?.into_bytes(),
                _ => {
                    let alias: PathBuf = [&name].into_iter().chain(ahead.iter().rev()).collect();
                    aliases.push(real_path(&here.handle)?.join(alias));
                    readlinkat(&next.handle, c"", Vec::new())?.into_bytes()
                }
            };
            if leads_to.starts_with(b"/") {
                here = Found::new(self.top()?)?;
            }
            ahead.extend(parts_backwards(&leads_to));
        }
        // With `..` in it, a path says nothing by its text about where it leads.
        aliases.retain(|alias| !alias.components().any(|part| part == Component::ParentDir));
        Ok(Target::Found(Found { aliases, ..here }))
    }

    /// Resolves a path in one call, unless it holds a symlink.
    fn without_links(&self, path: &GivenPath, follow: bool) -> Result<Option<Found>, Errno> {
        let own_start;
        let (start, relative) = match path.bytes.iter().position(|&byte| byte != b'/') {
            None => return Ok(None),
            Some(0) => {
                own_start = self.caller.handle_of(path.start)?;
                (&own_start, &path.bytes[..])
            }
            Some(slashes) => (self.root, &path.bytes[slashes..]),
        };
        let flags = if follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        match openat2(start, relative, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP) => Ok(None),
            opened => Found::new(opened?).map(Some),
        }
    }

    fn top(&self) -> Result<OwnedFd, Errno> {
        rustix::io::fcntl_dupfd_cloexec(self.root, 0)
    }
}

/// The parts of a path, the last first. A final slash becomes a dot, which likewise asks for a folder.
fn parts_backwards(path: &[u8]) -> Vec<OsString> {
    let dot = path.ends_with(b"/").then_some(&b"."[..]);
    let parts = path.rsplit(|&byte| byte == b'/').filter(|part| !part.is_empty());
    dot.into_iter().chain(parts).map(|part| OsStr::from_bytes(part).into()).collect()
}

impl Found {
    fn new(handle: OwnedFd) -> Result<Self, Errno> {
        Ok(Self { stat: fstat(&handle)?, handle, aliases: Vec::new() })
    }

    pub(super) fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub(super) fn path(&self) -> Result<PathBuf, Errno> {
        let path = real_path(&self.handle)?.into_os_string().into_vec();
        // A file that has lost its name is judged by the name that it had.
        Ok(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(&path)).into())
    }

    /// Its real path, and then its aliases.
    pub(super) fn paths(&self) -> Result<Vec<PathBuf>, Errno> {
        let mut paths = vec![self.path()?];
        paths.extend_from_slice(&self.aliases);
        Ok(paths)
    }

    pub(super) fn entry<'p>(&self, path: &'p Path) -> Entry<'p> {
        let is_private = !Mode::from_raw_mode(self.stat.st_mode).contains(Mode::ROTH);
        Entry { path, kind: kind_of(self.file_type()), is_private }
    }
}

impl Name {
    pub(super) fn path(&self) -> Result<PathBuf, Errno> {
        Ok(real_path(&self.folder)?.join(self.bare()))
    }

    /// What is there now. A symlink is not followed.
    pub(super) fn present(&self) -> Result<Option<Found>, Errno> {
        match openat(&self.folder, self.bare(), HANDLE | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) => Ok(None),
            opened => Found::new(opened?).map(Some),
        }
    }

    /// The name without a final slash, which would make the kernel follow a symlink.
    fn bare(&self) -> &Path {
        Path::new(&self.name).components().as_path()
    }
}

pub(super) fn kind_of(file_type: FileType) -> EntryKind {
    match file_type {
        FileType::Directory => EntryKind::Folder,
        FileType::Symlink => EntryKind::Link,
        FileType::Fifo => EntryKind::Fifo,
        _ => EntryKind::File,
    }
}

/// A path by which the host reaches exactly what `handle` stands for.
pub(super) fn path_to(handle: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

/// Opens the very file that was judged. A terminal must not become the host's own by that.
pub(super) fn reopen(handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags.difference(OFlags::CREATE | OFlags::NOFOLLOW) | OFlags::CLOEXEC | OFlags::NOCTTY;
    rustix::fs::open(path_to(handle), flags, Mode::empty())
}

pub(super) fn is_read_only(handle: impl AsFd) -> Result<bool, Errno> {
    Ok(fstatvfs(handle)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The path that `handle` has in its own mount namespace.
fn real_path(handle: &OwnedFd) -> Result<PathBuf, Errno> {
    Ok(OsString::from_vec(readlink(path_to(handle), Vec::new())?.into_bytes()).into())
}
