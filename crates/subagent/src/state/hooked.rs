//! What the records of hooks do to a run's state.

use std::sync::Arc;

use depute_turn_runner::{
    AgentId, Refusal,
    thread::{IllegalRecord, ThreadRecord},
};

use super::{RunState, lifecycle};

/// Counts a hook's veto as a refusal of the parent's. An agent that has never worked then shows only as that refusal.
pub(super) fn veto(state: &mut RunState, id: AgentId, refusal: &Refusal) -> Result<(), IllegalRecord> {
    let agent = &mut state.agents[&id];
    agent.check_live()?;
    if agent.record.steps == 0 && agent.record.worktree.is_none() {
        agent.record.refusal = Some(refusal.clone().into());
    }
    lifecycle::refuse(state, state.parent_of(id), None, refusal);
    Ok(())
}

pub(super) fn rewrite(state: &mut RunState, id: AgentId, call: &str, arguments: &str) -> Result<(), IllegalRecord> {
    state.agents[&id].extend_thread(ThreadRecord::Rewritten { call: call.to_owned(), arguments: arguments.to_owned() })
}

pub(super) fn reword(
    state: &mut RunState,
    id: AgentId,
    message: Option<usize>,
    text: &Arc<str>,
) -> Result<(), IllegalRecord> {
    let agent = &mut state.agents[&id];
    match message {
        Some(index) => {
            let waiting = agent.mailbox.get_mut(index).ok_or(IllegalRecord("rewords no message"))?;
            *waiting = text.clone();
        }
        None => {
            agent.extend_thread(ThreadRecord::Reworded(text.clone()))?;
            agent.record.task = text[..text.floor_char_boundary(super::agent::TASK_BYTES)].into();
        }
    }
    Ok(())
}

/// What a live agent has said so far would otherwise be its partial result, for its parent and the host to read.
pub(super) fn hide_unscreened_text(state: &mut RunState, id: AgentId) {
    if state.guards_answers && state.agents[&id].record.status.is_live() {
        state.agents[&id].record.result = Arc::default();
    }
}
