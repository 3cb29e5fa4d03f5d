//! Which folder an agent works in, and what becomes of that folder when the agent stops.

use std::{path::Path, sync::Arc};

use depute_turn_runner::{AgentId, Status, Stop};
use tokio_util::sync::CancellationToken;

use super::{
    conflicts,
    inheritance::{check_sources, inherit},
    receipts::{drop_worktree, record_and_confirm, record_receipt},
};
use crate::{
    AgentError, Changes, Ending, Record, Worktree,
    live::LiveRun,
    record::assurance::stable_hash,
    state::{AgentState, RunState, Stage},
};

/// The occasion on which a worktree is looked at.
#[derive(Clone, Copy)]
enum Occasion {
    /// This agent, which worked in it, is about to stop with this status.
    Stopping(AgentId, Status),
    /// The run is about to close.
    Closing,
}

/// The agent's own worktree or the one that it is rooted in. If that has ended, or was never made, it gets a new
/// one: an agent that was kept apart never falls back to the real workspace.
pub(crate) async fn folder_for(run: &LiveRun, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, Stop> {
    let Some(owner) = run.lock().agent(id).rooted_in else {
        check_sources(run.lock().state(), id).map_err(Stop::failed)?;
        return Ok(run.options().workspace.clone());
    };
    {
        let _not_ending = run.lock_worktree(owner).await;
        if owner == id {
            // The same was tried when the run was reopened, but an error there stops nothing.
            Box::pin(record_receipt(run, id)).await.map_err(Stop::failed)?;
        }
        if let Ok(Worktree { path, .. }) = worktree_of(run, owner) {
            let gone = || Stop::failed(format_args!("its worktree {} is gone", path.display()));
            return if path.is_dir() { Ok(path.as_path().into()) } else { Err(gone()) };
        }
    }
    let made = Box::pin(make_worktree(run, id, cancel)).await;
    made.map_err(|error| Stop::failed(format_args!("it could not get a worktree: {error}")))
}

/// Looks at the worktree that a stopping agent worked in, unless others still work there.
pub(crate) async fn leave_folder(run: &LiveRun, id: AgentId, status: Status) -> Result<(), AgentError> {
    let Some(owner) = run.lock().agent(id).rooted_in else { return Ok(()) };
    review_worktree(run, owner, Occasion::Stopping(id, status)).await
}

/// Starts a last look at the worktrees that may be unchanged, for which the run's close then waits.
pub(crate) fn review_worktrees_before_closing(run: &Arc<LiveRun>) {
    let owners = run.lock().state().worktree_owners();
    if owners.is_empty() {
        return;
    }
    let own = run.clone();
    run.tasks().spawn(async move {
        for owner in owners {
            if let Err(error) = review_worktree(&own, owner, Occasion::Closing).await {
                tracing::debug!(%owner, %error, "a worktree is left in place");
            }
        }
    });
}

pub(crate) async fn changes(run: &LiveRun, id: AgentId) -> Result<Changes, AgentError> {
    let worktree = worktree_of(run, id)?;
    Ok(run.options().isolation()?.changes(&worktree).await?)
}

pub(crate) fn check_vacant(run: &LiveRun, id: AgentId) -> Result<(), AgentError> {
    if is_in_use(run.lock().state(), id, None) { Err(AgentError::Running(id)) } else { Ok(()) }
}

pub(crate) fn worktree_of(run: &LiveRun, id: AgentId) -> Result<Worktree, AgentError> {
    run.lock().agent(id).worktree().cloned()
}

/// The nearest agent above `id` that has a worktree, or else the root, which stands for the workspace.
pub(crate) fn owner_above(run: &LiveRun, id: AgentId) -> AgentId {
    let guard = run.lock();
    let above = guard.state().lineage(id).skip(1).find(|agent| agent.files.worktree().is_some());
    above.map_or(run.id().root(), |agent| agent.record.id)
}

async fn make_worktree(run: &LiveRun, id: AgentId, cancel: &CancellationToken) -> Result<Arc<Path>, AgentError> {
    let owner = owner_above(run, id);
    // Work that it starts from must not move from a worktree into the folder between the copying of the two.
    let has_sources = !run.lock().agent(id).progress.starts_from.is_empty();
    let turn = async { if has_sources { Some(run.lock_merge_queue(owner).await) } else { None } };
    let _no_work_moves = cancel.run_until_cancelled(turn).await.ok_or(AgentError::Ended)?;
    let source = match worktree_of(run, owner) {
        Ok(above) => above.path,
        Err(_) => run.options().workspace.to_path_buf(),
    };
    let worktree = run.options().isolation()?.create(id, &source, cancel).await?;
    let inherited = match inherit(run, id, &worktree).await {
        Ok(copied) => copied,
        Err(error) => {
            drop_worktree(run, &worktree).await;
            return Err(error);
        }
    };
    // These come first, so that no crash leaves the agent in a worktree whose start is not known.
    if let Some(inherited) = inherited {
        conflicts::tell(run, id, &inherited.conflicts);
        run.record(id, Record::Inherited(inherited.into()));
    }
    record_and_confirm(run, id, &worktree, Record::WorktreeMade(worktree.clone().into())).await?;
    Ok(worktree.path.into())
}

/// Records what has changed in a worktree, and removes it if nothing has and no agent will go on in it.
async fn review_worktree(run: &LiveRun, owner: AgentId, occasion: Occasion) -> Result<(), AgentError> {
    let _no_one_moves_in = run.lock_worktree(owner).await;
    let (worktree, is_awaited) = {
        let guard = run.lock();
        if guard.is_closed() || !needs_review(guard.state(), owner, occasion) {
            return Ok(());
        }
        (guard.agent(owner).worktree()?.clone(), is_awaited(guard.state(), owner, occasion))
    };
    let isolation = run.options().isolation()?;
    let Changes { mut files, diff } = isolation.changes(&worktree).await?;
    if only_holds_inherited(run.lock().state(), owner, &diff) {
        files.clear();
    }
    let is_unchanged = files.is_empty();
    run.record(owner, Record::WorktreeChanged(files));
    if !is_unchanged || is_awaited {
        return Ok(());
    }
    // An isolation need not keep receipts. Without this record, a crash could leave an agent half a folder.
    run.flush(run.record(owner, Record::WorktreeRemoving)).await?;
    let removed = isolation.end(&worktree, Ending::Discard).await;
    // Whatever a failed removal leaves is no work, and no folder to work in either.
    record_and_confirm(run, owner, &worktree, Record::WorktreeEnded).await?;
    Ok(removed.map(drop)?)
}

/// Whether it has added nothing to the work that it started from, and all of that is still in its first worktrees.
fn only_holds_inherited(state: &RunState, owner: AgentId, diff: &str) -> bool {
    let Some(inherited) = &state.agents[&owner].progress.inherited else { return false };
    let is_kept = |agent: &AgentState| agent.files.worktree().is_some() || agent.files.was_applied();
    let has_added_nothing = inherited.diff == stable_hash(diff);
    has_added_nothing && inherited.from.iter().all(|(id, _)| state.agents.get(id).is_none_or(is_kept))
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
        status.is_resumable() && agent.rooted_in == Some(owner) && agent.can_be_resumed()
    };
    let is_done_for_good = matches!(occasion, Occasion::Closing) && !state.is_unfinished();
    !is_done_for_good && state.subtree(owner).into_iter().any(will_resume)
}
