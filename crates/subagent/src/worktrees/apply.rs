//! Settles a stopped agent's worktree: its changes are applied to the folder above it, or discarded.

use std::{panic::AssertUnwindSafe, path::PathBuf, sync::Arc};

use depute_turn_runner::{AgentId, Stop};
use futures_util::FutureExt;
use tokio::sync::OwnedMutexGuard;

use super::{
    folders::{check_vacant, worktree_of},
    receipts::record_and_confirm,
};
use crate::{AgentError, Applied, Ending, IsolationError, Record, Worktree, live::LiveRun, record::ApplyOutcome};

/// Merges the worktree of `id`. That goes on if the future is dropped.
pub(crate) async fn apply(run: &Arc<LiveRun>, id: AgentId) -> Result<Applied, AgentError> {
    let owned_run = run.clone();
    run_to_end(run, async move {
        let (_no_one_moves_in, worktree) = lock_vacant(&owned_run, id).await?;
        Ok(merge(&owned_run, id, &worktree, false).await?.unwrap_or_default())
    })
    .await
}

/// Drops the worktree of `id`. That goes on if the future is dropped.
pub(crate) async fn discard(run: &Arc<LiveRun>, id: AgentId) -> Result<(), AgentError> {
    let owned_run = run.clone();
    run_to_end(run, async move {
        let (_no_one_moves_in, worktree) = lock_vacant(&owned_run, id).await?;
        // Nothing is dropped for a journal that is already known to have failed.
        owned_run.flush_all().await?;
        owned_run.options().isolation()?.end(&worktree, Ending::Discard).await?;
        record_and_confirm(&owned_run, id, &worktree, Record::WorktreeEnded).await
    })
    .await
}

/// Runs `work` in a task of its own, since half a merge must not be left behind when the caller is cancelled.
pub(crate) async fn run_to_end<T: Send + 'static>(
    run: &LiveRun,
    work: impl Future<Output = Result<T, AgentError>> + Send + 'static,
) -> Result<T, AgentError> {
    run.tasks().spawn(work).await.map_err(|panic| IsolationError(panic.to_string()))?
}

/// Merges the worktree of `id` into the folder above it, between the records that say so. The caller holds the worktree's
/// lock. Work that `is_checked` is merged only if that check still holds for the result, and else gives `None`.
pub(super) async fn merge(
    run: &LiveRun,
    id: AgentId,
    worktree: &Worktree,
    is_checked: bool,
) -> Result<Option<Applied>, AgentError> {
    let isolation = run.options().isolation()?;
    let (_target_stays, target) = lock_folder_above(run, id).await;
    run.flush(run.record(id, Record::ApplyBegan)).await?;
    let merging = async {
        if is_checked {
            isolation.apply_if_current(worktree, &target).await
        } else {
            isolation.end(worktree, Ending::ApplyTo(&target)).await.map(Some)
        }
    };
    let (outcome, error) = match AssertUnwindSafe(merging).catch_unwind().await {
        Ok(Ok(Some(applied))) => return record_merge(run, id, worktree, applied).await.map(Some),
        Ok(Ok(None)) => {
            run.record(id, Record::ApplyEnded(ApplyOutcome::Outdated.into()));
            return Ok(None);
        }
        Ok(Err(error)) => (ApplyOutcome::Failed(error.to_string()), error),
        Err(panic) => (ApplyOutcome::Interrupted, IsolationError(Stop::panicked(&*panic).message)),
    };
    // The merge's error is the one worth telling. The journal's shows when the run is finished.
    let _ = run.flush(run.record(id, Record::ApplyEnded(outcome.into()))).await;
    Err(error.into())
}

async fn record_merge(
    run: &LiveRun,
    id: AgentId,
    worktree: &Worktree,
    applied: Applied,
) -> Result<Applied, AgentError> {
    let record = Record::ApplyEnded(ApplyOutcome::Merged(applied.clone()).into());
    match record_and_confirm(run, id, worktree, record).await {
        Ok(()) => Ok(applied),
        Err(AgentError::Journal(cause)) => Err(AgentError::AppliedButNotRecorded { id, applied, cause }),
        Err(other) => Err(other),
    }
}

/// The worktree of `id` with its lock, if no agent works in it.
async fn lock_vacant(run: &LiveRun, id: AgentId) -> Result<(OwnedMutexGuard<()>, Worktree), AgentError> {
    let lock = run.lock_worktree(id).await;
    let worktree = worktree_of(run, id)?;
    if run.lock().is_closed() {
        return Err(AgentError::Ended);
    }
    check_vacant(run, id)?;
    Ok((lock, worktree))
}

/// The nearest worktree above `id`, or else the workspace. The lock keeps it from being removed as unchanged while
/// work is merged into it.
pub(super) async fn lock_folder_above(run: &LiveRun, id: AgentId) -> (OwnedMutexGuard<()>, PathBuf) {
    let mut above = id;
    loop {
        above = run.lock().state().parent_of(above);
        let lock = run.lock_worktree(above).await;
        if above == run.id().root() {
            return (lock, run.options().workspace.to_path_buf());
        }
        if let Ok(worktree) = worktree_of(run, above) {
            return (lock, worktree.path);
        }
    }
}
