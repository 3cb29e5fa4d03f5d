//! `shell`.

mod missing;
mod output;
pub(crate) mod program;
mod readers;
mod subfolder;

use std::{
    cell::LazyCell,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use depute_config::{Access, duration};
use depute_llm::{SimpleCommand, ToolCall, ToolContext, ToolOutput, ToolPolicy, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    net::unix::pipe,
    time::{sleep, timeout},
};

use self::{output::Output, program::ProgramOutput};
use crate::{
    access::FileAccess,
    bash::{MAX_COMMAND_BYTES, parse},
    blocking::blocking,
    files::permit,
    sandbox::{Extras, Finished, Job, Pipes, Rights, Running, Sandbox},
    setup::Setup,
};

pub(crate) const NAME: &str = "shell";

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait for the last output, should a process that got away still hold the pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

#[derive(Debug, Deserialize)]
pub(crate) struct Arguments {
    command: String,
    cwd: Option<String>,
    timeout: Option<Value>,
}

impl Arguments {
    fn timeout(&self) -> Result<Duration, String> {
        let Some(given) = &self.timeout else { return Ok(DEFAULT_TIMEOUT) };
        let text = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
        match duration::parse(&text).or_else(|_| duration::parse(&format!("{text}s"))) {
            Ok(length) if !length.is_zero() => Ok(length),
            _ => Err("`timeout` must be a positive number of seconds.".into()),
        }
    }
}

/// Runs commands in the sandbox.
#[derive(Debug)]
pub(crate) struct Shell {
    sandbox: Arc<Sandbox>,
}

impl Shell {
    pub(crate) fn new(setup: Arc<Setup>) -> Self {
        Self { sandbox: Arc::new(Sandbox::new(setup)) }
    }

    pub(crate) fn spec(&self) -> ToolSpec {
        let settings = &self.sandbox.setup.settings.sandbox;
        let limits = match (settings.enabled, settings.network) {
            (false, _) => "",
            (true, true) => " It can write only your folder and $TMPDIR, and git can only read.",
            (true, false) => " It can write only your folder and $TMPDIR, git can only read, and there is no network.",
        };
        let description = format!(
            "Runs a bash command in your folder, with no input. Each call is a new shell, and its background processes end with it.{limits}"
        );
        let seconds =
            json!({"type": "number", "description": format!("Seconds; {} if omitted", DEFAULT_TIMEOUT.as_secs())});
        let folder = json!({"type": "string", "description": "A subfolder to run it in; use this instead of `cd`"});
        let properties = json!({"command": {"type": "string"}, "cwd": folder, "timeout": seconds});
        let parameters = json!({"type": "object", "properties": properties, "required": ["command"]});
        let spec = ToolSpec::new(NAME, description, &parameters);
        if settings.enabled { spec.confining_readers() } else { spec }
    }

    /// The simple commands that a call would run.
    pub(crate) fn commands(&self, call: &ToolCall) -> Vec<SimpleCommand> {
        match call.parse::<Arguments>() {
            Ok(arguments) if call.name == NAME => self.commands_of(&arguments),
            _ => vec![SimpleCommand::unknown()],
        }
    }

    fn commands_of(&self, arguments: &Arguments) -> Vec<SimpleCommand> {
        let Some(mut commands) = parse::commands(&arguments.command) else { return vec![SimpleCommand::unknown()] };
        let setup = &self.sandbox.setup;
        if setup.settings.sandbox.enabled {
            readers::mark(&mut commands, &setup.places().top);
        }
        let own_folder = [Path::new(""), Path::new("."), &setup.paths.workspace, &setup.places().workspace];
        if let Some(cwd) = arguments.cwd.as_deref().filter(|cwd| !own_folder.contains(&Path::new(cwd))) {
            subfolder::rebase(&mut commands, cwd);
        }
        commands
    }

    /// A line that may run unasked only because all its commands read gets no more rights than that takes.
    fn rights(&self, arguments: &Arguments, policy: &ToolPolicy) -> Rights {
        let commands = LazyCell::new(|| self.commands_of(arguments));
        let as_plain = |command: &SimpleCommand| match command {
            SimpleCommand::Reader(words, _) => SimpleCommand::Plain(words.clone()),
            other => other.clone(),
        };
        if policy.verdict(|| commands.iter().map(as_plain).collect()) == Access::Allow {
            return Rights::Usual;
        }
        let was_approved = policy.verdict(|| commands.clone()) == Access::Ask;
        let only_reads = commands.iter().all(|it| matches!(it, SimpleCommand::Reader(..) | SimpleCommand::Implied(_)));
        if only_reads && !was_approved { Rights::ReadOnly } else { Rights::Usual }
    }

    /// The tool with the settings' own path rules, for a command that no agent runs.
    #[cfg(feature = "worktree")]
    pub(crate) fn spec_under_ceiling(&self) -> ToolSpec {
        let mut spec = self.spec();
        spec.policy = ToolPolicy::of(&spec, &self.sandbox.setup.settings.permissions.ceiling([], false));
        spec
    }

    pub(crate) async fn execute(
        &self,
        arguments: Arguments,
        access: FileAccess,
        context: &ToolContext,
    ) -> Result<ToolOutput, String> {
        let limit = arguments.timeout()?;
        let rights = self.rights(&arguments, &access.policy);
        let folder = match arguments.cwd.as_deref() {
            Some(cwd) => start_folder(&access, cwd).map_err(|why| format!("Cannot run it in `{cwd:.200}`: {why}"))?,
            None => access.folder.path.clone(),
        };
        self.run(Job { script: arguments.command, folder, rights }, access, context, limit).await
    }

    /// An `Err` means that nothing was run. Dropping the future kills the command's processes.
    pub(crate) async fn run(
        &self,
        job: Job,
        access: FileAccess,
        context: &ToolContext,
        limit: Duration,
    ) -> Result<ToolOutput, String> {
        check_script(&job.script)?;
        let script = job.script.clone();
        let sandbox = self.sandbox.clone();
        let agent_temp = context.state();
        let cannot_run = |error| format!("Cannot run the command: {error}");
        // A model reads both streams as one, but a program needs the standard output alone.
        let error_pipe = if context.is_for_program() { Some(io::pipe().map_err(cannot_run)?) } else { None };
        let (errors, errors_writer) = error_pipe.unzip();
        let pipes = Pipes { input: None, errors: errors_writer };
        let started = blocking(move |_| sandbox.start(&job, &Extras::default(), access, &agent_temp, pipes)).await;
        let (running, pipe) = started.map_err(cannot_run)?;

        let ending = finish_within(running, limit);
        if let Some(errors) = errors {
            let mut output = ProgramOutput::default();
            let finished = read_until(output.read(receiver(pipe), receiver(errors)), ending).await;
            return Ok(self.report_to_program(output, finished).await);
        }
        let mut output = Output::default();
        let finished = read_until(output.read(receiver(pipe)), ending).await;
        let text = output.into_text();
        let lacks_program =
            finished.status == Some(missing::NOT_FOUND) && missing::lacks_program(&self.sandbox.setup, &script, &text);
        let mut report = self.report(text, finished);
        report.lacks_program = lacks_program;
        Ok(report)
    }

    async fn report_to_program(&self, output: ProgramOutput, mut finished: Finished) -> ToolOutput {
        // The excess is the cause, if the command has died of its closed pipe.
        finished.failure = output.excess().or(finished.failure);
        if finished.failure.is_some() {
            return self.report(output.into_excerpt().await, finished);
        }
        let output = ToolOutput::ok(output.into_standard_output());
        if finished.may_have_changed_files { output.with_unlisted_changes() } else { output }
    }

    fn report(&self, mut text: String, finished: Finished) -> ToolOutput {
        let Finished { failure, mut notes, may_have_changed_files, .. } = finished;
        let has_failed = failure.is_some();
        if let Some(failure) = failure {
            notes.insert(0, failure);
            notes.extend(self.sandbox.hint(&text).map(String::from));
        } else if text.is_empty() {
            notes.insert(0, "The command succeeded with no output.".into());
        }
        if !notes.is_empty() {
            let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            text = format!("{text}{line_end}[{}]", notes.join(" "));
        }
        let output = if has_failed { ToolOutput::error(text) } else { ToolOutput::ok(text) };
        if may_have_changed_files { output.with_unlisted_changes() } else { output }
    }
}

/// The real path of a folder within the agent's own, which the rules let it read.
fn start_folder(access: &FileAccess, given: &str) -> io::Result<PathBuf> {
    let (folder, _) = permit::resolve_to_read(access, given)?;
    let is_folder = access.folder.on_disk(&folder).metadata()?.is_dir();
    if is_folder { Ok(folder) } else { Err(io::Error::other("it is not a folder")) }
}

pub(crate) fn check_script(script: &str) -> Result<(), String> {
    if script.len() > MAX_COMMAND_BYTES {
        return Err("The command is longer than 120 KiB. Write it to a file and run that.".into());
    }
    if script.contains('\0') {
        return Err("The command holds a NUL character, which no program can be given.".into());
    }
    Ok(())
}

pub(crate) async fn finish_within(running: Running, limit: Duration) -> Finished {
    let (mut finished, was_in_time) = running.finish(sleep(limit)).await;
    if !was_in_time {
        finished.status = None;
        finished.failure = Some(format!("The command timed out after {} and was killed.", duration::format(limit)));
    }
    finished
}

pub(crate) fn receiver(pipe: io::PipeReader) -> Option<pipe::Receiver> {
    pipe::Receiver::from_owned_fd(pipe.into()).ok()
}

/// Lets `reading` go on until `ending` is over.
pub(crate) async fn read_until<T>(reading: impl Future<Output = ()>, ending: impl Future<Output = T>) -> T {
    tokio::pin!(reading, ending);
    tokio::select! {
        () = &mut reading => ending.await,
        end = &mut ending => {
            let _ = timeout(LAST_OUTPUT, reading).await;
            end
        }
    }
}
