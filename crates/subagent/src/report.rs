//! What became of a run.

use std::{collections::HashMap, sync::Arc};

use depute_config::Usd;
use depute_llm::Usage;
use depute_turn_runner::{AgentId, DelegateRecord, Refusal, Status};
use serde::Serialize;

use crate::{AgentError, Charge, Entry, JournalError, Outcome, Record, RunHeader, RunId, Worktree, state::RunState};

/// A run, as the runtime saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The run.
    pub run: RunId,
    /// How the lead, or the command's own agent, ended. A run can complete although some delegations did not.
    pub status: Status,
    /// The answer, whole or partial.
    pub output: Arc<str>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the lead and every worker were charged.
    pub usage: Usage,
    /// What that cost. `None` if a model had no price.
    pub cost_usd: Option<Usd>,
    /// Every sub-agent, in the order of their admission.
    pub delegations: Vec<DelegateRecord>,
    /// Every spawn that the gate refused.
    pub refusals: Vec<Refusal>,
}

impl RunReport {
    /// Whether the run completed, nothing was refused, every delegation completed too, and no apply has failed.
    pub fn is_flawless(&self) -> bool {
        self.status == Status::Completed
            && self.refusals.is_empty()
            && self.unfinished().next().is_none()
            && self.failed_applies().next().is_none()
    }

    /// The delegations that did not complete.
    pub fn unfinished(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.delegations.iter().filter(|record| record.status != Status::Completed)
    }

    /// The delegations whose changes wait in a worktree.
    pub fn unapplied(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.delegations.iter().filter(|record| record.worktree.is_some())
    }

    /// The delegations whose changes still wait because an attempt to apply them met an error or a conflict.
    pub fn failed_applies(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.delegations.iter().filter(|record| record.apply_error.is_some())
    }

    /// The report on the subtree of `top`, with the refusals from the `since`th on.
    pub(crate) fn of(state: &RunState, top: AgentId, since: usize, outcome: Outcome) -> Self {
        let mut agents = state.subtree(top);
        agents.sort_by_cached_key(|agent| state.agents.get_index_of(&agent.record.id));
        let mut total = Charge::ZERO;
        agents.iter().for_each(|agent| total += agent.charged());
        Self {
            run: state.id,
            status: outcome.status,
            output: outcome.output,
            error: outcome.error,
            usage: total.usage,
            cost_usd: total.cost_usd,
            delegations: agents.iter().map(|it| &it.record).filter(|it| it.depth > 0).cloned().collect(),
            refusals: state.refusals[since..].to_vec(),
        }
    }
}

impl RunState {
    /// How the run ended, going by what it set out to do: the host's program, the lead, or the last command.
    pub(crate) fn outcome(&self) -> Outcome {
        let root = self.root();
        match (&self.conclusion, root.children.last(), self.refusals.last()) {
            (Some(conclusion), ..) => conclusion.clone(),
            _ if root.role.is_some() => root.outcome(),
            _ if self.header.program.is_some() => Outcome { status: Status::Interrupted, ..root.outcome() },
            (_, Some(last), _) => self.agents[last].outcome(),
            (_, None, Some(refusal)) => refusal.into(),
            (_, None, None) => root.outcome(),
        }
    }
}

impl From<&Refusal> for Outcome {
    fn from(refusal: &Refusal) -> Self {
        Self { status: Status::Refused, output: Arc::default(), error: Some(refusal.to_string()) }
    }
}

/// A run as its journal has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredRun {
    /// What was known at its start.
    pub header: RunHeader,
    /// Where it stands. If its owner died, what was live then is `interrupted`.
    pub report: RunReport,
    /// Its lead, if it has one, as a record of depth 0.
    pub lead: Option<DelegateRecord>,
    /// Whether a live process owns it.
    pub is_owned: bool,
    /// Everything that happened.
    pub entries: Vec<Entry>,
    /// Each sub-agent's worktree, or why it has none.
    pub(crate) worktrees: HashMap<AgentId, Result<Worktree, AgentError>>,
}

impl StoredRun {
    /// Reads a run from its entries, or says which entry cannot follow those before it.
    ///
    /// It knows only what they say. [`SubAgentManager::inspect`](crate::SubAgentManager::inspect) also finds out what
    /// became of the worktrees of a run whose owner died.
    pub fn from_entries(run: RunId, entries: Vec<Entry>, is_owned: bool) -> Result<Self, JournalError> {
        let state = RunState::as_read(run, &entries, is_owned)?;
        Ok(Self::of(state, entries, is_owned))
    }

    pub(crate) fn of(state: RunState, entries: Vec<Entry>, is_owned: bool) -> Self {
        let mut outcome = state.outcome();
        if is_owned && !matches!(entries.last(), Some(Entry { record: Record::Closed { .. }, .. })) {
            outcome.status = Status::Running;
        }
        let lead = state.root().role.as_ref().map(|_| state.root().record.clone());
        let report = RunReport::of(&state, state.id.root(), 0, outcome);
        let worktrees = state.agents.iter().map(|(id, agent)| (*id, agent.worktree().cloned())).collect();
        Self { header: state.header, report, lead, is_owned, entries, worktrees }
    }

    /// The records of its lead and sub-agents.
    pub fn agents(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.lead.iter().chain(&self.report.delegations)
    }
}
