//! Starts a program in new namespaces, with no privilege and under the filter.

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{
        Pid, PidfdFlags, Resource, Rlimit, Signal, chdir, getrlimit, kill_process, pidfd_open,
        set_parent_process_death_signal, setrlimit, setsid,
    },
    thread::{
        CapabilitiesSecureBits, CapabilitySet, CapabilitySets, set_capabilities, set_capabilities_secure_bits,
        set_no_new_privs,
    },
};

use super::{Program, Sandbox, filter, mounts::MountPlan};
use crate::{
    child::{self, Failure, IdMaps, Stack, c_string},
    file_limit,
    sys::{self, ExecStrings},
};

/// A program that has begun, and waits for the answer to its first call.
pub(super) struct Launched {
    pub(super) pid: Pid,
    /// A pidfd, which unlike the id cannot come to mean another process.
    pub(super) process: Arc<OwnedFd>,
    /// Where the filter's questions arrive.
    pub(super) listener: OwnedFd,
    /// The top of its file system.
    pub(super) root: OwnedFd,
}

/// All that the child needs, prepared so that it need not allocate.
struct LaunchPlan {
    /// `None` in a view, which has a user namespace already.
    id_maps: Option<IdMaps>,
    mounts: MountPlan,
    needs_loopback: bool,
    most_processes: u64,
    filter: Vec<libc::sock_filter>,
    path: CString,
    arguments: ExecStrings,
    variables: ExecStrings,
    folder: CString,
    input: OwnedFd,
    output: OwnedFd,
    errors: Option<OwnedFd>,
}

/// What the child leaves for its parent, in the memory and the table of descriptors that they share.
struct ChildReport<'a> {
    /// The copies of mounts that the child holds while it builds its file system. If it fails, the parent closes them.
    trees: Vec<Option<OwnedFd>>,
    root: Option<OwnedFd>,
    listener: Option<OwnedFd>,
    failure: Option<Failure<'a>>,
}

/// The calling thread becomes the program's parent, and must outlive it.
pub(super) fn launch(sandbox: &Sandbox, program: Program) -> io::Result<Launched> {
    let plan = LaunchPlan::new(sandbox, program)?;
    let mut report = ChildReport { trees: plan.mounts.tree_slots(), root: None, listener: None, failure: None };
    let pid = start(sandbox, &plan, &mut report).map_err(Failure::to("make", c"the namespaces"))?;

    let launched = report.into_launched(pid);
    if launched.is_err() {
        let _ = kill_process(pid, Signal::KILL);
        let _ = child::reap(pid);
    }
    launched
}

impl ChildReport<'_> {
    /// Takes over the child `pid`, unless it has failed.
    fn into_launched(self, pid: Pid) -> io::Result<Launched> {
        if let Some(failure) = self.failure {
            return Err(failure.into());
        }
        let (Some(root), Some(listener)) = (self.root, self.listener) else { return Err(Failure::KILLED.into()) };
        // If the machine runs out of memory all the same, the kernel is to pick this program and not the user's.
        let _ = fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_pid()), "1000");
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Launched { pid, process: process.into(), listener, root })
    }
}

#[allow(unsafe_code, reason = "it starts a child")]
fn start<'a>(sandbox: &Sandbox, plan: &'a LaunchPlan, report: &mut ChildReport<'a>) -> Result<Pid, Errno> {
    let network = if sandbox.network { 0 } else { libc::CLONE_NEWNET };
    let flags = libc::CLONE_FILES | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network;
    let mut become_program = || {
        // SAFETY: this runs in the child.
        unsafe { sys::reset_signals() };
        report.failure = Some(match plan.confine_self(report) {
            Err(failure) => failure,
            Ok(()) => {
                let errors = plan.errors.as_ref().unwrap_or(&plan.output);
                let streams = [plan.input.as_fd(), plan.output.as_fd(), errors.as_fd()];
                // SAFETY: this runs in the child, as its last act.
                let errno = unsafe { sys::execute(&plan.path, &plan.arguments, &plan.variables, streams) };
                Failure::to("run", &plan.path)(errno)
            }
        });
    };
    let mut stack = Stack::new();
    let Some(view) = &sandbox.view else {
        // SAFETY: the plan is plain system calls on what was prepared before, and its descriptors are shared.
        return unsafe { child::start(flags | libc::CLONE_NEWUSER, &mut stack, &mut become_program) };
    };

    // Only a process with one thread can enter a user namespace. So a go-between does, and starts the program as its
    // own sibling.
    let mut started = Err(Errno::INTR);
    let mut go_between = || {
        // SAFETY: as above.
        let start = |()| unsafe { child::start(flags | libc::CLONE_PARENT, &mut stack, &mut become_program) };
        started = view.enter().and_then(start);
    };
    // SAFETY: the go-between makes only system calls too.
    let pid = unsafe { child::start(libc::CLONE_FILES, &mut Stack::new(), &mut go_between) }?;
    let _ = child::reap(pid);
    started
}

impl LaunchPlan {
    fn new(sandbox: &Sandbox, program: Program) -> io::Result<Self> {
        let arguments: Vec<_> = program.words.iter().map(c_string).collect::<io::Result<_>>()?;
        let assignments = program.variables.into_iter().map(|(name, value)| c_string([name, value].join("=".as_ref())));
        Ok(Self {
            id_maps: sandbox.view.is_none().then(IdMaps::of_this_process).transpose()?,
            mounts: MountPlan::new(&sandbox.mounts, sandbox.limits)?,
            needs_loopback: !sandbox.network,
            most_processes: sandbox.limits.processes,
            filter: filter::program(sandbox.host_sockets)?,
            path: arguments.first().cloned().unwrap_or_default(),
            arguments: ExecStrings::new(arguments),
            variables: ExecStrings::new(assignments.collect::<io::Result<_>>()?),
            folder: c_string(program.folder)?,
            input: match program.input {
                Some(input) => input,
                None => File::open("/dev/null")?.into(),
            },
            output: program.output,
            errors: program.errors,
        })
    }

    /// Runs in the child.
    fn confine_self(&self, report: &mut ChildReport<'_>) -> Result<(), Failure<'_>> {
        if let Some(id_maps) = &self.id_maps {
            id_maps.write()?;
        }
        // Without a terminal it can neither read the user's keys nor type into their shell.
        setsid().map_err(Failure::to("leave", c"the terminal"))?;
        self.mounts.build(&mut report.trees)?;
        if self.needs_loopback {
            sys::raise_loopback().map_err(Failure::to("start", c"the loopback interface"))?;
        }
        chdir(&*self.folder).map_err(Failure::to("enter", &self.folder))?;
        let root = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        report.root = Some(root.map_err(Failure::to("open", c"/"))?);

        self.give_up_privileges().map_err(Failure::to("give up", c"its privileges"))?;
        let listener = sys::install_filter(&self.filter);
        report.listener = Some(listener.map_err(Failure::to("install", c"the system call filter"))?);
        file_limit::restore();
        Ok(())
    }

    fn give_up_privileges(&self) -> Result<(), Errno> {
        // This stops a burst of forks between two counts. It does not bind root, whom the next count stops.
        let inherited = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
        // One more than the limit, so that the count sees it passed and can say why the program is killed.
        let most = inherited.min(self.most_processes.saturating_add(1));
        setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?;
        // Root would otherwise get every capability back with each program that it runs.
        set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
        drop_capabilities()?;
        set_no_new_privs(true)?;
        // Last, since a change of credentials can clear it.
        set_parent_process_death_signal(Some(Signal::KILL))
    }
}

/// Gives up the calling thread's capabilities, and no other thread's.
pub(super) fn drop_capabilities() -> Result<(), Errno> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}
