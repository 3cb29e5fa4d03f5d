//! The records about files that concern two agents: the one that acts, and the one whose folder it changes.

use depute_turn_runner::{AgentId, thread::IllegalRecord};

use super::{Files, RunState};
use crate::{
    Worktree,
    record::{ApplyOutcome, Role},
};

pub(super) fn begin_acting(state: &mut RunState, id: AgentId, call: Option<&str>) -> Result<(), IllegalRecord> {
    if let Some(call) = call {
        state.agents[&id].start_call(call, true)?;
    }
    begin_side_effect(state, id);
    Ok(())
}

pub(super) fn begin_check(state: &mut RunState, id: AgentId) -> Result<(), IllegalRecord> {
    let agent = &mut state.agents[&id];
    agent.check_live()?;
    agent.progress.has_begun_command = agent.role == Some(Role::Command);
    agent.forget_passed_check();
    begin_side_effect(state, id);
    Ok(())
}

pub(super) fn rebase(state: &mut RunState, id: AgentId, worktree: &Worktree) -> Result<(), IllegalRecord> {
    let agent = &mut state.agents[&id];
    let old = agent.files.worktree().cloned().ok_or(IllegalRecord("moves work that has no worktree"))?;
    agent.record.apply_error = None;
    agent.progress.is_behind = false;
    agent.progress.may_have_conflicts = true;
    agent.forget_passed_check();
    agent.update_files(|files| files.enter(worktree.clone()));
    keep_worktree(state, worktree);
    spare_worktree(state, &old);
    Ok(())
}

/// Takes a worktree off the spare ones, since it is now an agent's own. An earlier one may have had the same path.
pub(super) fn keep_worktree(state: &mut RunState, worktree: &Worktree) {
    state.spare_worktrees.remove(&worktree.path);
}

/// Notes that a worktree holds only a copy of work, so that a later owner may remove it.
pub(super) fn spare_worktree(state: &mut RunState, worktree: &Worktree) {
    state.spare_worktrees.insert(worktree.path.clone(), worktree.clone());
}

fn begin_side_effect(state: &mut RunState, id: AgentId) {
    state.agents[&id].update_files(Files::begin_side_effect);
    let nearest = state.lineage(id).find(|agent| agent.files.worktree().is_some());
    if let Some(owner) = nearest.map(|agent| agent.record.id).filter(|&owner| owner != id) {
        state.agents[&owner].update_files(Files::note_descendants_side_effect);
    }
}

/// An apply counts as a side effect of the parent, whoever asked for it, since it changes the parent's folder.
pub(super) fn begin_apply(state: &mut RunState, id: AgentId) {
    let agent = &mut state.agents[&id];
    // Nobody else can apply the work of a live agent.
    agent.progress.is_delivering = agent.record.status.is_live();
    agent.update_files(Files::begin_apply);
    state.agents[&id].take_part_in(state.prompt.number);
    begin_side_effect(state, state.parent_of(id));
}

pub(super) fn end_apply(state: &mut RunState, id: AgentId, outcome: &ApplyOutcome) {
    let agent = &mut state.agents[&id];
    agent.record.apply_error = outcome.error();
    let is_applied = agent.record.apply_error.is_none();
    let had_begun = agent.update_files(Files::end_apply);
    if is_applied {
        end_worktree(state, id, true);
    }
    let changed: &[String] = match outcome {
        ApplyOutcome::Merged(applied) => &applied.files,
        ApplyOutcome::Failed(_) | ApplyOutcome::Outdated => &[],
        // An isolation that keeps no receipts may have merged any part of the work.
        ApplyOutcome::Interrupted => return,
    };
    let parent = state.parent_of(id);
    let parent = &mut state.agents[&parent];
    parent.record.files_changed.extend(changed.iter().cloned());
    if !changed.is_empty() {
        parent.forget_passed_check();
    }
    parent.update_files(|files| {
        if had_begun {
            files.answer_side_effect();
        }
    });
}

pub(super) fn end_worktree(state: &mut RunState, id: AgentId, was_applied: bool) {
    let agent = &mut state.agents[&id];
    let had_work = !agent.record.files_changed.is_empty();
    if let Some(worktree) = agent.update_files(|files| files.end_worktree(was_applied, had_work)) {
        state.ended_worktrees.insert(id, worktree);
    }
}

/// A closed run's owner has dealt with all the worktrees that it left behind.
pub(super) fn close(state: &mut RunState) {
    state.ended_worktrees.clear();
    state.spare_worktrees.clear();
}
