//! Takes a stored task as far as it can go, in whichever process that falls to.
//!
//! 1. The journal says what the run has done, and the task what its caller has said. Each round reads both anew, so a
//!    kill at any point loses nothing.
//! 2. A task ends only with what the journal has. An owner that has lost the run therefore cannot end it.
//! 3. A task comes to wait for its caller only if the run has seen every reply.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use depute::{
    Decision, Host, Job, JobOptions, Launch, Notice, Prompt, Ruling, Run, RunId, RunReport, Session, SpawnRequest,
    Status,
    subagent::{AgentError, JournalError, StoredRun},
};
use tokio_util::sync::CancellationToken;

use crate::{
    account::Account,
    error::Error,
    service::Service,
    store::{next_version, update},
    task::{Order, State, Task},
};

/// How soon a live run's task is read again after that has failed.
const READ_AGAIN: Duration = Duration::from_secs(1);

/// Why [`drive`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driven {
    /// The task has ended.
    Done,
    /// It waits for its caller, and holds nothing.
    Parked,
    /// It was told to stop, or the process drains. It must be driven again.
    Interrupted,
}

/// How one round with a run ended.
enum Round {
    Interrupted,
    /// The run has ended or parked.
    Stopped {
        report: Box<RunReport>,
        is_continuable: bool,
    },
    /// It was cancelled before it began.
    NeverBegun,
    /// It can neither begin nor go on under these settings.
    Impossible(Error),
}

impl Round {
    /// What went wrong, in full, for the operator's log.
    fn error(&self) -> Option<String> {
        match self {
            Self::Stopped { report, .. } => report.error.clone(),
            Self::Impossible(error) => Some(error.to_string()),
            Self::Interrupted | Self::NeverBegun => None,
        }
    }
}

/// Starts or resumes a task's run, and records in the task how that stopped.
///
/// An error means that it should be driven again later. Dropping the future interrupts the run, but leaves it open
/// for longer than `interrupt` does.
pub(crate) async fn drive(service: &Arc<Service>, run: RunId, interrupt: &CancellationToken) -> Result<Driven, Error> {
    let mut latest = service.tasks().get(run).await?;
    while let Some(task) = latest.filter(|task| !task.state.has_ended()) {
        if task.is_at_rest() {
            return Ok(Driven::Parked);
        }
        if service.draining().is_cancelled() || interrupt.is_cancelled() {
            return Ok(Driven::Interrupted);
        }
        let account = service.account(&task.tenant).ok_or_else(|| Error::NoTenant(task.tenant.clone()))?;
        // Boxed, since the future of a whole run is large.
        let round = match Box::pin(take_round(service, account, &task, interrupt)).await {
            Ok(Round::Interrupted) => return Ok(Driven::Interrupted),
            Ok(round) => round,
            Err(error) if error.may_pass() => return Err(error),
            Err(error) => Round::Impossible(error),
        };
        let mut is_recorded = false;
        latest = update(service.tasks(), run, |now| {
            is_recorded = record(&round, now, task.details.replies.len());
            if let Some(error) = &mut now.details.error {
                account.redactor().redact(error);
            }
            is_recorded
        })
        .await?;
        if let Some(ended) = latest.as_ref().filter(|task| is_recorded && task.state.has_ended()) {
            let error = round.error();
            tracing::info!(tenant = %ended.tenant, task = %run, state = ended.state.name(), error, "a task has ended");
            service.metrics().count_ending(ended);
        }
    }
    Ok(Driven::Done)
}

/// Does what the journal and the task together call for: it begins the run, resumes it or closes it.
async fn take_round(
    service: &Service,
    account: &Account,
    task: &Task,
    interrupt: &CancellationToken,
) -> Result<Round, Error> {
    let host = &account.host().with(JobOptions::new().id(&task.details.message_id))?;
    let mut stored = read_run(host, task.run).await?;
    if stored.as_ref().is_some_and(is_blank) {
        // Its first owner died before anything began, so it starts as if that had never had it.
        host.delete_run(task.run).await?;
        stored = None;
    }
    let launch = match stored {
        None if task.details.is_cancel_requested => return Ok(Round::NeverBegun),
        None => {
            let order = service.tasks().order(task.run).await?;
            let order = order.ok_or_else(|| Error::NoTask(task.run.to_string()))?;
            begin(host, task.details.agent.as_deref(), order).await?
        }
        Some(stored) if stored.is_owned => return Err(JournalError::Owned(task.run).into()),
        Some(stored) if task.details.is_cancel_requested || !stored.report.status.is_resumable() => {
            return confirm_ending(host, close(host, task.run).await?).await;
        }
        Some(stored) => match resume(host, task, stored).await {
            Err(error) if !error.may_pass() => {
                // The journal would keep an unfinished run for ever.
                close(host, task.run).await?;
                return Err(error);
            }
            launch => launch?,
        },
    };
    let _live = service.metrics().count_live_run(&task.tenant);
    confirm_ending(host, complete(service, launch, interrupt).await?).await
}

async fn read_run(host: &Host, run: RunId) -> Result<Option<StoredRun>, Error> {
    match host.manager().inspect(run).await {
        Err(AgentError::NotFound(_)) => Ok(None),
        stored => Ok(Some(stored?)),
    }
}

/// Whether the run was opened, and then nothing was started or refused in it.
fn is_blank(run: &StoredRun) -> bool {
    run.agents().next().is_none() && run.report.refusals.is_empty()
}

/// Prepares a task's first round: for the agent that it names, or for the lead, with any history that it follows.
async fn begin(host: &Host, agent: Option<&str>, Order { content, follows }: Order) -> Result<Launch, Error> {
    let text = content.to_string();
    let attachments = content.attachments().to_vec();
    if let Some(agent) = agent {
        // It is not marked as explicit: nobody knows whether a person or a model has sent the message.
        let request = attachments.into_iter().fold(SpawnRequest::new(agent, text), SpawnRequest::with);
        return Ok(host.prepare(request).await?);
    }
    let Some(earlier) = follows else {
        return Ok(host.prepare(Prompt { text, attachments, ..Prompt::default() }).await?);
    };
    let max_result_bytes = host.settings().agents.max_result_bytes;
    let lead = read_run(host, earlier).await?.and_then(|stored| stored.conversation(max_result_bytes));
    let lead =
        lead.ok_or_else(|| Error::NotNow("this conversation is no longer recorded: use a new context".into()))?;
    Ok(Session::import(host.clone(), None, lead.history().clone()).prompt(content).await?)
}

/// Records the caller's replies to the questions that are still open, and prepares the run to go on.
async fn resume(host: &Host, task: &Task, stored: StoredRun) -> Result<Launch, Error> {
    for question in &stored.questions {
        if let Some(reply) = task.details.replies.iter().find(|reply| reply.questions.contains(&question.id)) {
            let ruling = if reply.is_approval { Decision::Once.into() } else { Ruling::deny(&reply.reason) };
            host.decide(&question.id.to_string(), ruling).await?;
        }
    }
    // A long run is large, and the resume reads it again.
    drop(stored);
    Ok(host.prepare(Job::Resume(Some(task.run.to_string()))).await?)
}

/// Closes a run that nobody has, and cancels what it has left unfinished. It starts no connector and asks no model.
async fn close(host: &Host, id: RunId) -> Result<RunReport, Error> {
    let run = host.manager().reopen_run(id, host.manager().defaults().clone()).await?;
    run.abandon();
    Ok(run.finish().await)
}

/// Marks the task as working, and takes its run to its end or to a question.
async fn complete(service: &Service, launch: Launch, interrupt: &CancellationToken) -> Result<RunReport, Error> {
    let run = launch.run().clone();
    // Other notices follow from the settings, and would be the same for every task.
    for notice in launch.notices().iter().filter(|notice| matches!(notice, Notice::ConnectorDown { .. })) {
        tracing::warn!(task = %run.id(), "{notice}");
    }
    let begun = update(service.tasks(), run.id(), |task| {
        let is_first = task.state == State::Submitted;
        if is_first {
            task.state = State::Working;
        }
        is_first
    });
    let task = match begun.await {
        Ok(task) => task.filter(|task| !is_cancelled_or_ended(task)),
        Err(error) => {
            drop(launch);
            run.finish().await;
            return Err(error.into());
        }
    };
    if task.is_none() {
        run.abandon();
    }
    tokio::select! {
        report = launch.complete() => Ok(report?),
        never = forward_stop_requests(service, &run, task, interrupt) => match never {},
    }
}

fn is_cancelled_or_ended(task: &Task) -> bool {
    task.details.is_cancel_requested || task.state.has_ended()
}

/// Stops a live run when its caller or this process wants that.
async fn forward_stop_requests(
    service: &Service,
    run: &Run,
    mut task: Option<Task>,
    interrupt: &CancellationToken,
) -> Infallible {
    let until_cancelled = async {
        while let Some(seen) = task.as_ref().filter(|task| !is_cancelled_or_ended(task)) {
            match next_version(service.tasks(), seen).await {
                Ok(next) => task = next,
                Err(_) => tokio::time::sleep(READ_AGAIN).await,
            }
        }
    };
    tokio::select! {
        () = until_cancelled => run.abandon(),
        () = interrupt.cancelled() => run.interrupt(),
    }
    pending().await
}

/// Turns a run's report into the round's ending. A failure counts only if the journal has it too (invariant 2).
async fn confirm_ending(host: &Host, report: RunReport) -> Result<Round, Error> {
    let is_continuable = match report.status {
        Status::Interrupted => return Ok(Round::Interrupted),
        Status::Completed => true,
        Status::AwaitingApproval => false,
        status => {
            // A run also fails when the journal cannot take its records, and can then be resumed.
            let stored = read_run(host, report.run).await?;
            let Some(stored) = stored.filter(|stored| stored.report.status == status) else {
                return Err(Error::Unrecorded(report.error.unwrap_or_default()));
            };
            // A message that the model never answered, or had no room for, would fail every later task too.
            status != Status::ContextExhausted && stored.lead.is_some_and(|lead| lead.steps > 0)
        }
    };
    Ok(Round::Stopped { report: report.into(), is_continuable })
}

/// Writes a round's ending into its task, unless the caller has said more since the round began.
fn record(round: &Round, task: &mut Task, replies_seen: usize) -> bool {
    let details = &mut task.details;
    match round {
        Round::Interrupted => return false,
        Round::NeverBegun => task.state = State::Canceled,
        Round::Impossible(error) => {
            task.state = if details.is_cancel_requested { State::Canceled } else { State::Failed };
            details.error = Some(error.task_message());
            details.questions.clear();
        }
        Round::Stopped { report, is_continuable } => {
            let state = match report.status {
                Status::AwaitingApproval if details.is_cancel_requested => return false,
                Status::AwaitingApproval if details.replies.len() != replies_seen => return false,
                Status::AwaitingApproval => State::InputRequired,
                Status::Completed => State::Completed,
                Status::Cancelled => State::Canceled,
                Status::Refused => State::Rejected,
                _ => State::Failed,
            };
            task.state = state;
            details.questions = if state.has_ended() { Vec::new() } else { report.questions.clone() };
            details.status = Some(report.status);
            details.error = report.error.clone().filter(|_| state.has_ended());
            details.output = if state.has_ended() { report.output.clone() } else { "".into() };
            details.is_json = report.output_json.is_some();
            details.spending = Some(report.spending);
            details.is_continuable = *is_continuable && details.agent.is_none();
        }
    }
    true
}
