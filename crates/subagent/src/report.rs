//! What became of a run.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use depute_config::Usd;
use depute_control_plane::saved::SavedAgent;
use depute_llm::Usage;
use depute_turn_runner::{AgentId, DelegateRecord, Outcome, Refusal, Ruling, Spending, Status};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    AgentError, Entry, JournalError, Lead, Question, QuestionId, Record, RunId, Worktree, closing,
    identity::Identity,
    record::RunHeader,
    state::{AgentState, RunState},
};

/// A run, as the runtime saw it. In a conversation, the report of a turn covers that prompt alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct RunReport {
    /// The run.
    pub run: RunId,
    /// How the lead, or the command's own agent, ended. A run can complete although some delegations did not.
    pub status: Status,
    /// The answer, whole or partial.
    pub output: Arc<str>,
    /// The answer as JSON, if it has a schema and is whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_json: Option<serde_json::Value>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The tokens that the lead and every worker used.
    #[serde(skip)]
    pub usage: Usage,
    /// What that cost. `None` if a model had no price.
    #[serde(skip)]
    pub cost_usd: Option<Usd>,
    /// How much of `usage` and `cost_usd` is reported and how much estimated, and the most that they can be.
    #[serde(flatten)]
    pub spending: Spending,
    /// Every sub-agent, in the order of their admission.
    pub delegations: Vec<DelegateRecord>,
    /// Every spawn that the gate refused, but for the tasks of a plan or a workflow that were tried again.
    pub refusals: Vec<Refusal>,
    /// The calls that still wait for approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

impl RunReport {
    /// Whether the run completed, nothing was refused, every delegation completed too, and no apply has failed.
    pub fn is_flawless(&self) -> bool {
        self.status == Status::Completed
            && self.refusals.is_empty()
            && self.unfinished().next().is_none()
            && self.failed_applies().next().is_none()
    }

    /// The delegations that did not complete, apart from candidates that another has beaten.
    pub fn unfinished(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.delegations.iter().filter(|record| record.status != Status::Completed && !record.has_lost())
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
    pub(crate) fn of_subtree(state: &RunState, top: AgentId, since: usize, outcome: Outcome) -> Self {
        let mut agents = state.subtree(top);
        agents.sort_by_cached_key(|agent| state.agents.get_index_of(&agent.record.id));
        Self::of(state, &agents, |agent| agent.record.spending, since, outcome)
    }

    /// The report on the present prompt, which for a run without a lead is all of it.
    pub(crate) fn of_prompt(state: &RunState, outcome: Outcome) -> Self {
        let agents: Vec<_> = state.agents_of_prompt().collect();
        Self::of(state, &agents, |agent| agent.spent_in_prompt, state.prompt.refusals_before, outcome)
    }

    fn of(
        state: &RunState,
        agents: &[&AgentState],
        spending_of: fn(&AgentState) -> Spending,
        since: usize,
        outcome: Outcome,
    ) -> Self {
        let mut spending: Spending = agents.iter().copied().map(spending_of).sum();
        if agents.first().is_some_and(|top| top.record.depth == 0) {
            spending += state.released;
        }
        let total = spending.total();
        let is_its_answer = |record: &&DelegateRecord| record.has_result_schema && record.result == outcome.output;
        let mut answering = agents.iter().map(|agent| &agent.record).filter(is_its_answer);
        let is_whole = outcome.status == Status::Completed;
        let output_json = if is_whole { answering.find_map(DelegateRecord::result_json) } else { None };
        let is_delegation = |record: &&DelegateRecord| record.depth > 0 && record.refusal.is_none();
        Self {
            run: state.id,
            output_json,
            status: outcome.status,
            output: outcome.output,
            error: outcome.error,
            usage: total.usage,
            cost_usd: total.cost_usd,
            spending,
            delegations: agents.iter().map(|agent| &agent.record).filter(is_delegation).cloned().collect(),
            refusals: state.standing_refusals(since),
            questions: agents.iter().flat_map(|agent| state.questions_of(agent)).collect(),
        }
    }
}

/// One line of a list of runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct RunSummary {
    /// The run.
    pub run: RunId,
    /// When it began, in milliseconds since the Unix epoch.
    pub began_at: u64,
    /// When its last record was made.
    pub updated_at: u64,
    /// Where it stands: `running` while a live process has it open, and else how its last prompt or command ended.
    pub status: Status,
    /// The tokens that all its prompts used.
    #[serde(skip)]
    pub usage: Usage,
    /// What that cost. `None` if a model had no price.
    #[serde(skip)]
    pub cost_usd: Option<Usd>,
    /// How much of `usage` and `cost_usd` is reported and how much estimated, and the most that they can be.
    #[serde(flatten)]
    pub spending: Spending,
    /// Whose it is, and what its caller calls it.
    #[serde(flatten)]
    pub identity: Identity,
    /// The folder that it works in.
    pub workspace: PathBuf,
    /// Its first prompt, or its command.
    pub title: String,
    /// How many prompts its lead has had. It is 0 for a run without a lead.
    pub prompts: usize,
    /// The sub-agents whose changes wait in a worktree.
    pub unapplied: Vec<AgentId>,
    /// The calls that wait for approval.
    pub questions: Vec<QuestionId>,
}

/// In the JSON of these, `usage` and `cost_usd` belong to `spending`, from which they are filled in again.
macro_rules! with_totals_from_spending {
    ($($name:ident),+) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let read = Self::deserialize(deserializer)?;
                let total = read.spending.total();
                Ok(Self { usage: total.usage, cost_usd: total.cost_usd, ..read })
            }
        }
    )+};
}

with_totals_from_spending!(RunReport, RunSummary);

/// A run as its journal has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredRun {
    /// What was known at its start.
    pub header: RunHeader,
    /// Where it stands, over all its prompts. If its owner died, what was live then is `interrupted`.
    pub report: RunReport,
    /// Its lead, if it has one, as a record of depth 0.
    pub lead: Option<DelegateRecord>,
    /// Whether a live process owns it.
    pub is_owned: bool,
    /// Everything that happened.
    pub entries: Vec<Entry>,
    /// The calls that wait for approval.
    pub questions: Vec<Question>,
    /// Its first lead, and then each agent that was handed the conversation.
    pub leads: Vec<Arc<SavedAgent>>,
    prompts: usize,
    has_pending_approvals: bool,
    /// Each sub-agent's worktree, or why it has none.
    worktrees: HashMap<AgentId, Result<Worktree, AgentError>>,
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
        let report = RunReport::of_subtree(&state, state.id.root(), 0, outcome);
        let worktrees = state.agents.iter().map(|(id, agent)| (*id, agent.worktree().cloned())).collect();
        Self {
            questions: report.questions.clone(),
            leads: state.lead_profiles(),
            prompts: state.prompt.number,
            has_pending_approvals: state.agents.values().any(|agent| agent.questions.any()),
            header: state.header,
            report,
            lead,
            is_owned,
            entries,
            worktrees,
        }
    }

    /// Whether a call waits for approval, or has its decision and has not been taken up. A resume must then be able to
    /// ask, or the call's tool would not be offered.
    pub fn has_pending_approvals(&self) -> bool {
        self.has_pending_approvals
    }

    /// What a list of runs shows of it.
    pub fn summary(&self) -> RunSummary {
        let report = &self.report;
        RunSummary {
            run: report.run,
            began_at: self.entries.first().map_or(0, |entry| entry.at),
            updated_at: self.entries.last().map_or(0, |entry| entry.at),
            status: report.status,
            usage: report.usage,
            cost_usd: report.cost_usd,
            spending: report.spending,
            identity: self.header.identity.clone(),
            workspace: self.header.workspace.clone(),
            title: self.header.title.clone(),
            prompts: self.prompts,
            unapplied: report.unapplied().map(|record| record.id).collect(),
            questions: self.questions.iter().map(|question| question.id).collect(),
        }
    }

    /// What [`Run::conversation`](crate::Run::conversation) gives, under this `agents.max_result_bytes`. It replays the
    /// entries.
    pub fn conversation(&self, max_result_bytes: usize) -> Option<Lead> {
        let state = RunState::as_read(self.report.run, &self.entries, self.is_owned).ok()?;
        closing::conversation(&state, max_result_bytes)
    }

    /// The ruling on one of its questions, if that was decided.
    pub(crate) fn ruling_on(&self, question: QuestionId) -> Option<&Ruling> {
        let mut records =
            self.entries.iter().filter(|entry| entry.agent == question.agent()).map(|entry| &entry.record);
        // An agent's questions are numbered in the order in which it asked them.
        let mut count = 0;
        let asked = records.find_map(|record| {
            let Record::Asked(asked) = record else { return None };
            count += 1;
            (QuestionId::new(question.agent(), count) == question).then_some(asked)
        })?;
        // If the call was asked about again first, the decision that follows is that of the newer question.
        let next = records.find(|record| match record {
            Record::Decided { key, .. } => *key == asked.key,
            Record::Asked(again) => again.key == asked.key,
            _ => false,
        });
        if let Some(Record::Decided { ruling, .. }) = next { Some(ruling) } else { None }
    }

    pub(crate) fn worktree(&self, id: AgentId) -> Result<Worktree, AgentError> {
        self.worktrees.get(&id).cloned().unwrap_or(Err(AgentError::NoWorktree(id)))
    }

    /// The records of its lead and sub-agents.
    pub fn agents(&self) -> impl Iterator<Item = &DelegateRecord> {
        self.lead.iter().chain(&self.report.delegations)
    }
}
