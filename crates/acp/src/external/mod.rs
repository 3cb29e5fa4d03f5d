//! Another program as a sub-agent: its process, from start to end.

mod client;
mod permission;
mod transcript;

use std::{process::Stdio, sync::Arc, time::Duration};

use depute::{
    HostBuilder, async_trait,
    config::ExternalSettings,
    subagent::{Worker, WorkerTask},
    turn::Stop,
};
use depute_tools::{Environment, ProcessTree};
use tokio::time::{sleep, timeout};

use crate::wire::transport;

/// How long a program has to exit by itself, and how long its pipes are read once it has.
const GRACE: Duration = Duration::from_secs(2);
const QUOTED_OF_STDERR: usize = 2000;

/// Adds each `[external.NAME]` of the builder's settings as an [`ExternalAgent`].
pub fn with_external_agents(builder: HostBuilder) -> HostBuilder {
    let secrets = builder.secret_variables();
    builder.settings().external.clone().into_iter().fold(builder, |builder, (name, settings)| {
        builder.worker(name, Arc::new(ExternalAgent::new(settings, secrets.clone())))
    })
}

/// An ACP agent on stdio, started anew for each task.
///
/// It runs its own tools with the user's rights, outside Depute's sandbox and ceiling. What it asks permission for
/// goes to the run's approver. All that it starts is killed when its task ends or is dropped, or this process dies.
#[derive(Clone, Debug)]
pub struct ExternalAgent {
    settings: ExternalSettings,
    environment: Environment,
}

impl ExternalAgent {
    /// The program gets the usual variables, such as `PATH`, less the `secret_variables`, and then its own `env`.
    pub fn new(settings: ExternalSettings, secret_variables: Vec<String>) -> Self {
        Self { settings, environment: Environment::new(secret_variables) }
    }
}

#[async_trait]
impl Worker for ExternalAgent {
    async fn run(&self, task: WorkerTask) -> Result<String, Stop> {
        let ExternalSettings { command: program, args, env } = &self.settings;
        let mut command = self.environment.command(program);
        command.args(args).envs(env).current_dir(&task.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tree = ProcessTree::spawn(command)
            .map_err(|error| Stop::failed(format_args!("`{program}` did not start: {error}")))?;
        let stderr = tree.stderr_tail(QUOTED_OF_STDERR);
        let child = tree.child();
        let (Some(stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(Stop::failed(format_args!("`{program}` has no pipes")));
        };

        // Something that the program started may keep its output open after it has died.
        let died = async {
            let _ = child.wait().await;
            sleep(GRACE).await;
        };
        let ending = tokio::select! {
            ending = client::converse(transport(stdout, stdin), task) => ending,
            () = died => Err(client::HUNG_UP.to_owned()),
        };
        let exit = timeout(GRACE, child.wait()).await.ok().and_then(Result::ok);
        tree.end().await;

        let cause = match ending {
            Ok(outcome) => return outcome,
            Err(cause) => cause,
        };
        let exit = exit.filter(|exit| !exit.success()).map(|exit| format!(" ({exit})")).unwrap_or_default();
        let said = timeout(GRACE, stderr).await.ok().and_then(Result::ok).filter(|said| !said.is_empty());
        let said = said.map(|said| format!("; its stderr ends: {said}")).unwrap_or_default();
        Err(Stop::failed(format_args!("`{program}` {cause}{exit}{said}")))
    }
}
