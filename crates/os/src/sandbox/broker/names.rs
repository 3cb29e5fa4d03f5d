//! The calls that make, move and remove names.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use parking_lot::Mutex;
use rustix::{
    fs::{
        AtFlags, CWD, FileType, RenameFlags, StatxFlags, linkat, mkdirat, mknodat, renameat_with, statx, symlinkat,
        unlinkat,
    },
    io::Errno,
};

use super::{
    call::{Creation, GivenPath},
    checks::{check_change, check_move, check_new, check_removal},
    lookup::{Lookup, Name, kind_of, path_to},
};
use crate::{
    sandbox::{EntryKind, Guard},
    sys::errno_of,
};

/// Keeps one program from moving a folder while another's name in it is being judged.
///
/// The host takes it to change files by path, so that no program can put a symlink in the way meanwhile. Every
/// program that makes or removes a file waits until it is dropped.
#[must_use]
pub fn lock_names() -> impl Sized {
    static NAMES: Mutex<()> = Mutex::new(());
    NAMES.lock()
}

pub(super) fn make(lookup: &Lookup<'_>, guard: &mut dyn Guard, path: &GivenPath, what: &Creation) -> Result<(), Errno> {
    let name = lookup.name(path)?;
    let _names = lock_names();
    // `mkdir -p` needs to hear this before any refusal.
    if name.present()?.is_some() {
        return Err(Errno::EXIST);
    }
    match *what {
        Creation::Folder(mode) => {
            check_new(guard, &name, EntryKind::Folder)?;
            lookup.caller.adopt_umask()?;
            mkdirat(&name.folder, &name.name, mode)
        }
        Creation::Node(file_type @ (FileType::RegularFile | FileType::Fifo | FileType::Socket), mode) => {
            check_new(guard, &name, kind_of(file_type))?;
            lookup.caller.adopt_umask()?;
            mknodat(&name.folder, &name.name, file_type, mode, 0)
        }
        Creation::Node(..) => Err(Errno::PERM),
        Creation::Symlink(ref target) => {
            check_new(guard, &name, EntryKind::Link)?;
            symlinkat(&target[..], &name.folder, &name.name)
        }
    }
}

pub(super) fn remove(
    lookup: &Lookup<'_>,
    guard: &mut dyn Guard,
    path: &GivenPath,
    flags: AtFlags,
) -> Result<(), Errno> {
    let name = lookup.name(path)?;
    let _names = lock_names();
    check_removal(guard, &name.present()?.ok_or(Errno::NOENT)?)?;
    unlinkat(&name.folder, &name.name, flags)
}

/// A second name gives all that the first does, so the file must be open to the program under both.
pub(super) fn link(
    lookup: &Lookup<'_>,
    guard: &mut dyn Guard,
    from: &GivenPath,
    to: &GivenPath,
    follow: bool,
) -> Result<(), Errno> {
    let file = lookup.existing(from, follow)?;
    let name = lookup.name(to)?;
    let _names = lock_names();
    if name.present()?.is_some() {
        return Err(Errno::EXIST);
    }
    let path = check_new(guard, &name, kind_of(file.file_type()))?;
    // Package managers copy a file if they hear that it is on another file system, which a read-only one is.
    check_change(guard, &file).map_err(|errno| if errno == Errno::ROFS { Errno::XDEV } else { errno })?;
    linkat(CWD, path_to(&file.handle), &name.folder, &name.name, AtFlags::SYMLINK_FOLLOW)?;
    guard.made(&path);
    Ok(())
}

pub(super) fn rename(
    lookup: &Lookup<'_>,
    guard: &mut dyn Guard,
    from: &GivenPath,
    to: &GivenPath,
    flags: RenameFlags,
) -> Result<(), Errno> {
    if flags.contains(RenameFlags::WHITEOUT) {
        return Err(Errno::PERM);
    }
    let from = lookup.name(from)?;
    let to = lookup.name(to)?;
    let _names = lock_names();
    let mut arrivals = check_move(guard, &from.present()?.ok_or(Errno::NOENT)?, &to)?;
    match to.present()? {
        Some(other) if flags.contains(RenameFlags::EXCHANGE) => arrivals.extend(check_move(guard, &other, &from)?),
        Some(replaced) => check_change(guard, &replaced)?,
        None => {}
    }
    match renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags) {
        Err(Errno::XDEV) if !flags.contains(RenameFlags::EXCHANGE) && share_a_mount(&from, &to)? => {
            let place = |name: &Name| path_to(&name.folder).join(&name.name);
            move_folder(&place(&from), &place(&to)).map_err(errno_of)?;
        }
        renamed => renamed?,
    }
    for path in &arrivals {
        guard.made(path);
    }
    Ok(())
}

fn share_a_mount(one: &Name, other: &Name) -> Result<bool, Errno> {
    let mount = |name: &Name| statx(&name.folder, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id);
    Ok(mount(one)? == mount(other)?)
}

/// An overlay cannot rename a folder that its lower layers have a part in, and few programs are ready for that. It can
/// move each file.
fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    // As with a rename, only an empty folder can be replaced.
    match fs::remove_dir(to) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => fs::create_dir(to)?,
    }
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let new_path = to.join(entry.file_name());
        match fs::rename(entry.path(), &new_path) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => move_folder(&entry.path(), &new_path)?,
            renamed => renamed?,
        }
    }
    fs::set_permissions(to, from.metadata()?.permissions())?;
    fs::remove_dir(from)
}
