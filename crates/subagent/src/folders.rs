//! Which folder an agent works in, and what becomes of that folder when the agent stops.

use std::{path::Path, sync::Arc};

use depute_turn_runner::{AgentId, Status, Stop};
use tokio_util::sync::CancellationToken;

use crate::{
    AgentError, Changes, Ending, Record, Worktree,
    state::{AgentState, RunState, Stage},
    tree::Tree,
};

/// The occasion on which a worktree is looked at.
#[derive(Clone, Copy)]
enum Occasion {
    /// This agent, which worked in it, is about to stop with this status.
    Stopping(AgentId, Status),
    /// The run is about to close.
    Closing,
}

impl Tree {
    /// The agent's own worktree or the one that it is rooted in. If that has ended, or was never made, it gets a new
    /// one: an agent that was kept apart never falls back to the real workspace.
    pub(crate) async fn folder_for(&self, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, Stop> {
        let Some(owner) = self.core.lock().state.agents[&id].rooted_in else {
            return Ok(self.options.workspace.clone());
        };
        {
            let _not_ending = self.worktrees.lock(owner).await;
            if owner == id {
                // The same was tried when the run was reopened, but an error there stops nothing.
                Box::pin(self.record_receipt(id)).await.map_err(Stop::failed)?;
            }
            if let Ok(Worktree { path, .. }) = self.worktree(owner) {
                let gone = || Stop::failed(format_args!("its worktree {} is gone", path.display()));
                return if path.is_dir() { Ok(path.as_path().into()) } else { Err(gone()) };
            }
        }
        let made = Box::pin(self.make_worktree(id, cancel)).await;
        made.map_err(|error| Stop::failed(format_args!("it could not get a worktree: {error}")))
    }

    /// Looks at the worktree that a stopping agent worked in, unless others still work there.
    pub(crate) async fn leave_folder(&self, id: AgentId, status: Status) -> Result<(), AgentError> {
        let Some(owner) = self.core.lock().state.agents[&id].rooted_in else { return Ok(()) };
        self.review_worktree(owner, Occasion::Stopping(id, status)).await
    }

    /// Starts a last look at the worktrees that may be unchanged, for which the run's close then waits.
    pub(crate) fn review_worktrees_before_closing(self: &Arc<Self>) {
        let owners = self.core.lock().state.worktree_owners();
        if owners.is_empty() {
            return;
        }
        let tree = self.clone();
        self.tasks.spawn(async move {
            for owner in owners {
                if let Err(error) = tree.review_worktree(owner, Occasion::Closing).await {
                    tracing::debug!(%owner, %error, "a worktree is left in place");
                }
            }
        });
    }

    pub(crate) async fn changes(&self, id: AgentId) -> Result<Changes, AgentError> {
        let worktree = self.worktree(id)?;
        Ok(self.options.isolation()?.changes(&worktree).await?)
    }

    pub(crate) fn check_vacant(&self, id: AgentId) -> Result<(), AgentError> {
        if is_in_use(&self.core.lock().state, id, None) { Err(AgentError::Running(id)) } else { Ok(()) }
    }

    pub(crate) fn worktree(&self, id: AgentId) -> Result<Worktree, AgentError> {
        self.core.lock().state.agents[&id].worktree().cloned()
    }

    /// Records what the isolation did to a worktree. Only once the journal has that may the isolation forget it.
    pub(crate) async fn record_and_confirm(
        &self,
        id: AgentId,
        worktree: &Worktree,
        record: Record,
    ) -> Result<(), AgentError> {
        self.flush(self.record(id, record)).await?;
        self.options.isolation()?.recorded(worktree).await;
        Ok(())
    }

    async fn make_worktree(&self, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, AgentError> {
        let source = {
            let state = &self.core.lock().state;
            let above = state.lineage(id).skip(1).find_map(|agent| agent.files.worktree());
            above.map_or_else(|| self.options.workspace.to_path_buf(), |worktree| worktree.path.clone())
        };
        let worktree = self.options.isolation()?.create(id, &source, cancel).await?;
        self.record_and_confirm(id, &worktree, Record::WorktreeMade(worktree.clone().into())).await?;
        Ok(worktree.path.into())
    }

    /// Records what has changed in a worktree, and removes it if nothing has and no agent will go on in it.
    async fn review_worktree(&self, owner: AgentId, occasion: Occasion) -> Result<(), AgentError> {
        let _no_one_moves_in = self.worktrees.lock(owner).await;
        let (worktree, is_awaited) = {
            let core = self.core.lock();
            if core.tenure.is_over || !needs_review(&core.state, owner, occasion) {
                return Ok(());
            }
            (core.state.agents[&owner].worktree()?.clone(), is_awaited(&core.state, owner, occasion))
        };
        let isolation = self.options.isolation()?;
        let files = isolation.changes(&worktree).await?.files;
        let is_unchanged = files.is_empty();
        self.record(owner, Record::WorktreeChanged(files));
        if !is_unchanged || is_awaited {
            return Ok(());
        }
        // An isolation need not keep receipts. Without this record, a crash could leave an agent half a folder.
        self.flush(self.record(owner, Record::WorktreeRemoving)).await?;
        let removed = isolation.end(&worktree, Ending::Discard).await;
        // Whatever a failed removal leaves is no work, and no folder to work in either.
        self.record_and_confirm(owner, &worktree, Record::WorktreeEnded).await?;
        Ok(removed.map(drop)?)
    }
}

fn needs_review(state: &RunState, owner: AgentId, occasion: Occasion) -> bool {
    let agent = &state.agents[&owner];
    match (agent.files.stage(), occasion) {
        // An unfinished merge or removal is for a receipt to settle.
        (None | Some(Stage::Applying { .. } | Stage::Removing), _) => false,
        (_, Occasion::Stopping(id, _)) => !is_in_use(state, owner, Some(id)),
        (Some(Stage::Uninspected), Occasion::Closing) => !is_in_use(state, owner, None),
        (Some(Stage::Inspected), Occasion::Closing) => {
            let is_unchanged = agent.record.files_changed.is_empty();
            is_unchanged && !is_in_use(state, owner, None) && !is_awaited(state, owner, occasion)
        }
    }
}

/// Whether a live agent, other than `except`, works in the worktree of `owner`.
fn is_in_use(state: &RunState, owner: AgentId, except: Option<AgentId>) -> bool {
    let is_working = |agent: &AgentState| {
        agent.rooted_in == Some(owner) && agent.record.status.is_live() && Some(agent.record.id) != except
    };
    // The owner is asked first, so that each of a thousand children that stop does not walk through all the others.
    is_working(&state.agents[&owner]) || state.subtree(owner).into_iter().any(is_working)
}

/// Whether resuming the run would continue an agent in the worktree of `owner`.
fn is_awaited(state: &RunState, owner: AgentId, occasion: Occasion) -> bool {
    let will_resume = |agent: &AgentState| {
        let status = match occasion {
            Occasion::Stopping(id, status) if id == agent.record.id => status,
            _ => agent.record.status,
        };
        // An external agent has no profile, and is never resumed.
        status == Status::Interrupted && agent.rooted_in == Some(owner) && agent.profile().is_some()
    };
    let is_done_for_good = matches!(occasion, Occasion::Closing) && !state.is_unfinished();
    !is_done_for_good && state.subtree(owner).into_iter().any(will_resume)
}
