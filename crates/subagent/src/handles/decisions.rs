//! Gets a decision on a question into its run's journal, whichever process has that run, or none.

use depute_turn_runner::Ruling;
use tokio::time::Instant;

use crate::{
    AgentError, JournalError, Question, QuestionId, Run, RunOptions, RunQuery,
    error::single_match,
    handles::archive::{Archive, OWNER_PATIENCE, OWNER_POLL},
    journal::OwnerRequest,
    live::Scope,
};

/// Decides the question `id`. If its run is parked, that is opened under `options` to record the decision.
pub(crate) async fn decide(
    archive: &Archive,
    options: &RunOptions,
    id: &str,
    ruling: Ruling,
) -> Result<Question, AgentError> {
    let question = open_question(archive, options, id).await?;
    let deadline = Instant::now() + OWNER_PATIENCE;
    // The run may change hands at any moment, so each round starts by finding out who has it.
    loop {
        match record_or_forward(archive, options, &question, &ruling).await {
            Err(AgentError::Ended | AgentError::Journal(JournalError::Owned(_))) => {}
            done => return done,
        }
        tokio::time::sleep(OWNER_POLL).await;
        let stored = archive.inspect(question.run, options).await?;
        if stored.questions.iter().all(|open| open.id != question.id) {
            let is_taken = stored.ruling_on(question.id) == Some(&ruling);
            return if is_taken { Ok(question) } else { Err(AgentError::NoQuestion(id.to_owned())) };
        }
        if Instant::now() >= deadline {
            return Err(AgentError::OwnerUnresponsive { id: question.agent, waited: OWNER_PATIENCE });
        }
    }
}

/// The open question that `id` names, in a live run or a recorded one.
async fn open_question(archive: &Archive, options: &RunOptions, id: &str) -> Result<Question, AgentError> {
    let mut open: Vec<_> = archive.live_runs().flat_map(|run| Run::new(run).questions()).collect();
    open.retain(|question| question.id.is_named_by(id));
    if open.is_empty()
        && archive.storage().is_ok()
        && let Some((agent, _)) = QuestionId::split(id)
    {
        // The agent is a sub-agent, or a lead, which has its run's id.
        let mut runs = archive.find(RunQuery::Agent(agent).into(), 2).await?;
        runs.extend(archive.find(RunQuery::Run(agent).into(), 2).await?);
        runs.dedup();
        for run in runs {
            match archive.inspect(run, options).await {
                Ok(stored) => open.extend(stored.questions.into_iter().filter(|question| question.id.is_named_by(id))),
                Err(AgentError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    single_match(id, open).map_err(AgentError::about_question)
}

/// Records a decision if this process has the run or can take it. If another has it, that one is asked to, and this
/// fails with [`JournalError::Owned`].
async fn record_or_forward(
    archive: &Archive,
    options: &RunOptions,
    question: &Question,
    ruling: &Ruling,
) -> Result<Question, AgentError> {
    if let Some(live) = archive.live(question.run) {
        return Run::new(live).decide(question.id, ruling.clone()).await;
    }
    let reopened = archive.reopen(question.run, Scope::Whole, options.clone()).await;
    if let Err(AgentError::Journal(JournalError::Owned(run))) = &reopened
        && let Some(owners) = &archive.storage()?.owners
    {
        owners.request(*run, OwnerRequest::Decide(question.id, ruling.clone())).await?;
    }
    let run = Run::new(reopened?);
    let decided = run.decide(question.id, ruling.clone()).await;
    run.finish().await;
    decided
}
