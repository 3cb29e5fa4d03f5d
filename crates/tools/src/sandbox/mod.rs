//! Starts a shell command in an agent's folder: confined, unless the user has turned that off.
//!
//! `depute-os` does the confining. Here it is told which folders the command sees (`mounts`), and which files in them
//! it may have (`guard`).

#[cfg(target_os = "linux")]
mod caches;
#[cfg(target_os = "linux")]
mod confined;
mod external_agent;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod toolchains;

use std::{
    ffi::OsString,
    io::{self, PipeReader, PipeWriter},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;

pub(crate) use self::external_agent::ExternalAgent;
use crate::{
    ProcessTree,
    access::FileAccess,
    claim::{Claim, Purpose},
    setup::Setup,
};

/// Starts commands for all the agents of a host.
#[derive(Debug)]
pub(crate) struct Sandbox {
    pub(crate) setup: Arc<Setup>,
    #[cfg(target_os = "linux")]
    launcher: confined::Launcher,
}

/// A command line to run.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) script: String,
    /// Where it starts: the real path of the agent's folder, or of one within that.
    pub(crate) folder: PathBuf,
    pub(crate) rights: Rights,
}

/// What a hook or an external agent gets beyond an agent's command, which has the default.
#[derive(Debug, Default)]
pub(crate) struct Extras {
    /// They replace any of the same name.
    pub(crate) variables: Vec<(OsString, OsString)>,
    /// Files and folders that it can read even where the sandbox shows nothing else.
    pub(crate) shown: Vec<PathBuf>,
    /// Set for an external agent, which also has the network.
    pub(crate) external: Option<ExternalAgent>,
}

/// A command's ends of the pipes that it may have besides the one for its output.
#[derive(Debug)]
pub(crate) struct Pipes {
    pub(crate) input: Option<PipeReader>,
    /// Unset, its errors go with its output.
    pub(crate) errors: Option<PipeWriter>,
}

/// What the sandbox lets a command do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rights {
    /// What the settings say.
    Usual,
    /// It writes only the temp folder, reads only the project and the programs, runs none that an agent can have
    /// written, and has no network, socket or `sandbox.env`, whatever the settings say.
    ReadOnly,
}

/// An agent's private temp folder. It is made for the first command and removed when the agent stops.
#[derive(Debug, Default)]
pub(crate) struct AgentTemp(Mutex<Option<Arc<Claim>>>);

/// A started command. Dropping it kills its processes.
pub(crate) enum Running {
    #[cfg(target_os = "linux")]
    Confined(confined::Running),
    Unconfined(Box<ProcessTree>),
}

/// What a command has done, as far as that is known.
pub(crate) struct Finished {
    /// Its exit status, if it came to its own end.
    pub(crate) status: Option<i32>,
    /// Why it ended, in a sentence, unless it succeeded.
    pub(crate) failure: Option<String>,
    /// What it was refused, in sentences.
    pub(crate) notes: Vec<String>,
    pub(crate) may_have_changed_files: bool,
}

impl Sandbox {
    pub(crate) fn new(setup: Arc<Setup>) -> Self {
        Self {
            setup,
            #[cfg(target_os = "linux")]
            launcher: confined::Launcher::default(),
        }
    }

    /// Starts `job`, and returns the pipe that has its output. It blocks briefly.
    pub(crate) fn start(
        &self,
        job: &Job,
        extras: &Extras,
        access: FileAccess,
        agent_temp: &AgentTemp,
        pipes: Pipes,
    ) -> io::Result<(Running, PipeReader)> {
        let (reader, output) = io::pipe()?;
        #[cfg(feature = "worktree")]
        if let Some(worktree) = &access.folder.worktree {
            worktree.prepare_for_command()?;
        }
        if !self.setup.settings.sandbox.enabled {
            let tree = self.start_unconfined(job, extras, &access, output, pipes)?;
            return Ok((Running::Unconfined(tree.into()), reader));
        }
        let temp = agent_temp.claim(&self.setup)?;
        let confined: io::Result<Running> = cfg_select! {
            target_os = "linux" => { self.launcher.start(job, extras, access, temp, output, pipes).map(Running::Confined) }
            _ => { Err(io::Error::other("this is not Linux")) }
        };
        let running = confined.map_err(|cause| {
            io::Error::other(format!(
                "the sandbox did not start ({cause}). It takes Linux 5.19 or later with user namespaces. To run \
                 commands unconfined, the user can set `enabled = false` under `[sandbox]`."
            ))
        })?;
        Ok((running, reader))
    }

    /// What to add to the `output` of a failed command if the sandbox may be the cause, which its error does not name.
    pub(crate) fn hint(&self, output: &str) -> Option<&'static str> {
        let settings = &self.setup.settings.sandbox;
        if !settings.enabled {
            return None;
        }
        // Programs differ in the case of these messages, so their first letters are left off.
        let was_refused = ["EPERM", "peration not permitted"].iter().any(|words| output.contains(words));
        let home = self.setup.paths.user_home.as_deref().and_then(|home| home.to_str());
        let misses_home = |line: &str| home.is_some_and(|home| line.contains(home)) && line.contains("No such file");
        let writes_tmp = |line: &str| line.contains("/tmp/") && line.contains("ead-only file system");
        if was_refused && !settings.unix_sockets {
            Some(
                "If it needs a Unix socket of the host's, or one for datagrams, the user can set `unix_sockets = true` \
                 under `[sandbox]`.",
            )
        } else if output.lines().any(writes_tmp) {
            Some("`/tmp` is read-only: use `$TMPDIR`.")
        } else if output.lines().any(misses_home) {
            Some(
                "Commands see only toolchains in the home folder. The user can list more as `readable` under `[sandbox]`.",
            )
        } else {
            None
        }
    }

    fn start_unconfined(
        &self,
        job: &Job,
        extras: &Extras,
        access: &FileAccess,
        output: PipeWriter,
        Pipes { input, errors }: Pipes,
    ) -> io::Result<ProcessTree> {
        let mut command = self.setup.environment.command(self.setup.program("bash")?);
        let errors = errors.map_or_else(|| output.try_clone(), Ok)?;
        command.args(["--norc", "-c", &job.script]).envs(extras.variables.clone());
        command.stdin(input.map_or_else(Stdio::null, Stdio::from)).stdout(output).stderr(errors);
        depute_os::without_terminal(command.as_std_mut());
        let folder = &access.folder;
        #[cfg(feature = "worktree")]
        if let Some(worktree) = folder.worktree.as_ref().filter(|worktree| worktree.view().is_err()) {
            worktree.check_runs_at_own_path(&self.setup)?;
            command.current_dir(folder.stored_at(&job.folder));
            return ProcessTree::spawn(command);
        }
        folder.enter_view(command.as_std_mut(), &job.folder)?;
        ProcessTree::spawn(command)
    }
}

impl AgentTemp {
    fn claim(&self, setup: &Setup) -> io::Result<Arc<Claim>> {
        let mut made = self.0.lock();
        match &*made {
            Some(claim) => Ok(claim.clone()),
            None => Ok(made.insert(Arc::new(Claim::new(setup, Purpose::AgentTemp)?)).clone()),
        }
    }
}

impl Running {
    /// Waits until the command ends, or `time_is_up` does, and then until all its processes are gone. Also says whether
    /// it ended in time.
    pub(crate) async fn finish(self, time_is_up: impl Future<Output = ()>) -> (Finished, bool) {
        match self {
            #[cfg(target_os = "linux")]
            Self::Confined(running) => running.finish(time_is_up).await,
            Self::Unconfined(mut tree) => {
                let status = tokio::select! {
                    status = tree.child().wait() => Some(status),
                    () = time_is_up => None,
                };
                tree.end().await;
                let was_in_time = status.is_some();
                let code = status.as_ref().and_then(|status| status.as_ref().ok()?.code());
                let failure = status.and_then(failure_of);
                (Finished { status: code, failure, notes: Vec::new(), may_have_changed_files: true }, was_in_time)
            }
        }
    }
}

fn failure_of(status: io::Result<ExitStatus>) -> Option<String> {
    match status {
        Ok(status) if status.success() => None,
        Ok(status) => Some(format!("The command failed with {status}.")),
        Err(error) => Some(format!("The command was lost: {error}.")),
    }
}
