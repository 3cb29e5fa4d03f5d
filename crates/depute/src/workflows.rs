//! Durable workflows that a host writes in Rust.

use std::fmt::Display;

use depute_subagent::{AgentError, Outcome, RunQuery, StoredRun};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Error, Host, Launch, RunReport, Status, Workflow,
    job::{WORKFLOW, workflow_of},
};

impl Host {
    /// Runs `body` as the workflow `name`. If this workspace has an unfinished run of that name, as after a crash, that
    /// run goes on: `body` runs again from its start, and the steps that had finished are read back. With a
    /// [caller's id](crate::JobOptions::id) it is the run of that id, finished or not.
    ///
    /// `Ok` completes the run, and its value is the output: a string as it is, anything else as JSON. `Err` fails the
    /// run, unless that is being interrupted, drained or parked, in which case it stays unfinished. So pass a
    /// [`WorkflowError`](crate::WorkflowError) on with `?`.
    ///
    /// It fails if another call or process is running that run. Dropping the future interrupts the run.
    pub async fn workflow<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        body: impl FnOnce(Workflow) -> F,
    ) -> Result<RunReport, Error> {
        let unfinished = self.run_named(name, RunQuery::Unfinished(&self.paths().workspace)).await?;
        let launch = self.launch_workflow(name, unfinished).await?;
        let flow = launch.workflow(false);
        complete(launch, flow, body).await
    }

    /// Takes up the latest run of the workflow `name` again, finished or not. What had completed is read back, and what
    /// had ended otherwise is [tried again](Workflow::retrying). In all else it is as [`workflow`](Self::workflow).
    pub async fn retry_workflow<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        body: impl FnOnce(Workflow) -> F,
    ) -> Result<RunReport, Error> {
        let latest = self.run_named(name, RunQuery::Workspace(&self.paths().workspace)).await?;
        let latest = latest.ok_or_else(|| Error::NoWorkflow(name.to_owned()))?;
        let launch = self.launch_workflow(name, Some(latest)).await?;
        let flow = launch.workflow(true);
        complete(launch, flow, body).await
    }

    /// The run that has the caller's id, or else the latest of those that match and belong to the workflow `name`.
    async fn run_named(&self, name: &str, query: RunQuery<'_>) -> Result<Option<StoredRun>, Error> {
        if let Some(id) = self.run_id() {
            return match self.read_run(id).await? {
                Some(stored) if workflow_of(&stored) != Some(name) => Err(Error::IdReused(id)),
                stored => Ok(stored),
            };
        }
        let runs = match self.manager.find_runs(query, usize::MAX).await {
            Err(AgentError::NoJournal) => Vec::new(),
            runs => runs?,
        };
        for run in runs {
            let Some(stored) = self.read_run(run).await? else { continue };
            if workflow_of(&stored) == Some(name) && self.check_own(&stored).is_ok() {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    async fn launch_workflow(&self, name: &str, earlier: Option<StoredRun>) -> Result<Launch, Error> {
        self.check_ready()?;
        let agents = self.definitions().iter().cloned().collect::<Vec<_>>();
        let Some(stored) = earlier else {
            let mut prepared = self.prepare_workers(agents).await?;
            prepared.options.program = Some(json!({ WORKFLOW: name }));
            return self.open(prepared, &format!("workflow {name}"), None).await;
        };
        self.close_if_stopped(stored.report.run).await;
        let host = self.resuming(&stored)?;
        let prepared = host.prepare_stored(&stored, agents).await?;
        host.reopen(prepared, stored, None).await
    }
}

async fn complete<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
    launch: Launch,
    flow: Workflow,
    body: impl FnOnce(Workflow) -> F,
) -> Result<RunReport, Error> {
    for notice in launch.notices() {
        tracing::warn!("{notice}");
    }
    let value = body(flow.clone()).await.map_err(|error| error.to_string());
    let value = value.and_then(|value| serde_json::to_value(value).map_err(|error| error.to_string()));
    flow.run().conclude(match value {
        Ok(Value::Null) => Outcome::completed(""),
        Ok(Value::String(text)) => Outcome::completed(text),
        Ok(other) => Outcome::completed(other.to_string()),
        Err(error) => Outcome { status: flow.halt().unwrap_or(Status::Failed), output: "".into(), error: Some(error) },
    });
    launch.complete().await
}
