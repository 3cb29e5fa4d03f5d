//! The records by which a sub-agent begins, goes on and ends.

use std::sync::Arc;

use depute_turn_runner::{
    AgentId, DelegateRecord, Outcome, Refusal, Status,
    thread::{IllegalRecord, ThreadRecord},
};

use super::{AgentState, KeyOutcome, RunState, races};
use crate::{
    Activity,
    record::{Spawn, Start},
};

pub(super) fn spawn(state: &mut RunState, id: AgentId, spawn: &Spawn, at: u64) -> Result<(), IllegalRecord> {
    if state.agents.contains_key(&id) {
        return Err(IllegalRecord("spawns an agent twice"));
    }
    if !spawn.starts_from.iter().all(|source| state.agents.contains_key(source)) {
        return Err(IllegalRecord("starts from an unknown agent"));
    }
    let parent = &mut state.agents[&spawn.parent];
    parent.children.push(id);
    let mut record = DelegateRecord::queued(id, Arc::default());
    record.parent = (parent.record.depth > 0).then_some(spawn.parent);
    record.depth = parent.record.depth + 1;
    record.origin = spawn.start.origin;
    record.has_result_schema = spawn.result_schema.is_some();
    if let Some(label) = &spawn.label {
        record.task_id = Some(label.task_id.clone());
        record.item.clone_from(&label.item);
    }

    let mut agent = AgentState::new(record, spawn.start.clone());
    agent.rooted_in = if spawn.isolated { Some(id) } else { parent.rooted_in };
    agent.spawned_after_handoffs = (!spawn.start.by_host).then_some(parent.handoffs);
    agent.progress.begin(spawn);
    if spawn.forked {
        agent.extend_thread(ThreadRecord::Imported(parent.history_to_fork()))?;
    }
    agent.take_part_in(state.prompt.number);
    agent.give_task(state.attachments.fill(&spawn.prompt)?, spawn.result_schema.clone())?;
    state.agents.insert(id, agent);
    if let Some(group) = spawn.candidate_of {
        races::enter(state, id, group);
    }
    state.spawns += usize::from(!spawn.start.is_uncounted);
    state.set_activity(id, Some(Activity::Queued), at);
    state.note_served(spawn.parent, spawn.start.key.as_deref(), KeyOutcome::Started(id));
    state.assign(id, spawn.role.clone())
}

pub(super) fn resume(
    state: &mut RunState,
    id: AgentId,
    start: &Start,
    prompt: Option<&Arc<str>>,
    at: u64,
) -> Result<(), IllegalRecord> {
    let agent = &mut state.agents[&id];
    agent.resume(start, prompt)?;
    agent.record.refusal = None;
    agent.take_part_in(state.prompt.number);
    state.set_activity(id, Some(Activity::Queued), at);
    state.note_served(state.parent_of(id), start.key.as_deref(), KeyOutcome::Started(id));
    state.spawns += usize::from(prompt.is_some() && !start.is_uncounted);
    Ok(())
}

/// Counts a refusal against `caller`, whose call or task with this key asked.
pub(super) fn refuse(state: &mut RunState, caller: AgentId, key: Option<&str>, refusal: &Refusal) {
    state.note_served(caller, key, KeyOutcome::Refused(state.refusals.len()));
    state.refusals.push(refusal.clone());
    state.agents[&caller].refusals += 1;
}

impl RunState {
    /// The refusals from the `since`th on, less those of workflow tasks that have had another attempt since.
    pub(crate) fn standing_refusals(&self, since: usize) -> Vec<Refusal> {
        let refusals = self.refusals.iter().enumerate().skip(since);
        refusals.filter(|(place, _)| !self.outdated_refusals.contains(place)).map(|(_, it)| it.clone()).collect()
    }

    pub(super) fn note_served(&mut self, caller: AgentId, key: Option<&str>, served: KeyOutcome) {
        let Some(key) = key else { return };
        if caller == self.id.root()
            && let Some(KeyOutcome::Refused(place)) = previous_attempt(key).and_then(|key| self.root().served.get(&key))
        {
            self.outdated_refusals.insert(*place);
        }
        self.agents[&caller].served.insert(key.to_owned(), served);
    }
}

/// A workflow's keys are `ATTEMPT:KEY`, counted from 0.
fn previous_attempt(key: &str) -> Option<String> {
    let (attempt, task) = key.split_once(':')?;
    Some(format!("{}:{task}", attempt.parse::<u32>().ok()?.checked_sub(1)?))
}

pub(super) fn finish(state: &mut RunState, id: AgentId, outcome: &Outcome, at: u64) -> Result<(), IllegalRecord> {
    let agent = &state.agents[&id];
    if outcome.status.is_live() {
        return Err(IllegalRecord("ends an agent with a status that is no ending"));
    }
    // An agent that waits to be resumed can still be cancelled.
    if !agent.record.status.is_resumable() {
        agent.check_live()?;
    }
    let mut unfinished = 0;
    let mut refused = agent.refusals;
    let counts = |child: &&DelegateRecord| !child.has_lost() && child.refusal.is_none();
    for child in agent.children.iter().map(|child| &state.agents[child].record).filter(counts) {
        unfinished += child.helpers_unfinished + usize::from(child.status != Status::Completed);
        refused += child.helpers_refused;
    }
    state.set_activity(id, None, at);
    let agent = &mut state.agents[&id];
    agent.record.helpers_unfinished = unfinished;
    agent.record.helpers_refused = refused;
    agent.end(outcome);
    races::note_end(state, id);
    Ok(())
}

/// Takes a completed task of the host's out of memory, with all its candidates and their descendants, and returns
/// their ids. It is no record: the journal keeps them, and the run's totals keep what they spent.
pub(crate) fn release(state: &mut RunState, id: AgentId, key: &str) -> Vec<AgentId> {
    let ids = release_if(state, id, |agent| agent.record.status == Status::Completed);
    if !ids.is_empty() {
        state.root_mut().served.remove(key);
    }
    ids
}

/// [Releases](release) a task that has ended in any way, once the host's own model has been told its result.
pub(crate) fn release_delivered(state: &mut RunState, id: AgentId) -> Vec<AgentId> {
    let is_told = |agent: &AgentState| agent.record.depth > 1 || !agent.is_owed;
    let ids = release_if(state, id, |agent| is_told(agent) && !agent.record.status.is_resumable());
    let is_gone =
        |served: &KeyOutcome| matches!(served, KeyOutcome::Started(id) | KeyOutcome::Sent(id) if ids.contains(id));
    state.root_mut().served.retain(|_, served| !is_gone(served));
    ids
}

fn release_if(state: &mut RunState, id: AgentId, is_over: impl Fn(&AgentState) -> bool) -> Vec<AgentId> {
    let candidates = races::candidates(state, id);
    let all: Vec<_> = candidates.iter().flat_map(|&candidate| state.subtree(candidate)).collect();
    let is_settled = |agent: &&AgentState| {
        let is_done = is_over(agent) || agent.record.has_lost();
        is_done && !agent.record.status.is_live() && agent.files.worktree().is_none()
    };
    if !all.iter().all(is_settled) {
        return Vec::new();
    }
    let ids: Vec<_> = all.iter().map(|agent| agent.record.id).collect();
    for id in &ids {
        if let Some(agent) = state.agents.shift_remove(id) {
            state.released += agent.record.spending;
        }
        state.races.remove(id);
        state.ended_worktrees.remove(id);
    }
    let root = state.root_mut();
    for candidate in candidates {
        // It is among the latest, however many have stayed before it.
        if let Some(index) = root.children.iter().rposition(|&child| child == candidate) {
            root.children.remove(index);
        }
    }
    ids
}
