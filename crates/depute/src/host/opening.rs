//! Opens the run of a prepared job. A job that is given again under its caller's id gets the run of the first time.

use std::time::Duration;

use depute_subagent::{AgentError, JournalError, RunId, StoredRun, Workflow};

use super::resuming;
use crate::{
    Error, Host, Job, Launch, Status,
    launch::{Kickoff, ResumeMode},
    preparer::Prepared,
};

/// How often a second caller looks whether the first is done.
const POLL: Duration = Duration::from_millis(100);

/// Starts a new run, or takes up the one that already has the caller's id.
pub(super) async fn open(host: &Host, prepared: Prepared, kickoff: Option<Kickoff>) -> Result<Launch, Error> {
    let Prepared { options, notices } = prepared;
    // Without a caller's id no run can have been started already, so the options need no copy.
    let spare_options = host.run_id().map(|_| options.clone());
    match (host.manager.start_run(options).await, spare_options) {
        (Err(JournalError::AlreadyStarted(id)), Some(options)) => {
            Box::pin(take_up(host, id, Prepared { options, notices }, kickoff)).await
        }
        (run, _) => Ok(Launch::new(run?, notices, kickoff)),
    }
}

/// Starts a run that the host's own model loop leads.
pub(super) async fn open_for_own_loop(host: &Host, prepared: Prepared) -> Result<Launch, Error> {
    let launch = open(host, prepared, None).await?;
    launch.run().lead_by_host();
    Ok(launch)
}

/// As [`Host::prepare`], but it waits while someone else has the run that has the caller's id.
pub(super) async fn prepare_when_free(host: &Host, job: Job) -> Result<Launch, Error> {
    let Some(id) = host.run_id() else { return host.prepare(job).await };
    loop {
        match host.prepare(job.clone()).await {
            Err(Error::Agent(AgentError::Journal(JournalError::Owned(run)))) if run == id => {}
            prepared => return prepared,
        }
        close_if_stopped(host, id).await;
        tokio::time::sleep(POLL).await;
        while host.manager.is_owned(id).await? {
            tokio::time::sleep(POLL).await;
            close_if_stopped(host, id).await;
        }
    }
}

/// Closes the run if it has halted in this process: a call whose future was dropped could only interrupt it.
pub(super) async fn close_if_stopped(host: &Host, id: RunId) {
    let open_here = host.manager.runs().into_iter().find(|run| run.id() == id);
    if let Some(run) = open_here
        && Workflow::new(run.clone()).halt().is_some()
    {
        run.finish().await;
    }
}

/// Takes up the run `id`, in place of opening one for the same job.
async fn take_up(host: &Host, id: RunId, prepared: Prepared, kickoff: Option<Kickoff>) -> Result<Launch, Error> {
    let stored = match host.manager.inspect(id).await {
        // Its first owner has it, and has recorded nothing yet.
        Err(AgentError::NotFound(_)) => return Err(JournalError::Owned(id).into()),
        stored => stored?,
    };
    if stored.header.job_digest != prepared.options.job_digest() {
        return Err(Error::IdReused(id));
    }
    if stored.is_owned {
        return Err(JournalError::Owned(id).into());
    }
    // There may be more of its allowance by now.
    if stored.report.status == Status::BudgetExhausted {
        return resuming::resume(host, stored, ResumeMode::Retry).await;
    }
    if stored.report.status.is_resumable() || stored.header.program.is_some() {
        return resuming::resume(host, stored, ResumeMode::Continue).await;
    }
    host.records().check_own(&stored)?;
    // Unlike a resume, this gives a lead that has failed no second chance.
    let kickoff = kickoff.filter(|_| is_blank(&stored));
    resuming::reopen(host, prepared, stored, kickoff).await
}

/// Whether its first owner stopped before anything in it began.
fn is_blank(run: &StoredRun) -> bool {
    run.lead.is_none() && run.report.delegations.is_empty() && run.report.refusals.is_empty()
}
