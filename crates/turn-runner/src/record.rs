//! What the runtime, not the model, says about a delegation.

mod json;

use std::{collections::BTreeSet, fmt, path::PathBuf, sync::Arc};

use depute_config::{SpawnOrigin, Usd};
use depute_llm::{ModelRef, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AgentId, Candidacy, Charge, CheckRecord, FindError, Spending};

/// Where an agent or a run stands, or why it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Admitted, and waiting for its first slot.
    Queued,
    /// Started, and not finished.
    Running,
    /// It gave a whole answer, and any check of it passed.
    Completed,
    /// It used up its model requests.
    StepLimit,
    /// Its next request did not fit a budget, or a budget's time ran out.
    BudgetExhausted,
    /// Its history no longer fits its model.
    ContextExhausted,
    /// It worked for longer than its timeout.
    TimedOut,
    /// It or an ancestor was cancelled.
    Cancelled,
    /// Its check failed at its last attempt.
    CheckFailed,
    /// An error stopped it.
    Failed,
    /// Its process stopped or died. It can be resumed.
    Interrupted,
    /// It is parked: it, or an agent that it waits for, has a question that nobody has decided. It can be resumed.
    AwaitingApproval,
    /// The gate did not admit it.
    Refused,
}

impl Status {
    /// Whether it is queued or running.
    pub const fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// Whether it was stopped in the middle of its work, so that resuming its run continues it.
    pub const fn is_resumable(self) -> bool {
        matches!(self, Self::Interrupted | Self::AwaitingApproval)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One delegation, as it stands or as it ended.
///
/// In its JSON, `files_changed` is [the exact list](Self::exact_files_changed) or `null`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DelegateRecord {
    /// This delegation.
    pub id: AgentId,
    /// The sub-agent that started it. `None` under the lead.
    pub parent: Option<AgentId>,
    /// The name of its definition.
    pub agent_id: Arc<str>,
    /// The start of its first message, up to 1,024 bytes. A lead has none.
    pub task: Arc<str>,
    /// How far below the lead it is.
    pub depth: u32,
    /// Who asked for it.
    pub origin: SpawnOrigin,
    /// Where it stands.
    pub status: Status,
    /// While it is live, the tool of the first of its calls that has no result yet.
    pub current_tool: Option<Arc<str>>,
    /// The provider that last answered it, or else its first choice.
    pub resolved_provider: Arc<str>,
    /// The model at that provider.
    pub resolved_model: Arc<str>,
    /// How many replies its model gave.
    pub steps: usize,
    /// How many of its tool calls were answered.
    pub tool_calls: usize,
    /// The files that it is known to have changed, which may not be all: see
    /// [`exact_files_changed`](Self::exact_files_changed). For an agent with a worktree of its own, they are those that
    /// differ in its latest one.
    pub files_changed: BTreeSet<String>,
    /// Whether it may have changed other files too, as a command in a shared folder may.
    pub has_unlisted_changes: bool,
    /// Its worktree, while that holds or may hold changes that are neither applied nor discarded.
    pub worktree: Option<PathBuf>,
    /// Why the last attempt to apply that worktree failed: an error, or the files that conflict.
    pub apply_error: Option<String>,
    /// How many of the agents below it had not completed when it stopped. Its answer may rest on their work.
    pub helpers_unfinished: usize,
    /// How many agents the gate had refused to it, or to those below it, when it stopped.
    pub helpers_refused: usize,
    /// The tokens that it used, without its descendants.
    pub usage: Usage,
    /// What that cost. `None` if a model had no price.
    pub cost_usd: Option<Usd>,
    /// How much of `usage` and `cost_usd` is reported and how much estimated, and the most that they can be.
    pub spending: Spending,
    /// Its whole answer, or the last thing that it said if it did not complete.
    pub result: Arc<str>,
    /// Whether that answer has to fit a schema: see [`result_json`](Self::result_json).
    pub has_result_schema: bool,
    /// What went wrong.
    pub error: Option<String>,
    /// The latest run of its check, if it has had one.
    pub check: Option<Box<CheckRecord>>,
    /// Its place among the candidates for its task, if there are several.
    pub candidacy: Option<Candidacy>,
    /// Whether its worktree has been applied.
    pub is_applied: bool,
    /// The task of a plan, or the key in a workflow, that it is for.
    pub task_id: Option<Arc<str>>,
    /// Which of that task's items it has.
    pub item: Option<Arc<Value>>,
    /// Set if a hook refused it before it had begun. A report then lists it among the refusals, not the delegations.
    pub refusal: Option<Box<Refusal>>,
}

impl DelegateRecord {
    /// Every file that it changed, or `None` if nobody knows them all.
    pub fn exact_files_changed(&self) -> Option<&BTreeSet<String>> {
        (!self.has_unlisted_changes).then_some(&self.files_changed)
    }

    /// Its answer as JSON, if that has a schema and it has completed.
    pub fn result_json(&self) -> Option<Value> {
        let is_json = self.has_result_schema && self.status == Status::Completed;
        if is_json { serde_json::from_str(&self.result).ok() } else { None }
    }

    /// Whether another candidate for its task has passed first, so that its own ending is no fault.
    pub fn has_lost(&self) -> bool {
        self.candidacy.and_then(|candidacy| candidacy.winner).is_some_and(|winner| winner != self.id)
    }

    /// Its resolved provider and model.
    pub fn model(&self) -> ModelRef {
        ModelRef { provider: self.resolved_provider.clone(), model: self.resolved_model.clone() }
    }

    /// Adds to what it has spent.
    pub fn charge(&mut self, spending: Spending) {
        self.spending += spending;
        let Charge { usage, cost_usd } = self.spending.total();
        self.usage = usage;
        self.cost_usd = cost_usd;
    }

    /// The record of an autonomous delegation by the lead that has done nothing yet.
    pub fn queued(id: AgentId, agent_id: Arc<str>) -> Self {
        Self {
            id,
            parent: None,
            agent_id,
            task: Arc::default(),
            depth: 1,
            origin: SpawnOrigin::Autonomous,
            status: Status::Queued,
            current_tool: None,
            resolved_provider: Arc::default(),
            resolved_model: Arc::default(),
            steps: 0,
            tool_calls: 0,
            files_changed: BTreeSet::new(),
            has_unlisted_changes: false,
            worktree: None,
            apply_error: None,
            helpers_unfinished: 0,
            helpers_refused: 0,
            usage: Usage::default(),
            cost_usd: Some(Usd::ZERO),
            spending: Spending::ZERO,
            result: Arc::default(),
            has_result_schema: false,
            error: None,
            check: None,
            candidacy: None,
            is_applied: false,
            task_id: None,
            item: None,
            refusal: None,
        }
    }
}

pub(crate) fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A spawn that was not admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("`{agent_id}` was refused ({reason}): {message}")]
pub struct Refusal {
    /// The agent that was asked for.
    pub agent_id: String,
    /// The first check that failed.
    pub reason: RefusalReason,
    /// The reason in words, with what would help.
    pub message: String,
}

impl Refusal {
    /// A refusal with the usual words for its reason.
    pub fn new(agent_id: &str, reason: RefusalReason) -> Self {
        let message = match reason {
            RefusalReason::DelegationDisabled => {
                "delegation is switched off (`agents.enabled`, `agents.delegation_mode`)"
            }
            RefusalReason::ExplicitOnly => {
                "only a person's direct command may start an agent (`agents.delegation_mode`)"
            }
            RefusalReason::DepthLimit => "it would be deeper than `agents.max_spawn_depth`",
            RefusalReason::UnknownTarget => "there is no such agent",
            RefusalReason::AmbiguousTarget => "several agents go by that name",
            RefusalReason::NotPermitted => "its check or its apply is not permitted",
            RefusalReason::SpawnLimit => "this run has started as many agents as `agents.max_spawns` allows",
            RefusalReason::BudgetExhausted => "the budget is used up",
            RefusalReason::Hook => "a hook refused it",
        };
        Self { agent_id: agent_id.to_owned(), reason, message: message.to_owned() }
    }

    /// The refusal of a name that led to no one agent.
    pub fn unmatched(agent_id: &str, error: &FindError) -> Self {
        let reason = match error {
            FindError::Unknown { .. } => RefusalReason::UnknownTarget,
            FindError::Ambiguous { .. } => RefusalReason::AmbiguousTarget,
        };
        Self { agent_id: agent_id.to_owned(), reason, message: error.to_string() }
    }
}

/// The checks of the gate, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RefusalReason {
    /// The mode admits nothing.
    DelegationDisabled,
    /// The mode admits only a person's command.
    ExplicitOnly,
    /// The agent would be too deep.
    DepthLimit,
    /// The caller has no target of that name.
    UnknownTarget,
    /// The caller has several targets of that name.
    AmbiguousTarget,
    /// Its check, its command or its apply is more than the caller may do or grant.
    NotPermitted,
    /// The run has started as many agents as it may.
    SpawnLimit,
    /// No request could fit the budget.
    BudgetExhausted,
    /// A hook said no.
    Hook,
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
