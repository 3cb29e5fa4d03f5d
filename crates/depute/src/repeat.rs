//! A job that is given a second time under its caller's id.

use std::time::Duration;

use depute_subagent::{AgentError, JournalError, RunId, StoredRun, Workflow};

use crate::{Error, Host, Job, Launch, Status, job::Prepared, launch::Kickoff};

/// How often a second caller looks whether the first is done.
const POLL: Duration = Duration::from_millis(100);

impl Host {
    /// The id that a run of this host has or will get, if its options give it [a caller's id](crate::JobOptions::id).
    pub fn run_id(&self) -> Option<RunId> {
        RunId::of(&self.parts.identity)
    }

    /// As [`prepare`](Self::prepare), but it waits while someone else has the run that has the caller's id.
    pub(crate) async fn prepare_when_free(&self, job: Job) -> Result<Launch, Error> {
        let Some(id) = self.run_id() else { return self.prepare(job).await };
        loop {
            match self.prepare(job.clone()).await {
                Err(Error::Agent(AgentError::Journal(JournalError::Owned(run)))) if run == id => {}
                prepared => return prepared,
            }
            self.close_if_stopped(id).await;
            tokio::time::sleep(POLL).await;
            while self.manager.is_owned(id).await? {
                tokio::time::sleep(POLL).await;
                self.close_if_stopped(id).await;
            }
        }
    }

    /// Closes the run if it has halted in this process: a call whose future was dropped could only interrupt it.
    pub(crate) async fn close_if_stopped(&self, id: RunId) {
        let open_here = self.manager.runs().into_iter().find(|run| run.id() == id);
        if let Some(run) = open_here
            && Workflow::new(run.clone()).halt().is_some()
        {
            run.finish().await;
        }
    }

    /// Takes up the run `id`, in place of opening one for the same job.
    pub(crate) async fn repeat(&self, id: RunId, prepared: Prepared, start: Option<Kickoff>) -> Result<Launch, Error> {
        let stored = match self.manager.inspect(id).await {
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
            return self.resume(stored, true).await;
        }
        if stored.report.status.is_resumable() || stored.header.program.is_some() {
            return self.resume(stored, false).await;
        }
        self.check_own(&stored)?;
        // Unlike a resume, this gives a lead that has failed no second chance.
        let start = start.filter(|_| is_blank(&stored));
        self.reopen(prepared, stored, start).await
    }
}

/// Whether its first owner stopped before anything in it began.
fn is_blank(run: &StoredRun) -> bool {
    run.lead.is_none() && run.report.delegations.is_empty() && run.report.refusals.is_empty()
}
