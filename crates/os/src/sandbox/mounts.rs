//! Builds a confined program's file system, inside its new mount namespace.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, fstat, mkdir, mknodat},
    io::Errno,
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
};

use super::Limits;
use crate::{
    child::{Failure, c_string},
    sys,
    view::{attach, copy_of_mounts},
};

/// How a path, and whatever lies below it, appears. A path that does not exist is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mount {
    /// It can be read, even inside a hidden folder.
    ReadOnly,
    /// It can be written too.
    Writable,
    /// It is an empty folder.
    Hidden,
    /// It is an empty folder that can be written. What is put there is gone when the program ends.
    Throwaway,
}

impl Mount {
    fn is_empty_folder(self) -> bool {
        matches!(self, Self::Hidden | Self::Throwaway)
    }
}

/// The mounts in the form that a child can use.
pub(super) struct MountPlan {
    /// A folder comes before its content, so the deepest mount ends up on top.
    points: Vec<MountPoint>,
    /// For the folders that live in memory. No process is charged for them, so each has a limit of its own.
    memory_options: CString,
}

struct MountPoint {
    path: CString,
    mount: Mount,
    /// If it lies in an empty folder, the folders that must be made there on the way to it.
    missing_parents: Option<Vec<CString>>,
}

impl MountPlan {
    pub(super) fn new(mounts: &BTreeMap<PathBuf, Mount>, limits: Limits) -> io::Result<Self> {
        let mut points = Vec::new();
        for (path, &mount) in mounts {
            let above = path.ancestors().skip(1).find_map(|folder| mounts.get_key_value(folder));
            let inherited = above.map_or(Mount::ReadOnly, |(_, &above)| above);
            // Each mount costs every command time, so one that would change nothing is left out.
            if inherited == mount {
                continue;
            }
            let missing_parents = match above {
                Some((folder, above)) if above.is_empty_folder() => Some(folders_between(folder, path)?),
                _ => None,
            };
            points.push(MountPoint { path: c_string(path)?, mount, missing_parents });
        }
        Ok(Self { points, memory_options: c_string(format!("mode=755,size={}", limits.memory_bytes / 4))? })
    }

    /// Room for the descriptors that [`build`](Self::build) holds, since it cannot allocate.
    pub(super) fn tree_slots(&self) -> Vec<Option<OwnedFd>> {
        self.points.iter().map(|_| None).collect()
    }

    /// Runs in the child. It first copies the mounts that are to be shown, since the next steps make everything read-only
    /// and cover some of it. `trees` comes from [`tree_slots`](Self::tree_slots).
    pub(super) fn build(&self, trees: &mut [Option<OwnedFd>]) -> Result<(), Failure<'_>> {
        // A disk that is plugged in later would otherwise arrive writable.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change(c"/", private).map_err(Failure::to("detach", c"the mounts"))?;
        for (point, tree) in self.points.iter().zip(&mut *trees).filter(|(point, _)| !point.mount.is_empty_folder()) {
            let copy = copy_of_mounts(&point.path, point.mount == Mount::Writable);
            *tree = unless_missing(copy).map_err(Failure::to("reach", &point.path))?;
        }

        sys::make_read_only(CWD, c"/", true).map_err(Failure::to("protect", c"the file system"))?;
        self.replace_shared_folders()?;
        for (point, tree) in self.points.iter().zip(trees) {
            point.mount(tree.take(), &self.memory_options).map_err(Failure::to("mount", &point.path))?;
        }
        // Only now, since the ways to the mounts inside them had to be made first.
        for point in self.points.iter().filter(|point| point.mount == Mount::Hidden) {
            unless_missing(sys::make_read_only(CWD, &point.path, false)).map_err(Failure::to("hide", &point.path))?;
        }
        Ok(())
    }

    /// Gives the program its own processes, terminals and shared memory in place of the host's.
    fn replace_shared_folders(&self) -> Result<(), Failure<'static>> {
        let plain = MountFlags::NOSUID | MountFlags::NODEV;
        let folders: [(&CStr, &'static CStr, MountFlags, &CStr); 3] = [
            // Read-only, since root can write the kernel's settings there without any capability.
            (c"proc", c"/proc", plain | MountFlags::NOEXEC | MountFlags::RDONLY, c""),
            (c"devpts", c"/dev/pts", MountFlags::NOSUID, c"newinstance,ptmxmode=666"),
            (c"tmpfs", c"/dev/shm", plain, &self.memory_options),
        ];
        for (kind, path, flags, options) in folders {
            unless_missing(mount(kind, path, kind, flags, options)).map_err(Failure::to("mount", path))?;
        }
        Ok(())
    }
}

impl MountPoint {
    fn mount(&self, tree: Option<OwnedFd>, memory_options: &CStr) -> Result<(), Errno> {
        if self.mount.is_empty_folder() {
            self.create_target(FileType::Directory)?;
            let flags = MountFlags::NOSUID | MountFlags::NODEV;
            return unless_missing(mount(c"tmpfs", &*self.path, c"tmpfs", flags, memory_options)).map(drop);
        }
        let Some(tree) = tree else { return Ok(()) };
        self.create_target(FileType::from_raw_mode(fstat(&tree)?.st_mode))?;
        attach(tree, &self.path)
    }

    /// Inside an empty folder there is nothing to mount on yet.
    fn create_target(&self, file_type: FileType) -> Result<(), Errno> {
        let Some(missing_parents) = &self.missing_parents else { return Ok(()) };
        let mode = Mode::from_raw_mode(0o755);
        missing_parents.iter().try_for_each(|folder| unless_present(mkdir(&**folder, mode)))?;
        unless_present(match file_type {
            FileType::Directory => mkdir(&*self.path, mode),
            _ => mknodat(CWD, &*self.path, FileType::RegularFile, mode, 0),
        })
    }
}

/// The folders below `top` and above `path`, from the top down.
fn folders_between(top: &Path, path: &Path) -> io::Result<Vec<CString>> {
    let upwards: Vec<_> = path.ancestors().skip(1).take_while(|folder| *folder != top).collect();
    upwards.into_iter().rev().map(c_string).collect()
}

fn unless_missing<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        other => other.map(Some),
    }
}

fn unless_present(result: Result<(), Errno>) -> Result<(), Errno> {
    if result == Err(Errno::EXIST) { Ok(()) } else { result }
}
