//! A job between its preparation and its report.

use std::sync::Arc;

use depute_config::SpawnOrigin;
use depute_subagent::{AgentError, Lead, Outcome, Run, RunReport, SpawnRequest, Workflow, front_end::RestingLead};
use tokio::sync::OwnedMutexGuard;

use crate::{Error, Notice, Status, inbox::Inbox};

/// A run that is ready and has spent nothing: the moment to subscribe to it and to show its notices.
///
/// Dropping it, or the future of [`complete`](Self::complete), interrupts the run.
#[derive(Debug)]
#[must_use = "nothing starts until `complete` is awaited"]
pub struct Launch {
    run: Run,
    notices: Vec<Notice>,
    kickoff: Option<Kickoff>,
    /// False if the job takes place in a run that someone else in this process drives.
    pub(crate) owns_run: bool,
    /// Keeps a session from taking another prompt until this turn is over.
    pub(crate) turn: Option<OwnedMutexGuard<()>>,
    /// Set if the turn is over once its lead rests. The session then has the run.
    pub(crate) resting: Option<RestingLead>,
    /// Where a session keeps the result of the agent that this starts.
    pub(crate) inbox: Option<Inbox>,
}

/// What [`Launch::complete`] sets going.
#[derive(Debug)]
pub(crate) enum Kickoff {
    /// A lead answers a prompt.
    Lead(Box<Lead>),
    /// A session's lead is told the results that wait in the inbox, cut to `max_news_bytes`, and answers a prompt.
    Turn {
        lead: Box<Lead>,
        inbox: Inbox,
        max_news_bytes: usize,
    },
    /// A resting lead takes another turn: on those results, and then on the user's prompt if there is one.
    Wake {
        prompt: Option<Arc<str>>,
        inbox: Inbox,
        max_news_bytes: usize,
    },
    Spawn(Box<SpawnRequest>),
    #[cfg(feature = "orchestration")]
    Plan {
        execution: Box<depute_orchestration::Execution>,
        mode: ResumeMode,
    },
    #[cfg(feature = "orchestration")]
    Draft(Box<Lead>),
    #[cfg(feature = "orchestration")]
    ContinueDraft,
    Resume(ResumeMode),
    ResumeAgent {
        id: String,
        prompt: Option<String>,
        origin: SpawnOrigin,
    },
}

/// What a run that is taken up again does about its earlier work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ResumeMode {
    /// Whatever it had not finished goes on.
    Continue,
    /// Besides, a plan's tasks, or the agent of a direct command, are tried again if they ended without completing.
    Retry,
}

impl Launch {
    pub(crate) fn new(run: Run, notices: Vec<Notice>, kickoff: Option<Kickoff>) -> Self {
        Self { run, notices, kickoff, owns_run: true, turn: None, resting: None, inbox: None }
    }

    /// The run, to subscribe to, to cancel, or to drive if the job is [`Job::Open`](crate::Job::Open).
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Whether the job joins a run that is under way in this process, as when one of its agents is resumed. That run
    /// and its events go on after the job, and [`Run::cancel_all`] would end the rest of it too.
    pub fn shares_run(&self) -> bool {
        !self.owns_run
    }

    /// Whether it is a turn of a [`Session`](crate::Session), which takes no other until this one is over.
    pub fn is_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// What the user should hear first.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// If the job is a [map](depute_orchestration::Plan::map), new or resumed, gives each of its items as it ends. Read
    /// them while [`complete`](Self::complete) runs. Those that completed are then left out of the report, so that a map
    /// of any length needs little memory.
    #[cfg(feature = "orchestration")]
    pub fn take_items(&mut self) -> Option<tokio::sync::mpsc::Receiver<depute_orchestration::ItemEvent>> {
        if let Some(Kickoff::Plan { execution, .. }) = &mut self.kickoff { execution.take_items() } else { None }
    }

    pub(crate) fn workflow(&self) -> Workflow {
        Workflow::new(self.run.clone())
    }

    /// This takes the run's last conclusion back, so that a crash from here on leaves it unfinished.
    pub(crate) fn workflow_to_retry(&self) -> Workflow {
        let flow = self.workflow();
        self.run.conclude(Outcome { status: Status::Interrupted, output: "".into(), error: None });
        flow.retrying()
    }

    /// Starts the job, waits for all its agents, and closes the run. A turn of a session that
    /// [does not wait](crate::Session::without_waiting) may end sooner, with agents still live in its report.
    pub async fn complete(mut self) -> Result<RunReport, Error> {
        let report = self.drive().await?;
        if let Some(inbox) = &self.inbox
            && let Some(agent) = report.delegations.first()
        {
            inbox.put(agent.clone());
        }
        Ok(report)
    }

    async fn drive(&mut self) -> Result<RunReport, Error> {
        let run = &self.run;
        let started = match self.kickoff.take() {
            Some(Kickoff::Lead(lead)) => run.lead(*lead).map(drop),
            Some(Kickoff::Turn { lead, inbox, max_news_bytes }) => {
                let lead = match inbox.take(max_news_bytes) {
                    Some(news) => lead.with_news(news),
                    None => *lead,
                };
                run.lead(lead).map(drop)
            }
            Some(Kickoff::Wake { prompt, inbox, max_news_bytes }) => {
                if let Some(lead) = &self.resting {
                    lead.wake(inbox.take(max_news_bytes).into_iter().chain(prompt));
                }
                Ok(())
            }
            Some(Kickoff::Spawn(request)) => run.spawn(*request).map(drop).map_err(AgentError::from),
            #[cfg(feature = "orchestration")]
            Some(Kickoff::Plan { execution, mode }) => {
                let flow = match mode {
                    ResumeMode::Continue => self.workflow(),
                    ResumeMode::Retry => self.workflow_to_retry(),
                };
                run.conclude(execution.drive(&flow).await);
                Ok(())
            }
            #[cfg(feature = "orchestration")]
            Some(Kickoff::Draft(lead)) => crate::draft::draft(run, *lead).await,
            #[cfg(feature = "orchestration")]
            Some(Kickoff::ContinueDraft) => crate::draft::continue_draft(run).await,
            Some(Kickoff::Resume(ResumeMode::Continue)) => run.continue_unfinished(),
            Some(Kickoff::Resume(ResumeMode::Retry)) => {
                self.workflow().retry_command();
                run.continue_unfinished()
            }
            Some(Kickoff::ResumeAgent { id, prompt, origin }) if !self.owns_run => {
                let agent = run.resume(&id, prompt.as_deref(), origin)?;
                run.wait_or_park(agent.wait()).await;
                return Ok(run.report_on(&id)?);
            }
            Some(Kickoff::ResumeAgent { id, prompt, origin }) => run.resume(&id, prompt.as_deref(), origin).map(drop),
            None => Ok(()),
        };
        let report = self.wait().await;
        match started {
            // The report tells of a refusal.
            Ok(()) | Err(AgentError::Refused(_)) => Ok(report),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until the run is closed, or its lead has answered and rests.
    async fn wait(&mut self) -> RunReport {
        let Some(lead) = &self.resting else { return self.run.finish().await };
        tokio::select! {
            biased;
            report = self.run.finish() => report,
            report = lead.answer() => {
                // Its background agents work on, so dropping this launch must not interrupt the run.
                self.owns_run = false;
                report
            }
        }
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.owns_run {
            self.run.interrupt();
        }
    }
}
