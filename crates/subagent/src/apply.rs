//! Settles a stopped agent's worktree: its changes are applied to the folder above it, or discarded.

use std::{panic::AssertUnwindSafe, path::PathBuf, sync::Arc};

use depute_turn_runner::{AgentId, Stop};
use futures_util::FutureExt;
use tokio::sync::OwnedMutexGuard;

use crate::{AgentError, Applied, ApplyOutcome, Ending, IsolationError, Record, Worktree, tree::Tree};

impl Tree {
    /// Merges the worktree of `id`. That goes on if the future is dropped.
    pub(crate) async fn apply(self: &Arc<Self>, id: AgentId) -> Result<Applied, AgentError> {
        let tree = self.clone();
        self.run_to_end(async move { tree.merge(id).await }).await
    }

    /// Drops the worktree of `id`. That goes on if the future is dropped.
    pub(crate) async fn discard(self: &Arc<Self>, id: AgentId) -> Result<(), AgentError> {
        let tree = self.clone();
        self.run_to_end(async move {
            let (_no_one_moves_in, worktree) = tree.lock_vacant(id).await?;
            // Nothing is dropped for a journal that is already known to have failed.
            tree.flush(u64::MAX).await?;
            tree.options.isolation()?.end(&worktree, Ending::Discard).await?;
            tree.record_and_confirm(id, &worktree, Record::WorktreeEnded).await
        })
        .await
    }

    /// Runs `work` in a task of its own, since half a merge must not be left behind when the caller is cancelled.
    pub(crate) async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, AgentError>> + Send + 'static,
    ) -> Result<T, AgentError> {
        self.tasks.spawn(work).await.map_err(|panic| IsolationError(panic.to_string()))?
    }

    async fn merge(&self, id: AgentId) -> Result<Applied, AgentError> {
        let (_no_one_moves_in, worktree) = self.lock_vacant(id).await?;
        let isolation = self.options.isolation()?;
        let (_target_stays, target) = self.lock_folder_above(id).await;
        self.flush(self.record(id, Record::ApplyBegan)).await?;
        let merging = AssertUnwindSafe(isolation.end(&worktree, Ending::ApplyTo(&target))).catch_unwind();
        let (outcome, error) = match merging.await {
            Ok(Ok(applied)) => return self.record_merge(id, &worktree, applied).await,
            Ok(Err(error)) => (ApplyOutcome::Failed(error.to_string()), error),
            Err(panic) => (ApplyOutcome::Interrupted, IsolationError(Stop::panicked(&*panic).message)),
        };
        // The merge's error is the one worth telling. The journal's shows when the run is finished.
        let _ = self.flush(self.record(id, Record::ApplyEnded(outcome.into()))).await;
        Err(error.into())
    }

    async fn record_merge(&self, id: AgentId, worktree: &Worktree, applied: Applied) -> Result<Applied, AgentError> {
        let record = Record::ApplyEnded(ApplyOutcome::Merged(applied.clone()).into());
        match self.record_and_confirm(id, worktree, record).await {
            Ok(()) => Ok(applied),
            Err(AgentError::Journal(cause)) => Err(AgentError::AppliedButNotRecorded { id, applied, cause }),
            Err(other) => Err(other),
        }
    }

    /// The worktree of `id` with its lock, if no agent works in it.
    async fn lock_vacant(&self, id: AgentId) -> Result<(OwnedMutexGuard<()>, Worktree), AgentError> {
        let lock = self.worktrees.lock(id).await;
        let worktree = self.worktree(id)?;
        if self.core.lock().tenure.is_over {
            return Err(AgentError::Ended);
        }
        self.check_vacant(id)?;
        Ok((lock, worktree))
    }

    /// The nearest worktree above `id`, or else the workspace. The lock keeps it from being removed as unchanged while
    /// work is merged into it.
    async fn lock_folder_above(&self, id: AgentId) -> (OwnedMutexGuard<()>, PathBuf) {
        let mut above = id;
        loop {
            above = self.core.lock().state.parent_of(above);
            let lock = self.worktrees.lock(above).await;
            if above == self.id.root() {
                return (lock, self.options.workspace.to_path_buf());
            }
            if let Ok(worktree) = self.worktree(above) {
                return (lock, worktree.path);
            }
        }
    }
}
