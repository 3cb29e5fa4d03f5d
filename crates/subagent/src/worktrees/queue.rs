//! The steps of the merge queue that move files. An agent's work is first *rebased*: it is copied into a new worktree
//! of the folder as that stands now. What is checked there is then exactly what an apply would give.

use std::{path::Path, sync::Arc};

use depute_turn_runner::{AgentId, Stop};
use tokio_util::sync::CancellationToken;

use super::{
    apply::{lock_folder_above, merge},
    conflicts,
    folders::{folder_for, worktree_of},
    receipts::{copy_work, drop_worktree, record_and_confirm},
};
use crate::{AgentError, Applied, Record, live::LiveRun};

/// The folder that `id` works in. If it is being retried, its work is first rebased, since the cause of its failure may
/// have been mended in the folder above.
pub(crate) async fn current_folder(run: &LiveRun, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, Stop> {
    let folder = folder_for(run, id, cancel).await?;
    let is_behind = run.lock().agent(id).progress.is_behind;
    if !is_behind || worktree_of(run, id).is_err() {
        return Ok(folder);
    }
    match Box::pin(rebase(run, id, true, cancel)).await {
        Ok(files) => conflicts::tell(run, id, &files),
        // Not every isolation can move work. The merge queue still checks whatever it applies.
        Err(error) => tracing::warn!(%error, "{id} goes on in its old worktree"),
    }
    Ok(worktree_of(run, id).map_err(Stop::failed)?.path.into())
}

/// Moves the work of `id` onto the present state of the folder above it, and gives the files that conflict. If there
/// are any, the work is moved only if `may_conflict`, since then the agent can still resolve them.
pub(crate) async fn rebase(
    run: &LiveRun,
    id: AgentId,
    may_conflict: bool,
    cancel: &CancellationToken,
) -> Result<Vec<String>, AgentError> {
    let isolation = run.options().isolation()?;
    let _stays = run.lock_worktree(id).await;
    let old = worktree_of(run, id)?;
    let new = {
        let (_target_stays, target) = lock_folder_above(run, id).await;
        isolation.create(AgentId::random(), &target, cancel).await?
    };
    let conflicts = match copy_work(run, id, &old, &new).await {
        Ok(Applied { conflicts, .. }) if conflicts.is_empty() || may_conflict => conflicts,
        unusable => {
            drop_worktree(run, &new).await;
            return Ok(unusable?.conflicts);
        }
    };
    record_and_confirm(run, id, &new, Record::Rebased(new.clone().into())).await?;
    drop_worktree(run, &old).await;
    Ok(conflicts)
}

/// Whether any tracked file of the folder above has changed since the work of `id` was rebased.
pub(crate) async fn has_target_changed(run: &LiveRun, id: AgentId) -> Result<bool, AgentError> {
    let _stays = run.lock_worktree(id).await;
    Ok(run.options().isolation()?.has_source_changed(&worktree_of(run, id)?).await?)
}

/// Applies the work of a live agent, unless the folder above has changed since it was rebased.
pub(crate) async fn deliver(run: &LiveRun, id: AgentId) -> Result<Option<Applied>, AgentError> {
    let _stays = run.lock_worktree(id).await;
    let worktree = worktree_of(run, id)?;
    let isolation = run.options().isolation()?;
    run.record(id, Record::WorktreeChanged(isolation.changes(&worktree).await?.files));
    merge(run, id, &worktree, true).await
}
