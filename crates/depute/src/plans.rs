//! Plans and schedules, on a host.

use std::ops::ControlFlow;

use depute_orchestration::{Drafter, Execution, Plan, Schedule, ScheduledJob, Wait};
use depute_subagent::{AgentError, Lead, StoredRun};
use futures_util::future::join_all;

use crate::{Error, Host, Job, Launch, RunReport, Status, job::Prepared, launch::Kickoff};

/// The program of a run that drafts a plan.
const DRAFT: &str = "draft";

/// When a schedule's jobs fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Each at its times.
    AsScheduled,
    /// Each once, now.
    Once,
}

/// What happens to one job of a schedule.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "one is made for each firing, and observers match on the report")]
pub enum JobEvent<'a> {
    /// It waits for its next time.
    Waiting(Wait),
    /// It fires, as this run. Nothing is spent yet.
    Firing(&'a Launch),
    /// That run has ended, or could not begin.
    Fired(Result<RunReport, Error>),
}

impl From<Plan> for Job {
    fn from(plan: Plan) -> Self {
        Self::Plan(plan.into())
    }
}

impl Host {
    /// Checks a schedule's agents and their models, and then fires its jobs. Each firing is a run with its own budget.
    ///
    /// A job that the gate refuses fires no more, and this returns when no job is left. Dropping the future interrupts
    /// the firings that are under way.
    pub async fn keep_schedule(
        &self,
        schedule: &Schedule,
        timing: Timing,
        observe: impl Fn(&ScheduledJob, JobEvent<'_>),
    ) -> Result<(), Error> {
        self.prepare_workers(schedule.agents(|name| self.find(name).cloned())?).await?;
        let observe = &observe;
        let fire = |job| async move {
            let ending = match self.prepare(ScheduledJob::request(job)).await {
                Ok(launch) => {
                    observe(job, JobEvent::Firing(&launch));
                    launch.complete().await
                }
                Err(error) => Err(error),
            };
            let is_refused = ending.as_ref().is_ok_and(|report| report.status == Status::Refused);
            observe(job, JobEvent::Fired(ending));
            if is_refused { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        // Under a mode that will refuse, the gate is asked now, so that nobody waits for a refusal.
        if timing == Timing::Once || !self.settings().agents.effective_mode().permits_autonomous() {
            join_all(schedule.jobs().iter().map(fire)).await;
        } else {
            schedule.keep(|job, wait| observe(job, JobEvent::Waiting(wait)), fire).await;
        }
        Ok(())
    }

    pub(crate) async fn prepare_plan(&self, plan: Plan) -> Result<Launch, Error> {
        let plan = plan.with_array_schemas(|name| self.find(name).is_ok_and(|agent| agent.result_schema.is_some()));
        let (mut prepared, refusal) = self.survey_plan(&plan, |_, _, _| {}).await?;
        // What the mode refuses is left to the gate, which records it.
        if let Some(refusal) = refusal
            && self.refusal_by_mode(&plan).is_none()
        {
            return Err(AgentError::from(refusal).into());
        }
        let title = match plan.tasks() {
            [task] if plan.is_map() => format!("map {}: {}", task.agent, task.task),
            _ => format!("plan {}", plan.name()),
        };
        prepared.options.program = Some(plan.program());
        self.open(prepared, &title, Some(self.kickoff(plan, false))).await
    }

    /// What it takes to go on with a recorded run, if that is a plan's, a map's or a draft's.
    pub(crate) async fn resume_plan(
        &self,
        stored: &StoredRun,
        retries: bool,
    ) -> Result<Option<(Prepared, Kickoff)>, Error> {
        if stored.lead.is_some() && stored.header.program == Some(DRAFT.into()) {
            return Ok(Some((self.prepare_stored(stored, []).await?, Kickoff::ContinueDraft)));
        }
        let Some(plan) = Plan::of_run(stored)? else { return Ok(None) };
        // An agent that is gone by now is for the gate to refuse, if a task still needs it.
        let agents = plan.agents(|name| Ok::<_, Error>(self.find(name).ok().cloned()))?;
        let prepared = self.prepare_stored(stored, agents.into_iter().flatten()).await?;
        Ok(Some((prepared, self.kickoff(plan, retries))))
    }

    fn kickoff(&self, plan: Plan, retries: bool) -> Kickoff {
        Kickoff::Plan { execution: Execution::new(plan, self.file_lister()).into(), retries }
    }

    pub(crate) async fn prepare_draft(&self, goal: &str) -> Result<Launch, Error> {
        let Drafter { definition, schema } = Drafter::new(self.definitions())?;
        let (mut prepared, agent) = self.prepare_lead(&definition.into()).await?;
        prepared.options.program = Some(DRAFT.into());
        let lead = Lead::new(&agent, goal, Some(schema));
        self.open(prepared, &format!("plan draft: {goal}"), Some(Kickoff::Draft(lead.into()))).await
    }
}
