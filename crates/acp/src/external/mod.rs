//! Another program as a sub-agent: its process, from start to end. Each turn has a process of its own.

mod client;
mod equivalents;
mod failure;
mod modes;
mod permission;
mod session;
mod transcript;

use std::{io, pin::pin, sync::Arc, time::Duration};

use depute::{
    HostBuilder, async_trait,
    config::ExternalSettings,
    subagent::{Worker, WorkerTask, worker::WorkerReport},
    turn::Stop,
};
use depute_tools::{ExternalEnd, ExternalPlace, ExternalRunner, ExternalStart};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::{
    client::{NoAnswer, Turn},
    failure::Failure,
    modes::WantedMode,
};
use crate::wire::transport;

/// How long a program has to save its session and exit, and how long its output is read once it has.
const GRACE: Duration = Duration::from_secs(3);

/// Adds each `[external.NAME]` of the builder's settings as an [`ExternalAgent`].
pub fn with_external_agents(mut builder: HostBuilder) -> HostBuilder {
    let settings = builder.settings();
    let is_sandboxed = settings.sandbox.enabled;
    for (name, table) in settings.external.clone() {
        let agent = ExternalAgent::new(table.with_preset(&name, is_sandboxed), &builder);
        builder = builder.worker(name, Arc::new(agent));
    }
    builder
}

/// An ACP agent on stdio, which runs in the sandbox of its host.
///
/// All that it starts is killed when its turn ends or is dropped, or this process dies.
#[derive(Clone, Debug)]
pub struct ExternalAgent {
    settings: ExternalSettings,
    runner: ExternalRunner,
}

impl ExternalAgent {
    /// An agent for the host that `host` builds. Give it to [`HostBuilder::worker`].
    pub fn new(settings: ExternalSettings, host: &HostBuilder) -> Self {
        Self { settings, runner: ExternalRunner::new(host.settings(), host.paths(), host.secret_variables()) }
    }

    async fn start(&self, task: &WorkerTask) -> Result<ExternalStart, String> {
        let program =
            self.settings.clone().expanded(|name| std::env::var(name).ok()).map_err(|unset| unset.to_string())?;
        let place = ExternalPlace {
            folder: task.folder.clone(),
            may_write: task.confinement.may_write,
            paths: task.confinement.paths.clone(),
        };
        self.runner.start(program, place).await.map_err(|error| match self.settings.package() {
            Some(package) if error.kind() == io::ErrorKind::NotFound => {
                format!("{error}; `npm install --global {package}` installs it")
            }
            _ => error.to_string(),
        })
    }

    fn mode_for(&self, task: &WorkerTask) -> WantedMode {
        match (task.confinement.may_write, &self.settings.read_mode, &self.settings.write_mode) {
            (true, _, Some(mode)) | (false, Some(mode), _) => WantedMode::Named(mode.clone()),
            (true, _, None) => WantedMode::Writing,
            (false, None, _) => WantedMode::Reading { is_enforced: self.runner.confines() },
        }
    }
}

#[async_trait]
impl Worker for ExternalAgent {
    async fn run(&self, task: WorkerTask) -> Result<String, Stop> {
        let program = &self.settings.command;
        let supervisor = task.supervisor.clone();
        let ExternalStart { folder, input, output, process, .. } = self.start(&task).await.map_err(|cause| {
            supervisor.report(WorkerReport::NoFileChanged);
            Stop::failed(format_args!("`{program}` did not start: {cause}"))
        })?;

        let turn = Turn { mode: self.mode_for(&task), quirks: self.settings.quirks, folder, task };
        let mut conversation = pin!(client::converse(transport(output, input), turn));
        let turn_ended = CancellationToken::new();
        // The program is killed if it has not exited by itself when the grace is over.
        let mut exit = pin!(process.finish(async {
            turn_ended.cancelled().await;
            sleep(GRACE).await;
        }));
        let (answer, end) = tokio::select! {
            answer = &mut conversation => {
                turn_ended.cancel();
                (answer, exit.await)
            }
            end = &mut exit => {
                // Outside the sandbox, something that it started may keep its output open after it has died.
                let answer = timeout(GRACE, conversation).await;
                (answer.unwrap_or(Err(NoAnswer::Failed(Failure::Disconnected))), end)
            }
        };
        if !end.may_have_changed_files {
            supervisor.report(WorkerReport::NoFileChanged);
        }
        answer.map_err(|why| match why {
            NoAnswer::Stopped(stop) => stop,
            NoAnswer::Failed(cause) => {
                let message = format!("`{program}` {cause}{}", exit_details(&end));
                // Some agents colour their stderr even when it is a pipe.
                Stop::failed(anstream::adapter::strip_str(&message))
            }
        })
    }

    fn is_supervised(&self) -> bool {
        true
    }
}

/// The exit status, the sandbox's notes and the end of stderr, worded to follow the message of a failure.
fn exit_details(end: &ExternalEnd) -> String {
    let exit = end.status.filter(|&status| status != 0).map(|status| format!(" (exit status: {status})"));
    let notes = (!end.notes.is_empty()).then(|| format!(" [{}]", end.notes.join(" ")));
    let errors = (!end.errors.is_empty()).then(|| format!("; its stderr ends: {}", end.errors));
    [exit, notes, errors].into_iter().flatten().collect()
}
