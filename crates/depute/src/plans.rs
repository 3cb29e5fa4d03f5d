//! Prepares the runs of plans and maps, and those in which a model drafts a plan.

use std::sync::Arc;

use depute_orchestration::{Drafter, Execution, Plan};
use depute_subagent::{AgentError, Lead, StoredRun};

use crate::{
    Error,
    launch::{Kickoff, ResumeMode},
    parts::Parts,
    plan_survey::{PlanSurvey, file_lister},
    preparer::{Prepared, Preparer},
};

/// The program of a run that drafts a plan.
const DRAFT: &str = "draft";

pub(crate) async fn prepare(preparer: Preparer<'_>, plan: Plan) -> Result<(Prepared, Kickoff), Error> {
    let parts = preparer.parts();
    let plan = plan.with_array_schemas(|name| parts.find(name).is_ok_and(|agent| agent.result_schema.is_some()));
    let survey = PlanSurvey::new(preparer, &plan);
    let (mut prepared, refusal) = survey.look_over(|_, _, _| {}).await?;
    // What the mode refuses is left to the gate, which records it.
    if let Some(refusal) = refusal
        && survey.refusal_by_mode().is_none()
    {
        return Err(AgentError::from(refusal).into());
    }
    let title = match plan.tasks() {
        [task] if plan.is_map() => format!("map {}: {}", task.agent, task.task),
        _ => format!("plan {}", plan.name()),
    };
    prepared.options.program = Some(plan.program());
    Ok((prepared.titled(title), kickoff(parts, plan, ResumeMode::Continue)))
}

/// What it takes to go on with a recorded run, if that is a plan's, a map's or a draft's.
pub(crate) async fn prepare_resume(
    preparer: Preparer<'_>,
    stored: &StoredRun,
    mode: ResumeMode,
) -> Result<Option<(Prepared, Kickoff)>, Error> {
    if stored.lead.is_some() && stored.header.program == Some(DRAFT.into()) {
        return Ok(Some((preparer.stored(stored, []).await?, Kickoff::ContinueDraft)));
    }
    let Some(plan) = Plan::of_run(stored)? else { return Ok(None) };
    let parts = preparer.parts();
    // An agent that is gone by now is for the gate to refuse, if a task still needs it.
    let agents = plan.agents(|name| Ok::<_, Error>(parts.find(name).ok().cloned()))?;
    let prepared = preparer.stored(stored, agents.into_iter().flatten()).await?;
    Ok(Some((prepared, kickoff(parts, plan, mode))))
}

pub(crate) async fn prepare_draft(preparer: Preparer<'_>, goal: &str) -> Result<(Prepared, Kickoff), Error> {
    let Drafter { definition, schema } = Drafter::new(&preparer.parts().definitions)?;
    let (mut prepared, agent) = preparer.lead(&definition.into()).await?;
    prepared.options.program = Some(DRAFT.into());
    let lead = Lead::new(&agent, goal, Some(schema));
    Ok((prepared.titled(format!("plan draft: {goal}")), Kickoff::Draft(lead.into())))
}

fn kickoff(parts: &Arc<Parts>, plan: Plan, mode: ResumeMode) -> Kickoff {
    Kickoff::Plan { execution: Execution::new(plan, file_lister(parts)).into(), mode }
}
