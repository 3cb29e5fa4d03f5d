//! The calls by which an agent starts and steers other agents, and the trait that serves them.

use async_trait::async_trait;
use depute_config::{Effort, IsolationMode};
use depute_llm::ToolCall;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Answer, DELEGATE_TOOL_NAME, HANDOFF_TOOL_NAME, ResultSchema, SUBAGENT_TOOL_NAME, targets::arguments_of};

const FORKED: &str = "The conversation before this message was your caller's, and is only there for you to know. You are \
                      another agent, with your own instructions and tools. Do only the task in this message.";

/// Serves one agent's delegations. It is asked even for a tool that was not offered, so that it can say why not.
#[async_trait]
pub trait Delegator: Send + Sync {
    /// Sets a call going, without waiting for any agent. Calls are begun in call order. A call that was begun
    /// before a crash comes again with the same id.
    async fn begin(&self, call_id: &str, call: DelegatorCall) -> Pending;

    /// Waits for begun calls, while the agent has nothing else to do. Returns their answers in the same order.
    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer>;

    /// What the agent should be told before its next request. If it is `finishing`, this first waits for the
    /// children that still run. `room` gives the bytes that it can still read of so many children's results. Dropping
    /// the future loses nothing.
    async fn news(&self, _finishing: bool, _room: &(dyn Fn(usize) -> usize + Sync)) -> Option<News> {
        None
    }
}

/// Something that reached an agent from outside its own steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// The results of its background children. An answer that it gave without them is void.
    Results(String),
    /// Messages, and perhaps results. An answer that it has given stands, and what it says next is added to it.
    Messages(String),
}

/// A begun call.
pub enum Pending {
    /// Its answer is known.
    Ready(Answer),
    /// It waits for another agent.
    Waiting(BoxFuture<'static, Answer>),
}

impl Pending {
    /// Waits for the answer.
    pub async fn answer(self) -> Answer {
        match self {
            Self::Ready(answer) => answer,
            Self::Waiting(future) => future.await,
        }
    }
}

impl std::fmt::Debug for Pending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ready(answer) => f.debug_tuple("Ready").field(answer).finish(),
            Self::Waiting(_) => f.write_str("Waiting"),
        }
    }
}

/// A parsed call of one of the delegation tools.
#[derive(Clone, Debug, PartialEq)]
pub enum DelegatorCall {
    /// `__delegate_to`.
    Delegate(Delegation),
    /// `__subagent`.
    Child(ChildCall),
    /// `__handoff_to`.
    Handoff(HandoffRequest),
}

impl DelegatorCall {
    /// Parses `call` if it is for one of the delegation tools. The error is worded for the model.
    pub fn parse(call: &ToolCall) -> Option<Result<Self, String>> {
        match call.name.as_str() {
            DELEGATE_TOOL_NAME => Some(arguments_of(call).and_then(Delegation::tidied).map(Self::Delegate)),
            SUBAGENT_TOOL_NAME => Some(arguments_of(call).map(Self::Child)),
            HANDOFF_TOOL_NAME => Some(call.parse().map(Self::Handoff)),
            _ => None,
        }
    }

    /// Whether the call must run alone, after the calls before it and before those after it.
    pub(crate) fn is_barrier(&self) -> bool {
        matches!(
            self,
            Self::Handoff(_) | Self::Child(ChildCall { action: ChildAction::Apply | ChildAction::Discard, .. })
        )
    }
}

/// A task for another agent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Delegation {
    /// The agent, by its id or a unique trailing name.
    pub target_agent_id: String,
    /// What to do.
    pub task: String,
    /// What it needs to know.
    pub context: Option<String>,
    /// The shape that its answer must have.
    pub result_schema: Option<ResultSchema>,
    /// Whether the call returns at once. Unset, the target's definition decides.
    pub background: Option<bool>,
    /// Where it works, if further apart than its definition and the settings say.
    pub isolation: Option<IsolationMode>,
    /// A command that must pass whenever it answers, besides any check of its definition.
    pub check: Option<String>,
    /// Whether it starts from a copy of its caller's history. Only an agent has one, not a host.
    pub fork: Option<bool>,
    /// The alias of the model that it runs on, in place of its definition's.
    pub model: Option<String>,
    /// How hard it thinks, in place of what its definition says.
    pub effort: Option<Effort>,
}

impl Delegation {
    /// A task with no options.
    pub fn new(target_agent_id: impl Into<String>, task: impl Into<String>) -> Self {
        Self { target_agent_id: target_agent_id.into(), task: task.into(), ..Self::default() }
    }

    /// Drops the optional arguments that are empty. Some models fill in every one, and an empty schema must not demand
    /// JSON of the worker.
    fn tidied(mut self) -> Result<Self, String> {
        self.result_schema.take_if(|schema| schema.is_empty());
        self.check.take_if(|check| check.trim().is_empty());
        self.model.take_if(|model| model.trim().is_empty());
        if self.task.trim().is_empty() { Err("`task` is empty.".into()) } else { Ok(self) }
    }

    /// The worker's first message.
    pub fn prompt(&self) -> String {
        let text = self.task_with(self.context.as_deref().unwrap_or_default());
        match &self.result_schema {
            Some(schema) => schema.appended_to(&text),
            None => text,
        }
    }

    /// The start of the [prompt](Self::prompt), with `context` in place of its own.
    pub fn task_with(&self, context: &str) -> String {
        let text = if context.is_empty() { self.task.clone() } else { format!("{}\n\nContext:\n{context}", self.task) };
        if self.fork == Some(true) { format!("{text}\n\n{FORKED}") } else { text }
    }
}

/// Something to do with one of the caller's children.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct ChildCall {
    /// What to do.
    pub action: ChildAction,
    /// The child, by its id or a unique prefix. `list` needs none, and `wait` then takes whichever stops first.
    pub id: Option<String>,
    /// For `send`: the message.
    pub text: Option<String>,
    /// For `read` and `diff`: the byte to start at.
    pub offset: Option<usize>,
    /// For `wait`: after how many seconds to give up and say how the child stands.
    pub timeout: Option<f64>,
}

/// The actions of `__subagent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChildAction {
    /// List all the children, with their tasks.
    List,
    /// Wait until it stops.
    Wait,
    /// Read its result as it stands.
    Read,
    /// Give it a message. A finished child is admitted again, and the call waits for its new answer.
    Send,
    /// Stop it and its descendants.
    Cancel,
    /// Read the changes in its worktree.
    Diff,
    /// Merge those changes into the caller's folder.
    Apply,
    /// Drop those changes, and the worktree.
    Discard,
}

/// Ends a turn so that the host can continue the conversation as another agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandoffRequest {
    /// The agent, matched as by [`find_descriptor`](crate::find_descriptor).
    #[serde(alias = "target_agent_id")]
    pub child_agent_id: String,
    /// Why the conversation is handed off, as the model put it.
    pub reason: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(arguments: serde_json::Value) -> Result<DelegatorCall, String> {
        DelegatorCall::parse(&ToolCall::new(DELEGATE_TOOL_NAME, arguments)).unwrap()
    }

    #[test]
    fn quoted_options_are_understood_and_an_unknown_one_is_an_error() {
        let plain =
            json!({"target_agent_id": "a", "task": "go", "background": true, "result_schema": {"type": "array"}});
        let quoted = json!({"target_agent_id": "a", "task": "go", "background": "true", "result_schema": r#"{"type": "array"}"#});
        assert_eq!(parse(quoted).unwrap(), parse(plain).unwrap());
        assert!(parse(json!({"target_agent_id": "a", "task": "go", "prompt": "x"})).unwrap_err().contains("`prompt`"));
    }

    #[test]
    fn empty_options_change_nothing_and_an_empty_task_is_an_error() {
        let padded =
            parse(json!({"target_agent_id": "a", "task": "go", "context": "", "result_schema": {}, "effort": ""}));
        assert!(matches!(padded, Ok(DelegatorCall::Delegate(it)) if it.prompt() == "go" && it.result_schema.is_none()));
        assert_eq!(parse(json!({"target_agent_id": "a", "task": " "})), Err("`task` is empty.".into()));
    }
}
