//! Puts the broker's questions to the guard.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::lookup::{Found, Name, is_read_only, kind_of, path_to};
use crate::{
    sandbox::{Entry, EntryKind, Guard, Reading},
    sys::errno_of,
};

/// Asks whether something that exists may be changed, under each of its paths.
pub(super) fn check_change(guard: &mut dyn Guard, found: &Found) -> Result<(), Errno> {
    if is_read_only(&found.handle)? {
        return Err(Errno::ROFS);
    }
    if found.paths()?.iter().all(|path| guard.may_change(found.entry(path))) { Ok(()) } else { Err(Errno::ACCESS) }
}

/// The strictest answer for any of the file's paths.
pub(super) fn ask_to_read(guard: &mut dyn Guard, found: &Found) -> Result<Reading, Errno> {
    let mut strictest = Reading::Allowed;
    for path in found.paths()? {
        match guard.read(found.entry(&path)) {
            Reading::Allowed => {}
            filtered @ Reading::Filtered(_) => strictest = filtered,
            closed => return Ok(closed),
        }
    }
    Ok(strictest)
}

/// Asks whether something of this kind may come to be under `name`, and returns its path.
pub(super) fn check_new(guard: &mut dyn Guard, name: &Name, kind: EntryKind) -> Result<PathBuf, Errno> {
    if is_read_only(&name.folder)? {
        return Err(Errno::ROFS);
    }
    let path = name.path()?;
    check(guard, &path, kind).map(|()| path)
}

/// Asks whether `moved`, with all that it holds, may go to `to`. Returns the new paths of the files among that.
pub(super) fn check_move(guard: &mut dyn Guard, moved: &Found, to: &Name) -> Result<Vec<PathBuf>, Errno> {
    check_change(guard, moved)?;
    let kind = kind_of(moved.file_type());
    let (old_top, new_top) = (moved.path()?, check_new(guard, to, kind)?);
    if kind != EntryKind::Folder {
        return Ok(vec![new_top]);
    }

    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(path_to(&moved.handle).join(&folder)).map_err(errno_of)? {
            let entry = entry.map_err(errno_of)?;
            let kind = match entry.file_type().map_err(errno_of)? {
                file_type if file_type.is_dir() => EntryKind::Folder,
                file_type if file_type.is_symlink() => EntryKind::Link,
                _ => EntryKind::File,
            };
            let inside = folder.join(entry.file_name());
            let new_path = new_top.join(&inside);
            check(guard, &old_top.join(&inside), kind)?;
            check(guard, &new_path, kind)?;
            if kind == EntryKind::Folder { folders.push(inside) } else { files.push(new_path) }
        }
    }
    Ok(files)
}

fn check(guard: &mut dyn Guard, path: &Path, kind: EntryKind) -> Result<(), Errno> {
    if guard.may_change(Entry { path, kind, is_private: false }) { Ok(()) } else { Err(Errno::ACCESS) }
}
