//! The candidates of one task, and which of them speaks for it.

use std::collections::BTreeMap;

use depute_turn_runner::{AgentId, Candidacy, Status, thread::IllegalRecord};

use super::{AgentState, RunState};

/// The candidates of each task that has several, by the first of them.
pub(super) type Races = BTreeMap<AgentId, Vec<AgentId>>;

pub(super) fn enter(state: &mut RunState, id: AgentId, group: AgentId) {
    state.races.entry(group).or_default().push(id);
    state.agents[&id].record.candidacy = Some(Candidacy::new(group));
}

pub(super) fn win(state: &mut RunState, winner: AgentId) -> Result<(), IllegalRecord> {
    let candidacy = state.agents[&winner].record.candidacy.filter(|candidacy| candidacy.winner.is_none());
    let mut candidacy = candidacy.ok_or(IllegalRecord("wins a race that is not open"))?;
    candidacy.winner = Some(winner);
    for id in candidates(state, winner) {
        let candidate = &mut state.agents[&id];
        candidate.record.candidacy = Some(candidacy);
        // A parent is told only of the winner.
        candidate.is_owed &= id == winner;
    }
    Ok(())
}

/// Opens the race again if its winner has ended without ever completing, so that a retry takes up every candidate.
pub(super) fn note_end(state: &mut RunState, id: AgentId) {
    let agent = &mut state.agents[&id];
    agent.progress.has_completed |= agent.record.status == Status::Completed;
    let has_failed = !agent.progress.has_completed && !agent.record.status.is_resumable();
    let Some(won) = agent.record.candidacy else { return };
    if !has_failed || won.winner != Some(id) {
        return;
    }
    for candidate in candidates(state, id) {
        state.agents[&candidate].record.candidacy = Some(Candidacy::new(won.group));
    }
}

/// All who have the same task as `id`, itself included.
pub(crate) fn candidates(state: &RunState, id: AgentId) -> Vec<AgentId> {
    let group = state.agents[&id].record.candidacy.and_then(|candidacy| state.races.get(&candidacy.group));
    group.cloned().unwrap_or_else(|| vec![id])
}

/// The agent whose record says how the task of `id` stands: the winner, or else the candidate that has got furthest.
pub(crate) fn representative(state: &RunState, id: AgentId) -> &AgentState {
    let own = &state.agents[&id];
    let Some(candidacy) = own.record.candidacy else { return own };
    let rank = |agent: &&AgentState| match agent.record.status {
        _ if candidacy.winner == Some(agent.record.id) => 0,
        status if status.is_live() => 1,
        status if status.is_resumable() => 2,
        Status::CheckFailed => 3,
        Status::Cancelled => 5,
        _ => 4,
    };
    candidates(state, id).iter().map(|id| &state.agents[id]).min_by_key(rank).unwrap_or(own)
}
