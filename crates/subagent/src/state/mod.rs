//! A run's state, and the one function that changes it. A live run and a run read from a journal both go through
//! [`RunState::apply`], so they cannot disagree.

mod agent;
mod files;

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use depute_control_plane::SavedAgent;
use depute_llm::History;
use depute_turn_runner::{AgentId, DelegateRecord, Refusal, Status};
use indexmap::IndexMap;

pub(crate) use self::{
    agent::{AgentState, Served},
    files::{Files, OwnWorktree, Stage},
};
use crate::{
    ApplyOutcome, Charge, Entry, JournalError, Outcome, Record, Role, RunHeader, RunId, Spawn, Start, Worktree,
};

#[derive(Debug)]
pub(crate) struct RunState {
    pub(crate) id: RunId,
    pub(crate) header: RunHeader,
    /// The root first, and every parent before its children.
    pub(crate) agents: IndexMap<AgentId, AgentState>,
    pub(crate) profiles: Vec<Arc<SavedAgent>>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) conclusion: Option<Outcome>,
    pub(crate) spawns: usize,
    /// How many entries there are.
    pub(crate) seq: u64,
    /// How long the run's earlier owners had it.
    pub(crate) elapsed: Duration,
    /// The worktrees that have ended since the run was last closed. Their owner may have died before it could say
    /// that their receipts are no longer needed.
    pub(crate) ended_worktrees: HashMap<AgentId, Worktree>,
    reservations: HashMap<u64, (AgentId, Charge)>,
    opened_at: u64,
    last_at: u64,
}

/// A record that cannot follow those before it.
#[derive(Debug)]
pub(crate) struct Illegal(&'static str);

impl RunState {
    /// The state before the first record.
    pub(crate) fn new(id: RunId) -> Self {
        let record = DelegateRecord::queued(id.root(), "lead".into());
        let mut root = AgentState::new(record, None, Start::default());
        (root.record.depth, root.record.status) = (0, Status::Completed);
        Self {
            id,
            header: RunHeader::default(),
            agents: IndexMap::from([(id.root(), root)]),
            profiles: Vec::new(),
            refusals: Vec::new(),
            conclusion: None,
            spawns: 0,
            seq: 0,
            elapsed: Duration::ZERO,
            ended_worktrees: HashMap::new(),
            reservations: HashMap::new(),
            opened_at: 0,
            last_at: 0,
        }
    }

    pub(crate) fn replay(id: RunId, entries: &[Entry]) -> Result<Self, JournalError> {
        let mut state = Self::new(id);
        for entry in entries {
            if let Err(Illegal(why)) = state.apply(entry) {
                return Err(JournalError::Damaged(format!("in run {id}, entry {} {why}", state.seq)));
            }
        }
        Ok(state)
    }

    /// The state as someone sees it who does not take the run over.
    pub(crate) fn as_read(id: RunId, entries: &[Entry], is_owned: bool) -> Result<Self, JournalError> {
        let mut state = Self::replay(id, entries)?;
        if !is_owned {
            // What the next owner would record first.
            let _ = state.apply(&Entry::now(id.root(), Record::Reopened));
        }
        Ok(state)
    }

    pub(crate) fn apply(&mut self, entry: &Entry) -> Result<(), Illegal> {
        let &Entry { at, agent: id, ref record } = entry;
        if (self.seq == 0) != matches!(record, Record::Opened(_)) {
            return Err(Illegal("is on the wrong side of the run's opening"));
        }
        match record {
            Record::Opened(header) => (self.header, self.opened_at) = (RunHeader::clone(header), at),
            Record::Reopened => self.reopen(at),
            Record::Closed { .. } => self.ended_worktrees.clear(),
            Record::Concluded(outcome) => self.conclusion = Some(Outcome::clone(outcome)),
            Record::Profile(profile) => self.profiles.push(profile.clone()),
            Record::Led { profile, history, result_schema } => {
                let history = History::try_from(history.clone()).map_err(|_| Illegal("has a broken history"))?;
                let lead = self.cast(id, Role::Profile(*profile))?;
                (lead.history, lead.result_schema) = (Some(history.into()), result_schema.clone());
                lead.record.status = Status::Queued;
            }
            Record::HandedOff { profile, key } => {
                self.cast(id, Role::Profile(*profile))?.steps_this_turn = 0;
                self.note(id, key, Served::HandedOff)?;
                self.spawns += 1;
            }
            Record::Spawned(spawn) => self.spawn(id, spawn)?,
            Record::Resumed { start, prompt } => {
                self.agent_mut(id)?.resume(start, prompt.as_ref())?;
                self.note(self.parent_of(id), &start.key, Served::Started(id))?;
                self.spawns += usize::from(prompt.is_some());
            }
            Record::Refused { key, refusal } => {
                self.note(id, key, Served::Refused(self.refusals.len()))?;
                self.refusals.push(Refusal::clone(refusal));
            }
            Record::Sent { key, text } => {
                self.agent_mut(id)?.mailbox.push(text.clone());
                self.note(self.parent_of(id), key, Served::Sent(id))?;
            }
            Record::Delivered { children, messages } => {
                let mailbox = &mut self.agent_mut(id)?.mailbox;
                mailbox.drain(..mailbox.len().min(*messages));
                children.iter().try_for_each(|&child| self.agent_mut(child).map(|child| child.is_owed = false))?;
            }
            Record::Reserved(charge) => {
                self.agent_mut(id)?;
                self.reservations.insert(self.seq, (id, *charge));
            }
            Record::Settled { reservation, charge } => {
                self.reservations.remove(reservation).ok_or(Illegal("settles no reservation"))?;
                self.agent_mut(id)?.charge(*charge);
            }
            Record::Acting(_) => self.begin_side_effect(id)?,
            Record::ApplyBegan => self.begin_apply(id)?,
            Record::ApplyEnded(outcome) => self.end_apply(id, outcome)?,
            Record::WorktreeEnded => self.end_worktree(id, false)?,
            _ => self.agent_mut(id)?.apply(record, at)?,
        }
        (self.seq, self.last_at) = (self.seq + 1, at);
        Ok(())
    }

    pub(crate) fn root(&self) -> &AgentState {
        &self.agents[0]
    }

    /// The agent above `id`. The root is its own parent.
    pub(crate) fn parent_of(&self, id: AgentId) -> AgentId {
        self.agents.get(&id).and_then(|agent| agent.record.parent).unwrap_or(self.id.root())
    }

    /// `id` and the agents above it, up to the root.
    pub(crate) fn lineage(&self, id: AgentId) -> impl Iterator<Item = &AgentState> {
        let above =
            |agent: &&AgentState| (agent.record.depth > 0).then(|| &self.agents[&self.parent_of(agent.record.id)]);
        std::iter::successors(self.agents.get(&id), above)
    }

    /// `id` and all its descendants, each parent before its children.
    pub(crate) fn subtree(&self, id: AgentId) -> Vec<&AgentState> {
        let mut found = Vec::from_iter(self.agents.get(&id));
        let mut next = 0;
        while let Some(&agent) = found.get(next) {
            found.extend(agent.children.iter().map(|child| &self.agents[child]));
            next += 1;
        }
        found
    }

    /// What `id` and its descendants were charged. The cost leaves out what had no price.
    pub(crate) fn spent(&self, id: AgentId) -> impl Iterator<Item = Charge> {
        self.subtree(id).into_iter().map(AgentState::charged)
    }

    /// Whether nothing was ever asked of the run.
    pub(crate) fn is_blank(&self) -> bool {
        self.root().role.is_none()
            && self.agents.len() == 1
            && self.refusals.is_empty()
            && self.header.program.is_none()
    }

    /// Whether resuming the run would do anything that it set out to do.
    pub(crate) fn is_unfinished(&self) -> bool {
        let is_cut = |agent: &AgentState| agent.record.status == Status::Interrupted;
        let is_concluded = self.conclusion.as_ref().is_some_and(|it| it.status != Status::Interrupted);
        is_cut(self.root())
            || self.agents.values().any(|agent| agent.start.by_host && is_cut(agent) && agent.profile().is_some())
            || (self.header.program.is_some() && !is_concluded)
    }

    /// The agents whose worktrees have not ended, each parent before its children.
    pub(crate) fn worktree_owners(&self) -> Vec<AgentId> {
        let owners = self.agents.values().filter(|agent| agent.files.worktree().is_some());
        owners.map(|agent| agent.record.id).collect()
    }

    fn begin_side_effect(&mut self, id: AgentId) -> Result<(), Illegal> {
        self.agent_mut(id)?.update_files(Files::begin_side_effect);
        let nearest = self.lineage(id).find(|agent| agent.files.worktree().is_some());
        if let Some(owner) = nearest.map(|agent| agent.record.id).filter(|&owner| owner != id) {
            self.agents[&owner].update_files(Files::note_descendants_side_effect);
        }
        Ok(())
    }

    /// An apply counts as a side effect of the parent, whoever asked for it, since it changes the parent's folder.
    fn begin_apply(&mut self, id: AgentId) -> Result<(), Illegal> {
        self.agent_mut(id)?.update_files(Files::begin_apply);
        self.begin_side_effect(self.parent_of(id))
    }

    fn end_apply(&mut self, id: AgentId, outcome: &ApplyOutcome) -> Result<(), Illegal> {
        let agent = self.agent_mut(id)?;
        agent.record.apply_error = outcome.error();
        let is_applied = agent.record.apply_error.is_none();
        let had_begun = agent.update_files(Files::end_apply);
        if is_applied {
            self.end_worktree(id, true)?;
        }
        let changed: &[String] = match outcome {
            ApplyOutcome::Merged(applied) => &applied.files,
            ApplyOutcome::Failed(_) => &[],
            // An isolation that keeps no receipts may have merged any part of the work.
            ApplyOutcome::Interrupted => return Ok(()),
        };
        let parent = self.agent_mut(self.parent_of(id))?;
        parent.record.files_changed.extend(changed.iter().cloned());
        parent.update_files(|files| {
            if had_begun {
                files.answer_side_effect();
            }
        });
        Ok(())
    }

    fn end_worktree(&mut self, id: AgentId, was_applied: bool) -> Result<(), Illegal> {
        if let Some(worktree) = self.agent_mut(id)?.update_files(|files| files.end_worktree(was_applied)) {
            self.ended_worktrees.insert(id, worktree);
        }
        Ok(())
    }

    fn agent_mut(&mut self, id: AgentId) -> Result<&mut AgentState, Illegal> {
        self.agents.get_mut(&id).ok_or(Illegal("is about an unknown agent"))
    }

    fn note(&mut self, caller: AgentId, key: &Option<String>, served: Served) -> Result<(), Illegal> {
        self.agent_mut(caller).map(|caller| caller.served.extend(key.clone().map(|key| (key, served))))
    }

    fn reopen(&mut self, at: u64) {
        for (id, charge) in mem::take(&mut self.reservations).into_values() {
            self.agents[&id].charge(charge);
        }
        for agent in self.agents.values_mut().filter(|agent| agent.record.status.is_live()) {
            agent.stop_clock(self.last_at);
            agent.set_status(Status::Interrupted);
        }
        self.elapsed += Duration::from_millis(self.last_at.saturating_sub(mem::replace(&mut self.opened_at, at)));
    }

    fn spawn(&mut self, id: AgentId, spawn: &Spawn) -> Result<(), Illegal> {
        if self.agents.contains_key(&id) {
            return Err(Illegal("spawns an agent twice"));
        }
        let parent = self.agent_mut(spawn.parent)?;
        parent.children.push(id);
        let mut record = DelegateRecord::queued(id, Arc::default());
        record.parent = (parent.record.depth > 0).then_some(spawn.parent);
        (record.depth, record.origin) = (parent.record.depth + 1, spawn.start.origin);
        let mut agent = AgentState::new(record, Some(History::from_prompt(spawn.prompt.clone())), spawn.start.clone());
        agent.rooted_in = if spawn.isolated { Some(id) } else { parent.rooted_in };
        agent.granted_by = parent.profile().filter(|_| !spawn.start.by_host);
        agent.result_schema = spawn.result_schema.clone();
        self.agents.insert(id, agent);
        self.spawns += 1;
        self.cast(id, spawn.role.clone())?;
        self.note(spawn.parent, &spawn.start.key, Served::Started(id))
    }

    /// Gives an agent its role. A lead that hands off keeps the stricter of the two budgets.
    fn cast(&mut self, id: AgentId, role: Role) -> Result<&mut AgentState, Illegal> {
        let agent = self.agents.get_mut(&id).ok_or(Illegal("is about an unknown agent"))?;
        let (name, provider, model) = match &role {
            Role::External(name) => (name.as_str(), "external", name.as_str()),
            Role::Profile(index) => {
                let definition = &self.profiles.get(*index).ok_or(Illegal("names an unknown profile"))?.definition;
                let first = definition.model.as_ref().and_then(|chain| chain.names().first()?.split_once('/'));
                let (provider, model) = first.unwrap_or_default();
                agent.budget = agent.budget.stricter(definition.budget);
                (definition.name.as_str(), provider, model)
            }
        };
        let record = &mut agent.record;
        (record.agent_id, record.resolved_provider, record.resolved_model) =
            (name.into(), provider.into(), model.into());
        agent.role = Some(role);
        Ok(agent)
    }
}
