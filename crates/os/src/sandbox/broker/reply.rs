//! Sends a call's result back, at once or from a thread that has waited for it.

use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{Arc, Weak},
    thread,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use super::lookup::path_to;
use crate::sys;

/// How many of one program's calls may wait at once. Each takes a thread of the host.
const MAX_WAITING: usize = 1024;

/// What a call that succeeds gives its caller.
pub(super) enum Reply {
    /// Zero.
    Done,
    /// A new descriptor for this file.
    File { file: OwnedFd, close_on_exec: bool },
    /// The kernel makes the call after all. Its arguments may have changed by then, so nothing may depend on them.
    Proceed,
    /// Whatever `work` gives, which may wait for another of the program's calls.
    Later { work: Box<dyn FnOnce() -> Result<Reply, Errno> + Send>, fifo: Option<Arc<OwnedFd>> },
}

/// Dropping it ends the waits for FIFOs, whose other end will never be opened now.
pub(super) struct Replies {
    listener: Arc<OwnedFd>,
    awaited_fifos: Vec<Weak<OwnedFd>>,
}

impl Replies {
    pub(super) fn new(listener: OwnedFd) -> Self {
        Self { listener: listener.into(), awaited_fifos: Vec::new() }
    }

    pub(super) fn listener(&self) -> &OwnedFd {
        &self.listener
    }

    pub(super) fn send(&mut self, call: u64, reply: Result<Reply, Errno>) {
        let Ok(Reply::Later { work, fifo }) = reply else { return send(&self.listener, call, reply) };
        self.awaited_fifos.retain(|fifo| fifo.strong_count() > 0);
        self.awaited_fifos.extend(fifo.as_ref().map(Arc::downgrade));

        // Each waiting thread holds the listener, so that is their count.
        let listener = self.listener.clone();
        let has_room = Arc::strong_count(&listener) <= MAX_WAITING;
        if !has_room || thread::Builder::new().spawn(move || send(&listener, call, work())).is_err() {
            send(&self.listener, call, Err(Errno::AGAIN));
        }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        for fifo in self.awaited_fifos.iter().filter_map(Weak::upgrade) {
            // Opened for both reading and writing, a FIFO is the other end of either.
            let _ = rustix::fs::open(path_to(&*fifo), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        }
    }
}

/// A caller that has died takes no answer, which is no error.
fn send(listener: &OwnedFd, call: u64, reply: Result<Reply, Errno>) {
    let (error, flags) = match reply {
        Ok(Reply::Done) => (0, 0),
        Ok(Reply::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Ok(Reply::Later { work, .. }) => return send(listener, call, work()),
        Ok(Reply::File { file, close_on_exec }) => return send_file(listener, call, file, close_on_exec),
        Err(errno) => (-errno.raw_os_error(), 0),
    };
    let _ = sys::answer_call(listener.as_fd(), &libc::seccomp_notif_resp { id: call, val: 0, error, flags });
}

/// The host closes its own descriptor before the caller goes on. Else a file that the caller writes, closes and runs
/// could still be open for writing, and the kernel would refuse to run it.
fn send_file(listener: &OwnedFd, call: u64, file: OwnedFd, close_on_exec: bool) {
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
