//! What goes into a turn, and what comes out.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use depute_config::SubAgentConfig;
use depute_llm::{DynProvider, ModelRef, ToolContext, ToolExecutor, ToolSpec, Tuning, Usage};

use crate::{
    Approver, Assignment, DelegateDescriptor, DelegateRecord, Delegator, HandoffRequest, OfferedTargets, ResultSchema,
    Spending, Status, TurnHooks, hooks::Unmetered,
};

/// What an agent is: the same for every turn that it takes, and for its siblings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunTurnOptions {
    /// The model to ask first.
    pub model: String,
    /// The system prompt.
    pub instructions: Option<String>,
    /// The tools that it may call. Any other is refused.
    pub tool_specs: Vec<ToolSpec>,
    /// How many requests it gets. If it is unfinished then, it gets one more, with no tools to call.
    pub max_steps: usize,
    /// Whether the provider's own web search is switched on.
    pub native_search_allowed: bool,
    /// How the model samples.
    pub tuning: Tuning,
    /// Whom it may delegate to. `__delegate_to` is offered only if there is someone.
    pub delegate_descriptors: Vec<DelegateDescriptor>,
    /// Whom it may hand the conversation to.
    pub handoff_targets: Vec<String>,
    /// What the model is told about each of those agents, by id. Long descriptions are capped.
    pub descriptions: BTreeMap<String, String>,
    /// The size of the results of one step's delegations, together.
    pub max_result_bytes: usize,
    /// Whether the [`Delegator`] has background work, worktrees and `__subagent`, so that they are offered.
    pub managed: bool,
}

impl RunTurnOptions {
    /// An agent with no instructions, tools or targets, and the default limits.
    pub fn new(model: impl Into<String>) -> Self {
        let limits = SubAgentConfig::default();
        Self {
            model: model.into(),
            instructions: None,
            tool_specs: Vec::new(),
            max_steps: limits.max_steps,
            native_search_allowed: false,
            tuning: Tuning::default(),
            delegate_descriptors: Vec::new(),
            handoff_targets: Vec::new(),
            descriptions: BTreeMap::new(),
            max_result_bytes: limits.max_result_bytes,
            managed: false,
        }
    }

    /// The assignment of the agent `name`, which runs on `provider` with these options.
    pub(crate) fn into_assignment(self, name: &str, provider: &DynProvider) -> Assignment {
        let descriptor = DelegateDescriptor {
            agent_id: name.to_owned(),
            instructions: self.instructions,
            provider: Arc::new(provider.clone()),
            provider_name: provider.name().to_owned(),
            model: self.model,
            tool_specs: self.tool_specs,
            max_steps: self.max_steps,
            native_search_allowed: self.native_search_allowed,
        };
        let targets = OfferedTargets {
            descriptors: self.delegate_descriptors,
            handoffs: self.handoff_targets,
            descriptions: self.descriptions,
            max_result_bytes: self.max_result_bytes,
            can_fork: false,
            models: Vec::new(),
            is_managed: self.managed,
        };
        Assignment::new(descriptor, self.tuning, targets)
    }
}

/// The options of the worker that a descriptor describes. It has no descriptors of its own.
impl From<&DelegateDescriptor> for RunTurnOptions {
    fn from(descriptor: &DelegateDescriptor) -> Self {
        Self {
            instructions: descriptor.instructions.clone(),
            tool_specs: descriptor.tool_specs.clone(),
            max_steps: descriptor.max_steps,
            native_search_allowed: descriptor.native_search_allowed,
            ..Self::new(&descriptor.model)
        }
    }
}

/// Takes a model's text as it arrives.
pub type TextSink = Arc<dyn Fn(&str) + Send + Sync>;

/// What one particular turn works with.
#[derive(Clone)]
#[non_exhaustive]
pub struct TurnServices {
    /// Runs the tools.
    pub tools: Arc<dyn ToolExecutor>,
    /// Tells the tools who calls.
    pub context: Arc<ToolContext>,
    /// Answers asks. Without one they are refused.
    pub approver: Option<Arc<dyn Approver>>,
    /// Serves delegations. Without one, each runs as a nested turn that cannot delegate.
    pub delegator: Option<Arc<dyn Delegator>>,
    /// Pays for and records this agent's own requests.
    pub hooks: Arc<dyn TurnHooks>,
    /// Takes this agent's text as it arrives.
    pub on_text: Option<TextSink>,
    /// What the answer must fit; it gets one chance at correction. Show it with [`ResultSchema::appended_to`].
    pub result_schema: Option<ResultSchema>,
    /// The requests that this turn made before it was interrupted.
    pub steps_taken: usize,
}

impl TurnServices {
    /// Tools that work in `folder` for an agent named `agent`, and nothing else.
    pub fn new(agent: impl Into<Arc<str>>, tools: Arc<dyn ToolExecutor>, folder: impl Into<Arc<Path>>) -> Self {
        Self {
            tools,
            context: Arc::new(ToolContext::new(agent, folder)),
            approver: None,
            delegator: None,
            hooks: Arc::new(Unmetered),
            on_text: None,
            result_schema: None,
            steps_taken: 0,
        }
    }
}

impl fmt::Debug for TurnServices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnServices").field("context", &self.context).finish_non_exhaustive()
    }
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct TurnOutcome {
    /// Why it ended.
    pub status: Status,
    /// The answer; or if it did not complete, the last thing that the model said.
    pub text: String,
    /// What went wrong.
    pub error: Option<String>,
    /// The agent that the host should continue as.
    pub handoff: Option<HandoffRequest>,
    /// How many replies the model gave.
    pub steps: usize,
    /// How many calls were answered.
    pub tool_calls: usize,
    /// The files that those calls changed.
    pub files_changed: Vec<String>,
    /// Whether a call may have changed files besides those.
    pub has_unlisted_changes: bool,
    /// The tokens of this agent's own requests.
    pub usage: Usage,
    /// What they cost, and how much of that is an estimate.
    pub spending: Spending,
    /// Who gave the last reply.
    pub answered_by: Option<ModelRef>,
    /// The workers that ran as nested turns. A [`Delegator`] keeps its own records.
    pub delegations: Vec<DelegateRecord>,
}
