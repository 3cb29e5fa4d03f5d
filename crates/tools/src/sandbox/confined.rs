//! A command in the sandbox, from its start to the report of what it did.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, PipeWriter},
    path::Path,
    sync::{Arc, OnceLock},
};

use depute_config::SandboxSettings;
use depute_os::{Confined, Ending, Limits, Program, Sandbox};
use tokio::sync::oneshot;

use super::{
    Extras, Finished, Job, Pipes, Rights, caches, failure_of, guard::CommandGuard, mounts::Mounts,
    toolchains::Toolchains,
};
use crate::{access::FileAccess, claim::Claim};

/// Process 1 ignores most signals and must reap orphans, so a small shell takes that part, and not the command.
const FIRST_PROCESS: [&str; 4] = ["/bin/sh", "-c", r#""$@"; exit"#, "sandbox"];

/// Holds what is looked up once for all commands.
#[derive(Debug, Default)]
pub(super) struct Launcher {
    toolchains: OnceLock<Toolchains>,
}

pub(crate) struct Running {
    process: Confined,
    ended: oneshot::Receiver<Finished>,
}

impl Launcher {
    pub(super) fn start(
        &self,
        job: &Job,
        extras: &Extras,
        access: FileAccess,
        temp_claim: Arc<Claim>,
        output: PipeWriter,
        pipes: Pipes,
    ) -> io::Result<Running> {
        let setup = access.setup.clone();
        let folder = access.folder.clone();
        let settings = &setup.settings.sandbox;
        // The command could unlock or close the claim's own folder, so it gets one inside.
        let temp = temp_claim.path().join("tmp");
        fs::create_dir_all(&temp)?;
        let mut mounts = Mounts::new(&setup, self.toolchains.get_or_init(|| Toolchains::find(&setup)), &folder, &temp)?;
        mounts.show(&setup, &folder, &extras.shown);
        let is_usual = job.rights == Rights::Usual;
        if !is_usual || extras.external.as_ref().is_some_and(|external| !external.may_write) {
            mounts.protect_all_but(&temp);
        }
        if let Some(external) = &extras.external {
            mounts.open_state_of(external);
        }
        let network = (settings.network && is_usual) || extras.external.is_some();

        let mut variables = variables(&access, job.rights, &mounts, &temp);
        variables.extend(extras.variables.clone());
        let mut words: Vec<_> = FIRST_PROCESS.map(OsString::from).into();
        words.extend([setup.program("bash")?.into(), "--norc".into(), "-c".into(), job.script.as_str().into()]);

        let sandbox = Sandbox {
            view: cfg_select! {
                feature = "worktree" => { folder.worktree.as_ref().map(|worktree| worktree.view()).transpose()? }
                _ => { None }
            },
            mounts: mounts.all().clone(),
            network,
            host_sockets: settings.unix_sockets && is_usual,
            limits: limits(settings),
        };
        let program = Program {
            words,
            variables,
            folder: job.folder.clone(),
            input: pipes.input.map(Into::into),
            output: output.into(),
            errors: pipes.errors.map(Into::into),
        };
        let (report, ended) = oneshot::channel();
        let limits = sandbox.limits;
        let guard = CommandGuard::new(access, mounts, temp, job.rights, extras.external.clone());
        let process = sandbox.start(program, guard, move |ending, guard| {
            // Held until now, so that the folder is not removed under a process that is still dying.
            drop(temp_claim);
            let status = match &ending {
                Ok(Ending::Exited(status)) => status.code(),
                _ => None,
            };
            let _ = report.send(guard.finish(status, failure(ending, limits)));
        })?;
        Ok(Running { process, ended })
    }
}

impl Running {
    pub(super) async fn finish(self, time_is_up: impl Future<Output = ()>) -> (Finished, bool) {
        let Self { process, mut ended } = self;
        let (finished, was_in_time) = tokio::select! {
            finished = &mut ended => (finished, true),
            () = time_is_up => {
                drop(process);
                (ended.await, false)
            }
        };
        let lost = |error| Finished {
            status: None,
            failure: failure_of(Err(io::Error::other(error))),
            notes: Vec::new(),
            may_have_changed_files: true,
        };
        (finished.unwrap_or_else(lost), was_in_time)
    }
}

/// The environment of a confined command whose temp folder is `temp`.
fn variables(access: &FileAccess, rights: Rights, mounts: &Mounts, temp: &Path) -> BTreeMap<OsString, OsString> {
    let FileAccess { setup, folder, .. } = access;
    let mut variables: BTreeMap<_, _> = match rights {
        Rights::Usual => setup.environment.variables().collect(),
        Rights::ReadOnly => setup.environment.only_usual().variables().collect(),
    };
    variables.extend(caches::redirected(setup, mounts, temp).map(|(name, path)| (name.into(), path.into())));
    variables.extend(variables_for_git(temp).into_iter().map(|(name, value)| (name.into(), value)));
    let is_worktree = folder.stored_at(&folder.top) != folder.top;
    if is_worktree && !setup.settings.sandbox.network {
        // uv goes by when the project's files were created, so in a worktree it would fetch its build tools again.
        variables.entry("UV_NO_SYNC".into()).or_insert("1".into());
    }
    // The JVM does not heed `TMPDIR`.
    let java_options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    java_options.push(format!(" -Djava.io.tmpdir='{}'", temp.display()));
    variables.insert("TMPDIR".into(), temp.into());
    if rights == Rights::ReadOnly {
        // The line runs unasked because of its programs' names, so no agent may have supplied those programs.
        variables.insert("PATH".into(), setup.trusted_path().clone());
    }
    variables
}

fn limits(settings: &SandboxSettings) -> Limits {
    let usual = || Limits::machine_memory_bytes() / 4 * 3;
    let memory_bytes = settings.max_memory_mib.map_or_else(usual, |mib| mib.get().saturating_mul(1 << 20));
    Limits { memory_bytes, processes: settings.max_processes.get() }
}

fn failure(ending: io::Result<Ending>, limits: Limits) -> Option<String> {
    let killed = |held: String, key| Some(format!("The command was killed for holding over {held} (`sandbox.{key}`)."));
    match ending {
        Ok(Ending::TooMuchMemory) => killed(format!("{} MiB", limits.memory_bytes >> 20), "max_memory_mib"),
        Ok(Ending::TooManyProcesses) => killed(format!("{} processes and threads", limits.processes), "max_processes"),
        Ok(Ending::Exited(status)) => failure_of(Ok(status)),
        Err(error) => failure_of(Err(error)),
    }
}

/// What git needs to answer questions about a repository whose folder it cannot write.
fn variables_for_git(temp: &Path) -> Vec<(String, OsString)> {
    let settings: [(&str, OsString); 4] = [
        // LFS writes a file into its store just to compare it.
        ("lfs.storage", temp.join("lfs").into()),
        // The key is hidden, so these would fail, and end `git status` and `git diff`.
        ("filter.git-crypt.clean", "cat".into()),
        ("filter.git-crypt.smudge", "cat".into()),
        ("diff.git-crypt.textconv", "cat".into()),
    ];
    let mut variables = vec![("GIT_OPTIONAL_LOCKS".into(), "0".into())];
    variables.push(("GIT_CONFIG_COUNT".into(), settings.len().to_string().into()));
    for (index, (key, value)) in settings.into_iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}"), key.into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}"), value));
    }
    variables
}
