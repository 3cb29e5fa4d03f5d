//! Durable workflows that a host writes in Rust.

use std::fmt::Display;

use depute_subagent::{Outcome, StoredRun};
use serde::Serialize;
use serde_json::{Value, json};

use super::{opening, resuming};
use crate::{Error, Host, Launch, RunReport, Status, Workflow, records::WORKFLOW};

/// Continues the unfinished run of the workflow `name`, or else begins one.
pub(super) async fn run<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
    host: &Host,
    name: &str,
    body: impl FnOnce(Workflow) -> F,
) -> Result<RunReport, Error> {
    let records = host.records();
    let unfinished = records.workflow_run(name, host.run_id(), records.unfinished()).await?;
    let launch = prepare(host, name, unfinished).await?;
    let flow = launch.workflow();
    complete(launch, flow, body).await
}

/// Takes up the latest run of the workflow `name` again, finished or not.
pub(super) async fn retry<T: Serialize, E: Display, F: Future<Output = Result<T, E>>>(
    host: &Host,
    name: &str,
    body: impl FnOnce(Workflow) -> F,
) -> Result<RunReport, Error> {
    let records = host.records();
    let latest = records.workflow_run(name, host.run_id(), records.all()).await?;
    let latest = latest.ok_or_else(|| Error::NoWorkflow(name.to_owned()))?;
    let launch = prepare(host, name, Some(latest)).await?;
    let flow = launch.workflow_to_retry();
    complete(launch, flow, body).await
}

/// Reopens the `earlier` run, or opens a new one. Which agents the function will start is not known, so all are prepared.
async fn prepare(host: &Host, name: &str, earlier: Option<StoredRun>) -> Result<Launch, Error> {
    host.parts.check_ready()?;
    let Some(stored) = earlier else {
        let mut prepared = host.preparer().all_workers().await?.titled(format!("workflow {name}"));
        prepared.options.program = Some(json!({ WORKFLOW: name }));
        return opening::open(host, prepared, None).await;
    };
    opening::close_if_stopped(host, stored.report.run).await;
    let host = resuming::host_for(host, &stored)?;
    let agents: Vec<_> = host.definitions().iter().cloned().collect();
    let prepared = host.preparer().stored(&stored, agents).await?;
    resuming::reopen(&host, prepared, stored, None).await
}

/// Runs `body`, and closes the run with what it returns.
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
