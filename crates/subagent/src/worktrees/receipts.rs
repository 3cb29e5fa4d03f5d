//! Keeps the journal and an isolation's receipts in step, so that a crash between the two loses nothing.

use depute_turn_runner::AgentId;

use crate::{
    AgentError, Applied, Ending, Isolation, IsolationError, Record, Worktree,
    live::LiveRun,
    record::ApplyOutcome,
    state::{OwnWorktree, Stage},
};

/// Records what the isolation did to a worktree. Only once the journal has that may the isolation forget it.
pub(crate) async fn record_and_confirm(
    run: &LiveRun,
    id: AgentId,
    worktree: &Worktree,
    record: Record,
) -> Result<(), AgentError> {
    run.flush(run.record(id, record)).await?;
    run.options().isolation()?.recorded(worktree).await;
    Ok(())
}

/// Copies the work of `from` into a new worktree. The journal hears of that one first: once it holds work, the isolation
/// would keep it after a crash, and only the journal can tell that it is a mere copy.
pub(super) async fn copy_work(
    run: &LiveRun,
    id: AgentId,
    from: &Worktree,
    into: &Worktree,
) -> Result<Applied, AgentError> {
    if !run.lock().state().spare_worktrees.contains_key(&into.path) {
        run.flush(run.record(id, Record::WorktreeFilling(into.clone().into()))).await?;
    }
    Ok(run.options().isolation()?.copy_work(from, into).await?)
}

/// Removes a worktree that holds no work which is not also elsewhere, so a failure loses nothing.
pub(super) async fn drop_worktree(run: &LiveRun, worktree: &Worktree) {
    let Ok(isolation) = run.options().isolation() else { return };
    if let Err(error) = isolation.end(worktree, Ending::Discard).await {
        tracing::debug!(%error, "a worktree is left in place");
    }
    isolation.recorded(worktree).await;
}

/// Records what the journal lacks about the worktree of `id`, if it has one. The caller holds its lock.
pub(crate) async fn record_receipt(run: &LiveRun, id: AgentId) -> Result<(), AgentError> {
    let Some(own) = run.lock().agent(id).files.own_worktree().cloned() else { return Ok(()) };
    let isolation = run.options().isolation()?;
    if own.stage == Stage::Removing {
        // The removal may not have begun. If it is over, this fails and does no harm.
        let _ = isolation.end(&own.worktree, Ending::Discard).await;
    }
    if let Some(record) = missing_record(isolation, &own).await? {
        run.record(id, record);
    }
    run.flush_all().await?;
    // Also with nothing new to record: the last owner may have died just after it recorded the making.
    isolation.recorded(&own.worktree).await;
    Ok(())
}

/// The record that the journal lacks about this worktree, if it lacks one.
pub(crate) async fn missing_record(
    isolation: &dyn Isolation,
    own: &OwnWorktree,
) -> Result<Option<Record>, IsolationError> {
    let was_applying = matches!(own.stage, Stage::Applying { .. });
    Ok(match isolation.receipt(&own.worktree).await? {
        Some(applied) if was_applying || applied != Applied::default() => {
            Some(Record::ApplyEnded(ApplyOutcome::Merged(applied).into()))
        }
        // It was discarded, or cleared away unused.
        Some(_) => Some(Record::WorktreeEnded),
        None if was_applying => Some(Record::ApplyEnded(ApplyOutcome::Interrupted.into())),
        None if own.stage == Stage::Removing => Some(Record::WorktreeEnded),
        None => None,
    })
}
