//! Starts an external agent's program in the sandbox, with the network and its own state folders.

use std::{
    env, fmt, fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use depute_config::{ExternalSettings, Paths, Settings};
use depute_llm::{ToolContext, ToolPolicy, ToolSpec};
use tokio::{net::unix::pipe, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    access::FileAccess,
    blocking::blocking,
    folders,
    paths::both_spellings,
    process::tail_of,
    sandbox::{AgentTemp, ExternalAgent, Extras, Job, Pipes, Rights, Running, Sandbox},
    setup::Setup,
    shell::{NAME, check_script, receiver},
};

/// Unlike a command, it must reach its model.
const PROXY_VARIABLES: [&str; 4] = ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"];
const QUOTED_OF_STDERR: usize = 2000;
/// How long to wait for the end of its errors, should a process that got away still hold the pipe.
const LAST_ERRORS: Duration = Duration::from_millis(500);

/// Starts the external agents of one host.
#[derive(Clone, Debug)]
pub struct ExternalRunner(Arc<Sandbox>);

/// Where an external agent works, and what it may do there.
#[derive(Clone, Debug)]
pub struct ExternalPlace {
    /// The workspace, or a worktree.
    pub folder: Arc<Path>,
    /// Whether it may write there at all.
    pub may_write: bool,
    /// The paths that are denied to it, and the secrets that are opened.
    pub paths: ToolPolicy,
}

/// An external agent that has just started.
#[derive(Debug)]
#[non_exhaustive]
pub struct ExternalStart {
    /// The path by which it knows its folder. In a worktree that is the workspace's.
    pub folder: PathBuf,
    /// Its standard input.
    pub input: pipe::Sender,
    /// Its standard output.
    pub output: pipe::Receiver,
    /// The program itself.
    pub process: ExternalProcess,
}

/// A running program. Dropping it kills the program and all that it has started.
#[must_use = "dropping it kills the program"]
pub struct ExternalProcess {
    running: Running,
    errors: AbortOnDropHandle<String>,
}

/// How an external agent's program ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExternalEnd {
    /// Its exit status, if it came to its own end.
    pub status: Option<i32>,
    /// If it was killed for passing a limit or was lost, and which files the sandbox refused it, in sentences.
    pub notes: Vec<String>,
    /// The end of its standard error.
    pub errors: String,
    /// False only if the sandbox saw it change nothing but its own state.
    pub may_have_changed_files: bool,
}

impl ExternalRunner {
    /// It does no I/O. No agent inherits the `secret_variables`, whatever the settings say.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        Self(Arc::new(Sandbox::new(Arc::new(Setup::new(settings, paths, secret_variables)))))
    }

    /// Whether the operating system holds an agent to its [`ExternalPlace`], which it does unless the sandbox is off.
    pub fn confines(&self) -> bool {
        self.0.setup.settings.sandbox.enabled
    }

    /// Starts `program`, whose variables are already expanded. Dropping the future kills it. If the program is not
    /// there, the error's kind is `NotFound`.
    pub async fn start(&self, program: ExternalSettings, place: ExternalPlace) -> io::Result<ExternalStart> {
        let (input_reader, input) = io::pipe()?;
        let (errors, errors_writer) = io::pipe()?;
        let pipes = Pipes { input: Some(input_reader), errors: Some(errors_writer) };
        let sandbox = self.0.clone();
        let (running, output, folder) = blocking(move |_| launch(&sandbox, program, place, pipes)).await?;
        Ok(ExternalStart {
            folder,
            input: pipe::Sender::from_owned_fd(input.into())?,
            output: pipe::Receiver::from_owned_fd(output.into())?,
            process: ExternalProcess { running, errors: tail_of(receiver(errors), QUOTED_OF_STDERR) },
        })
    }
}

impl ExternalProcess {
    /// Waits until the program ends, or kills it once `time_is_up` does, and then until all its processes are gone.
    /// Dropping the future kills them too.
    pub async fn finish(self, time_is_up: impl Future<Output = ()>) -> ExternalEnd {
        let (finished, was_in_time) = self.running.finish(time_is_up).await;
        let status = finished.status.filter(|_| was_in_time);
        let killing = finished.failure.filter(|_| was_in_time && status.is_none());
        ExternalEnd {
            status,
            notes: killing.into_iter().chain(finished.notes).collect(),
            errors: timeout(LAST_ERRORS, self.errors).await.ok().and_then(Result::ok).unwrap_or_default(),
            may_have_changed_files: finished.may_have_changed_files,
        }
    }
}

impl fmt::Debug for ExternalProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalProcess").finish_non_exhaustive()
    }
}

/// Starts the program, and gives the pipe of its output. It blocks briefly.
fn launch(
    sandbox: &Sandbox,
    program: ExternalSettings,
    place: ExternalPlace,
    pipes: Pipes,
) -> io::Result<(Running, io::PipeReader, PathBuf)> {
    let setup = &sandbox.setup;
    let file = find_program(setup, &program.command)?;
    let name = file.to_string_lossy();
    let words = ["exec", &name].into_iter().chain(program.args.iter().map(String::as_str));
    let script = shlex::try_join(words).map_err(io::Error::other)?;
    check_script(&script).map_err(io::Error::other)?;

    let readable = program.readable.iter().flat_map(|path| both_spellings(&setup.paths.resolve(path)));
    let external =
        ExternalAgent::new(place.may_write, state_folders(setup, &program)?, readable.collect(), program.quirks)?;
    let places = setup.places();
    let mut shown = external.referred_to(places.user_home.as_deref(), &places.top);
    shown.retain(|path| !places.is_deputes(path, &places.top));
    shown.extend(external.readable.iter().cloned().chain(both_spellings(&file)));
    shown.sort();
    let proxies =
        env::vars_os().filter(|(name, _)| PROXY_VARIABLES.iter().any(|proxy| name.eq_ignore_ascii_case(proxy)));
    let own_variables = program.env.into_iter().map(|(name, value)| (name.into(), value.into()));
    let extras = Extras { variables: proxies.chain(own_variables).collect(), shown, external: Some(external) };

    let folder = Arc::new(folders::open(setup, &place.folder)?);
    let job = Job { script, folder: folder.path.clone(), rights: Rights::Usual };
    let known_as = folder.as_seen_by_commands();
    let mut spec = ToolSpec::new(NAME, "", &serde_json::Value::Null);
    spec.policy = place.paths;
    let context = ToolContext::new("external", place.folder).with_tools([spec]);
    let access = FileAccess::new(setup.clone(), folder, &context, NAME);
    let (running, output) = sandbox.start(&job, &extras, access, &AgentTemp::default(), pipes)?;
    Ok((running, output, known_as))
}

/// A bare name is looked for where no agent can have planted a program, which would get the user's login.
fn find_program(setup: &Setup, command: &str) -> io::Result<PathBuf> {
    if !command.contains('/') {
        return setup.program(command);
    }
    let file = setup.paths.resolve(command.as_ref());
    file.metadata().map(|_| file)
}

/// The spellings of each of its `writable` folders, which are made if they do not exist.
fn state_folders(setup: &Setup, program: &ExternalSettings) -> io::Result<Vec<Vec<PathBuf>>> {
    let places = setup.places();
    let mut folders = Vec::new();
    for written in &program.writable {
        let refuse =
            |why: &dyn fmt::Display| io::Error::other(format!("its `writable` folder `{}` {why}", written.display()));
        let path = setup.paths.resolve(written);
        let spellings: Vec<_> = both_spellings(&path).collect();
        for real in &spellings {
            if places.user_home.iter().chain([&places.home]).any(|home| home.starts_with(real)) {
                return Err(refuse(&"holds the home folder, or Depute's; name only the program's own state"));
            }
            if places.workspace.starts_with(real) && real.starts_with(&places.top) {
                return Err(refuse(&"is the workspace, which only `[permissions]` can open"));
            }
            if places.is_deputes(real, &places.top) {
                return Err(refuse(&"lies in Depute's own folder"));
            }
        }
        folders.push(spellings);
        if !path.exists() {
            let making = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            making.map_err(|error| refuse(&format_args!("cannot be made: {error}")))?;
        }
    }
    Ok(folders)
}
