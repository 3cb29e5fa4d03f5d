//! Starts a task from the unapplied work of the tasks that it needs.

use std::collections::HashSet;

use depute_turn_runner::AgentId;

use super::receipts::copy_work;
use crate::{
    AgentError, IsolationError, Worktree,
    live::LiveRun,
    record::{Inherited, assurance::stable_hash},
    state::{AgentState, RunState},
};

/// The agents whose worktrees hold the unapplied work of `needed`, and of all that those started from.
pub(crate) fn sources(state: &RunState, needed: &[AgentId]) -> Vec<AgentId> {
    let mut found = with_unapplied_work(state, needed);
    found.retain(|id| state.agents[id].record.worktree.is_some());
    // A worktree that began with another's work has it already, perhaps changed.
    let contained: HashSet<_> = contained_in(state, &found).into_iter().collect();
    found.retain(|id| !contained.contains(id));
    found
}

/// Fails if work that `id` is to start from has been discarded, and has gone on neither into the folder nor into
/// another of its sources.
pub(super) fn check_sources(state: &RunState, id: AgentId) -> Result<(), AgentError> {
    let needed = with_unapplied_work(state, &state.agents[&id].progress.starts_from);
    let (discarded, mut holders): (Vec<_>, Vec<_>) =
        needed.into_iter().partition(|id| state.agents[id].files.was_discarded());
    if discarded.is_empty() {
        return Ok(());
    }
    holders.extend(state.agents.values().filter(|agent| agent.files.was_applied()).map(|agent| agent.record.id));
    let kept: HashSet<_> = contained_in(state, &holders).into_iter().collect();
    match discarded.into_iter().find(|id| !kept.contains(id)) {
        Some(lost) => Err(IsolationError(format!("the work of {lost}, which it starts from, was discarded")).into()),
        None => Ok(()),
    }
}

/// The nearest agents, from `needed` back, that did work which was not applied. It may have been discarded since.
fn with_unapplied_work(state: &RunState, needed: &[AgentId]) -> Vec<AgentId> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut pending: Vec<_> = needed.iter().rev().copied().collect();
    while let Some(id) = pending.pop() {
        let Some(agent) = state.agents.get(&id) else { continue };
        if !seen.insert(id) {
            continue;
        }
        if agent.record.worktree.is_some() || agent.files.was_discarded() {
            found.push(id);
        }
        // If it added nothing, as a review does not, the work before it is what counts.
        if agent.record.worktree.is_none() && !agent.files.was_applied() {
            pending.extend(agent.progress.starts_from.iter().rev());
        }
    }
    found
}

/// The agents all of whose work is within the worktrees of `owners`, since those began with it.
pub(crate) fn contained_in(state: &RunState, owners: &[AgentId]) -> Vec<AgentId> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = owners.to_vec();
    while let Some(id) = pending.pop() {
        let inherited = state.agents.get(&id).and_then(|agent| agent.progress.inherited.as_deref());
        for &(source, steps) in inherited.into_iter().flat_map(|inherited| &inherited.from) {
            let has_not_gone_on = |agent: &AgentState| agent.record.steps == steps && !agent.record.status.is_live();
            if state.agents.get(&source).is_some_and(has_not_gone_on) && seen.insert(source) {
                found.push(source);
                pending.push(source);
            }
        }
    }
    found
}

/// Copies into a new worktree the work that `id` starts from. Gives what was copied, if anything.
pub(super) async fn inherit(run: &LiveRun, id: AgentId, worktree: &Worktree) -> Result<Option<Inherited>, AgentError> {
    let isolation = run.options().isolation()?;
    let sources = {
        let guard = run.lock();
        check_sources(guard.state(), id)?;
        sources(guard.state(), &guard.agent(id).progress.starts_from)
    };
    let mut from = Vec::new();
    let mut conflicts = Vec::new();
    for source in sources {
        let _stays = run.lock_worktree(source).await;
        let (theirs, steps) = {
            let guard = run.lock();
            (guard.agent(source).worktree().cloned(), guard.agent(source).record.steps)
        };
        let copied = copy_work(run, id, &theirs?, worktree).await?;
        // Only work that has arrived whole can be dropped when this is applied.
        if copied.conflicts.is_empty() {
            from.push((source, steps));
        }
        conflicts.extend(copied.conflicts);
    }
    if from.is_empty() && conflicts.is_empty() {
        return Ok(None);
    }
    let diff = stable_hash(&isolation.changes(worktree).await?.diff);
    Ok(Some(Inherited { from, diff, conflicts }))
}
