//! The calls on a file's content and mode.

use std::{
    fs::File,
    io::Read,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use rustix::{
    fs::{FileType, MemfdFlags, Mode, OFlags, chmod, ftruncate, major, memfd_create, minor, openat},
    io::Errno,
};

use super::{
    call::GivenPath,
    checks::{ask_to_read, check_change, check_content, check_new},
    fifo,
    lookup::{Found, Lookup, Name, Target, path_to, reopen},
    names::lock_names,
    reply::Reply,
};
use crate::{
    sandbox::{EntryKind, Guard, Reading},
    sys::errno_of,
};

/// A larger file is not filtered, but refused.
const MAX_FILTERED_BYTES: u64 = 64 << 20;

pub(super) fn open(
    lookup: &Lookup<'_>,
    guard: &mut dyn Guard,
    path: &GivenPath,
    flags: OFlags,
    mode: Mode,
) -> Result<Reply, Errno> {
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    let follow = !flags.contains(OFlags::NOFOLLOW) && !is_exclusive;
    if flags.contains(OFlags::TMPFILE) {
        // Such a file has no name until it is linked, and then the guard is asked.
        let folder = lookup.existing(path, follow)?;
        lookup.caller.adopt_umask()?;
        return Ok(Reply::file(openat(folder.handle, c".", flags | OFlags::CLOEXEC, mode)?, flags));
    }
    if !flags.contains(OFlags::CREATE) {
        return open_existing(lookup, guard, lookup.existing(path, follow)?, flags);
    }
    loop {
        match lookup.target(path, follow)? {
            Target::Found(_) if is_exclusive => return Err(Errno::EXIST),
            Target::Found(found) if found.file_type() == FileType::Directory => return Err(Errno::ISDIR),
            Target::Found(found) => return open_existing(lookup, guard, found, flags),
            Target::Missing(name) => match create(lookup, guard, &name, flags, mode) {
                // Someone made it just now, so it must be judged as what it is.
                Err(Errno::EXIST) if name.present()?.is_some() => {}
                created => return created,
            },
        }
    }
}

/// Only the caller can run a file. So this stops a mistake, but not a program that is set on running it.
pub(super) fn execute(lookup: &Lookup<'_>, guard: &mut dyn Guard, path: &GivenPath) -> Result<Reply, Errno> {
    match lookup.existing(path, true).and_then(|found| ask_to_read(guard, &found)) {
        Ok(Reading::Refused | Reading::Replaced(_)) => Err(Errno::ACCESS),
        _ => Ok(Reply::Proceed),
    }
}

pub(super) fn truncate(lookup: &Lookup<'_>, guard: &mut dyn Guard, path: &GivenPath, length: u64) -> Result<(), Errno> {
    let found = lookup.existing(path, true)?;
    match found.file_type() {
        FileType::RegularFile => check_change(guard, &found)?,
        FileType::Directory => return Err(Errno::ISDIR),
        _ => return Err(Errno::INVAL),
    }
    ftruncate(reopen(&found.handle, OFlags::WRONLY)?, length)
}

pub(super) fn set_mode(
    lookup: &Lookup<'_>,
    guard: &mut dyn Guard,
    path: &GivenPath,
    mode: Mode,
    follow: bool,
) -> Result<(), Errno> {
    let found = lookup.existing(path, follow)?;
    if found.file_type() == FileType::Symlink {
        return Err(Errno::OPNOTSUPP);
    }
    check_change(guard, &found)?;
    // To close a folder to its owner would keep the guard from looking into it, so it counts as changing all in it.
    let lets_its_owner_look = |mode: Mode| mode.contains(Mode::RUSR | Mode::XUSR);
    let _names = lock_names();
    if found.file_type() == FileType::Directory
        && lets_its_owner_look(Mode::from_raw_mode(found.stat.st_mode))
        && !lets_its_owner_look(mode)
    {
        check_content(guard, &found)?;
    }
    chmod(path_to(&found.handle), mode)
}

fn create(lookup: &Lookup<'_>, guard: &mut dyn Guard, name: &Name, flags: OFlags, mode: Mode) -> Result<Reply, Errno> {
    let _names = lock_names();
    let path = check_new(guard, name, EntryKind::File)?;
    lookup.caller.adopt_umask()?;
    let file = openat(&name.folder, &name.name, flags | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
    guard.made(&path);
    Ok(Reply::file(file, flags))
}

fn open_existing(lookup: &Lookup<'_>, guard: &mut dyn Guard, found: Found, flags: OFlags) -> Result<Reply, Errno> {
    match found.file_type() {
        FileType::Symlink => return Err(Errno::LOOP),
        FileType::CharacterDevice => return open_device(lookup, &found, flags),
        FileType::BlockDevice => return Err(Errno::ACCESS),
        FileType::Fifo => return fifo::open(found, flags),
        _ => {}
    }
    let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
    if writes {
        check_change(guard, &found)?;
    }
    let reads = !flags.contains(OFlags::WRONLY) || flags.contains(OFlags::RDWR);
    let reading = if reads { ask_to_read(guard, &found)? } else { Reading::Allowed };

    let is_plain_read = !writes && found.file_type() == FileType::RegularFile && !flags.contains(OFlags::DIRECTORY);
    let file = match reading {
        Reading::Allowed => reopen(&found.handle, flags)?,
        Reading::Replaced(text) if is_plain_read => in_memory(&text)?,
        Reading::Filtered(filter) if is_plain_read => filtered(&found, flags, filter)?,
        _ if flags.contains(OFlags::DIRECTORY) && found.file_type() != FileType::Directory => {
            return Err(Errno::NOTDIR);
        }
        _ => return Err(Errno::ACCESS),
    };
    Ok(Reply::file(file, flags))
}

/// Only devices that hold nothing of the host's can be opened. Root could otherwise read the disk itself.
fn open_device(lookup: &Lookup<'_>, found: &Found, flags: OFlags) -> Result<Reply, Errno> {
    const MEMORY: u32 = 1;
    const TERMINALS: u32 = 5;
    const PSEUDO_TERMINAL: u32 = 136;
    let file = match (major(found.stat.st_rdev), minor(found.stat.st_rdev)) {
        // null, zero, full, random and urandom; ptmx.
        (MEMORY, 3 | 5 | 7 | 8 | 9) | (TERMINALS, 2) => reopen(&found.handle, flags)?,
        // Only there is it one of the program's own: a container shows the host's terminal as /dev/console.
        (PSEUDO_TERMINAL, _) if found.path()?.starts_with("/dev/pts") => reopen(&found.handle, flags)?,
        // /dev/tty is the terminal of whoever opens it, which here would be the user's.
        (TERMINALS, 0) => {
            let own = GivenPath { start: libc::AT_FDCWD, bytes: lookup.caller.terminal()?.into() };
            reopen(&lookup.existing(&own, false)?.handle, flags)?
        }
        _ => return Err(Errno::ACCESS),
    };
    Ok(Reply::file(file, flags))
}

fn filtered(found: &Found, flags: OFlags, filter: fn(&[u8]) -> Vec<u8>) -> Result<OwnedFd, Errno> {
    let mut content = Vec::new();
    let file = File::from(reopen(&found.handle, OFlags::RDONLY)?);
    let length = file.take(MAX_FILTERED_BYTES).read_to_end(&mut content).map_err(errno_of)?;
    if length as u64 == MAX_FILTERED_BYTES {
        return Err(Errno::ACCESS);
    }
    match filter(&content) {
        // `cp` refuses a file that is not the one that it has just looked at, so a copy is given only where needed.
        same if same == content => reopen(&found.handle, flags),
        other => in_memory(&other),
    }
}

fn in_memory(content: &[u8]) -> Result<OwnedFd, Errno> {
    let file = File::from(memfd_create(c"depute", MemfdFlags::CLOEXEC)?);
    file.write_all_at(content, 0).map_err(errno_of)?;
    Ok(file.into())
}
