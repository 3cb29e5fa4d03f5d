//! Another program as a sub-agent: its process, from start to end. Each turn has a process of its own.

mod client;
mod equivalents;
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
    modes::Wish,
};
use crate::wire::transport;

/// How long a program has to save its session and exit, and how long its output is read once it has.
const GRACE: Duration = Duration::from_secs(3);

/// Adds each `[external.NAME]` of the builder's settings as an [`ExternalAgent`].
pub fn with_external_agents(builder: HostBuilder) -> HostBuilder {
    let settings = builder.settings();
    let (tables, is_sandboxed) = (settings.external.clone(), settings.sandbox.enabled);
    tables.into_iter().fold(builder, |builder, (name, table)| {
        let agent = ExternalAgent::new(table.with_preset(&name, is_sandboxed), &builder);
        builder.worker(name, Arc::new(agent))
    })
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
        let (may_write, paths) = (task.confinement.may_write, task.confinement.paths.clone());
        let starting = self.runner.start(program, ExternalPlace { folder: task.folder.clone(), may_write, paths });
        starting.await.map_err(|error| match self.settings.package() {
            Some(package) if error.kind() == io::ErrorKind::NotFound => {
                format!("{error}; `npm install --global {package}` installs it")
            }
            _ => error.to_string(),
        })
    }

    fn mode_for(&self, task: &WorkerTask) -> Wish {
        match (task.confinement.may_write, &self.settings.read_mode, &self.settings.write_mode) {
            (true, _, Some(mode)) | (false, Some(mode), _) => Wish::Named(mode.clone()),
            (true, _, None) => Wish::Writing,
            (false, None, _) => Wish::Reading { is_enforced: self.runner.confines() },
        }
    }
}

#[async_trait]
impl Worker for ExternalAgent {
    async fn run(&self, task: WorkerTask) -> Result<String, Stop> {
        let (program, supervisor) = (&self.settings.command, task.supervisor.clone());
        let ExternalStart { folder, input, output, process, .. } = self.start(&task).await.map_err(|cause| {
            supervisor.report(WorkerReport::NoFileChanged);
            Stop::failed(format_args!("`{program}` did not start: {cause}"))
        })?;

        let turn = Turn { mode: self.mode_for(&task), habits: self.settings.habits, folder, task };
        let mut talking = pin!(client::converse(transport(output, input), turn));
        let has_spoken = CancellationToken::new();
        let mut living = pin!(process.finish(async {
            has_spoken.cancelled().await;
            sleep(GRACE).await;
        }));
        let (ending, end) = tokio::select! {
            ending = &mut talking => {
                has_spoken.cancel();
                (ending, living.await)
            }
            // Outside the sandbox, something that it started may keep its output open after it has died.
            end = &mut living => (timeout(GRACE, talking).await.unwrap_or_else(|_| Err(NoAnswer::Broke(session::HUNG_UP.to_owned()))), end),
        };
        if !end.may_have_changed_files {
            supervisor.report(WorkerReport::NoFileChanged);
        }
        ending.map_err(|why| match why {
            NoAnswer::Stopped(stop) => stop,
            NoAnswer::Broke(cause) => Stop::failed(format_args!("`{program}` {cause}{}", last_words(&end))),
        })
    }

    fn is_supervised(&self) -> bool {
        true
    }
}

/// What the end of a program that failed says of the cause.
fn last_words(end: &ExternalEnd) -> String {
    let exit = end.status.filter(|&status| status != 0).map(|status| format!(" (exit status: {status})"));
    let notes = (!end.notes.is_empty()).then(|| format!(" [{}]", end.notes.join(" ")));
    let errors = (!end.errors.is_empty()).then(|| format!("; its stderr ends: {}", end.errors));
    [exit, notes, errors].into_iter().flatten().collect()
}
