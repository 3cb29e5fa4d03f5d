//! From each kind of job to its open run.

use std::sync::Arc;

use depute_llm::Content;
use depute_subagent::Lead;

use super::{
    opening::{open, open_for_own_loop},
    resuming::{resume, resume_agent},
};
#[cfg(feature = "orchestration")]
use crate::plans;
use crate::{
    Error, Host, Job, Launch, Prompt, SpawnRequest,
    launch::{Kickoff, ResumeMode},
    preparer::{Prepared, Preparer},
};

pub(super) async fn prepare(host: &Host, job: Job) -> Result<Launch, Error> {
    host.parts.check_ready()?;
    let preparer = host.preparer();
    let records = host.records();
    let (prepared, kickoff) = match job {
        Job::Prompt(prompt) => prepare_prompt(preparer, prompt).await?,
        Job::Turn(lead) => prepare_turn(preparer, lead).await?,
        Job::Spawn(request) => prepare_spawn(preparer, request).await?,
        #[cfg(feature = "orchestration")]
        Job::Plan(plan) => plans::prepare(preparer, *plan).await?,
        #[cfg(feature = "orchestration")]
        Job::DraftPlan(goal) => plans::prepare_draft(preparer, &goal).await?,
        Job::Open(title) => return open_for_own_loop(host, preparer.all_workers().await?.titled(title)).await,
        Job::Resume(id) => return resume(host, records.to_resume(id.as_deref()).await?, ResumeMode::Continue).await,
        Job::Retry(id) => return resume(host, records.named_or_latest(id.as_deref()).await?, ResumeMode::Retry).await,
        Job::ResumeAgent { id, prompt, origin } => return resume_agent(host, id, prompt, origin).await,
    };
    open(host, prepared, Some(kickoff)).await
}

async fn prepare_prompt(preparer: Preparer<'_>, prompt: Prompt) -> Result<(Prepared, Kickoff), Error> {
    let Prompt { text, agent, result_schema, attachments } = prompt;
    let definition = preparer.parts().find_lead(agent.as_deref())?;
    let (mut prepared, agent) = preparer.lead(&definition).await?;
    // With the title, these tell this job from another that is given under the same caller's id.
    let hashes: Vec<_> = attachments.iter().map(|attachment| attachment.hash()).collect();
    prepared.options.job_details = serde_json::json!([definition.name, hashes]);

    let result_schema = result_schema.or(agent.result_schema().transpose()?);
    let content = attachments.into_iter().fold(Content::from(&text), Content::with);
    let lead = Lead::new(&agent, content, result_schema);
    Ok((prepared.titled(text), Kickoff::Lead(lead.into())))
}

async fn prepare_turn(preparer: Preparer<'_>, lead: Box<Lead>) -> Result<(Prepared, Kickoff), Error> {
    let definition = Arc::new(lead.agent().definition.clone());
    let (prepared, _) = preparer.lead(&definition).await?;
    Ok((prepared.titled(lead.prompt()), Kickoff::Lead(lead)))
}

async fn prepare_spawn(preparer: Preparer<'_>, request: SpawnRequest) -> Result<(Prepared, Kickoff), Error> {
    let mut prepared = preparer.spawn(&request).await?;
    // Only a run with a caller's id is ever compared with a second job.
    prepared.options.job_details = preparer.parts().run_id().map(|_| request.details()).unwrap_or_default();
    Ok((prepared.titled(request.to_string()), Kickoff::Spawn(request.into())))
}
