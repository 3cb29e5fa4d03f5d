//! Which folder an agent works in, and what becomes of its worktree.

use std::{path::Path, sync::Arc};

use depute_turn_runner::{AgentId, Status, Stop};
use tokio_util::sync::CancellationToken;

use crate::{AgentError, Applied, Changes, Ending, IsolationError, Record, Worktree, state::RunState, tree::Tree};

/// What becomes of a worktree's changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    /// They are merged into the folder above it.
    Apply,
    Discard,
}

impl Tree {
    /// The agent's own worktree or the one that it is rooted in. If that is gone, or was never made, it gets a new
    /// one: an agent that was kept apart never falls back to the real workspace.
    pub(crate) async fn folder_for(&self, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, Stop> {
        let Some(owner) = self.core.lock().state.agents[&id].rooted_in else {
            return Ok(self.options.workspace.clone());
        };
        let source = {
            let _not_ending = self.worktrees.lock().await;
            let state = &self.core.lock().state;
            if let Some(worktree) = &state.agents[&owner].worktree {
                let gone = || Stop::failed(format_args!("its worktree {} is gone", worktree.path.display()));
                return if worktree.path.is_dir() { Ok(worktree.path.as_path().into()) } else { Err(gone()) };
            }
            self.folder_above(state, id)
        };
        let create = async { self.options.isolation()?.create(id, &source, cancel).await };
        let worktree =
            Box::pin(create).await.map_err(|e| Stop::failed(format_args!("it could not get a worktree: {e}")))?;
        let folder = worktree.path.as_path().into();
        self.flush(self.record(id, Record::WorktreeMade(worktree.into()))).await.map_err(Stop::failed)?;
        Ok(folder)
    }

    /// Records what a stopping agent changed in its worktree, and removes one that is known to be unchanged.
    pub(crate) async fn take_stock(&self, id: AgentId, status: Status) -> Result<(), AgentError> {
        let Ok(worktree) = self.worktree(id) else { return Ok(()) };
        let files = self.options.isolation()?.changes(&worktree).await?.files;
        let is_spare = files.is_empty() && status != Status::Interrupted;
        self.record(id, Record::WorktreeChanged(files));
        if is_spare && !self.is_lived_in(id, Some(id)) {
            // Recorded first: a crash in between may leave a spare folder, but never an agent without its folder.
            self.flush(self.record(id, Record::WorktreeEnded)).await?;
            self.options.isolation()?.end(&worktree, Ending::Discard).await?;
        }
        Ok(())
    }

    pub(crate) async fn changes(&self, id: AgentId) -> Result<Changes, AgentError> {
        let worktree = self.worktree(id)?;
        Ok(self.options.isolation()?.changes(&worktree).await?)
    }

    /// Ends a stopped agent's worktree, for the parent's `call_id` or for the host.
    ///
    /// It runs in a task of its own, since half a merge must not be left behind when the caller is cancelled.
    pub(crate) async fn end_worktree(
        self: &Arc<Self>,
        id: AgentId,
        call_id: Option<&str>,
        fate: Fate,
    ) -> Result<Applied, AgentError> {
        let (tree, call_id) = (self.clone(), call_id.map(str::to_owned));
        let task = self.tasks.spawn(async move {
            let _ending = tree.worktrees.lock().await;
            let worktree = tree.worktree(id)?;
            if tree.core.lock().tenure.is_over {
                return Err(AgentError::Ended);
            }
            tree.check_vacant(id)?;
            let (parent, folder) = {
                let state = &tree.core.lock().state;
                (state.parent_of(id), tree.folder_above(state, id))
            };
            tree.flush(tree.record(parent, Record::Acting(call_id))).await?;
            let ending = if fate == Fate::Apply { Ending::ApplyTo(&folder) } else { Ending::Discard };
            let applied = tree.options.isolation()?.end(&worktree, ending).await?;
            tree.record(parent, Record::FilesChanged(applied.files.clone()));
            if applied.conflicts.is_empty() {
                tree.record(id, Record::WorktreeEnded);
            }
            tree.flush(u64::MAX).await?;
            Ok(applied)
        });
        task.await.map_err(|error| IsolationError(error.to_string()))?
    }

    pub(crate) fn check_vacant(&self, id: AgentId) -> Result<(), AgentError> {
        if self.is_lived_in(id, None) { Err(AgentError::Running(id)) } else { Ok(()) }
    }

    /// The nearest worktree above `id` that still exists, or else the workspace.
    fn folder_above(&self, state: &RunState, id: AgentId) -> Arc<Path> {
        let worktree = state.lineage(id).skip(1).find_map(|agent| agent.worktree.as_ref());
        worktree.map_or_else(|| self.options.workspace.clone(), |worktree| worktree.path.as_path().into())
    }

    /// Whether a live agent, other than `except`, works in the worktree of `owner`.
    fn is_lived_in(&self, owner: AgentId, except: Option<AgentId>) -> bool {
        let state = &self.core.lock().state;
        let mut agents = state.subtree(owner).into_iter().filter(|agent| Some(agent.record.id) != except);
        agents.any(|agent| agent.record.status.is_live() && agent.rooted_in == Some(owner))
    }

    fn worktree(&self, id: AgentId) -> Result<Box<Worktree>, AgentError> {
        self.core.lock().state.agents[&id].worktree.clone().ok_or(AgentError::NoWorktree(id))
    }
}
