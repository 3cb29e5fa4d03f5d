//! Runs a program that can reach only what it is shown, and only the files that a [`Guard`] lets it have.
//!
//! Three things confine it:
//!
//! 1. Namespaces give it mounts, processes and a network of its own (`launch`, `mounts`). They decide which folders
//!    exist, and which of them can be written at all.
//! 2. A system call filter stops each call that opens, makes, moves or removes a file (`filter`). A thread of the host
//!    asks the guard, and makes the call in the program's place (`broker`). Mounts cannot do this job: they need a path
//!    that exists beforehand, and they come off when someone outside replaces the file.
//! 3. The same thread ends the program if it passes its [`Limits`].
//!
//! That thread is the program's parent. If it or the host dies, the kernel kills the program and all that it started.

mod broker;
mod filter;
mod guard;
mod launch;
mod limits;
mod mounts;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::ExitStatus,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Signal, pidfd_send_signal},
};

use self::{broker::Broker, launch::Launched};
pub use self::{
    broker::lock_names,
    guard::{Entry, EntryKind, Guard, Reading},
    limits::Limits,
    mounts::Mount,
};
use crate::{View, child};

/// How often a program's memory and processes are counted.
const COUNT_EVERY: Duration = Duration::from_millis(250);

/// What a program can reach. It needs Linux 5.19 with user namespaces.
#[derive(Clone, Debug)]
pub struct Sandbox {
    /// The file system that it starts from, if not the host's.
    pub view: Option<Arc<View>>,
    /// The exceptions to a file system that is all read-only, by absolute path. The deepest wins.
    pub mounts: BTreeMap<PathBuf, Mount>,
    /// Whether it has the host's network. If not, it has a loopback interface of its own.
    pub network: bool,
    /// Whether it can connect to the host's Unix sockets, besides its own.
    pub host_sockets: bool,
    /// What it may hold at once.
    pub limits: Limits,
}

/// A program to confine. It becomes process 1 of its namespace, so it should reap orphans, as a shell does.
#[derive(Debug)]
pub struct Program {
    /// Its absolute path, and then its arguments.
    pub words: Vec<OsString>,
    /// Its whole environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// Where it starts.
    pub folder: PathBuf,
    /// Gives its standard input, which is otherwise empty.
    pub input: Option<OwnedFd>,
    /// Takes its standard output.
    pub output: OwnedFd,
    /// Takes its standard error, which otherwise goes to `output` too.
    pub errors: Option<OwnedFd>,
}

/// Why a confined program is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It ended by itself, or was killed.
    Exited(ExitStatus),
    /// It passed [`Limits::memory_bytes`].
    TooMuchMemory,
    /// It passed [`Limits::processes`].
    TooManyProcesses,
}

/// A running program. Dropping this kills it and all that it started, without waiting.
#[derive(Debug)]
#[must_use = "dropping it kills the program"]
pub struct Confined(Arc<OwnedFd>);

impl Drop for Confined {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0, Signal::KILL);
    }
}

impl Sandbox {
    /// Starts `program`, which blocks for a moment. Once its last process is gone, another thread calls `on_end`, and
    /// gives the guard back.
    pub fn start<G: Guard>(
        self,
        program: Program,
        mut guard: G,
        on_end: impl FnOnce(io::Result<Ending>, G) + Send + 'static,
    ) -> io::Result<Confined> {
        let (report, started) = mpsc::sync_channel(1);
        thread::Builder::new().name("depute-sandbox".into()).spawn(move || {
            let launched = match launch::launch(&self, program) {
                Ok(launched) => launched,
                Err(error) => {
                    let _ = report.send(Err(error));
                    return;
                }
            };
            let _ = report.send(Ok(Confined(launched.process.clone())));
            let ending = self.supervise(launched, &mut guard);
            on_end(ending, guard);
        })?;
        started.recv().map_err(io::Error::other)?
    }

    fn supervise(&self, launched: Launched, guard: &mut dyn Guard) -> io::Result<Ending> {
        let Launched { pid, process, listener, root } = launched;
        let broker = Broker::new(listener, root, guard, self.network);
        let passed_limit = broker.and_then(|mut broker| self.serve(&mut broker, &process));
        // This kills the program, if it has not ended by itself.
        drop(Confined(process));
        // The kernel lets process 1 be reaped only after all the others.
        let status = ExitStatus::from_raw(child::reap(pid)?.as_raw());
        Ok(passed_limit?.unwrap_or(Ending::Exited(status)))
    }

    /// Answers the program's calls until it exits, or until it passes a limit, which is returned.
    fn serve(&self, broker: &mut Broker<'_>, process: &OwnedFd) -> io::Result<Option<Ending>> {
        let poll_timeout = Timespec::try_from(COUNT_EVERY).map_err(io::Error::other)?;
        let mut counted = Instant::now();
        loop {
            let mut events = [PollFd::new(broker.listener(), PollFlags::IN), PollFd::new(process, PollFlags::IN)];
            match poll(&mut events, Some(&poll_timeout)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            let [calls, exit] = events.map(|event| event.revents());
            if calls.contains(PollFlags::HUP) || !exit.is_empty() {
                return Ok(None);
            }
            if calls.contains(PollFlags::IN) {
                broker.answer_next();
            }
            if counted.elapsed() >= COUNT_EVERY {
                if let Some(excess) = self.limits.excess(&broker.proc_folder()) {
                    return Ok(Some(excess));
                }
                counted = Instant::now();
            }
        }
    }
}
