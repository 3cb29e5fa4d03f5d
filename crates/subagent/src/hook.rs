//! The trait by which a host audits, vetoes and rewrites what its agents do, and what such code is told of an agent.

use std::{any::Any, collections::BTreeMap, path::Path, sync::Arc};

use async_trait::async_trait;
use depute_llm::{Data, ToolCall, ToolContext, ToolResult};
use depute_turn_runner::{AgentId, ResultSchema};
use serde_json::Value;

use crate::{RunId, Tenant, identity::Identity};

/// Sees what the agents of a run are about to do: the lead, and every descendant. Each method lets the thing go on by
/// default, and may change what it is given as `&mut`.
///
/// Hooks run in the order in which they were added. Each sees what those before it have changed, and the first
/// [`Veto`] ends the round. A hook's time counts as its agent's, and its future is dropped if that agent is stopped.
/// A panic fails the agent. After a resume, a hook is asked again about whatever had not yet begun.
#[async_trait]
pub trait Hook: Send + Sync {
    /// Called when the gate has admitted an agent, new or resumed, before it does anything. A veto is a refusal with
    /// the reason `hook`.
    async fn before_spawn(&self, _parent: &Caller, _spawn: &mut Spawning) -> Result<(), Veto> {
        Ok(())
    }

    /// Called for each call that the agent's rules do not deny, before any approval is asked for. The rules judge
    /// changed arguments anew. A veto is the call's error result.
    async fn before_call(&self, _caller: &Caller, _call: &mut Calling) -> Result<(), Veto> {
        Ok(())
    }

    /// Called when a call has run, before the model or the journal gets its result. A veto takes that result's place.
    async fn after_call(&self, _caller: &Caller, _call: &ToolCall, _result: &mut ToolResult) -> Result<(), Veto> {
        Ok(())
    }

    /// Called before an answer is checked or given to anyone. A veto sends a whole answer back to its agent, which
    /// fails at the fifth in one turn. A partial answer that is vetoed is left out.
    async fn before_finish(&self, _caller: &Caller, _answer: &mut Finishing) -> Result<(), Veto> {
        Ok(())
    }

    /// Whether [`before_finish`](Self::before_finish) may refuse or change an answer. While any hook may, text is not
    /// streamed, since that would show it first. An answer then comes as one `text` event.
    fn guards_answers(&self) -> bool {
        true
    }
}

/// A hook's no, with the reason that the model is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Veto(String);

impl Veto {
    /// A no for this reason.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }

    /// Why.
    pub fn reason(&self) -> &str {
        &self.0
    }
}

/// So that `?` in a hook fails closed.
impl<E: std::error::Error> From<E> for Veto {
    fn from(error: E) -> Self {
        Self(format!("it failed: {error}"))
    }
}

/// An agent that is about to start or to go on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spawning {
    /// Its id. After a handoff, that is the lead's.
    pub id: AgentId,
    /// The name of its definition, or of the external agent; `command` or `check` for those.
    pub name: Arc<str>,
    /// Its task, or the new message with which it goes on. A change counts unless the agent has read the text, or is a
    /// command or a check, whose line [`Hook::before_call`] can change. For a handoff it is the reason that was given.
    pub task: String,
    /// Whether it has worked before.
    pub is_resumed: bool,
}

/// A call that is about to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calling {
    /// Its id, which is unique within its agent. The run's own calls, such as checks, have none.
    pub id: Arc<str>,
    /// Its tool. Delegations are calls too, of `__delegate_to`, `__subagent` and `__handoff_to`.
    pub tool: Arc<str>,
    /// Its arguments. A change counts unless a person has already been asked about the call.
    pub arguments: Value,
}

/// What an agent is about to end with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finishing {
    /// The text. If there is a schema, a changed text must still fit that, or the agent fails.
    pub text: String,
    /// False for the last words of an agent that has stopped early, and for a summary that the user asked for.
    pub is_whole: bool,
    /// How many of its answers hooks have sent back in this turn.
    pub vetoes: usize,
    /// What a whole answer has been found to fit.
    pub result_schema: Option<ResultSchema>,
}

/// The agent on whose behalf a tool or a hook runs, and its run. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) run: Arc<RunFacts>,
    pub(crate) agent: AgentId,
    /// It has at least the agent's own.
    pub(crate) lineage: Arc<[Arc<str>]>,
    pub(crate) folder: Arc<Path>,
}

/// What the callers of one run share.
#[derive(Debug)]
pub(crate) struct RunFacts {
    pub(crate) id: RunId,
    pub(crate) identity: Identity,
    pub(crate) data: Data,
}

impl Caller {
    /// The caller of a tool. There is none outside a manager's run, as under `run_turn_with`.
    pub fn of(context: &ToolContext) -> Option<&Self> {
        context.data()
    }

    /// The run.
    pub fn run(&self) -> RunId {
        self.run.id
    }

    /// The agent. The lead's id is the run's [`root`](RunId::root).
    pub fn agent(&self) -> AgentId {
        self.agent
    }

    /// The name of the agent's definition.
    pub fn name(&self) -> &str {
        &self.lineage[self.lineage.len() - 1]
    }

    /// The names of the agents from the lead down to this one. Where the host stands in for the lead, that is `lead`.
    pub fn lineage(&self) -> &[Arc<str>] {
        &self.lineage
    }

    /// How far below the lead the agent is.
    pub fn depth(&self) -> usize {
        self.lineage.len() - 1
    }

    /// The folder that the agent works in: the workspace, or a worktree.
    pub fn folder(&self) -> &Arc<Path> {
        &self.folder
    }

    /// Whose run it is.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.run.identity.tenant.as_ref()
    }

    /// The id that the run's caller gave it.
    pub fn caller_id(&self) -> Option<&str> {
        self.run.identity.caller_id.as_deref()
    }

    /// The run's labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.run.identity.labels
    }

    /// The value of this type that the run's present owner was given. It is not stored, so a resume must give it again.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.run.data.get()
    }
}
