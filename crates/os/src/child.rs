//! Starts a process that shares this one's memory until it runs a program or ends, as `posix_spawn` does.
//!
//! `fork` would copy the host's page tables, which costs more than the rest of a command, and more the larger the
//! host is. The price is that the code which runs in the child must keep to these rules:
//!
//! 1. It does not allocate, lock or panic. It can be killed at any instruction, and the host would inherit the mess.
//! 2. It closes only descriptors that it opened, and leaves one in the host's memory only under `CLONE_FILES`.

#![allow(unsafe_code, reason = "no library starts a process in new namespaces without `fork`")]

use std::{
    ffi::{CStr, CString, OsStr, c_int, c_void},
    fs::File,
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    ptr,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{Pid, WaitOptions, WaitStatus, getegid, geteuid, waitpid},
};

/// Far more than the few system calls of a child need.
const STACK_BYTES: usize = 96 << 10;

/// The stack of one child. Its type gives it the alignment that every processor asks for.
pub(crate) struct Stack(Box<[MaybeUninit<u128>]>);

impl Stack {
    pub(crate) fn new() -> Self {
        Self(Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()))
    }
}

/// Runs `work` in a new process with these `CLONE_` flags, and returns once that has run a program or ended.
/// The child starts with every signal blocked.
///
/// # Safety
/// `work` must keep to the rules at the top of this file.
pub(crate) unsafe fn start(flags: c_int, stack: &mut Stack, mut work: &mut dyn FnMut()) -> Result<Pid, Errno> {
    extern "C" fn enter(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer that `start` passes, and its thread sleeps for as long as this runs.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }

    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let top_of_stack = stack.0.as_mut_ptr_range().end.cast();
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: each signal set is filled before it is read. `CLONE_VFORK` holds this thread, and so keeps the stack and
    // `work` alive, until the child has left this memory. With signals blocked, no handler of the host's runs there.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let pid = libc::clone(enter, top_of_stack, flags, (&raw mut work).cast());
        let errno = crate::sys::last_errno();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        Pid::from_raw(pid.max(0)).ok_or(errno)
    }
}

/// Waits for a child to end.
pub(crate) fn reap(pid: Pid) -> Result<WaitStatus, Errno> {
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
    ended.map(|(_, status)| status).ok_or(Errno::CHILD)
}

/// What a child could not do. It is made without allocating, and put into words by the parent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure<'a> {
    action: &'static str,
    object: &'a CStr,
    errno: Errno,
}

impl<'a> Failure<'a> {
    /// The result to start from: it remains if the child is killed before it can report anything.
    pub(crate) const KILLED: Self = Self { action: "keep", object: c"a child process alive", errno: Errno::INTR };

    /// For `map_err`: "cannot `action` `object`".
    pub(crate) fn to(action: &'static str, object: &'a CStr) -> impl Fn(Errno) -> Self {
        move |errno| Self { action, object, errno }
    }
}

impl From<Failure<'_>> for io::Error {
    fn from(Failure { action, object, errno }: Failure<'_>) -> Self {
        Self::new(errno.kind(), format!("cannot {action} {}: {errno}", object.to_string_lossy()))
    }
}

/// The user and group that a child keeps in a new user namespace. No other exists there.
pub(crate) struct IdMaps {
    user_map: String,
    group_map: String,
    /// The host's mount of `/proc`. A file that is open for writing in the child's own would keep that from being made
    /// read-only, and another thread's `fork` can hold a copy of the descriptor for a while.
    proc_folder: File,
}

impl IdMaps {
    pub(crate) fn of_this_process() -> io::Result<Self> {
        let user = geteuid().as_raw();
        let group = getegid().as_raw();
        let user_map = format!("{user} {user} 1");
        let group_map = format!("{group} {group} 1");
        Ok(Self { user_map, group_map, proc_folder: File::open("/proc")? })
    }

    /// Writes the maps of the child's new namespace. It runs in the child.
    pub(crate) fn write(&self) -> Result<(), Failure<'static>> {
        // The kernel takes a group map from an ordinary user only once `setgroups` is denied.
        let files =
            [(c"self/setgroups", "deny"), (c"self/uid_map", &self.user_map), (c"self/gid_map", &self.group_map)];
        for (path, content) in files {
            let file = rustix::fs::openat(&self.proc_folder, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
            file.and_then(|file| rustix::io::write(file, content.as_bytes())).map_err(Failure::to("write", path))?;
        }
        Ok(())
    }
}

/// A path or an argument in the form that a child can use without allocating.
pub(crate) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}
