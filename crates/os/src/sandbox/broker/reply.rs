//! Sends a call's result back, at once or from a thread that has waited for it.

use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::Arc,
    thread,
};

use rustix::{fs::OFlags, io::Errno};

use crate::sys;

/// How many of one program's calls may wait at once. Each takes a thread of the host.
const MAX_WAITING: usize = 1024;

/// What a call that succeeds gives its caller.
pub(super) enum Reply {
    /// The call returns zero.
    Done,
    /// A new descriptor for this file.
    File { file: OwnedFd, close_on_exec: bool },
    /// The kernel makes the call after all. Its arguments may have changed by then, so nothing may depend on them.
    Proceed,
    /// Whatever this gives, on a thread of its own, since it may wait for another of the program's calls.
    Later(Work),
}

/// A call that may wait. Its argument tells whether the caller is still there, so that it can give up.
type Work = Box<dyn FnOnce(&dyn Fn() -> bool) -> Result<Reply, Errno> + Send>;

impl Reply {
    /// The answer to an `open` with these flags.
    pub(super) fn file(file: OwnedFd, flags: OFlags) -> Self {
        Self::File { file, close_on_exec: flags.contains(OFlags::CLOEXEC) }
    }
}

/// A caller that has died takes no answer, which is no error.
pub(super) fn send(listener: &Arc<OwnedFd>, call: u64, reply: Result<Reply, Errno>) {
    let (error, flags) = match reply {
        Ok(Reply::Done) => (0, 0),
        Ok(Reply::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Ok(Reply::Later(work)) => return send_later(listener, call, work),
        Ok(Reply::File { file, close_on_exec }) => return send_file(listener, call, file, close_on_exec),
        Err(errno) => (-errno.raw_os_error(), 0),
    };
    let _ = sys::answer_call(listener.as_fd(), &libc::seccomp_notif_resp { id: call, val: 0, error, flags });
}

fn send_later(listener: &Arc<OwnedFd>, call: u64, work: Work) {
    // Each waiting thread holds the listener, so that is their count.
    let has_room = Arc::strong_count(listener) <= MAX_WAITING;
    let held = listener.clone();
    let wait = move || send(&held, call, work(&|| sys::is_awaited(held.as_fd(), call)));
    if !has_room || thread::Builder::new().spawn(wait).is_err() {
        send(listener, call, Err(Errno::AGAIN));
    }
}

/// The host closes its own descriptor before the caller goes on. Else a file that the caller writes, closes and runs
/// could still be open for writing, and the kernel would refuse to run it.
fn send_file(listener: &Arc<OwnedFd>, call: u64, file: OwnedFd, close_on_exec: bool) {
    let is_written = rustix::fs::fcntl_getfl(&file).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR));
    let request = libc::seccomp_notif_addfd {
        id: call,
        flags: if is_written { 0 } else { libc::SECCOMP_ADDFD_FLAG_SEND as u32 },
        srcfd: file.as_raw_fd().cast_unsigned(),
        newfd: 0,
        newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    let added = sys::give_file(listener.as_fd(), &request);
    drop(file);
    match added {
        Ok(number) if is_written => {
            let answer = libc::seccomp_notif_resp { id: call, val: number, error: 0, flags: 0 };
            let _ = sys::answer_call(listener.as_fd(), &answer);
        }
        Ok(_) => {}
        // The caller has no descriptor left, for one.
        Err(errno) => send(listener, call, Err(errno)),
    }
}
