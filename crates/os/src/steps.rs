//! Changes to files that are made to their end, even if this process is killed in the middle.

use std::{
    ffi::{CStr, CString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, Mode, OFlags},
    io::Errno,
};

/// One change. None of them writes a file's content, so each is quick and happens whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Moves the first path to the second, in place of any file there.
    Rename(PathBuf, PathBuf),
    /// Removes a file or a symlink.
    Remove(PathBuf),
    /// Makes a folder with this mode, less the umask.
    MakeFolder(PathBuf, u32),
    /// Removes an empty folder.
    RemoveFolder(PathBuf),
    /// Waits until the disk has a folder's entries.
    SyncFolder(PathBuf),
}

/// Makes the changes in order, and stops at the first that fails.
///
/// On Linux a process of their own makes them, which outlives this one and holds its file locks meanwhile. A power
/// cut can still stop them halfway, so the caller needs a way to recover.
#[allow(unsafe_code, reason = "it starts a child")]
pub fn run_to_end(steps: &[Step]) -> io::Result<()> {
    let c_string = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let mut prepared = Vec::with_capacity(steps.len());
    for step in steps {
        let source = if let Step::Rename(source, _) = step { c_string(source)? } else { CString::default() };
        prepared.push((step, source, c_string(step.path())?));
    }

    // The child writes this. If it is killed, the error that stands here is the one to report.
    let mut progress = Progress { done: 0, errno: Errno::INTR };
    let mut apply_all = || {
        for (step, source, path) in &prepared {
            match step.apply(source, path) {
                Ok(()) => progress.done += 1,
                Err(errno) => {
                    progress.errno = errno;
                    return;
                }
            }
        }
    };
    // SAFETY: the steps are plain system calls on strings that were prepared before.
    unsafe { outlive_this_process(&mut apply_all) }?;
    let Progress { done, errno } = progress;
    match steps.get(done) {
        Some(failed) => Err(io::Error::new(errno.kind(), format!("{}: {errno}", failed.path().display()))),
        None => Ok(()),
    }
}

struct Progress {
    done: usize,
    /// Why the next step was not taken.
    errno: Errno,
}

impl Step {
    fn path(&self) -> &Path {
        let (Self::Rename(_, path)
        | Self::Remove(path)
        | Self::MakeFolder(path, _)
        | Self::RemoveFolder(path)
        | Self::SyncFolder(path)) = self;
        path
    }

    fn apply(&self, source: &CStr, path: &CStr) -> Result<(), Errno> {
        match self {
            Self::Rename(..) => fs::rename(source, path),
            Self::Remove(_) => fs::unlink(path),
            &Self::MakeFolder(_, mode) => fs::mkdir(path, Mode::from_raw_mode(mode as _)),
            Self::RemoveFolder(_) => fs::rmdir(path),
            Self::SyncFolder(_) => fs::fsync(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?),
        }
    }
}

/// # Safety
/// `work` must keep to the rules for a child.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "it starts a child")]
unsafe fn outlive_this_process(work: &mut dyn FnMut()) -> io::Result<()> {
    use crate::child;

    let mut detached = || {
        // A session of its own keeps it from a kill that is sent to the host's whole group.
        let _ = rustix::process::setsid();
        work();
    };
    // SAFETY: the caller vouches for `work`.
    let pid = unsafe { child::start(0, &mut child::Stack::new(), &mut detached) }?;
    // It has ended by now, and what it did is in the shared memory.
    let _ = child::reap(pid);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code, reason = "it has the same signature as on Linux")]
unsafe fn outlive_this_process(work: &mut dyn FnMut()) -> io::Result<()> {
    work();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_taken_in_order_up_to_the_first_that_fails() {
        let top = tempfile::tempdir().unwrap();
        let path = |name| top.path().join(name);
        std::fs::write(path("file"), "text").unwrap();
        let steps = [
            Step::MakeFolder(path("folder"), 0o777),
            Step::Rename(path("file"), path("folder/file")),
            Step::SyncFolder(path("folder")),
            Step::Remove(path("missing")),
            Step::Remove(path("folder/file")),
        ];
        let error = run_to_end(&steps).unwrap_err();
        assert!(error.kind() == io::ErrorKind::NotFound && error.to_string().contains("missing"), "{error}");
        assert_eq!(std::fs::read_to_string(path("folder/file")).unwrap(), "text");
    }
}
