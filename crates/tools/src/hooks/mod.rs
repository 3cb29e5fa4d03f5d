//! Runs the commands of hooks in the sandbox, and keeps their scripts from agents.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use depute_config::{Access, Paths, Settings, ToolRule, ToolRules, patterns::FileUse};
use depute_llm::{SimpleCommand, ToolContext, ToolPolicy, ToolSpec};
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::Semaphore};

use crate::{
    access::{FileAccess, scripts_of_hook},
    bash::parse,
    blocking::blocking,
    folders,
    paths::real_or_given,
    sandbox::{AgentTemp, Extras, Finished, Job, Pipes, Rights, Running, Sandbox},
    setup::Setup,
    shell::{NAME, check_script, finish_within, program::ProgramOutput, read_until, receiver},
};

/// How many of a host's hooks run at once. The others wait, and their time does not count yet.
const MAX_RUNNING: usize = 16;

/// Runs the hooks' commands of one host. They are confined as `shell` is, but need no grant.
#[derive(Debug)]
pub struct HookRunner {
    sandbox: Arc<Sandbox>,
    /// `shell`, with the path rules that bind a hook.
    spec: ToolSpec,
    running: Semaphore,
}

/// A hook's command line, whose scripts agents can no longer change. [`HookRunner::prepare`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookCommand {
    line: String,
    folder: PathBuf,
    /// Its scripts and their folders, which may lie where the sandbox shows nothing.
    needs: Vec<PathBuf>,
}

/// What one run of a hook is given.
#[derive(Clone, Debug)]
pub struct HookInput {
    /// Its standard input.
    pub text: String,
    /// More environment variables.
    pub variables: Vec<(&'static str, PathBuf)>,
    /// How long it may run.
    pub timeout: Duration,
    /// The folder of the agent that it is about: the workspace, or a worktree.
    pub agent_folder: Arc<Path>,
    /// Whether it sees a worktree in the workspace's place, as the agent does. If not, it has the real workspace, and
    /// can read the worktree where that is stored.
    pub shares_agents_view: bool,
}

/// How a hook's command ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HookOutput {
    /// Its exit status. There is none if it did not start, was killed, or printed more than 16 MiB.
    pub status: Option<i32>,
    /// Its standard output.
    pub output: String,
    /// The start and the end of its standard error, trimmed.
    pub errors: String,
    /// Unless its status is 0: what went wrong, and which files the sandbox refused it, in sentences.
    pub failure: Option<String>,
}

impl HookCommand {
    /// The real path of the folder that it starts in.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl HookRunner {
    /// Prepares to run hooks, without I/O. No hook sees the `secret_variables`, whatever the settings say.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        // To deny agents the writing of a file is how a user keeps a hook's log from them.
        let denies_writing = |rule: &ToolRule, access| {
            access == Access::Deny && rule.paths().is_some_and(|(file_use, _)| file_use == FileUse::Write)
        };
        let ceiling = settings.permissions.ceiling([], false);
        let rules = ceiling.iter().filter(|(rule, access)| !denies_writing(rule, *access));
        let rules: ToolRules = rules.map(|(rule, access)| (rule.clone(), access)).collect();
        let mut spec = ToolSpec::new(NAME, "", &serde_json::Value::Null);
        spec.policy = ToolPolicy::of(&spec, &rules);
        let setup = Arc::new(Setup::new(settings, paths, secret_variables));
        Self { sandbox: Arc::new(Sandbox::new(setup)), spec, running: Semaphore::new(MAX_RUNNING) }
    }

    /// Readies a line of bash that is to start in `folder`. From now on the built-in tools and worktrees of this process
    /// protect the scripts that it runs.
    pub fn prepare(&self, line: &str, folder: &Path) -> HookCommand {
        let setup = &self.sandbox.setup;
        let folder = real_or_given(folder);
        let found = scripts_of_hook(line, &folder, setup.places());
        let needs = found.folders.iter().chain(&found.scripts).cloned().collect();
        setup.hook_scripts.lock().add(found);
        HookCommand { line: line.into(), folder, needs }
    }

    /// The workspace's real path, by which agents know their files even in a worktree.
    pub fn workspace(&self) -> &Path {
        &self.sandbox.setup.places().workspace
    }

    /// The simple commands of a line that an agent wants to run.
    pub fn commands_in(line: &str) -> Vec<SimpleCommand> {
        parse::commands(line).unwrap_or_else(|| vec![SimpleCommand::unknown()])
    }

    /// Runs a command to its end. Dropping the future kills its processes.
    pub async fn run(&self, command: &HookCommand, input: HookInput) -> HookOutput {
        let _turn = self.running.acquire().await;
        self.try_to_run(command, input).await.unwrap_or_else(|cause| HookOutput {
            failure: Some(format!("Cannot run the command: {cause}")),
            ..HookOutput::default()
        })
    }

    async fn try_to_run(&self, command: &HookCommand, mut input: HookInput) -> io::Result<HookOutput> {
        check_script(&command.line).map_err(io::Error::other)?;
        let text = std::mem::take(&mut input.text);
        let timeout = input.timeout;
        let (input_reader, input_writer) = io::pipe()?;
        let (errors, errors_writer) = io::pipe()?;
        let mut sender = pipe::Sender::from_owned_fd(input_writer.into())?;
        let pipes = Pipes { input: Some(input_reader), errors: Some(errors_writer) };
        let sandbox = self.sandbox.clone();
        let spec = self.spec.clone();
        let command = command.clone();
        let (running, standard) = blocking(move |_| start(&sandbox, spec, command, input, pipes)).await?;

        let mut output = ProgramOutput::default();
        let writing = async move {
            // A hook need not read its input.
            let _ = sender.write_all(text.as_bytes()).await;
        };
        let exchange = async {
            tokio::join!(writing, output.read(receiver(standard), receiver(errors)));
        };
        let Finished { status, failure, notes, .. } = read_until(exchange, finish_within(running, timeout)).await;

        let excess = output.excess();
        let status = status.filter(|_| excess.is_none());
        let failure = excess.or(failure).map(|failure| [vec![failure], notes].concat().join(" "));
        let (output, errors) = output.into_streams();
        Ok(HookOutput { status, output, errors: errors.trim().into(), failure })
    }
}

/// Starts a hook in the sandbox, and gives the pipe of its standard output too. It blocks briefly.
fn start(
    sandbox: &Sandbox,
    spec: ToolSpec,
    command: HookCommand,
    input: HookInput,
    pipes: Pipes,
) -> io::Result<(Running, io::PipeReader)> {
    let setup = &sandbox.setup;
    let HookCommand { line, folder: start, needs: mut shown } = command;
    let worktree = stored_worktree(setup, &input.agent_folder);
    let writable = if input.shares_agents_view && !worktree.is_empty() {
        input.agent_folder
    } else {
        shown.extend(worktree);
        // People keep their whole home folder in a repository, and that must not bring it into view.
        let holds_home = setup.places().user_home.as_ref().is_some_and(|home| home.starts_with(&start));
        if holds_home { setup.paths.workspace.as_path().into() } else { start.as_path().into() }
    };
    let folder = folders::open(setup, &writable)?;
    #[cfg(feature = "worktree")]
    if let Some(worktree) = &folder.worktree {
        // Without the view, the paths in its input would lead to the user's own files.
        worktree.view()?;
    }
    let context = ToolContext::new("hook", writable).with_tools([spec]);
    let mut access = FileAccess::new(setup.clone(), folder.into(), &context, NAME);
    access.may_write_logs = true;

    let mut variables: Vec<_> = input.variables.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
    // An agent could otherwise plant a program of the same name.
    variables.push(("PATH".into(), setup.trusted_path().clone()));
    let job = Job { script: line, folder: start, rights: Rights::Usual };
    sandbox.start(&job, &Extras { variables, shown, external: None }, access, &AgentTemp::default(), pipes)
}

/// The folders that hold the files and the git objects of the worktree around `folder`, if it is in one.
fn stored_worktree(setup: &Setup, folder: &Path) -> Vec<PathBuf> {
    #[cfg(feature = "worktree")]
    if let Some((layout, _)) = crate::store::layout::Layout::around(setup, folder) {
        return vec![layout.lent(), layout.top];
    }
    let _ = (setup, folder);
    Vec::new()
}
