//! Puts the broker's questions to the guard.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::lookup::{Found, Name, is_read_only, kind_of, path_to};
use crate::{
    sandbox::{Entry, EntryKind, Guard, Reading},
    sys::errno_of,
};

/// Asks whether something that exists may be written, under each of its paths.
pub(super) fn check_change(guard: &mut dyn Guard, found: &Found) -> Result<(), Errno> {
    check_existing(guard, found, false)
}

pub(super) fn check_removal(guard: &mut dyn Guard, found: &Found) -> Result<(), Errno> {
    check_existing(guard, found, true)
}

fn check_existing(guard: &mut dyn Guard, found: &Found, is_removal: bool) -> Result<(), Errno> {
    if is_read_only(&found.handle)? {
        return Err(Errno::ROFS);
    }
    for path in found.paths()? {
        allowed(guard.may_change(found.entry(&path), is_removal))?;
    }
    Ok(())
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
    allowed(guard.may_change(entry(&path, kind), false))?;
    Ok(path)
}

/// Asks whether `moved`, with all that it holds, may go to `to`. Returns the new paths of the files among that.
pub(super) fn check_move(guard: &mut dyn Guard, moved: &Found, to: &Name) -> Result<Vec<PathBuf>, Errno> {
    check_removal(guard, moved)?;
    let kind = kind_of(moved.file_type());
    let old_top = moved.path()?;
    let new_top = check_new(guard, to, kind)?;
    if kind != EntryKind::Folder {
        return Ok(vec![new_top]);
    }
    let mut files = Vec::new();
    for (inside, kind) in content_of(moved)? {
        let new_path = new_top.join(&inside);
        allowed(guard.may_change(entry(&old_top.join(&inside), kind), true))?;
        allowed(guard.may_change(entry(&new_path, kind), false))?;
        if kind != EntryKind::Folder {
            files.push(new_path);
        }
    }
    Ok(files)
}

/// Asks whether all that a folder holds may be changed.
pub(super) fn check_content(guard: &mut dyn Guard, folder: &Found) -> Result<(), Errno> {
    let top = folder.path()?;
    for (inside, kind) in content_of(folder)? {
        allowed(guard.may_change(entry(&top.join(inside), kind), false))?;
    }
    Ok(())
}

/// Everything below a folder, by its path from there.
fn content_of(folder: &Found) -> Result<Vec<(PathBuf, EntryKind)>, Errno> {
    let mut content = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(inside) = folders.pop() {
        for entry in fs::read_dir(path_to(&folder.handle).join(&inside)).map_err(errno_of)? {
            let entry = entry.map_err(errno_of)?;
            let kind = match entry.file_type().map_err(errno_of)? {
                file_type if file_type.is_dir() => EntryKind::Folder,
                file_type if file_type.is_symlink() => EntryKind::Link,
                file_type if file_type.is_fifo() => EntryKind::Fifo,
                _ => EntryKind::File,
            };
            let name = inside.join(entry.file_name());
            if kind == EntryKind::Folder {
                folders.push(name.clone());
            }
            content.push((name, kind));
        }
    }
    Ok(content)
}

fn entry(path: &Path, kind: EntryKind) -> Entry<'_> {
    Entry { path, kind, is_private: false }
}

fn allowed(answer: bool) -> Result<(), Errno> {
    if answer { Ok(()) } else { Err(Errno::ACCESS) }
}
