//! Makes a confined program's calls on files in its place, if the guard agrees.
//!
//! Letting the kernel go on with a call after a check would be no check: another thread of the program could change
//! the path in between, or swap a symlink. So these hold:
//!
//! 1. A call's arguments are copied out of the program once (`call`).
//! 2. A path is resolved to descriptors, and the guard is told the real path of those (`lookup`).
//! 3. The call is made on the same descriptors, by a thread that has no more rights than the program.
//! 4. While a name is judged and changed, no other confined program of this host changes one (`names`).

mod call;
mod caller;
mod checks;
mod fifo;
mod lookup;
mod names;
mod open;
mod reply;
mod signals;
mod sockets;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

use rustix::io::Errno;

pub use self::names::lock_names;
use self::{
    call::Call,
    caller::Caller,
    lookup::{Lookup, path_to},
    reply::Reply,
    sockets::Sockets,
};
use super::{Guard, launch::drop_capabilities};
use crate::sys;

/// Serves one program, on the thread that made it.
pub(super) struct Broker<'a> {
    listener: Arc<OwnedFd>,
    root: OwnedFd,
    guard: &'a mut dyn Guard,
    sockets: Sockets,
}

impl<'a> Broker<'a> {
    /// Takes the calling thread's privileges away for good.
    pub(super) fn new(listener: OwnedFd, root: OwnedFd, guard: &'a mut dyn Guard, network: bool) -> io::Result<Self> {
        sys::own_umask()?;
        drop_capabilities()?;
        sys::prefer_direct_wake_ups(listener.as_fd());
        Ok(Self { listener: listener.into(), root, guard, sockets: Sockets::new(network) })
    }

    pub(super) fn listener(&self) -> &OwnedFd {
        &self.listener
    }

    /// The program's own `/proc`.
    pub(super) fn proc_folder(&self) -> PathBuf {
        path_to(&self.root).join("proc")
    }

    /// Serves the call that is waiting, unless its caller has died or been interrupted since.
    pub(super) fn answer_next(&mut self) {
        let Ok(notice) = sys::receive_call(self.listener.as_fd()) else { return };
        let caller = Caller::new(notice.pid);
        let call = Call::read(&caller, &notice.data);
        // Had the caller died, its id could be another thread's by now, and what was read would be that one's memory.
        if sys::is_awaited(self.listener.as_fd(), notice.id) {
            let reply = call.and_then(|call| self.perform(&caller, call));
            reply::send(&self.listener, notice.id, reply);
        }
    }

    /// Makes the call in the caller's place.
    fn perform(&mut self, caller: &Caller, call: Call) -> Result<Reply, Errno> {
        let lookup = Lookup::new(&self.root, caller);
        let guard = &mut *self.guard;
        // A socket that gets another name can no longer be known by the path that it was bound to.
        if matches!(call, Call::Link { .. } | Call::Rename { .. }) {
            self.sockets.note_identities(&lookup);
        }
        let done = match call {
            Call::HandleSignal { action } => return Ok(signals::make_calls_restart(caller, action)),
            Call::Open { path, flags, mode } => return open::open(&lookup, guard, &path, flags, mode),
            Call::Execute { path } => return open::execute(&lookup, guard, &path),
            Call::Bind { socket, address } => return self.sockets.bind(&lookup, guard, socket, address),
            Call::Connect { socket, address } => return self.sockets.connect(&lookup, socket, address),
            Call::Truncate { path, length } => open::truncate(&lookup, guard, &path, length),
            Call::SetMode { path, mode, follow } => open::set_mode(&lookup, guard, &path, mode, follow),
            Call::Make { path, what } => names::make(&lookup, guard, &path, &what),
            Call::Remove { path, flags } => names::remove(&lookup, guard, &path, flags),
            Call::Link { from, to, follow } => names::link(&lookup, guard, &from, &to, follow),
            Call::Rename { from, to, flags } => names::rename(&lookup, guard, &from, &to, flags),
        };
        done.map(|()| Reply::Done)
    }
}
